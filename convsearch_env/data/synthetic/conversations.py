"""Conversations: what the user asks next, and how they word it."""

from collections.abc import Callable

from convsearch_env.data.split import Split
from convsearch_env.data.synthetic.dice import Dice
from convsearch_env.data.synthetic.kinds import ATTRIBUTES, KINDS
from convsearch_env.data.synthetic.schema import PRONOUNS, Attribute, Kind, Wording, noun_phrase
from convsearch_env.data.synthetic.turns import Question, labelled_turn
from convsearch_env.data.synthetic.world import Entity, World, build_world
from convsearch_env.errors import not_one_of, require_integer
from convsearch_env.records import Conversation, Exchange, Turn

_CONVERSATIONS = {"train": 3000, "dev": 300, "test": 300}
_LENGTHS = range(4, 9)
# Under a half, so that a new name is no reason to clarify without a search.
_AMBIGUITY_CHANCE = 0.31
_PRONOUN_CHANCE = 0.8
_LINK_BY_NAME_CHANCE = 0.25
_ELLIPSES = ("And {}?", "What about {}?", "How about {}?")


def generate(split: str, seed: int = 0) -> Split:
    """The conversations of "train", "dev" or "test", with the passages of the whole world."""
    if split not in _CONVERSATIONS:
        raise not_one_of("split", split, _CONVERSATIONS)
    seed = require_integer("seed", seed, 0)
    world, dice = build_world(seed), Dice(seed, split)
    conversations = tuple(
        _Asker(world, split, dice).converse(f"{split}-{number}")
        for number in range(_CONVERSATIONS[split])
    )
    return Split(conversations, world.passages)


class _Asker:
    """The user of one conversation. A move gives the next question, or None if it does not fit.

    No move looks at whether a fact is known before it has chosen the attribute and the wording.
    """

    def __init__(self, world: World, split: str, dice: Dice) -> None:
        self._world = world
        self._split = split
        self._dice = dice
        self._asked: list[Question] = []
        # The entity that the last reply named, if it did.
        self._linked: Entity | None = None
        # The pronoun that fits what the last reply named, be it an entity or "Pearl Bay".
        self._reply_pronoun: str | None = None
        self._mentioned: set[str] = set()

    def converse(self, conversation_id: str) -> Conversation:
        turns: list[Turn] = []
        history: tuple[Exchange, ...] = ()
        for _ in range(self._dice.pick(_LENGTHS)):
            question = self._next_question()
            self._remember(question)
            turn = labelled_turn(conversation_id, history, question, self._world)
            turns.append(turn)
            history += (Exchange(turn.question, turn.response),)
        return Conversation(conversation_id, tuple(turns))

    def _next_question(self) -> Question:
        while True:
            move = self._dice.pick(_MOVES) if self._asked else _Asker.new_topic
            if question := move(self):
                return question

    def _remember(self, question: Question) -> None:
        self._asked.append(question)
        self._mentioned.add(question.entity.name)
        self._linked = self._reply_pronoun = None
        fact = question.entity.facts.get(question.attribute)
        if fact and question.attribute.link:
            (self._linked,) = self._world.bearers[fact.value]
            self._reply_pronoun = self._linked.pronoun
            self._mentioned.add(fact.value)
        elif fact and fact.value[0].isupper():
            self._reply_pronoun = "it"

    def new_topic(self) -> Question | None:
        """Names an entity that has not come up: "Who wrote Velanoth?"."""
        kind = self._dice.pick(KINDS)
        attribute = self._dice.pick(ATTRIBUTES[kind])
        template = self._dice.pick(attribute.questions)
        return self._about_new_entity(kind, attribute, template, template)

    def same_question(self) -> Question | None:
        """Repeats the last question for a new entity: "What about Toremiad?"."""
        last = self._asked[-1]
        ellipsis = self._dice.pick(_ELLIPSES).format("{them}")
        return self._about_new_entity(last.entity.kind, last.attribute, last.template, ellipsis)

    def same_entity(self) -> Question:
        """Stays on the topic: "When was it published?"."""
        entity = self._asked[-1].entity
        return self._about(entity, self._refer_back(entity, self._reply_pronoun, "the"))

    def next_attribute(self) -> Question | None:
        """Stays on the topic without mentioning it: "And the publisher?"."""
        if self._reply_pronoun:  # The fragment could be about what the reply named.
            return None
        entity = self._asked[-1].entity
        attribute = self._unasked_attribute(entity)
        text = self._dice.pick(_ELLIPSES).format(attribute.topic)
        return Question(entity, attribute, self._dice.pick(attribute.questions), text)

    def follow_link(self) -> Question | None:
        """Moves on to the entity that the last reply named: "Where was she born?"."""
        if not self._linked:
            return None
        if self._dice.chance(_LINK_BY_NAME_CHANCE):
            return self._about(self._linked, noun_phrase(self._linked.mention))
        wording = self._refer_back(self._linked, self._asked[-1].entity.pronoun, "that")
        return self._about(self._linked, wording)

    def earlier_topic(self) -> Question | None:
        """Goes back by name to an entity that was asked about before."""
        entity = self._dice.pick(self._asked).entity
        if entity is self._asked[-1].entity:
            return None
        return self._about(entity, noun_phrase(entity.mention))

    def _about(self, entity: Entity, wording: Wording) -> Question:
        attribute = self._unasked_attribute(entity)
        template = self._dice.pick(attribute.questions)
        return Question(entity, attribute, template, template.format_map(wording))

    def _about_new_entity(
        self, kind: Kind, attribute: Attribute, template: str, spoken: str
    ) -> Question | None:
        ambiguous = self._dice.chance(_AMBIGUITY_CHANCE)
        if ambiguous:
            names = self._world.ambiguous[self._split, attribute]
        else:
            names = self._world.unique[self._split, kind.noun]
        if not names or (name := self._dice.pick(names)) in self._mentioned:
            return None
        entity = self._dice.pick(self._world.bearers[name])
        text = spoken.format_map(noun_phrase(entity.mention))
        return Question(entity, attribute, template, text, ambiguous)

    def _unasked_attribute(self, entity: Entity) -> Attribute:
        """There always is one, since a kind has more attributes than a conversation has turns."""
        asked = [question.attribute for question in self._asked if question.entity is entity]
        return self._dice.pick([each for each in ATTRIBUTES[entity.kind] if each not in asked])

    def _refer_back(self, entity: Entity, rival_pronoun: str | None, determiner: str) -> Wording:
        """A pronoun, or "the town" where the last exchange holds a second "it"."""
        in_doubt = rival_pronoun == entity.pronoun
        if entity.pronoun == "it" and (in_doubt or not self._dice.chance(_PRONOUN_CHANCE)):
            return noun_phrase(f"{determiner} {entity.kind.noun}")
        return PRONOUNS[entity.pronoun]


# A move stands here as often as its weight. Links weigh most because few replies offer one.
_MOVES: tuple[Callable[[_Asker], Question | None], ...] = (
    *[_Asker.new_topic] * 3,
    *[_Asker.same_question] * 3,
    *[_Asker.same_entity] * 7,
    *[_Asker.next_attribute] * 4,
    *[_Asker.follow_link] * 20,
    *[_Asker.earlier_topic] * 3,
)
