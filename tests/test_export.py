"""The Parquet file for SkyRL and verl, and the driver that their threads share."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from convsearch_agents.adapters.export import check_prompt, export_turns, open_turn
from convsearch_agents.adapters.shared_driver import SharedDriver
from convsearch_cli.main import main
from convsearch_env import Action, DataError, Driver, OptionError, RetrieverError, Reward
from env_support import CONVERSATIONS, CUSTOM, PASSAGES, WordRetriever, corpus_in, write_lines


@pytest.fixture
def files(tmp_path):
    dataset = write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    return {"dataset": dataset, "corpus": corpus_in(tmp_path)}


def test_the_command_s_rows_open_from_another_folder(files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    settings = ["dataset=c.jsonl", "corpus=passages.jsonl", "top_k=1", "actions=search,answer"]
    flags = [f"--env={each}" for each in settings]
    assert main(["export", CUSTOM, *flags, "--max-history=1", "--out=new/a.parquet"]) == 0
    assert "6 turns" in capsys.readouterr().out
    monkeypatch.chdir(tmp_path / "new")
    rows = pq.read_table("a.parquet").to_pylist()
    turns = [open_turn(row) for row in rows]
    ids = ["long:1", "long:2", "long:3", "short:1", "wide:1", "wide:2"]
    assert [turn.episode.state.turn_id for turn in turns] == ids
    assert [row["extra_info"]["index"] for row in rows] == list(range(6))
    for turn, row in zip(turns, rows, strict=True):
        check_prompt(turn, row["prompt"])
    assert rows[2]["prompt"][-1]["content"].count("User:") == 1
    (shared,) = {turn.shared for turn in turns}
    assert (shared.driver.rules.top_k, [*shared.driver.rules.kinds]) == (1, ["search", "answer"])


def test_files_of_different_environments_have_the_same_columns(files, tmp_path):
    export_turns(tmp_path / "a.parquet", CUSTOM, files)
    export_turns(
        tmp_path / "b.parquet", "ConvSearch-Synthetic-v0", {"split": "dev[:1]"}, max_history=0
    )
    assert pq.read_schema(tmp_path / "a.parquet") == pq.read_schema(tmp_path / "b.parquet")


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("a.pq", {}, "a.parquet"),
        ("a.parquet", {"episode": "conversation"}, "single turn"),
        ("a.parquet", {"reward": Reward.preset("convagent")}, "cannot hold reward"),
        ("a.parquet", {"dataset": CONVERSATIONS}, "cannot hold dataset"),
        ("a.parquet", {"topk": 1}, "top_k"),
    ],
)
def test_a_bad_export_leaves_no_file(files, tmp_path, name, arguments, message):
    with pytest.raises(OptionError, match=message):
        export_turns(tmp_path / "out" / name, CUSTOM, files | arguments)
    assert list(tmp_path.glob("out/*")) == []


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max-history=-1", "max_history must be"),
        ("--env=max_history=1", "Unknown argument 'max_history'"),
        ("--env=path=a", "Unknown argument 'path'"),
    ],
)
def test_a_bad_flag_is_named_and_leaves_no_file(tmp_path, capsys, flag, message):
    assert main(["export", "--split=dev[:1]", flag, f"--out={tmp_path / 'a.parquet'}"]) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_an_export_replaces_an_earlier_one_if_asked_and_no_other_file(files, tmp_path):
    path = tmp_path / "a.parquet"
    for split, turns in (("all[:1]", 3), ("all", 6)):
        export_turns(path, CUSTOM, files | {"split": split}, overwrite=True)
        with pytest.raises(OptionError, match="--overwrite"):
            export_turns(path, CUSTOM, files | {"split": "all[1:]"})
        assert pq.read_metadata(path).num_rows == turns
    pq.write_table(pa.Table.from_pylist(PASSAGES), path)
    for content in (path.read_bytes(), b"half a download"):
        path.write_bytes(content)
        with pytest.raises(OptionError, match="no earlier export"):
            export_turns(path, CUSTOM, files, overwrite=True)
        assert path.read_bytes() == content


@pytest.mark.parametrize("columns", [{}, {"extra_info": {"index": 0}}], ids=str)
def test_a_row_of_another_file_is_refused(columns):
    with pytest.raises(DataError, match="convsearch export"):
        open_turn(columns)


def test_data_that_has_changed_since_the_export_is_noticed(files, tmp_path):
    export_turns(tmp_path / "a.parquet", CUSTOM, files)
    write_lines(files["dataset"], [{"id": "long", "turns": CONVERSATIONS[2]["turns"]}])
    row = pq.read_table(tmp_path / "a.parquet").to_pylist()[0]
    with pytest.raises(DataError, match="export the file again"):
        check_prompt(open_turn(row), row["prompt"])


@pytest.mark.parametrize("failure", [None, TimeoutError("no reply")], ids=["hits", "failure"])
def test_steps_that_wait_for_the_retriever_share_its_next_call(failure):
    entered, release = threading.Event(), threading.Event()

    class Slow(WordRetriever):
        def search(self, queries, k):
            entered.set()
            release.wait(30)
            return super().search(queries, k)

    retriever, queries = Slow(), ["capital", "rain", "danish", "american"]
    retriever.failure = failure
    shared = SharedDriver(Driver.make(CUSTOM, dataset=CONVERSATIONS, retriever=retriever))
    start = shared.driver.start("short")
    with ThreadPoolExecutor(len(queries)) as threads:
        steps = []
        for query in queries:
            steps.append(threads.submit(shared.step, start, Action.search(query)))
            entered.wait(30)
        deadline = time.monotonic() + 30
        while len(shared._waiting) < 3 and time.monotonic() < deadline:
            time.sleep(0.001)
        release.set()
    assert [sorted(call) for call in retriever.calls] == [queries[:1], sorted(queries[1:])]
    for query, step in zip(queries, steps, strict=True):
        if failure:
            assert isinstance(step.exception(), RetrieverError)
        else:
            assert query in step.result().observation.lower()


@pytest.mark.parametrize(
    ("extra", "missing"), [("trl", "torch"), ("skyrl", "skyrl_gym"), ("verl", "verl")]
)
def test_a_missing_extra_gives_the_install_command(extra, missing):
    code = f"import sys; sys.modules[{missing!r}] = None; import convsearch_agents.adapters.{extra}"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert f'pip install ".[{extra}]"' in run.stderr.splitlines()[-1]
