"""What every index's folder has: a header and the passages, opened as memory maps."""

import hashlib
import mmap
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any, ClassVar, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from convsearch_env.errors import DataError, MissingDataError, OptionError
from convsearch_env.records import Passage
from convsearch_env.retrieval.integrity import select_files_to_verify, verify_checksum

# Raise it with any change to the files but an optional addition.
FORMAT_VERSION = 2
HEADER_FILE = "index.json"
PASSAGES_FILE = "passages.msgpack"
STARTS_FILE = "passage_starts.npy"
_READ_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, IndexError)


class _Versioned(msgspec.Struct, frozen=True):
    format_version: int


class Header(_Versioned, frozen=True, omit_defaults=True):
    """The contents of `index.json`. Checksums are SHA-256. Release 0.1.0 wrote none of settings."""

    kind: str
    settings: Any
    passage_count: int
    file_sizes: dict[str, int]
    checksums: dict[str, str]
    settings_checksum: str | None = None


def compute_settings_checksum(settings: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()


def read_header(folder: Path) -> Header:
    """After checking that each file has the size that it states."""
    if not (folder / HEADER_FILE).is_file():
        raise MissingDataError(
            f"{folder} is no index: it has no {HEADER_FILE}. "
            "Build one with `convsearch index` or BM25.build(passages, folder)."
        )
    data = (folder / HEADER_FILE).read_bytes()
    try:
        version = msgspec.json.decode(data, type=_Versioned).format_version
        if version != FORMAT_VERSION:
            raise unusable(
                folder, f"its format is {version}, and this release has {FORMAT_VERSION}"
            )
        header = msgspec.json.decode(data, type=Header)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise unusable(folder, f"{HEADER_FILE} is damaged ({error})") from None
    if header.checksums.keys() != header.file_sizes.keys() | {PASSAGES_FILE, STARTS_FILE}:
        raise unusable(folder, f"{HEADER_FILE} is damaged (checksums and file_sizes disagree)")
    if header.settings_checksum not in (None, compute_settings_checksum(header.settings)):
        raise unusable(folder, f"{HEADER_FILE} is damaged (settings changed after the build)")
    for name, size in header.file_sizes.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            raise unusable(folder, f"{name} is missing or is not {size:,} bytes long")
    return header


def unusable(folder: Path, cause: str) -> DataError:
    return DataError(f"Cannot open the index in {folder}: {cause}. Build it again.")


def make_damage_error(directory: Path, file_names: Iterable[str], reason: str) -> DataError:
    """For damage that a read finds after the index has opened."""
    return DataError(
        f"{directory / ' or '.join(file_names)} is damaged: {reason}. "
        f"Restore it, or delete {directory} and build the index again."
    )


def mapped_array(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except ValueError, EOFError, SyntaxError, TokenError, TypeError:
        # NumPy parses the array's header as a Python literal, hence the range of errors.
        raise unusable(path.parent, f"{path.name} is damaged") from None


def validate_array(path: Path, array: NDArray[Any], dtype: type, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        expected, actual = f"{np.dtype(dtype)} {shape}", f"{array.dtype} {array.shape}"
        raise unusable(
            path.parent, f"{path.name} is damaged (the other files imply {expected}, got {actual})"
        )


class _Named(msgspec.Struct, array_like=True, gc=False):
    """A stored passage's first field. The decoder skips the others."""

    id: str


class PassageStore:
    """The passages in a folder, by their position in the corpus."""

    def __init__(self, folder: Path) -> None:
        self._directory, starts = folder, mapped_array(folder / STARTS_FILE)
        validate_array(folder / STARTS_FILE, starts, np.int64, (starts.size,))
        # A memoryview yields plain ints, several times faster than an array does.
        self._starts = starts.data
        with (folder / PASSAGES_FILE).open("rb") as file:
            self._passages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._decode = msgspec.msgpack.Decoder(tuple[str, str, str]).decode
        self._decode_id = msgspec.msgpack.Decoder(_Named).decode

    def fields(self, number: int) -> tuple[str, str, str]:
        """A passage's id, title and text."""
        try:
            return self._decode(self._passages[self._starts[number] : self._starts[number + 1]])
        except _READ_ERRORS as error:
            raise self._make_read_error(error) from None

    def ids(self, numbers: Iterable[int]) -> list[str]:
        decode, passages, starts = self._decode_id, self._passages, self._starts
        try:
            return [decode(passages[starts[number] : starts[number + 1]]).id for number in numbers]
        except _READ_ERRORS as error:
            raise self._make_read_error(error) from None

    def _make_read_error(self, error: Exception) -> DataError:
        reason = f"cannot decode a passage ({error})"
        return make_damage_error(self._directory, (PASSAGES_FILE, STARTS_FILE), reason)

    def passages(self, start: int = 0, every: int = 1) -> Iterator[Passage]:
        return (Passage(*self.fields(number)) for number in range(start, len(self), every))

    def __len__(self) -> int:
        return len(self._starts) - 1


class PassageCollection(Protocol):
    """A corpus whose passages can be listed."""

    @property
    def corpus_digest(self) -> str: ...

    def passages(self, every: int = 1) -> Iterator[Passage]: ...

    def __len__(self) -> int: ...


class StoredIndex[Settings]:
    """An index that holds its passages. A copy or pickle holds only its folder's path."""

    kind: ClassVar[str]

    def __init__(self, folder: str | PathLike[str], settings_type: type[Settings]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self._header = read_header(self.folder)
        if self._header.kind != self.kind:
            raise OptionError(
                f"The index in {self.folder} is {self._header.kind}, not {self.kind}. "
                "Open it with open_index."
            )
        try:
            self.settings = msgspec.convert(self._header.settings, settings_type)
        except msgspec.ValidationError as error:
            raise unusable(self.folder, f"{HEADER_FILE} is damaged ({error})") from None
        self._verify_files(select_files_to_verify(self.folder, self._header.checksums))
        self._store = PassageStore(self.folder)
        if len(self._store) != len(self):
            counts = f"passage_count is {len(self)}, but {STARTS_FILE} has {len(self._store)}"
            raise unusable(self.folder, f"{HEADER_FILE} is damaged ({counts})")

    @property
    def corpus_digest(self) -> str:
        """The same for any two indexes of the same passages in the same order."""
        return self._header.checksums[PASSAGES_FILE]

    @property
    def identity(self) -> str:
        """What results record of it, which changes with a build from other passages or settings."""
        return f"{self.folder} {hashlib.sha256(msgspec.json.encode(self._header)).hexdigest()[:8]}"

    def passages(self, every: int = 1) -> Iterator[Passage]:
        """The corpus in its order, or with `every` above 1 an even sample of it."""
        return self._store.passages(every=every)

    def verify(self) -> None:
        """Reads all files, and raises `DataError` if one has changed since the build."""
        self._verify_files(self._header.checksums)

    def _verify_files(self, names: Iterable[str]) -> None:
        for name in names:
            if not verify_checksum(self.folder / name, self._header.checksums[name]):
                raise unusable(self.folder, f"{name} does not have its checksum")

    def __len__(self) -> int:
        return self._header.passage_count

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self.folder,)

    def __repr__(self) -> str:
        return f"{type(self).__name__}.load({str(self.folder)!r})"
