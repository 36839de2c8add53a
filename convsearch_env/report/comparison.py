"""Agents side by side: each metric with its interval, and paired tests against a baseline."""

from collections.abc import Mapping, Sequence
from math import inf
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from convsearch_env.errors import not_one_of
from convsearch_env.evaluation.table import agent_notes, title_of
from convsearch_env.report.entries import Entry, Run, differing_keys, entries_of, read_runs
from convsearch_env.report.statistics import RESAMPLES, Array, Resampling, holm, interval

SIGNIFICANCE = 0.05
_ENOUGH_CONVERSATIONS = 30
_HEADLINE = (
    *("F1", "BLEU", "passage_F1", "ROUGE-L", "nDCG@3", "nDCG@5", "nDCG@10", "R@10", "R@100"),
    *("action_macro_F1", "return", "fallback_rate"),
)


class Estimate(NamedTuple):
    """The mean over an agent's runs, its 95% interval, and the runs' standard deviation."""

    mean: float
    low: float | None
    high: float | None
    spread: float | None


class Test(NamedTuple):
    """An agent less the baseline. `p_holm` is adjusted for all agents tested on that metric."""

    difference: float
    low: float | None
    high: float | None
    p: float
    p_holm: float


class Comparison:
    """Make one with `of`.

    Attributes:
        metrics: Every metric that can be compared.
        asked, shown: Those that the user chose, and those that tables show.
        estimates: By agent and metric. A metric that an agent lacks is left out.
    """

    def __init__(
        self, runs: list[Run], entries: list[Entry], baseline: str | None, shown: Sequence[str]
    ) -> None:
        self.runs, self.entries, self.baseline = runs, entries, baseline
        self.title = title_of(runs[0].results)
        self.names = [entry.name for entry in entries]
        if baseline is not None and baseline not in self.names:
            raise not_one_of("baseline", baseline, self.names)
        self._differing = differing_keys([run.results.settings for run in runs])
        found = (key for each in entries for one in each.members for key in one.result.metrics)
        self.metrics = [
            key
            for key in dict.fromkeys(found)
            if not (key.startswith("return") and "reward" in self._differing)
        ]
        for key in shown:
            if key not in self.metrics:
                raise not_one_of("metric", key, self.metrics)
        self.asked = list(dict.fromkeys(shown))
        self.shown = self.asked or [key for key in _HEADLINE if key in self.metrics]
        self._resampling = Resampling([[one.turns for one in each.members] for each in entries])
        self.estimates = {name: self._estimates(place) for place, name in enumerate(self.names)}

    @classmethod
    def of(
        cls,
        folders: Sequence[str | PathLike[str]],
        *,
        baseline: str | None = None,
        metrics: Sequence[str] = (),
        groups: Mapping[str, str] | None = None,
    ) -> Comparison:
        """Compares the agents of these `convsearch bench` folders.

        Args:
            baseline: The agent that tables test the others against.
            metrics: Those to show, in place of the usual ones.
            groups: Names for agents that are seeds of one system, each with a pattern for them.
        """
        listed = [folders] if isinstance(folders, str | PathLike) else folders
        runs = read_runs([Path(folder).expanduser() for folder in listed])
        return cls(runs, entries_of(runs, groups or {}), baseline, metrics)

    def _estimates(self, place: int) -> dict[str, Estimate]:
        runs, estimates = [each.result.metrics for each in self.entries[place].members], {}
        for key in self.metrics:
            if all(key in metrics for metrics in runs):
                values = [metrics[key] for metrics in runs]
                draws = self._resampling.resampled[place][key]
                low, high = self._interval(draws.clip(*_range_of(key)))
                spread = stdev(values) if len(values) > 1 else None
                estimates[key] = Estimate(fmean(values), low, high, spread)
        return estimates

    def _interval(self, values: Array) -> tuple[float, float] | tuple[None, None]:
        return interval(values) if self._resampling.conversations > 1 else (None, None)

    def tests(self, baseline: str | None = None) -> dict[str, dict[str, Test]]:
        """By agent and metric, against `baseline` or else the comparison's own."""
        tests: dict[str, dict[str, Test]] = {name: {} for name in self.names}
        if (baseline := self.baseline if baseline is None else baseline) is None:
            return tests
        if baseline not in self.names:
            raise not_one_of("baseline", baseline, self.names)
        base, resampled = self.names.index(baseline), self._resampling.resampled
        for key, reference in self.estimates[baseline].items():
            others = {
                name: place
                for place, name in enumerate(self.names)
                if place != base and key in self.estimates[name]
            }
            found = [self._resampling.p_values(base, place)[key] for place in others.values()]
            for (name, place), p, adjusted in zip(others.items(), found, holm(found), strict=True):
                low, high = self._interval(resampled[place][key] - resampled[base][key])
                difference = self.estimates[name][key].mean - reference.mean
                tests[name][key] = Test(difference, low, high, p, adjusted)
        return tests

    @property
    def caveats(self) -> list[str]:
        """What limits the figures."""
        results = [run.results for run in self.runs]
        notes = list(dict.fromkeys(note for each in results for note in each.notes))
        notes += agent_notes([agent for each in results for agent in each.agents])
        if self._differing:
            notes.append(f"The runs' environments differ in: {', '.join(self._differing)}.")
        if "reward" in self._differing:
            notes.append("Returns under different rewards are left out.")
        if len(results) > 1 and any(each.settings["corpus_digest"] is None for each in results):
            notes.append("A retriever does not show its passages, so the corpora may differ.")
        return notes

    @property
    def method(self) -> str:
        count = self._resampling.conversations
        said = ["Scores are percentages, but for returns and searches."]
        if count > 1:
            said.append(
                f"95% intervals from {RESAMPLES:,} resamples of the {count:,} conversations."
            )
        if 1 < count < _ENOUGH_CONVERSATIONS:
            said.append("With so few they are too narrow.")
        if any(len(entry.members) > 1 for entry in self.entries):
            said.append(
                "± is the standard deviation over an agent's runs, "
                "which its intervals and tests allow for."
            )
        return " ".join(said)


def scale_of(metric: str) -> tuple[int, int]:
    """The factor and the decimals with which a metric is shown."""
    if metric.startswith("return"):
        return 1, 3
    return (1, 2) if metric == "searches" else (100, 1)


def _range_of(metric: str) -> tuple[float, float]:
    if metric.startswith("return"):
        return -inf, inf
    return 0, inf if metric == "searches" else 1


def label_of(metric: str) -> str:
    return metric.replace("macro_", "macro-").replace("_", " ")
