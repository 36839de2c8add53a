"""Times BM25 search beside the other exact engines, with the tokenising of queries on all sides.

    pip install -e ".[peers]"
    CONVSEARCH_DATA=... python benchmarks/retrieval.py

At top 3 ours returns each passage's id, title and text, and the peers only its position. At top 100
all return positions. The queries are those of conversations that the search was not tuned on.
"""

import time
from collections.abc import Sequence
from itertools import batched, product
from statistics import fmean, median

from engines import ENGINES, Search, built
from hardware import get_processor_name
from large_corpus import SIZES
from rich.console import Console
from rich.table import Table
from speed_corpus import make_speed_driver

from convsearch_agents import HistoryAgent
from convsearch_env.retrieval import BM25

ROUNDS = 9
# After a search, OpenMP's threads spin for a while on the cores that the next engine needs.
PAUSE = 0.05
# A peer that takes this many times the best peer's time in the first timed round is left at that.
OUT_OF_THE_RACE = 2.5
# The depth, the threads, and whether each query has a call of its own.
SETTINGS = ((3, 1, False), (3, 2, False), (3, 1, True), (100, 1, False), (100, 2, False))


def rates(
    searches: dict[str, Search], queries: Sequence[str], k: int, threads: int, singly: bool
) -> dict[str, float]:
    """Queries per second. The engines take turns. After a warm-up, the median round counts."""
    calls = [list(call) for call in batched(queries, 1 if singly else len(queries), strict=False)]
    seconds: dict[str, list[float]] = {name: [] for name in searches}
    for finished in range(ROUNDS + 1):
        for name, search in searches.items():
            time.sleep(PAUSE)
            search(calls[0][:4], k, threads)  # so that this engine's own threads are awake
            started = time.perf_counter()
            for call in calls:
                search(call, k, threads)
            seconds[name].append(time.perf_counter() - started)
        if finished == 1:
            limit = OUT_OF_THE_RACE * min(seconds[name][1] for name in searches if name != "ours")
            searches = {name: each for name, each in searches.items() if seconds[name][1] < limit}
    return {name: len(queries) / median(times[1:]) for name, times in seconds.items()}


def agreement(index: BM25, search: Search, queries: Sequence[str]) -> float:
    """The share of our top 3 that a peer finds too, which shows that it does the same job."""
    ours, theirs = index.rank(queries, 3)[0], search(queries, 3, 1)
    return fmean(len(set(a) & set(b)) / 3 for a, b in zip(ours, theirs, strict=True))


def main() -> None:
    turns = list(make_speed_driver(split="dev[70%:]").data.turns.values())
    kinds = {
        "rewritten": [turn.rewrite or turn.question for turn in turns],
        "history": list(map(HistoryAgent().query, turns[::4])),
    }
    console, ratios = Console(width=150), []
    for size in SIZES:
        index = BM25.load(built("ours", size))
        searches = {
            name: search
            for engine_name, engine in ENGINES.items()
            for name, search in engine.searches(built(engine_name, size))
        }
        table = Table("queries", "top", "threads", "calls", *searches, "ratio", box=None)
        for (k, threads, singly), (kind, queries) in product(SETTINGS, kinds.items()):
            rate = rates(searches, queries, k, threads, singly)
            ratios.append(rate["ours"] / max(rate[name] for name in rate if name != "ours"))
            cell = (kind, str(k), str(threads), "one each" if singly else "one")
            table.add_row(*cell, *(f"{each:,.0f}" for each in rate.values()), f"{ratios[-1]:.2f}")
        peers = list(searches.values())[1:]
        shares = (f"{agreement(index, peer, kinds['rewritten']):.0%}" for peer in peers)
        table.add_row("same top 3", *[""] * 4, *shares)
        title = f"Queries per second among {len(index):,} passages, on {get_processor_name()}"
        console.print(title, table)
    print(f"ratio: {min(ratios):.2f}")


if __name__ == "__main__":
    main()
