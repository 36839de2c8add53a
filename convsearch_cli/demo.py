"""`convsearch demo`."""

import argparse
from typing import Any

from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.training.hyperparameters import checked
from convsearch_cli import output, train
from convsearch_env.extras import needs_extra


def add_parser(commands: Any) -> None:
    summary = "train a small policy on an invented world, and benchmark it beside the baselines"
    parser = commands.add_parser("demo", help=summary, description=f"{summary.capitalize()}.")
    output.add_argument(parser, "demo")
    train.add_hyperparameters(parser, CompactConfig, {})
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    from rich.console import Console

    config = checked(train.given_values(parsed, CompactConfig), CompactConfig)
    with needs_extra("agents"):
        from convsearch_agents.demo import demo
    demo(output.folder(parsed, "demo"), config, Console())
