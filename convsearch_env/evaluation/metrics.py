"""Scores of single turns, and the metrics of many."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from msgspec import Struct

from convsearch_env.actions import INVALID
from convsearch_env.data.benchmark import Benchmark
from convsearch_env.evaluation import answers
from convsearch_env.evaluation.ranking import Ranking
from convsearch_env.model_calls import ModelCall, count_fallbacks
from convsearch_env.state import TurnResult

_AGAINST_A_REFERENCE = {"ROUGE-L": answers.rouge_l, "token_recall": answers.token_recall}


class ScoredTurn(Struct, frozen=True):
    """A finished turn with its metrics. Ranking metrics are there only with gold passages.

    Attributes:
        scores: Its value of each metric that is a mean over turns.
        counts: What it adds to the sums from which the other metrics come.
        ranking: The ids that the ranking metrics judge.
        model_calls: The calls of a pipeline's and a simulated user's models, and an agent's failed.
    """

    result: TurnResult
    scores: dict[str, float]
    counts: dict[str, int]
    ranking: tuple[str, ...]
    model_calls: tuple[ModelCall, ...] = ()


def score_turn(
    benchmark: Benchmark,
    result: TurnResult,
    ranking: Ranking,
    model_calls: Sequence[ModelCall] = (),
) -> ScoredTurn:
    turn, steps = result.turn, result.state.steps
    scores = _reply_scores(benchmark, result) | ranking.scores
    counts = {"steps": len(steps), "invalid": sum(step.kind == INVALID for step in steps)}
    if not turn.is_small_talk:
        label = action_label(result)
        scores["action_accuracy"] = float(result.action == label)
        counts |= {f"label/{label}": 1, f"taken/{result.action or ''}": 1}
        counts[f"right/{label}"] = int(result.action == label)
    if "BLEU" in benchmark.reply_metrics:
        counts |= answers.bleu_counts(result.prediction, turn.references)
    scores["return"] = result.total
    scores |= {f"return_{name}": value for name, value in result.rewards}
    scores["searches"] = float(len(result.state.searches))
    counts |= count_fallbacks(model_calls)
    return ScoredTurn(result, scores, counts, ranking.ids, tuple(model_calls))


def _reply_scores(benchmark: Benchmark, result: TurnResult) -> dict[str, float]:
    prediction, turn, (f1, exact) = result.prediction, result.turn, (0.0, 0.0)
    if result.action is not None:
        f1, exact = answers.answer_scores(benchmark, prediction, turn.references)
    scores = {"F1": f1, "EM": exact}
    for name, score in _AGAINST_A_REFERENCE.items():
        if name in benchmark.reply_metrics:
            scores[name] = max(score(prediction, reference) for reference in turn.references)
    if "passage_F1" in benchmark.reply_metrics:
        shown = [hit.id for search in result.state.searches[-1:] for hit in search.hits]
        scores["passage_F1"] = answers.passage_f1(shown, turn.evidence)
    return scores


def action_label(result: TurnResult) -> str:
    """The agent's action if it is right, else the first right one."""
    right = result.turn.actions
    return result.action if result.action and result.action in right else right[0]


def summarise(turns: Sequence[ScoredTurn]) -> dict[str, float]:
    """Each metric's mean over the turns that have it, and the metrics that are no such means."""
    names = dict.fromkeys(name for turn in turns for name in turn.scores)
    metrics = {name: fmean(t.scores[name] for t in turns if name in t.scores) for name in names}
    sums = Counter[str]()
    for turn in turns:
        sums.update(turn.counts)
    return metrics | {name: float(value) for name, value in counted_metrics(sums).items()}


def counted_metrics(sums: Mapping[str, Any], undefined: float = 0.0) -> dict[str, Any]:
    """From the sums of turns' `counts`, which may be arrays with one sum per resample.

    Macro-F1 is over the actions that occur as labels. A precision or recall of no turns is
    `undefined`.
    """
    metrics = {"invalid_rate": _share(sums["invalid"], sums["steps"])}
    if "model_calls" in sums:
        metrics["fallback_rate"] = _share(sums["fallbacks"], sums["model_calls"], undefined)
    if "bleu/length" in sums:
        metrics["BLEU"] = answers.bleu(sums)
    actions = sorted(key.removeprefix("label/") for key in sums if key.startswith("label/"))
    f1, present, by_action = 0, 0, {}
    for action in actions:
        right, labelled = sums[f"right/{action}"], sums[f"label/{action}"]
        taken = sums.get(f"taken/{action}", 0)
        f1, present = f1 + _share(2 * right, taken + labelled), present + (labelled > 0)
        by_action[f"{action}_precision"] = _share(right, taken, undefined)
        by_action[f"{action}_recall"] = _share(right, labelled, undefined)
    if actions:
        metrics["action_macro_F1"] = _share(f1, present)
    return metrics | by_action


def _share(part: Any, whole: Any, undefined: float = 0.0) -> Any:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), undefined)
