"""Reads passages from users' files, folders and lists."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import Struct, field, json
from msgspec.structs import asdict

from convsearch_env.data.columns import Columns, normalize_column_name
from convsearch_env.data.documents import TEXT_SUFFIXES, is_document, read_documents
from convsearch_env.data.files import bad_record, convert, existing_file, visible_files
from convsearch_env.data.seen import SeenIds
from convsearch_env.data.sizes import MAX_TEXT_CHARACTERS
from convsearch_env.data.tables import format_of, has_columns, read_rows
from convsearch_env.data.titles import split_title
from convsearch_env.data.workbooks import WORKBOOK_SUFFIXES
from convsearch_env.errors import DataError, OptionError
from convsearch_env.folders import replacing
from convsearch_env.records import TITLE_SEPARATOR, Passage

PassageSource = str | PathLike[str] | Iterable[Passage | Mapping[str, Any]]
# A passage, after the place where it stands for use in messages.
Located = tuple[str, Passage]


class _Row(Struct):
    id: str | int | None = None
    beir_id: str | int | None = field(default=None, name="_id")
    title: str | None = None
    sub_title: str | None = None
    text: str | None = None
    contents: str | None = None


_COLUMNS = Columns(frozenset(_Row.__struct_encode_fields__), [("text", "contents"), ("id", "_id")])
_SHARD_FORMATS = (".jsonl", ".ndjson", ".tsv", ".csv", ".parquet")
# These are often metadata beside the corpus, so they are read only where those are absent.
_SECONDARY_SHARD_FORMATS = (".json", *WORKBOOK_SUFFIXES)
_DATA_CARDS = ("readme", "license", "licence")
_logger = logging.getLogger(__name__)


def read_passages(source: PassageSource) -> Iterator[Passage]:
    """The distinct passages of a file, a folder of documents, or `Passage` records or dicts."""
    return distinct(locate_source(source, "passages"))


def locate_source(source: PassageSource, argument: str) -> Iterator[Located]:
    """The passages of what the user gave as `argument`."""
    if isinstance(source, str | PathLike):
        if (folder := Path(source).expanduser()).is_dir():
            return _read_folder(folder.absolute())
        return read_passage_file(existing_file(source, argument))
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise OptionError(
            f"{argument} must be a path, a list or one split of a datasets.Dataset, "
            f"not {type(source).__name__}."
        )
    return locate(source, "passage")


def corpus_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files that are read, and the rest. Beside passage files, a README is no document."""
    files = visible_files(folder)
    # Office keeps a lock file such as "~$report.docx" beside each open document.
    files = [path for path in files if not path.name.startswith("~$")]
    read = list(filter(is_document, files))
    content = [path for path in read if path.stem.lower() not in _DATA_CARDS]
    if not any(path.suffix.lower() in TEXT_SUFFIXES for path in content):
        primary, secondary = (
            [path for path in files if format_of(path) in formats]
            for formats in (_SHARD_FORMATS, _SECONDARY_SHARD_FORMATS)
        )
        if shards := _select_shards(primary) or _select_shards(secondary):
            read = shards + content
        elif not content:
            # Reading a table without passage columns raises the error that names them.
            read = primary or read or secondary
    return read, sorted(set(files).difference(read))


def _select_shards(paths: list[Path]) -> list[Path]:
    """Returns those with passage columns. Beside one, an unreadable file is a damaged shard."""
    shards, has_valid_shard = [], False
    for path in paths:
        # BEIR's queries have the same columns as its corpus.
        if path.name == "queries.jsonl" and path.with_name("corpus.jsonl") in paths:
            continue
        try:
            if has_columns(path, _COLUMNS):
                shards.append(path)
                has_valid_shard = True
        except DataError:
            shards.append(path)
    return shards if has_valid_shard else []


def _read_folder(folder: Path) -> Iterator[Located]:
    read, others = corpus_files(folder)
    shards = [path for path in read if not is_document(path)]
    yield from chain.from_iterable(map(read_passage_file, shards))
    if (documents := list(filter(is_document, read))) or not shards:
        yield from read_documents(folder, documents, allow_empty=bool(shards))
    if endings := Counter(path.suffix or path.name for path in others):
        listed = ", ".join(f"{count:,} {ending!r}" for ending, count in endings.most_common(10))
        _logger.warning("Files left out of %s: %s.", folder, listed)


def locate(passages: Iterable[Passage | Mapping[str, Any]], name: str) -> Iterator[Located]:
    """Passages that stand in no file, named by their number."""
    for number, item in enumerate(passages, 1):
        where = f"{name} {number}"
        if isinstance(item, Passage) and {type(item.id), type(item.title), type(item.text)} == {
            str
        }:
            yield where, item
        else:
            # A record does not check its own types, and an index of wrong ones could not be read.
            fields = asdict(item) if isinstance(item, Passage) else item
            yield where, passage_of(where, fields)


def read_passage_file(path: Path) -> Iterator[Located]:
    """Passages from JSON Lines, TSV, CSV, a workbook or Parquet, as the file's name says."""
    where = ""
    for where, row in read_rows(path, _COLUMNS):
        yield where, passage_of(where, row)
    if not where:
        raise DataError(f"{path} has no passages. Check that it is the right file.")


def write_passages(passages: Iterable[Passage], path: Path) -> None:
    """As JSON Lines."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.writelines(json.encode(passage) + b"\n" for passage in passages)


def passage_of(where: str, fields: Any) -> Passage:
    if isinstance(fields, Mapping) and not fields.keys() <= _COLUMNS.read:
        fields = {normalize_column_name(str(key)): value for key, value in fields.items()} | dict(
            fields
        )
    row = convert(where, fields, _Row)
    passage_id = row.beir_id if row.id is None else row.id
    if passage_id is None or not str(passage_id).strip():
        raise bad_record(where, "the passage has no id", "Give it an `id` or `_id`.")
    title, text = TITLE_SEPARATOR.join(filter(None, [row.title, row.sub_title])), row.text
    if text is None:
        if row.contents is None:
            raise bad_record(where, "the passage has no text", "Give it `text` or `contents`.")
        title, text = (title, row.contents) if title else split_title(row.contents)
    return Passage(str(passage_id).strip(), title, text)


def distinct(
    passages: Iterable[Located], canonical_id: Callable[[str], str] = str
) -> Iterator[Passage]:
    """Drops repeats of a passage, and refuses an id that stands for two different texts."""
    with closing(SeenIds()) as seen:
        for where, passage in passages:
            if len(passage.title) + len(passage.text) > MAX_TEXT_CHARACTERS:
                cause = f"the passage has over {MAX_TEXT_CHARACTERS:,} characters"
                raise bad_record(where, cause, "Cut it into shorter ones.")
            text_hash = hash(passage.text.strip())
            earlier = seen.add(canonical_id(passage.id), text_hash)
            if earlier is None:
                yield passage
            elif earlier != text_hash:
                raise id_taken(where, passage)


def id_taken(where: str, passage: Passage) -> DataError:
    cause = f"the id {passage.id!r} already stands for a passage with another text"
    return bad_record(where, cause, "Give each passage of the corpus an id of its own.")
