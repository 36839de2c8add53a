"""Trains the compact policy from rewards alone.

convsearch train compact ConvSearch-Synthetic-v0 --out runs/synthetic
"""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from rich.console import Console
from torch import Tensor

from convsearch_agents.compact import checkpoints
from convsearch_agents.compact.config import ONLY_WITH, CompactConfig
from convsearch_agents.compact.lexicon import Lexicon
from convsearch_agents.compact.network import Network
from convsearch_agents.compact.policy import CompactPolicy
from convsearch_agents.compact.rollouts import sample_rollouts
from convsearch_agents.compact.update import Updater
from convsearch_agents.training.figures import episode_figures
from convsearch_agents.training.hyperparameters import checked, refuse_ignored
from convsearch_agents.training.loop import fit
from convsearch_agents.training.ranks import launched_count
from convsearch_agents.training.runs import Checkpoint, Row, RunFolder
from convsearch_agents.training.tasks import Environment, Tasks
from convsearch_env import OptionError


def train(
    environments: Sequence[Environment],
    out: str | Path,
    config: CompactConfig | None = None,
    *,
    resume: bool = False,
    tensorboard: bool = False,
    console: Console | None = None,
) -> RunFolder:
    """Trains on these pairs of an id and its `gym.make` arguments, and saves the run in `out`."""
    if launched_count() > 1:
        raise OptionError(
            "The compact recipe trains in one process, on one core. Start it without a launcher."
        )
    config = checked(msgspec.structs.asdict(config or CompactConfig()), CompactConfig)
    refuse_ignored(config, ONLY_WITH)
    with _tuned_for_small_steps():
        return fit(
            "compact",
            environments,
            out,
            config,
            partial(_Learner, config),
            resume=resume,
            tensorboard=tensorboard,
            console=console,
        )


class _Learner:
    def __init__(self, config: CompactConfig, tasks: Tasks, will_be_restored: bool) -> None:
        self._config, self._tasks = config, tasks
        # A checkpoint brings its lexicon, which is slow to count.
        if not will_be_restored:
            network = Network(config.hidden, config.seed)
            self._take(CompactPolicy(network, Lexicon.count(tasks.drivers), config.probes))

    def _take(self, policy: CompactPolicy) -> None:
        self._policy = policy
        self._updater = Updater(policy, self._config, len(self._tasks.turns))
        self.optimiser = self._updater.optimiser

    def learn(self, step: int) -> Row:
        config, started = self._config, time.perf_counter()
        turns = self._tasks.batch(config.seed, step - 1, config.turns_per_step)
        generator = np.random.default_rng([config.seed, 1, step])
        rollouts = sample_rollouts(self._policy, turns, config.group_size, generator)
        row = episode_figures(rollouts.results) | self._updater.update(rollouts, step - 1)
        return row | {
            "rollouts_per_second": len(rollouts.results) / (time.perf_counter() - started)
        }

    def agent(self) -> AbstractContextManager[CompactPolicy]:
        return nullcontext(self._policy)

    def weights(self) -> dict[str, Tensor]:
        return checkpoints.policy_tensors(self._policy)

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self._take(checkpoints.policy_from(tensors, self._config))

    def save_best(self, run: RunFolder, checkpoint: Checkpoint) -> None:
        run.save("best", checkpoint)


@contextmanager
def _tuned_for_small_steps() -> Iterator[None]:
    """More threads gain nothing on tensors this small, and would change the sums' order.

    Rollouts make many objects and no cycles, so the collector would search the caches in vain.
    """
    threads, thresholds = torch.get_num_threads(), gc.get_threshold()
    torch.set_num_threads(1)
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        gc.set_threshold(*thresholds)
