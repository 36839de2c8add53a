"""Users' own conversations: a JSON file, a spreadsheet, a `datasets.Dataset` or a list of dicts."""

import difflib
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from convsearch_env.data.benchmark import Benchmark
from convsearch_env.data.columns import normalize_column_name
from convsearch_env.data.files import bad_record, convert, read_records
from convsearch_env.data.sheets import (
    CONVERSATION_COLUMNS,
    LocatedTurn,
    estimate_size,
    get_list_key,
    parse_turn_number,
    read_sheet,
    split_cell,
)
from convsearch_env.data.sizes import ExpansionBudget
from convsearch_env.data.split import Split
from convsearch_env.data.tables import SPREADSHEET_SUFFIXES, format_of
from convsearch_env.errors import DataError, OptionError
from convsearch_env.records import UNANSWERABLE, Conversation, Exchange, Turn

# People write one item without its brackets, and a year or an id without its quotes.
_Texts = list[str | int] | str | int | None
# A turn holds its history, so memory grows with the square of a conversation's length.
MAX_TURNS = 5000
_MISSPELLING_SIMILARITY = 0.85
_ID_KEYS = ("id", *CONVERSATION_COLUMNS)
_TURN_OVERHEAD_BYTES, _POINTER_BYTES = 500, 8
_logger = logging.getLogger(__name__)


class _Turn(Struct):
    question: str
    actions: _Texts = None
    answers: _Texts = None
    clarifications: _Texts = None
    passage_ids: _Texts = None
    reply: str | None = None
    rewrite: str | None = None
    response: str | None = None


class _Conversation(Struct):
    turns: list[dict[str, Any]]
    id: str | int | None = None


def read(split: str, dataset: Any, replies: Collection[str]) -> Split:
    """`replies` are the kinds of action that a turn may list as right."""
    conversations: dict[str, Conversation] = {}
    # A dict keeps the keys in the order of their first use.
    dropped_keys: dict[str, None] = {}
    budget = ExpansionBudget(dataset) if isinstance(dataset, Path) else None
    for where, name, rows in _conversations(dataset, dropped_keys):
        if name in conversations:
            raise bad_record(where, f"the id {name!r} is taken", "Give each conversation its own.")
        if not 1 <= len(rows) <= MAX_TURNS:
            cause = f"the conversation has {len(rows):,} turns"
            raise bad_record(where, cause, f"Give it from 1 to {MAX_TURNS:,}.")
        turns: list[Turn] = []
        history: tuple[Exchange, ...] = ()
        rows = [(location, _normalize_keys(location, row, dropped_keys)) for location, row in rows]
        _check_turn_order(name, rows)
        for location, fields in rows:
            if budget:
                overhead = _TURN_OVERHEAD_BYTES + _POINTER_BYTES * len(history)
                budget.add_bytes(overhead + estimate_size(fields))
            turns.append(turn := _turn(location, name, history, fields, replies))
            history += (Exchange(turn.question, turn.response),)
        conversations[name] = Conversation(name, tuple(turns))
    source = dataset if isinstance(dataset, Path) else "dataset"
    if not conversations:
        raise DataError(f"{source} has no conversations. Check that it is the right one.")
    if dropped_keys:
        _logger.warning(
            "Keys or columns left out of %s: %s. A turn may have: %s.",
            source,
            ", ".join(map(repr, dropped_keys)),
            ", ".join(_Turn.__struct_fields__),
        )
    return Split(tuple(conversations.values()))


def _conversations(
    dataset: Any, dropped_keys: dict[str, None]
) -> Iterator[tuple[str, str, list[LocatedTurn]]]:
    """Yields the location, id and turns of each, and adds its unused keys to `dropped_keys`."""
    suffix = format_of(dataset) if isinstance(dataset, Path) else ""
    if suffix == ".numbers":
        raise DataError(f"Cannot read the Numbers file {dataset}. Export it as .xlsx or CSV.")
    if suffix == ".parquet":
        raise DataError(f"Cannot read conversations from {dataset}. Save them as JSON Lines.")
    if suffix in SPREADSHEET_SUFFIXES:
        for name, turns in read_sheet(dataset).items():
            yield turns[0][0], name, turns
        return
    for number, (where, record) in enumerate(_records(dataset), 1):
        keys = {normalize_column_name(key): key for key in record if record[key] is not None}
        used_keys = {"turns": keys.get("turns", "turns")}
        for alias in filter(keys.__contains__, _ID_KEYS):
            key = alias if record.get(alias) is not None else keys[alias]
            # "conversation" may also hold a list of messages.
            if alias != "conversation" or isinstance(record[key], str | int):
                used_keys.setdefault("id", key)
        fields = {field: record[key] for field, key in used_keys.items() if key in record}
        row = convert(where, fields, _Conversation)
        dropped_keys |= dict.fromkeys(key for key in keys.values() if key not in used_keys.values())
        name = str(number if row.id is None else row.id)
        yield where, name, [(f"{where}, turn {n}", turn) for n, turn in enumerate(row.turns, 1)]


def _records(dataset: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(dataset, Path):
        yield from read_records(dataset, dict[str, Any])
    elif isinstance(dataset, Iterable) and not isinstance(dataset, Mapping | Iterator):
        for number, fields in enumerate(dataset, 1):
            where = f"dataset, conversation {number}"
            yield where, convert(where, fields, dict[str, Any])
    else:
        given = "" if dataset is None else f", not {type(dataset).__name__}"
        raise OptionError(
            "ConvSearch-Custom-v0 needs dataset=, which is a JSON Lines or CSV file, one split of "
            f"a datasets.Dataset or a list of conversations{given}."
        )


def _turn(
    where: str,
    name: str,
    history: tuple[Exchange, ...],
    fields: dict[str, Any],
    replies: Collection[str],
) -> Turn:
    row = convert(where, fields, _Turn)
    actions = tuple(dict.fromkeys(map(str.lower, _texts(row.actions)))) or ("answer",)
    answers, clarifications = _texts(row.answers), _texts(row.clarifications)
    if not row.question.strip():
        raise bad_record(where, "the question is empty")
    if clarifications and not _texts(row.actions):
        cause = "there are `clarifications`, but no `actions`"
        raise bad_record(where, cause, "Give it the action clarify, or both clarify and answer.")
    for action in actions:
        if action not in replies:
            raise bad_record(
                where, f"{action!r} is no reply", f"List any of: {', '.join(replies)}."
            )
    if "answer" in actions and not answers:
        remedy = "Add them, or give the turn `actions` with noanswer."
        raise bad_record(where, "the right action is answer, but there are no `answers`", remedy)
    if "clarify" in actions and not clarifications:
        cause = "clarify is a right action, but there are no `clarifications`"
        raise bad_record(where, cause, "Add the question that should be asked.")
    references = (*answers, *clarifications)
    if "noanswer" in actions or not references:
        references += (UNANSWERABLE,)
    return Turn(
        conversation_id=name,
        history=history,
        question=row.question,
        response=row.response or references[0],
        actions=actions,
        # The text of a noanswer label is no reference for rewards.
        answers=() if actions == ("noanswer",) else answers,
        clarifications=clarifications,
        references=references,
        passage_ids=tuple(dict.fromkeys(_texts(row.passage_ids))),
        rewrite=row.rewrite,
        reply=row.reply,
    )


def _normalize_keys(
    location: str, fields: Mapping[str, Any], dropped_keys: dict[str, None]
) -> dict[str, Any]:
    """Renames a spreadsheet's column names to a turn's keys, unless the turn has those too."""
    known_keys = (*_Turn.__struct_fields__, "turn")
    given = {key: value for key, value in fields.items() if value is not None}
    result = {key: value for key, value in given.items() if key in known_keys}
    unknown_keys = []
    for key, value in given.items():
        if key in known_keys:
            continue
        column = normalize_column_name(key)
        if (list_key := get_list_key(column)) and list_key not in given:
            if isinstance(value, str):
                value = split_cell(location, column, list_key, value.strip())
            result.setdefault(list_key, []).extend(value if isinstance(value, list) else [value])
        elif column in known_keys and column not in result:
            result[column] = value
        else:
            unknown_keys.append(key)
    for key in unknown_keys:
        # Dropping "actons" would change the label.
        if (expected := _similar_key(key)) and expected not in result:
            raise bad_record(location, f"the key {key!r} is unknown", f"Rename it to {expected!r}.")
        dropped_keys[key] = None
    return result


def _check_turn_order(name: str, rows: Iterable[LocatedTurn]) -> None:
    previous = None
    for location, fields in rows:
        if (number := parse_turn_number(label := fields.get("turn"))) is None:
            continue
        if previous is not None and number <= previous[0]:
            cause = f"turn {label} of {name!r} comes after turn {previous[1]}"
            raise bad_record(location, cause, "Sort the turns, or name a new conversation.")
        previous = number, label


@lru_cache(maxsize=256)
def _similar_key(key: str) -> str | None:
    known = _Turn.__struct_fields__
    return next(
        iter(difflib.get_close_matches(key.lower(), known, 1, _MISSPELLING_SIMILARITY)), None
    )


def _texts(value: _Texts) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return tuple(text for item in items if (text := str(item).strip()))


BENCHMARK = Benchmark(
    name="Custom", splits={"all": ()}, evaluation_split="all", read=read, noanswer_text=UNANSWERABLE
)
