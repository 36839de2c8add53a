"""Renders inline Markdown as plain text. Whatever may be either markup or text is kept."""

import re
from collections import defaultdict
from collections.abc import Sequence
from html.parser import HTMLParser

import regex
from markdown_it.common.html_blocks import block_names
from markdown_it.token import Token

from convsearch_env.data.directives import get_role_text
from convsearch_env.text import UNSPACED_SCRIPTS

# Elements that may begin or end inside a word, as in H<sub>2</sub>O.
_INTRAWORD_ELEMENTS = frozenset({"b", "em", "i", "mark", "small", "strong", "sub", "u", "wbr"})
_INLINE_ELEMENTS = frozenset(
    {"a", "abbr", "cite", "code", "del", "dfn", "font", "ins", "kbd", "q", "s", "samp", "span"}
    | {"strike", "sup", "time", "tt", "var"}
)
_BLOCK_ELEMENTS = frozenset(
    {*block_names, "audio", "br", "button", "img", "label", "picture", "pre", "script", "source"}
    | {"style", "video"}
)
_ELEMENTS = _INTRAWORD_ELEMENTS | _INLINE_ELEMENTS | _BLOCK_ELEMENTS
_BOOLEAN_ATTRIBUTES = frozenset(
    {"allowfullscreen", "async", "autoplay", "controls", "defer", "hidden", "loop", "markdown"}
    | {"muted", "nowrap", "open"}
)
_TEXT_ATTRIBUTES = ("alt", "title", "aria-label", "label", "summary")
_TAG = re.compile(r"<(/?)([a-z][a-z\d]*|[A-Z][A-Z\d]*)(?=[\s/>])")
_CLOSING_TAG = re.compile(r"</(\w+)\s*>")
_WIKI_LINK = re.compile(r"(?<![\w\]])\[\[(?!\s)(?:[^\[\]|]*\|)?([^\[\]|]+)\]\](?![\w\[])")
_FOOTNOTE = re.compile(r"\[\^([^\s\[\]]+)\]")
_ROLE = re.compile(r"\{([\w:-]{1,40})\}$")
_PYTHON_SPECIAL_NAME = re.compile(r"[a-z][a-z_]*")
# Becomes a space between two word characters, and nothing elsewhere. The parser replaces NULs.
_WORD_BOUNDARY = "\0"
_WORD_CHARACTER = rf"(?![{UNSPACED_SCRIPTS}\p{{Hangul}}])[\p{{L}}\p{{N}}\p{{M}}]"
_BOUNDARY_IN_WORD = regex.compile(rf"(?<={_WORD_CHARACTER})\0+(?={_WORD_CHARACTER})")


class InlineRenderer:
    def __init__(self, document: str, is_converted: bool) -> None:
        """A converter writes no wiki links, footnotes or roles. Its link titles are tooltips."""
        self._closed_elements = {name.lower() for name in _CLOSING_TAG.findall(document)}
        self.is_converted = is_converted

    def render(self, tokens: Sequence[Token]) -> str:
        parts = [token.content for token in tokens]
        link_title = ""
        for index, token in enumerate(tokens):
            if token.type == "text" and not self.is_converted:
                parts[index] = _FOOTNOTE.sub(r" [\1]", _WIKI_LINK.sub(r"\1", token.content))
            elif token.type.endswith("break"):
                parts[index] = "\n"
            elif token.type == "code_inline":
                code = token.content
                if index and not self.is_converted and (role := _ROLE.search(parts[index - 1])):
                    parts[index - 1] = parts[index - 1][: role.start()]
                    code = get_role_text(role[1], code)
                parts[index] = f"{_WORD_BOUNDARY}{code}{_WORD_BOUNDARY}"
            elif token.type == "image":
                parts[index] = f" {self.render(token.children or [])}{_format_title(token)} "
            elif token.type == "link_open":
                link_title = "" if self.is_converted else _format_title(token)
                parts[index] = _WORD_BOUNDARY
            elif token.type == "link_close":
                parts[index] = link_title + _WORD_BOUNDARY
        self._strip_html(tokens, parts)
        _restore_literal_delimiters(tokens, parts)
        text = "".join(parts)
        if _WORD_BOUNDARY in text:
            text = _BOUNDARY_IN_WORD.sub(" ", text).replace(_WORD_BOUNDARY, "")
        return " ".join(text.split())

    def _strip_html(self, tokens: Sequence[Token], parts: list[str]) -> None:
        """Removes comments and tags, but not `List<String>`, `cd <dir>` or `a<b and c>d`."""
        open_tags: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
        for index, token in enumerate(tokens):
            if token.type != "html_inline":
                continue
            if token.content.startswith("<!--"):
                # In "<!-- a <!-- b -->", only the second comment is closed.
                parts[index] = token.content[: token.content.rfind("<!--")] + _WORD_BOUNDARY
                continue
            tag = _TAG.match(token.content)
            if not tag or (name := tag[2].lower()) not in _ELEMENTS:
                continue
            separator = _get_separator(name)
            starts_line, ends_line = (
                _is_line_edge(tokens, index - 1),
                _is_line_edge(tokens, index + 1),
            )
            if tag[1] and open_tags[name]:
                start, replacement = open_tags[name].pop()
                fills_lines = ends_line and _is_line_edge(tokens, start - 1)
                is_padded = parts[start + 1][:1] == parts[index - 1][-1:] == " "
                # "Put it between <table> and </table>" is about the tags.
                if fills_lines or not is_padded or "=" in tokens[start].content:
                    parts[start], parts[index] = replacement, separator
                if fills_lines and name in ("script", "style"):
                    parts[start:index] = [""] * (index - start)
            elif tag[1]:
                if starts_line or ends_line:
                    parts[index] = separator
            elif (attributes := _parse_attributes(token.content)) is not None:
                texts = [f" {text} " for key in _TEXT_ATTRIBUTES if (text := attributes.get(key))]
                replacement = "".join(texts) + ("^" if name == "sup" else separator)
                open_tags[name].append((index, replacement))
                is_closed_later = name in self._closed_elements and (ends_line or attributes)
                if (
                    name in ("br", "hr", "wbr")
                    or (name in ("img", "source") and attributes)
                    or (starts_line and (is_closed_later or (ends_line and attributes)))
                ):
                    parts[index] = replacement


def _format_title(token: Token) -> str:
    return f" ({title})" if (title := token.attrGet("title")) else ""


def _get_separator(element: str) -> str:
    if element in _INTRAWORD_ELEMENTS:
        return ""
    return _WORD_BOUNDARY if element in _INLINE_ELEMENTS else " "


def _is_line_edge(tokens: Sequence[Token], index: int) -> bool:
    """Whether the neighbor of a tag at `index` is a line's start or end, or another tag."""
    return not 0 <= index < len(tokens) or tokens[index].type in ("softbreak", "html_inline")


def _parse_attributes(tag: str) -> dict[str, str | None] | None:
    """Returns None if the tag has bare words in place of attributes."""
    parser = _AttributeParser()
    parser.feed(tag)
    bare_names = {name for name, value in parser.attributes.items() if value is None}
    return parser.attributes if bare_names <= _BOOLEAN_ATTRIBUTES else None


class _AttributeParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.attributes: dict[str, str | None] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.attributes = dict(attrs)


def _restore_literal_delimiters(tokens: Sequence[Token], parts: list[str]) -> None:
    """CommonMark reads emphasis into `2*3*4` and `__init__`, which their authors did not mean."""
    starts = []
    for index, token in enumerate(tokens):
        if token.type in ("em_open", "strong_open"):
            starts.append(index)
        elif token.type in ("em_close", "strong_close"):
            start = starts.pop()
            content = parts[start + 1] if index == start + 2 else ""
            if (
                _is_inside_word(parts, start)
                or (_is_inside_word(parts, index) and not content.isalpha())
                or (token.markup == "__" and _PYTHON_SPECIAL_NAME.fullmatch(content))
            ):
                parts[start] = parts[index] = token.markup


def _is_inside_word(parts: Sequence[str], index: int) -> bool:
    # Nested delimiters, as in `a***b***c`, are neighbors with empty text.
    before, after = "".join(parts[max(index - 4, 0) : index]), "".join(parts[index + 1 : index + 5])
    return bool(_BOUNDARY_IN_WORD.search(f"{before[-1:]}\0{after[:1]}"))
