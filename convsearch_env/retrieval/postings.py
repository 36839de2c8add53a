"""The vocabulary and postings of a BM25 index, opened as memory maps."""

from bisect import bisect_left
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from convsearch_env.retrieval.integrity import is_verified
from convsearch_env.retrieval.store import (
    make_damage_error,
    mapped_array,
    read_header,
    validate_array,
)

FILES = (
    *("terms.npy", "term_starts.npy", "ranked_impacts.npy"),
    *("posting_starts.npy", "posting_passages.npy", "posting_impacts.npy"),
    *("common_terms.npy", "bitmaps.npy"),
)
# Impacts are whole multiples of 1 / IMPACT_SCALE. Sums of integers do not depend on their order,
# so equal passages tie exactly however the search reaches them.
IMPACT_SCALE = 2**26
# Each term's impacts at these ranks are stored: the first bounds its score from above, and the
# k-th bounds the k-th best passage's score from below.
STORED_RANKS = (1, 3, 10, 100, 1000)
NO_TERM = -1
END_OF_QUERY = -2


class Postings:
    """They are grouped by term, and in corpus order within a term.

    The compiled search checks no bounds. So if a file was too large to verify on opening, each
    term's postings are validated when the term is first looked up.
    """

    def __init__(self, folder: Path) -> None:
        header = read_header(folder)
        self._directory, self._passage_count = folder, header.passage_count
        arrays = [mapped_array(folder / name) for name in FILES]
        terms, term_starts, ranked, self.starts, passages, impacts, common_terms, bitmaps = arrays
        term_count = term_starts.size - 1
        layouts = (
            (np.uint8, (terms.size,)),
            (np.int64, (term_count + 1,)),
            (np.uint32, (term_count, len(STORED_RANKS))),
            (np.int64, (term_count + 1,)),
            (np.uint32, (passages.size,)),
            (np.uint32, (passages.size,)),
            (np.int64, (common_terms.size,)),
            (np.uint64, (common_terms.size, -(-header.passage_count // 32))),
        )
        for name, array, (dtype, shape) in zip(FILES, arrays, layouts, strict=True):
            validate_array(folder / name, array, dtype, shape)
        # What `top_k` takes, in its order.
        self.arrays = (self.starts, passages, impacts, ranked, common_terms, bitmaps)
        # A memoryview yields plain ints, several times faster than an array does.
        self._terms, self._term_starts = terms.data, term_starts.data
        self._unverified_files = [
            name for name in FILES if not is_verified(folder / name, header.checksums.get(name, ""))
        ]
        self._valid_terms: set[int] = set()

    def term_number(self, term: str) -> int:
        """The position of `term` in the sorted vocabulary, or NO_TERM."""
        encoded, count = term.encode(), len(self._term_starts) - 1
        read_term = self._read_validated_term if self._unverified_files else self._read_term
        number = bisect_left(range(count), encoded, key=read_term)
        if number == count or self._read_term(number) != encoded:
            return NO_TERM
        if self._unverified_files and number not in self._valid_terms:
            if not self._has_valid_postings(number):
                reason = f"the postings of term {term!r} are inconsistent"
                raise make_damage_error(self._directory, self._unverified_files, reason)
            self._valid_terms.add(number)
        return number

    def _read_term(self, number: int) -> bytes:
        return self._terms[self._term_starts[number] : self._term_starts[number + 1]].tobytes()

    def _read_validated_term(self, number: int) -> bytes:
        start, end = self._term_starts[number], self._term_starts[number + 1]
        # UTF-8 text has no 0xff byte, and a term has no null character.
        if not 0 <= start < end <= len(self._terms) or {0, 0xFF} & {*self._terms[start:end]}:
            reason = f"term {number} of the vocabulary is invalid"
            raise make_damage_error(self._directory, self._unverified_files, reason)
        return self._read_term(number)

    def _has_valid_postings(self, number: int) -> bool:
        starts, all_passages, all_impacts, ranked, common_terms, bitmaps = self.arrays
        start, end = starts[number : number + 2].tolist()
        if not 0 <= start < end <= len(all_passages):
            return False
        passages, impacts = all_passages[start:end], all_impacts[start:end]
        if passages[-1] >= self._passage_count or (passages[1:] <= passages[:-1]).any():
            return False
        if not impacts.all() or impacts.max() != ranked[number].max():
            return False
        return all(
            _is_valid_bitmap(bitmaps[row], len(passages))
            for row in np.flatnonzero(common_terms == number)
        )


def _is_valid_bitmap(row: NDArray[np.uint64], posting_count: int) -> bool:
    """Whether each word's high half counts the bits that are set in the earlier low halves."""
    words = row[row != 0]
    bit_counts = np.bitwise_count(words.astype(np.uint32))
    offsets = np.cumsum(bit_counts) - bit_counts
    return bit_counts.sum() == posting_count and np.array_equal(words >> 32, offsets)
