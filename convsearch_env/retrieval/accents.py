"""Removes the accents that people omit when they type a query."""

import re
import unicodedata

# Latin, Greek and Cyrillic accents, and the optional vowel marks of Hebrew and Arabic. The marks
# of other scripts spell the word, and so does the breve of the Cyrillic "й".
_OPTIONAL_MARK = re.compile(
    r"(?!(?<=и)\u0306)[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670]"
)
_LETTERS_WITHOUT_DECOMPOSITION = str.maketrans(
    {"æ": "ae", "ð": "d", "đ": "d", "ħ": "h", "ı": "i", "ł": "l", "ø": "o", "œ": "oe", "þ": "th"}
)


def remove_accents(word: str) -> str:
    """For a case-folded `word`.

    >>> [remove_accents(word) for word in ("zürich", "łódź", "हिंदी")]
    ['zurich', 'lodz', 'हिंदी']
    """
    if word.isascii():
        return word
    unmarked = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", unmarked.translate(_LETTERS_WITHOUT_DECOMPOSITION))
