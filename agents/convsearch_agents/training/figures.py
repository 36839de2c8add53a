"""The episode metrics that every trainer and adapter logs. It needs no torch."""

from collections.abc import Sequence
from statistics import fmean

from convsearch_env import TurnResult
from convsearch_env.actions import INVALID


def compute_turn_metrics(result: TurnResult) -> dict[str, float]:
    """The metrics that are averaged over turns. `searches` includes a clarification's retrieval."""
    return {
        "return": result.total,
        **{f"return_{name}": value for name, value in result.rewards},
        "searches": len(result.state.searches),
        "clarify_rate": float(result.action == "clarify"),
        "noanswer_rate": float(result.action == "noanswer"),
    }


def episode_figures(results: Sequence[TurnResult]) -> dict[str, float]:
    turn_metrics = [compute_turn_metrics(result) for result in results]
    names = dict.fromkeys(name for metrics in turn_metrics for name in metrics)
    steps = [step for result in results for step in result.state.steps]
    means = {name: fmean([metrics.get(name, 0.0) for metrics in turn_metrics]) for name in names}
    return means | {"invalid_rate": fmean(step.kind == INVALID for step in steps)}
