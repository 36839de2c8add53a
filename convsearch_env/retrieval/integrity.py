"""Compares an index's files with their checksums, and remembers which large ones have matched.

A marker in the cache records a match. Its name covers the file's inode, size and timestamps, so
copying or modifying the file invalidates it.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from convsearch_env.data.files import checksum_of, file_version
from convsearch_env.folders import cache_dir

# Smaller files are read on every open, and get no marker.
MIN_MARKED_BYTES = 1_000_000
# How much of the larger files without a marker one open may read.
MAX_BYTES_READ_ON_OPEN = 128_000_000


def select_files_to_verify(directory: Path, checksums: Mapping[str, str]) -> list[str]:
    """The names of the files to read on opening an index, smallest first."""
    sizes = {name: (directory / name).stat().st_size for name in checksums}
    selected, remaining_bytes = [], MAX_BYTES_READ_ON_OPEN
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] < MIN_MARKED_BYTES:
            selected.append(name)
        elif sizes[name] <= remaining_bytes and not is_verified(directory / name, checksums[name]):
            selected.append(name)
            remaining_bytes -= sizes[name]
    return selected


def verify_checksum(path: Path, checksum: str) -> bool:
    """Reads the file, and records whether it matches."""
    marker = _get_marker_path(path, checksum)
    if checksum_of(path) == checksum:
        _write_marker(marker)
        return True
    if marker:
        with suppress(OSError):
            marker.unlink()
    return False


def mark_verified(path: Path, checksum: str) -> None:
    _write_marker(_get_marker_path(path, checksum))


def is_verified(path: Path, checksum: str) -> bool:
    """Whether the file of an opened index has matched `checksum` since it last changed."""
    marker = _get_marker_path(path, checksum)
    return marker is None or marker.exists()


def _get_marker_path(path: Path, checksum: str) -> Path | None:
    if path.stat().st_size < MIN_MARKED_BYTES:
        return None
    name = hashlib.sha256(repr((checksum, file_version(path))).encode()).hexdigest()[:32]
    return cache_dir() / "verified" / name


def _write_marker(marker: Path | None) -> None:
    if marker:
        # A marker only saves work, so an unwritable cache is no failure.
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
