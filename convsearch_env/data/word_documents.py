"""Converts Word files with MarkItDown."""

import io
import re
from collections.abc import Iterator
from xml.etree import ElementTree
from zipfile import ZipFile

from convsearch_env.data.blocks import Block, end_sentence
from convsearch_env.data.html_documents import MARKDOWNIFY_OPTIONS
from convsearch_env.data.markdown import parse_markdown

_STYLE_MAP = "p[style-name='Title'] => h1:fresh\ncomment-reference => sup"
_MAIN_PART = re.compile(r"word/document\d*\.xml")
# Page headers, page footers and SmartArt.
_SKIPPED_PART = re.compile(r"word/(?:header|footer|diagrams/data)\d*\.xml")


def convert_docx(location: str, data: bytes) -> Iterator[Block]:
    """Appends, once each, the paragraphs that MarkItDown omits. Call it only in the worker."""
    from markitdown import StreamInfo
    from markitdown.converters import DocxConverter

    result = DocxConverter().convert(
        io.BytesIO(data), StreamInfo(), style_map=_STYLE_MAP, **MARKDOWNIFY_OPTIONS
    )
    blocks = list(parse_markdown(location, result.markdown, is_converted=True))
    yield from blocks
    words = _join_words(" ".join(each if isinstance(each, str) else each.text for each in blocks))
    for text in dict.fromkeys(map(_get_paragraph_text, _find_floating_paragraphs(data))):
        if _join_words(text) not in words:
            yield end_sentence(text.strip())


def _join_words(text: str) -> str:
    return " ".join(["", *re.findall(r"\w+", text), ""])


def _find_floating_paragraphs(data: bytes) -> Iterator[ElementTree.Element]:
    """Includes every text box, of which MarkItDown reads only those with a rectangle in VML."""
    with ZipFile(io.BytesIO(data)) as archive:
        for name in sorted(archive.namelist()):
            if _MAIN_PART.fullmatch(name):
                query = ".//{*}txbxContent//{*}p"
            elif _SKIPPED_PART.fullmatch(name):
                query = ".//{*}p"
            else:
                continue
            with archive.open(name) as part:
                yield from ElementTree.parse(part).iterfind(query)


def _get_paragraph_text(element: ElementTree.Element) -> str:
    match element.tag.rpartition("}")[2]:
        case "t":
            return element.text or ""
        case "br" | "cr" | "ptab" | "tab" | "txbxContent":
            return " "
        case "noBreakHyphen":
            return "-"
        case _:
            return "".join(map(_get_paragraph_text, element))
