"""What an agent may know during a turn, and the record of a finished turn."""

from msgspec import Struct

from convsearch_env.records import Exchange, Hit, Turn


class Search(Struct, frozen=True, gc=False):
    """A retrieval, with its passages cut to the length that is shown.

    Attributes:
        truncated_ids: The ids of the hits whose text was cut.
    """

    query: str
    hits: tuple[Hit, ...]
    truncated_ids: tuple[str, ...] = ()


class Step(Struct, frozen=True, gc=False):
    """An action of this turn and what came back.

    Attributes:
        action: The action as written, reasoning included, up to its closing tag.
        observation: The environment's feedback, which is empty after a final reply.
        kind: The kind of action, or "invalid".
        text: The query, answer or question between the tags.
    """

    action: str
    observation: str
    kind: str
    text: str


class State(Struct, frozen=True, gc=False):
    """All that an agent may know, and nothing gold.

    Attributes:
        turn_id: "<conversation id>:<turn number from 1>", in both kinds of episode.
        actions: The kinds of action on offer.
        instructions: The prompt that explains them.
        searches: This turn's retrievals. A clarification's retrieval is one of them.
        clarification: The clarifying question that the agent asked in this turn.
        user_reply: What the user said to it.
        actions_without_text: The kinds in `actions` that are a tag with no text.
    """

    episode_id: str
    turn_id: str
    history: tuple[Exchange, ...]
    question: str
    actions: tuple[str, ...]
    instructions: str
    searches_left: int
    steps_left: int
    steps: tuple[Step, ...] = ()
    searches: tuple[Search, ...] = ()
    clarification: str | None = None
    user_reply: str | None = None
    actions_without_text: tuple[str, ...] = ("noanswer",)

    def __deepcopy__(self, memo: object) -> State:
        """Vector environments copy `info` on every step, and nothing in this can change."""
        return self


class TurnResult(Struct, frozen=True, gc=False):
    """A finished turn with its gold labels and scores.

    Attributes:
        turn: The gold labels.
        state: The turn's last state, with all its steps and searches.
        action: The kind of the first reply, which MIA judges. None if there was no reply.
        prediction: That reply's text as the benchmark's metrics read it.
        rewards: Each reward term's name and weighted sum over the turn.
        step_rewards: What each step was paid, by term in the same order.
        response: The last that the user was told, which `history="agent"` keeps.
    """

    turn: Turn
    state: State
    action: str | None
    prediction: str
    rewards: tuple[tuple[str, float], ...]
    step_rewards: tuple[tuple[float, ...], ...]
    response: str

    def __deepcopy__(self, memo: object) -> TurnResult:
        return self

    @property
    def total(self) -> float:
        """The turn's return, R."""
        return sum(value for _, value in self.rewards)
