"""Reads benchmark runs, checks that they can be paired, and gathers each agent's seeds."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from convsearch_env.errors import DataError, OptionError
from convsearch_env.evaluation.results import (
    AgentResult,
    Results,
    TurnRecord,
    read_results,
    read_turns,
)
from convsearch_env.evaluation.table import format_marks, title_of

# The digests vouch for most of these, and the rest change no score or only by chance.
_NO_OTHER_SYSTEM = (
    *("env_id", "benchmark", "split", "domain", "data_dir", "dataset", "corpus", "distractors"),
    *("data_digest", "corpus_digest", "seed", "batch_size", "version"),
)


class Run(NamedTuple):
    folder: Path
    results: Results


class Member(NamedTuple):
    """An agent in one run."""

    run: Run
    result: AgentResult
    turns: list[TurnRecord]


class Entry(NamedTuple):
    """A row of a report: an agent, with one member per seed."""

    name: str
    members: list[Member]

    @property
    def uses_gold(self) -> bool:
        return any(member.result.uses_gold for member in self.members)

    @property
    def train_overlap(self) -> int:
        return max(member.result.train_overlap for member in self.members)

    @property
    def marks(self) -> str:
        return format_marks([member.result for member in self.members])


def read_runs(folders: Sequence[Path]) -> list[Run]:
    if not folders:
        raise OptionError("There is no run to report on. Name one or more.")
    if len({folder.resolve() for folder in folders}) < len(folders):
        raise OptionError("A run is named twice, and would count as two seeds. Remove one.")
    runs = [Run(folder, read_results(folder)) for folder in folders]
    for place, run in enumerate(runs):
        if not run.results.agents:
            raise DataError(f"No agent has finished in {run.folder}. Go on with `bench --resume`.")
        for earlier in runs[:place]:
            if what := _difference(earlier.results, run.results):
                raise DataError(
                    f"{earlier.folder} ({title_of(earlier.results)}) and {run.folder} "
                    f"({title_of(run.results)}) differ in their {what}, so their turns cannot be "
                    "paired. Report them apart, or score the agents on the same data and corpus."
                )
    return runs


def _difference(first: Results, second: Results) -> str | None:
    if any(first.settings[key] != second.settings[key] for key in ("benchmark", "data_digest")):
        return "data"
    sizes = first.corpus_size, second.corpus_size
    digests = first.settings["corpus_digest"], second.settings["corpus_digest"]
    return (
        "corpus"
        if any(None not in each and len({*each}) > 1 for each in (sizes, digests))
        else None
    )


def entries_of(runs: Sequence[Run], groups: Mapping[str, str]) -> list[Entry]:
    """Agents of one name or group are seeds of one entry, unless their environments differ."""
    members = [
        Member(run, result, turns)
        for run in runs
        for result, turns in zip(run.results.agents, read_turns(*run), strict=True)
    ]
    row_of = _row_names(list(dict.fromkeys(each.result.name for each in members)), groups)
    found: dict[str, list[Member]] = {}
    for member in members:
        seeds = found.setdefault(row_of[member.result.name], [])
        if not any(_is_repeat(member, each) for each in seeds):
            seeds.append(member)
    entries: dict[str, list[Member]] = {}
    for name, members in found.items():
        for member, own in zip(members, _own_settings(members), strict=True):
            entries.setdefault(f"{name} ({own})" if own else name, []).append(member)
    return [Entry(*each) for each in entries.items()]


def _row_names(agents: Sequence[str], groups: Mapping[str, str]) -> dict[str, str]:
    rows = {agent: agent for agent in agents}
    for name, pattern in groups.items():
        if not (matches := [agent for agent in agents if fnmatchcase(agent, pattern)]):
            raise OptionError(f"No agent matches {pattern!r}. The agents are: {', '.join(agents)}.")
        if name in agents and name not in matches:
            raise OptionError(f"The group {name!r} has the name of another agent. Rename it.")
        rows |= dict.fromkeys(matches, name)
    return rows


def _is_repeat(first: Member, second: Member) -> bool:
    """A baseline that several folders share is one run, and no evidence about seeds."""
    settings = [each.run.results.settings for each in (first, second)]
    return (
        (first.result.name, first.result.metrics) == (second.result.name, second.result.metrics)
        and settings[0]["seed"] == settings[1]["seed"]
        and not differing_keys(settings)
    )


def _own_settings(members: Sequence[Member]) -> list[str]:
    settings = [member.run.results.settings for member in members]
    keys = differing_keys(settings)
    return [", ".join(f"{key}={_brief(key, each, settings)}" for key in keys) for each in settings]


def _brief(key: str, own: Mapping[str, Any], settings: Sequence[Mapping[str, Any]]) -> str:
    """Prompts are too long for a name, so they are numbered."""
    if key != "prompt":
        return str(own.get(key))
    return str(list(dict.fromkeys(each[key] for each in settings)).index(own[key]) + 1)


def differing_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each if key not in _NO_OTHER_SYSTEM)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
