"""Intervals and paired tests. The unit is the conversation, since its turns are not independent.

Every metric is a function of sums over conversations, so a resample is one matrix product.
An agent's seeds are a sample too, so each draw also gets an error of the mean over its runs.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from convsearch_env.evaluation.metrics import counted_metrics
from convsearch_env.evaluation.results import TurnRecord

Array = NDArray[np.float64]
RESAMPLES, PERMUTATIONS = 2000, 10_000
_ROWS_AT_ONCE = 250
_ROUNDING = 1e-12


def resamples(conversations: int) -> Iterator[NDArray[np.int64]]:
    """How often each resample draws each conversation, in blocks of rows."""
    generator, chances = np.random.default_rng(0), np.full(conversations, 1 / conversations)
    for _ in range(RESAMPLES // _ROWS_AT_ONCE):
        yield generator.multinomial(conversations, chances, _ROWS_AT_ONCE)


def _swaps(conversations: int) -> Iterator[NDArray[np.bool_]]:
    generator = np.random.default_rng(1)
    for _ in range(PERMUTATIONS // _ROWS_AT_ONCE):
        yield generator.integers(2, size=(_ROWS_AT_ONCE, conversations), dtype=np.bool_)


def interval(values: Array) -> tuple[float, float] | tuple[None, None]:
    """The middle 95% of the resamples that have the metric."""
    if np.isnan(values).all():
        return None, None
    low, high = np.nanquantile(values, [0.025, 0.975])
    return float(low), float(high)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted for testing all of them.

    >>> holm([0.04, 0.01, 0.03])
    [0.06, 0.03, 0.06]
    """
    order = np.argsort(p_values)
    rising = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in rising[np.argsort(order)]]


class _Sums(NamedTuple):
    total: Array
    swapped: Array


class Resampling:
    """The same resamples for several agents, each with one or more runs on the same turns."""

    def __init__(self, agents: Sequence[Sequence[Sequence[TurnRecord]]]) -> None:
        turns = [turn for runs in agents for run in runs for turn in run]
        self._scores = list(dict.fromkeys(name for turn in turns for name in turn.scores))
        self._counts = list(dict.fromkeys(name for turn in turns for name in turn.counts))
        names, self._rows = np.unique(
            [t.conversation_id for t in agents[0][0]], return_inverse=True
        )
        self.conversations = len(names)
        self._tallies = [np.stack([self._tally(run) for run in runs]) for runs in agents]
        self._p_values: dict[tuple[int, int], dict[str, float]] = {}

    def _tally(self, turns: Sequence[TurnRecord]) -> Array:
        """By conversation: each score's sum, the turns that have it, and each count's sum."""
        scores = np.array([[t.scores.get(name, np.nan) for name in self._scores] for t in turns])
        counts = np.array([[t.counts.get(name, 0) for name in self._counts] for t in turns])
        by_turn = np.hstack([np.nan_to_num(scores), ~np.isnan(scores), counts])
        tally = np.zeros((self.conversations, by_turn.shape[1]))
        np.add.at(tally, self._rows, by_turn)
        return tally

    def _metrics(self, sums: Array, undefined: float = 0.0) -> dict[str, Array]:
        size = len(self._scores)
        scores, having, counts = np.split(np.moveaxis(sums, -1, 0), [size, 2 * size])
        means = scores / np.where(having > 0, having, np.nan)
        counted = counted_metrics(dict(zip(self._counts, counts, strict=True)), undefined)
        return dict(zip(self._scores, means, strict=True)) | counted

    @cached_property
    def resampled(self) -> list[dict[str, Array]]:
        """Each agent's metrics in each resample of conversations and draw of seeds."""
        blocks = [
            [weights @ tally for tally in self._tallies]
            for weights in (each.astype(float) for each in resamples(self.conversations))
        ]
        by_run = [
            self._metrics(np.concatenate(each, axis=1), np.nan)
            for each in zip(*blocks, strict=True)
        ]
        return [
            {name: values.mean(axis=0) + errors[name][:RESAMPLES] for name, values in each.items()}
            for each, errors in zip(by_run, self._seed_errors, strict=True)
        ]

    @cached_property
    def _by_run(self) -> list[dict[str, Array]]:
        return [self._metrics(tally.sum(axis=1)) for tally in self._tallies]

    @cached_property
    def _seed_errors(self) -> list[dict[str, Array]]:
        """How far each agent's mean may lie from that of all seeds, in each draw.

        Student's t, since resampling a few seeds would find too many differences.
        """
        generator, errors = np.random.default_rng(2), []
        for tally, by_run in zip(self._tallies, self._by_run, strict=True):
            freedom = len(tally) - 1
            draws = np.zeros(PERMUTATIONS)
            if freedom:
                draws = generator.standard_t(freedom, PERMUTATIONS) / np.sqrt(freedom)
            errors.append({name: draws * values.std() for name, values in by_run.items()})
        return errors

    @cached_property
    def _sums(self) -> list[_Sums]:
        means = [tally.mean(axis=0) for tally in self._tallies]
        blocks = [
            [swaps @ mean for mean in means]
            for swaps in (each.astype(float) for each in _swaps(self.conversations))
        ]
        return [
            _Sums(mean.sum(axis=0), np.concatenate(each))
            for mean, each in zip(means, zip(*blocks, strict=True), strict=True)
        ]

    def p_values(self, first: int, second: int) -> dict[str, float]:
        """Two-sided: how often swapped conversations and other seeds give such a gap."""
        pair = min(first, second), max(first, second)
        if pair not in self._p_values:
            one, other = (self._sums[each] for each in pair)
            moved = other.swapped - one.swapped
            ours, theirs = self._metrics(one.total + moved), self._metrics(other.total - moved)
            our_errors, their_errors = (self._seed_errors[each] for each in pair)
            our_runs, their_runs = (self._by_run[each] for each in pair)
            self._p_values[pair] = found = {}
            for name in ours:
                # As the table shows it. For macro-F1, the runs' pooled counts give another gap.
                observed = abs(our_runs[name].mean() - their_runs[name].mean())
                gaps = np.abs(ours[name] - theirs[name] + our_errors[name] - their_errors[name])
                found[name] = float(1 + np.sum(gaps >= observed - _ROUNDING)) / (1 + len(gaps))
        return self._p_values[pair]
