"""Reduces reStructuredText to headings and plain paragraphs, with docutils."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator

from docutils import frontend, nodes, utils
from docutils.parsers.rst import Parser
from docutils.transforms.references import Substitutions

from convsearch_env.data.blocks import Block, Heading, end_sentence, format_table
from convsearch_env.data.directives import (
    get_role_text,
    is_code_directive,
    is_language,
    split_options,
)

_DIRECTIVE = re.compile(r"\s*\.\.\s+(?:\|[^|]+\|\s+)?([\w:.+-]+?) ?::(?=\s|$)(.*)\n?")
_ROLE = re.compile(r":([\w:.+-]+):`(.*)`", re.DOTALL)
_REPLACEMENT = re.compile(r"\s*\.\.\s+\|([^|]+)\|\s+replace::(.*)", re.DOTALL)
_SUBSTITUTION_NAME = re.compile(r"\|(?=([^|]+)\|)")
_ERROR_LEVEL, _SILENT_LEVEL = 3, 5


def parse_restructured_text(text: str, parent: nodes.document | None = None) -> Iterator[Block]:
    """If `text` is the body of a directive, `parent` is the document that contains it."""
    document = _parse_document(text, parent)
    _recover_definitions(document)
    _apply_substitutions(document, text, parent)
    return _extract_blocks(document, 0)


def _parse_document(text: str, parent: nodes.document | None) -> nodes.document:
    settings = frontend.get_default_settings(Parser)
    # Otherwise `include`, `raw` and `csv-table` would read other files and URLs.
    settings.file_insertion_enabled = settings.raw_enabled = False
    settings.report_level = settings.halt_level = _SILENT_LEVEL
    settings.syntax_highlight = "none"
    # One longer line would make docutils discard the whole document.
    settings.line_length_limit = parent.settings.line_length_limit if parent else 8 * len(text)
    document = utils.new_document("document", settings)
    Parser().parse(text, document)
    return document


def _recover_definitions(document: nodes.document) -> None:
    """docutils rejects a `replace` substitution that contains one of Sphinx's roles."""
    for message in list(document.findall(nodes.system_message)):
        source = message.next_node(nodes.literal_block)
        if source and (match := _REPLACEMENT.match(source.astext())):
            body = _parse_document(" ".join(match[2].split()), document)
            if not (body.children and isinstance(body[0], nodes.paragraph)):
                continue
            definition = nodes.substitution_definition("", "", *body[0].children, names=[match[1]])
            message.parent.replace(message, definition)
            document.note_substitution_def(definition, match[1])


def _apply_substitutions(
    document: nodes.document, text: str, parent: nodes.document | None
) -> None:
    if parent:
        document.substitution_defs = parent.substitution_defs | document.substitution_defs
        document.substitution_names = parent.substitution_names | document.substitution_names
    for reference in list(document.findall(nodes.substitution_reference)):
        # Sphinx defines names such as `version` elsewhere, and the transform can raise on them.
        if reference["refname"].lower() not in document.substitution_names:
            reference.replace_self(nodes.Text(reference.astext()))
    if not _is_expansion_bounded(document, max_references=len(text) + 100):
        return
    Substitutions(document).apply()
    # Counted in the source, since the bodies of Sphinx's directives are not parsed yet.
    name_counts = Counter(map(nodes.fully_normalize_name, _SUBSTITUTION_NAME.findall(text)))
    for definition in document.findall(nodes.substitution_definition):
        definition["is_used"] = any(name_counts[name.lower()] > 1 for name in definition["names"])


def _is_expansion_bounded(document: nodes.document, max_references: int) -> bool:
    """Nested or circular definitions can take the transform exponential time."""
    references = list(document.findall(nodes.substitution_reference))
    for reference in references:
        name = reference["refname"]
        if name not in document.substitution_defs:
            name = document.substitution_names[name.lower()]
        references += document.substitution_defs[name].findall(nodes.substitution_reference)
        if len(references) > max_references:
            return False
    return True


def _extract_blocks(node: nodes.Node, level: int) -> Iterator[Block]:
    if isinstance(node, nodes.comment | nodes.target):
        return
    if isinstance(node, nodes.substitution_definition) and node.get("is_used"):
        return
    if isinstance(node, nodes.system_message):
        for source in node.findall(nodes.literal_block):
            yield from _recover_source(source.astext(), node["level"], node.document)
    elif isinstance(node, nodes.title) and isinstance(node.parent, nodes.section):
        yield Heading(level, _render_inline(node))
    elif isinstance(node, nodes.tgroup):
        rows = [
            [_render_cell(entry) for entry in row.children]
            for part in node.children
            for row in part.children
        ]
        has_header = any(isinstance(part, nodes.thead) for part in node.children)
        # A cell that spans columns or rows shifts the cells after it.
        if has_header and len(set(map(len, rows))) == 1:
            yield from format_table(rows[0], rows[1:])
        else:
            yield from format_table([], rows)
    elif isinstance(node, nodes.TextElement | nodes.image):
        is_sentence = isinstance(node, nodes.title | nodes.term) or isinstance(
            node.parent, nodes.list_item
        )
        yield end_sentence(_render_inline(node)) if is_sentence else _render_inline(node)
    else:
        if isinstance(node, nodes.enumerated_list) and "start" in node:
            yield f"{node['start']}{node['suffix']}"
        for child in node.children:
            yield from _extract_blocks(child, level + isinstance(node, nodes.section))


def _recover_source(source: str, severity: int, parent: nodes.document | None) -> Iterator[Block]:
    """Extracts the text of a block that docutils rejects, such as any directive of Sphinx."""
    if directive := _DIRECTIVE.match(source):
        name, argument = directive[1], directive[2].strip()
        values, body = split_options(textwrap.dedent(source[directive.end() :]))
        if is_code_directive(name):
            yield from ("" if is_language(argument) else argument, *values, body)
        else:
            yield from parse_restructured_text("\n\n".join([argument, *values, body]), parent)
    elif severity >= _ERROR_LEVEL:
        # A warning quotes source that is also in the document tree.
        yield source


def _render_cell(entry: nodes.Node) -> str:
    blocks = _extract_blocks(entry, 0)
    return " ".join(block if isinstance(block, str) else block.text for block in blocks).strip()


def _render_inline(node: nodes.Node) -> str:
    if isinstance(node, nodes.Text):
        return node.astext()
    if isinstance(node, nodes.image):
        return f" {node.get('alt', '')} "
    if isinstance(node, nodes.problematic) and (role := _ROLE.fullmatch(node.astext())):
        return get_role_text(role[1], role[2])
    text = "".join(map(_render_inline, node.children))
    if isinstance(node, nodes.footnote_reference | nodes.citation_reference | nodes.label):
        return f"[{text}]" if text else ""
    return f"^{text}" if isinstance(node, nodes.superscript) else text
