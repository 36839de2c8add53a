"""Ctrl-C and a kill, in the commands that write. Those of training and encoding have more."""

import ctypes
import shutil
import signal
import sys
import time
from itertools import count

import pytest

from convsearch_cli import data
from convsearch_cli.main import main
from convsearch_env import RetrieverError
from convsearch_env.data import sample
from convsearch_env.data.topiocqa import CORPUS
from convsearch_env.folders import locked, replacing
from convsearch_env.retrieval import BM25, open_index
from data_support import (
    CONVERSATIONS,
    CUSTOM,
    PASSAGES,
    TOPIOCQA_DEV,
    TOPIOCQA_REWRITES,
    custom_driver,
    start_python,
    write,
    write_lines,
)
from download_support import file_server
from interrupt_support import launcher

INTERRUPTED = "convsearch: Interrupted.\n"
OWN_DATA = f"{CUSTOM} --env dataset=../talks.jsonl --env retriever=../index"
BENCH = f"bench {OWN_DATA} --agent question --agent history"
GET = "data get topiocqa --split dev"

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
either_signal = pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["^C", "kill"])


@pytest.fixture(autouse=True)
def _ctrl_c_is_not_ignored():
    """It is in a shell's background jobs, and their children inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="module")
def run():
    slow_imports = ("convsearch_agents.bench", "pyarrow.parquet")
    with launcher(*slow_imports, "huggingface_hub.file_download", "ir_measures") as launch:
        yield launch


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, run):
    folder = tmp_path_factory.mktemp("inputs")
    write_lines(folder / "talks.jsonl", CONVERSATIONS)
    BM25.build(write_lines(folder / "passages.jsonl", PASSAGES), folder / "index")
    write(folder / "documents" / "ull.md", "Eels live in this river.")
    assert run(f"{BENCH} --out ../results", folder / "work").status == 0
    return folder


@pytest.fixture
def work(inputs):
    shutil.rmtree(inputs / "work")
    (inputs / "work").mkdir()
    return inputs / "work"


def contents(folder, hidden=True):
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    shown = (name for name in names if hidden or "/." not in f"/{name}")
    return {str(name): (folder / name).read_bytes() for name in shown}


def stops(run, command, work, stop, every=1, prepare=lambda: None, **variables):
    """Stops the command before its changes to files, and then gives an unbroken run's files."""
    prepare()
    unbroken = run(command, work, **variables)
    assert (unbroken.status, unbroken.changes > every) == (0, True), unbroken.errors
    whole = contents(work)
    for moment in range(unbroken.changes, 0, -every):
        shutil.rmtree(work)
        prepare()
        stopped = run(command, work, stop, moment, **variables)
        assert stopped.status == (130 if stop == signal.SIGINT else -stop), stopped.errors
        assert stop != signal.SIGINT or stopped.errors.endswith(INTERRUPTED)
        assert "Traceback" not in stopped.errors
        assert not stopped.left_a_process
        yield whole


@either_signal
@pytest.mark.parametrize(
    ("command", "every"),
    [
        ("data cut ../documents out.jsonl", 1),
        ("report ../results --out out.html", 3),
        (f"export {OWN_DATA} --out out.parquet", 3),
    ],
    ids=["cut", "report", "export"],
)
def test_a_file_is_whole_or_absent_and_the_next_run_clears_up(run, work, stop, command, every):
    for whole in stops(run, command, work, stop, every):
        assert contents(work, hidden=False) in ({}, whole)
        (work / command.split()[-1]).unlink(missing_ok=True)
        assert run(command, work).status == 0
        assert contents(work) == whole


@either_signal
def test_a_replaced_index_is_the_old_one_or_the_new_one(run, work, stop):
    command, found = "index ../documents index --overwrite", set()

    def prepare():
        shutil.copytree(work.parent / "index", work / "index")

    for whole in stops(run, command, work, stop, 13, prepare):
        (index := open_index(work / "index")).verify()
        found.add(len(index))
        assert run(command, work).status == 0
        assert contents(work) == whole
    assert found == {len(PASSAGES), 1}


@either_signal
def test_bench_goes_on_to_the_same_files(run, work, stop):
    for _ in stops(run, f"{BENCH} --out run", work, stop, 25):
        assert run(f"{BENCH} --out run --resume", work).status == 0
        assert contents(work / "run", hidden=False) == contents(work.parent / "results", False)
        assert not list(work.rglob(".played-*"))


def test_the_cache_clears_killed_builds_and_spares_a_running_one(run, work, monkeypatch):
    command = (
        f"export {CUSTOM} --env dataset=../talks.jsonl --env corpus=../documents --out t.parquet"
    )
    indexes, left = work / "cache" / "indexes", "*/new/passages.msgpack"
    for moment in count(1, 5):
        assert run(command, work, signal.SIGKILL, moment).status == -signal.SIGKILL
        if any(indexes.glob(left)):
            break
    running = write(indexes / ".running.building/new/passages.msgpack", "")
    monkeypatch.setenv("CONVSEARCH_CACHE", str(work / "cache"))
    with locked(indexes / "running"):
        assert len(custom_driver(work).retriever) == len(PASSAGES)
    assert list(indexes.glob(left)) == [running]


def test_what_a_killed_writer_left_goes_with_the_next_write(tmp_path):
    code = """if True:
        import os, pathlib, sys
        from convsearch_env.folders import replacing
        with replacing(pathlib.Path(sys.argv[1])) as partial:
            partial.with_name("a library's own").write_text("half")
            os.kill(os.getpid(), 9)
    """
    with start_python("-c", code, tmp_path / "file") as process:
        assert process.wait() == -signal.SIGKILL
    with replacing(tmp_path / "file") as partial:
        partial.write_text("whole")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


@either_signal
def test_a_download_goes_on_from_the_bytes_that_it_has(tmp_path, run, stop):
    chunk = 10 * 2**20
    body = b"{}\n" * (chunk // 2)
    with file_server({f"/{TOPIOCQA_REWRITES}": body, f"/{TOPIOCQA_DEV}": b"{}"}) as server:
        online = {"CONVSEARCH_OFFLINE": "", "CONVSEARCH_MIRROR": server.url}
        server.breaks_at = chunk + 1
        server.may_hang_up.clear()
        command = ["-m", "convsearch_cli", *GET.split()]
        with start_python(*command, CONVSEARCH_DATA=tmp_path / "data", **online) as process:
            while process.poll() is None and chunk not in partial_sizes(tmp_path):
                time.sleep(0.01)
            process.send_signal(stop)
            assert process.communicate()[1] == (INTERRUPTED if stop == signal.SIGINT else "")
        assert contents(tmp_path, hidden=False) == {}
        server.breaks_at = None
        server.may_hang_up.set()
        assert run(GET, tmp_path, **online).status == 0
    assert server.requests[1][1] == f"bytes={chunk}-"
    assert contents(tmp_path / "data") == {TOPIOCQA_REWRITES: body, TOPIOCQA_DEV: b"{}"}


def partial_sizes(folder):
    return [path.stat().st_size for path in folder.rglob("*.partial")]


@either_signal
def test_the_sample_is_whole_or_absent(run, work, stop):
    numbers = range(sample.FEWEST_ROWS, sample.FEWEST_ROWS + sample.RUNS * (sample.RUN_ROWS + 5))
    rows = "".join(f"{number}\tUll\tT\n" for number in numbers)

    def prepare():
        write(work / "data" / "topiocqa" / CORPUS.path, rows)

    for whole in stops(run, "data get sample", work, stop, 5, prepare):
        assert contents(work, hidden=False).items() <= whole.items()
        assert run("data get sample", work).status == 0
        assert contents(work, hidden=False) == whole


def in_a_callback_from_c(_):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    for _ in range(3000):
        time.sleep(0.01)


def in_a_library_that_then_fails(_):
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise RetrieverError("no compiled object yet") from None


@pytest.mark.parametrize("command", [in_a_callback_from_c, in_a_library_that_then_fails])
def test_ctrl_c_that_a_library_drops_still_ends_the_command(monkeypatch, capsys, command):
    monkeypatch.setattr(data, "_list", command)
    assert main(["data"]) == 130
    assert capsys.readouterr().err == INTERRUPTED


def test_ctrl_c_while_the_command_starts_prints_one_line():
    code = """if True:
        import signal, sys
        def press(event, arguments):
            if event == "import" and arguments[0] == "gymnasium":
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(press)
        import convsearch_cli.__main__
    """
    with start_python("-c", code, "data") as process:
        assert process.communicate() == ("", INTERRUPTED)
