"""A run's folder: its settings, its log and its checkpoints. Nothing in it is a pickle."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout
from msgspec import Struct
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from convsearch_agents.training.checksums import compute_checksum, verify_checksums
from convsearch_env import DataError, MissingDataError, OptionError
from convsearch_env.data.files import read_json
from convsearch_env.evaluation.settings import changed_settings
from convsearch_env.folders import replacing, write_atomically

# Raise it with any change to these files but an optional addition, or to what weights mean.
FORMAT_VERSION = 1
RUN_FILE = "run.json"
LOG_FILE = "metrics.jsonl"
FINGERPRINTS_FILE = "train_fingerprints.json"
CHECKPOINTS = ("best", "last")
_MODEL_FILES = ("config.json", "adapter_config.json", "tokenizer_config.json")

Row = dict[str, Any]


class _Versioned(Struct, frozen=True):
    format_version: int


class RunSettings(_Versioned, frozen=True):
    """The contents of `run.json`: all that decides a run's result."""

    recipe: str
    config: dict[str, Any]
    environments: list[dict[str, Any]]

    def changes_since(self, earlier: RunSettings, adjustable: Collection[str] = ()) -> str:
        """The differences in words, or nothing."""
        return changed_settings(_flat(earlier), _flat(self), adjustable)


class Checkpoint(Struct, frozen=True):
    """The tensors after `step` updates, and the best validation return up to then."""

    tensors: dict[str, Tensor]
    step: int
    best_return: float


class _CheckpointHeader(Struct, frozen=True):
    step: int
    best_return: float
    # By tensor name. Release 0.1.0 wrote none.
    checksums: dict[str, int] | None = None


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Turns a failed write into an `OSError` that has a filename, by default `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    except Exception as error:
        # safetensors and tokenizers report Rust's I/O errors only as text.
        if not (match := re.search(r"\(os error (\d+)\)", str(error))):
            raise
        raise OSError(int(match[1]), os.strerror(int(match[1])), str(path)) from error


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".lock")

    def settings(self) -> RunSettings:
        file = self.path / RUN_FILE
        if not file.is_file():
            raise MissingDataError(
                f"{self.path} has no {RUN_FILE}. Name the --out folder of `convsearch train`."
            )
        version = read_json(file, _Versioned).format_version
        if version != FORMAT_VERSION:
            raise DataError(
                f"{self.path} has format {version}, and this release reads {FORMAT_VERSION}. "
                "Open it with the release that wrote it."
            )
        return read_json(file, RunSettings)

    def check_free(self, resume: bool) -> None:
        if self.path.is_file():
            raise OptionError(f"{self.path} is a file. Give --out a folder.")
        files = [RUN_FILE, LOG_FILE, FINGERPRINTS_FILE, *_MODEL_FILES]
        files += [self._file(name).name for name in CHECKPOINTS]
        found = [name for name in files if (self.path / name).exists()]
        if found and not (resume and RUN_FILE in found):
            raise OptionError(
                f"{self.path} holds an earlier run. Add --resume to go on, or choose another --out."
            )

    def claim(
        self,
        settings: RunSettings,
        resume: bool,
        adjustable: Collection[str] = (),
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """Locks the directory until `release`. Only `adjustable` may differ from a stored run.

        `defaults` stand in for the config keys that a run of an earlier release lacks.
        """
        self.check_free(resume)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise OptionError(f"Another process is training in {self.path}. Let it end.") from None
        self.check_free(resume)
        text = msgspec.json.format(msgspec.json.encode(settings))
        as_read = msgspec.json.decode(text, type=RunSettings)
        if not (self.path / RUN_FILE).exists():
            write_atomically(self.path / RUN_FILE, text + b"\n")
            return
        stored = self.settings()
        stored = msgspec.structs.replace(stored, config={**(defaults or {}), **stored.config})
        if changes := as_read.changes_since(stored, adjustable):
            raise OptionError(
                f"The run in {self.path} began with other settings: {changes}. "
                "Resume it with the same command and data, or choose another --out."
            )

    def release(self) -> None:
        self._lock.release()

    def read_environments(self) -> list[dict[str, Any]]:
        """The settings of the run's environments, or an empty list if it has not begun."""
        return self.settings().environments if (self.path / RUN_FILE).is_file() else []

    def write_fingerprints(self, fingerprints: Collection[str]) -> None:
        write_atomically(self.path / FINGERPRINTS_FILE, msgspec.json.encode(sorted(fingerprints)))

    def read_fingerprints(self) -> set[str]:
        """The hashes of the user's own turns that the run trained on, if it stored any."""
        path = self.path / FINGERPRINTS_FILE
        return read_json(path, set[str]) if path.is_file() else set()

    def _file(self, checkpoint: str) -> Path:
        return self.path / f"{checkpoint}.safetensors"

    def has(self, name: str) -> bool:
        return self._file(name).is_file()

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        checksums = {key: compute_checksum(tensor) for key, tensor in checkpoint.tensors.items()}
        header = _CheckpointHeader(checkpoint.step, float(checkpoint.best_return), checksums)
        # One entry, because safetensors writes several in any order.
        metadata = {"progress": msgspec.json.encode(header, order="deterministic").decode()}
        with wrap_write_errors(self._file(name)), replacing(self._file(name)) as partial:
            save_file(checkpoint.tensors, partial, metadata)

    def load(self, name: str, prefix: str = "") -> Checkpoint:
        """With the tensors whose names start with `prefix`."""
        path = self._file(name)
        if not path.is_file():
            raise MissingDataError(f"There is no {path} yet. Train on with --resume.")
        try:
            with safe_open(path, "pt") as file:
                header = msgspec.json.decode(file.metadata()["progress"], type=_CheckpointHeader)
                keys = [key for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118
                tensors = {key: file.get_tensor(key).clone() for key in keys}
        except (SafetensorError, msgspec.MsgspecError, KeyError, TypeError) as error:
            raise DataError(f"{path} is damaged ({error}). Restore it or train again.") from None
        if header.checksums is not None:
            verify_checksums(
                path,
                {key: compute_checksum(tensor) for key, tensor in tensors.items()},
                {key: value for key, value in header.checksums.items() if key.startswith(prefix)},
            )
        return Checkpoint(tensors, header.step, header.best_return)

    def log(self, row: Mapping[str, Any]) -> None:
        with wrap_write_errors(self.path / LOG_FILE), (self.path / LOG_FILE).open("ab") as file:
            file.write(msgspec.json.encode(row) + b"\n")

    def rows(self) -> list[Row]:
        """The log, without a last line that a kill has cut short."""
        path = self.path / LOG_FILE
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        try:
            return [msgspec.json.decode(line, type=Row) for line in lines]
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DataError(f"{path} is damaged ({error}). Remove it to go on.") from None

    def rewind_log(self, step: int) -> None:
        """Drops the rows after `step`, which a resumed run writes again."""
        kept = [row for row in self.rows() if row["step"] <= step]
        with wrap_write_errors(self.path / LOG_FILE):
            write_atomically(self.path / LOG_FILE, msgspec.json.Encoder().encode_lines(kept))


def _flat(settings: RunSettings) -> dict[str, Any]:
    flat = {"recipe": settings.recipe, **settings.config}
    for number, environment in enumerate(settings.environments, 1):
        flat |= {f"{key} of environment {number}": value for key, value in environment.items()}
    return flat
