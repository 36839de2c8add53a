"""Separates text from configuration in the directives and roles of reStructuredText and MyST."""

import re
from functools import cache

_OPTION = re.compile(r"[ \t]*:([\w-]+):(?:[ \t]+(.*))?(?:\n|\Z)")
# MyST also takes options as a YAML block.
_OPTION_BLOCK = re.compile(r"---\n((?:[\w-]+:(?: .*)?\n)+)---(?:\n|\Z)")
_LAYOUT_OPTIONS = frozenset(
    {"align", "class", "emphasize-lines", "figclass", "figwidth", "header-rows", "height"}
    | {"label", "language", "lineno-start", "maxdepth", "name", "scale", "sync", "tags"}
    | {"target", "width", "widths"}
)
_CODE_DIRECTIVES = frozenset(
    {"code", "code-block", "code-cell", "doctest", "graphviz", "math", "mermaid", "plot", "raw"}
    | {"sourcecode", "testcode", "testoutput"}
)
_REFERENCE_ROLES = frozenset(
    {"any", "attr", "class", "doc", "download", "func", "meth", "mod", "numref", "ref", "term"}
)
_EXPLICIT_TARGET = re.compile(r"(?<=\S)\s<[^<>]+>$")


def split_options(content: str) -> tuple[list[str], str]:
    """Returns the values of the leading options that hold text, such as captions, and the body."""
    if block := _OPTION_BLOCK.match(content):
        content = re.sub(r"(?m)^(?=.)", ":", block[1]) + content[block.end() :]
    values, offset = [], 0
    while option := _OPTION.match(content, offset):
        if option[2] and option[1] not in _LAYOUT_OPTIONS:
            values.append(option[2])
        offset = option.end()
    return values, content[offset:]


def get_role_text(role: str, content: str) -> str:
    """Returns `content` without the target of a cross-reference.

    >>> get_role_text("py:func", "the parser <convsearch.parse>")
    'the parser'
    """
    is_reference = role.rpartition(":")[2] in _REFERENCE_ROLES
    return _EXPLICIT_TARGET.sub("", content) if is_reference else content


def is_code_directive(name: str) -> bool:
    return name in _CODE_DIRECTIVES or is_language(name)


def is_language(name: str) -> bool:
    return name.lower() in _get_language_names()


@cache
def _get_language_names() -> frozenset[str]:
    from pygments.lexers import get_all_lexers

    return frozenset(alias for _, aliases, *_ in get_all_lexers(plugins=False) for alias in aliases)
