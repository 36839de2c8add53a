"""Users' own conversations as a spreadsheet, with one turn a row."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from convsearch_env.data.files import bad_record
from convsearch_env.data.id_forms import GROUPED_NUMBER, have_same_form
from convsearch_env.data.sizes import MAX_RECORD_SEPARATORS, ExpansionBudget, make_separator_error
from convsearch_env.data.tables import Columns, read_rows

CONVERSATION_COLUMNS = ("conversation", "conversation_id")
_COLUMNS = Columns(
    frozenset([*CONVERSATION_COLUMNS, "question", "reply", "rewrite", "response"]),
    [CONVERSATION_COLUMNS, ["question"]],
)
# Keys that hold a list. Their columns may be singular and numbered, as "Answer 2" is.
_LIST_COLUMN = re.compile(r"(action|answer|clarification|passage_id)s?[_.]?\d*")
_TURN_NUMBER = re.compile(r"(?:turn|[tq#])?[ _]?(-?\d{1,18})(?:[.,](\d{1,18}))?\.?", re.IGNORECASE)
_STRING_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_SCALAR = rf"({_STRING_LITERAL}|-?\d++(?:\.\d++)?)|None|nan|NaN|null|<NA>"
# NumPy writes a scalar as np.str_('a'). The group is unset for a missing value.
_LIST_ITEM = re.compile(rf"(?:np\.\w++\()?(?:{_SCALAR})\)?", re.DOTALL)
# As Python and JSON write a list's items, or NumPy, which omits the commas.
_LIST_ITEMS = re.compile(rf"\s*+(?:{_LIST_ITEM.pattern}\s*+,?\s*+)*+", re.DOTALL)
_ROW_OVERHEAD_BYTES, _ITEM_OVERHEAD_BYTES = 600, 60

# A turn's location, for use in messages, and its keys.
LocatedTurn = tuple[str, dict[str, Any]]


def read_sheet(path: Path) -> dict[str, list[LocatedTurn]]:
    """Returns the turns by conversation."""
    conversations: dict[str, list[LocatedTurn]] = {}
    number: tuple[int, int] | None = None
    name, sheet, budget = "", "", ExpansionBudget(path)
    for location, row in read_rows(path, _COLUMNS, _is_text_column):
        cells = {column: text for column, cell in row.items() if (text := cell.strip())}
        # Merged cells are saved with their text in the first row only.
        previous_name, previous_number = name, number
        name = next(filter(None, [cells.pop(column, "") for column in CONVERSATION_COLUMNS]), name)
        if not name:
            raise bad_record(location, "the row names no conversation", "Give it a name or number.")
        number = parse_turn_number(cells.get("turn"))
        previous_sheet, sheet = sheet, location.rpartition(", ")[0]
        if sheet != previous_sheet and name == previous_name and not (number and previous_number):
            cause = f"the conversation {name!r} also ends the previous sheet"
            raise bad_record(location, cause, "Rename it, or number its rows in a column `turn`.")
        restarts = number and previous_number and number <= previous_number
        if name != previous_name and not restarts and _fold_name(name) == _fold_name(previous_name):
            cause = f"the conversation {name!a} differs from {previous_name!a} only in spelling"
            raise bad_record(location, cause, "Spell them alike, or restart the column `turn`.")
        if number is None and name != previous_name and name in conversations:
            cause = f"the conversation {name!r} comes again after another"
            raise bad_record(location, cause, "Rename it, or number its rows in a column `turn`.")
        fields = _parse_cells(location, cells)
        budget.add_bytes(_ROW_OVERHEAD_BYTES + len(name) + estimate_size(fields))
        conversations.setdefault(name, []).append((location, fields))
    return conversations


def _is_text_column(column: str) -> bool:
    return column in _COLUMNS.read or get_list_key(column) is not None


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def estimate_size(fields: Mapping[str, Any]) -> int:
    """Returns roughly how many bytes of memory the strings in `fields` take."""
    size = 0
    for value in fields.values():
        for item in value if isinstance(value, list | tuple) else [value]:
            size += _ITEM_OVERHEAD_BYTES + (len(item) if isinstance(item, str) else 0)
    return size


def get_list_key(column: str) -> str | None:
    """Returns the key of a turn that `column` adds items to, such as "answers" for "answer_2"."""
    return f"{match[1]}s" if (match := _LIST_COLUMN.fullmatch(column)) else None


def parse_turn_number(value: object) -> tuple[int, int] | None:
    """Returns a sort key, or None for a label that is no number.

    >>> [parse_turn_number(value) for value in (2, "2.0", "Turn 3", "1.10", "opening")]
    [(2, 0), (2, 0), (3, 0), (1, 10), None]
    """
    match = _TURN_NUMBER.fullmatch(str(value).strip())
    return (int(match[1]), int(match[2] or 0)) if match else None


def _parse_cells(location: str, cells: Mapping[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"question": ""}
    for column, cell in cells.items():
        if key := get_list_key(column):
            fields.setdefault(key, []).extend(split_cell(location, column, key, cell))
        else:
            fields[column] = cell
    return fields


def split_cell(location: str, column: str, key: str, cell: str) -> list[str]:
    """Returns the items that `cell`, in the column `column`, adds to the list `key`."""
    if len(cell) > MAX_RECORD_SEPARATORS < sum(map(cell.count, ",;\n'\"")):
        raise make_separator_error(location)
    is_free_text = key in ("answers", "clarifications")
    brackets = cell[:1] + cell[-1:]
    if brackets in ("[]", "()") and _LIST_ITEMS.fullmatch(content := cell[1:-1]):
        items = list(filter(None, _LIST_ITEM.findall(content)))
        has_strings = any(item[0] in "'\"" for item in items)
        if brackets == "()":
            # "(1, 2)" is more likely an answer's text than a tuple.
            is_list = "," in _LIST_ITEM.sub("", content) and (has_strings or not is_free_text)
        else:
            # So are "[0, 1]" and "[]" under a singular header.
            is_list = has_strings or not is_free_text or column == key
        if is_list:
            return [_parse_list_item(location, item) for item in items]
    if is_free_text:
        return [cell]
    if brackets == "[]" and "," in cell and "[" not in cell[1:]:
        return cell[1:-1].split(",")
    if key == "actions":
        return re.split(r"[;,\n]", cell)
    if ";" in cell:
        return re.split(r"[;\n]", cell)
    return [passage_id for line in cell.split("\n") for passage_id in _split_ids_at_commas(line)]


def _parse_list_item(location: str, literal: str) -> str:
    if literal[0] not in "'\"":
        return literal
    try:
        with warnings.catch_warnings(action="ignore"):
            text: str = ast.literal_eval(literal.replace("\\/", "/").replace("\n", "\\n"))
        # JSON escapes a character beyond the Basic Multilingual Plane as a surrogate pair.
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except SyntaxError, ValueError:
        cause = f"the list item {literal[:80]} has an invalid escape sequence"
        raise bad_record(location, cause, "Double each backslash.") from None


def _split_ids_at_commas(text: str) -> list[str]:
    """An id may hold a comma, so only parts that have the same form are separate ids.

    >>> _split_ids_at_commas("p2, p3"), _split_ids_at_commas("Paris, Texas:3")
    (['p2', 'p3'], ['Paris, Texas:3'])
    """
    parts = [part for part in map(str.strip, text.split(",")) if part]
    is_one_number = GROUPED_NUMBER.fullmatch(text.strip()) and len(parts[0]) < len(parts[1])
    return parts if len(parts) > 1 and not is_one_number and have_same_form(parts) else [text]
