"""`convsearch data`."""

import argparse
from pathlib import Path
from typing import Any

from convsearch_env import OptionError
from convsearch_env.folders import default_data_dir, reserve_output
from convsearch_env.rendering import printable


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "data",
        help="list and get the benchmarks, and check your own files",
        description="Lists the benchmarks and what is on disk of them, in $CONVSEARCH_DATA.",
    )
    parser.set_defaults(run=_list)
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    actions.add_parser("list", help="the default").set_defaults(run=_list)

    get = actions.add_parser("get", help="download benchmarks, or the sample of distractors")
    get.add_argument("names", nargs="+", metavar="NAME", help="as listed, such as topiocqa")
    get.add_argument("--split", help="only this split, without the default corpus")
    get.add_argument("--corpus", action="store_true", help="also the full corpus, of any size")
    get.set_defaults(run=_get)

    check = actions.add_parser("check", help="read your own files, and say what they hold")
    check.add_argument("--dataset", type=_path, metavar="FILE", help="conversations")
    check.add_argument("--corpus", type=_path, metavar="PATH", help="passages, or documents")
    check.add_argument(
        "--reply", action="append", default=[], metavar="KIND", help="a kind of reply of your own"
    )
    check.set_defaults(run=_check)

    cut = actions.add_parser("cut", help="save a folder's passages, to see their ids")
    cut.add_argument("folder", type=_path, metavar="FOLDER", help="of documents")
    cut.add_argument("out", type=_path, metavar="FILE.jsonl", help="a new file")
    cut.set_defaults(run=_cut)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _list(parsed: argparse.Namespace) -> None:
    from rich.console import Console

    from convsearch_env.data.inventory import inventory

    Console().print(inventory(default_data_dir()))


def _get(parsed: argparse.Namespace) -> None:
    from convsearch_env.data.inventory import get

    for path in get(parsed.names, default_data_dir(), parsed.split, parsed.corpus):
        print(path, flush=True)


def _check(parsed: argparse.Namespace) -> None:
    from convsearch_env.data.checking import check
    from convsearch_env.options import Options

    usual = Options()
    replies = (*usual.replies, *parsed.reply)
    for line in check(parsed.dataset, parsed.corpus, replies, usual.passage_words):
        print(printable(line), flush=True)


def _cut(parsed: argparse.Namespace) -> None:
    from convsearch_env.data.passages import read_passages, write_passages

    with reserve_output(parsed.out):
        if parsed.out.exists() or parsed.out.suffix != ".jsonl":
            raise OptionError(f"Cannot write to {parsed.out}. Name a new file that ends in .jsonl.")
        write_passages(read_passages(parsed.folder), parsed.out)
    print(f"Saved the passages in {parsed.out}")
