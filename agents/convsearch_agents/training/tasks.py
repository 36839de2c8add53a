"""The turns that a trainer learns from, and the conversations that it holds out."""

import logging
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from convsearch_agents.training.overlap import EXCLUDED_KEY, compute_fingerprints
from convsearch_agents.training.ranks import ALONE, Ranks
from convsearch_agents.training.stepping import play_turns
from convsearch_env import Agent, Driver, OptionError, TurnResult
from convsearch_env.data import custom
from convsearch_env.evaluation.coverage import describe_missing_gold
from convsearch_env.evaluation.runner import evaluation_of
from convsearch_env.evaluation.settings import describe, restore_defaults

# More would make validating take longer than training.
_MAX_HELD_OUT = 40
VALIDATION_METRICS = ("return", "F1", "nDCG@3", "action_macro_F1", "searches", "invalid_rate")

Environment = tuple[str, Mapping[str, Any]]
_logger = logging.getLogger(__name__)


class Tasks:
    """One or several environments. The last conversations of each are for validation only.

    Args:
        resumed_settings: The stored settings of each environment, if a run is being resumed.
    """

    def __init__(
        self,
        environments: Sequence[Environment],
        validation_share: float,
        ranks: Ranks = ALONE,
        resumed_settings: Sequence[Mapping[str, Any]] = (),
    ) -> None:
        if not environments:
            raise OptionError("There is no environment to train on. Give at least one.")
        self.ranks = ranks
        self.drivers: list[Driver] = []
        self._held_out: list[Driver] = []
        self.turns: list[tuple[Driver, str]] = []
        self.settings: list[dict[str, Any]] = []
        for index, (env_id, arguments) in enumerate(environments):
            stored = resumed_settings[index] if index < len(resumed_settings) else {}
            self._add_environment(env_id, arguments, validation_share, stored)
        _check_apart(self.drivers, self._held_out)

    def _add_environment(
        self,
        env_id: str,
        arguments: Mapping[str, Any],
        validation_share: float,
        stored: Mapping[str, Any],
    ) -> None:
        if arguments.get("episode", "turn") != "turn":
            raise OptionError("Training plays single turns. Leave out episode=.")
        arguments = restore_defaults(env_id, arguments, stored, ("split", "corpus"))
        arguments["episode"] = "turn"
        full_driver = Driver.make(env_id, **arguments)
        if self.ranks.leads and (missing_gold := describe_missing_gold(full_driver)):
            _logger.warning("%s", missing_gold)
        train_split, validation_split = _divide(full_driver, validation_share)
        self.drivers.append(driver := Driver.make(env_id, **arguments | {"split": train_split}))
        self._held_out.append(Driver.make(env_id, **arguments | {"split": validation_split}))
        self.settings.append(_settings(env_id, full_driver) | {"validation": validation_split})
        excluded_ids = (
            stored.get(EXCLUDED_KEY, []) if stored else driver.data.find_repeated_conversations()
        )
        if excluded_ids:
            self.settings[-1][EXCLUDED_KEY] = excluded_ids
        turns = [
            (driver, turn.id)
            for turn in driver.data.turns.values()
            if turn.conversation_id not in excluded_ids
        ]
        if not turns:
            raise OptionError(
                f"Every conversation of split {train_split!r} recurs in the evaluation split, "
                "so none is left to train on. Widen the slice."
            )
        self.turns += turns

    def compute_custom_fingerprints(self) -> set[str]:
        """Identifies the user's own training turns, for `bench` to recognize them in any file."""
        return {
            fingerprint
            for driver in self.drivers
            if driver.data.benchmark is custom.BENCHMARK
            for conversation in driver.data.conversations
            for fingerprint in compute_fingerprints(conversation)
        }

    def batch(self, seed: int, step: int, size: int) -> list[tuple[Driver, str]]:
        """This process's turns of a step, counted from 0. Each pass has its own order."""
        count = len(self.turns)
        own = self.ranks.share(range(step * size, (step + 1) * size))
        places = (divmod(place, count) for place in own)
        return [self.turns[_order(seed, epoch, count)[place]] for epoch, place in places]

    def validate(self, agent: Agent) -> dict[str, float]:
        """Each metric's mean over the environments that have it. Each process plays a share."""
        ranks = self.ranks
        played = [
            ranks.joined(play_turns(agent, driver, ranks.share(driver.episode_ids)))
            for driver in self._held_out
        ]
        # Macro-F1 is no mean over turns, so one process scores them all.
        return ranks.from_leader(self._scores(played) if ranks.leads else {})

    def _scores(self, played: Sequence[Sequence[TurnResult]]) -> dict[str, float]:
        evaluations = list(map(evaluation_of, self._held_out, played, strict=True))
        values = {
            name: [each.metrics[name] for each in evaluations if name in each.metrics]
            for name in VALIDATION_METRICS
        }
        return {name: float(np.mean(found)) for name, found in values.items() if found}


@lru_cache(maxsize=4)
def _order(seed: int, epoch: int, count: int) -> Sequence[int]:
    return list(np.random.default_rng([seed, 0, epoch]).permutation(count))


def _divide(driver: Driver, share: float) -> tuple[str, str]:
    """The `split` arguments of the part to learn from and of the part to hold out."""
    data, size = driver.data, len(driver.data.conversations)
    if size < 2:
        raise OptionError(
            f"Split {data.name!r} has one conversation, and training holds one out. Give it more."
        )
    name, start = data.split_name, data.positions.start
    cut = start + size - min(max(1, int(share * size)), _MAX_HELD_OUT)
    return f"{name}[{start}:{cut}]", f"{name}[{cut}:{start + size}]"


def _check_apart(learnt: Sequence[Driver], held_out: Sequence[Driver]) -> None:
    """With overlapping splits, one environment would train on what another holds out."""
    for driver, other in product(learnt, held_out):
        for name, turn in other.data.turns.items():
            if driver.data.turns.get(name) == turn:
                raise OptionError(
                    f"Conversation {turn.conversation_id!r} is held out as {other.data.name!r} "
                    f"and trained on as {driver.data.name!r}. Give splits that do not overlap."
                )


def _settings(env_id: str, driver: Driver) -> dict[str, Any]:
    """What `--resume` compares."""
    settings = {"env_id": env_id, **describe(driver), "instructions": driver.rules.instructions}
    del settings["data_dir"]
    return settings
