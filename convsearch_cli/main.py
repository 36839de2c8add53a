"""The command line. A command imports torch and numba only when it runs."""

import argparse
import errno
import io
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

from convsearch_cli.interrupts import dependable_interrupts

_USER_ERROR = 2
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_escape_message(message))


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _escape_message(super().format(record))


def _escape_message(message: str) -> str:
    from convsearch_env.control_characters import escape_control_characters

    return escape_control_characters(message)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        with dependable_interrupts():
            parsed = _parse(arguments)
        return _run(parsed)
    except KeyboardInterrupt:
        print("convsearch: Interrupted.", file=sys.stderr)
        return _INTERRUPTED


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    # Here, so that Ctrl-C during these imports is handled too.
    from importlib.metadata import version

    from convsearch_cli import bench, data, demo, export, index, play, report, serve, train

    parser = _Parser(
        prog="convsearch", description="Train and benchmark conversational search agents."
    )
    parser.add_argument("--version", action="version", version=version("convsearch-env"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (demo, bench, train, report, play, data, export, index, serve):
        command.add_parser(commands)
    return parser.parse_args(arguments)


def _run(parsed: argparse.Namespace) -> int:
    from convsearch_env import ConvSearchError

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character must not end the command.
        sys.stdout.reconfigure(errors="replace")
    if logging.lastResort:  # the handler that prints warnings
        logging.lastResort.setFormatter(_EscapingFormatter())
    try:
        with dependable_interrupts():
            parsed.run(parsed)
    except ConvSearchError as error:
        print(f"convsearch: {error}", file=sys.stderr)
        return _USER_ERROR
    except MemoryError:
        print("convsearch: Out of memory. Use a smaller input or batch size.", file=sys.stderr)
        return _USER_ERROR
    except OSError as error:
        if error.filename is None and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        remedy = "Check the path, its permissions and the free space."
        location = _escape_message(str(error.filename or "Cannot write"))
        print(f"convsearch: {location}: {error.strerror}. {remedy}", file=sys.stderr)
        return _USER_ERROR
    return 0
