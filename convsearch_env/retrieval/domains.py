"""A retriever for a benchmark that has a separate corpus for each domain."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter

from convsearch_env.records import Hit, Passage
from convsearch_env.retrieval.base import Retriever, check_search_arguments
from convsearch_env.retrieval.store import PassageCollection


class DomainRetriever:
    """One retriever per domain. The driver sends each turn's queries to its domain's.

    Attributes:
        retrievers: The retriever of each domain.
        corpus_digest: Identifies the passages of all domains.
    """

    def __init__(
        self, retrievers: Mapping[str, Retriever], indexes: Sequence[PassageCollection]
    ) -> None:
        self.retrievers, self._indexes = retrievers, indexes
        digests = " ".join(index.corpus_digest for index in indexes)
        self.corpus_digest = hashlib.sha256(digests.encode()).hexdigest()

    def search(self, queries: Sequence[str], k: int = 3) -> list[list[Hit]]:
        """For queries without a domain: the `k` highest-scoring passages of all domains."""
        k = check_search_arguments(queries, k)
        hits_by_domain = [retriever.search(queries, k) for retriever in self.retrievers.values()]
        return [_merge_rankings(rankings)[:k] for rankings in zip(*hits_by_domain, strict=True)]

    def passages(self, every: int = 1) -> Iterator[Passage]:
        """Domain by domain, or with `every` above 1 an even sample of each."""
        return chain.from_iterable(index.passages(every) for index in self._indexes)

    def __len__(self) -> int:
        return sum(map(len, self._indexes))


def _merge_rankings(rankings: Sequence[Sequence[Hit]]) -> list[Hit]:
    # Distractors are added to every domain, so an id can repeat.
    hits: dict[str, Hit] = {}
    for hit in sorted(chain(*rankings), key=attrgetter("score"), reverse=True):
        hits.setdefault(hit.id, hit)
    return list(hits.values())
