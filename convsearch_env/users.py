"""User simulators, which reply to clarifying questions."""

import reprlib
from collections.abc import Callable, Sequence, Sized
from typing import Protocol, runtime_checkable

from msgspec import Struct

from convsearch_env.errors import OptionError
from convsearch_env.markup import encodable
from convsearch_env.records import Turn
from convsearch_env.state import State


class ClarifyingQuestion(Struct, frozen=True):
    """What the agent asks (`text`), in which state, and the turn that says what the user means."""

    text: str
    state: State
    turn: Turn


@runtime_checkable
class User(Protocol):
    """A simulator that replies to all clarifying questions of a step at once."""

    def reply(self, questions: Sequence[ClarifyingQuestion]) -> Sequence[str | None]:
        """One reply per question, or None where the user says nothing."""
        ...


ReplyFunction = Callable[[ClarifyingQuestion], str | None]


class FunctionUser(Struct, frozen=True):
    """A `User` made of a function that replies to one question."""

    function: ReplyFunction

    def reply(self, questions: Sequence[ClarifyingQuestion]) -> list[str | None]:
        return [self.function(question) for question in questions]


def recorded_reply(question: ClarifyingQuestion) -> str | None:
    """The default user: says what the data records, whatever is asked."""
    return question.turn.reply


def as_user(user: User | ReplyFunction) -> User:
    """The `user` argument as a `User`."""
    if isinstance(user, User):
        return user
    if callable(user):
        return FunctionUser(user)
    raise OptionError(f"user must be a function or have a method `reply`, and {user!r} is neither.")


def replies_of(user: User, questions: Sequence[ClarifyingQuestion]) -> list[str | None]:
    """The user's replies, checked. A blank one is no reply."""
    replies = user.reply(questions)
    if (
        isinstance(replies, str)
        or not isinstance(replies, Sized)
        or len(replies) != len(questions)
        or not all(isinstance(reply, str | None) for reply in replies)
    ):
        raise OptionError(
            f"The user must give text or None for each of {len(questions)} questions, "
            f"but gave {reprlib.repr(replies)}."
        )
    return [encodable(reply or "").strip() or None for reply in replies]
