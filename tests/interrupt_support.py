"""Runs commands that get a signal just before their n-th change to a file, so no test waits.

As a program, it takes a job on each line of its input and forks for it, which saves the imports.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from convsearch_cli.main import main
from convsearch_env.retrieval import BM25

_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.truncate")


@contextmanager
def launcher(*imports):
    """Gives a function that runs a command in a folder, which holds its data and cache too."""
    arguments, pipe = [sys.executable, "-W", "ignore", __file__, *imports], subprocess.PIPE
    with subprocess.Popen(arguments, stdin=pipe, stdout=pipe, text=True) as process:

        def run(command, folder, stop=None, at=None, **variables):
            folder.mkdir(exist_ok=True)
            print(json.dumps([command, str(folder), stop, at, variables]), file=process.stdin)
            process.stdin.flush()
            return SimpleNamespace(**json.loads(process.stdout.readline()))

        yield run


def _is_change(event, arguments, folder):
    if event not in _CHANGES and not (event == "open" and arguments[2] & os.O_ACCMODE):
        return False
    path = arguments[0]
    return not isinstance(path, int) and Path(os.fsdecode(path)).absolute().is_relative_to(folder)


def _child(command, folder, stop, at, variables, changes):
    os.setsid()
    os.chdir(folder)
    os.environ.update(CONVSEARCH_CACHE="cache", CONVSEARCH_DATA="data", **variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(120)

    def count(event, arguments):
        if _is_change(event, arguments, folder):
            changes.write(b".")
            if changes.tell() == at:
                signal.raise_signal(stop)

    sys.addaudithook(count)
    return main(command.split())


def _outcome(job):
    with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile(buffering=0) as changes:
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(errors.fileno(), 2)
            try:
                os._exit(_child(*job, changes))
            finally:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        errors.seek(0)
        return {
            "status": status,
            "errors": errors.read().decode(),
            "changes": changes.tell(),
            "left_a_process": _has_processes(child),
        }


def _has_processes(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


if __name__ == "__main__":
    for module in sys.argv[1:]:
        __import__(module)
    with tempfile.TemporaryDirectory() as folder:
        # Loads the compiled code once for all jobs.
        BM25.build([{"id": 1, "text": "fox"}], Path(folder, "index")).search(["fox"])
    for line in sys.stdin:
        print(json.dumps(_outcome(json.loads(line))), flush=True)
