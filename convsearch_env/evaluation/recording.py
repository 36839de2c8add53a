"""Turns what was played into the records of a run's files, and into TREC's formats."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from convsearch_env import prompts
from convsearch_env.driver import Driver
from convsearch_env.evaluation.coverage import MAX_SCANNED_PASSAGES
from convsearch_env.evaluation.metrics import ScoredTurn
from convsearch_env.evaluation.ranking import DEPTH
from convsearch_env.evaluation.results import (
    FORMAT_VERSION,
    Context,
    Gold,
    HitRecord,
    SearchRecord,
    StepRecord,
    TurnRecord,
)
from convsearch_env.records import Passage
from convsearch_env.state import TurnResult

_WHITE_SPACE = re.compile(r"\s")


def turn_records(driver: Driver, agent: str, turns: Sequence[ScoredTurn]) -> Iterator[TurnRecord]:
    canonical_id = driver.data.benchmark.canonical_id
    histories = {each.id: each.turns[-1].history for each in driver.data.conversations}
    for scored in turns:
        result, turn, state = scored.result, scored.result.turn, scored.result.state
        gold = set(map(canonical_id, turn.passage_ids))
        searches = [
            SearchRecord(
                search.query,
                [
                    HitRecord(hit.id, hit.score, canonical_id(hit.id) in gold, hit.title, hit.text)
                    for hit in search.hits
                ],
            )
            for search in state.searches
        ]
        is_shared = state.history == histories[turn.conversation_id][: len(turn.history)]
        yield TurnRecord(
            FORMAT_VERSION,
            agent,
            turn.id,
            turn.conversation_id,
            turn.question,
            list(_steps(driver, result)),
            searches,
            result.action,
            result.prediction,
            Gold(turn.actions, turn.references, turn.passage_ids),
            scored.scores,
            scored.counts,
            None if is_shared else state.history,
            scored.model_calls,
        )


def _steps(driver: Driver, result: TurnResult) -> Iterator[StepRecord]:
    terms, searches = [name for name, _ in result.rewards], enumerate(result.state.searches)
    for step, paid in zip(result.state.steps, result.step_rewards, strict=True):
        kind, number, observation = driver.rules.kinds.get(step.kind), None, step.observation
        # A clarifying question that ends the turn at once has no retrieval.
        if kind and kind.effect in ("search", "clarify") and observation:
            number, search = next(searches)
            observation = observation.removeprefix(prompts.information(search.hits)).lstrip()
        rewards = dict(zip(terms, paid, strict=True))
        yield StepRecord(step.action, step.kind, step.text, number, observation, rewards)


def contexts(driver: Driver) -> Iterator[Context]:
    data, index = driver.data, driver.index
    canonical_id, passages = data.benchmark.canonical_id, iter(data.whole.passages)
    if not data.whole.passages and index and len(index) <= MAX_SCANNED_PASSAGES:
        passages = index.passages()
    wanted = {canonical_id(name) for turn in data.turns.values() for name in turn.passage_ids}
    found = {key: each for each in passages if (key := canonical_id(each.id)) in wanted}
    for conversation in data.conversations:
        names = dict.fromkeys(name for turn in conversation.turns for name in turn.passage_ids)
        gold = [
            Passage(name, each.title, each.text)
            for name in names
            if (each := found.get(canonical_id(name)))
        ]
        yield Context(FORMAT_VERSION, conversation.id, conversation.turns[-1].history, gold)


def trec_qrels(driver: Driver) -> bytes:
    canonical_id = driver.data.benchmark.canonical_id
    return "".join(
        f"{_field(turn.id)} 0 {_field(name)} 1\n"
        for turn in driver.data.turns.values()
        for name in dict.fromkeys(map(canonical_id, turn.passage_ids))
    ).encode()


def trec_run(tag: str, turns: Sequence[ScoredTurn]) -> bytes:
    """Scores follow the ranks, since trec_eval would settle ties by id."""
    endings = [f" {place + 1} {DEPTH - place} {tag}\n" for place in range(DEPTH)]
    return "".join(
        start + _field(name) + ending
        for turn in turns
        for start in [f"{_field(turn.result.turn.id)} Q0 "]
        for name, ending in zip(turn.ranking, endings, strict=False)
    ).encode()


def _field(text: str) -> str:
    """TREC's files are split at white space, which INSCIT's ids hold."""
    return text if text.isalnum() else _WHITE_SPACE.sub(lambda space: quote(space[0]), text)
