"""Opens the retriever that the arguments ask for, over the corpus that they name."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack
from msgspec.structs import replace

from convsearch_env.data import documents, sample, topiocqa
from convsearch_env.data.benchmark import Benchmark
from convsearch_env.data.downloads import obtain
from convsearch_env.data.files import content_digest, existing_file
from convsearch_env.data.passages import (
    Located,
    corpus_files,
    distinct,
    id_taken,
    locate,
    locate_source,
)
from convsearch_env.data.selection import Selection
from convsearch_env.errors import DataError, MissingDataError, OptionError, not_one_of
from convsearch_env.options import CORPORA, POOLED_CORPORA, RETRIEVERS, Options
from convsearch_env.records import Passage
from convsearch_env.retrieval import BM25, Dense, Encoder, Hybrid, RankBM25, Retriever
from convsearch_env.retrieval.analysis import LATEST_ANALYSIS, BM25Settings
from convsearch_env.retrieval.cache import (
    cached_dense,
    cached_index,
    shared_index,
    shared_reference,
)
from convsearch_env.retrieval.domains import DomainRetriever
from convsearch_env.retrieval.encoder import DEFAULT_ENCODER
from convsearch_env.retrieval.store import PassageCollection, StoredIndex


class _Source(NamedTuple):
    """Passages, which are read only to build an index, and the digest that identifies them."""

    digest: str
    passages: Iterable[Located]


def open_retriever(options: Options, data: Selection) -> tuple[Retriever, str]:
    """The retriever, and the name of its corpus: one of `CORPORA`, or "own" for the user's."""
    if not options.builds_index:
        return _own_retriever(options), "own"
    corpus_name = resolve_corpus_name(options, data)
    sources = _find_sources(options, data, corpus_name)
    distractors = partial(_distractors, options, data, corpus_name)
    indexes = {
        domain: _open_cached_index(options, data.benchmark, corpus_name, source, distractors())
        for domain, source in sources.items()
    }
    retrievers = dict(zip(indexes, _wrap_indexes(options, list(indexes.values())), strict=True))
    if len(retrievers) == 1:
        return retrievers.popitem()[1], corpus_name
    return DomainRetriever(retrievers, list(indexes.values())), corpus_name


def resolve_corpus_name(options: Options, data: Selection) -> str:
    """The name of the corpus that `options.corpus` selects for `data`."""
    benchmark, corpus = data.benchmark, options.corpus
    if corpus is None:
        corpus = benchmark.default_corpus if data.whole.passages else "full"
    if not (isinstance(corpus, str) and corpus in CORPORA):
        return "own"
    # The synthetic world's pool is its whole corpus.
    return "pooled" if benchmark.is_synthetic else corpus


def index_behind(retriever: Retriever) -> PassageCollection | None:
    if isinstance(retriever, Hybrid):
        parts = list(map(index_behind, retriever.retrievers))
        return parts[0] if all(parts) else None
    index = retriever.index if isinstance(retriever, RankBM25) else retriever
    return index if isinstance(index, StoredIndex | DomainRetriever) else None


def _open_cached_index(
    options: Options, benchmark: Benchmark, corpus_name: str, corpus: _Source, distractors: _Source
) -> BM25:
    if corpus_name == "full":
        passages = _streamed(corpus.passages, distractors.passages, benchmark.canonical_id)
    else:
        passages = distinct(chain(corpus.passages, distractors.passages), benchmark.canonical_id)
    # The benchmark decides which ids are the same.
    contents = [benchmark.name, corpus_name, corpus.digest, distractors.digest]
    settings = BM25Settings(benchmark.k1, benchmark.b, analysis=options.bm25_analysis)
    return cached_index(contents, passages, settings)


def _wrap_indexes(options: Options, indexes: Sequence[BM25]) -> Sequence[Retriever]:
    if options.retriever in ("bm25", "rank-bm25"):
        return indexes if options.retriever == "bm25" else list(map(shared_reference, indexes))
    encoder = Encoder(options.encoder or DEFAULT_ENCODER)
    dense_indexes = [cached_dense(index, encoder) for index in indexes]
    # All domains share one copy of the model.
    for dense in dense_indexes[1:]:
        dense.encoder = dense_indexes[0].encoder
    if options.retriever == "dense":
        return dense_indexes
    return list(map(Hybrid, indexes, dense_indexes, strict=True))


def _own_retriever(options: Options) -> Retriever:
    retriever = options.retriever
    if not isinstance(retriever, Path) and not isinstance(retriever, Retriever):
        raise not_one_of(
            "retriever", retriever, [*RETRIEVERS, "an index folder", "a URL", "a Retriever"]
        )
    if options.corpus is not None or options.distractors is not None:
        raise OptionError(
            "This retriever brings its own corpus. Leave out corpus= and distractors=, "
            "or use retriever='bm25'."
        )
    if options.bm25_analysis != LATEST_ANALYSIS:
        raise OptionError(
            f"bm25_analysis={options.bm25_analysis} has no effect on a retriever that brings its "
            "own index. Leave it out."
        )
    if not isinstance(retriever, Path):
        return retriever
    index = shared_index(retriever, str(options.encoder) if options.encoder else None)
    if options.encoder and not isinstance(index, Dense):
        raise OptionError(f"The index in {retriever} is not dense. Leave out encoder=.")
    return index


def _find_sources(options: Options, data: Selection, corpus_name: str) -> dict[str, _Source]:
    """The corpus of each domain, or under "" the one corpus that all turns search."""
    benchmark = data.benchmark
    if corpus_name == "own":
        return {"": _own_source(options.corpus, "corpus")}
    if corpus_name == "full" and benchmark.full_corpus:
        return _find_full_sources(options, data)
    if corpus_name == "full" or not data.whole.passages:
        missing = "full corpus to read" if options.corpus == "full" else "passages of its own"
        raise OptionError(
            f"This {benchmark.name} data has no {missing}. "
            "Pass corpus= with a passage file or a folder of documents, or a retriever=."
        )
    digest = data.whole.passages_digest
    if corpus_name == "pooled+train" and data.split_name != benchmark.default_split:
        # Keyed by its files, so that only an index build has to parse the training split.
        digest += "".join(map(_file_digest, _find_train_files(options, data)))
    return {"": _Source(digest, _read_pool(options, data, corpus_name))}


def _find_full_sources(options: Options, data: Selection) -> dict[str, _Source]:
    benchmark, domains = data.benchmark, [options.domain]
    if benchmark.domains and options.domain is None:
        domain_by_conversation = data.whole.domain_by_conversation
        for conversation in data.conversations:
            if conversation.id not in domain_by_conversation:
                raise DataError(
                    f"Conversation {conversation.id!r} is in none of {benchmark.name}'s domains "
                    f"({', '.join(benchmark.domains)}). Correct its collection, or pass corpus=."
                )
        domains = [name for name, split in data.whole.domains.items() if split.conversations]
    with _suggest_pooled_corpus(options, data):
        paths = obtain([benchmark.full_corpus[name] for name in domains], options.benchmark_folder)
    files = [existing_file(path, "corpus") for path in paths]
    return {
        domain or "": _Source(_file_digest(file), benchmark.read_corpus(file))
        for domain, file in zip(domains, files, strict=True)
    }


def _find_train_files(options: Options, data: Selection) -> list[Path]:
    benchmark = data.benchmark
    with _suggest_pooled_corpus(options, data):
        paths = obtain(benchmark.splits[benchmark.default_split], options.benchmark_folder)
    return list(filter(None, paths))


@contextmanager
def _suggest_pooled_corpus(options: Options, data: Selection) -> Iterator[None]:
    try:
        yield
    except MissingDataError as error:
        if options.corpus is not None or not data.whole.passages:
            raise
        raise MissingDataError(
            f"{error} The default corpus={data.benchmark.default_corpus!r} needs this file; "
            "corpus='pooled' searches only the split's own passages, which gives higher scores."
        ) from error


def _read_pool(options: Options, data: Selection, corpus_name: str) -> Iterator[Located]:
    yield from locate(data.whole.passages, "pooled passage")
    if corpus_name != "pooled+train":
        return
    train_split = replace(options, split=None).selection().whole
    if not train_split.passages:
        raise DataError(
            f"The training split of this {data.benchmark.name} data has no passages, so "
            "corpus='pooled+train' is unavailable. Get its files with `convsearch data get`, "
            "or pass corpus='pooled'."
        )
    split_ids = {passage.id for passage in data.whole.passages}
    added = (passage for passage in train_split.passages if passage.id not in split_ids)
    yield from locate(added, "training passage")


def _distractors(options: Options, data: Selection, corpus_name: str) -> _Source:
    if options.distractors is None:
        return _Source("", ())
    if not (isinstance(options.distractors, str) and options.distractors == sample.NAME):
        return _own_source(options.distractors, "distractors")
    source = _own_source(sample.sample_file(options.benchmark_folder.parent), "distractors")
    if data.benchmark is not topiocqa.BENCHMARK or corpus_name not in POOLED_CORPORA:
        return source
    return _Source(source.digest, _drop_repeats(source, _read_pool(options, data, corpus_name)))


def _drop_repeats(source: _Source, pool: Iterable[Located]) -> Iterator[Located]:
    """Both come from one corpus, so an id settles it, however each file quotes the text."""
    pooled_ids = {passage.id for _, passage in pool}
    yield from (located for located in source.passages if located[1].id not in pooled_ids)


def _own_source(source: Any, argument: str) -> _Source:
    if isinstance(source, Iterator):
        raise OptionError(f"{argument} is read twice, so it cannot be an iterator. Give a list.")
    passages, digest = locate_source(source, argument), hashlib.sha256()
    if isinstance(source, Path) and not source.is_dir():
        return _Source(_file_digest(source), passages)
    if isinstance(source, Path):
        digest.update(b"documents %d" % documents.CUTTING_VERSION)
        for file in corpus_files(source)[0]:
            digest.update(bytes(file.relative_to(source)) + content_digest(file).encode())
    else:
        for _, passage in locate_source(source, argument):
            digest.update(msgpack.encode(passage))
    return _Source(digest.hexdigest(), passages)


def _file_digest(file: Path) -> str:
    """With the ending, which decides how the file is read."""
    return content_digest(file) + "".join(file.suffixes[-2:])


def _streamed(
    corpus: Iterable[Located], added: Iterable[Located], canonical_id: Callable[[str], str]
) -> Iterator[Passage]:
    """A benchmark's own ids are distinct, which saves noting each of them."""
    waiting = {canonical_id(each.id): each for each in distinct(added, canonical_id)}
    for where, passage in corpus:
        repeat = waiting.pop(canonical_id(passage.id), None) if waiting else None
        if repeat and repeat.text.strip() != passage.text.strip():
            raise id_taken(where, passage)
        yield passage
    yield from waiting.values()
