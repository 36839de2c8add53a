"""The benchmarks' official metrics of a reply. Tokens differ from the rewards' outside ASCII."""

import re
import string
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from convsearch_env.data.benchmark import Benchmark
from convsearch_env.text import overlap_f1

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_CLITIC = re.compile(r"(?<=\w)(?:n['’]t|['’](?:s|m|d|ll|re|ve))\b")
_JOINER = re.compile(r"(?<=[^\W_])[-/](?=[^\W\d_])|(?<=\d)-(?=\d)")
_ROUGE_TOKEN = re.compile(r"[a-z0-9]+")
_BLEU_ORDERS = (1, 2, 3, 4)


def official_tokens(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _split_words(text: str) -> list[str]:
    """Stands in for the spaCy tokenizer that INSCIT's script runs first."""
    return official_tokens(_JOINER.sub(" ", _CLITIC.sub(r" \g<0>", text.lower())))


def answer_scores(
    benchmark: Benchmark, prediction: str, references: Sequence[str]
) -> tuple[float, float]:
    """F1 and EM of one reply."""
    tokenise = _split_words if benchmark.scoring == "split-words" else official_tokens
    combine = _leave_one_out if benchmark.scoring == "leave-one-out" else max
    predicted, expected = tokenise(prediction), [tokenise(text) for text in references]
    f1 = [1.0 if predicted == each else overlap_f1(predicted, each) for each in expected]
    return combine(f1), combine([float(predicted == each) for each in expected])


def _leave_one_out(scores: Sequence[float]) -> float:
    """The mean over the references of the best score among the others."""
    if len(scores) == 1:
        return scores[0]
    second, best = sorted(scores)[-2:]
    return ((len(scores) - 1) * best + second) / len(scores)


def rouge_l(prediction: str, reference: str) -> float:
    from rapidfuzz.distance import LCSseq

    first, second = (_ROUGE_TOKEN.findall(text.lower()) for text in (prediction, reference))
    common = LCSseq.similarity(first, second)
    return 2 * common / (len(first) + len(second)) if common else 0.0


def token_recall(prediction: str, reference: str) -> float:
    expected = Counter(official_tokens(reference))
    return (expected & Counter(official_tokens(prediction))).total() / max(1, expected.total())


def passage_f1(predicted: Collection[str], evidence: Sequence[Collection[str]]) -> float:
    """Against the best label. No prediction scores 0, even for a label without evidence."""
    return max((overlap_f1([*{*predicted}], [*{*each}]) for each in evidence), default=0.0)


def bleu_counts(prediction: str, references: Sequence[str]) -> dict[str, int]:
    """What a turn adds to the corpus's BLEU."""
    hypothesis, *expected = (" ".join(text.lower().split()) for text in (prediction, *references))
    found = _sacrebleu().sentence_score(hypothesis, expected)
    counts = {"bleu/length": found.sys_len, "bleu/reference_length": found.ref_len}
    for order, right, total in zip(_BLEU_ORDERS, found.counts, found.totals, strict=True):
        counts |= {f"bleu/right{order}": int(right), f"bleu/total{order}": int(total)}
    return counts


@cache
def _sacrebleu() -> Any:
    from sacrebleu.metrics.bleu import BLEU

    # The effective order changes no count. Without it, each sentence logs a warning.
    return BLEU(effective_order=True)


def bleu(sums: Mapping[str, Any]) -> Any:
    """sacreBLEU's default score as a fraction, for the many sums of a bootstrap at once."""
    right = np.array([sums[f"bleu/right{order}"] for order in _BLEU_ORDERS], float)
    total = np.array([sums[f"bleu/total{order}"] for order in _BLEU_ORDERS], float)
    smoothed = np.where(right > 0, right, 0.5 ** np.cumsum(right == 0, axis=0))
    brevity = np.minimum(0, 1 - sums["bleu/reference_length"] / np.maximum(sums["bleu/length"], 1))
    score = np.exp(brevity + np.log(smoothed / np.maximum(total, 1)).mean(axis=0))
    return score * (total.all(axis=0) & right.any(axis=0))
