"""Times a BM25 build of generated passages, each side in a process of its own.

    CONVSEARCH_DATA=... python benchmarks/indexing.py --passages 1000000

All times include generating the passages. Memory leaves out the page cache. Only ours saves the
passages too. The last line compares with the fastest peer.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import psutil
from engines import ENGINES
from large_corpus import corpus
from speed_corpus import find_distractors, make_speed_driver
from tracks import TOPIOCQA

from convsearch_agents import HistoryAgent, LastExchangeAgent
from convsearch_env import evaluate
from convsearch_env.retrieval import BM25
from convsearch_env.retrieval.postings import Postings

# bm25q builds as bm25s does.
PEERS = ("bm25s", "PISA", "tantivy")


def build(engine: str, count: int, folder: Path) -> None:
    ENGINES[engine].build(corpus(count), folder)


def measure(engine: str, count: int, folder: Path) -> float:
    job = multiprocessing.get_context("spawn").Process(target=build, args=(engine, count, folder))
    started, peak = time.perf_counter(), 0
    job.start()
    while job.is_alive():
        memory = psutil.Process(job.pid).memory_info()
        peak = max(peak, memory.rss - memory.shared)
        job.join(0.05)
    assert job.exitcode == 0
    seconds, size = time.perf_counter() - started, sum(p.stat().st_size for p in folder.iterdir())
    sizes = f"{peak / 1e9:.2f} GB of memory, {size / 1e9:.2f} GB on disk"
    print(f"{engine}: {seconds:.1f} s, {sizes}")
    return seconds


def use(folder: Path) -> None:
    turns = list(make_speed_driver(split="dev[70%:]").data.turns.values())
    started = time.perf_counter()
    index = BM25.load(folder)
    print(f"opens in {1000 * (time.perf_counter() - started):.0f} ms")
    print(f"{len(Postings(folder).starts) - 1:,} terms")
    index.search(["warm"])
    kinds = {
        "rewritten": [t.rewrite for t in turns],
        "history": list(map(HistoryAgent().query, turns)),
    }
    for kind, queries in kinds.items():
        rates = []
        for _ in range(2):
            started = time.perf_counter()
            index.search(queries, threads=1)
            rates.append(len(queries) / (time.perf_counter() - started))
        print(f"{kind} queries a second on one thread: {rates[0]:,.0f}, and then {rates[1]:,.0f}")
    scores = evaluate(LastExchangeAgent(), TOPIOCQA.env_id, split="dev[:20]", retriever=index)
    print(f"twenty conversations on it: return {scores['return']:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--passages", type=int, default=1_000_000)
    parser.add_argument("--no-peer", action="store_true", help="for sizes that bm25s cannot hold")
    parsed = parser.parse_args()
    find_distractors()  # exits here, and not in a child process, if the file is missing
    with tempfile.TemporaryDirectory() as name:
        seconds = measure("ours", parsed.passages, Path(name, "ours"))
        use(Path(name, "ours"))
        if not parsed.no_peer:
            peers = [measure(peer, parsed.passages, Path(name, peer)) for peer in PEERS]
            print(f"ratio: {min(peers) / seconds:.2f}")


if __name__ == "__main__":
    main()
