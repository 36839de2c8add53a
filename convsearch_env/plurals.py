"""Counts in messages."""


def number_of(count: int, noun: str) -> str:
    """For a noun whose plural adds an s.

    >>> number_of(1, "passage"), number_of(1000, "passage")
    ('1 passage', '1,000 passages')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
