"""Builds a BM25 index in bounded memory: passages to sorted runs on disk, and runs to postings."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from convsearch_env.progress import counted
from convsearch_env.records import Passage
from convsearch_env.remembered import Remembered
from convsearch_env.retrieval.analysis import (
    Analyzer,
    BM25Settings,
    searchable_text,
)
from convsearch_env.retrieval.arrays import growing
from convsearch_env.retrieval.bitmaps import row_length
from convsearch_env.retrieval.merging import Part, SavedRuns
from convsearch_env.retrieval.postings import FILES, STORED_RANKS
from convsearch_env.retrieval.runs import growing_vocabulary, invert
from convsearch_env.retrieval.writing import building, storing, write_header
from convsearch_env.threads import in_threads

CHUNK_BYTES = 32_000_000
# What holding a passage costs beside its text.
_OVERHEAD_BYTES = 50
_REMEMBERED_WORDS = 1_000_000


def build_index(
    passages: Iterable[Passage], folder: Path, settings: BM25Settings, overwrite: bool = False
) -> None:
    analyzer = Analyzer(settings)
    term_of = Remembered(lambda word: analyzer.term(word).encode() or None, _REMEMBERED_WORDS)
    with building(folder, overwrite) as new:
        with closing(storing(counted(passages, "Indexing"), new)) as stored:
            runs = in_threads(
                lambda chunk: invert(*chunk, term_of.__getitem__), _chunks(stored, analyzer)
            )
            saved = SavedRuns(runs, new.parent, settings)
        ranges = saved.ranges()
        parts = counted(in_threads(saved.merged, ranges), "Merging", len(ranges))
        _write_postings(parts, saved.passage_count, new)
        write_header(new, "bm25", settings, saved.passage_count)


def _chunks(passages: Iterable[Passage], analyzer: Analyzer) -> Iterator[tuple[list[bytes], int]]:
    """Each chunk's texts, and its first passage's number."""
    texts, size, first = [], 0, 0
    for passage in passages:
        texts.append(text := analyzer.separate_words(searchable_text(passage)))
        size += len(text) + _OVERHEAD_BYTES
        if size >= CHUNK_BYTES:
            yield texts, first
            texts, size, first = [], 0, first + len(texts)
    if texts:
        yield texts, first


def _write_postings(parts: Iterable[Part], passage_count: int, folder: Path) -> None:
    paths = [folder / name for name in FILES]
    with (
        growing_vocabulary(paths[0], paths[1], paths[3]) as add_terms,
        growing(paths[2], np.uint32, len(STORED_RANKS)) as ranked_impacts,
        growing(paths[4], np.uint32) as passages,
        growing(paths[5], np.uint32) as impacts,
        growing(paths[6], np.int64) as common_terms,
        growing(paths[7], np.uint64, row_length(passage_count)) as bitmaps,
    ):
        for part in parts:
            add_terms(part.terms, part.frequencies)
            common_terms.extend(ranked_impacts.rows + part.common_terms)
            bitmaps.extend(part.bitmaps)
            ranked_impacts.extend(part.ranked_impacts)
            passages.extend(part.passages)
            impacts.extend(part.impacts)
