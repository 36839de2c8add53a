"""Downloads, from a server of the test's own on loopback."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gymnasium as gym
import pytest

from convsearch_cli.main import main
from convsearch_env import Driver, MissingDataError
from convsearch_env.data import sample
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.data.downloads import DataFile, download
from data_support import (
    TOPIOCQA,
    TOPIOCQA_DEV,
    TOPIOCQA_REWRITES,
    TOPIOCQA_TRAIN,
    json_lines,
    passage_ids,
    topiocqa_row,
    write,
)
from download_support import file_server

BODY = bytes(range(65, 97)) * 32
FILE = DataFile("a/b.bin", "https://example.org/b", checksum=f"md5:{hashlib.md5(BODY).hexdigest()}")
ROUTE = "/set/a/b.bin"
TURNS = json_lines([topiocqa_row(passage=2)]).encode()
REWRITES = json.dumps([{"conv_id": 7, "turn_id": 1, "question": "who founded Harbor?"}]).encode()
CORPUS = "topiocqa/data/wikipedia_split/full_wiki_segments.tsv"
ROWS = "id\ttext\ttitle\n" + "".join(f'{n}\t"Ull ""{n}"" é"\tT{n}\n' for n in range(1, 400))


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVSEARCH_DATA", str(tmp_path))
    monkeypatch.setenv("HF_TOKEN", "secret")
    monkeypatch.delenv("CONVSEARCH_OFFLINE")
    # The client keeps whole chunks, which are of 10 MB, and waits a second between its tries.
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 128)
    monkeypatch.setattr("huggingface_hub.file_download.time", SimpleNamespace(sleep=float))
    with file_server({ROUTE: BODY}) as state:
        monkeypatch.setenv("CONVSEARCH_MIRROR", f"{state.url}/")
        yield state
    assert not any(token for *_, token in state.requests)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_half_a_file_never_gets_the_final_name_and_is_resumed(server, tmp_path, takes_ranges):
    server.breaks_at = 512
    with pytest.raises(MissingDataError, match=r"download failed.*https://example\.org/b"):
        download(FILE, tmp_path / "set")
    assert not (tmp_path / "set/a/b.bin").exists()
    server.breaks_at, server.takes_ranges = None, takes_ranges
    assert download(FILE, tmp_path / "set").read_bytes() == BODY
    assert server.requests[-1][1] == "bytes=512-"
    assert not list(tmp_path.rglob("*.partial"))


def test_a_whole_file_that_a_kill_left_unnamed_is_kept(server, tmp_path):
    server.breaks_at = 512
    with pytest.raises(MissingDataError):
        download(FILE, tmp_path / "set")
    next(tmp_path.rglob("*.partial")).write_bytes(BODY)
    assert download(FILE, tmp_path / "set").read_bytes() == BODY


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (BODY[::-1], "its md5 is"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"", "nothing"),
        (None, "404"),
    ],
    ids=["other bytes", "page", "empty", "absent"],
)
def test_a_wrong_file_is_thrown_away(server, tmp_path, body, cause):
    server.files[ROUTE] = body
    with pytest.raises(MissingDataError, match=cause):
        download(FILE, tmp_path / "set")
    server.files[ROUTE] = BODY
    assert download(FILE, tmp_path / "set").read_bytes() == BODY


def test_of_several_that_start_together_one_downloads(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: download(FILE, tmp_path / "set").read_bytes(), range(4)))
    assert (found, len(server.requests)) == ([BODY] * 4, 1)


def test_gym_make_needs_no_other_step_and_then_no_network(server):
    server.files = {
        "/topiocqa/data/topiocqa_train.jsonl": TURNS,
        "/topiocqa/data/retriever/rewrites_t5_qrecc/train.json": REWRITES,
    }
    for _ in range(2):
        assert (
            gym.make(TOPIOCQA).unwrapped.driver.data.turns["7:1"].rewrite == "who founded Harbor?"
        )
    assert [path for path, *_ in server.requests] == list(server.files)[::-1]


def test_a_failed_optional_file_is_told_of_once_and_data_get_fetches_it(server, caplog, capsys):
    server.files[f"/{TOPIOCQA_DEV}"] = TURNS
    for _ in range(2):
        assert Driver.make(TOPIOCQA, split="dev", corpus="pooled").data.turns["7:1"].rewrite is None
    assert caplog.text.count("without an optional file") == 1
    main(["data"])
    assert "no rewrites" in capsys.readouterr().out
    server.files[f"/{TOPIOCQA_REWRITES}"] = REWRITES
    assert main(["data", "get", TOPIOCQA, "--split", "dev"]) == 0
    assert Driver.make(TOPIOCQA, split="dev", corpus="pooled").data.turns["7:1"].rewrite


def test_data_get_goes_on_after_a_failure(server, tmp_path, capsys):
    server.files[f"/{TOPIOCQA_DEV}"] = TURNS
    assert main(["data", "get", "topiocqa"]) == 2
    assert capsys.readouterr().err.count("is missing") == 3
    assert (tmp_path / TOPIOCQA_DEV).exists()


@pytest.mark.parametrize(("flags", "corpus_count"), [([], 4), (["--split", "un"], 0)])
def test_data_get_requests_default_corpus_without_split(server, flags, corpus_count):
    main(["data", "get", "mtrag", *flags])
    assert len({path for path, *_ in server.requests if path.endswith(".zip")}) == corpus_count


def test_a_large_corpus_comes_only_when_asked_for(server):
    server.files = {f"/{TOPIOCQA_DEV}": TURNS, f"/{TOPIOCQA_REWRITES}": REWRITES}
    server.files[f"/{CORPUS}"] = ROWS.encode()
    with pytest.raises(MissingDataError, match="convsearch data get topiocqa --corpus"):
        Driver.make(TOPIOCQA, split="dev", corpus="full")
    assert len(server.requests) == 2
    assert main(["data", "get", "topiocqa", "--split", "dev", "--corpus"]) == 0
    assert len(Driver.make(TOPIOCQA, split="dev", corpus="full").retriever) == 399


def test_offline_nothing_is_asked_for_or_written(server, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVSEARCH_OFFLINE", "1")
    assert main(["data", "get", "inscit"]) == main(["data", "get", "sample"]) == 2
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])


def test_a_data_folder_that_cannot_be_written_gives_the_address(server, tmp_path):
    with pytest.raises(MissingDataError, match=r"download failed.*Get it from https"):
        download(FILE, write(tmp_path / "file", "") / "set")


def test_addresses_are_pinned_and_follow_the_hubs_mirror(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", "https://hub.example/")
    (file, _) = BENCHMARKS["TopiOCQA"].splits["dev"]
    assert file.address(tmp_path).startswith("https://hub.example/datasets/McGill-NLP/TopiOCQA/")
    urls = {
        name: [file.url for files in each.splits.values() for file in files]
        for name, each in BENCHMARKS.items()
    }
    assert [name for name in urls if any("/main/" in url for url in urls[name])] == ["CORAL"]


@pytest.fixture
def small_sample(server, monkeypatch):
    monkeypatch.setattr(sample, "RUNS", 4)
    monkeypatch.setattr(sample, "RUN_ROWS", 5)
    monkeypatch.setattr(sample, "FEWEST_ROWS", 300)
    server.files = {f"/{CORPUS}": ROWS.encode(), f"/{TOPIOCQA_DEV}": TURNS}
    server.files[f"/{TOPIOCQA_TRAIN}"] = json_lines([topiocqa_row(passage=4)]).encode()


@pytest.mark.usefixtures("small_sample")
def test_the_sample_is_the_same_from_the_server_and_from_the_disk(tmp_path):
    driver = Driver.make(TOPIOCQA, split="dev", distractors="sample")
    ids = passage_ids(driver)
    # Passage 2 is gold in dev and passage 4 in train, so each is indexed once.
    assert (len(ids), ids[:4]) == (20, ["wiki:2", "wiki:4", "wiki:1", "wiki:3"])
    assert int(ids[-1][5:]) > 300
    assert driver.retriever.search(["3"])[0][0].text == 'Ull "3" é'
    assert not (tmp_path / CORPUS).exists()
    write(tmp_path / "other" / CORPUS, ROWS)
    local = sample.sample_file(tmp_path / "other")
    assert local.read_bytes() == (tmp_path / sample.PATH).read_bytes()


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize(
    "fault",
    [{"takes_ranges": False}, {"breaks_at": 2000}, {"files": {f"/{CORPUS}": ROWS[:5000].encode()}}],
    ids=["no ranges", "broken off", "cut short"],
)
def test_a_sample_is_whole_or_absent(server, tmp_path, fault):
    vars(server).update(fault)
    with pytest.raises(MissingDataError, match=r"Cannot make .*sample_100k\.jsonl"):
        sample.sample_file(tmp_path)
    assert not (tmp_path / sample.PATH).exists()
