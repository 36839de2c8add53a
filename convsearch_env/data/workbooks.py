"""Reads the rows of Excel and OpenDocument workbooks, with python-calamine."""

import datetime
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from convsearch_env.data.columns import (
    MAX_ROWS_ABOVE_HEADER,
    Columns,
    make_header_error,
    parse_header,
)
from convsearch_env.data.files import bad_record, open_bytes
from convsearch_env.data.sizes import ExpansionBudget
from convsearch_env.data.worker import ParserWorker

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_logger = logging.getLogger(__name__)


class _Row(NamedTuple):
    sheet: str
    number: int
    cells: list[str]
    # By index, the cells whose value may differ from the text that the author saw or meant.
    non_text_cells: dict[int, str]


def has_workbook_header(path: Path, columns: Columns) -> bool:
    with closing(ParserWorker()) as worker:
        return any(
            parse_header(str(path), row.cells, columns)
            for row in worker.parse_file(_read_cells, path)
            if row.number <= MAX_ROWS_ABOVE_HEADER + 1
        )


def read_workbook(
    path: Path, columns: Columns, is_text_column: Callable[[str], bool]
) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields the rows of every visible sheet that has a header with the needed columns."""
    skipped_sheets, has_header = [], False
    with closing(ParserWorker()) as worker:
        for sheet, rows in groupby(worker.parse_file(_read_cells, path), attrgetter("sheet")):
            names = header_cells = None
            for _, number, cells, non_text_cells in rows:
                location = f"{path}, sheet {sheet!r}, row {number}"
                if names is not None and cells != header_cells:
                    for index, kind in non_text_cells.items():
                        if is_text_column(names[index]):
                            cause = f"the column {names[index]!r} has the {kind} {cells[index]}"
                            hint = "Format the cell as text, and enter it as it should read."
                            raise bad_record(location, cause, hint)
                    yield location, dict(zip(names, cells, strict=True))
                elif names is None and number <= MAX_ROWS_ABOVE_HEADER + 1:
                    names, header_cells = parse_header(location, cells, columns), cells
            if names is None:
                skipped_sheets.append(repr(sheet))
            has_header |= names is not None
    if not has_header:
        raise make_header_error(path, columns)
    if skipped_sheets:
        listed = ", ".join(skipped_sheets)
        _logger.warning("Sheets left out of %s (hidden, or no header): %s.", path, listed)


def _read_cells(path: Path) -> Iterator[_Row]:
    """Yields each row that is not blank, and one row without cells for a hidden sheet."""
    from python_calamine import CalamineWorkbook, CellError, SheetVisibleEnum

    budget = ExpansionBudget(path)
    with open_bytes(path) as file, CalamineWorkbook.from_filelike(file) as workbook:
        for metadata in workbook.sheets_metadata:
            if metadata.visible != SheetVisibleEnum.Visible:
                yield _Row(metadata.name, 0, [], {})
                continue
            sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
            rows: Iterable[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
            for number, row in enumerate(rows, 1):
                cells, non_text_cells = [], {}
                for index, cell in enumerate(row):
                    cells.append(cell.value if isinstance(cell, CellError) else _format_cell(cell))
                    if isinstance(cell, CellError):
                        non_text_cells[index] = "error value"
                    # Calamine omits number formats, so 0.15 may be shown as 15%.
                    elif isinstance(cell, float) and 0 < abs(cell) < 1:
                        non_text_cells[index] = "fraction or percentage"
                budget.add_bytes(len(cells) + sum(map(len, cells)))
                if any(map(str.strip, cells)):
                    yield _Row(metadata.name, number, cells, non_text_cells)


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # Workbooks store integers as floats, and show 15 significant digits.
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)
