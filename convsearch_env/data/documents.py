"""Splits a directory of documents into passages."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from convsearch_env.data.blocks import Block, split_sections
from convsearch_env.data.files import make_encoding_error, open_text
from convsearch_env.data.worker import ParserWorker
from convsearch_env.errors import DataError
from convsearch_env.markup import encodable
from convsearch_env.records import TITLE_SEPARATOR, Passage

_MARKDOWN_SUFFIXES = (".md", ".markdown")
TEXT_SUFFIXES = (*_MARKDOWN_SUFFIXES, ".txt", ".text", ".rst")
_CONVERTED_SUFFIXES = (".html", ".htm", ".pdf", ".docx")
# Cached indexes are keyed by it, so raise it with any change to the passages that come out.
CUTTING_VERSION = 4
# About 130 words, so that the default `passage_words` shows all of a passage.
MAX_CHARACTERS = 800
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")
_WORDS_THAT_FIT = re.compile(rf"\S.{{0,{MAX_CHARACTERS - 1}}}(?= |$)|\S{{{MAX_CHARACTERS}}}")
_logger = logging.getLogger(__name__)


def is_document(path: Path) -> bool:
    return path.suffix.lower() in (*TEXT_SUFFIXES, *_CONVERTED_SUFFIXES)


def read_documents(
    directory: Path, files: Iterable[Path], allow_empty: bool = False
) -> Iterator[tuple[str, Passage]]:
    """A passage's id is its file's path within `directory`, "#" and its number from 1."""
    is_empty = True
    with closing(ParserWorker()) as worker:
        for path in files:
            relative = path.relative_to(directory).as_posix()
            if encodable(relative) != relative:
                raise DataError(f"The name of {encodable(str(path))} is not UTF-8. Rename it.")
            name = re.sub(r"[-_\s]+", " ", path.stem)
            sections = split_sections(name, _read_blocks(path, worker))
            chunks = ((headings, chunk) for headings, body in sections for chunk in _cut(body))
            number = 0
            for number, (headings, chunk) in enumerate(chunks, 1):
                is_empty = False
                title = TITLE_SEPARATOR.join(headings)
                yield str(path), Passage(f"{relative}#{number}", title, encodable(chunk))
            if not number and path.suffix.lower() in _CONVERTED_SUFFIXES:
                _logger.warning("%s has no text. If it is a scan, run OCR on it first.", path)
    if is_empty and not allow_empty:
        suffixes = ", ".join((*TEXT_SUFFIXES, *_CONVERTED_SUFFIXES))
        raise DataError(f"{directory} has no text in files that end in {suffixes}.")


def _read_blocks(path: Path, worker: ParserWorker) -> Iterable[Block]:
    # The parsers are slow to import, and most corpora need none.
    suffix = path.suffix.lower()
    if suffix in _CONVERTED_SUFFIXES:
        from convsearch_env.data.conversion import check_converters_installed, convert_document

        check_converters_installed(path)
        return worker.parse_file(convert_document, path)
    if suffix == ".rst":
        # Also keeps the roles that a document registers out of this process's docutils.
        return worker.parse_file(_read_restructured_text, path)
    if suffix in _MARKDOWN_SUFFIXES:
        from convsearch_env.data.markdown import parse_markdown

        return parse_markdown(str(path), _read_text(path))
    return [_read_text(path)]


def _read_restructured_text(path: Path) -> Iterator[Block]:
    from convsearch_env.data.restructured_text import parse_restructured_text

    return parse_restructured_text(_read_text(path))


def _read_text(path: Path) -> str:
    with open_text(path) as file:
        text = re.sub(r"\r\n?", "\n", file.read())
    if "\0" in text:
        raise make_encoding_error(path)
    return text


def _cut(text: str) -> Iterator[str]:
    """Joins paragraphs while they fit. One that is too long is divided between sentences."""
    piece = ""
    for part in _parts(text):
        if piece and len(piece) + 1 + len(part) > MAX_CHARACTERS:
            yield piece
            piece = ""
        piece = f"{piece} {part}" if piece else part
    if piece:
        yield piece


def _parts(text: str) -> Iterator[str]:
    for paragraph in re.split(r"\n\s*\n", text):
        line = " ".join(paragraph.split())
        for part in _SENTENCE_END.split(line) if len(line) > MAX_CHARACTERS else [line]:
            yield from _WORDS_THAT_FIT.findall(part)
