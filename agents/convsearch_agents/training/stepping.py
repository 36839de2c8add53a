"""Steps many episodes at once."""

from collections.abc import Sequence

from convsearch_env import Action, Agent, Driver, TurnResult
from convsearch_env.evaluation.runner import actions_of
from convsearch_env.rules import Episode, StepResult

_LIVE_TURNS = 96


def play_turns(agent: Agent, driver: Driver, turn_ids: Sequence[str]) -> list[TurnResult]:
    """Plays turns of one conversation side by side, for agents that read each state alone.

    `evaluate` never does, which leaves a few held-out conversations with tiny batches.
    """
    results: dict[int, TurnResult] = {}
    for first in range(0, len(turn_ids), _LIVE_TURNS):
        live = dict(enumerate(map(driver.start, turn_ids[first : first + _LIVE_TURNS]), first))
        while live:
            actions = actions_of(agent, [episode.state for episode in live.values()])
            steps = dict(zip(live, driver.step(list(live.values()), actions), strict=True))
            results |= {row: step.result for row, step in steps.items() if step.result}
            live = {row: step.episode for row, step in steps.items() if not step.result}
    return [results[row] for row in range(len(turn_ids))]


def step_distinct(
    drivers: Sequence[Driver], episodes: Sequence[Episode], actions: Sequence[Action | str]
) -> list[StepResult]:
    """Rollouts that take the same action at the same point share the step, and its result."""
    keys = [(id(episode), action) for episode, action in zip(episodes, actions, strict=True)]
    taken: dict[tuple[int, Action | str], StepResult] = {}
    for driver in dict.fromkeys(drivers):
        distinct = {key: episodes[i] for i, key in enumerate(keys) if drivers[i] is driver}
        steps = driver.step(list(distinct.values()), [action for _, action in distinct])
        taken |= zip(distinct, steps, strict=True)
    return [taken[key] for key in keys]
