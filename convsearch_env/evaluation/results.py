"""The files of a benchmark run, as records, and reading them."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from math import isclose
from pathlib import Path
from typing import Any, cast

from msgspec import Struct, ValidationError, convert

from convsearch_env.data.files import read_json, read_records
from convsearch_env.errors import DataError, MissingDataError
from convsearch_env.evaluation.metrics import ScoredTurn, summarise
from convsearch_env.model_calls import ModelCall
from convsearch_env.records import Exchange, Passage

# Raise it with any change to these files, an unfinished run's included, but an optional key.
FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
TURNS_FILE = "turns.jsonl"
CONTEXT_FILE = "context.jsonl"
REPORT_FILE = "report.html"
TREC_FOLDER = "trec"

# The steps and values of each figure in a training run's log.
Curves = dict[str, list[tuple[int, float]]]


class AgentResult(Struct, frozen=True, omit_defaults=True):
    """An agent's row. `judged_turns` have gold passages, and `absent` explains missing metrics.

    `source` is a digest of how the agent was named, and of the training runs that it comes from.
    `train_overlap` is the number of scored conversations that those runs trained on.
    `model_digests` identify the files of local models, by the option that names each.
    `prompt` is the instructions that the agent was shown, if they are not the environment's.
    """

    name: str
    turns: int
    judged_turns: int
    uses_gold: bool
    metrics: dict[str, float]
    absent: dict[str, str]
    trec_run: str
    source: str
    curves: Curves = {}
    train_overlap: int = 0
    model_digests: dict[str, str] = {}
    prompt: str | None = None
    notes: list[str] = []


class _Versioned(Struct, frozen=True):
    format_version: int


class Results(_Versioned, frozen=True):
    """The contents of `results.json`. `notes` say what the figures can be compared with."""

    settings: dict[str, Any]
    corpus_size: int | None
    skipped_turns: int
    notes: list[str]
    agents: list[AgentResult]


class _ResumeSettings(Struct):
    """The settings that a resumed run reads."""

    benchmark: str
    split: str
    corpus: str | None


class _ReportSettings(_ResumeSettings):
    """Those that tables and reports read too."""

    env_id: str
    domain: str | None
    prompt: str
    seed: int | None
    data_digest: str
    corpus_digest: str | None


class HitRecord(Struct, frozen=True, gc=False):
    id: str
    score: float | None  # JSON has only finite numbers
    is_gold: bool
    title: str
    text: str


class SearchRecord(Struct, frozen=True, gc=False):
    query: str
    hits: list[HitRecord]


class StepRecord(Struct, frozen=True, gc=False):
    """`search` is the index of its retrieval, whose passages `observation` then leaves out."""

    action: str
    kind: str
    text: str
    search: int | None
    observation: str
    rewards: dict[str, float]


class Gold(Struct, frozen=True, gc=False):
    actions: tuple[str, ...]
    references: tuple[str, ...]
    passage_ids: tuple[str, ...]


class TurnRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """A line of `turns.jsonl`. It has a `history` where that is not the conversation's."""

    format_version: int
    agent: str
    turn_id: str
    conversation_id: str
    question: str
    steps: list[StepRecord]
    searches: list[SearchRecord]
    action: str | None
    prediction: str
    gold: Gold
    scores: dict[str, float]
    counts: dict[str, int]
    history: tuple[Exchange, ...] | None = None
    model_calls: tuple[ModelCall, ...] = ()

    @property
    def number(self) -> int:
        return int(self.turn_id.rpartition(":")[2])


class Context(Struct, frozen=True):
    """A line of `context.jsonl`: what a conversation's turns share.

    Attributes:
        history: That of its last turn.
        gold_passages: Those of its turns that are at hand, under the labels' ids.
    """

    format_version: int
    conversation_id: str
    history: tuple[Exchange, ...]
    gold_passages: list[Passage]


def read_results(folder: Path) -> Results:
    file = folder / RESULTS_FILE
    if not file.is_file():
        raise MissingDataError(
            f"{folder} has no {RESULTS_FILE}. Name the --out folder of `convsearch bench`."
        )
    if (version := read_json(file, _Versioned).format_version) != FORMAT_VERSION:
        raise DataError(
            f"{folder} has format {version}, and this release reads {FORMAT_VERSION}. "
            "Open it with the release that wrote it."
        )
    results = read_json(file, Results)
    try:
        convert(results.settings, _ReportSettings if results.agents else _ResumeSettings)
    except ValidationError as error:
        raise _make_damage_error(file, f"its settings are invalid ({error})") from None
    for agent in results.agents:
        if agent.turns < 1:
            raise _make_damage_error(file, f"agent {agent.name!r} has turns={agent.turns}")
    return results


def read_turns(folder: Path, results: Results) -> Iterator[list[TurnRecord]]:
    """Each agent's turns. It never reads on into those that a running `bench` is writing."""
    path, expected_ids = folder / TURNS_FILE, None
    with closing(read_records(path, TurnRecord)) as records:
        for agent in results.agents:
            turns = [_validate_turn(*record) for record in islice(records, agent.turns)]
            turn_ids = list(dict.fromkeys(t.turn_id for t in turns if t.agent == agent.name))
            if len(turn_ids) != agent.turns:
                raise DataError(f"{path} lacks turns of {agent.name}. Restore it, or run again.")
            # Paired tests match the agents' turns by position.
            if turn_ids != (expected_ids := expected_ids or turn_ids):
                raise _make_damage_error(path, f"the turn ids of {agent.name!r} differ")
            _validate_metrics(folder, agent, turns)
            yield turns


def _validate_turn(location: str, turn: TurnRecord) -> TurnRecord:
    conversation_id, _, number = turn.turn_id.rpartition(":")
    if conversation_id != turn.conversation_id or not number.isdecimal():
        reason = f"turn_id {turn.turn_id!r} is not in conversation {turn.conversation_id!r}"
        raise _make_damage_error(location, reason)
    if "return" not in turn.scores or not {"steps", "invalid"} <= turn.counts.keys():
        raise _make_damage_error(location, "it lacks its return or its step counts")
    for step in turn.steps:
        if not step.kind.isidentifier() or step.search not in (None, *range(len(turn.searches))):
            reason = f"a step has kind={step.kind!r} and search={step.search}"
            raise _make_damage_error(location, reason)
    return turn


def _validate_metrics(folder: Path, agent: AgentResult, turns: list[TurnRecord]) -> None:
    """A report takes its means from one file and its intervals from the other."""
    try:
        # `summarise` reads only `scores` and `counts`, which both records have.
        recomputed = summarise(cast(list[ScoredTurn], turns))
    except OverflowError:
        recomputed = {}
    for name, stored in agent.metrics.items():
        if name not in recomputed or not isclose(stored, recomputed[name], abs_tol=1e-9):
            raise _make_damage_error(
                f"{folder / RESULTS_FILE} or {folder / TURNS_FILE}",
                f"they disagree on the metric {name!r} of agent {agent.name!r}",
            )


def read_contexts(folder: Path, turns: Iterable[TurnRecord] = ()) -> dict[str, Context]:
    """By conversation id. Raises `DataError` if the conversation of one of `turns` is missing."""
    path = folder / CONTEXT_FILE
    contexts = {context.conversation_id: context for _, context in read_records(path, Context)}
    for turn in turns:
        if turn.conversation_id not in contexts:
            raise _make_damage_error(path, f"it lacks conversation {turn.conversation_id!r}")
    return contexts


def _make_damage_error(location: Path | str, reason: str) -> DataError:
    return DataError(f"{location} is damaged: {reason}. Restore it, or run `bench` again.")
