"""Our BM25 and the other exact ones, each with our settings or the nearest that it has."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from itertools import batched, chain
from pathlib import Path
from typing import Any

from large_corpus import corpus
from Stemmer import Stemmer

from convsearch_env import Passage
from convsearch_env.folders import cache_dir
from convsearch_env.retrieval import BM25, LUCENE_STOPWORDS
from convsearch_env.retrieval.analysis import searchable_text
from convsearch_env.retrieval.store import FORMAT_VERSION
from convsearch_env.threads import shared_out, thread_count

# Takes queries, k and a number of threads, and gives each query's passages. Peers give positions.
type Search = Callable[[Sequence[str], int, int], Any]

_WORD = re.compile(r"\w\w+")
_STOPWORDS = frozenset(LUCENE_STOPWORDS)
_STEMMER = Stemmer("english")


class Ours:
    def build(self, passages: Iterable[Passage], folder: Path) -> None:
        BM25.build(passages, folder)

    def searches(self, folder: Path) -> Iterator[tuple[str, Search]]:
        index = BM25.load(folder)

        def search(queries: Sequence[str], k: int, threads: int) -> Any:
            return (index.search if k <= 3 else index.rank)(queries, k, threads=threads)

        yield "ours", search


class Sparse:
    """bm25s, or its fork bm25q without quantisation, on the numba back end."""

    def __init__(self, package: str) -> None:
        self._package = package

    def build(self, passages: Iterable[Passage], folder: Path) -> None:
        peer = import_module(self._package)
        texts = [searchable_text(passage) for passage in passages]
        tokens = peer.tokenize(texts, stopwords="en", stemmer=_STEMMER, show_progress=False)
        del texts
        index = peer.BM25(k1=0.9, b=0.4, backend="numba", csc_backend="scipy")
        index.index(tokens, show_progress=False)
        index.save(folder, show_progress=False)

    def searches(self, folder: Path) -> Iterator[tuple[str, Search]]:
        index = import_module(self._package).BM25.load(folder, backend="numba")

        def search(queries: Sequence[str], k: int, threads: int) -> Any:
            terms = [self._terms(query) or ["_"] for query in queries]
            return index.retrieve(terms, k=k, n_threads=threads, show_progress=False).documents

        yield self._package, search

    @staticmethod
    def _terms(text: str) -> list[str]:
        """What the package's `tokenize` gives, without its cost per call."""
        return _STEMMER.stemWords([w for w in _WORD.findall(text.lower()) if w not in _STOPWORDS])


class Pisa:
    """PISA through `pyterrier-pisa`, which takes data frames. No other algorithm beat MaxScore."""

    def build(self, passages: Iterable[Passage], folder: Path) -> None:
        rows = ({"docno": str(n), "text": searchable_text(p)} for n, p in enumerate(passages))
        self._index(folder).index(rows)
        # It compresses its postings when it is first asked to search.
        self._index(folder).bm25(query_weighted=True)

    def searches(self, folder: Path) -> Iterator[tuple[str, Search]]:
        from pandas import DataFrame

        ranker = self._index(folder).bm25(query_algorithm="maxscore", query_weighted=True)

        def search(queries: Sequence[str], k: int, threads: int) -> Any:
            ranker.num_results, ranker.threads = k, threads
            frame = DataFrame({"qid": list(map(str, range(len(queries)))), "query": queries})
            found, lists = ranker.transform(frame), [[] for _ in queries]
            for query, passage in zip(found["qid"].tolist(), found["docno"].tolist(), strict=True):
                lists[int(query)].append(int(passage))
            return lists

        yield "PISA", search

    @staticmethod
    def _index(folder: Path) -> Any:
        from pyterrier_pisa import PisaIndex

        return PisaIndex(str(folder), text_field="text", stops="lucene", threads=thread_count())


class Tantivy:
    """Its k1 and b are fixed, at 1.2 and 0.75. It stores no positions and no text here."""

    def build(self, passages: Iterable[Passage], folder: Path) -> None:
        from tantivy import Document

        folder.mkdir(parents=True)
        writer = self._index(folder).writer(
            heap_size=128_000_000 * thread_count(), num_threads=thread_count()
        )
        for number, passage in enumerate(passages):
            document = Document(text=searchable_text(passage))
            document.add_unsigned("number", number)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()

    def searches(self, folder: Path) -> Iterator[tuple[str, Search]]:
        index = self._index(folder)
        searcher = index.searcher()

        def search_each(queries: Sequence[str], k: int) -> list[list[int]]:
            # Bare words, so that its query parser sees no syntax.
            texts = (" ".join(_WORD.findall(query.lower())) for query in queries)
            found = (searcher.search(index.parse_query(t, ["text"]), k, count=False) for t in texts)
            addresses = ([address for _, address in result.hits] for result in found)
            return [searcher.fast_field_values("number", each) for each in addresses]

        def search(queries: Sequence[str], k: int, threads: int) -> Any:
            if threads == 1:
                return search_each(queries, k)
            shares = list(batched(queries, 16, strict=False))
            return list(chain(*shared_out(lambda share: search_each(share, k), shares, threads)))

        yield "tantivy", search

    @staticmethod
    def _index(folder: Path) -> Any:
        from tantivy import Filter, Index, SchemaBuilder, TextAnalyzerBuilder, Tokenizer

        schema = SchemaBuilder()
        schema.add_text_field("text", tokenizer_name="english", index_option="freq")
        schema.add_unsigned_field("number", fast=True)
        analyzer = TextAnalyzerBuilder(Tokenizer.simple()).filter(Filter.lowercase())
        analyzer = analyzer.filter(Filter.custom_stopword(list(LUCENE_STOPWORDS)))
        index = Index(schema.build(), str(folder))
        index.register_tokenizer("english", analyzer.filter(Filter.stemmer("english")).build())
        return index


ENGINES = {
    "ours": Ours(),
    "bm25s": Sparse("bm25s"),
    "bm25q": Sparse("bm25q"),
    "PISA": Pisa(),
    "tantivy": Tantivy(),
}


def built(engine: str, count: int) -> Path:
    """The folder of this engine's index of `corpus(count)`, which stays in the cache."""
    folder = cache_dir() / "benchmarks" / f"{engine}-{count}-{FORMAT_VERSION}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            ENGINES[engine].build(corpus(count), Path(scratch, "new"))
            Path(scratch, "new").rename(folder)
    return folder
