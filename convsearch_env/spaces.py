"""Spaces for any Unicode text, for actions and for chats, all fit for `AsyncVectorEnv`."""

import multiprocessing
import pickle
import string
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space, Text
from gymnasium.vector.utils import (
    create_shared_memory,
    read_from_shared_memory,
    write_to_shared_memory,
)

from convsearch_env.actions import MAX_ACTION_CHARACTERS, Action, ActionKind
from convsearch_env.errors import OptionError
from convsearch_env.prompts import MAX_OBSERVATION_CHARACTERS, Message

_SAMPLE_WORDS = (
    *("who", "when", "where", "which", "first", "name", "history", "town", "river", "book"),
    *("founded", "born", "written", "built", "year", "people", "music", "film", "war", "north"),
)
_SAMPLE_LENGTH = 6
_ROLES = ("system", "user", "assistant")


def _sample_words(generator: np.random.Generator) -> str:
    return " ".join(generator.choice(_SAMPLE_WORDS, generator.integers(1, _SAMPLE_LENGTH + 1)))


class UnicodeText(Text):
    """Any string of up to `max_length` characters. The stock `Text` holds only its `charset`."""

    def __init__(self, max_length: int) -> None:
        super().__init__(max_length, min_length=0, charset=string.ascii_lowercase + " ")

    def contains(self, x: Any) -> bool:
        return isinstance(x, str) and len(x) <= self.max_length

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        if mask is not None or probability is not None:
            raise OptionError(f"{self!r} cannot be sampled with a mask. Call sample().")
        return self._sample()

    def _sample(self) -> str:
        return _sample_words(self.np_random)[: self.max_length]

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __repr__(self) -> str:
        return f"UnicodeText({self.max_length})"


class ActionSpace(UnicodeText):
    """Any text or `Action`. Its samples are well-formed actions of the kinds on offer."""

    def __init__(self, kinds: Iterable[ActionKind]) -> None:
        super().__init__(MAX_ACTION_CHARACTERS)
        self._takes_text = {kind.name: kind.argument is not None for kind in kinds}

    def contains(self, x: Any) -> bool:
        return super().contains(x.text if isinstance(x, Action) else x)

    def _sample(self) -> str:
        name = str(self.np_random.choice(list(self._takes_text)))
        return str(Action(name, _sample_words(self.np_random) if self._takes_text[name] else ""))

    def __repr__(self) -> str:
        return f"ActionSpace({', '.join(self._takes_text)})"


class ChatSpace(Space[list[Message]]):
    """Lists of chat messages, each a dict of `role` and `content`."""

    def contains(self, x: Any) -> bool:
        return isinstance(x, list) and all(
            isinstance(message, dict)
            and message.get("role") in _ROLES
            and isinstance(message.get("content"), str)
            for message in x
        )

    def sample(self, mask: Any = None, probability: Any = None) -> list[Message]:
        return [Message(role="user", content=_sample_words(self.np_random))]

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChatSpace)

    def __repr__(self) -> str:
        return "ChatSpace()"


class _SharedValues(Sequence[Any]):
    """The observations in shared memory as they are now.

    `AsyncVectorEnv` reads the memory once and deep-copies that view on every step, so a tuple of
    strings, which is what `Text` gives it, would never change.
    """

    def __init__(self, slots: Sequence[Any]) -> None:
        self._slots = slots

    def __len__(self) -> int:
        return len(self._slots)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        # A pickle marks its own end, so what an earlier, longer value left behind does no harm.
        return pickle.loads(self._slots[index])

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[Any, ...]:
        return tuple(self)


def _create_slots(space: Space[Any], n: int = 1, ctx: Any = multiprocessing) -> tuple[Any, ...]:
    characters = getattr(space, "max_length", MAX_OBSERVATION_CHARACTERS)
    # UTF-8 needs up to four bytes a character, and a pickle some more around them.
    return tuple(ctx.RawArray("B", 4 * characters + 64) for _ in range(n))


def _read_slots(space: Space[Any], slots: Sequence[Any], n: int = 1) -> Any:
    return _SharedValues(slots)


def _write_slot(space: Space[Any], index: int, value: Any, slots: Sequence[Any]) -> None:
    data = pickle.dumps(value)
    if len(data) > len(slots[index]):
        raise OptionError(
            f"An observation of {len(data):,} bytes does not fit in shared memory. "
            "Pass vector_kwargs={'shared_memory': False}."
        )
    memoryview(slots[index]).cast("B")[: len(data)] = data


for _space in (UnicodeText, ChatSpace):
    create_shared_memory.register(_space, _create_slots)
    read_from_shared_memory.register(_space, _read_slots)
    write_to_shared_memory.register(_space, _write_slot)
