"""An index on disk: building, replacing, opening and copying it."""

import copy
import json
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from convsearch_env.data.files import checksum_of
from convsearch_env.errors import DataError, MissingDataError, OptionError
from convsearch_env.retrieval import BM25, BM25Settings, Passage, RankBM25
from convsearch_env.retrieval.build import build_index

PASSAGES = [Passage("007", "Füchse", "red foxes"), Passage("b", "", "blue whale")]
OTHERS = [Passage("c", "", "grey foxes")]


@pytest.fixture
def folder(tmp_path):
    return BM25.build(PASSAGES, tmp_path / "index").folder


def ids(retriever, query="foxes"):
    return [hit.id for hit in retriever.search([query])[0]]


def test_an_index_needs_neither_its_source_nor_its_first_place(tmp_path):
    source = tmp_path / "passages.jsonl"
    source.write_text('{"id": "007", "text": "red foxes"}\n')
    built = BM25.build(str(source), str(tmp_path / "new" / "index"))
    source.unlink()
    moved = BM25.load(built.folder.rename(tmp_path / "moved"))
    assert ids(moved) == ["007"]


def test_an_index_keeps_its_passages_and_settings(tmp_path):
    BM25.build(PASSAGES, tmp_path, k1=1.2, b=0.75, stemmer=None, stopwords=["red"])
    index = BM25.load(tmp_path)
    assert (list(index.passages()), len(index)) == (PASSAGES, 2)
    assert index.settings == BM25Settings(1.2, 0.75, None, ("red",))
    assert ids(index, "red fox") == []


@pytest.mark.parametrize("back_end", [lambda index: index, RankBM25], ids=["bm25", "rank-bm25"])
def test_a_pickle_or_copy_holds_no_corpus(tmp_path, back_end):
    passages = [Passage(str(number), "", f"foxes den{number}") for number in range(1000)]
    retriever = back_end(BM25.build(passages, tmp_path))
    found = retriever.search(["foxes den7"])
    pickled = pickle.dumps(retriever)
    assert len(pickled) < len(str(tmp_path)) + 400
    assert pickle.loads(pickled).search(["foxes den7"]) == found
    assert copy.deepcopy(retriever).search(["foxes den7"]) == found


def test_a_pickle_opens_from_another_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    pickled = pickle.dumps(BM25.load("index"))
    monkeypatch.chdir(folder)
    assert ids(pickle.loads(pickled)) == ["007"]


# Opening


def test_any_truncated_file_is_named(folder):
    paths = list(folder.iterdir())
    assert len(paths) == 11
    for path in paths:
        whole = path.read_bytes()
        path.write_bytes(whole[:-1])
        with pytest.raises(DataError, match=f"{path.name} is .*Build it again"):
            BM25.load(folder)
        path.write_bytes(whole)


def test_an_array_that_holds_a_pickle_is_refused_and_not_run(folder, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(terms := folder / "terms.npy", np.array([Touches()]))
    header = json.loads((folder / "index.json").read_text())
    header["file_sizes"][terms.name] = terms.stat().st_size
    header["checksums"][terms.name] = checksum_of(terms)
    (folder / "index.json").write_text(json.dumps(header))
    with pytest.raises(DataError, match=r"terms\.npy is damaged"):
        BM25.load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_missing_file_is_named(folder):
    (folder / "terms.npy").unlink()
    with pytest.raises(DataError, match=r"terms\.npy is missing"):
        BM25.load(folder)


def test_another_format_version_is_refused_whatever_else_its_header_holds(folder):
    (folder / "index.json").write_text(json.dumps({"format_version": 99, "settings": []}))
    with pytest.raises(DataError, match=r"its format is 99, and this release has \d"):
        BM25.load(folder)


@pytest.mark.parametrize("name", [".", "nothing", "passages.jsonl"])
def test_a_path_that_is_no_index_is_refused(tmp_path, name):
    (tmp_path / "passages.jsonl").touch()
    with pytest.raises(MissingDataError, match=r"is no index.*BM25\.build"):
        BM25.load(tmp_path / name)


# Building


def interrupted():
    yield from OTHERS
    raise KeyboardInterrupt


FAILURES = {
    "bad record": (lambda: [*OTHERS, {"id": "d"}], DataError),
    "no passages": (list, DataError),
    "interrupt": (interrupted, KeyboardInterrupt),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_build_leaves_nothing(tmp_path, failure):
    passages, error = FAILURES[failure]
    with pytest.raises(error):
        BM25.build(passages(), tmp_path / "index")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_overwrite_keeps_the_old_index(folder, failure):
    passages, error = FAILURES[failure]
    with pytest.raises(error):
        BM25.build(passages(), folder, overwrite=True)
    assert ids(BM25.load(folder)) == ["007"]
    assert list(folder.parent.iterdir()) == [folder]


def test_an_index_is_replaced_only_on_request(folder):
    with pytest.raises(OptionError, match="overwrite=True"):
        BM25.build(OTHERS, folder)
    old = BM25.load(folder)
    new = BM25.build(OTHERS, folder, overwrite=True)
    assert (ids(old), ids(new)) == (["007"], ["c"])
    assert list(folder.parent.iterdir()) == [folder]


def test_a_damaged_index_can_be_replaced(folder):
    (folder / "index.json").unlink()
    assert ids(BM25.build(OTHERS, folder, overwrite=True)) == ["c"]


@pytest.mark.parametrize("destination", [".", "notes.txt"])
def test_other_files_are_never_overwritten(folder, destination):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(OptionError, match="no index"):
        BM25.build(OTHERS, folder / destination, overwrite=True)
    assert (folder / "notes.txt").read_text() == "mine"


def test_builds_of_one_folder_take_turns(tmp_path):
    def build(number):
        build_index(slowly(number), tmp_path / "index", BM25Settings(), overwrite=True)

    def slowly(number):
        for name in range(20):
            time.sleep(0.001)
            yield Passage(f"{number}-{name}", "", "fox")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(build, range(12)))
    index = BM25.load(tmp_path / "index")
    index.verify()
    assert len({each.id.partition("-")[0] for each in index.passages()}) == 1
    assert list(tmp_path.iterdir()) == [index.folder]


def test_an_interruption_between_the_renames_keeps_the_old_index(folder, monkeypatch):
    def rename(path, target, real=Path.rename):
        if path.name == "new":
            raise KeyboardInterrupt
        return real(path, target)

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        BM25.build(OTHERS, folder, overwrite=True)
    assert list(BM25.load(folder).passages()) == PASSAGES


def test_neither_the_working_folder_nor_a_user_s_own_file_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "index.json").write_text("{}")
    with pytest.raises(OptionError, match="are no index"):
        BM25.build(PASSAGES, tmp_path / "mine", overwrite=True)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OptionError, match="Name a new one in"):
        BM25.build(PASSAGES, ".")
