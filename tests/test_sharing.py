"""Data and indexes are made once, and shared within a process and between processes."""

import json

import gymnasium as gym
import pytest

from convsearch_env import DataError, OptionError
from convsearch_env.retrieval import BM25
from data_support import (
    CONVERSATIONS,
    CUSTOM,
    PASSAGES,
    SYNTHETIC,
    custom_driver,
    output_of,
    passage_ids,
    start_python,
    topiocqa,
    topiocqa_row,
    write,
    write_lines,
)

MAKE_AND_SEARCH = f"""
import json, sys
import gymnasium as gym

env = gym.make("convsearch_env:{CUSTOM}", dataset="c.jsonl", corpus="p.jsonl")
numba_imported = "numba" in sys.modules
env.reset(seed=0)
found = "Eels live" in env.step("<search>eels</search>")[0]

from convsearch_env.retrieval.maxscore import top_k

print(json.dumps(dict(
    numba_imported=numba_imported,
    indexed="convsearch_env.retrieval.build" in sys.modules,
    compiled=bool(top_k.stats.cache_misses),
    found=found,
)))
"""
MEMORY_RATIO = f"""
import gymnasium as gym, psutil

def make(seed):
    env = gym.make("convsearch_env:{SYNTHETIC}", split="test")
    env.step(f"<search>{{env.reset(seed=seed)[1]['state'].question}}</search>")
    return env

envs = [make(0)]
one = psutil.Process().memory_info().rss
envs += map(make, range(1, 64))
print(psutil.Process().memory_info().rss / one)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVSEARCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_of_two_processes_one_builds_and_a_third_neither_indexes_nor_compiles(tmp_path, cache):
    write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    # Enough passages for the two builds to overlap.
    filler = [{"id": number, "text": f"plot{number} of land"} for number in range(30_000)]
    write_lines(tmp_path / "p.jsonl", PASSAGES + filler)
    together = [start_python("-c", MAKE_AND_SEARCH, cwd=tmp_path) for _ in range(2)]
    reports = [json.loads(output_of(process)) for process in together]
    assert sorted((each["indexed"], each["found"]) for each in reports) == [
        (False, True),
        (True, True),
    ]
    assert sum(path.is_dir() for path in (cache / "indexes").iterdir()) == 1
    third = json.loads(output_of(start_python("-c", MAKE_AND_SEARCH, cwd=tmp_path)))
    assert third == {"numba_imported": False, "indexed": False, "compiled": False, "found": True}


def test_64_environments_take_little_more_memory_than_one():
    gym.make(SYNTHETIC, split="test")  # so that no build swells the first figure
    assert float(output_of(start_python("-c", MEMORY_RATIO))) < 1.2


def test_environments_share_their_data_and_index_across_slices_and_rules():
    first = gym.make(SYNTHETIC, split="test[:3]").unwrapped.driver
    second = gym.make(SYNTHETIC, split="test", top_k=5, episode="turn").unwrapped.driver
    assert first.retriever is second.retriever
    assert first.data.conversations[0] is second.data.conversations[0]


def test_an_index_is_keyed_by_content_and_not_by_path(tmp_path):
    def index_of(name, text):
        corpus = write(tmp_path / name, f"id,text\n1,{text}\n")
        return custom_driver(tmp_path, corpus=corpus).retriever

    first = index_of("a.csv", "eels")
    assert index_of("b.csv", "eels") is first
    assert [passage.text for passage in index_of("a.csv", "salmon").passages()] == ["salmon"]


def test_changed_turns_or_distractors_give_a_new_index(tmp_path):
    def ids(gold, distractor):
        more = write_lines(tmp_path / "more.jsonl", [{"id": distractor, "text": "Salt."}])
        return passage_ids(topiocqa(tmp_path, [topiocqa_row(passage=gold)], distractors=more))

    assert [ids(1, "a"), ids(22, "a"), ids(22, "bb")] == [
        ["wiki:1", "a"],
        ["wiki:22", "a"],
        ["wiki:22", "bb"],
    ]


DAMAGE = {
    "no header": ("index.json", lambda data: None),
    "empty header": ("index.json", lambda data: b""),
    "missing file": ("terms.npy", lambda data: None),
    "cut file": ("passages.msgpack", lambda data: data[:-5]),
    "zeroed file": ("posting_impacts.npy", lambda data: bytes(len(data))),
}


def damaged_copy(index, destination, damage):
    """A copy, because this process still has the index itself open."""
    name, change = DAMAGE[damage]
    destination.mkdir(parents=True)
    for path in index.folder.iterdir():
        data = change(path.read_bytes()) if path.name == name else path.read_bytes()
        if data is not None:
            (destination / path.name).write_bytes(data)
    return destination


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cached_index_is_rebuilt(tmp_path, monkeypatch, damage):
    index = custom_driver(tmp_path).retriever
    folder = damaged_copy(index, tmp_path / "indexes" / index.folder.name, damage)
    leftover = write(folder.with_name(f".{folder.name}.building") / "counts", "")
    monkeypatch.setenv("CONVSEARCH_CACHE", str(tmp_path))
    rebuilt = custom_driver(tmp_path).retriever
    assert rebuilt.folder == folder
    assert rebuilt.search(["eels", "bridge"]) == index.search(["eels", "bridge"])
    assert not leftover.exists()


def test_a_users_own_damaged_index_is_reported_and_left_alone(tmp_path):
    folder = damaged_copy(BM25.build(PASSAGES, tmp_path / "whole"), tmp_path / "own", "zeroed file")
    with pytest.raises(DataError, match="Build it again"):
        custom_driver(tmp_path, retriever=folder)
    assert not any((folder / "posting_impacts.npy").read_bytes())


def test_a_failed_build_leaves_no_index(tmp_path, cache):
    with pytest.raises(DataError, match="line 4"):
        custom_driver(tmp_path, corpus=write_lines(tmp_path / "p.jsonl", [*PASSAGES, {"id": "x"}]))
    assert not any(path.is_dir() for path in (cache / "indexes").iterdir())


def test_a_cache_that_cannot_be_written_names_the_variable(tmp_path, cache):
    write(cache, "a file")
    with pytest.raises(OptionError, match=r"Point \$CONVSEARCH_CACHE at a folder"):
        custom_driver(tmp_path)
