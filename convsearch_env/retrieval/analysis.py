"""How BM25 turns text into terms, and the settings that an index records."""

import math
import re
import threading

import regex
import Stemmer
from msgspec import Struct

from convsearch_env.errors import OptionError, not_one_of, require_integer
from convsearch_env.numerals import (
    add_ungrouped_numbers,
    add_unspaced_numbers,
    separate_fractions_and_exponents,
)
from convsearch_env.records import TITLE_SEPARATOR, Passage
from convsearch_env.remembered import Remembered
from convsearch_env.retrieval.accents import remove_accents
from convsearch_env.text import UNSPACED_SCRIPTS, fold_non_ascii

LUCENE_STOPWORDS = (
    *("a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is"),
    *("it", "no", "not", "of", "on", "or", "such", "that", "the", "their", "then", "there"),
    *("these", "they", "this", "to", "was", "will", "with"),
)
# Version 1, of release 0.1.0, keeps accents and inner apostrophes, and has no "1200" for "1,200".
LATEST_ANALYSIS = 2

_LOWER_CASE_WORDS = bytes(
    byte if byte > 127 or chr(byte).isalnum() or chr(byte) == "'" else 32 for byte in range(256)
).lower()
_NOT_A_WORD = regex.compile(r"[^\p{L}\p{N}\p{M}']")
_INVISIBLE = regex.compile(r"[\u00ad\u200c\u200d\ufe0f]")
# Korean has spaces, but joins its particles to the word before them.
_UNSPACED_RUN = regex.compile(rf"[{UNSPACED_SCRIPTS}\p{{Hangul}}]+")
_ENGLISH_CLITICS = ("d", "ll", "m", "re", "s", "t", "ve")
_ELISION_MARK = "-"
_ELIDED_WORDS = frozenset({"c", "d", "j", "l", "m", "n", "qu", "s", "t"})
# The other stemmers' rules depend on accents.
_UNACCENTED_STEMMERS = (None, "english", "porter")


class BM25Settings(Struct, frozen=True):
    """Lucene's BM25 parameters and the analysis of text.

    Attributes:
        stemmer: A Snowball language, or None for no stemming.
        stopwords: Lower-case words that are neither indexed nor searched.
        analysis: The version of the text analysis.
    """

    k1: float = 0.9
    b: float = 0.4
    stemmer: str | None = "english"
    stopwords: tuple[str, ...] = LUCENE_STOPWORDS
    analysis: int = LATEST_ANALYSIS

    def __post_init__(self) -> None:
        if not (0 <= self.k1 < math.inf and 0 <= self.b <= 1):
            raise OptionError(f"BM25 needs k1 >= 0 and b from 0 to 1, not {self.k1} and {self.b}.")
        if self.stemmer is not None and self.stemmer not in Stemmer.algorithms():
            raise not_one_of("stemmer", self.stemmer, Stemmer.algorithms())
        require_integer("analysis", self.analysis, 1, LATEST_ANALYSIS)


def searchable_text(passage: Passage) -> str:
    return f"{passage.title.replace(TITLE_SEPARATOR, ' ')} {passage.text}"


def _fold_run(run: str) -> str:
    visible = _INVISIBLE.sub("", run.casefold().replace("’", "'"))
    return _UNSPACED_RUN.sub(_characters_and_pairs, _NOT_A_WORD.sub(" ", visible))


def _characters_and_pairs(match: regex.Match[str]) -> str:
    """Pairs rank whole words first with no dictionary; characters find one-character words."""
    run = match[0]
    return " ".join(["", *run, *(run[i : i + 2] for i in range(len(run) - 1)), ""])


_folded_runs = Remembered(_fold_run, 16_384)


class Analyzer:
    """Turns text into words, and words into index terms.

    >>> Analyzer(BM25Settings()).terms("The director's 1,200 films at l’Hôtel")
    ['director', '1', '200', '1200', 'film', 'hotel']
    """

    def __init__(self, settings: BM25Settings) -> None:
        self._stopwords = frozenset(settings.stopwords)
        self._is_version_1 = settings.analysis == 1
        self._stems_with_accents = settings.stemmer not in _UNACCENTED_STEMMERS
        # Splitting before a stop word would leave nothing of a name such as "d'Or".
        unsplit = "|".join(map(re.escape, (*_ENGLISH_CLITICS, *settings.stopwords)))
        self._inner_apostrophe = re.compile(f"'(?=[^ '])(?!(?:{unsplit})(?![^ ']))".encode())
        # No stem cache: those who call `term` keep their own.
        self._stemmer = Stemmer.Stemmer(settings.stemmer, 0) if settings.stemmer else None
        self._stemmer_lock = threading.Lock()  # a Snowball stemmer keeps state between calls
        self._spellings = Remembered(self._add_unaccented_spelling, 200_000)

    def separate_words(self, text: str) -> bytes:
        """The lower-case words of `text` between spaces, before stop words and stemming."""
        if self._is_version_1:
            return fold_non_ascii(text, _folded_runs.__getitem__).translate(_LOWER_CASE_WORDS)
        if not text.isascii():
            text = add_unspaced_numbers(separate_fractions_and_exponents(text))
        folded = fold_non_ascii(text, _folded_runs.__getitem__)
        words = add_ungrouped_numbers(folded).translate(_LOWER_CASE_WORDS)
        if b"'" in words:
            words = self._inner_apostrophe.sub(f"{_ELISION_MARK} ".encode(), words)
        if self._stems_with_accents and not words.isascii():
            return b" ".join(map(self._spellings.__getitem__, words.split()))
        return words

    def term(self, word: bytes) -> str:
        """The term of one word of `separate_words`, which is empty for a stop word."""
        bare = word.decode()
        if bare.endswith(_ELISION_MARK) and (bare := bare[:-1]) in _ELIDED_WORDS:
            return ""
        bare = bare.strip("'").removesuffix("'s")
        # Before accents go, since the French "thé" is not "the".
        if bare in self._stopwords:
            return ""
        if self._is_version_1:
            return self._stem(bare)
        if self._stems_with_accents:
            return remove_accents(self._stem(bare))
        return self._stem(remove_accents(bare))

    def terms(self, text: str) -> list[str]:
        return [term for word in self.separate_words(text).split() if (term := self.term(word))]

    def _stem(self, word: str) -> str:
        if self._stemmer is None:
            return word
        with self._stemmer_lock:
            return str(self._stemmer.stemWord(word))

    def _add_unaccented_spelling(self, word: bytes) -> bytes:
        """A word typed without its accents may have another stem, so both are indexed."""
        unaccented, term = remove_accents(word.decode()).encode(), self.term(word)
        return b"%b %b" % (word, unaccented) if term and term != self.term(unaccented) else word
