"""Learning curves as points and as pictures."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from convsearch_agents.training.runs import Row
from convsearch_env.evaluation.results import Curves
from convsearch_env.folders import write_atomically

HELD_OUT = {"nDCG@3": "nDCG@3", "F1": "F1", "action_macro_F1": "action macro-F1"}
_CURVE_POINTS = 60


def series(rows: Sequence[Row], key: str) -> tuple[list[int], list[float]]:
    having = [row for row in rows if row.get(key) is not None]
    return [row["step"] for row in having], [row[key] for row in having]


def curves_of(rows: Sequence[Row]) -> Curves:
    """The sampled and the held-out figures. Of many steps, neighbours are averaged."""
    curves = {}
    for key in ("return", *(f"validation/{name}" for name in ("return", *HELD_OUT))):
        points = np.column_stack(series(rows, key))
        if len(points):
            parts = np.array_split(points, min(len(points), _CURVE_POINTS))
            curves[key] = [(int(part[-1, 0]), round(float(part[:, 1].mean()), 4)) for part in parts]
    return curves


def plot_run(rows: Sequence[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    returns, metrics = figure.subplots(1, 2)
    steps, values = series(rows, "return")
    window = max(1, len(values) // 20)
    smooth = np.convolve(values, np.ones(window) / window, "valid")
    returns.plot(steps[window - 1 :], smooth, label="training, sampled")
    returns.plot(*series(rows, "validation/return"), "o-", label="held out")
    for key, label in HELD_OUT.items():
        if f"validation/{key}" in rows[-1]:
            metrics.plot(*series(rows, f"validation/{key}"), "o-", label=label)
    for axes, title in ((returns, "Return per turn"), (metrics, "Held-out conversations")):
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
        axes.legend()
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    write_atomically(path, picture.getvalue())
