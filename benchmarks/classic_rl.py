"""Stable-Baselines3's PPO and MaskablePPO against every fixed choice from the default menu.

The models train on the training split, and the fixed choices are selected on a slice of it. All are
scored on the evaluation split, and every seed counts.
"""

import argparse
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from reporting import print_row
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from tracks import CLARIFICATION, SYNTHETIC, TOPIOCQA, Track

from convsearch_agents.bench import bench
from convsearch_agents.classic import DEFAULT_MENU, FixedAgent
from convsearch_env import Driver
from convsearch_env.evaluation.runner import play
from convsearch_env.report import Comparison
from convsearch_env.report.tables import markdown_table

# MTRAG is omitted: `un` repeats conversations of `human`, which only `convsearch train` excludes.
TASKS = {"synthetic": SYNTHETIC, "topiocqa": TOPIOCQA, "clarification": CLARIFICATION}
# The number of training conversations on which the fixed choices are selected.
SELECTION_SIZE = 200
ALGORITHMS = {"PPO": PPO, "MaskablePPO": MaskablePPO}
ENVIRONMENTS = 32
HYPERPARAMETERS = {
    "n_steps": 32,
    "batch_size": 256,
    "n_epochs": 4,
    "learning_rate": 2e-3,
    "gae_lambda": 0.8,
    "ent_coef": 0.01,
}
METRICS = ("return", "nDCG@3", "F1", "action_accuracy", "searches", "invalid_rate")
# A title comes from an earlier search, so it cannot be the only one.
FOLLOW_UP = "top-title"
QUERIES = [choice.name for choice in DEFAULT_MENU.choices if choice.kind == "search"]
REPLIES = [name for name in DEFAULT_MENU.names if name not in QUERIES]
SINGLE, SEQUENCE = "best fixed choice", "best fixed sequence"


class Plan(NamedTuple):
    """The same queries and reply in every turn, with stand-ins for those that are masked."""

    queries: tuple[str, ...]
    reply: str

    @property
    def options(self) -> dict[str, Any]:
        names = [*self.queries, "question", self.reply, "sentence", "noanswer"]
        return {"choices": "+".join(names), "searches": len(self.queries)}

    @property
    def description(self) -> str:
        pairs = (f"{key}={value}" for key, value in self.options.items())
        return ",".join(["convsearch_agents.classic:FixedAgent", *pairs])


def best_plans(driver: Driver) -> dict[str, Plan]:
    """Prints the return of every fixed choice, and grows the best one a query at a time."""

    @cache
    def mean_return(plan: Plan) -> float:
        return fmean(result.total for result in play(FixedAgent(**plan.options), driver))

    rows = [(), *((query,) for query in QUERIES if query != FOLLOW_UP)]
    print_row("Return", *REPLIES)
    print_row("---", *["---:"] * len(REPLIES))
    for row in rows:
        print_row(*row or ["no search"], *(f"{mean_return(Plan(row, r)):.3f}" for r in REPLIES))
    single = sequence = max((Plan(row, r) for row in rows for r in REPLIES), key=mean_return)
    for _ in range(driver.rules.max_searches - len(single.queries)):
        longer = (
            Plan(queries, single.reply)
            for query in QUERIES
            if query not in sequence.queries
            for queries in ((query, *sequence.queries), (*sequence.queries, query))
        )
        sequence = max([sequence, *longer], key=mean_return)
    return {SINGLE: single, SEQUENCE: sequence}


def train(task: Track, algorithm: str, seed: int, steps: int, path: Path) -> None:
    arguments = task.train_arguments | {"episode": "turn"}
    envs = make_vec_env(f"ConvSearchMenu-{task.benchmark}-v0", ENVIRONMENTS, env_kwargs=arguments)
    # Environments take consecutive seeds, which two runs should not share.
    model = ALGORITHMS[algorithm](
        "MlpPolicy", envs, seed=seed * ENVIRONMENTS, device="cpu", **HYPERPARAMETERS
    )
    model.learn(steps).save(path)


def compare(task: Track, seeds: int, steps: int, folder: Path) -> None:
    selection_split = f"{task.train_split}[:{SELECTION_SIZE}]"
    print(f"\n{task.env_id} {selection_split}\n")
    plans = best_plans(task.make_driver(selection_split))
    print()
    for label, plan in plans.items():
        print(f"{label}: {' + '.join([*plan.queries, plan.reply])}")
    # Where more searches do not help, the two are one agent.
    labels = {plan.description: label for label, plan in reversed(plans.items())}
    baselines = [*labels.values(), "word-salad"]
    for algorithm in ALGORITHMS:
        for seed in range(seeds):
            path = folder / f"{task.benchmark}-{algorithm}-{seed}.zip"
            train(task, algorithm, seed, steps, path)
            labels[f"sb3,path={path}"] = f"{algorithm} {seed}"
    out = folder / task.benchmark
    agents = ["stopwords", "word-salad", *labels]
    bench(task.env_id, agents, task.evaluation_arguments, out, labels=labels)
    print(f"\n{task.env_id} {task.evaluation_split}")
    groups = {name: f"{name} *" for name in ALGORITHMS}
    print_comparison(Comparison.of([out], metrics=METRICS, groups=groups), baselines)


def print_comparison(comparison: Comparison, baselines: Sequence[str]) -> None:
    print(f"\n{markdown_table(comparison)}")
    print_row("Return", "each seed", *(f"minus {baseline}" for baseline in baselines))
    print_row("---", *["---:"] * (1 + len(baselines)))
    for name, members in comparison.entries:
        if name in ALGORITHMS:
            tests = (comparison.tests(baseline)[name]["return"] for baseline in baselines)
            print_row(
                name,
                ", ".join(f"{member.result.metrics['return']:.3f}" for member in members),
                *(f"{t.difference:+.3f} ({t.low:.3f}, {t.high:.3f}), p {t.p:.4f}" for t in tests),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, action="append", help="default: all")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=32_768)
    parser.add_argument("--out", type=Path, help="a new folder that keeps the models and reports")
    options = parser.parse_args()
    names = options.task or list(TASKS)
    for name in names:
        TASKS[name].build_indexes()
    # So that the figures do not depend on the number of cores.
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            compare(TASKS[name], options.seeds, options.steps, folder)


if __name__ == "__main__":
    main()
