"""A report in the format that a name or a file's ending asks for."""

from os import PathLike
from pathlib import Path

from convsearch_env.errors import not_one_of
from convsearch_env.folders import write_atomically
from convsearch_env.report import tables
from convsearch_env.report.comparison import Comparison
from convsearch_env.report.page import page

FORMATS = {
    "markdown": tables.markdown_table,
    "csv": tables.csv_table,
    "latex": tables.latex_table,
    "html": page,
}
_ENDINGS = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html"}


def formatted(comparison: Comparison, kind: str) -> str:
    if kind not in FORMATS:
        raise not_one_of("format", kind, FORMATS)
    return FORMATS[kind](comparison)


def save_report(comparison: Comparison, path: str | PathLike[str]) -> None:
    """In the format that the file's ending names."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in _ENDINGS:
        raise not_one_of("ending of a report", path.suffix, _ENDINGS)
    text = formatted(comparison, _ENDINGS[path.suffix.lower()])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode())
