"""Where data and indexes are kept, and how a file gets there whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from convsearch_env.errors import OptionError

_APPLICATION = "convsearch-env"
_FALSE_VALUES = ("", "0", "false", "no", "off")


def cache_dir() -> Path:
    return _folder("CONVSEARCH_CACHE", user_cache_path(_APPLICATION))


def default_data_dir() -> Path:
    return _folder("CONVSEARCH_DATA", user_cache_path(_APPLICATION) / "data")


def is_offline() -> bool:
    """Whether downloads are forbidden."""
    return os.environ.get("CONVSEARCH_OFFLINE", "").strip().lower() not in _FALSE_VALUES


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def check_may_replace(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise OptionError(f"{path} exists. Choose another name, or replace it with --overwrite.")


@contextmanager
def reserve_output(path: Path) -> Iterator[None]:
    """Refuses other commands that write `path`. Check whether it exists inside this block.

    Parent directories that it creates are removed if they stay empty.
    """
    new_directories = [parent for parent in path.parents if not parent.exists()]
    with ExitStack() as stack:
        stack.callback(_remove_empty_directories, new_directories)
        try:
            stack.enter_context(locked(path, wait=False))
        except TimeoutError:
            raise OptionError(
                f"Output file {path} is locked by another process. Choose another --out."
            ) from None
        yield


def _remove_empty_directories(directories: list[Path]) -> None:
    with suppress(OSError):
        for directory in directories:
            directory.rmdir()


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Makes the folder of `path`, and keeps other writers away.

    Without `wait`, a lock that another holds is a `TimeoutError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock, blocking=wait):
        try:
            yield
        finally:
            # One who waits for the lock notices this and makes a new one. Windows refuses it.
            with suppress(OSError):
                lock.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then replaces `path` in one step: no reader ever meets half of it.

    Writers of one path take turns, so each can clear what a killed one has left.
    """
    # A folder, since a library may put temporary files of its own beside the one that it writes.
    scratch = path.with_name(f".{path.name}.partial")
    with locked(scratch):
        try:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            yield (partial := scratch / path.name)
            sync(partial)
            partial.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def sync(path: Path) -> None:
    """Returns when the file is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(data)
