"""The rules of a turn, as pure functions in two phases.

`read` turns an action into a move, which has a query or none. `advance` takes the move and its
hits to the next state and the reward. Neither retrieves, and neither changes its arguments.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from convsearch_env import prompts
from convsearch_env.actions import FORFEIT, INVALID, MAX_ACTION_CHARACTERS, Action, ActionKind
from convsearch_env.markup import encodable
from convsearch_env.parsing import Parser
from convsearch_env.records import Exchange, Hit, Turn
from convsearch_env.rewards import Reward
from convsearch_env.state import State, Step, TurnResult
from convsearch_env.terms import Transition

# Beyond its searches, a turn has room for a clarification, a reply and one slip.
EXTRA_STEPS = 3


class Rules(Struct, frozen=True, kw_only=True):
    """The settings that the rules read."""

    kinds: Mapping[str, ActionKind]
    parser: Parser
    instructions: str
    reward: Reward
    max_searches: int
    top_k: int
    passage_words: int
    clarify_ends_turn: bool
    gold_history: bool
    noanswer_text: str


class Episode(Struct, frozen=True, gc=False):
    """A point in an episode. It holds gold labels, so an agent gets only its `state`.

    Stepping gives a new one, so several rollouts can branch from the same point.

    Attributes:
        position: The index in `turns` of the turn that is being played.
        paid: The reward of each of this turn's steps, term by term.
        best: The best value that each rising term has had in this turn.
    """

    state: State
    turns: tuple[Turn, ...]
    position: int
    paid: tuple[tuple[float, ...], ...] = ()
    best: Mapping[str, float] = {}
    over: bool = False

    @property
    def turn(self) -> Turn:
        return self.turns[self.position]


class Move(Struct, frozen=True, gc=False):
    """An action that has been read and checked.

    Attributes:
        effect: The effect of its kind, or "invalid" or "forfeit".
        query: What to retrieve with, if anything.
        observation: The feedback, where it needs no retrieval.
    """

    written: str
    kind: str
    text: str
    effect: str
    query: str | None = None
    observation: str = ""
    user_reply: str | None = None


class StepResult(Struct, frozen=True, gc=False):
    """What a step gives: the episode after it, and the values of Gymnasium's `step`."""

    episode: Episode
    observation: str
    reward: float
    action: str
    rewards: dict[str, float]
    result: TurnResult | None


def begin(
    rules: Rules,
    episode_id: str,
    turns: tuple[Turn, ...],
    position: int = 0,
    history: tuple[Exchange, ...] | None = None,
) -> Episode:
    """The episode at the start of a turn, by default after that turn's recorded history."""
    turn = turns[position]
    state = State(
        episode_id,
        turn.id,
        turn.history if history is None else history,
        turn.question,
        tuple(rules.kinds),
        rules.instructions,
        rules.max_searches,
        rules.max_searches + EXTRA_STEPS,
        actions_without_text=tuple(
            [name for name, kind in rules.kinds.items() if kind.argument is None]
        ),
    )
    return Episode(state, turns, position)


def read(rules: Rules, state: State, action: Action | str) -> Move:
    """Phase one. It sees no gold label, and no text makes it raise."""
    if not isinstance(action, str):
        if not isinstance(action, Action):
            raise TypeError(f"An action is text or an Action, not {type(action).__name__}.")
        if action.kind == FORFEIT:
            return Move("", INVALID, "", FORFEIT)
    written = str(action)
    if len(written) > MAX_ACTION_CHARACTERS:
        return _invalid(rules, state, "", f"it has over {MAX_ACTION_CHARACTERS:,} characters")
    written = encodable(written)
    if isinstance(action, Action):
        name, text = action.kind, encodable(action.text).strip()
    elif parsed := rules.parser.parse(written):
        name, text, end = parsed
        written = written[:end]
    else:
        return _invalid(rules, state, written, "there is none outside your reasoning")

    kind = rules.kinds.get(name)
    if kind is None:
        return _invalid(rules, state, written, "that kind is not on offer")
    if problem := kind.why_unavailable(state):
        return _invalid(rules, state, written, problem)
    if kind.argument is None:
        text = ""
    elif not text:
        return _invalid(rules, state, written, f"the {kind.name} is empty")
    output = text if kind.run is None else encodable(str(kind.run(text, state)))
    if kind.effect == "tool":
        return Move(written, name, text, "tool", None, prompts.tool_output(output))
    return Move(written, name, text, kind.effect, output if kind.effect == "search" else None)


def _invalid(rules: Rules, state: State, written: str, problem: str) -> Move:
    possible = [kind for kind in rules.kinds.values() if not kind.why_unavailable(state)]
    feedback = prompts.invalid_action(problem, possible, state.steps_left - 1)
    return Move(written, INVALID, "", INVALID, None, feedback)


def expand(state: State, move: Move, user_reply: str | None) -> Move:
    """Appends a clarifying question and the user's reply to the turn's last query."""
    last_query = state.searches[-1].query if state.searches else state.question
    query = " ".join(filter(None, [last_query, move.text, user_reply]))
    return replace(move, query=query, user_reply=user_reply)


def advance(rules: Rules, episode: Episode, move: Move, hits: Sequence[Hit]) -> StepResult:
    """Phase two: the next state and the reward."""
    before, turn, effect = episode.state, episode.turns[episode.position], move.effect
    clarifies = effect == "clarify"
    replied = effect == "reply" or (clarifies and (rules.clarify_ends_turn or not turn.answers))
    steps_left = 0 if effect == FORFEIT else before.steps_left - 1
    ends_turn = replied or steps_left == 0

    search, observation = None, move.observation
    if move.query is not None:
        search = prompts.build_search(move.query, hits, rules.top_k, rules.passage_words)
        observation = prompts.information(search.hits)
        if clarifies and not ends_turn:
            clarified = prompts.clarified_question(before.question, move.text, move.user_reply)
            observation += f"\n{clarified}"
    state = replace(
        before,
        searches_left=before.searches_left - (effect == "search"),
        steps_left=steps_left,
        steps=(*before.steps, Step(move.written, observation, move.kind, move.text)),
        searches=before.searches if search is None else (*before.searches, search),
    )
    if clarifies:
        state = replace(state, clarification=move.text, user_reply=move.user_reply)

    judged = before.clarification is None and (clarifies or ends_turn)
    transition = Transition(
        turn, state, move.kind, move.text, search, judged, ends_turn, ends_turn and not replied
    )
    rewards, best = rules.reward.pay(transition, episode.best)
    paid = (*episode.paid, tuple(rewards.values()))
    after = Episode(state, episode.turns, episode.position, paid, best, ends_turn)
    result = None
    if ends_turn:
        result = _result(after, (move.text or rules.noanswer_text) if replied else None, rewards)
        after, news = next_turn(rules, after, result.response)
        observation = f"{observation}\n\n{news}" if observation else news
    return StepResult(after, observation, sum(rewards.values()), move.kind, rewards, result)


def _result(ended: Episode, spoken: str | None, terms: Iterable[str]) -> TurnResult:
    state, paid = ended.state, ended.paid
    action, prediction = None, ""
    if state.clarification is not None:
        action, prediction = "clarify", state.clarification
    elif spoken is not None:
        action, prediction = state.steps[-1].kind, spoken
    totals = tuple(zip(terms, map(sum, zip(*paid, strict=True)), strict=True))
    return TurnResult(ended.turn, state, action, prediction, totals, paid, spoken or prediction)


def next_turn(rules: Rules, ended: Episode, own_reply: str) -> tuple[Episode, str]:
    """The episode after a turn has ended, and the observation that leads into the next."""
    state, position = ended.state, ended.position + 1
    if position == len(ended.turns):
        return ended, prompts.EPISODE_END
    known, history = len(state.history), ended.turns[position].history
    if not rules.gold_history:
        history = (*state.history, Exchange(state.question, own_reply), *history[known + 1 :])
    episode = begin(rules, state.episode_id, ended.turns, position, history)
    return episode, prompts.continuation(history[known:], episode.state.question)
