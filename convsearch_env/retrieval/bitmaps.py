"""Bitmaps of common terms, which find a passage's posting without a search.

A row has a word for every 32 passages. Its low half says which of them hold the term, and its high
half counts the term's postings before them.
"""

import numpy as np
from numpy.typing import NDArray

from convsearch_env.compiling import compiled

Bitmaps = NDArray[np.uint64]

# A term is common if one in this many passages holds it. Its postings outweigh its row.
COMMON_ONE_IN = 32
_ONE, _WORD_BITS = np.uint64(1), np.uint64(32)


def row_length(passage_count: int) -> int:
    return -(-passage_count // int(_WORD_BITS))


@compiled
def fill_row(row: Bitmaps, passages: NDArray[np.uint32]) -> None:
    for place, passage in enumerate(passages):
        word = passage // _WORD_BITS
        if not row[word]:
            row[word] = np.uint64(place) << _WORD_BITS
        row[word] |= _ONE << passage % _WORD_BITS


@compiled
def place_of(bitmaps: Bitmaps, row: int, passage: int) -> int:
    """Where `passage` stands in the postings of this row's term, or -1."""
    word = bitmaps[np.uint64(row), np.uint64(passage) // _WORD_BITS]
    bit = _ONE << np.uint64(passage) % _WORD_BITS
    if not word & bit:
        return -1
    place, earlier = np.int64(word >> _WORD_BITS), word & (bit - _ONE)
    while earlier:  # the compiler makes one instruction of this loop
        place, earlier = place + 1, earlier & (earlier - _ONE)
    return int(place)
