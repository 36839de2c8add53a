"""The `--out` argument of commands that can choose a folder themselves."""

import argparse
import os
from datetime import datetime
from pathlib import Path


def add_argument(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help=f"default: runs/{command}-<time>-<pid>"
    )


def folder(parsed: argparse.Namespace, command: str) -> Path:
    # The process id keeps apart runs that start in the same second.
    default = Path("runs", f"{command}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")
    return Path(parsed.out or default).expanduser()
