"""The Markdown tables and the bootstrap that the scripts share."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray

from convsearch_env.report.statistics import resamples

# Each column's metric, scale and decimals.
COLUMNS = {
    "nDCG@3": ("nDCG@3", 100, 1),
    "F1": ("F1", 100, 1),
    "action macro-F1": ("action_macro_F1", 100, 1),
    "return": ("return", 1, 3),
    "searches": ("searches", 1, 2),
}


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*more_columns: str) -> None:
    print_row("agent", *COLUMNS, *more_columns)
    print_row("---", *["---:"] * (len(COLUMNS) + len(more_columns)))


def cells(seeds: Sequence[Mapping[str, float]]) -> list[str]:
    """The mean and the standard deviation over the seeds."""
    texts = []
    for key, scale, decimals in COLUMNS.values():
        values = [metrics[key] * scale for metrics in seeds]
        spread = f" ± {stdev(values):.{decimals}f}" if len(values) > 1 else ""
        texts.append(f"{fmean(values):.{decimals}f}{spread}")
    return texts


def resampled_weights(conversation_of_turn: Sequence[str]) -> NDArray[np.int64]:
    """How often each turn is drawn in each resample. Whole conversations are drawn."""
    conversations, of_turn = np.unique(conversation_of_turn, return_inverse=True)
    return np.concatenate(list(resamples(len(conversations))))[:, of_turn]
