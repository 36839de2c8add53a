"""Finds the action in a model's text, in time linear in its length."""

import re
from collections.abc import Mapping

from convsearch_env.actions import KINDS, ActionKind
from convsearch_env.markup import REASONING_TAGS

_FLAGS = re.ASCII | re.IGNORECASE | re.DOTALL
_THINK = f"(?:{'|'.join(REASONING_TAGS)})\\s*>"
_REASONING = re.compile(rf"<{_THINK}.*?(?:</{_THINK}|\Z)", _FLAGS)
_REASONING_TAG = re.compile(rf"<(/?){_THINK}", _FLAGS)


class Parser:
    """Reads the first complete element outside the model's reasoning.

    >>> Parser(KINDS).parse("<think>or <search>cats</search>?</think><ANSWER> Oslo </answer> bye")
    ('answer', 'Oslo', 63)
    """

    def __init__(self, kinds: Mapping[str, ActionKind]) -> None:
        # A built-in kind that is not on offer is still read, so that the agent can be told so.
        known = {**KINDS, **kinds}
        self._bare = frozenset(name for name, kind in known.items() if kind.argument is None)
        self._tag = re.compile(rf"<(/?)({'|'.join(known)})\s*(/?)>", _FLAGS)

    def parse(self, text: str) -> tuple[str, str, int] | None:
        """The action's kind, its text and where it ends, or None if there is no action."""
        text = self._without_reasoning(text)
        starts: dict[str, int] = {}
        bare: tuple[str, str, int] | None = None
        for tag in self._tag.finditer(text):
            closing, name, self_closed = tag.groups()
            name = name.lower()
            if name in self._bare:
                if bare is None and not closing:
                    bare = name, "", tag.end()
                    if self_closed and not starts:
                        return bare
                elif bare and closing and bare[0] == name and not starts:
                    return name, "", tag.end()
            elif closing and name in starts:
                # A bare tag inside this element is only its text.
                if bare and bare[2] < starts[name]:
                    return bare
                return name, text[starts[name] : tag.start()].strip(), tag.end()
            elif not closing and not self_closed:
                starts[name] = tag.end()
        return bare

    def _without_reasoning(self, text: str) -> str:
        """`text` with spaces in place of the reasoning, so that positions stay the same."""
        first = _REASONING_TAG.search(text)
        if first is None:
            return text
        # Some chat templates put the opening tag in the prompt, so the text starts inside it.
        if first[1] and not self._tag.match(text.lstrip()):
            text = " " * first.end() + text[first.end() :]
        return _REASONING.sub(lambda reasoning: " " * len(reasoning[0]), text)
