"""Reduces Markdown to headings and plain paragraphs, since answers are spans of passage text."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from markdown_it.token import Token

from convsearch_env.data.blocks import Block, Heading, end_sentence, format_table
from convsearch_env.data.markdown_inline import InlineRenderer
from convsearch_env.data.markdown_parser import MAX_NESTING, get_parser
from convsearch_env.errors import DataError

_FRONT_MATTER = re.compile(
    r"\s*(?:---[ \t]*\n(?P<yaml>.{0,100000}?)\n(?:---|\.\.\.)"
    r"|\+\+\+[ \t]*\n(?P<toml>.{0,100000}?)\n\+\+\+)[ \t]*(?:\n|\Z)",
    re.DOTALL,
)
_HEADING_ANCHOR = re.compile(r"\{:? ?#[\w:.-]+(?: \.[\w-]+)* ?\}$")
_PERMALINK_SIGN = "¶"


def parse_markdown(location: str, text: str, is_converted: bool = False) -> Iterator[Block]:
    """`is_converted` marks a converter's output: CommonMark and tables, with no extensions."""
    if not is_converted:
        metadata, text = _split_front_matter(text)
        if isinstance(title := metadata.get("title"), str):
            yield Heading(0, " ".join(title.split()))
    environment: dict[str, Any] = {}
    tokens = get_parser(is_converted).parse(text, environment)
    if any(token.level + 1 >= MAX_NESTING for token in tokens):
        raise DataError(
            f"{location} nests lists or quotes too deeply: the limit is {MAX_NESTING} levels, "
            "and a list takes two. Flatten them."
        )
    yield from _extract_blocks(tokens, InlineRenderer(text, is_converted))


def _split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """A leading block is front matter only if it parses as a YAML or TOML mapping."""
    if not (match := _FRONT_MATTER.match(text)):
        return {}, text
    try:
        if match["toml"] is not None:
            metadata = tomllib.loads(match["toml"])
        else:
            # BaseLoader constructs only strings, lists and dicts, so `title: 1984` stays a string.
            metadata = yaml.load(match["yaml"], yaml.BaseLoader)
    except yaml.YAMLError, ValueError, RecursionError:
        return {}, text
    return (metadata, text[match.end() :]) if metadata and type(metadata) is dict else ({}, text)


def _extract_blocks(tokens: Sequence[Token], renderer: InlineRenderer) -> Iterator[Block]:
    used_labels = set(_find_link_labels(tokens))
    rows: list[list[str]] = []
    item_counts: list[int] = []
    for index, token in enumerate(tokens):
        previous = tokens[index - 1]
        if token.type == "table_row":
            rows.append([])
        elif token.type == "table_close":
            yield from format_table(rows[0], rows[1:])
            rows = []
        elif token.type == "inline" and rows:
            rows[-1].append(renderer.render(token.children or []))
        elif token.type == "inline" and previous.type == "heading_open" and not previous.level:
            yield from _extract_heading(int(previous.tag[1]), token.children or [], renderer)
        elif token.type == "inline":
            text = renderer.render(token.children or [])
            yield end_sentence(text) if token.level > 1 or token.meta.get("is_sentence") else text
        elif token.type == "definition" and token.meta["id"] in used_labels:
            # Links use the first definition of a label, so any later one is text.
            used_labels.remove(token.meta["id"])
        elif token.type == "ordered_list_open":
            item_counts.append(0)
        elif token.type == "ordered_list_close":
            item_counts.pop()
        elif token.type == "list_item_open" and token.info:
            item_counts[-1] += 1
            # A number that does not count the items is text, as in "1702. The harbor opens."
            if int(token.info) not in (1, item_counts[-1]):
                yield f"{token.info}{token.markup}"
        elif token.content:
            yield token.content


def _find_link_labels(tokens: Sequence[Token]) -> Iterator[str]:
    for token in tokens:
        if token.type in ("link_open", "image") and "label" in token.meta:
            yield token.meta["label"]
        yield from _find_link_labels(token.children or [])


def _extract_heading(
    level: int, children: Sequence[Token], renderer: InlineRenderer
) -> Iterator[Block]:
    """The descriptions of a heading's logos and badges go to the body, not to the title."""
    text = renderer.render([child for child in children if child.type != "image"])
    if not renderer.is_converted:
        text = _HEADING_ANCHOR.sub("", text)
    yield Heading(level, text.removesuffix(_PERMALINK_SIGN).strip())
    yield renderer.render([child for child in children if child.type == "image"])
