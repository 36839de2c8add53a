"""The spellings of numbers, for reward tokens and index terms."""

import re
import string
from unicodedata import is_normalized

# A number's punctuation survives the deletion of all other as bytes that UTF-8 never uses.
NUMBER_MARKS, PLACEHOLDERS = b".,/:-", bytes(range(0xF8, 0xFD))

_TO_PLACEHOLDERS = bytes.maketrans(NUMBER_MARKS, PLACEHOLDERS)
# Maps digits to "0" and punctuation to ".". A substring test of the result is ten times as fast as
# a regex, so it guards each one.
_CHARACTER_CLASSES = bytes.maketrans(
    f"{string.digits}{string.punctuation}".encode(), b"0" * 10 + b"." * len(string.punctuation)
)
_FRACTION_OR_EXPONENT = re.compile(r"[¼-¾⅐-⅞¹²³⁰⁴-⁹](?<=[0-9].)")
_MARK = b"[%b]" % re.escape(string.punctuation.encode())
_MARKS_BEFORE_DIGIT = re.compile(rb"%b%b{0,3}(?=\d)" % (_MARK, _MARK))
_SIGN_OR_POINT = re.compile(rb"[(\[{\"'*~<>=]*(-?)\$?(\.?)")
# Both patterns also accept the Indian grouping, "1,20,000".
_GROUP_SEPARATOR = re.compile(rb"[,'_](?=(?:\d\d,){0,5}\d{3}(?!\d))(?<!\d{4}.)(?<!\b0.)")
_GROUPED_NUMBER = re.compile(rb"[1-9](?<!\d\d)\d{0,2}([,.'])(?:\d{2,3}\1){0,6}\d{3}(?!\d)")
_DATE = re.compile(rb"\b\d{1,4}([./])\d\d?\1\d{1,4}\b")
_GROUP_SPACES = "\u00a0\u2009\u202f"
_SPACED_NUMBER = re.compile(rf"\b[0-9]{{1,3}}(?:[{_GROUP_SPACES}][0-9]{{3}})+\b")


def separate_fractions_and_exponents(text: str) -> str:
    """NFKC normalization would otherwise turn "1½" into "11⁄2", and "10²" into "102"."""
    return text if is_normalized("NFKC", text) else _FRACTION_OR_EXPONENT.sub(r" \g<0>", text)


def add_unspaced_numbers(text: str) -> str:
    """Follows a number whose digit groups have no-break or thin spaces with its plain form.

    The groups stay too, since a query may have them with ordinary spaces.
    """
    if is_normalized("NFKC", text):
        return text
    return _SPACED_NUMBER.sub(lambda number: f"{number[0]} {''.join(number[0].split())}", text)


def add_ungrouped_numbers(text: bytes) -> bytes:
    """Follows each number such as "1,200" or "1.200.000" with its digits alone.

    The groups stay too, since they may be a list, a section number or an IP address.
    """
    if b"0.000" not in text.translate(_CHARACTER_CLASSES):
        return text
    return _GROUPED_NUMBER.sub(
        lambda match: b"%b %b" % (match[0], match[0].replace(match[1], b"")), text
    )


def protect_number_marks(text: bytes) -> bytes:
    """Replaces the punctuation that determines a number's value with `PLACEHOLDERS`."""
    classes = text.translate(_CHARACTER_CLASSES)
    if b".0" not in classes:
        return text
    if b"0.0.0" in classes or b"0.00.0" in classes:
        text = _DATE.sub(lambda date: date[0].replace(date[1], b"-"), text)
    return _MARKS_BEFORE_DIGIT.sub(_protect_marks, text)


def _protect_marks(match: re.Match[bytes]) -> bytes:
    marks, text, start = match[0], match.string, match.start()
    previous = text[start - 1 : start] if start else b" "
    if previous.isdigit():
        if _GROUP_SEPARATOR.match(text, start):
            return b""
        return (
            marks.translate(_TO_PLACEHOLDERS) if len(marks) == 1 and marks in NUMBER_MARKS else b" "
        )
    if previous.isspace() and (prefix := _SIGN_OR_POINT.fullmatch(marks)):
        return (prefix[1] + (b"0." if prefix[2] else b"")).translate(_TO_PLACEHOLDERS)
    return b""
