"""Finds the records of a JSON array chunk by chunk, so that the file is never in memory whole.

msgspec, which validates and decodes each record, cannot read incrementally.
"""

import io
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray

from convsearch_env.data import sizes
from convsearch_env.errors import DataError

_CHUNK_BYTES = 1 << 18
_QUOTE, _COMMA, _BACKSLASH, _OPENING, _CLOSING = b'",\\{}'
# Setting this bit maps square brackets to braces.
_BRACE_BIT = 0x20


def split_json_values(name: str, file: IO[bytes], is_array: bool) -> Iterator[bytes]:
    """Yields the items of one array, or else each of a sequence of top-level objects."""
    pending, record_count, is_open, is_closed = bytearray(), 0, not is_array, False
    for chunk, offsets, characters, depths in _scan_structure(file):
        is_boundary = depths == 0
        if is_array:
            # Also the opening bracket, and the commas between items.
            is_boundary |= (depths == 1) & (characters != _CLOSING)
        ends = [] if is_closed else (offsets[is_boundary] + (not is_array)).tolist()
        if is_array and ends and len(closing := offsets[depths == 0]):
            ends, is_closed = ends[: ends.index(closing[0]) + 1], True
            if chunk[ends[-1]] != ord("]"):
                raise DataError(f"{name} has a brace that closes nothing. Remove it.")
        starts = [0, *(end + is_array for end in ends)]
        values = [chunk[start:end] for start, end in zip(starts, ends, strict=False)]
        if values:
            _check_size(name, record_count + 1, len(pending) + len(values[0]))
            values[0], pending = b"".join((pending, values[0])), bytearray()
            if not is_open:
                values, is_open = values[1:], True
            if is_closed and not record_count and len(values) == 1 and not values[0].strip():
                values = []
            record_count += len(values)
            yield from values
        pending += chunk[starts[-1] :]
        _check_size(name, record_count + 1, len(pending))
        if is_closed and chunk[starts[-1] :].strip():
            raise DataError(f"{name} has text after its JSON array. Join the records in one array.")
    if pending.strip() or (is_array and not is_closed):
        raise DataError(
            f"{name}, record {record_count + 1}: a bracket or a quote is never closed. "
            "Check that the file is complete."
        )


def _check_size(name: str, record_number: int, byte_count: int) -> None:
    if byte_count > sizes.MAX_RECORD_BYTES:
        location = f"{name}, record {record_number}"
        raise sizes.too_large(location, sizes.MAX_RECORD_BYTES, "Split it into smaller records.")


def check_separator_count(location: str, record: str | bytes) -> None:
    """Counts the commas and brackets outside of strings."""
    separator_count = 0
    file = io.BytesIO(record.encode() if isinstance(record, str) else record)
    for _, offsets, *_ in _scan_structure(file):
        separator_count += len(offsets)
        if separator_count > sizes.MAX_RECORD_SEPARATORS:
            raise sizes.make_separator_error(location)


def _scan_structure(
    file: IO[bytes],
) -> Iterator[tuple[bytes, NDArray[np.intp], NDArray[np.integer], NDArray[np.intp]]]:
    """Yields each chunk with the offsets of its commas and brackets outside of strings.

    Each of these also has its character, with brackets as braces, and the nesting depth after it.
    """
    depth, is_in_string, is_escaped = 0, False, False
    while chunk := file.read(_CHUNK_BYTES):
        data = np.frombuffer(b"_" + chunk[1:] if is_escaped else chunk, np.uint8)
        is_quote = data == _QUOTE
        is_escaped = False
        if b"\\" in chunk:
            escapes = _find_escapes(data)
            is_escaped = bool(len(escapes)) and int(escapes[-1]) == len(data) - 1
            is_quote[escapes[: len(escapes) - is_escaped] + 1] = False
        folded = data | _BRACE_BIT
        is_candidate = folded == _OPENING
        is_candidate |= folded == _CLOSING
        is_candidate |= data == _COMMA
        is_candidate |= is_quote
        offsets = np.flatnonzero(is_candidate)
        quotes = is_quote.take(offsets)
        in_string = np.logical_xor.accumulate(quotes) ^ is_in_string
        is_in_string = bool(in_string[-1]) if len(offsets) else is_in_string
        offsets = offsets.compress(~(in_string | quotes))
        characters = folded.take(offsets)
        steps = (characters == _OPENING).astype(np.intp) - (characters == _CLOSING)
        depths = depth + np.cumsum(steps)
        depth = int(depths[-1]) if len(depths) else depth
        yield chunk, offsets, characters, depths


def _find_escapes(data: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Returns the offsets of the backslashes that are not themselves escaped."""
    offsets = np.flatnonzero(data == _BACKSLASH)
    run_starts = np.maximum.accumulate(np.where(np.diff(offsets, prepend=-2) > 1, offsets, 0))
    return offsets.compress((offsets - run_starts) % 2 == 0)
