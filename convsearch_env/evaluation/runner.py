"""Plays every turn once with an agent, and scores it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol, runtime_checkable

from convsearch_env.actions import Action
from convsearch_env.data.selection import benchmark_named
from convsearch_env.driver import Driver, check_action_count
from convsearch_env.errors import OptionError, require_integer
from convsearch_env.evaluation.metrics import ScoredTurn, score_turn, summarise
from convsearch_env.evaluation.notes import comparability_notes
from convsearch_env.evaluation.ranking import Ranking, ranking_metrics, rankings_of
from convsearch_env.model_calls import (
    ModelCallLog,
    collect_model_calls,
    format_failure_counts,
    validate_model_calls,
)
from convsearch_env.plurals import number_of
from convsearch_env.registration import DEFAULT_ENV_ID, registered_arguments
from convsearch_env.rules import Episode, next_turn
from convsearch_env.state import State, TurnResult

DEFAULT_BATCH_SIZE = 64


@runtime_checkable
class Agent(Protocol):
    """Chooses the next action of each live episode. It sees no reward and no gold label."""

    def act(self, states: Sequence[State]) -> Sequence[Action | str]: ...


class Evaluation(Mapping[str, float]):
    """An agent's metrics by name, as fractions.

    Attributes:
        metrics: The same as a plain dict.
        turns: Each turn's steps, labels and scores, in the order of the data.
        absent: Why a metric is missing, by its name.
        notes: What the figures can be compared with.
        failure_notes: How many steps were invalid and model calls were unusable, and why.
    """

    def __init__(
        self, turns: Sequence[ScoredTurn], absent: dict[str, str], notes: Sequence[str] = ()
    ) -> None:
        self.turns, self.absent, self.notes = turns, absent, notes
        self.metrics = summarise(turns)

    @property
    def failure_notes(self) -> list[str]:
        rates = [
            f"{name} {self.metrics[name]:.1%}"
            for name in ("invalid_rate", "fallback_rate")
            if self.metrics.get(name)
        ]
        causes = format_failure_counts(call for turn in self.turns for call in turn.model_calls)
        return [", ".join(rates) + (f" ({causes})." if causes else ".")] if rates else []

    def __getitem__(self, name: str) -> float:
        if name in self.absent:
            raise KeyError(f"{name} is absent: {self.absent[name]}")
        return self.metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={value:.4f}" for name, value in self.metrics.items())
        turns = number_of(len(self.turns), "turn")
        return "\n".join([f"Evaluation({turns}: {figures})", *self.notes, *self.failure_notes])


def evaluate(
    agent: Agent,
    env_id: str = DEFAULT_ENV_ID,
    *,
    batch_size: int = DEFAULT_BATCH_SIZE,
    **env_arguments: Any,
) -> Evaluation:
    """Scores `agent` on every turn of the split, by default the benchmark's evaluation split.

    Args:
        batch_size: How many states the agent gets at once, at most.
        env_arguments: Those of `gym.make`, but for `render_mode`.

    Raises:
        FallbackError: If no output of a pipeline's or a simulated user's model was usable.
    """
    return evaluate_on(agent, evaluation_driver(env_id, **env_arguments), batch_size)


def evaluation_driver(env_id: str, **env_arguments: Any) -> Driver:
    """Like `Driver.make`, but with the evaluation split as the default."""
    arguments = registered_arguments(env_id) | env_arguments
    if arguments.pop("render_mode", None) is not None:
        raise OptionError("An evaluation renders nothing. Leave out render_mode=.")
    if arguments.get("split") is None:
        arguments["split"] = benchmark_named(arguments["benchmark"]).evaluation_split
    return Driver.make(env_id, **arguments)


def evaluate_on(
    agent: Agent,
    driver: Driver,
    batch_size: int = DEFAULT_BATCH_SIZE,
    on_turn: Callable[[TurnResult], object] | None = None,
    played: Mapping[str, TurnResult] | None = None,
    model_calls: ModelCallLog | None = None,
) -> Evaluation:
    """`evaluate` with a driver that is already made.

    Args:
        on_turn: Gets each turn as it ends.
        played: The turns that an interrupted evaluation has finished, by their ids.
        model_calls: The calls of the `played` turns. New calls are added to it.
    """
    finished = dict(played or {})
    model_calls = {} if model_calls is None else model_calls
    with collect_model_calls(model_calls):
        for result in play(agent, driver, batch_size, played):
            finished[result.turn.id] = result
            if on_turn:
                on_turn(result)
    validate_model_calls(model_calls)
    return evaluation_of(driver, [finished[turn_id] for turn_id in driver.data.turns], model_calls)


def evaluation_of(
    driver: Driver, results: Sequence[TurnResult], model_calls: ModelCallLog | None = None
) -> Evaluation:
    """Scores turns that have been played."""
    ranking, reason = rankings_of(driver, results)
    benchmark, model_calls = driver.data.benchmark, model_calls or {}
    turns = [
        score_turn(
            benchmark,
            result,
            ranking.get(result.turn.id, Ranking()),
            model_calls.get(result.turn.id, ()),
        )
        for result in results
    ]
    absent = dict.fromkeys(ranking_metrics(benchmark), reason) if reason else {}
    return Evaluation(turns, absent, comparability_notes(driver))


def play(
    agent: Agent,
    driver: Driver,
    batch_size: int = DEFAULT_BATCH_SIZE,
    played: Mapping[str, TurnResult] | None = None,
) -> Iterator[TurnResult]:
    """The result of every turn but those `played`, as it ends.

    A conversation has one live turn at most, since a later turn's history holds the answer.
    """
    if isinstance(agent, type) or not isinstance(agent, Agent):
        raise OptionError(f"An agent is an object with a method act(states), unlike {agent!r}.")
    batch_size = require_integer("batch_size", batch_size, 1)
    waiting = _conversations(driver, played or {})
    live: list[tuple[Episode, Iterator[Episode]]] = []
    while live := live + [(next(each), each) for each in islice(waiting, batch_size - len(live))]:
        episodes = [episode for episode, _ in live]
        steps = driver.step(episodes, actions_of(agent, [episode.state for episode in episodes]))
        yield from (step.result for step in steps if step.result is not None)
        live = [
            (episode, later)
            for step, (_, later) in zip(steps, live, strict=True)
            if (episode := next(later, None) if step.episode.over else step.episode) is not None
        ]


def actions_of(agent: Agent, states: Sequence[State]) -> Sequence[Action | str]:
    """What the agent does, checked."""
    actions = agent.act(states)
    check_action_count(actions, len(states))
    for action in actions:
        if not isinstance(action, Action | str):
            raise OptionError(
                f"{type(agent).__name__}.act gave {type(action).__name__} as an action. "
                "Return text or an Action for each state."
            )
    return actions


def _conversations(driver: Driver, played: Mapping[str, TurnResult]) -> Iterator[Iterator[Episode]]:
    """The episodes that are left of each conversation."""
    for conversation in driver.data.conversations:
        turns = conversation.turns
        if not (left := [turn.id for turn in turns if turn.id not in played]):
            continue
        if driver.options.episode == "turn":
            yield map(driver.start, left)
        elif done := len(turns) - len(left):
            last = played[turns[done - 1].id]
            episode, _ = next_turn(
                driver.rules, Episode(last.state, turns, done - 1), last.response
            )
            yield iter([episode])
        else:
            yield iter([driver.start(conversation.id)])
