"""Limits on what is read of a file at once. They count bytes after unpacking."""

import io
from pathlib import Path
from typing import IO

from convsearch_env.errors import DataError

MAX_TEXT_CHARACTERS = 10_000_000
MAX_RECORD_BYTES = 100_000_000
# A benchmark's whole split may be one JSON value.
MAX_JSON_BYTES = 4_000_000_000
# Each CSV field or JSON value becomes an object that is many times larger than its source.
MAX_RECORD_SEPARATORS = 1_000_000
MAX_EXPANSION_RATIO = 300
MIN_EXPANSION_LIMIT = 300_000_000


def too_large(what: str, limit: int, remedy: str) -> DataError:
    return DataError(f"{what} has over {limit:,} bytes. {remedy}")


def make_separator_error(location: str) -> DataError:
    return DataError(
        f"{location} has over {MAX_RECORD_SEPARATORS:,} separators. Split it into smaller records."
    )


class ExpansionBudget:
    """Refuses a file whose decoded content is out of proportion to its size on disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._byte_count = path, 0
        self._limit = max(MIN_EXPANSION_LIMIT, MAX_EXPANSION_RATIO * path.stat().st_size)

    def add_bytes(self, byte_count: int) -> None:
        self._byte_count += byte_count
        if self._byte_count > self._limit:
            raise DataError(
                f"{self._path} expands to over {self._limit:,} bytes. The limit is "
                f"{MAX_EXPANSION_RATIO} times a file's size, and at least {MIN_EXPANSION_LIMIT:,}. "
                "Check that it is the right file, and save it as uncompressed JSON Lines."
            )


def read_at_most(name: str, file: IO[bytes], limit: int, remedy: str) -> bytes:
    """The rest of the file. Seeking measures it first, without holding what it unpacks."""
    start = file.tell()
    file.seek(limit)
    if file.read(1):
        raise too_large(name, limit, remedy)
    file.seek(start)
    return file.read()


class BoundedRecords(io.BufferedIOBase):
    """Goes under a text stream, and refuses a line or a whole read that is larger than a record.

    It looks at chunks, which costs far less than a check of each line.
    """

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self._file = name, file
        self._line_number, self._line_bytes = 1, 0

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        chunk = self._file.read(size)
        if (last_break := max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))) >= 0:
            self._line_number += chunk.count(b"\n")
            self._line_bytes = -last_break - 1
        self._line_bytes += len(chunk)
        if self._line_bytes > MAX_RECORD_BYTES:
            line = f"{self.name}, line {self._line_number}"
            raise too_large(line, MAX_RECORD_BYTES, "Give each record a line of its own.")
        return chunk

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size >= 0:
            return self.read1(size)
        return read_at_most(self.name, self._file, MAX_RECORD_BYTES, "Cut it into smaller files.")
