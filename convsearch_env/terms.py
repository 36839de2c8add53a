"""The built-in reward terms. Each is a plain function of one step, like a user's own."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from convsearch_env.errors import require_integer
from convsearch_env.ngrams import compute_best_ngram_f1
from convsearch_env.records import UNANSWERABLE, Turn
from convsearch_env.state import Search, State
from convsearch_env.text import (
    best_exact_match,
    best_f1,
    holds_in_a_row,
    normalise,
    overlap_f1,
    split_tokens,
    tokens,
)

RIGHT_ACTION = 1.0
WRONG_ACTION = -0.5
# Finding these in a passage says nothing about whether it answers the question.
_UNINFORMATIVE = (["yes"], ["no"], tokens(UNANSWERABLE))

# Scores a text against its references.
Similarity = Callable[[str, Sequence[str]], float]


class Transition(Struct, frozen=True, gc=False):
    """One step, as a reward term sees it.

    Attributes:
        turn: The gold labels.
        state: The turn's state after the step, even if the turn has ended.
        kind: The kind of action, or "invalid".
        text: The query, answer or question between the tags.
        search: The retrieval that this step made, if any.
        judged: Whether this is the turn's first reply, or it ran out of steps without any.
        ends_turn: Whether this is the turn's last step.
        out_of_steps: Whether the turn ended only because no step is left.
    """

    turn: Turn
    state: State
    kind: str
    text: str
    search: Search | None
    judged: bool
    ends_turn: bool
    out_of_steps: bool


def outcome(step: Transition) -> float:
    """Token F1 of the reply, averaged with that of a rightly asked clarifying question."""
    return _compute_outcome(step, best_f1)


def compute_ngram_outcome(step: Transition) -> float:
    """`outcome` with n-gram F1 instead of token F1, so that it depends on word order."""
    return _compute_outcome(step, compute_best_ngram_f1)


def _compute_outcome(step: Transition, compare: Similarity) -> float:
    if not step.ends_turn:
        return 0.0
    clarification = step.state.clarification
    if clarification is None or "clarify" not in step.turn.actions:
        return _reply_score(step, compare)
    asked = compare(clarification, step.turn.clarifications)
    if step.kind == "clarify" and not step.out_of_steps:
        return asked
    return (asked + _reply_score(step, compare)) / 2


def exact_match(step: Transition) -> float:
    """1 for an answer whose tokens equal a reference's, or for a right noanswer."""
    return _reply_score(step, best_exact_match) if step.ends_turn else 0.0


def _reply_score(step: Transition, compare: Similarity) -> float:
    if step.out_of_steps or step.kind == "clarify":
        return 0.0
    if not step.text:  # noanswer, or a user's own reply without text
        return float(step.kind in step.turn.actions)
    return compare(step.text, step.turn.answers)


def mixed_initiative(step: Transition) -> float:
    """+1 if the turn's first reply is of a right kind, and -0.5 if it is not or never comes."""
    if not step.judged:
        return 0.0
    is_reply = step.kind == "clarify" or not step.out_of_steps
    return RIGHT_ACTION if is_reply and step.kind in step.turn.actions else WRONG_ACTION


def count_retrievals(step: Transition) -> float:
    """1 if this step retrieves, else 0. A clarification's retrieval counts, since it earns IG."""
    return float(step.search is not None)


def rewrite_f1(step: Transition) -> float:
    """Token F1 of this step's query against the gold rewrite."""
    if step.search is None or step.turn.rewrite is None:
        return 0.0
    return best_f1(step.search.query, [step.turn.rewrite])


class InformationGain(Struct, frozen=True):
    """How much of a reference this step's passages hold.

    Attributes:
        short_tokens: A reference of up to this many tokens must stand in a row, and scores 0 or 1.
            A longer one scores token F1.
        joined: Score the passages as one text, instead of taking the best of them.
    """

    short_tokens: int = 5
    joined: bool = False

    def __post_init__(self) -> None:
        require_integer("short_tokens", self.short_tokens, 0)

    def __call__(self, step: Transition) -> float:
        if step.search is None:
            return 0.0
        labels = step.turn.answers + step.turn.clarifications
        short, long = _references(labels, self.short_tokens)
        if not (short or long):
            return 0.0
        passages = [f"{hit.title} {hit.text}" for hit in step.search.hits]
        best = 0.0
        for passage in map(normalise, [" ".join(passages)] if self.joined else passages):
            for reference in short:
                if holds_in_a_row(passage, reference):
                    return 1.0
            passage_tokens = split_tokens(passage) if long else []
            for reference in long:
                best = max(best, overlap_f1(passage_tokens, reference))
        return best


@lru_cache(maxsize=256)
def _references(
    labels: tuple[str, ...], short_tokens: int
) -> tuple[list[list[str]], list[list[str]]]:
    """The tokens of the short and of the long references that can score."""
    short: list[list[str]] = []
    long: list[list[str]] = []
    for reference in map(tokens, labels):
        if reference and reference not in _UNINFORMATIVE:
            (short if len(reference) <= short_tokens else long).append(reference)
    return short, long
