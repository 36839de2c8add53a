"""Finds a benchmark's files in the data folder, and downloads those that are missing."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from convsearch_env.errors import MissingDataError
from convsearch_env.folders import is_offline, locked, sync

HUB = "https://huggingface.co"
# Sizes and ranges must count the file's own bytes.
UNCOMPRESSED = {"Accept-Encoding": "identity"}
_NOTHING_LEFT = 416
_logger = logging.getLogger(__name__)


class DataFile(Struct, frozen=True):
    """A file of a benchmark.

    Attributes:
        path: Its place in the benchmark's folder, which is the upstream layout.
        alternatives: Its places in other layouts, which are read but never downloaded.
        checksum: "algorithm:digest" of the download, where it is known.
        is_large: Whether it has over 1 GB, so that only `convsearch data get` downloads it.
    """

    path: str
    url: str
    required: bool = True
    alternatives: tuple[str, ...] = ()
    checksum: str | None = None
    is_large: bool = False

    def find(self, folder: Path) -> Path | None:
        paths = (folder / path for path in (self.path, *self.alternatives))
        return next(filter(Path.is_file, paths), None)

    def address(self, folder: Path) -> str:
        """A mirror has the layout of a data folder."""
        if mirror := os.environ.get("CONVSEARCH_MIRROR"):
            return f"{mirror.rstrip('/')}/{folder.name}/{quote(self.path)}"
        return self.url.replace(HUB, os.environ.get("HF_ENDPOINT", HUB).rstrip("/"), 1)

    def missing(self, folder: Path, reason: str) -> MissingDataError:
        return MissingDataError(
            f"The data file {folder / self.path} is missing, and {reason}. Get it from {self.url} "
            "and put it there, or point data_dir= or $CONVSEARCH_DATA at the folder that holds "
            f"{folder.name}/."
        )


def obtain(files: Sequence[DataFile], folder: Path) -> tuple[Path | None, ...]:
    """Each file's path, or None for an optional one that is not to be had.

    Optional files come only along with a required one, so that complete data needs no network.
    They come first, so that an interruption cannot leave the data looking complete.
    """
    if lacking := [file for file in files if file.required and not file.find(folder)]:
        if large := next((file for file in lacking if file.is_large), None):
            command = f"convsearch data get {folder.name} --corpus"
            raise large.missing(folder, f"at over 1 GB only `{command}` downloads it")
        failures = []
        for file in files:
            try:
                if not file.required and not file.find(folder):
                    download(file, folder)
            except MissingDataError as error:
                failures.append(error)
        for file in lacking:
            download(file, folder)
        for failure in failures:
            _logger.warning("Going on without an optional file. %s", failure)
    return tuple(file.find(folder) for file in files)


def download(file: DataFile, folder: Path) -> Path:
    """Goes on from where an earlier try stopped. The final name appears only on a whole file."""
    path, url = folder / file.path, file.address(folder)
    if path.is_file():
        return path
    partial = path.with_name(f".{path.name}.{hashlib.sha256(url.encode()).hexdigest()[:8]}.partial")
    if is_offline():
        raise file.missing(folder, "$CONVSEARCH_OFFLINE forbids downloads")
    try:
        with locked(path):
            # Another process may have got it while this one waited.
            if not path.is_file():
                _complete(url, partial, path.name)
                if fault := _fault(partial, file.checksum):
                    partial.unlink()
                    raise OSError(fault)
                partial.replace(path)
    except Exception as error:  # which HTTP library raises depends on the Hub client's version
        raise file.missing(folder, f"its download failed ({cause_of(error)})") from error
    return path


def cause_of(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _complete(url: str, partial: Path, name: str) -> None:
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.file_download import http_get

    with partial.open("ab") as file:
        try:
            http_get(
                url, file, resume_size=file.tell(), headers=UNCOMPRESSED, displayed_filename=name
            )
        except HfHubHTTPError as error:
            if error.response.status_code != _NOTHING_LEFT:
                raise
    sync(partial)


def _fault(path: Path, checksum: str | None) -> str | None:
    with path.open("rb") as file:
        start = file.read(100).lstrip()
        if not start or start.startswith(b"<"):
            return "the server sent a web page or nothing in its place"
        if checksum is None:
            return None
        algorithm, _, expected = checksum.partition(":")
        file.seek(0)
        found = hashlib.file_digest(file, algorithm).hexdigest()
    return None if found == expected else f"its {algorithm} is {found}, not {expected}"
