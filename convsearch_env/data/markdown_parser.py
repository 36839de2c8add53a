"""A CommonMark parser whose block rules never discard text, with MyST's and MkDocs' blocks.

The stock rules drop a table row's surplus cells, take footnotes for link definitions, and let an
unclosed `<script>` or `<!--` consume the rest of the document. Each rule here wraps one of them.
"""

import re
from functools import cache

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine
from markdown_it.token import Token

from convsearch_env.data.directives import is_code_directive, is_language, split_options

# The parser discards the rest of a block past this level. A list takes two levels.
MAX_NESTING = 100
_MAX_DIRECTIVE_DEPTH = 8
_INTERRUPTED_RULES = ["paragraph", "reference", "blockquote", "list"]
_HIDDEN_BLOCK_START = re.compile(r"<!--|<(script|style)(?: [^<>]*)?>\s*$", re.IGNORECASE)
_CODE_SPAN = re.compile(r"(?<!`)(`{1,3})[^`]+\1")
_DIRECTIVE = re.compile(r"\{([\w:-]+)\}(.*)")
_TARGET_LABEL = re.compile(r"\([\w:./-]+\)=\s*")
# MyST's colon fences, and MkDocs' blocks, admonitions and tabs.
_CONTAINER_MARKER = re.compile(r'(:{3,}|/{3,}(?= |$)|!!!(?= )|\?\?\?\+?(?= )|===(?= "))(.*)')
_ADMONITION_TITLE = re.compile(r'([^"]*)"(.*)"')
_OPTION_LINE = re.compile(r":[\w-]+:(?: |$)")


class _Parser(MarkdownIt):
    """Link addresses are never followed, so they need no validation or percent-encoding."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


@cache
def get_parser(is_converted: bool = False) -> MarkdownIt:
    options = {"maxNesting": MAX_NESTING, "inline_definitions": True, "store_labels": True}
    parser = _Parser("commonmark", options).enable("table")
    rules = parser.block.ruler
    rules.at("table", _parse_table, {"alt": ["paragraph", "reference"]})
    rules.at("code", _parse_indented_block)
    rules.at("fence", _parse_fence, {"alt": _INTERRUPTED_RULES})
    rules.at("reference", _parse_definition)
    rules.at("html_block", _parse_hidden_block, {"alt": _INTERRUPTED_RULES})
    if not is_converted:
        rules.before("fence", "marker", _parse_marker, {"alt": _INTERRUPTED_RULES})
    return parser


def _push_inline(state: StateBlock, content: str) -> Token:
    token = state.push("inline", "", 0)
    token.content, token.children = content.strip(), []
    return token


def _parse_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Emits each row with all of its cells, whatever the header's column count."""
    is_table = rules_block.table(state, start, end, True)
    if silent or not is_table:
        return is_table
    terminators = state.md.block.ruler.getRules("blockquote")
    state.push("table_open", "table", 1)
    column_count = _push_row(state, getLine(state, start), None)
    line, parent_type, state.parentType = start + 2, state.parentType, "table"
    while (
        line < end
        and not state.isEmpty(line)
        and state.sCount[line] >= state.blkIndent
        and not any(rule(state, line, end, True) for rule in terminators)
    ):
        _push_row(state, getLine(state, line), column_count)
        line += 1
    state.push("table_close", "table", -1)
    state.line, state.parentType = line, parent_type
    return True


def _push_row(state: StateBlock, line: str, column_count: int | None) -> int:
    """Returns the number of cells."""
    cells = _split_cells(line)
    if column_count is not None and len(cells) > column_count:
        cells = _split_cells(_CODE_SPAN.sub(lambda span: re.sub(r"\\?\|", r"\\|", span[0]), line))
    state.push("table_row", "tr", 0)
    for cell in cells:
        _push_inline(state, cell)
    return len(cells)


def _split_cells(line: str) -> list[str]:
    cells = escapedSplit(line.strip().removeprefix("|"))
    return cells if cells[-1] else cells[:-1]


def _parse_definition(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Keeps the source of a link definition, which is text if no link uses it."""
    if getLine(state, start).startswith("[^"):
        return False
    is_definition = rules_block.reference(state, start, end, silent)
    if is_definition and not silent:
        lines = (getLine(state, line) for line in range(start, state.line))
        state.tokens[-1].content = "\n".join(lines)
    return is_definition


def _parse_hidden_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Only a closed comment, script or style may span paragraphs. Other HTML is parsed inline."""
    match = _HIDDEN_BLOCK_START.match(getLine(state, start))
    if not match:
        return False
    pattern = rf"<{match[1]}\b|(</{match[1]}>)" if match[1] else "<!--|(-->)"
    offset = state.bMarks[start] + state.tShift[start] + 2
    next_delimiter = re.compile(pattern, re.IGNORECASE).search(state.src, offset)
    if not (next_delimiter and next_delimiter[1]):
        return False
    is_block = rules_block.html_block(state, start, end, silent)
    if is_block and not silent:
        # Text may follow the closing delimiter on its line.
        _push_inline(state, state.tokens.pop().content)
    return is_block


def _parse_marker(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parses a MyST target, or the line that opens or closes a container."""
    line = getLine(state, start)
    marker = _CONTAINER_MARKER.match(line)
    if state.is_code_block(start) or not (marker or _TARGET_LABEL.fullmatch(line)):
        return False
    if silent:
        return True
    state.line = start + 1
    if marker:
        options = []
        while state.line < end and _OPTION_LINE.match(option := getLine(state, state.line)):
            options.append(option)
            state.line += 1
        caption = marker[2].strip()
        if directive := _DIRECTIVE.match(caption):
            caption = directive[2]
        elif title := _ADMONITION_TITLE.fullmatch(caption):
            caption = ": ".join(filter(None, map(str.strip, title.groups())))
        for text in caption, *split_options("\n".join(options))[0]:
            _push_inline(state, text).meta["is_sentence"] = True
        state.push("container_marker", "", 0)
    return True


def _parse_indented_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Below a container's marker, an indented block is its body and not code."""
    is_body = bool(state.tokens) and state.tokens[-1].type == "container_marker"
    is_block = rules_block.code(state, start, end, silent)
    if is_block and is_body:
        _parse_nested_blocks(state, state.tokens.pop().content)
    return is_block


def _parse_fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parses the body of a MyST directive, and keeps an info string except for its language."""
    is_fence = rules_block.fence(state, start, end, silent)
    if silent or not is_fence:
        return is_fence
    fence = state.tokens[-1]
    if directive := _DIRECTIVE.match(fence.info.strip()):
        state.tokens.pop()
        name, argument = directive[1], directive[2].strip()
        values, body = split_options(fence.content)
        for text in "" if is_language(argument) else argument, *values:
            _push_inline(state, text).meta["is_sentence"] = True
        if is_code_directive(name):
            state.push("code_block", "code", 0).content = body
        else:
            _parse_nested_blocks(state, body)
    else:
        language, _, rest = fence.info.strip().partition(" ")
        has_language = is_language(language) and (language.islower() or not rest)
        fence.content = f"{rest if has_language else fence.info}\n{fence.content}"
    return True


def _parse_nested_blocks(state: StateBlock, source: str) -> None:
    depth = state.env.get("directive_depth", 0)
    if depth >= _MAX_DIRECTIVE_DEPTH or state.level > _MAX_DIRECTIVE_DEPTH:
        state.push("code_block", "code", 0).content = source
        return
    state.env["directive_depth"] = depth + 1
    state.md.block.parse(source, state.md, state.env, state.tokens)
    state.env["directive_depth"] = depth
