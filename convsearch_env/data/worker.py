"""Runs third-party file parsers in a subprocess with limited memory and no network access.

A small PDF or workbook can make its parser allocate any amount of memory, and a failed allocation
in native code aborts the process.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from convsearch_env.errors import ConvSearchError, DataError

MAX_WORKER_BYTES = 1_000_000_000
_ENVIRONMENT = {
    # MarkItDown imports ONNX Runtime, which otherwise uploads telemetry from native code.
    "ORT_DISABLE_TELEMETRY": "1",
    # The stack and buffers of each thread count against the memory limit.
    "OPENBLAS_NUM_THREADS": "1",
}


class ParserWorker:
    """The subprocess starts at the first call of `parse_file`, and lives until `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def parse_file[Item](
        self, parser: Callable[[Path], Iterable[Item]], path: Path
    ) -> Iterator[Item]:
        """Yields the items of `parser(path)`. Exhaust them before the next call."""
        process = self._process = self._process or _start_process()
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            pickle.dump((parser, path), process.stdin)
            process.stdin.flush()
            while (reply := pickle.load(process.stdout)) is not None:
                if isinstance(reply, ConvSearchError):
                    raise reply
                yield reply
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            reason = f"its parser exited with status {process.wait()}"
            raise _make_memory_error(path, reason) from None

    def close(self) -> None:
        if self._process is not None:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()


def _start_process() -> subprocess.Popen[bytes]:
    program = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve_requests()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _ENVIRONMENT,
    )


def _make_memory_error(path: Path, reason: str) -> DataError:
    return DataError(
        f"Cannot read {path}: {reason}. A parser may use {MAX_WORKER_BYTES:,} bytes of memory. "
        "Split the file, or save it as text or CSV."
    )


def serve_requests() -> None:
    """The subprocess's main loop. It ends when the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _limit_memory()
    sys.addaudithook(_deny_network_access)
    # Whatever a parser prints must stay out of the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        parser, path = pickle.load(sys.stdin.buffer)
        failure = None
        try:
            for item in parser(path):
                replies.write(pickle.dumps(item))
        except ConvSearchError as error:
            failure = error
        except MemoryError:
            failure = _make_memory_error(path, "its parser ran out of memory")
        # Parsers raise any type for a damaged file, and a panic in Rust is no `Exception`.
        except BaseException as error:
            failure = DataError(
                f"Cannot read {path}: {str(error).rstrip('.') or type(error).__name__}. "
                f"It must be a complete {path.suffix} file, without a password."
            )
        replies.write(pickle.dumps(failure))
        replies.flush()


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        if soft_limit == resource.RLIM_INFINITY or soft_limit > MAX_WORKER_BYTES:
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_WORKER_BYTES, hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _deny_network_access(event: str, _arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        raise PermissionError(f"network access ({event}) is disabled while parsing files")
