"""A comparison as a table: for the terminal, in Markdown, LaTeX or CSV. Names stay text in each."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from convsearch_env.markup import one_line
from convsearch_env.rendering import printable
from convsearch_env.report.comparison import SIGNIFICANCE, Comparison, Test, label_of, scale_of

_MARKDOWN_SIGN = re.compile(r"[\\`*_\[\]<>|~&$#!]|(?<=\w)[:@](?=[/A-Za-z])|(?<=www)\.")
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`-"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "‡": r"$\ddagger$",
    }
)
_FORMULA = re.compile(r"\s*[=+\-@]")


class _Cell(NamedTuple):
    value: str = "-"
    spread: str = ""
    interval: str = ""
    differs: bool = False

    @property
    def figure(self) -> str:
        return self.value + f" ± {self.spread}" * bool(self.spread) + "†" * self.differs


def _rows(comparison: Comparison) -> Iterator[tuple[str, list[_Cell]]]:
    tests = comparison.tests()
    for entry in comparison.entries:
        runs = f" ({len(entry.members)} runs)" * (len(entry.members) > 1)
        cells = [_cell(comparison, entry.name, key, tests[entry.name]) for key in comparison.shown]
        yield _plain(entry.name) + entry.marks + runs, cells


def _cell(comparison: Comparison, name: str, key: str, tests: dict[str, Test]) -> _Cell:
    if (estimate := comparison.estimates[name].get(key)) is None:
        return _Cell()
    factor, decimals = scale_of(key)
    mean, low, high, spread = ("" if x is None else f"{x * factor:z.{decimals}f}" for x in estimate)
    differs = key in tests and tests[key].p_holm < SIGNIFICANCE
    return _Cell(mean, spread, f"{low}, {high}" * bool(low), differs)


def _notes(comparison: Comparison) -> list[str]:
    notes = [comparison.method, *comparison.caveats]
    if comparison.baseline is not None:
        notes.append(
            f"† Differs from {comparison.baseline} in a paired permutation test, "
            f"at p under {SIGNIFICANCE} after Holm's correction within each column."
        )
    return list(map(_plain, notes))


def _plain(text: str) -> str:
    return printable(one_line(text))


def terminal_table(comparison: Comparison, width: int) -> Group:
    """As several tables, one below the other, where the columns do not fit in `width`."""
    names, rows = zip(*_rows(comparison), strict=True)
    name_width = min(max(map(cell_len, ["agent", *names])), width // 3)
    tables: list[Table] = []
    room = 0
    for key, cells in zip(comparison.shown, zip(*rows, strict=True), strict=True):
        label = _plain(label_of(key))
        texts = [*label.split(), *(text for cell in cells for text in (cell.figure, cell.interval))]
        size = max(map(cell_len, texts))
        if size + 3 > room:
            tables.append(Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False))
            tables[-1].add_column("agent", width=name_width, overflow="fold")
            room = width - name_width
        room -= size + 3
        tables[-1].add_column(Text(label), justify="right", width=size)
    figures = [
        iter([Text.assemble(cell.figure, (f"\n{cell.interval}", "dim")) for cell in cells])
        for cells in rows
    ]
    for table, (name, left) in product(tables, zip(names, figures, strict=True)):
        table.add_row(Text(name), *islice(left, len(table.columns) - 1))
    notes = Text("\n".join(_notes(comparison)), "dim")
    return Group(
        Text(_plain(comparison.title), "bold"),
        *(Padding(table, (1, 0, 0, 0), expand=False) for table in tables),
        "",
        notes,
    )


def markdown_table(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SIGN.sub(r"\\\g<0>", _plain(text))

    rows = [["Agent", *(escaped(label_of(key)) for key in comparison.shown)]]
    rows.append(["---", *["---:"] * len(comparison.shown)])
    for name, cells in _rows(comparison):
        figures = (cell.figure + f" ({cell.interval})" * bool(cell.interval) for cell in cells)
        rows.append([escaped(name), *figures])
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{escaped(comparison.title)}\n\n{table}\n\n{escaped(' '.join(_notes(comparison)))}\n"


def latex_table(comparison: Comparison) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", _plain(text).translate(_LATEX))

    def figure(cell: _Cell) -> str:
        if cell.value == "-":
            return "--"
        spread = rf" \pm {cell.spread}" * bool(cell.spread)
        return "$" + cell.value + spread + r"^{\dagger}" * cell.differs + "$"

    body = [["Agent", *(escaped(label_of(key)) for key in comparison.shown)]]
    for name, cells in _rows(comparison):
        body.append([escaped(name), *map(figure, cells)])
        if any(cell.interval for cell in cells):
            bounds = (rf"$\scriptstyle [{cell.interval}]$" * bool(cell.interval) for cell in cells)
            body.append(["", *bounds])
    head, *rows = (" & ".join(row) + r" \\" for row in body)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * len(comparison.shown)}}}",
        *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        rf"\caption{{{escaped(' '.join([f'{comparison.title}.', *_notes(comparison)]))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def csv_table(comparison: Comparison) -> str:
    """One row per agent and metric, in fractions and unrounded."""
    text, tests = io.StringIO(), comparison.tests()
    writer = csv.writer(text, lineterminator="\n")
    columns = "agent uses_gold runs metric mean low high sd baseline difference difference_low"
    writer.writerow(f"{columns} difference_high p p_holm notes train_overlap".split())
    notes = " ".join([f"{comparison.title}.", *comparison.caveats])
    for entry in comparison.entries:
        for key in comparison.asked or comparison.metrics:
            if estimate := comparison.estimates[entry.name].get(key):
                test = tests[entry.name].get(key)
                against = (comparison.baseline, *test) if test else [None] * 6
                row = [entry.name, entry.uses_gold, len(entry.members), key, *estimate, *against]
                writer.writerow(map(_no_formula, [*row, notes, entry.train_overlap]))
    return text.getvalue()


def _no_formula(value: object) -> object:
    """A spreadsheet reads a leading apostrophe as "this is text"."""
    if not isinstance(value, str):
        return value
    return "'" * bool(_FORMULA.match(value)) + _plain(value)
