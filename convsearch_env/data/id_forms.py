"""Tells a series of ids from fragments of text, where a comma may or may not separate them."""

import re
from collections.abc import Sequence

GROUPED_NUMBER = re.compile(r"(?<!\w)\d{1,3}(?:,\d{3}(?!\d))++")
# The groups are what ids of one form have in common.
_ID_FORMS = [
    re.compile(pattern)
    for pattern in (
        r"(\D*+)\d++",  # p2, Chapter 2
        r"[^\W\d_]++([-_.]?)\d++",  # a7, doc-7
        r"\d[\d_-]*+",  # 81_4-70
        r".+\.\w++#\d++",  # notes.md#1
        r".+:\d++",  # Ull:3
        r"(\S+[-_/])[^\W_]++",  # doc-a
        r"[\da-fA-F-]{8,}+",  # a hash or UUID
        r"https?://\S++",
    )
]


def have_same_form(ids: Sequence[str]) -> bool:
    """
    >>> have_same_form(["p2", "p10"]), have_same_form(["Apollo 11", "part 2"])
    (True, False)
    """
    for form in _ID_FORMS:
        groups = {match.groups() if match else None for match in map(form.fullmatch, ids)}
        if len(groups) == 1 and None not in groups:
            return True
    return False
