"""The headings and paragraphs that every document format is reduced to."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

# Headings and column names are repeated for each passage or row, so longer ones are body text.
MAX_LABEL_CHARACTERS = 300
_SENTENCE_MARKS = tuple(".!?:;,。！？")


class Heading(NamedTuple):
    """Level 0 is the title from a document's metadata, which a level-1 heading replaces."""

    level: int
    text: str


Block = Heading | str


def split_sections(name: str, blocks: Iterable[Block]) -> Iterator[tuple[list[str], str]]:
    """Yields each section's headings and body. `name` is the title until a heading gives one."""
    headings, paragraphs, last_level = {1: name}, list[str](), 0
    for block in [*blocks, None]:
        if isinstance(block, str):
            paragraphs.append(block)
            continue
        if block is not None and not block.text:
            continue
        level, text = block or (1, "")
        body = "\n\n".join(paragraphs).strip()
        # A heading with neither a body nor a subsection would be in no passage.
        if not body and level <= last_level != 0:
            body = headings[last_level]
        yield list(filter(None, headings.values())), body
        paragraphs = [text] if len(text) > MAX_LABEL_CHARACTERS else []
        headings = {above: title for above, title in headings.items() if above < level}
        headings[max(level, 1)], last_level = text[:MAX_LABEL_CHARACTERS], level


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Yields one sentence per row, with each cell after its column's name."""
    labels = [name if len(name) <= MAX_LABEL_CHARACTERS else "" for name in header]
    unused_names = dict(enumerate(header))
    for row in rows:
        parts = []
        for index, (label, cell) in enumerate(zip_longest(labels[: len(row)], row)):
            if cell and label:
                unused_names.pop(index, None)
            if cell:
                parts.append(f"{label}: {cell}" if label else cell)
        yield end_sentence(", ".join(parts))
    yield end_sentence(", ".join(filter(None, unused_names.values())))


def end_sentence(text: str) -> str:
    """Adds a period, without which a list item or a table row would run into the next."""
    return text if not text or text.endswith(_SENTENCE_MARKS) else f"{text}."
