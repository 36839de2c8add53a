"""Trains the compact policy with the defaults, and with each of the paper's ablations.

    python benchmarks/ablations.py

Run it again after an interruption: finished runs are kept, and an unfinished one resumes. Every
run is scored on the evaluation split under the full reward, whatever it was trained on.
"""

import argparse
import json
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import torch
from ablation_report import plot_curves, print_tables
from tracks import SYNTHETIC, TRACKS, Track

from convsearch_agents.compact.checkpoints import load_run
from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.compact.train import train
from convsearch_env import ConvSearchError, Reward, evaluate
from convsearch_env.evaluation.metrics import action_label
from convsearch_env.folders import write_atomically

TASKS = {"synthetic": SYNTHETIC, **TRACKS}
SHORT = {"steps": 200, "validate_every": 50}
# Each variant's reward, and its hyperparameters beside the defaults.
VARIANTS: dict[str, tuple[str | Reward, dict[str, Any]]] = {
    "default": ("convagent", {}),
    "full": ("convagent", SHORT),
    "no-ig": ("convagent-no-ig", SHORT),
    "no-mia": ("convagent-no-mia", SHORT),
    "outcome-only": (Reward.preset("convagent").with_terms(ig=None, mia=None), SHORT),
    "ppo": ("convagent", {**SHORT, "algorithm": "ppo"}),
}


def score(folder: Path, task: Track, reader: bool) -> dict[str, Any]:
    evaluation = evaluate(load_run(folder, reader=reader), task.env_id, **task.evaluation_arguments)
    results = [turn.result for turn in evaluation.turns]
    actions = [(each.turn.conversation_id, action_label(each), each.action) for each in results]
    return {"metrics": evaluation.metrics, "actions": actions}


def run(folder: Path, task_name: str, variant: str, seed: int, reader: bool) -> None:
    torch.set_num_threads(1)
    task, (reward, settings) = TASKS[task_name], VARIANTS[variant]
    environments = [(task.env_id, task.train_arguments | {"reward": reward})]
    started, resumed = time.perf_counter(), folder.exists()
    train(environments, folder, CompactConfig(seed=seed, **settings), resume=True)
    cost = {
        "seconds": None if resumed else time.perf_counter() - started,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    write_atomically(
        scores_file(folder, reader), json.dumps(score(folder, task, reader) | cost).encode()
    )


def scores_file(folder: Path, reader: bool) -> Path:
    return folder / ("test-with-reader.json" if reader else "test.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument(
        "--reader", action="store_true", help="also score topiocqa's default runs with the reader"
    )
    parsed = parser.parse_args()
    for task in parsed.tasks:
        TASKS[task].build_indexes()

    def folder(task: str, variant: str, seed: int) -> Path:
        return parsed.out / task / variant / f"seed-{seed}"

    seeds = range(parsed.seeds)
    runs = [
        (task, name, seed) for name in parsed.variants for task in parsed.tasks for seed in seeds
    ]
    stages = {False: runs}
    if parsed.reader:
        stages[True] = [each for each in runs if each[:2] == ("topiocqa", "default")]
    context = multiprocessing.get_context("spawn")
    for reader, stage in stages.items():
        left = [each for each in stage if not scores_file(folder(*each), reader).exists()]
        # A process per run, so that each pays for its own imports and has its own peak of memory.
        with ProcessPoolExecutor(parsed.jobs, context, max_tasks_per_child=1) as pool:
            futures = {pool.submit(run, folder(*each), *each, reader): each for each in left}
            try:
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    print(f"{done}/{len(left)} {folder(*futures[future])}", flush=True)
            except ConvSearchError as error:
                raise SystemExit(str(error)) from None
            finally:
                pool.shutdown(cancel_futures=True)

    folders = {
        task: {name: [folder(task, name, seed) for seed in seeds] for name in parsed.variants}
        for task in parsed.tasks
    }
    print_tables(folders, TASKS)
    plot_curves(folders, TASKS, parsed.out / "curves.png")


if __name__ == "__main__":
    main()
