"""Converts HTML with MarkItDown."""

import re
from collections.abc import Iterator
from typing import Any

from bs4 import BeautifulSoup, Declaration, ProcessingInstruction
from markdown_it.common.html_blocks import block_names

from convsearch_env.data.blocks import Block, Heading
from convsearch_env.data.markdown import parse_markdown

MARKDOWNIFY_OPTIONS: dict[str, Any] = {
    "escape_misc": True,
    "strip": ["b", "strong", "i", "em", "u"],
    "sup_symbol": "<sup>",
    "table_infer_header": True,
    # Collapses newlines in text, where they could start a Markdown block inside a code span.
    "wrap": True,
    "wrap_width": None,
}
# In minified HTML, MarkItDown would join the words of adjacent elements of these types.
_BLOCK_TAG = re.compile(rf"(?=</?(?:{'|'.join(block_names)}|button|label|textarea)[\s>])")
_INLINE_ELEMENTS = frozenset({"a", "code", "del", "kbd", "s", "samp", "strike", "sup", "video"})
_MULTILINE_ELEMENTS = frozenset({*block_names, "br"})
# Their Markdown is a fence that the content can close, or an indented block that parses as code.
_PREFORMATTED_ELEMENTS = ["dd", "plaintext", "pre", "xmp"]


def convert_html(location: str, data: bytes) -> Iterator[Block]:
    """Call it only in the parser worker, which disables the telemetry of ONNX Runtime."""
    from markitdown.converters import HtmlConverter

    soup = BeautifulSoup(data, "html.parser", from_encoding="utf-8")
    if title := soup.select_one("title:not(svg title)"):
        yield Heading(0, " ".join(title.extract().get_text().split()))
    _normalize_blocks(soup)
    _normalize_tables(soup)
    html = _BLOCK_TAG.sub(" ", str(soup))
    try:
        result = HtmlConverter().convert_string(html, strict=True, **MARKDOWNIFY_OPTIONS)
    except RecursionError:
        # MarkItDown's own fallback returns unescaped text, which must not be parsed as Markdown.
        yield soup.get_text(" ")
    else:
        yield from parse_markdown(location, result.markdown, is_converted=True)


def _normalize_blocks(soup: BeautifulSoup) -> None:
    """Replaces the elements that Markdown cannot express with `div`, whose text is escaped."""
    # MarkItDown converts only the first `body`, whereas browsers also show what follows it.
    for element in soup.find_all(["body", *_PREFORMATTED_ELEMENTS]):
        element.name = "div"
    for element in soup.find_all(_INLINE_ELEMENTS):
        if element.find(_MULTILINE_ELEMENTS):
            element.name = "div"
    for node in list(soup.descendants):
        if isinstance(node, Declaration | ProcessingInstruction):
            node.extract()


def _normalize_tables(soup: BeautifulSoup) -> None:
    """A Markdown table has only rows of inline text, and its header must be the first element."""
    for table in soup.find_all("table"):
        if table.find("table"):
            for element in table.find_all(["caption", "tr", "td", "th"]):
                if element.find_parent("table") is table:
                    element.name = "div"
            table.name = "div"
            continue
        for caption in table.find_all("caption"):
            table.insert_before(caption)
            caption.name = "p"
        for element in table.find_all(["hr", "li", "ol", "ul"]):
            element.name = "div"
        for element in table.find_all(["col", "colgroup", "tbody", "tfoot", "thead"]):
            # Serializes the children without the tag. `unwrap` takes quadratic time.
            element.hidden = True
