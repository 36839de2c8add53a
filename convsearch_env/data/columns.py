"""The rules for a table's header, which CSV files and workbooks share."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from convsearch_env.data.files import bad_record
from convsearch_env.errors import DataError

MAX_ROWS_ABOVE_HEADER = 20


class Columns(NamedTuple):
    """Those that are `read`, and for each that is `needed` the names that it may have."""

    read: frozenset[str]
    needed: Collection[Collection[str]]


def normalize_column_name(name: str) -> str:
    """A spreadsheet's header may read "Sub Title"."""
    return "_".join(name.lstrip("\ufeff").lower().split())


def parse_header(location: str, cells: Sequence[str], columns: Columns) -> list[str] | None:
    """Returns the column names, or None if `cells` lack a needed column."""
    names = list(map(normalize_column_name, cells))
    if any(map(set(names).isdisjoint, columns.needed)):
        return None
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            cause = f"the header has the column {name!r} twice"
            raise bad_record(location, cause, "Rename one of them.")
    return [name or f"column {number}" for number, name in enumerate(names, 1)]


def make_header_error(location: object, columns: Columns) -> DataError:
    needed = (f"a column {' or '.join(map(repr, names))}" for names in columns.needed)
    return DataError(
        f"{location} has no header row with {', and '.join(needed)}. Add one at the top."
    )
