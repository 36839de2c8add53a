"""A text as arrays of words, from which all the policy's features are made."""

import re
import zlib
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsearch_agents.sentences import sentence_bounds
from convsearch_env.compiling import compiled
from convsearch_env.retrieval import LUCENE_STOPWORDS, BM25Settings
from convsearch_env.retrieval.analysis import Analyzer

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Array = NDArray[Any]

# The columns of `Words.shape`.
CAPITAL, NUMBER, YEAR, MONTH, STOP, FIRST, LAST, MARK_BEFORE, MARK_AFTER = range(9)
SHAPES = 9
_WORD_SHAPES = 5

# Chinese and Japanese have no spaces, so each character counts as a word.
_CHARACTERS = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"([^\W{_CHARACTERS}]+(?:['’]\w+)?|[{_CHARACTERS}])")
_MONTHS = "january february march april may june july august september october november december"
# Saved weights are keyed by these stems, so the analysis stays at version 1.
_ANALYZER = Analyzer(BM25Settings(stopwords=(), analysis=1))


@lru_cache(maxsize=300_000)
def _code(word: str) -> int:
    """The word's key in the high bits, and its shape in the low ones."""
    lower = word.casefold().replace("’", "'")
    shape = (
        word[0].isupper(),
        word[0].isdigit(),
        len(word) == 4 and word.isdigit() and "1000" <= word <= "2100",
        word[0].isupper() and lower in _MONTHS.split(),
        lower in LUCENE_STOPWORDS,
    )
    stem = _ANALYZER.term(lower.encode())
    return zlib.crc32(stem.encode()) << _WORD_SHAPES | sum(on << i for i, on in enumerate(shape))


def key_of(word: str) -> int:
    """A number that all forms of the word share, and that is the same in every process."""
    return _code(word) >> _WORD_SHAPES


def keys_of(text: str) -> frozenset[int]:
    return frozenset(map(key_of, WORD.findall(text)))


class Words:
    """The words of a text.

    Attributes:
        bounds: Where each word starts and ends in `text`.
        sentence_starts: The first word of each sentence, and then the number of words.
    """

    __slots__ = ("bounds", "key_set", "keys", "sentence_starts", "shape", "text")

    def __init__(self, text: str, limit: int) -> None:
        # Gaps and words alternate.
        parts = WORD.split(text, limit)
        self.text = text
        self.keys, self.bounds, self.shape, self.sentence_starts = _arrays(
            np.array([*map(_code, parts[1::2])], np.int64),
            np.array([*map(len, parts)]),
            np.array(sentence_bounds(text)),
        )
        self.key_set = frozenset(self.keys.tolist())

    def __len__(self) -> int:
        return len(self.keys)

    def span(self, first: int, last: int) -> str:
        """The text from one word to another, both included."""
        return self.text[self.bounds[first, 0] : self.bounds[last, 1]]

    def among(self, keys: frozenset[int]) -> NDArray[np.bool_]:
        return np.fromiter(map(keys.__contains__, self.keys.tolist()), np.bool_, len(self.keys))


@compiled
def _arrays(codes: Ints, lengths: Ints, breaks: Ints) -> tuple[Ints, Array, Array, Ints]:
    count = len(codes)
    bounds, shape = np.empty((count, 2), np.int32), np.zeros((count, SHAPES), np.bool_)
    starts = np.empty(count + 1, np.int64)
    end = sentences = next_break = 0
    for word in range(count):
        start = bounds[word, 0] = end + lengths[2 * word]
        end = bounds[word, 1] = start + lengths[2 * word + 1]
        for column in range(_WORD_SHAPES):
            shape[word, column] = codes[word] >> column & 1
        if word and lengths[2 * word] > 1:
            shape[word, MARK_BEFORE] = shape[word - 1, MARK_AFTER] = True
        if breaks[next_break] <= start:
            # For the first word, this marks the text's last one.
            shape[word, FIRST] = shape[word - 1, LAST] = True
            starts[sentences] = word
            sentences += 1
        while breaks[next_break] <= start:
            next_break += 1
    starts[sentences] = count
    return codes >> _WORD_SHAPES, bounds, shape, starts[: sentences + 1].copy()


@lru_cache(maxsize=24_000)
def words_of(text: str, limit: int = 300) -> Words:
    return Words(text, limit)


def columns(*features: Any) -> Floats:
    """A row per item, from vectors and matrices of equal length."""
    return np.concatenate(
        [each[:, None] if each.ndim == 1 else each for each in features], axis=1, dtype=np.float32
    )


def with_context(rows: Floats, context: Floats) -> Floats:
    """`rows`, each followed by the same `context`."""
    joined = np.empty((len(rows), rows.shape[1] + len(context)), np.float32)
    joined[:, : rows.shape[1]], joined[:, rows.shape[1] :] = rows, context
    return joined
