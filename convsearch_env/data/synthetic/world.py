"""The entities of the world, their facts and the passages that state them."""

from collections import defaultdict
from functools import lru_cache

from msgspec import Struct

from convsearch_env.data.synthetic.dice import Dice
from convsearch_env.data.synthetic.kinds import KINDS
from convsearch_env.data.synthetic.names import Namer
from convsearch_env.data.synthetic.schema import PRONOUNS, Attribute, Kind, Section
from convsearch_env.records import TITLE_SEPARATOR, Passage

# Per kind: how many names belong to one entity, and how many to two.
_NAMES = {"train": (600, 150), "dev": (100, 25), "test": (100, 25)}
# The same for every attribute, so that what is asked says nothing about whether it is known.
_OMISSION_CHANCE = 0.23


class Fact(Struct, frozen=True, gc=False):
    """The value of an attribute, and the words of the passage that answer a question about it."""

    value: str
    answer: str
    passage_id: str


class Entity(Struct, frozen=True, eq=False):
    """Something that has passages. `facts` lacks the attributes that they leave out."""

    kind: Kind
    name: str
    pronoun: str
    descriptor: str
    split: str
    facts: dict[Attribute, Fact]

    @property
    def mention(self) -> str:
        return self.kind.article + self.name

    @property
    def full_mention(self) -> str:
        return f"the {self.descriptor} {self.name}"


class World(Struct, frozen=True, eq=False):
    """The corpus, and the one or two entities that bear each name.

    Attributes:
        unique: The names that belong to one entity, by split and noun of the kind.
        ambiguous: The names whose two bearers both have an attribute, by split and attribute.
    """

    passages: tuple[Passage, ...]
    bearers: dict[str, tuple[Entity, ...]]
    unique: dict[tuple[str, str], list[str]]
    ambiguous: dict[tuple[str, Attribute], list[str]]


@lru_cache(maxsize=2)
def build_world(seed: int) -> World:
    return _Builder(seed).build()


def capitalized(text: str) -> str:
    """`text` as the start of a sentence. `str.capitalize` would lower the names in it."""
    return text[0].upper() + text[1:]


class _Builder:
    def __init__(self, seed: int) -> None:
        self._dice = Dice(seed, "world")
        self._namer = Namer(self._dice)
        self._passages: list[Passage] = []
        self._bearers: dict[str, tuple[Entity, ...]] = {}
        self._unique: dict[tuple[str, str], list[str]] = {}

    def build(self) -> World:
        for split, (unique, shared) in _NAMES.items():
            for kind in KINDS:
                names = [self._new_name(kind, split, bearer_count=1) for _ in range(unique)]
                self._unique[split, kind.noun] = names
                for _ in range(shared):
                    self._new_name(kind, split, bearer_count=2)
        entities = (entity for bearers in self._bearers.values() for entity in bearers)
        # Shuffled, so that a passage's id tells neither its split nor whether its name is shared.
        for entity in self._dice.shuffled(entities):
            for section in entity.kind.sections:
                self._write_passage(entity, section)
        return World(tuple(self._passages), self._bearers, self._unique, self._ambiguous_names())

    def _ambiguous_names(self) -> dict[tuple[str, Attribute], list[str]]:
        names: dict[tuple[str, Attribute], list[str]] = defaultdict(list)
        for first, second in (pair for pair in self._bearers.values() if len(pair) == 2):
            for attribute in first.facts:
                if attribute in second.facts:
                    names[first.split, attribute].append(first.name)
        return names

    def _new_name(self, kind: Kind, split: str, bearer_count: int) -> str:
        name, pronoun = self._namer.name_and_pronoun(kind)
        first = self._dice.pick(kind.descriptors)
        descriptors = (first, self._dice.pick_other(kind.descriptors, first))[:bearer_count]
        self._bearers[name] = tuple(
            Entity(kind, name, pronoun, descriptor, split, {}) for descriptor in descriptors
        )
        return name

    def _write_passage(self, entity: Entity, section: Section) -> None:
        pick = self._dice.pick
        passage_id = f"p{len(self._passages)}"
        slots = {**PRONOUNS[entity.pronoun], "full": entity.full_mention}
        sentences = [capitalized(pick(section.leads).format_map(slots))]
        for attribute in self._known_attributes(section):
            value = slots["value"] = self._draw_value(entity, attribute)
            statement = capitalized(pick(attribute.statements).format_map(slots))
            answer = statement if attribute.long else value
            entity.facts[attribute] = Fact(value, answer, passage_id)
            sentences.append(statement)
        title = f"{entity.name} ({entity.descriptor}){TITLE_SEPARATOR}{section.heading}"
        self._passages.append(Passage(passage_id, title, " ".join(sentences)))

    def _known_attributes(self, section: Section) -> list[Attribute]:
        """At least one, so that no passage is a bare lead."""
        chance = self._dice.chance
        while not (known := [each for each in section.attributes if not chance(_OMISSION_CHANCE)]):
            pass
        return known

    def _draw_value(self, entity: Entity, attribute: Attribute) -> str:
        """A value that the namesake does not have, so that it matters which of them is meant."""
        # A link to a shared name would leave open which entity it leads to.
        values = self._unique[entity.split, attribute.link] if attribute.link else attribute.values
        for bearer in self._bearers[entity.name]:
            if attribute in bearer.facts:
                return self._dice.pick_other(values, bearer.facts[attribute].value)
        return self._dice.pick(values)
