"""Finds the title in a passage's `contents`. A line that may be prose stays in the text."""

import re

_MAX_TITLE_CHARACTERS, _MAX_TITLE_WORDS = 100, 12
_MIN_WRAP_WIDTH, _MAX_WRAP_WIDTH = 60, 100
_FINAL_ABBREVIATION = re.compile(r"\b(?:(?:[A-Z]\.){2,}|(?:Inc|Ltd|Co|Corp|Bros|Jr|Sr)\.)$")
_LOWERCASE_CONTENT_WORD = re.compile(r"(?<!\S)(?!(?:of|the|and|de)\b)[a-z]")
_PROSE = re.compile(
    r"""
    [.?!…,;:।؟۔\uff01\uff1f\uff1a\uff1b-] ["'”\u2019»」』]* (?:\[\d+\])* $  # final punctuation
    | \.\)$ | [a-z]{4}[.?!]\s | [。\uff0c]  # the end of a sentence or clause
    | \s(?:is|are|was|were|has|have|had)\b
    | \s(?:an?|the|and|or|but|of|in|on|at|to|by|for|from|with|as|that)$
    """,
    re.VERBOSE,
)


def split_title(contents: str) -> tuple[str, str]:
    """Returns the title and text. Search-R1 quotes the title line, and FlashRAG does not."""
    line, newline, rest = contents.partition("\n")
    if newline and line.startswith('"') and line.endswith('"'):
        return line[1:-1], rest
    next_line = rest.lstrip().partition("\n")[0]
    return (line.strip(), rest) if _is_title(line.strip(), next_line) else ("", contents)


def _is_title(line: str, next_line: str) -> bool:
    if not line or not next_line:
        return False
    # A chunk of an article may start in mid-sentence, but so does the second line of wrapped prose.
    if next_line[0].islower() and _LOWERCASE_CONTENT_WORD.search(line.partition("(")[0]):
        return False
    if len(line) > _MAX_TITLE_CHARACTERS or len(line.split()) > _MAX_TITLE_WORDS:
        return False
    if len(line) > _MIN_WRAP_WIDTH and len(next_line) <= _MAX_WRAP_WIDTH:
        return False
    if _FINAL_ABBREVIATION.search(line):
        return not _LOWERCASE_CONTENT_WORD.search(line)
    return not _PROSE.search(line)
