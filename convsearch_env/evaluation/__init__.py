"""The agent protocol, the runner, metrics and results."""

from convsearch_env.evaluation.runner import (
    Agent,
    Evaluation,
    evaluate,
    evaluate_on,
    evaluation_driver,
    play,
)

__all__ = ["Agent", "Evaluation", "evaluate", "evaluate_on", "evaluation_driver", "play"]
