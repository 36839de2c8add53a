"""Tokens and token overlap, as the rewards use them."""

import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from itertools import filterfalse

import regex

from convsearch_env.numerals import (
    NUMBER_MARKS,
    PLACEHOLDERS,
    protect_number_marks,
    separate_fractions_and_exponents,
)
from convsearch_env.remembered import Remembered

ARTICLES = frozenset({"a", "an", "the"})
# Scripts that put no space between words.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")  # this form scans faster than "+"
_LOWER_CASE = bytes.maketrans(PLACEHOLDERS, NUMBER_MARKS).lower()
_ASCII_PUNCTUATION = string.punctuation.encode()
_ASCII_EQUIVALENTS = str.maketrans("‐‒–−⁄∕’′٫٬", "----//''.,")
_DIGIT = regex.compile(r"\p{Nd}")
_BREAK = regex.compile(r"[—―\u200b\p{Cs}]")
_PUNCTUATION = regex.compile(r"(?![\x00-\x7f])[\p{P}\p{Cf}]")
_UNSPACED_CHARACTER = regex.compile(rf"[{UNSPACED_SCRIPTS}]\p{{M}}*")


def fold_non_ascii(text: str, fold_run: Callable[[str], str]) -> bytes:
    """UTF-8 of `text` in NFKC form, with `fold_run` applied to each run of non-ASCII characters.

    The caller folds the ASCII with one `bytes.translate`, many times faster than a regex would.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = _NON_ASCII_RUN.sub(lambda run: fold_run(run[0]), text)
    return text.encode()


def _fold_run(run: str) -> str:
    # Case folding leaves the dot of the Turkish "İ" as a combining mark.
    run = run.replace("İ", "i").casefold().translate(_ASCII_EQUIVALENTS)
    run = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), run)
    bare = _PUNCTUATION.sub("", _BREAK.sub(" ", run))
    return _UNSPACED_CHARACTER.sub(r" \g<0> ", bare)


_folded_runs = Remembered(_fold_run, 4096)


def normalise(text: str) -> str:
    """`text` in lower case and without punctuation, except where that changes a number's value.

    >>> normalise("From -2.5 to 1,200, or COVID-19.")
    'from -2.5 to 1200 or covid19'
    """
    folded = fold_non_ascii(separate_fractions_and_exponents(text), _folded_runs.__getitem__)
    return protect_number_marks(folded).translate(_LOWER_CASE, _ASCII_PUNCTUATION).decode()


def tokens(text: str) -> list[str]:
    """SQuAD-style tokens in any script. Articles stay only if nothing else is left.

    >>> tokens("The “Zürich” line, 東京!")
    ['zürich', 'line', '東', '京']
    >>> tokens("The The")
    ['the', 'the']
    """
    return split_tokens(normalise(text))


def split_tokens(normalised: str) -> list[str]:
    words = normalised.split()
    return list(filterfalse(ARTICLES.__contains__, words)) or words


def overlap_f1(first: Sequence[str], second: Sequence[str]) -> float:
    """F1 of two bags of tokens, and 0 if either is empty. Fastest with the shorter one second."""
    unmatched: dict[str, int] = {}
    for token in second:
        unmatched[token] = unmatched.get(token, 0) + 1
    shared = 0
    for token in filter(unmatched.get, first):
        unmatched[token] -= 1
        shared += 1
    return 2 * shared / (len(first) + len(second)) if shared else 0.0


def best_f1(text: str, references: Sequence[str]) -> float:
    """The best token F1 of `text` against any reference, or 0 without one.

    >>> round(best_f1("in Oslo", ["Bergen", "Oslo"]), 3)
    0.667
    """
    predicted, best = tokens(text), 0.0
    for reference in references:
        best = max(best, overlap_f1(predicted, tokens(reference)))
    return best


def best_exact_match(text: str, references: Sequence[str]) -> float:
    """1 if `text` has tokens and they equal those of a reference, else 0."""
    predicted = tokens(text)
    return float(bool(predicted) and predicted in map(tokens, references))


def holds_in_a_row(normalised: str, wanted: Sequence[str]) -> bool:
    """Whether the `wanted` tokens stand next to each other among the tokens of a text."""
    # Most texts fail the first test, which spares splitting them.
    return all(map(normalised.__contains__, wanted)) and (
        f" {' '.join(wanted)} " in f" {' '.join(split_tokens(normalised))} "
    )
