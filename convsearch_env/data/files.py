"""Reads files into typed records, with errors that name the file, the line and the cause."""

import codecs
import hashlib
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import IO, Any, TextIO

import msgspec

from convsearch_env.data.json_stream import check_separator_count, split_json_values
from convsearch_env.data.sizes import (
    MAX_JSON_BYTES,
    MAX_RECORD_SEPARATORS,
    BoundedRecords,
    read_at_most,
)
from convsearch_env.errors import DataError, MissingDataError, OptionError
from convsearch_env.folders import cache_dir, write_atomically

NOTED_FROM_BYTES = 16_000_000
_BYTES_BEFORE_AN_ARRAY = 4096
ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zip", ".tar", ".tgz")
_TAR_MAGIC_OFFSET, _TAR_MAGIC_NUMBERS = 257, (b"ustar\x0000", b"ustar  \0")
_INDENTED_OBJECT = re.compile(rb"\s*\{[ \t]*[\r\n]")


def bad_record(where: str, cause: object, remedy: str = "Fix or remove the record.") -> DataError:
    return DataError(f"{where}: {str(cause).rstrip('.')}. {remedy}")


def make_encoding_error(name: object) -> DataError:
    is_table = re.search(r"\.[ct]sv\b", str(name), re.IGNORECASE)
    hint = ' In Excel, choose the file type "CSV UTF-8", or use the .xlsx file.' if is_table else ""
    return DataError(f"{name} is not UTF-8 text: it has another encoding. Save it as UTF-8.{hint}")


def existing_file(path: object, argument: str) -> Path:
    """The absolute path of the file that the user gave as `argument`."""
    if not isinstance(path, str | PathLike):
        raise OptionError(f"{argument} must be the path of a file, not {type(path).__name__}.")
    absolute = Path(path).expanduser().absolute()
    if absolute.is_dir():
        raise OptionError(f"{argument} must be a file, but {absolute} is a folder.")
    if not absolute.is_file():
        raise MissingDataError(f"There is no file {absolute}. Check the path given as {argument}.")
    return absolute


def visible_files(folder: Path) -> list[Path]:
    """In the order of their paths, through all subfolders and links, but none that is hidden."""

    def fail(error: OSError) -> None:
        raise bad_record(str(error.filename), error.strerror, "Check that it is readable.")

    found, visited = [], {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        targets = {name: Path(parent, name).resolve() for name in sorted(folders)}
        folders[:] = [name for name in targets if name[0] != "." and targets[name] not in visited]
        visited.update(targets.values())
        found += [Path(parent, name) for name in files if name[0] != "."]
    return sorted(filter(Path.is_file, found), key=Path.as_posix)


def file_version(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def content_digest(path: Path) -> str:
    """The file's SHA-256. It is read again only when it has changed."""
    return _digest(path, file_version(path))


@lru_cache(maxsize=200_000)
def _digest(path: Path, version: tuple[int, ...]) -> str:
    if path.stat().st_size < NOTED_FROM_BYTES:
        return checksum_of(path)
    # For other processes. The note is only a saving, so an unwritable cache is no failure.
    name = hashlib.sha256(repr((path.absolute(), version)).encode()).hexdigest()[:32]
    note = cache_dir() / "digests" / name
    with suppress(OSError):
        return note.read_text()
    digest = checksum_of(path)
    with suppress(OSError):
        write_atomically(note, digest.encode())
    return digest


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise make_encoding_error(name) from None
    except RecursionError:
        raise DataError(f"{name} is nested too deeply. Check that it is the right file.") from None
    except (
        OSError,
        EOFError,
        lzma.LZMAError,
        zlib.error,
        zipfile.BadZipFile,
        tarfile.TarError,
    ) as error:
        raise bad_record(str(name), error, "Check that the file is whole and readable.") from None


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, unpacked if its name ends as a compressed file's does."""
    from fsspec.core import OpenFile
    from fsspec.implementations.local import LocalFileSystem

    if path.suffix.lower() == ".zip":
        with _reading(path), zipfile.ZipFile(path) as archive:
            if len(names := _members(archive, "*")) != 1:
                raise DataError(f"{path} holds {len(names)} files. Unpack it, and name the folder.")
            with _opened(archive, names[0]) as member:
                yield member
        return
    compression = "gzip" if path.suffix.lower() == ".tgz" else "infer"
    with _reading(path), OpenFile(LocalFileSystem(), str(path), "rb", compression) as file:
        if path.suffix.lower() in ARCHIVE_SUFFIXES and _is_tar(file):
            with _open_tar_member(path, file) as member:
                yield member
        else:
            yield file


def _is_tar(file: IO[bytes]) -> bool:
    """The name may not say so: Search-R1's wiki-18.jsonl.gz is a gzipped tar."""
    header = file.read(tarfile.BLOCKSIZE)
    file.seek(0)
    return header.startswith(_TAR_MAGIC_NUMBERS, _TAR_MAGIC_OFFSET)


@contextmanager
def _open_tar_member(path: Path, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Looks for a second member only after the first, to decompress the archive once."""
    with tarfile.open(fileobj=file, mode="r:") as archive:
        members = (info for info in archive if info.isfile() and Path(info.name).name[:1] != ".")
        if (first := next(members, None)) is None or not (member := archive.extractfile(first)):
            raise DataError(f"{path} is a tar archive without files. Check that it is complete.")
        with member:
            yield member
        if next(members, None) is not None:
            raise DataError(f"{path} holds several files. Unpack it, and name the directory.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens UTF-8 text, unpacked if its name ends as a compressed file's does."""
    with open_bytes(path) as raw, _as_text(str(path), raw) as file:
        yield file


def _as_text(name: str, raw: IO[bytes]) -> TextIO:
    return io.TextIOWrapper(BoundedRecords(name, raw), "utf-8-sig", newline="")


def read_json[Record](path: Path, schema: type[Record]) -> Record:
    """A file that is one JSON value."""
    with open_bytes(path) as raw:
        return _whole_json(str(path), raw, schema)


def _whole_json[Record](name: str, raw: IO[bytes], schema: type[Record]) -> Record:
    remedy = "Save its records as JSON Lines."
    text = read_at_most(name, raw, MAX_JSON_BYTES, remedy).decode("utf-8-sig")
    return decode_json(name, text, schema)


def decode_json[Record](
    where: str, text: str | bytes | msgspec.Raw, schema: type[Record]
) -> Record:
    try:
        return msgspec.json.decode(text, type=schema)
    except msgspec.DecodeError as error:
        raise bad_record(where, error, "Fix the file or get it again.") from None


def read_records[Record](path: Path, schema: type[Record]) -> Generator[tuple[str, Record]]:
    """Each record of JSON Lines or of a JSON array, after its place for use in messages."""
    with open_bytes(path) as raw:
        yield from _records(str(path), raw, schema)


def read_zipped_records[Record](
    path: Path, pattern: str, schema: type[Record]
) -> Iterator[tuple[str, Record]]:
    """The records of the archive's members that match `pattern`, one member at a time."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        if not (names := _members(archive, pattern)):
            raise DataError(f"{path} holds no {pattern}. Check that it is the right file.")
        for name in names:
            with _opened(archive, name) as raw:
                yield from _records(f"{path}, {name}", raw, schema)


def _opened(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    try:
        return archive.open(name)
    except RuntimeError as error:  # a password, or a method such as Deflate64
        raise bad_record(str(archive.filename), error, "Unpack it first.") from None


def _members(archive: zipfile.ZipFile, pattern: str) -> list[str]:
    """Without folders, and without the hidden file that macOS adds for each member."""
    names = (name for name in sorted(archive.namelist()) if fnmatch(name, pattern))
    return [name for name in names if name[-1] != "/" and "/." not in f"/{name}"]


def _records[Record](
    name: str, raw: IO[bytes], schema: type[Record]
) -> Iterator[tuple[str, Record]]:
    prefix = raw.read(_BYTES_BEFORE_AN_ARRAY)
    start = prefix.removeprefix(codecs.BOM_UTF8)
    raw.seek(len(prefix) - len(start))
    texts: Iterable[tuple[int, str | bytes]]
    is_array = start.lstrip().startswith(b"[")
    # Pyserini also takes a .json file that is one indented object.
    if is_array or (_INDENTED_OBJECT.match(start) and ".json" in Path(name.lower()).suffixes):
        texts, unit = enumerate(split_json_values(name, raw, is_array), 1), "record"
    else:
        lines = enumerate(_as_text(name, raw), 1)
        texts, unit = ((number, line) for number, line in lines if not line.isspace()), "line"
    decode = msgspec.json.Decoder(schema).decode
    for number, text in texts:
        where = f"{name}, {unit} {number}"
        if len(text) > MAX_RECORD_SEPARATORS:
            check_separator_count(where, text)
        try:
            yield where, decode(text)
        except msgspec.ValidationError as error:
            raise bad_record(where, error) from None
        except msgspec.DecodeError as error:
            remedy = "Each line must be one whole JSON object (JSON Lines), or the file one array."
            raise bad_record(where, error, remedy) from None


def convert[Record](where: str, fields: Any, schema: type[Record]) -> Record:
    """A record from a dict."""
    try:
        return msgspec.convert(fields, schema)
    except msgspec.ValidationError as error:
        raise bad_record(where, error) from None
