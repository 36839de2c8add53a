"""Actions, and the table of their kinds that the parser, the prompt and the rules all read."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, get_args

from msgspec import Struct

from convsearch_env.errors import OptionError, not_one_of
from convsearch_env.markup import REASONING_TAGS, escape
from convsearch_env.state import State

INVALID = "invalid"
FORFEIT = "forfeit"
MAX_ACTION_CHARACTERS = 1_000_000

Effect = Literal["search", "tool", "clarify", "reply"]
_RESERVED_NAMES = (*REASONING_TAGS, "information", INVALID, FORFEIT)


class Action(Struct, frozen=True, gc=False):
    """An action whose text is never parsed. `Action(name, text)` makes one of a user's own kind.

    >>> print(Action.search("Dunkirk director"))
    <search>Dunkirk director</search>
    """

    kind: str
    text: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.kind, str) and isinstance(self.text, str)):
            raise TypeError(f"An action's kind and text must be strings, not {self!r}.")

    @classmethod
    def search(cls, query: str) -> Action:
        return cls("search", query)

    @classmethod
    def answer(cls, text: str) -> Action:
        return cls("answer", text)

    @classmethod
    def clarify(cls, question: str) -> Action:
        return cls("clarify", question)

    @classmethod
    def noanswer(cls) -> Action:
        return cls("noanswer")

    @classmethod
    def forfeit(cls) -> Action:
        """Gives up the turn, which scores as running out of steps. For trainers out of tokens."""
        return cls(FORFEIT)

    def __str__(self) -> str:
        return f"<{self.kind}>{escape(self.text)}</{self.kind}>"


class ActionKind(Struct, frozen=True):
    """A row of the table of actions. Offer your own through the `actions` argument.

    Attributes:
        name: The tag, in lower case.
        instruction: What the prompt says that the action does.
        effect: "tool" shows what `run` returns. "search" retrieves within the search budget, with
            what `run` returns if there is one. "reply" ends the turn, and is right if the turn's
            `actions` list its name.
        run: A function of the action's text and the state.
        argument: What the prompt calls the text between the tags, or None if there is no text.
    """

    name: str
    instruction: str
    effect: Effect = "tool"
    run: Callable[[str, State], str] | None = None
    argument: str | None = "text"

    def __post_init__(self) -> None:
        is_tag = isinstance(self.name, str) and re.fullmatch(r"[a-z][a-z0-9_]*", self.name)
        if not is_tag or self.name in _RESERVED_NAMES:
            raise OptionError(
                f"A kind of action cannot be named {self.name!r}. Use lower-case letters, digits "
                f"and underscores, and none of: {', '.join(_RESERVED_NAMES)}."
            )
        if self.effect not in get_args(Effect):
            raise not_one_of("effect", self.effect, get_args(Effect))
        # Reward terms know a clarifying question by its name.
        if (self.effect == "clarify") != (self.name == "clarify"):
            raise OptionError(
                f"{self.name!r} cannot have the effect {self.effect!r}. "
                "Use the name 'clarify' and the effect 'clarify' together or not at all."
            )
        if self.effect == "tool" and not callable(self.run):
            raise OptionError(f"The tool {self.name!r} needs run=, a function of text and state.")
        if self.effect in ("clarify", "reply") and self.run is not None:
            raise OptionError(f"{self.name!r} speaks to the user, so it cannot have a run=.")

    @property
    def usage(self) -> str:
        return str(Action(self.name, self.argument or ""))

    def why_unavailable(self, state: State) -> str | None:
        """What the turn has used up that this kind needs, if anything."""
        if self.effect == "search" and not state.searches_left:
            return "no search is left"
        if self.effect == "clarify" and state.clarification is not None:
            return "you have already asked a clarifying question"
        return None


SEARCH = ActionKind(
    "search",
    "searches the collection. Write a query that makes sense without the conversation. "
    "The passages come back inside <information> and </information>.",
    effect="search",
    argument="query",
)
ANSWER = ActionKind("answer", "gives your final answer to the user.", effect="reply")
CLARIFY = ActionKind(
    "clarify",
    "asks the user what they mean. Use it, at most once, if the question has several readings.",
    effect="clarify",
    argument="question",
)
NOANSWER = ActionKind(
    "noanswer", "tells the user that the collection has no answer.", effect="reply", argument=None
)
KINDS = {kind.name: kind for kind in (SEARCH, ANSWER, CLARIFY, NOANSWER)}


def kind_table(offered: Sequence[str | ActionKind]) -> dict[str, ActionKind]:
    """The kinds on offer by name, from the `actions` argument."""
    # A set would order the prompt differently in each process, and an iterator is read only once.
    if isinstance(offered, str) or not isinstance(offered, Sequence):
        raise OptionError(f"actions must be a list such as ['search', 'answer'], not {offered!r}.")
    table: dict[str, ActionKind] = {}
    for item in offered:
        kind = KINDS.get(item) if isinstance(item, str) else item
        if not isinstance(kind, ActionKind):
            raise not_one_of("kind of action", item, [*KINDS, "an ActionKind"])
        if kind.name in table:
            raise OptionError(f"actions lists {kind.name!r} twice. Remove one.")
        table[kind.name] = kind
    if not table:
        raise OptionError("actions is empty. Offer at least one kind, such as 'answer'.")
    return table
