"""A file of rewritten questions, by turn id."""

from os import PathLike

from msgspec import Struct

from convsearch_env import DataError, State
from convsearch_env.data.files import bad_record, convert, existing_file
from convsearch_env.data.tables import Columns, read_rows

_COLUMNS = Columns(frozenset({"turn_id", "rewrite"}), [["turn_id"], ["rewrite"]])


class _Row(Struct):
    turn_id: str
    rewrite: str | None


class RewriteFile:
    """A function from a state to its rewrite in a JSON Lines, TSV, CSV or Parquet file."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._path = existing_file(path, "rewriter")
        self._rewrites: dict[str, str] = {}
        for where, fields in read_rows(self._path, _COLUMNS):
            row = convert(where, fields, _Row)
            turn_id, rewrite = row.turn_id.strip(), (row.rewrite or "").strip()
            if self._rewrites.setdefault(turn_id, rewrite) != rewrite:
                cause = f"the turn {turn_id!r} already has another rewrite"
                raise bad_record(where, cause, "Keep one of them.")
        if not any(self._rewrites.values()):
            raise DataError(f"{self._path} has no rewrites. Check that it is the right file.")

    def __call__(self, state: State) -> str:
        if state.turn_id not in self._rewrites:
            raise DataError(
                f"{self._path} has no rewrite for the turn {state.turn_id!r}, and its first "
                f"turn_id is {next(iter(self._rewrites))!r}. Give each turn of the split a row."
            )
        return self._rewrites[state.turn_id]
