"""The server that the scripts on serving measure."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def served(folder: Path) -> Iterator[str]:
    """The URL of a `convsearch serve` of this index, in a process of its own."""
    command = [sys.executable, "-m", "convsearch_cli", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (announcement := server.stdout.readline()):
                sys.exit("The server did not start.")
            yield announcement.split()[-1]
        finally:
            server.terminate()
