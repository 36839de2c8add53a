"""Converts HTML, PDF and Word documents in the parser worker's process."""

import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from convsearch_env.data.blocks import Block
from convsearch_env.data.sizes import MAX_RECORD_BYTES, MAX_TEXT_CHARACTERS, read_at_most
from convsearch_env.errors import DataError
from convsearch_env.extras import MissingExtraError, needs_extra

_REQUIRED_MODULES = ("markitdown", "mammoth", "pypdfium2")
# PDFium replaces a hyphen at the end of a line with this noncharacter.
_HYPHENATED_WORD = re.compile(r"\b(\w+)\ufffe(\w+)")


def check_converters_installed(path: Path) -> None:
    """Imports nothing, since only the worker may load ONNX Runtime."""
    missing_modules = [name for name in _REQUIRED_MODULES if find_spec(name) is None]
    if not missing_modules:
        return
    alternative = "To read the other documents without this file, move it out of the directory."
    if sys.version_info >= (3, 15):
        raise MissingExtraError(
            f"Reading {path} needs the extra 'documents', which has no build for Python 3.15 or "
            f"later yet. {alternative} To read it too, install the extra on Python 3.14."
        )
    with needs_extra("documents", f"Reading {path}", alternative):
        raise ModuleNotFoundError(f"No module named {missing_modules[0]!r}")


def convert_document(path: Path) -> Iterator[Block]:
    """Uses the converter for the file's extension, so nothing is guessed from its content."""
    with path.open("rb") as file:
        data = read_at_most(str(path), file, MAX_RECORD_BYTES, "Split it into smaller files.")
    if (suffix := path.suffix.lower()) == ".pdf":
        yield _extract_pdf_text(path, data)
    elif suffix == ".docx":
        from convsearch_env.data.word_documents import convert_docx

        yield from convert_docx(str(path), data)
    else:
        from convsearch_env.data.html_documents import convert_html

        yield from convert_html(str(path), data)


def _extract_pdf_text(path: Path, data: bytes) -> str:
    """Uses PDFium, since MarkItDown joins the words of a typeset PDF that has a table."""
    import pypdfium2

    pages, character_count = [], 0
    with pypdfium2.PdfDocument(data) as document:
        for page in document:
            pages.append(page.get_textpage().get_text_range())
            page.close()
            character_count += len(pages[-1])
            if character_count > MAX_TEXT_CHARACTERS:
                raise DataError(f"{path} has over {MAX_TEXT_CHARACTERS:,} characters. Split it.")
    text = "\n\n".join(pages)
    words = set(re.findall(r"\w+", _HYPHENATED_WORD.sub(" ", text).lower()))

    def join_parts(match: re.Match[str]) -> str:
        """The hyphen belongs to a compound whose parts, but not whose join, occur elsewhere."""
        first, second = match[1].lower(), match[2].lower()
        is_compound = first + second not in words and first in words and second in words
        return ("-" if is_compound else "").join(match.groups())

    return _HYPHENATED_WORD.sub(join_parts, text).replace("\ufffe", "-")
