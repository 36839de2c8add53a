"""Reads the rows of JSON Lines, TSV, CSV, workbook and Parquet files."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from convsearch_env.data.columns import Columns, normalize_column_name
from convsearch_env.data.delimited import has_delimited_header, read_delimited
from convsearch_env.data.files import ARCHIVE_SUFFIXES, read_records
from convsearch_env.data.parquet import read_parquet
from convsearch_env.data.workbooks import WORKBOOK_SUFFIXES, has_workbook_header, read_workbook
from convsearch_env.errors import DataError

__all__ = ["SPREADSHEET_SUFFIXES", "Columns", "format_of", "has_columns", "read_rows"]

SPREADSHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
_SAMPLED_RECORD_COUNT = 20


def format_of(path: Path) -> str:
    """The file extension, before those of compression and archiving."""
    while path.suffix.lower() in ARCHIVE_SUFFIXES:
        path = Path(path.stem)
    return path.suffix.lower()


def has_columns(path: Path, columns: Columns) -> bool:
    """Whether the header, or one of the first records, has the needed columns."""
    if (suffix := format_of(path)) in WORKBOOK_SUFFIXES:
        return has_workbook_header(path, columns)
    if suffix in SPREADSHEET_SUFFIXES:
        return has_delimited_header(path, columns)
    return any(
        not any(map(set(map(normalize_column_name, row)).isdisjoint, columns.needed))
        for _, row in islice(read_rows(path, columns), _SAMPLED_RECORD_COUNT)
    )


def read_rows(
    path: Path, columns: Columns, is_text_column: Callable[[str], bool] | None = None
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yields each row's location and fields. The file extension selects the format.

    `is_text_column` selects the workbook cells that must be text, by default `columns.read`.
    """
    suffix = format_of(path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return read_records(path, dict[str, Any])
    if suffix in (".tsv", ".csv"):
        return read_delimited(path, columns)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, columns, is_text_column or columns.read.__contains__)
    if suffix == ".parquet":
        return read_parquet(path, columns.read)
    raise DataError(
        f"Cannot tell the format of {path}. End its name in .jsonl, .tsv, .csv, .xlsx or .parquet."
    )
