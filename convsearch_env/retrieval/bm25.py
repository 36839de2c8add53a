"""Exact BM25 over a memory-mapped index that holds the passages too."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import batched, chain
from os import PathLike
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from convsearch_env.data.passages import PassageSource, read_passages
from convsearch_env.errors import OptionError, require_integer
from convsearch_env.records import Hit
from convsearch_env.remembered import Remembered
from convsearch_env.retrieval.analysis import (
    LUCENE_STOPWORDS,
    Analyzer,
    BM25Settings,
)
from convsearch_env.retrieval.base import check_search_arguments
from convsearch_env.retrieval.postings import END_OF_QUERY, IMPACT_SCALE, Postings
from convsearch_env.retrieval.store import StoredIndex
from convsearch_env.threads import shared_out, thread_count

_REMEMBERED_WORDS = 200_000
# The queries' characters times the passages, for about a third of a millisecond's search. Less than
# twice that is over before a second thread has started.
_SHARE_OF_WORK = 80_000_000
# Many shares even out the threads' loads, and let one's Python overlap another's compiled search.
_SHARES_PER_THREAD = 16


@cache
def _top_k() -> Callable[..., NDArray[np.int64]]:
    from convsearch_env.retrieval.maxscore import top_k

    return top_k


class BM25(StoredIndex[BM25Settings]):
    """Lucene's BM25 over title and text. Make one with `build` or `load`.

    Threads may search at the same time.
    """

    kind = "bm25"

    def __init__(self, folder: str | PathLike[str]) -> None:
        super().__init__(folder, BM25Settings)
        if "analysis" not in self._header.settings:
            self.settings = replace(self.settings, analysis=1)
        self._postings = postings = Postings(self.folder)
        analyzer = Analyzer(self.settings)
        term_of, self._separate_words = analyzer.term, analyzer.separate_words
        numbers = Remembered(lambda word: postings.term_number(term_of(word)), _REMEMBERED_WORDS)
        self._term_number = numbers.__getitem__

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> BM25:
        """Opens an index. It reads a bounded number of bytes at any size."""
        return cls(folder)

    @classmethod
    def build(
        cls,
        passages: PassageSource,
        folder: str | PathLike[str],
        *,
        k1: float = 0.9,
        b: float = 0.4,
        stemmer: str | None = "english",
        stopwords: Iterable[str] = LUCENE_STOPWORDS,
        overwrite: bool = False,
    ) -> BM25:
        """Indexes `passages` into `folder`, and opens the result.

        Args:
            passages: A file of passages, or an iterable of `Passage` records or dicts.
            folder: A new or empty folder.
            k1, b: BM25's saturation of term counts and its normalisation of length.
            stemmer: A Snowball language, or None for no stemming.
            stopwords: Words that are neither indexed nor searched.
            overwrite: Whether an index that is in `folder` already may be replaced.
        """
        from convsearch_env.retrieval.build import build_index

        if isinstance(stopwords, str) or not isinstance(stopwords, Iterable):
            raise OptionError(f"stopwords must be a list of words, or [] for none: {stopwords!r}.")
        folded = sorted(word.casefold().replace("’", "'") for word in stopwords)
        settings = BM25Settings(k1, b, stemmer, tuple(folded))
        folder = Path(folder).expanduser().resolve()
        build_index(read_passages(passages), folder, settings, overwrite)
        return cls(folder)

    def search(
        self, queries: Sequence[str], k: int = 3, *, threads: int | None = None
    ) -> list[list[Hit]]:
        """Up to `k` matching passages per query, best first, with ties in corpus order.

        A large batch is shared among `threads`, by default one per core and at most 8.
        """
        shares = self._in_shares(self._hits, queries, k, threads)
        return shares[0] if len(shares) == 1 else list(chain.from_iterable(shares))

    def rank(
        self, queries: Sequence[str], k: int = 3, *, threads: int | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """`search` without reading the passages: their positions in the corpus, and their scores.

        Both have a row per query, of `k` columns or the corpus's size if that is less. A row with
        fewer matches ends in scores of 0, at position -1.
        """
        best = np.concatenate(self._in_shares(self._best, queries, k, threads))
        scores, positions = best[..., 0], best[..., 1]
        return np.where(scores, positions, -1), scores / IMPACT_SCALE

    def search_ids(self, queries: Sequence[str], k: int = 3) -> list[list[str]]:
        """The ids of the hits of `search`, without reading their text."""
        return [self._store.ids(row[row >= 0].tolist()) for row in self.rank(queries, k)[0]]

    def _in_shares[Found](
        self,
        find: Callable[[int, Sequence[str]], Found],
        queries: Sequence[str],
        k: int,
        threads: int | None,
    ) -> list[Found]:
        passage_count = len(self)
        k = min(check_search_arguments(queries, k), passage_count)
        asked = 0 if threads is None else require_integer("threads", threads, 1)
        shares = min(len(queries), sum(map(len, queries)) * passage_count // _SHARE_OF_WORK)
        if shares < 2 or (count := asked or thread_count()) == 1:
            return [find(k, queries)]
        size = -(-len(queries) // min(shares, _SHARES_PER_THREAD * count))
        return shared_out(partial(find, k), list(batched(queries, size, strict=False)), count)

    def _hits(self, k: int, queries: Sequence[str]) -> list[list[Hit]]:
        fields = self._store.fields
        return [
            [Hit(*fields(passage), score / IMPACT_SCALE) for score, passage in pairs if score]
            for pairs in self._best(k, queries).tolist()
        ]

    def _best(self, k: int, queries: Sequence[str]) -> NDArray[np.int64]:
        terms: list[int] = []
        for query in queries:
            terms += map(self._term_number, self._separate_words(query).split())
            terms.append(END_OF_QUERY)
        return _top_k()(np.array(terms, np.int64), len(queries), k, *self._postings.arrays)
