"""Trains and scores language models for the scripts, and keeps whatever has finished."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console

from convsearch_agents.bench import bench
from convsearch_agents.lm.train import train
from convsearch_env.report import Comparison

METRICS = ("nDCG@3", "F1", "action_macro_F1", "return", "invalid_rate")


def trained(
    recipe: str, env_id: str, arguments: Mapping[str, Any], folder: Path, **hyperparameters: Any
) -> str:
    console = Console(stderr=True)
    console.out(f"Training {folder}", highlight=False)
    train(recipe, [(env_id, arguments)], folder, hyperparameters, resume=True, console=console)
    return str(folder)


def scored(
    agents: Mapping[str, str], env_id: str, arguments: Mapping[str, Any], folder: Path, **more: Any
) -> Path:
    """`agents` maps a row's name to an agent of `convsearch bench`."""
    labels = {agent: name for name, agent in agents.items()}
    bench(env_id, list(labels), arguments, folder, resume=True, labels=labels, **more)
    return folder


def gain(comparison: Comparison, agent: str, baseline: str, metric: str) -> str:
    """The mean difference, with its paired 95% interval."""
    test = comparison.tests(baseline)[agent][metric]
    return f"{metric} {test.difference:+.3f} ({test.low:+.3f} to {test.high:+.3f})"
