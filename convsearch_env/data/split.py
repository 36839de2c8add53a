"""A benchmark's split, and slices of it such as "dev[:70%]"."""

import hashlib
import re
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct, msgpack

from convsearch_env.data.files import bad_record
from convsearch_env.errors import OptionError
from convsearch_env.records import Conversation, Passage, Turn

_SPLIT = re.compile(r"(\w+)(?:\[(-?\d{1,9}|\d{1,3}%)?:(-?\d{1,9}|\d{1,3}%)?\])?")


class Split(Struct, frozen=True, eq=False, dict=True):
    """Conversations in file order, and the passages that come with them.

    Attributes:
        skipped: How many turns were left out because they have no label at all.
        domains: The split of each domain, where a benchmark has several collections.
        uncorrected_turns: The turns whose labels the loader corrects, as the file has them, by id.
            The data's digest uses these, so that it identifies the file in every release.
    """

    conversations: tuple[Conversation, ...]
    passages: tuple[Passage, ...] = ()
    skipped: int = 0
    domains: dict[str, Split] = {}
    uncorrected_turns: dict[str, Turn] = {}

    @cached_property
    def domain_by_conversation(self) -> dict[str, str]:
        return {
            conversation.id: domain
            for domain, split in self.domains.items()
            for conversation in split.conversations
        }

    @cached_property
    def passages_digest(self) -> str:
        return hashlib.sha256(msgpack.encode(self.passages)).hexdigest()


class SplitName(Struct, frozen=True):
    """A parsed `split` argument.

    >>> SplitName.parse("dev[70%:]").slice_of(205)
    slice(143, None, None)
    """

    name: str
    start: str | None
    stop: str | None

    @classmethod
    def parse(cls, text: object) -> SplitName:
        match = _SPLIT.fullmatch(text.replace(" ", "")) if isinstance(text, str) else None
        if match is None:
            raise OptionError(
                f"Cannot read split {text!r}. Write a name with an optional slice of "
                "conversations, such as 'dev', 'dev[:20]' or 'dev[70%:]'."
            )
        return cls(match[1], match[2], match[3])

    def slice_of(self, size: int) -> slice:
        return slice(_position(self.start, size), _position(self.stop, size))


def _position(bound: str | None, size: int) -> int | None:
    if bound is None:
        return None
    if not bound.endswith("%"):
        return int(bound)
    if int(bound[:-1]) > 100:
        raise OptionError(f"A split cannot be sliced at {bound}. Use 0% to 100%.")
    return size * int(bound[:-1]) // 100


def group_turns(turns: Iterable[tuple[str, Turn]]) -> tuple[Conversation, ...]:
    """Conversations in the order in which they first appear. Each turn follows its place."""
    grouped: dict[str, dict[int, Turn]] = {}
    for where, turn in turns:
        numbered = grouped.setdefault(turn.conversation_id, {})
        if turn.number in numbered:
            cause = f"conversation {turn.conversation_id!r} has turn {turn.number} twice"
            raise bad_record(where, cause)
        numbered[turn.number] = turn
    return tuple(
        Conversation(name, tuple(numbered[number] for number in sorted(numbered)))
        for name, numbered in grouped.items()
    )
