"""How a kind of entity is described: its sections, its attributes and their phrasings.

Templates mention their entity through the slots of `Wording`. Statements also have `{value}`,
and leads have `{full}`, the name with its descriptor.
"""

from itertools import product
from typing import TypedDict

from msgspec import Struct


class Wording(TypedDict):
    """One way to mention an entity, as subject, object, possessive and place."""

    they: str
    them: str
    their: str
    there: str


PRONOUNS = {
    "she": Wording(they="she", them="her", their="her", there="there"),
    "he": Wording(they="he", them="him", their="his", there="there"),
    "it": Wording(they="it", them="it", their="its", there="there"),
}


def noun_phrase(phrase: str) -> Wording:
    return Wording(they=phrase, them=phrase, their=f"{phrase}'s", there=f"in {phrase}")


class Attribute(Struct, frozen=True, eq=False, kw_only=True):
    """Something that can be asked about an entity.

    Attributes:
        topic: What an elliptical question calls it: "And the publisher?"
        values: What it can be, unless it is a link.
        link: The noun of the kind whose entities are its values. No link leads to its own kind
            or mirrors another, so no fact that is left out can be read off another entity.
        long: Whether the answer is the whole statement, not just the value.
    """

    topic: str
    questions: tuple[str, ...]
    statements: tuple[str, ...]
    values: tuple[str, ...] = ()
    link: str | None = None
    long: bool = False


class Section(Struct, frozen=True, kw_only=True):
    """The plan of a passage: a lead that answers nothing, then the attributes that are known.

    Questions share words with the heading and the leads, so that a search finds the passage
    however its statement is phrased, and also when the statement is missing.
    """

    heading: str
    leads: tuple[str, ...]
    attributes: tuple[Attribute, ...]


class Kind(Struct, frozen=True, eq=False, kw_only=True):
    """A type of entity.

    Attributes:
        endings: What follows the invented root of a name. None is a suffix that stemmers remove.
        article: What precedes a name in running text.
        descriptors: What tells namesakes apart. Their first words all differ.
    """

    noun: str
    endings: tuple[str, ...]
    article: str = ""
    descriptors: tuple[str, ...]
    sections: tuple[Section, ...]


def listed(text: str) -> tuple[str, ...]:
    """The items of a comma-separated list."""
    return tuple(text.split(", "))


def numbers(lowest: int, highest: int, unit: str = "", step: int = 1) -> tuple[str, ...]:
    return tuple(f"{number} {unit}".rstrip() for number in range(lowest, highest + 1, step))


def combined(*lists: str) -> tuple[str, ...]:
    """Every phrase that takes one item from each comma-separated list.

    >>> combined("Gold, Iron", "Medal")
    ('Gold Medal', 'Iron Medal')
    """
    return tuple(" ".join(parts) for parts in product(*map(listed, lists)))
