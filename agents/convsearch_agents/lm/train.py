"""Trains a language model by one of the recipes.

convsearch train convagent ConvSearch-TopiOCQA-v0 --out runs/convagent
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console

from convsearch_agents.lm import sources
from convsearch_agents.lm.config import (
    ADJUSTABLE,
    RECIPES,
    ModelConfig,
    RLConfig,
    SFTConfig,
    check_together,
)
from convsearch_agents.lm.learners import Imitator, Reinforcer
from convsearch_agents.training.hyperparameters import checked
from convsearch_agents.training.loop import Learner, fit
from convsearch_agents.training.ranks import launched_ranks
from convsearch_agents.training.runs import RUN_FILE, RunFolder
from convsearch_agents.training.tasks import Environment, Tasks
from convsearch_env import OptionError
from convsearch_env.errors import not_one_of
from convsearch_env.hub import located


def train(
    recipe: str,
    environments: Sequence[Environment],
    out: str | Path,
    hyperparameters: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    tensorboard: bool = False,
    console: Console | None = None,
) -> RunFolder:
    """Trains on these pairs of an id and its `gym.make` arguments, and saves the run in `out`.

    Hyperparameters and arguments that are given come before the recipe's own. Under
    `torchrun` or `accelerate launch`, the processes that call it train together.
    """
    if recipe not in RECIPES:
        raise not_one_of("recipe", recipe, RECIPES)
    chosen = RECIPES[recipe]
    config = checked(hyperparameters or {}, chosen.config, chosen.defaults)
    config = msgspec.structs.replace(config, model=located(config.model))
    check_together(config)
    if Path(config.model).resolve() == Path(out).expanduser().resolve():
        raise OptionError("The run would overwrite the model it starts from. Choose another --out.")
    ranks = launched_ranks()
    if config.turns_per_step < ranks.count:
        raise OptionError(
            f"{ranks.count} processes cannot share {config.turns_per_step} turns a step. "
            "Raise turns_per_step, which counts the turns of all of them."
        )
    run = RunFolder(Path(out).expanduser())
    stored_config: dict[str, Any] = {}
    if resume:
        has_settings = ranks.leads and (run.path / RUN_FILE).is_file()
        stored_config = ranks.from_leader(run.settings().config if has_settings else {})
    revisions = sources.resolve_revisions(config.model, stored_config)
    return fit(
        recipe,
        [(env_id, chosen.environment | dict(arguments)) for env_id, arguments in environments],
        out,
        config,
        lambda tasks, _: _learner(config, tasks, revisions),
        extra_settings=sources.weight_digests(config.model, revisions),
        optional_settings=sources.compute_config_digests(config.model, revisions)
        | msgspec.structs.asdict(revisions),
        adjustable=ADJUSTABLE,
        ranks=ranks,
        resume=resume,
        tensorboard=tensorboard,
        console=console,
    )


def _learner(config: ModelConfig, tasks: Tasks, revisions: sources.Revisions) -> Learner:
    if isinstance(config, RLConfig):
        return Reinforcer(config, tasks, revisions)
    assert isinstance(config, SFTConfig)
    return Imitator(config, tasks, revisions)
