"""Scores BM25, dense, compressed dense and hybrid retrieval on the TopiOCQA track.

    pip install -e ".[dense]"
    python benchmarks/dense.py [--encoder NAME]

The corpus is the track's 31,214 passages, which are encoded once into the cache. The default
encoder is small enough for a CPU.
"""

import argparse
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
from rich import print as show
from rich.table import Table
from tracks import TOPIOCQA

from convsearch_agents.loading import load_agent
from convsearch_env import evaluate
from convsearch_env.retrieval import Dense, Encoder, Hybrid, vectors
from convsearch_env.retrieval.writing import VECTORS_FILE

SPLIT = TOPIOCQA.evaluation_split
AGENTS = ("question", "last-exchange", "gold-rewrite")
DEPTHS = (3, 10, 100)


class RememberingEncoder(Encoder):
    """All retrievers get the same queries, which need encoding only once."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._vector = cache(lambda query: Encoder.queries(self, [query])[0])

    def queries(self, queries: Sequence[str]) -> np.ndarray:
        return np.stack([self._vector(query) for query in queries])


def compressed_copy(flat: Dense, scratch: Path) -> Dense:
    """What `compressed=True` builds, without encoding the passages again."""
    rows = vectors.read_vectors(flat.folder / VECTORS_FILE).reconstruct_n()
    vectors.write_vectors(vectors.indexed(rows, compressed=True), scratch / "faiss")
    return Dense.from_faiss(
        scratch / "faiss", flat.passages(), scratch / "new", encoder=flat.encoder
    )


def recall(exact: Dense, compressed: Dense, queries: Sequence[str], k: int) -> float:
    pairs = zip(exact.search(queries, k), compressed.search(queries, k), strict=True)
    return fmean(len({h.id for h in wanted} & {h.id for h in found}) / k for wanted, found in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--encoder", default="intfloat/e5-small-v2")
    parsed = parser.parse_args()
    driver = TOPIOCQA.make_driver(SPLIT, retriever="hybrid", encoder=parsed.encoder)
    bm25, built = driver.retriever.retrievers
    flat = Dense.load(built.folder, RememberingEncoder(parsed.encoder))
    with tempfile.TemporaryDirectory() as scratch:
        compressed = compressed_copy(flat, Path(scratch))
        retrievers = {"BM25": bm25, "dense": flat, "compressed": compressed}
        table = Table(f"nDCG@3 and R@10, {len(bm25):,} passages", *AGENTS, box=None)
        table.caption = "gold-rewrite is given the data's rewrites."
        for name, retriever in (retrievers | {"hybrid": Hybrid(bm25, flat)}).items():
            agents = (load_agent(agent, driver, 0) for agent in AGENTS)
            scores = (
                evaluate(agent, TOPIOCQA.env_id, split=SPLIT, retriever=retriever)
                for agent in agents
            )
            table.add_row(
                name, *(f"{100 * s['nDCG@3']:.1f}, {100 * s['R@10']:.1f}" for s in scores)
            )
        show(table)
        rewrites = [turn.rewrite for turn in driver.data.turns.values()]
        for k in DEPTHS:
            print(f"compressed finds {recall(flat, compressed, rewrites, k):.1%} of the top {k}")
        sizes = [(each.folder / VECTORS_FILE).stat().st_size / 1e6 for each in (flat, compressed)]
        print("the vectors take {:.1f} MB, and {:.1f} MB compressed".format(*sizes))


if __name__ == "__main__":
    main()
