"""BM25 computed by the `rank-bm25` package: slow, plain, and the reference for our scores."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from rank_bm25 import BM25Okapi

from convsearch_env.records import Hit, Passage
from convsearch_env.retrieval.analysis import Analyzer, searchable_text
from convsearch_env.retrieval.base import check_search_arguments
from convsearch_env.retrieval.bm25 import BM25


class _LuceneOkapi(BM25Okapi):  # type: ignore[misc]
    """Okapi's own IDF is zero or negative for a term in half of the passages; Lucene's never is."""

    def _calc_idf(self, frequencies: dict[str, int]) -> None:
        for term, frequency in frequencies.items():
            self.idf[term] = math.log1p((self.corpus_size - frequency + 0.5) / (frequency + 0.5))


class RankBM25:
    """Scores the passages of a `BM25` index, with its settings, through `rank-bm25`.

    Each process reads the whole corpus into memory on its first search.
    """

    def __init__(self, index: BM25) -> None:
        self.index = index
        self._analyzer = Analyzer(index.settings)

    @cached_property
    def _passages(self) -> list[Passage]:
        return list(self.index.passages())

    @cached_property
    def _model(self) -> _LuceneOkapi:
        corpus = (self._analyzer.terms(searchable_text(passage)) for passage in self._passages)
        settings = self.index.settings
        # With k1 = 0, or b = 1 and an empty passage, rank-bm25 divides 0 by 0 for an absent term.
        k1, b = max(settings.k1, 1e-100), min(settings.b, math.nextafter(1, 0))
        return _LuceneOkapi(corpus, k1=k1, b=b)

    def search(self, queries: Sequence[str], k: int = 3) -> list[list[Hit]]:
        """Up to `k` matching passages per query, best first, with ties in corpus order."""
        k = check_search_arguments(queries, k)
        return [self._search_one(query, k) for query in queries]

    def _search_one(self, query: str, k: int) -> list[Hit]:
        known = [term for term in self._analyzer.terms(query) if term in self._model.idf]
        # Lucene leaves out Okapi's constant factor.
        scores = self._model.get_scores(known) / (self.index.settings.k1 + 1)
        matching = np.flatnonzero(scores > 0)
        best = matching[np.argsort(-scores[matching], kind="stable")[:k]]
        passages = [self._passages[number] for number in best]
        return [
            Hit(passage.id, passage.title, passage.text, score)
            for passage, score in zip(passages, scores[best].tolist(), strict=True)
        ]

    def __len__(self) -> int:
        return len(self.index)

    def __reduce__(self) -> tuple[type[RankBM25], tuple[BM25]]:
        return type(self), (self.index,)
