"""Concurrent writers of one output, control characters in messages, and $CONVSEARCH_OFFLINE."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

from convsearch_agents.adapters.export import check_prompt, export_turns, open_turn
from convsearch_agents.baselines import QuestionAgent
from convsearch_cli.main import main
from convsearch_env import DataError, Driver, MissingDataError, OptionError, RetrieverError
from convsearch_env.folders import is_offline
from convsearch_env.report import Comparison
from data_support import (
    CONVERSATIONS,
    CUSTOM,
    PASSAGES,
    TOPIOCQA,
    TOPIOCQA_DEV,
    TOPIOCQA_REWRITES,
    json_lines,
    topiocqa_row,
    write,
    write_lines,
)
from download_support import file_server
from report_support import save_run

TIMEOUT_SECONDS = 60
# Sets the window title, clears the screen by both forms of CSI, and returns the cursor.
ESCAPES = "\x1b]0;x\x07\x1b[2J\x9b2J\r"
ESCAPES_AS_TEXT = r"\x1b]0;x\x07\x1b[2J\x9b2J\x0d"
# Each command's arguments, and a method that it calls before it writes.
WRITERS = {
    "export": (
        f"export {CUSTOM} --env dataset=c.jsonl --env corpus=p.jsonl --out out/a.parquet",
        (Driver, "make"),
    ),
    "report": ("report run --out out/a.md", (Comparison, "of")),
}


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    write_lines(tmp_path / "p.jsonl", PASSAGES)


@pytest.mark.parametrize("flags", [[], ["--overwrite"]], ids=["new", "overwrite"])
@pytest.mark.parametrize("name", WRITERS)
def test_second_writer_of_an_output_is_refused(tmp_path, monkeypatch, capsys, name, flags):
    save_run(tmp_path / "run", {"question": QuestionAgent()})
    command, method = WRITERS[name]
    has_started, may_continue, original = threading.Event(), threading.Event(), getattr(*method)

    def pause_first_call(*arguments, **options):
        if not has_started.is_set():
            has_started.set()
            assert may_continue.wait(TIMEOUT_SECONDS)
        return original(*arguments, **options)

    monkeypatch.setattr(*method, pause_first_call)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(main, [*command.split(), *flags])
        assert has_started.wait(TIMEOUT_SECONDS)
        second_status = main([*command.split(), *flags])
        may_continue.set()
    assert (first.result(), second_status) == (0, 2)
    output, errors = capsys.readouterr()
    assert output.count("Saved") == 1
    assert "is locked by another process" in errors
    assert [path.stem for path in (tmp_path / "out").iterdir()] == ["a"]


@pytest.mark.parametrize("error_type", [DataError, MissingDataError, OptionError, RetrieverError])
def test_error_message_escapes_control_characters(error_type):
    assert str(error_type(f"Zürich\t{ESCAPES}")) == f"Zürich\t{ESCAPES_AS_TEXT}"


def test_check_prompt_error_escapes_a_conversation_id(tmp_path):
    write_lines(tmp_path / "c.jsonl", [CONVERSATIONS[1] | {"id": ESCAPES}])
    export_turns("a.parquet", CUSTOM, {"dataset": "c.jsonl", "corpus": "p.jsonl"})
    (row,) = pq.read_table("a.parquet").to_pylist()
    with pytest.raises(DataError, match=re.escape(f"turn {ESCAPES_AS_TEXT}:1")):
        check_prompt(open_turn(row), [])


@pytest.mark.parametrize(
    "arguments",
    [
        ["index", f"{ESCAPES}.jsonl", "index"],
        ["verify", ESCAPES],
        ["export", "--split=dev[:1]", f"--out=c.jsonl/{ESCAPES}/a.parquet"],
    ],
    ids=["bad record", "missing file", "OSError"],
)
def test_command_error_escapes_a_file_name(tmp_path, capsys, arguments):
    write(tmp_path / f"{ESCAPES}.jsonl", "{")
    assert main(arguments) == 2
    assert ESCAPES_AS_TEXT in capsys.readouterr().err


def test_usage_error_escapes_an_argument(capsys):
    with pytest.raises(SystemExit):
        main(["verify", "index", ESCAPES])
    assert ESCAPES_AS_TEXT in capsys.readouterr().err


def test_command_warning_escapes_a_file_name(tmp_path):
    write(tmp_path / ESCAPES / "a.md", "Eels live here.")
    write(tmp_path / ESCAPES / "b.unknown", "")
    # In another process, since pytest's log handlers replace the one that prints warnings.
    command = [sys.executable, "-m", "convsearch_cli", "data", "cut", ESCAPES, "out.jsonl"]
    process = subprocess.run(command, capture_output=True, check=True)
    assert ESCAPES_AS_TEXT.encode() in process.stderr
    assert b"\x1b" not in process.stderr


@pytest.mark.parametrize(
    ("value", "expected"),
    [(value, False) for value in ("", "0", "false", "False", "NO", " off ")]
    + [(value, True) for value in ("1", "true", "yes", "ON", "anything")],
)
def test_is_offline_parses_the_variable(monkeypatch, value, expected):
    monkeypatch.setenv("CONVSEARCH_OFFLINE", value)
    assert is_offline() is expected


def test_offline_zero_allows_a_download(tmp_path, monkeypatch):
    rows = json_lines([topiocqa_row(conversation=7)]).encode()
    with file_server({f"/{TOPIOCQA_DEV}": rows, f"/{TOPIOCQA_REWRITES}": b"[]"}) as server:
        monkeypatch.setenv("CONVSEARCH_MIRROR", server.url)
        monkeypatch.setenv("CONVSEARCH_OFFLINE", "0")
        driver = Driver.make(TOPIOCQA, split="dev", corpus="pooled", data_dir=tmp_path)
    assert driver.episode_ids == ("7",)
