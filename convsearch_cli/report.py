"""`convsearch report`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convsearch_env import OptionError
from convsearch_env.control_characters import escape_control_characters
from convsearch_env.folders import check_may_replace, reserve_output

if TYPE_CHECKING:
    from convsearch_env.report import Comparison


def add_parser(commands: Any) -> None:
    summary = "compare benchmark runs, with intervals and paired tests"
    parser = commands.add_parser("report", help=summary, description=f"{summary.capitalize()}.")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a folder of convsearch bench")
    parser.add_argument("--baseline", metavar="AGENT", help="test the others against this one")
    parser.add_argument(
        "--metric", action="append", default=[], help="a column, such as nDCG@3; may be repeated"
    )
    parser.add_argument(
        "--group",
        action="append",
        default=[],
        metavar="NAME=PATTERN",
        help="count the agents that match as seeds of one, such as 'GRPO=runs/grpo-*'",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--format", choices=["terminal", "markdown", "csv", "latex"], help="to print"
    )
    output.add_argument(
        "--out", type=Path, metavar="FILE", help="to save: .md, .csv, .tex or .html"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the file at --out")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    from rich.console import Console

    from convsearch_env.report import formatted, save_report
    from convsearch_env.report.tables import terminal_table

    if parsed.out:
        with reserve_output(output_path := parsed.out.expanduser()):
            check_may_replace(output_path, parsed.overwrite)
            save_report(_build_comparison(parsed), output_path)
        print(escape_control_characters(f"Saved {parsed.out}"))
    elif parsed.format in (None, "terminal"):
        console = Console()
        console.print(terminal_table(_build_comparison(parsed), console.width))
    else:
        print(formatted(_build_comparison(parsed), parsed.format), end="")


def _build_comparison(parsed: argparse.Namespace) -> Comparison:
    from convsearch_env.report import Comparison

    groups = dict(group.partition("=")[::2] for group in parsed.group)
    if len(groups) < len(parsed.group) or not all([*groups, *groups.values()]):
        raise OptionError("Cannot read --group. Write NAME=PATTERN, once for each name.")
    return Comparison.of(
        parsed.runs, baseline=parsed.baseline, metrics=parsed.metric, groups=groups
    )
