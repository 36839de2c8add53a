"""Reads the rows of CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

from convsearch_env.data import sizes
from convsearch_env.data.columns import (
    MAX_ROWS_ABOVE_HEADER,
    Columns,
    make_header_error,
    parse_header,
)
from convsearch_env.data.files import bad_record, make_encoding_error, open_text
from convsearch_env.data.id_forms import GROUPED_NUMBER, have_same_form
from convsearch_env.data.sizes import MAX_RECORD_SEPARATORS, MAX_TEXT_CHARACTERS

_DELIMITERS = "\t,;"
_MAX_INSPECTED_LINES = 1000
_QUOTING_HINT = (
    'Put a field that starts with " or holds a separator in quotes, and double each " inside it.'
)


def has_delimited_header(path: Path, columns: Columns) -> bool:
    with open_text(path) as file:
        return _find_header(path, file, columns) is not None


def read_delimited(path: Path, columns: Columns) -> Iterator[tuple[str, dict[str, str]]]:
    """Yields rows by column name. The header is the first line with the needed columns."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARACTERS))
    with open_text(path) as file:
        if (found := _find_header(path, file, columns)) is None:
            raise make_header_error(path, columns)
        header_number, header, delimiter, names = found
        prefix, location, row_size = f"{path}, line ", "", 0

        def read_bounded_lines() -> Iterator[str]:
            """A row may span lines, and `csv` builds all of its fields before any check."""
            nonlocal row_size
            separator_count = 0
            for line in file:
                if row_size or len(line) > MAX_RECORD_SEPARATORS:
                    separator_count = line.count(delimiter) + (separator_count if row_size else 0)
                    if separator_count > MAX_RECORD_SEPARATORS:
                        raise sizes.make_separator_error(location)
                    if row_size > sizes.MAX_RECORD_BYTES:
                        raise sizes.too_large(location, sizes.MAX_RECORD_BYTES, _QUOTING_HINT)
                else:
                    separator_count = 0
                row_size += len(line)
                yield line

        # Under a header such as "id, text", a space after a separator is no part of the field.
        is_padded = header.count(f"{delimiter} ") == header.count(delimiter)
        reader = csv.reader(
            read_bounded_lines(), delimiter=delimiter, skipinitialspace=is_padded, strict=True
        )
        header_cells = next(csv.reader([header], reader.dialect, strict=False))
        # Concatenated files repeat their header, and perhaps their byte-order mark.
        repeated_headers = header_cells, ["\ufeff" + header_cells[0], *header_cells[1:]]
        while True:
            first_line, row_size = reader.line_num + 1, 0
            location = f"{prefix}{header_number + first_line}"
            try:
                row = next(reader, None)
            except csv.Error as error:
                cause = f"a field has over {MAX_TEXT_CHARACTERS:,} characters"
                if "field limit" not in str(error):
                    cause = f"bad quoting ({error})"
                raise bad_record(location, cause, _QUOTING_HINT) from None
            if row is None:
                return
            if reader.line_num > first_line and _has_merged_rows(row, delimiter, is_padded):
                hint = f"{_QUOTING_HINT} If those lines are one text, use .xlsx or JSON Lines."
                raise bad_record(location, "a quote runs on into the next rows", hint)
            if not any(map(str.strip, row)) or row in repeated_headers:
                continue
            if len(row) != len(names):
                cause = f"the row has {len(row)} fields and the header {len(names)}"
                raise bad_record(location, cause, _QUOTING_HINT)
            yield location, dict(zip(names, row, strict=True))


def _has_merged_rows(row: Sequence[str], delimiter: str, is_padded: bool) -> bool:
    """Whether a stray quote, closed by chance in a later row, has made one field of several rows.

    Such a field's lines split into complete rows whose keys have one form. A comma in prose differs
    from a separator by the space after it, or by grouping digits.
    """
    if delimiter == "\t":
        return "\t" in "".join(row)
    separator = re.compile(f"{delimiter} " if is_padded else f"{delimiter}(?! )")
    for index, field in enumerate(row):
        lines = list(filter(None, re.split(r"[\r\n]+", field, maxsplit=_MAX_INSPECTED_LINES)))
        if len(lines) < 2:
            continue
        rows = [
            separator.split(GROUPED_NUMBER.sub("0.0", line), maxsplit=len(row))
            for line in lines[:_MAX_INSPECTED_LINES]
        ]
        rows[0][:0] = row[:index]
        if len(lines) <= _MAX_INSPECTED_LINES:
            rows[-1] += row[index + 1 :]
        if any(len(cells) != len(row) for cells in rows):
            continue
        columns: list[Sequence[str]] = list(zip(*rows, strict=True))
        # An empty first cell continues a conversation.
        columns[0] = list(filter(None, columns[0]))
        if any(map(have_same_form, columns[:index] + columns[index + 1 :])):
            return True
        # Words as keys prove little, so they also need several separators and an inch mark.
        are_words = index > 0 and all(key[0].isalpha() and " " not in key for key in columns[0])
        if are_words and len(rows) + len(row) > 4 and re.search(r" [\d./]+$", lines[-1]):
            return True
    return False


def _find_header(
    path: Path, file: TextIO, columns: Columns
) -> tuple[int, str, str, list[str]] | None:
    """Returns the header's line number, text, delimiter and column names."""
    for number, line in enumerate(islice(file, MAX_ROWS_ABOVE_HEADER + 1), 1):
        if "\0" in line:
            raise make_encoding_error(path)
        for delimiter in _DELIMITERS if len(line) <= MAX_RECORD_SEPARATORS else "":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if names := parse_header(f"{path}, line {number}", cells, columns):
                return number, line, delimiter, names
    return None
