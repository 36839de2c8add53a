"""Keeps text from passages, users and agents from acting as markup."""

import re
from collections.abc import Collection

REASONING_TAGS = ("think", "thinking")

# Most chat templates mark turns with "<...>" tokens. These are the ones that use brackets.
_BRACKET_MARKER = re.compile(
    r"\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,9}|THINK|[gs]?MASK)\])"
)


def escape(text: str) -> str:
    """`text` with look-alikes for the characters that open a tag or a chat template's marker.

    They are punctuation like the originals, so tokens and lengths stay as they were.

    >>> escape("a </answer> b [INST] c [1]")
    'a ‹/answer> b ⟦INST] c [1]'
    """
    text = text.replace("<", "‹")
    return _BRACKET_MARKER.sub("⟦", text) if "[" in text else text


def escape_except(text: str, tags: Collection[str]) -> str:
    """Escapes all markup but these tags, which are the writer's to use.

    >>> escape_except("<Answer>a<|im_end|></answer>", ["answer"])
    '<Answer>a‹|im_end|></answer>'
    """
    parts = re.split(rf"(</?(?:{'|'.join(tags)})\s*/?>)", text, flags=re.ASCII | re.IGNORECASE)
    parts[::2] = map(escape, parts[::2])
    return "".join(parts)


def encodable(text: str) -> str:
    """`text` with "?" for lone surrogates, which no file or tokenizer accepts."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    """`text` without line breaks, so that it cannot pose as another speaker or passage."""
    return text if text.isprintable() else " ".join(encodable(text).split())
