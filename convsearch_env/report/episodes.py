"""What the page's browser of episodes reads: a list to filter, and parts to open on demand."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from convsearch_env.actions import INVALID
from convsearch_env.evaluation.results import Context, HitRecord, StepRecord, TurnRecord
from convsearch_env.markup import REASONING_TAGS
from convsearch_env.records import Exchange, Passage
from convsearch_env.report.comparison import Comparison

PART_TURNS = 64
_SHOWN_EXCHANGES = 30
_MISSED, _WRONG_ACTION, _INVALID, _FALLBACK = 1, 2, 4, 8
_REASONING_TAG = re.compile(rf"</?(?:{'|'.join(REASONING_TAGS)})>", re.IGNORECASE)


def listing(comparison: Comparison, shifts: Mapping[str, bool]) -> dict[str, Any]:
    players = [
        {
            "name": entry.name + f", run {number}" * (len(entry.members) > 1),
            "marks": entry.marks,
            "faults": [_faults(turn) for turn in member.turns],
            "returns": [round(turn.scores["return"], 3) for turn in member.turns],
        }
        for entry in comparison.entries
        for number, member in enumerate(entry.members, 1)
    ]
    first = comparison.entries[0].members[0].turns
    turns = [(turn.turn_id, turn.question, shifts.get(turn.turn_id, False)) for turn in first]
    return {"partTurns": PART_TURNS, "turns": turns, "players": players}


def _faults(turn: TurnRecord) -> int:
    found = any(hit.is_gold for search in turn.searches for hit in search.hits)
    return (
        _MISSED * ("RR" in turn.scores and not found)
        + _WRONG_ACTION * (turn.scores.get("action_accuracy") == 0)
        + _INVALID * bool(turn.counts["invalid"])
        + _FALLBACK * bool(turn.counts.get("fallbacks"))
    )


def parts(comparison: Comparison, contexts: Mapping[str, Context]) -> Iterator[dict[str, Any]]:
    runs = [member.turns for entry in comparison.entries for member in entry.members]
    gold = {each.id: each for context in contexts.values() for each in context.gold_passages}
    plays = list(zip(*runs, strict=True))
    for first in range(0, len(plays), PART_TURNS):
        part = _Part(contexts, gold)
        turns = [part.turn(each) for each in plays[first : first + PART_TURNS]]
        yield {"turns": turns, "passages": list(part.passages)}


class _Part:
    """Neighbouring turns, which name their passages by number."""

    def __init__(self, contexts: Mapping[str, Context], gold: Mapping[str, Passage]) -> None:
        self._contexts, self._gold = contexts, gold
        self.passages: dict[tuple[str, str, str], int] = {}

    def turn(self, plays: Sequence[TurnRecord]) -> dict[str, Any]:
        turn = plays[0]
        gold = (self._gold.get(name, Passage(name, "", "")) for name in turn.gold.passage_ids)
        return {
            "number": turn.number,
            "history": _newest(self._contexts[turn.conversation_id].history, turn.number - 1),
            "actions": turn.gold.actions,
            "references": turn.gold.references,
            "gold": list(map(self._number, gold)),
            "plays": list(map(self._play, plays)),
        }

    def _play(self, turn: TurnRecord) -> dict[str, Any]:
        return {
            "steps": [self._step(turn, step) for step in turn.steps],
            "scores": {
                key: round(turn.scores[key], 3) for key in ("F1", "nDCG@3") if key in turn.scores
            },
            "history": turn.history and _newest(turn.history, len(turn.history)),
            "modelCalls": [call for call in turn.model_calls if call.failure or call.reasoning],
        }

    def _step(self, turn: TurnRecord, step: StepRecord) -> dict[str, Any]:
        search = None if step.search is None else turn.searches[step.search]
        return {
            "kind": step.kind,
            "reasoning": _reasoning(step),
            "text": step.action if step.kind == INVALID else step.text,
            "query": search.query if search and search.query != step.text else None,
            "hits": search and [(self._number(hit), hit.is_gold) for hit in search.hits],
            "feedback": step.observation,
            "rewards": {name: round(paid, 3) for name, paid in step.rewards.items() if paid},
        }

    def _number(self, passage: Passage | HitRecord) -> int:
        return self.passages.setdefault(
            (passage.id, passage.title, passage.text), len(self.passages)
        )


def _newest(history: Sequence[Exchange], end: int) -> list[tuple[str, str]]:
    return [
        (each.question, each.response) for each in history[max(0, end - _SHOWN_EXCHANGES) : end]
    ]


def _reasoning(step: StepRecord) -> str:
    """What was written before the action's element."""
    starts = [
        tag.start() for tag in re.finditer(rf"<{step.kind}\s*/?>", step.action, re.IGNORECASE)
    ]
    before = step.action[: starts[-1]] if starts and step.kind != INVALID else ""
    return _REASONING_TAG.sub("", before).strip()
