"""Finds how a chat template ends an assistant message."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct


class Terminators(Struct, frozen=True):
    token_ids: frozenset[int]
    stop_strings: tuple[str, ...]


def find_terminators(tokenizer: Any, suffixes: Iterable[str]) -> Terminators:
    """A suffix's leading added token ends a message. Without one, its text is a stop string.

    Args:
        suffixes: What the template writes after an assistant message: at the end of a chat,
            and up to the text of a following user message.
    """
    added_tokens = {text: id_ for text, id_ in tokenizer.get_added_vocab().items() if text.strip()}
    token_ids, stop_strings = set(), []
    for suffix in filter(str.strip, suffixes):
        if matches := [text for text in added_tokens if suffix.lstrip().startswith(text)]:
            token_ids.add(added_tokens[max(matches, key=len)])
        else:
            stop_strings.append(suffix.rstrip())
    return Terminators(frozenset(token_ids), tuple(stop_strings))
