"""The tables and curves of `ablations.py`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from reporting import COLUMNS, cells, print_header, print_row, resampled_weights
from tracks import Track

from convsearch_agents import LastExchangeAgent, OracleAgent, QuestionAgent
from convsearch_agents.baselines import WordSaladAgent
from convsearch_agents.gold import GoldRewriteAgent, has_rewrites
from convsearch_agents.training.plots import save_figure, series
from convsearch_agents.training.runs import RunFolder
from convsearch_env import Driver
from convsearch_env.evaluation import evaluate_on

# The folder of each seed's run, by task and variant.
Folders = Mapping[str, Mapping[str, Sequence[Path]]]


def print_tables(folders: Folders, tracks: Mapping[str, Track]) -> None:
    """Markdown, with the mean and the standard deviation over the seeds."""
    for task, variants in folders.items():
        track = tracks[task]
        driver = track.make_driver(track.evaluation_split)
        sizes = f"{len(driver.data.turns):,} turns, {len(driver.retriever):,} passages"
        print(f"\n{task}: {track.env_id} {driver.data.name}, {sizes}\n")
        print_header("seconds", "peak MB")
        for name, agent in _baselines(driver).items():
            print_row(name, *cells([evaluate_on(agent, driver).metrics]), "", "")
        for variant, runs in variants.items():
            scores = _read(runs, "test.json")
            seconds = [each["seconds"] for each in scores if each["seconds"]]
            cost = f"{fmean(seconds):.0f} (at most {max(seconds):.0f})" if seconds else ""
            memory = f"{max(each['megabytes'] for each in scores):.0f}"
            print_row(variant, *cells([each["metrics"] for each in scores]), cost, memory)
            if read := [each["metrics"] for each in _read(runs, "test-with-reader.json")]:
                print_row(f"{variant} with the reader", *cells(read), "", "")
        if "default" in variants:
            low, high = _macro_f1_interval(_read(variants["default"], "test.json"))
            print(f"\nAction macro-F1 of default, 95% over conversations: {low:.3f} to {high:.3f}")
        print(*evaluate_on(QuestionAgent(), driver).notes, sep="\n")


def _baselines(driver: Driver) -> dict[str, Any]:
    turns = driver.data.turns
    rewrite = {"gold-rewrite (gold)": GoldRewriteAgent(turns)} if has_rewrites(turns) else {}
    plain = {
        "question": QuestionAgent(),
        "last-exchange": LastExchangeAgent(),
        "word-salad": WordSaladAgent(),
    }
    return {**plain, **rewrite, "oracle (gold)": OracleAgent(turns)}


def _read(runs: Sequence[Path], name: str) -> list[dict[str, Any]]:
    return [json.loads((run / name).read_text()) for run in runs if (run / name).exists()]


def _macro_f1_interval(seeds: Sequence[Mapping[str, Any]]) -> tuple[float, float]:
    """A bootstrap over conversations of the seeds' mean."""
    names, labels, taken = np.array([seed["actions"] for seed in seeds], str).transpose(2, 0, 1)
    weights = resampled_weights(names[0])
    scores = []
    for action in np.unique(labels):
        right = weights @ ((labels == action) & (taken == action)).T
        either = weights @ (labels == action).T + weights @ (taken == action).T
        scores.append(2 * right / np.maximum(either, 1))
    low, high = np.percentile(np.mean(scores, axis=(0, 2)), [2.5, 97.5])
    return float(low), float(high)


def _evaluate_word_salad(track: Track, run_directory: Path) -> Mapping[str, float]:
    """Its metrics on the validation conversations of the run in `run_directory`."""
    (environment,) = RunFolder(run_directory).settings().environments
    return evaluate_on(WordSaladAgent(), track.make_driver(environment["validation"]))


def plot_curves(folders: Folders, tracks: Mapping[str, Track], path: Path) -> None:
    """The ablations' validation curves: the seeds' mean, in a band of one standard deviation."""
    shown = list(COLUMNS.items())[:3]
    figure = Figure(figsize=(10, 2.7 * len(folders)), layout="constrained")
    grid = figure.subplots(len(folders), len(shown), squeeze=False)
    for row, (task, variants) in zip(grid, folders.items(), strict=True):
        logs = {name: [RunFolder(run).rows() for run in runs] for name, runs in variants.items()}
        if len(logs) > 1:
            logs.pop("default", None)
        floor_metrics = _evaluate_word_salad(tracks[task], next(iter(variants.values()))[0])
        for axes, (title, (key, scale, _)) in zip(row, shown, strict=True):
            for variant, seeds in logs.items():
                curves = np.array([series(rows, f"validation/{key}") for rows in seeds])
                steps, values = curves[0, 0], curves[:, 1] * scale
                mean, spread = values.mean(axis=0), values.std(axis=0, ddof=len(values) > 1)
                axes.plot(steps, mean, label=variant)
                axes.fill_between(steps, mean - spread, mean + spread, alpha=0.15)
            axes.axhline(floor_metrics[key] * scale, color="gray", ls="--", label="word-salad")
            axes.set(title=f"{task}: {title}", xlabel="step")
            axes.grid(alpha=0.3)
    grid[0, 0].legend(fontsize="small")
    save_figure(figure, path)
    print(f"\nCurves: {path}")
