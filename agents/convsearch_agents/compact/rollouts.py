"""Samples whole turns from the policy, in groups that start from the same point."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from convsearch_agents.compact.policy import CompactPolicy, Decisions
from convsearch_agents.compact.words import Array, Floats
from convsearch_agents.training.stepping import step_distinct
from convsearch_env import Driver, State, TurnResult


class Rollouts(Struct, frozen=True):
    """Sampled turns. Those of a group are neighbours.

    Attributes:
        rewards: Of shape (rollouts, steps), with 0 after a rollout's end.
        wrote_query: At which steps a query was sampled.
        alone: What each such query earns as a turn's first action.
        states: The state before each step that was taken, by its flat index in `rewards`.
        decisions: What was sampled, with such flat indexes as the owners.
    """

    rewards: Floats
    alone: Floats
    wrote_query: Array
    states: dict[int, State]
    decisions: list[Decisions]
    results: list[TurnResult]


def sample_rollouts(
    policy: CompactPolicy,
    turns: Sequence[tuple[Driver, str]],
    group_size: int,
    generator: np.random.Generator,
) -> Rollouts:
    """Plays each turn `group_size` times. A turn is its driver and its episode's id."""
    drivers = [driver for driver, _ in turns for _ in range(group_size)]
    starts = [driver.start(turn_id) for driver, turn_id in turns]
    live = dict(enumerate(start for start in starts for _ in range(group_size)))
    width = max(start.state.steps_left for start in starts)
    rewards = np.zeros((len(live), width), np.float32)
    alone, wrote_query = np.zeros_like(rewards), np.zeros_like(rewards, np.bool_)
    states: dict[int, State] = {}
    decisions, results = [], {}
    for position in range(width):
        if not live:
            break
        slots = np.array(list(live)) * width + position
        actions, made = policy.sample([episode.state for episode in live.values()], generator)
        states |= zip(slots.tolist(), (episode.state for episode in live.values()), strict=True)
        decisions += [replace(each, owners=slots[each.owners]) for each in made]
        for each in made:
            wrote_query.flat[slots[each.owners]] |= each.menus.head == "query"
        queries = {
            index: action
            for index, action in zip(live, actions, strict=True)
            if wrote_query[index, position]
        }
        tried = step_distinct(
            [drivers[index] for index in queries],
            [starts[index // group_size] for index in queries],
            list(queries.values()),
        )
        alone[list(queries), position] = [step.reward for step in tried]
        steps = step_distinct([drivers[index] for index in live], list(live.values()), actions)
        for index, step in zip(list(live), steps, strict=True):
            rewards[index, position], live[index] = step.reward, step.episode
            if step.result is not None:
                results[index] = step.result
                del live[index]
    return Rollouts(
        rewards,
        alone,
        wrote_query,
        states,
        decisions,
        [results[index] for index in sorted(results)],
    )
