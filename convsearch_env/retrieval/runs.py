"""Inverts one chunk of passages into a run: a small index, sorted by term."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from convsearch_env.compiling import compiled
from convsearch_env.retrieval.arrays import growing
from convsearch_env.retrieval.postings import NO_TERM


class Run(NamedTuple):
    """`postings` are rows of a passage and a count, `frequencies[i]` of them for `terms[i]`."""

    terms: pa.LargeBinaryArray
    frequencies: NDArray[np.int64]
    postings: NDArray[np.uint32]
    lengths: NDArray[np.uint32]


def invert(texts: Sequence[bytes], first: int, term_of: Callable[[bytes], bytes | None]) -> Run:
    """`texts` hold words between spaces, and are the passages from number `first` on."""
    lists = pc.ascii_split_whitespace(pa.array(texts, pa.large_binary()).view(pa.large_string()))
    words = lists.values.view(pa.large_binary()).dictionary_encode()
    terms = pa.array(list(map(term_of, words.dictionary.to_pylist())), words.type.value_type)
    ordered = terms.drop_null().unique().sort()
    numbers = pc.index_in(terms, ordered).fill_null(NO_TERM).to_numpy()
    tokens, starts = numbers[words.indices.to_numpy()], lists.offsets.to_numpy()
    return Run(ordered, *_count(tokens, starts, first, len(ordered)))


@contextmanager
def growing_vocabulary(
    terms_path: Path, term_starts_path: Path, posting_starts_path: Path
) -> Iterator[Callable[[pa.LargeBinaryArray, NDArray[np.int64]], None]]:
    """Gives a function that appends terms, with the number of postings that each has."""

    def extend(terms: pa.LargeBinaryArray, frequencies: NDArray[np.int64]) -> None:
        text.extend(np.frombuffer(b"".join(terms.to_pylist()), np.uint8))
        term_starts.extend_offsets(pc.binary_length(terms).to_numpy())
        posting_starts.extend_offsets(frequencies)

    with (
        growing(terms_path, np.uint8) as text,
        growing(term_starts_path, np.int64) as term_starts,
        growing(posting_starts_path, np.int64) as posting_starts,
    ):
        yield extend


@compiled
def _count(
    tokens: NDArray[np.int32], starts: NDArray[np.int32], first: int, term_count: int
) -> tuple[NDArray[np.int64], NDArray[np.uint32], NDArray[np.uint32]]:
    frequencies, latest = np.zeros(term_count, np.int64), np.full(term_count, -1, np.int32)
    lengths = np.zeros(len(starts) - 1, np.uint32)
    for passage in range(len(lengths)):
        for term in tokens[starts[passage] : starts[passage + 1]]:
            if term != NO_TERM:
                lengths[passage] += 1
                frequencies[term] += latest[term] != passage
                latest[term] = passage
    slots = np.cumsum(frequencies) - frequencies - 1
    postings = np.zeros((frequencies.sum(), 2), np.uint32)
    latest[:] = -1
    for passage in range(len(lengths)):
        for term in tokens[starts[passage] : starts[passage + 1]]:
            if term != NO_TERM:
                slots[term] += latest[term] != passage
                latest[term] = passage
                postings[slots[term], 0] = first + passage
                postings[slots[term], 1] += 1
    return frequencies, postings, lengths
