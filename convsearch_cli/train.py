"""`convsearch train`."""

import argparse
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.lm.config import RECIPES
from convsearch_agents.training import health, hyperparameters
from convsearch_cli import environment
from convsearch_env.data.selection import benchmark_named
from convsearch_env.data.split import SplitName
from convsearch_env.extras import needs_extra
from convsearch_env.registration import DEFAULT_ENV_ID


def add_parser(commands: Any) -> None:
    parser = commands.add_parser("train", help="train an agent", description="Train an agent.")
    recipes = parser.add_subparsers(title="recipes", metavar="RECIPE", dest="recipe", required=True)
    summary = "a small network that learns from rewards alone, in minutes on a CPU"
    add_hyperparameters(_add_recipe(recipes, "compact", summary), CompactConfig, {})
    for name, recipe in RECIPES.items():
        add_hyperparameters(
            _add_recipe(recipes, name, recipe.summary), recipe.config, recipe.defaults
        )


def _add_recipe(recipes: Any, name: str, summary: str) -> Any:
    parser = recipes.add_parser(name, help=summary, description=f"Train {summary}.")
    parser.add_argument(
        "env_ids",
        nargs="*",
        default=[DEFAULT_ENV_ID],
        metavar="ENV_ID[@SPLIT]",
        help=f"one or several (default: {DEFAULT_ENV_ID})",
    )
    environment.add_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN_DIR", help="a new folder")
    parser.add_argument("--resume", action="store_true", help="go on from the last checkpoint")
    parser.add_argument("--tensorboard", action="store_true", help="also log for TensorBoard")
    parser.set_defaults(run=run)
    return parser


def add_hyperparameters(
    parser: argparse.ArgumentParser, config: type[Struct], defaults: Mapping[str, Any]
) -> None:
    group = parser.add_argument_group("hyperparameters")
    group.add_argument("--config", metavar="FILE", help="a TOML file of these; a flag overrides it")
    for name, description in hyperparameters.descriptions(config, defaults):
        group.add_argument(f"--{name.replace('_', '-')}", metavar="X", help=description)


def given_values(parsed: argparse.Namespace, config: type[Struct]) -> dict[str, Any]:
    """From the config file and the flags. A mistake shows here, before torch is imported."""
    values = hyperparameters.read_config_file(parsed.config) if parsed.config else {}
    flags = {name: getattr(parsed, name) for name in config.__struct_fields__}
    values |= {name: value for name, value in flags.items() if value is not None}
    hyperparameters.checked(values, config)
    return values


def run(parsed: argparse.Namespace) -> None:
    from rich.console import Console

    recipe = RECIPES.get(parsed.recipe)
    values = given_values(parsed, recipe.config if recipe else CompactConfig)
    environments = [environment.id_and_arguments(env_id, parsed) for env_id in parsed.env_ids]
    with needs_extra("agents"):
        from convsearch_agents.training.ranks import launched_ranks

        if recipe:
            from convsearch_agents.lm.train import train as train_model

            train = partial(train_model, parsed.recipe, hyperparameters=values)
        else:
            from convsearch_agents.compact.train import train as train_compact

            train = partial(train_compact, config=hyperparameters.checked(values, CompactConfig))
    run_folder = train(
        environments,
        parsed.out,
        resume=parsed.resume,
        tensorboard=parsed.tensorboard,
        console=Console(stderr=True),
    )
    ranks = launched_ranks()
    ranks.leave()
    if not ranks.leads:
        return
    print(f"Saved the checkpoints, metrics.jsonl and curve.png in {run_folder.path}")
    if health.describe_missing_updates(run_folder.rows()):
        return  # `train` has printed the reason
    target = _suggest_evaluation_target(run_folder.read_environments())
    arguments = [] if target == DEFAULT_ENV_ID else [target]
    arguments += [f"--env={pair}" for pair in parsed.env if not pair.startswith("split=")]
    arguments += ["--agent", str(run_folder.path)]
    print(f"Score it with: convsearch bench {shlex.join(arguments)}")


def _suggest_evaluation_target(environments: Sequence[Mapping[str, Any]]) -> str:
    """The "ENV_ID[@SPLIT]" for `bench` that holds none of the run's training data."""
    settings = environments[0]
    env_id, benchmark = str(settings["env_id"]), benchmark_named(settings["benchmark"])
    splits = [
        SplitName.parse(env["split"]) for env in environments if env["benchmark"] == benchmark.name
    ]
    if all(split.name != benchmark.evaluation_split for split in splits):
        return env_id
    split, last_index = splits[0], SplitName.parse(settings["validation"]).stop
    has_remainder = split.stop not in (None, "100%") and (
        split.stop == last_index or not str(split.stop).isdecimal()
    )
    if len(splits) == 1 and has_remainder:
        return f"{env_id}@{split.name}[{split.stop}:]"
    return f"{env_id}@HELD_OUT_SPLIT"
