"""The loop of every recipe: learn, validate, log, save, and resume.

A learner's step must depend only on its weights, its optimiser, the seed and the step's number.
Then a resumed run ends with the same weights as one that was never stopped.

Under a launcher every process runs this loop, on its share of each batch.
"""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec
import torch
from rich.console import Console
from torch import Tensor

from convsearch_agents.training import health, snapshots
from convsearch_agents.training.monitor import Monitor, board_writer
from convsearch_agents.training.plots import plot_run
from convsearch_agents.training.ranks import ALONE, Ranks
from convsearch_agents.training.runs import (
    FORMAT_VERSION,
    Checkpoint,
    Row,
    RunFolder,
    RunSettings,
    wrap_write_errors,
)
from convsearch_agents.training.tasks import Environment, Tasks
from convsearch_env import Agent, OptionError
from convsearch_env.evaluation.settings import redact_settings

CURVE_FILE = "curve.png"
_logger = logging.getLogger(__name__)


class Learner(Protocol):
    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    def learn(self, step: int) -> Row:
        """Takes this step, counted from 1, and gives the figures to log."""

    def agent(self) -> AbstractContextManager[Agent]:
        """The policy as it is now."""

    def weights(self) -> dict[str, Tensor]: ...

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Takes back what `weights` gave, from among other tensors."""

    def save_best(self, run: RunFolder, checkpoint: Checkpoint) -> None: ...


class Schedule(Protocol):
    @property
    def steps(self) -> int: ...

    @property
    def validate_every(self) -> int: ...

    @property
    def validation_share(self) -> float: ...


def fit(
    recipe: str,
    environments: Sequence[Environment],
    out: str | Path,
    config: Schedule,
    make_learner: Callable[[Tasks, bool], Learner],
    *,
    extra_settings: Mapping[str, Any] | None = None,
    optional_settings: Mapping[str, Any] | None = None,
    adjustable: Collection[str] = (),
    ranks: Ranks = ALONE,
    resume: bool,
    tensorboard: bool,
    console: Console | None,
) -> RunFolder:
    """Trains into the folder `out`.

    Args:
        make_learner: Gets the tasks, and whether `restore` will be called before the first step.
        extra_settings: Stored beside the hyperparameters, and compared when the run is resumed.
        optional_settings: The same, but a stored run may lack them.
        adjustable: The hyperparameters that may differ when the run is resumed.
    """
    run = RunFolder(Path(out).expanduser())
    warn = partial(console.out, highlight=False) if console else _logger.warning
    console = console if console and ranks.leads else Console(quiet=True)
    tensorboard = tensorboard and ranks.leads
    # All that can fail does so before the folder holds a run.
    if ranks.leads:
        run.check_free(resume)
    if tensorboard:
        board_writer()
    resumed_settings = ranks.from_leader(run.read_environments() if ranks.leads else [])
    with console.status("Loading the data and the index"):
        tasks = Tasks(environments, config.validation_share, ranks, resumed_settings)
    hyperparameters = msgspec.to_builtins(config) | dict(extra_settings or {})
    hyperparameters |= optional_settings or {}
    defaults = msgspec.to_builtins(type(config)()) | dict(optional_settings or {})
    settings = RunSettings(FORMAT_VERSION, recipe, redact_settings(hyperparameters), tasks.settings)
    if changes := settings.changes_since(ranks.from_leader(settings), adjustable):
        raise OptionError(
            f"Process {ranks.index} differs from the first, where {changes}. "
            "Give every machine the same command, model and data."
        )
    learner = make_learner(tasks, _has_checkpoint(run, ranks))
    ranks.wait()
    try:
        if ranks.leads:
            with wrap_write_errors(run.path):
                run.claim(settings, resume, adjustable, defaults)
                if fingerprints := tasks.compute_custom_fingerprints():
                    run.write_fingerprints(fingerprints)
        board = run.path / "tensorboard" if tensorboard else None
        _steps(run, tasks, learner, config, console, board)
        if ranks.leads and (rows := run.rows()):
            with wrap_write_errors(run.path / CURVE_FILE):
                plot_run(rows, run.path / CURVE_FILE)
            if message := health.describe_missing_updates(rows):
                warn(message)
    finally:
        run.release()
    # No process returns before the folder is complete.
    ranks.wait()
    return run


def _has_checkpoint(run: RunFolder, ranks: Ranks) -> bool:
    return ranks.from_leader(ranks.leads and run.has("last"))


def _steps(
    run: RunFolder,
    tasks: Tasks,
    learner: Learner,
    config: Schedule,
    console: Console,
    board: Path | None,
) -> None:
    ranks, done, best = tasks.ranks, -1, -math.inf
    if _has_checkpoint(run, ranks):
        done, best = _restore(run, learner, ranks)
        console.out(f"Resuming after step {done} of {config.steps}.", highlight=False)
        if done == config.steps:
            return
    if ranks.leads:
        run.rewind_log(done)
    with Monitor(console, max(done, 0), config.steps, board) as monitor:
        for step in range(done + 1, config.steps + 1):
            # Step 0 only validates the policy that training starts from.
            row: Row = {"step": step, **(learner.learn(step) if step else {})}
            validates = step % config.validate_every == 0 or step == config.steps
            if validates:
                with learner.agent() as agent:
                    scores = tasks.validate(agent)
                row |= {f"validation/{key}": value for key, value in scores.items()}
            if ranks.leads:
                run.log(row)
                monitor.show(row)
            if step == health.MAX_INITIAL_INVALID_STEPS:
                # Before the checkpoint, so that --resume repeats the check.
                health.check_initial_steps(ranks.from_leader(run.rows() if ranks.leads else []))
            if validates:
                best = max(best, row["validation/return"])
                _save(run, learner, ranks, step, best, row["validation/return"] == best)


def _save(
    run: RunFolder, learner: Learner, ranks: Ranks, step: int, best: float, is_best: bool
) -> None:
    weights = snapshots.assembled(learner.weights(), ranks)
    moments = snapshots.assembled(snapshots.optimiser_tensors(learner.optimiser), ranks)
    if ranks.leads:
        # The best goes first: a kill between the two only makes the step run again.
        if is_best:
            with wrap_write_errors(run.path):
                learner.save_best(run, Checkpoint(weights, step, best))
        run.save("last", Checkpoint(weights | moments, step, best))


def _restore(run: RunFolder, learner: Learner, ranks: Ranks) -> tuple[int, float]:
    saved = run.load("last") if ranks.leads else Checkpoint({}, 0, 0.0)
    templates = {}
    if ranks.sharded:
        templates = learner.weights() | snapshots.optimised_weights(learner.optimiser)
    tensors = snapshots.handed_out(saved.tensors, templates, ranks)
    learner.restore(tensors)
    snapshots.restore_optimiser(learner.optimiser, tensors)
    return ranks.from_leader((saved.step, saved.best_return))
