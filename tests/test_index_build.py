"""The build in pieces: its result does not depend on them, and a broken one leaves no index."""

import random
import resource
import subprocess
import sys

import numpy as np
import pytest

from convsearch_env import DataError, Passage
from convsearch_env.data import files, seen
from convsearch_env.retrieval import BM25, build, merging
from convsearch_env.retrieval.postings import STORED_RANKS, Postings
from convsearch_env.retrieval.store import read_header


def corpus(seed, count):
    draw = random.Random(seed)
    words = ["the", "fox", "foxes", "Zürich", "東京", "it's", "?", *(f"w{n}" for n in range(300))]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    texts = (" ".join(draw.choices(words, weights, k=draw.randrange(40))) for _ in range(count))
    return [Passage(str(number), "", text) for number, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("count", "chunk", "part"), [(30, 1, 1), (500, 3000, 256), (4000, 50_000, 5000)]
)
def test_the_files_do_not_depend_on_the_pieces(tmp_path, monkeypatch, count, chunk, part):
    passages = corpus(count, count)
    BM25.build(passages, tmp_path / "whole")
    monkeypatch.setattr(build, "CHUNK_BYTES", chunk)
    monkeypatch.setattr(merging, "PART_POSTINGS", part)
    BM25.build(passages, tmp_path / "pieces")
    assert read_header(tmp_path / "pieces") == read_header(tmp_path / "whole")


def test_the_bounds_of_a_term_are_its_impacts_at_those_ranks(tmp_path):
    postings = Postings(BM25.build(corpus(0, 6000), tmp_path / "index").folder)
    assert np.diff(postings.starts).max() > 4000
    _, _, all_impacts, ranked_impacts, *_ = postings.arrays
    for term, impacts in enumerate(np.split(all_impacts, postings.starts[1:-1])):
        descending = [*sorted(impacts, reverse=True), *[0] * STORED_RANKS[-1]]
        assert ranked_impacts[term].tolist() == [descending[r - 1] for r in STORED_RANKS]


def test_repeats_are_found_among_ids_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "IDS_IN_MEMORY", 2)
    passages = [Passage(name, "", f"fox {name}") for name in ["a", "b", "7", "007", "7", "a", "c"]]
    index = BM25.build(passages, tmp_path / "index")
    assert [each.id for each in index.passages()] == ["a", "b", "7", "007", "c"]
    with pytest.raises(DataError, match=r"passage 8.*'007' already stands"):
        BM25.build([*passages, Passage("007", "", "whale")], tmp_path / "other")


def test_another_process_hashes_a_large_file_only_after_a_change(tmp_path, monkeypatch):
    read, checksum_of = [], files.checksum_of
    monkeypatch.setattr(files, "NOTED_FROM_BYTES", 1)
    monkeypatch.setattr(files, "checksum_of", lambda path: read.append(path) or checksum_of(path))

    def digest():
        files._digest.cache_clear()
        return files.content_digest(path)

    (path := tmp_path / "corpus").write_text("fox")
    assert digest() == digest() == checksum_of(path)
    assert len(read) == 1
    path.write_text("whale")
    assert digest() == checksum_of(path)


def test_a_killed_build_leaves_no_index_and_the_next_clears_up(tmp_path):
    code = """if True:
        import os, sys
        from convsearch_env.retrieval import BM25
        kill = lambda: os.kill(os.getpid(), 9)
        rows = ({"id": n, "text": "fox"} if n < 5000 else kill() for n in range(9999))
        BM25.build(rows, sys.argv[1])
    """
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "index"]).returncode == -9
    assert [path.name for path in tmp_path.glob("[!.]*")] == []
    assert list(tmp_path.rglob("passages.msgpack"))
    BM25.build(corpus(0, 3), tmp_path / "index")
    assert list(tmp_path.iterdir()) == [tmp_path / "index"]


def test_a_disk_that_fills_keeps_the_old_index(tmp_path):
    BM25.build(corpus(0, 3), tmp_path / "index")
    passages, limits = corpus(1, 5000), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            BM25.build(passages, tmp_path / "index", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(BM25.load(tmp_path / "index")) == 3
    assert list(tmp_path.iterdir()) == [tmp_path / "index"]
