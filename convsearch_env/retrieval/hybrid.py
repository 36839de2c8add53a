"""Reciprocal rank fusion of several retrievers over one corpus."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nlargest
from itertools import batched

from convsearch_env.errors import OptionError
from convsearch_env.records import Hit
from convsearch_env.retrieval.base import Retriever, check_search_arguments, retrieve
from convsearch_env.retrieval.store import StoredIndex

_RANK_OFFSET = 60
# The same for every k up to it, so that an agent's top 3 are the start of the evaluated ranking.
_DEPTH = 100
_QUERIES_AT_ONCE = 256


class Hybrid:
    """Scores a passage by the sum of 1 / (60 + its rank) over the retrievers that find it."""

    def __init__(self, *retrievers: Retriever) -> None:
        if len(retrievers) < 2 or not all(isinstance(each, Retriever) for each in retrievers):
            raise OptionError("Hybrid takes two retrievers or more, as in Hybrid(bm25, dense).")
        if len({each.corpus_digest for each in retrievers if isinstance(each, StoredIndex)}) > 1:
            raise OptionError("These indexes hold different passages. Build all from one corpus.")
        self.retrievers = retrievers
        self.identity = " + ".join(
            getattr(each, "identity", type(each).__name__) for each in retrievers
        )

    def search(self, queries: Sequence[str], k: int = 3) -> list[list[Hit]]:
        """Up to `k` passages per query, best first. An earlier retriever's order settles ties."""
        k = check_search_arguments(queries, k)
        fused = []
        for part in batched(queries, _QUERIES_AT_ONCE, strict=False):
            found = [retrieve(each, list(part), max(k, _DEPTH)) for each in self.retrievers]
            fused += [_fused(rankings, k) for rankings in zip(*found, strict=True)]
        return fused


def _fused(rankings: Sequence[Sequence[Hit]], k: int) -> list[Hit]:
    scores: dict[str, float] = defaultdict(float)
    hits = {hit.id: hit for ranking in reversed(rankings) for hit in ranking}
    for ranking in rankings:
        for rank, name in enumerate(dict.fromkeys(hit.id for hit in ranking), 1):
            scores[name] += 1 / (_RANK_OFFSET + rank)
    best = (hits[name] for name in nlargest(k, scores, key=scores.__getitem__))
    return [Hit(hit.id, hit.title, hit.text, scores[hit.id]) for hit in best]
