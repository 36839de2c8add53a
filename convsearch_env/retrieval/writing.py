"""Writes an index's folder, so that it appears whole or not at all."""

import shutil
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from convsearch_env.data.files import checksum_of
from convsearch_env.errors import DataError, OptionError
from convsearch_env.folders import locked, sync
from convsearch_env.records import Passage
from convsearch_env.retrieval import postings
from convsearch_env.retrieval.arrays import growing
from convsearch_env.retrieval.integrity import mark_verified
from convsearch_env.retrieval.store import (
    FORMAT_VERSION,
    HEADER_FILE,
    PASSAGES_FILE,
    STARTS_FILE,
    Header,
    compute_settings_checksum,
)
from convsearch_env.threads import in_threads

VECTORS_FILE = "vectors.faiss"
# A build leaves what another can go on from in files of this ending.
RESUMABLE = ".resumable"
_SCRATCH = ".building"
_OFFSETS_AT_ONCE = 1000
_INDEX_FILES = {HEADER_FILE, PASSAGES_FILE, STARTS_FILE, VECTORS_FILE, *postings.FILES}


@contextmanager
def building(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A new folder that takes the place of `folder` at the end. Its parent is for other files."""
    _check_destination(folder, overwrite)
    scratch = folder.with_name(f".{folder.name}{_SCRATCH}")
    with locked(folder):
        try:
            _clear(scratch, folder)
            _check_destination(folder, overwrite)
            (scratch / "new").mkdir(parents=True)
            yield scratch / "new"
            _check_destination(folder, overwrite)
            if folder.exists():
                folder.rename(scratch / "old")
            (scratch / "new").rename(folder)
            shutil.rmtree(scratch)
        finally:
            _clear(scratch, folder)


def clear_stopped_builds(parent: Path) -> None:
    """Removes what killed builds have left in `parent`, but for what another can go on from."""
    for scratch in list(parent.glob(f".*{_SCRATCH}")):
        folder = scratch.with_name(scratch.stem.removeprefix("."))
        # A build that is running holds its lock.
        with suppress(OSError), locked(folder, wait=False):
            _clear(scratch, folder)


def _clear(scratch: Path, folder: Path) -> None:
    if (scratch / "old").exists() and not folder.exists():
        (scratch / "old").rename(folder)  # a build stopped between its two renames
    if not any(scratch.glob(f"*{RESUMABLE}")):
        shutil.rmtree(scratch, ignore_errors=True)
    for name in ("new", "old"):
        shutil.rmtree(scratch / name, ignore_errors=True)


def _check_destination(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if folder == Path.cwd() or folder.is_mount():
        raise OptionError(f"An index takes the place of its folder. Name a new one in {folder}.")
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
    if not names <= _INDEX_FILES or names in ({VECTORS_FILE}, {HEADER_FILE}):
        raise OptionError(f"{folder} holds files that are no index. Choose a new or empty folder.")
    if names and not overwrite:
        raise OptionError(
            f"{folder} already holds an index. Open it with open_index, "
            "or replace it with overwrite=True or --overwrite."
        )


def storing(passages: Iterable[Passage], folder: Path) -> Generator[Passage]:
    """The same passages, which are stored as they are read."""
    encode = msgspec.msgpack.Encoder().encode
    sizes: list[int] = []
    with (
        (folder / PASSAGES_FILE).open("wb") as file,
        growing(folder / STARTS_FILE, np.int64) as starts,
    ):
        for passage in passages:
            if len(sizes) == _OFFSETS_AT_ONCE:
                starts.extend_offsets(sizes)
                sizes.clear()
            try:
                sizes.append(file.write(encode((passage.id, passage.title, passage.text))))
            except UnicodeEncodeError as error:
                near = error.object[max(0, error.start - 40) : error.end]
                raise DataError(
                    f"A passage has half a character, at {near!r}. Remove it."
                ) from None
            yield passage
        if not sizes:
            raise DataError("The corpus has no passages. Give at least one.")
        starts.extend_offsets(sizes)


def write_store(passages: Iterable[Passage], folder: Path) -> None:
    deque(storing(passages, folder), maxlen=0)


def write_header(
    folder: Path,
    kind: str,
    settings: msgspec.Struct,
    passage_count: int,
    known_checksums: Mapping[str, str] = {},
) -> None:
    """It goes last, and then all files are on the disk."""
    files = sorted(folder.iterdir())
    sizes = {path.name: path.stat().st_size for path in files}
    checksums = in_threads(lambda path: known_checksums.get(path.name) or checksum_of(path), files)
    by_name = dict(zip(sizes, checksums, strict=True))
    settings_checksum = compute_settings_checksum(settings)
    header = Header(
        FORMAT_VERSION, kind, settings, passage_count, sizes, by_name, settings_checksum
    )
    (folder / HEADER_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(header)))
    for path in folder.iterdir():
        sync(path)
    for name, checksum in by_name.items():
        mark_verified(folder / name, checksum)
