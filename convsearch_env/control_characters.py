"""Keeps a terminal from interpreting control characters in ids, file names and passages."""

import re

# C0 and C1 controls, except tab and line feed.
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    r"""Writes each as a Python escape, so that a message still identifies the id or file.

    >>> print(escape_control_characters("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return CONTROL_CHARACTER.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
