"""The data that every part shares: passages, hits and labelled conversations."""

from msgspec import Struct

UNANSWERABLE = "UNANSWERABLE"
APOLOGY = "Sorry, I could not find an answer to that."
# Wikipedia corpora write a title as "article [SEP] section".
TITLE_SEPARATOR = " [SEP] "


class Passage(Struct, frozen=True, gc=False):
    """One passage of a corpus."""

    id: str
    title: str
    text: str


class Hit(Struct, frozen=True, gc=False):
    """A passage that a search returned."""

    id: str
    title: str
    text: str
    score: float


def get_article_title(passage: Passage | Hit) -> str:
    """The title without the section's name, which would betray a pooled corpus's gold passages."""
    # A shown title is stripped, so that of an unnamed article begins with "[SEP]".
    return f" {passage.title}".partition(TITLE_SEPARATOR)[0][1:]


class Exchange(Struct, frozen=True, gc=False):
    """An earlier question and the reply that it got."""

    question: str
    response: str


class Turn(Struct, frozen=True, kw_only=True):
    """A question with its recorded history and its gold labels. Agents never see one.

    Attributes:
        response: The recorded reply, which enters the history of later turns.
        actions: The right actions. The first is the label when the agent takes none of them.
        answers: The reference answers for rewards.
        clarifications: The reference clarifying questions for rewards.
        references: The texts that the benchmark's own F1 and EM compare a reply with.
        passage_ids: The gold passages. Without any, the turn stays out of ranking metrics.
        evidence: The gold passages of each label, where labels have their own.
        rewrite: The question in a form that needs no history.
        reply: What the user says to a clarifying question.
        readings: What an ambiguous question might mean, for a user simulator.
        is_small_talk: Whether the turn asks for nothing, and so stays out of action metrics.
    """

    conversation_id: str
    history: tuple[Exchange, ...]
    question: str
    response: str
    actions: tuple[str, ...]
    answers: tuple[str, ...] = ()
    clarifications: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    passage_ids: tuple[str, ...] = ()
    evidence: tuple[tuple[str, ...], ...] = ()
    rewrite: str | None = None
    reply: str | None = None
    readings: tuple[str, ...] = ()
    is_small_talk: bool = False

    @property
    def number(self) -> int:
        """The turn's position in its conversation, from 1."""
        return len(self.history) + 1

    @property
    def id(self) -> str:
        return f"{self.conversation_id}:{len(self.history) + 1}"


class Conversation(Struct, frozen=True):
    """The labelled turns of one conversation, in order."""

    id: str
    turns: tuple[Turn, ...]
