"""The gold labels of a question, which follow from what the passages hold."""

from msgspec import Struct
from msgspec.structs import replace

from convsearch_env.data.synthetic.schema import Attribute, noun_phrase
from convsearch_env.data.synthetic.world import Entity, World
from convsearch_env.records import APOLOGY, Exchange, Turn

_CLARIFICATIONS = (
    "Do you mean the {0} or the {1}?",
    "Are you asking about the {0} or the {1}?",
    "Which {name} do you mean, the {0} or the {1}?",
)


class Question(Struct, frozen=True):
    """What the user means and says.

    Attributes:
        template: The phrasing of the whole question, which an elliptical `text` leaves out.
        ambiguous: Whether the entity's name is shared and new to the conversation.
    """

    entity: Entity
    attribute: Attribute
    template: str
    text: str
    ambiguous: bool = False


def labelled_turn(
    conversation_id: str, history: tuple[Exchange, ...], question: Question, world: World
) -> Turn:
    entity = question.entity
    bearers = world.bearers[entity.name]
    is_resolved = len(bearers) > 1 and not question.ambiguous
    mention = entity.full_mention if is_resolved else entity.mention
    turn = Turn(
        conversation_id=conversation_id,
        history=history,
        question=question.text,
        rewrite=question.template.format_map(noun_phrase(mention)),
        actions=("noanswer",),
        response=APOLOGY,
        references=(APOLOGY,),
    )
    fact = entity.facts.get(question.attribute)
    if fact is None:
        return turn
    turn = replace(
        turn,
        actions=("answer",),
        response=fact.answer,
        answers=(fact.answer,),
        references=(fact.answer,),
        passage_ids=(fact.passage_id,),
    )
    return _with_clarification(turn, question, bearers) if question.ambiguous else turn


def _with_clarification(turn: Turn, question: Question, bearers: tuple[Entity, ...]) -> Turn:
    meant = question.entity
    readings = tuple(bearer.descriptor for bearer in bearers)
    clarifications = tuple(each.format(*readings, name=meant.name) for each in _CLARIFICATIONS)
    return replace(
        turn,
        actions=("clarify",),
        # Later turns see only this response, so it has to say which bearer was meant.
        response=f"For {meant.full_mention}: {turn.response}",
        clarifications=clarifications,
        references=clarifications,
        passage_ids=tuple(bearer.facts[question.attribute].passage_id for bearer in bearers),
        reply=f"I mean the {meant.descriptor}.",
        readings=readings,
    )
