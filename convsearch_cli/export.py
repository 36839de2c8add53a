"""`convsearch export`."""

import argparse
from pathlib import Path
from typing import Any

from convsearch_agents.adapters.export import export_turns
from convsearch_cli import environment
from convsearch_env.control_characters import escape_control_characters


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "export",
        help="save a split's turns for SkyRL or verl",
        description="Saves a split's turns as a Parquet file that SkyRL and verl both read.",
    )
    environment.add_id(parser)
    environment.add_arguments(parser)
    parser.add_argument(
        "--max-history", type=int, metavar="N", help="show only the newest N exchanges"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.parquet")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    env_id, arguments = environment.id_and_arguments(parsed.env_id, parsed)
    count = export_turns(
        parsed.out, env_id, arguments, max_history=parsed.max_history, overwrite=parsed.overwrite
    )
    print(escape_control_characters(f"Saved {count:,} turns in {parsed.out}"))
