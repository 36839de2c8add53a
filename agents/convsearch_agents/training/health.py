"""Detects a run without a learning signal, from its logged metrics. It needs no torch."""

from collections.abc import Mapping, Sequence
from typing import Any

from convsearch_env import ConvSearchError

MAX_INITIAL_INVALID_STEPS = 10
_INVALID_ACTIONS_REASON = (
    "every action was invalid and the rollouts had equal rewards, so there was no learning signal. "
    "Use a warm start: `convsearch train sft --teacher last-exchange --out WARM_RUN`, then "
    "--model WARM_RUN with a new --out. If forfeit_rate is high, raise --action-tokens."
)

type _Metrics = Mapping[str, Any]


class NoLearningSignalError(ConvSearchError, RuntimeError):
    """The policy produces no valid action, so RL cannot improve it."""


def check_initial_steps(rows: Sequence[_Metrics]) -> None:
    """`rows` are the log's first `MAX_INITIAL_INVALID_STEPS` training steps, and step 0."""
    steps = _select_training_steps(rows)
    if len(steps) == MAX_INITIAL_INVALID_STEPS and all(map(_has_only_invalid_actions, steps)):
        raise NoLearningSignalError(
            f"Training stopped: in the first {len(steps)} steps {_INVALID_ACTIONS_REASON}"
        )


def describe_missing_updates(rows: Sequence[_Metrics]) -> str | None:
    """Why the policy learned from none of the logged steps, or None if it learned from one."""
    if not (steps := _select_training_steps(rows)):
        return None
    if all(map(_has_only_invalid_actions, steps)):
        reason = _INVALID_ACTIONS_REASON
    elif any(row.get("gradient_norm", 1) for row in steps):
        return None
    elif all(row.get("equal_groups") == 1 for row in steps):
        reason = "every group had equal rewards. Use a warm start or a denser reward."
    else:
        reason = "every gradient was zero or not finite. See gradient_norm in metrics.jsonl."
    return f"The run made no update from rewards or labels: {reason}"


def _select_training_steps(rows: Sequence[_Metrics]) -> list[_Metrics]:
    return [row for row in rows if row["step"] > 0]


def _has_only_invalid_actions(row: _Metrics) -> bool:
    # PPO has no groups, so its rewards are compared across the batch.
    has_equal_rewards = row.get("equal_groups") == 1 or row.get("return_std") == 0
    return has_equal_rewards and row.get("invalid_rate") == 1
