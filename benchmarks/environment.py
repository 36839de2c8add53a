"""Times whole turns of the environment beside a bare loop over bm25s, on one thread.

A turn is a search and then an answer. The environment gets both as a model's text, and also
builds states and observations. The bare loop only tokenises the query, calls bm25s with its numba
back end, normalises the three passages and computes IG and F1. Neither side caches results, and
both score against one reference a turn, as in TopiOCQA's training split.

    pip install -e ".[peers]"
    CONVSEARCH_DATA=... python benchmarks/environment.py [--passages 101940]
"""

import argparse
import json
import os
import shutil
import string
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

import gymnasium as gym
from engines import ENGINES, built
from hardware import get_processor_name
from large_corpus import SIZES
from rich import print as show
from rich.table import Table
from speed_corpus import SPEED_CORPUS_SIZE, make_speed_driver
from tracks import TOPIOCQA

from convsearch_agents import LastExchangeAgent
from convsearch_env import Turn
from convsearch_env.data import topiocqa
from convsearch_env.data.downloads import obtain
from convsearch_env.data.files import read_records
from convsearch_env.folders import default_data_dir
from convsearch_env.retrieval import BM25, RankBM25
from convsearch_env.retrieval.analysis import searchable_text

ROUNDS = 3
BATCH = 64
# More turns than the environment keeps tokenised references for, so no player helps another.
CHUNK = 6 * BATCH
RANK_BM25_TURNS = 8
QUERIES: dict[str, Callable[[Turn], str]] = {
    "question": lambda turn: turn.question,
    "T5 rewrite": lambda turn: turn.rewrite or turn.question,
    "last exchange": LastExchangeAgent().query,
}

Player = Callable[[Sequence[Turn], Sequence[str]], object]

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = frozenset({"a", "an", "the"})


def normalise(text: str) -> list[str]:
    words = text.lower().translate(_PUNCTUATION).split()
    return [word for word in words if word not in _ARTICLES]


def f1(predicted: list[str], reference: list[str]) -> float:
    shared = sum((Counter(reference) & Counter(predicted)).values())
    return 2 * shared / (len(predicted) + len(reference)) if shared else 0.0


class BareLoop:
    """The least that a trainer would write around bm25s."""

    def __init__(self, index: BM25) -> None:
        self._texts = [searchable_text(passage) for passage in index.passages()]
        ((_, self._search),) = ENGINES["bm25s"].searches(built("bm25s", len(index)))

    def play(self, turns: Sequence[Turn], queries: Sequence[str], batch: int) -> float:
        total = 0.0
        for start in range(0, len(turns), batch):
            found = self._search(queries[start : start + batch], 3, 1)
            for turn, numbers in zip(turns[start : start + batch], found.tolist(), strict=True):
                total += self._reward(turn, [normalise(self._texts[each]) for each in numbers])
        return total

    def _reward(self, turn: Turn, passages: list[list[str]]) -> float:
        reference = normalise(turn.response)
        if len(reference) <= 5:
            row = f" {' '.join(reference)} "
            gain = float(any(row in f" {' '.join(passage)} " for passage in passages))
        else:
            gain = max(f1(passage, reference) for passage in passages)
        return f1(normalise(turn.question), reference) + 0.5 * gain


def play_singly(env: gym.Env, turns: Sequence[Turn], queries: Sequence[str]) -> None:
    for turn, query in zip(turns, queries, strict=True):
        env.reset(options={"episode_id": turn.id})
        env.step(f"<search>{query}</search>")
        env.step(f"<answer>{turn.question}</answer>")


def play_batched(envs: gym.vector.VectorEnv, turns: Sequence[Turn], queries: Sequence[str]) -> None:
    for start in range(0, len(turns), BATCH):
        batch = turns[start : start + BATCH]
        envs.reset(options={"episode_id": [turn.id for turn in batch]})
        envs.step([f"<search>{query}</search>" for query in queries[start : start + BATCH]])
        envs.step([f"<answer>{turn.question}</answer>" for turn in batch])


def rates(
    players: dict[str, Player], turns: Sequence[Turn], queries: Sequence[str], rounds: int
) -> dict[str, float]:
    """Turns per second, after a round to warm up.

    The players take a few batches each in turn, so that the machine's changing speed hits them
    alike. Each chunk counts with its median time over the rounds.
    """
    starts = range(0, len(turns), CHUNK)
    seconds = {name: {start: [] for start in starts} for name in players}
    for _, start, name in product(range(rounds + 1), starts, players):
        chunk = turns[start : start + CHUNK], queries[start : start + CHUNK]
        began = time.perf_counter()
        players[name](*chunk)
        seconds[name][start].append(time.perf_counter() - began)
    return {
        name: len(turns) / sum(median(times[1:]) for times in chunks.values())
        for name, chunks in seconds.items()
    }


def write_single_reference_data(data_dir: Path) -> None:
    """Copies TopiOCQA dev into `data_dir` without its additional references."""
    files = topiocqa.BENCHMARK.splits["dev"]
    turns_source, rewrites_source = obtain(files, default_data_dir() / "topiocqa")
    turns_path, rewrites_path = (data_dir / "topiocqa" / file.path for file in files)
    rewrites_path.parent.mkdir(parents=True)
    rows = (row | {"Additional_answers": None} for _, row in read_records(turns_source, dict))
    turns_path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    if rewrites_source:
        shutil.copy(rewrites_source, rewrites_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--passages", type=int, default=SIZES[-1])
    index = BM25.load(built("ours", parser.parse_args().passages))
    turns = list(make_speed_driver().data.turns.values())
    turns, bare = turns[: len(turns) - len(turns) % BATCH], BareLoop(index)
    with tempfile.TemporaryDirectory() as data_dir:
        write_single_reference_data(Path(data_dir))
        arguments = {"split": "dev", "episode": "turn", "data_dir": data_dir}
        env = gym.make(TOPIOCQA.env_id, retriever=index, **arguments)
        envs = gym.make_vec(TOPIOCQA.env_id, BATCH, retriever=index, **arguments)
        reference_env = gym.make(TOPIOCQA.env_id, retriever=RankBM25(index), **arguments)
    # The environment would share a batch among all cores.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

    table = Table("query", "batch", "ours", "bm25s", "ratio", box=None)
    players = {
        "ours 1": partial(play_singly, env),
        "bare 1": partial(bare.play, batch=1),
        f"ours {BATCH}": partial(play_batched, envs),
        f"bare {BATCH}": partial(bare.play, batch=BATCH),
    }
    ratios = []
    for name, query_of in QUERIES.items():
        rate = rates(players, turns, list(map(query_of, turns)), ROUNDS)
        for batch in (1, BATCH):
            ours, theirs = rate[f"ours {batch}"], rate[f"bare {batch}"]
            ratios.append(ours / theirs)
            table.add_row(name, str(batch), f"{ours:,.0f}", f"{theirs:,.0f}", f"{ratios[-1]:.2f}")
    sizes = f"{len(turns):,} turns, {len(index):,} passages"
    print(f"Turns per second over {sizes}, on {get_processor_name()}")
    show(table)
    if len(index) <= SPEED_CORPUS_SIZE:
        few = turns[:: len(turns) // RANK_BM25_TURNS]
        slow = partial(play_singly, reference_env)
        rate = rates({"": slow}, few, list(map(QUERIES["T5 rewrite"], few)), 1)
        print(f"T5 rewrites with the rank-bm25 back end: {rate['']:.1f}")
    print(f"ratio: {min(ratios):.2f}")


if __name__ == "__main__":
    main()
