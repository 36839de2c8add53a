"""`bench --resume`: no turn is lost or played again."""

import json
import signal
import sys
from collections import Counter

import pytest

from convsearch_agents.bench import bench
from convsearch_env import DataError, OptionError
from convsearch_env.evaluation import writer
from convsearch_env.report import Comparison
from data_support import CONVERSATIONS, CUSTOM, PASSAGES, custom_driver, start_python, write

AGENT = """
import os, signal
from pathlib import Path
from convsearch_env import Action

class Counting:
    def act(self, states):
        fuse = Path("fuse")
        if fuse.exists():
            how, left = fuse.read_text().split()
            if left == "0":
                fuse.unlink()
                if how == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise KeyboardInterrupt
            fuse.write_text(f"{how} {int(left) - 1}")
        with open("answered", "a") as log:
            log.writelines(f"{state.turn_id}\\n" for state in states if state.steps)
        return [
            Action.answer(f"after {state.history[-1:]}") if state.steps else Action.search("bridge")
            for state in states
        ]
"""
AGENTS = ["question", "counting:Counting", "history"]
DATA = {"dataset": CONVERSATIONS, "corpus": PASSAGES}


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write(tmp_path / "counting.py", AGENT)
    yield
    sys.modules.pop("counting", None)


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@pytest.mark.parametrize("calls", [0, 2, 3, 5])
@pytest.mark.parametrize("arguments", [{}, {"history": "agent"}, {"episode": "turn"}], ids=str)
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, arguments, calls):
    write(tmp_path / "fuse", f"interrupt {calls}")
    with pytest.raises(KeyboardInterrupt):
        bench(CUSTOM, AGENTS, DATA | arguments, tmp_path / "broken")
    bench(CUSTOM, AGENTS, DATA | arguments, tmp_path / "broken", resume=True)
    assert list(Counter((tmp_path / "answered").read_text().split()).values()) == [1] * 4
    bench(CUSTOM, AGENTS, DATA | arguments, tmp_path / "whole")
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


def test_a_killed_run_goes_on_from_its_last_whole_turn(tmp_path):
    write(tmp_path / "fuse", "kill 4")
    code = "from convsearch_agents.bench import *; bench({!r}, {}, {}, Path('broken'))"
    with start_python("-c", code.format(CUSTOM, AGENTS, DATA)) as process:
        assert process.wait() == -signal.SIGKILL
    (journal,) = (tmp_path / "broken").glob(".played-*")
    journal.write_bytes(journal.read_bytes() + b'{"state": {"epis')
    bench(CUSTOM, AGENTS, DATA, tmp_path / "broken", resume=True)
    assert len((tmp_path / "answered").read_text().split()) == 4
    bench(CUSTOM, AGENTS, DATA, tmp_path / "whole")
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


def test_turns_that_were_written_without_their_row_are_not_kept_twice(tmp_path, monkeypatch):
    save = writer.write_atomically

    def interrupted(path, data):
        if path.name == "results.json" and len(json.loads(data)["agents"]) == 2:
            raise KeyboardInterrupt
        save(path, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(writer, "write_atomically", interrupted)
        bench(CUSTOM, AGENTS, DATA, tmp_path / "broken")
    assert Comparison.of([tmp_path / "broken"]).names == ["question"]
    bench(CUSTOM, AGENTS, DATA, tmp_path / "broken", resume=True)
    bench(CUSTOM, AGENTS, DATA, tmp_path / "whole")
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


def test_resuming_adds_agents_to_a_finished_run(tmp_path):
    bench(CUSTOM, ["question"], DATA, tmp_path / "out")
    results = bench(CUSTOM, ["history"], DATA, tmp_path / "out", resume=True, batch_size=1)
    assert [row.name for row in results.agents] == ["question", "history"]


@pytest.mark.parametrize(
    ("arguments", "seed", "message"),
    [
        ({"top_k": 1}, 0, "top_k was 3, not 1"),
        ({}, 1, "seed was 0, not 1"),
        ({"dataset": CONVERSATIONS[:1]}, 0, "the data has changed"),
        ({"corpus": PASSAGES[:2]}, 0, "the corpus has changed"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(tmp_path, arguments, seed, message):
    bench(CUSTOM, ["question"], DATA, tmp_path / "out")
    before = files(tmp_path / "out")
    with pytest.raises(OptionError, match=message):
        bench(CUSTOM, AGENTS, DATA | arguments, tmp_path / "out", seed=seed, resume=True)
    assert files(tmp_path / "out") == before


def test_a_folder_takes_one_run_at_a_time(tmp_path):
    with writer.writing(tmp_path / "out", custom_driver(tmp_path), {}):
        with pytest.raises(OptionError, match="Another run"):
            bench(CUSTOM, AGENTS, DATA, tmp_path / "out", resume=True)
        assert (tmp_path / "out/results.json").exists()


def test_a_new_run_never_takes_the_turns_of_a_removed_one(tmp_path):
    write(tmp_path / "fuse", "interrupt 3")
    with pytest.raises(KeyboardInterrupt):
        bench(CUSTOM, AGENTS[1:2], DATA, tmp_path / "out")
    for name in "out/results.json", "out/turns.jsonl", "answered":
        (tmp_path / name).unlink()
    bench(CUSTOM, AGENTS[1:2], DATA, tmp_path / "out")
    assert len((tmp_path / "answered").read_text().split()) == 4


def test_an_agent_whose_run_has_trained_on_and_lost_turns_are_refused(tmp_path):
    agents, log = ["random,seed=runs"], write(tmp_path / "runs/metrics.jsonl", "1")
    bench(CUSTOM, agents, DATA, tmp_path / "out")
    write(log, "12")
    with pytest.raises(OptionError, match="has changed since it was scored"):
        bench(CUSTOM, agents, DATA, tmp_path / "out", resume=True)
    write(tmp_path / "out/turns.jsonl", "")
    with pytest.raises(DataError, match="has lost turns"):
        bench(CUSTOM, ["history"], DATA, tmp_path / "out", resume=True)
