"""The three jobs of docs/how-to.md, with its own commands and files, on less data."""

import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

from convsearch_cli.main import main
from data_support import write
from endpoint_support import completion, serving

PAGE = (Path(__file__).parents[1] / "docs/how-to.md").read_text("utf-8")
REWARD, ENDPOINT, DOCUMENTS = PAGE.split("\n## ")[1:]
# The shell expands each command, and this process runs it, which saves importing torch each time.
PRINT_ARGUMENTS = "convsearch() { printf '%s\\t' \"$@\"; echo; }\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "my_rewriter", raising=False)
    monkeypatch.setenv("COLUMNS", "200")
    yield
    sys.modules.pop("my_rewriter", None)


def blocks(section, language):
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def follow(section, **added):
    """Runs the section's commands, each with what is `added` for it."""
    for block in blocks(section, "sh"):
        lines = subprocess.check_output(["bash", "-c", PRINT_ARGUMENTS + block], text=True)
        for line in lines.splitlines():
            arguments = line.split("\t")[:-1]
            assert main([*arguments, *added.get(arguments[0], "").split()]) == 0


def test_a_reward_term_ends_in_a_table_of_two_systems(capsys):
    write(Path("my_reward.py"), *blocks(REWARD, "python"))
    section = REWARD.replace("0 1 2 3 4", "0 1")
    follow(section, train="--steps 1 --split train[:10]", bench="--split test[:3]")
    said = capsys.readouterr().out
    assert "frugal (2 runs)" in said
    assert "Differs from default" in said
    assert '"return_cost"' in Path("runs/frugal-1/metrics.jsonl").read_text()


def test_an_endpoint_and_a_rewriter_stand_beside_the_baselines(capsys):
    write(Path("my_rewriter.py"), *blocks(ENDPOINT, "python"))
    with serving() as server:
        server.replies = [completion("<answer>1702</answer>")]
        follow(ENDPOINT.replace("http://localhost:8000/v1", server.url))
    report = capsys.readouterr().out.partition("report.html")[2]
    assert {"question", "mine", "smol"} <= set(report.split())


def test_documents_and_a_spreadsheet_make_an_agent_to_talk_to(capsys, monkeypatch):
    (sheet,) = blocks(DOCUMENTS, "text")
    write(Path("talks.csv"), sheet + "".join(f"{n},Who founded it?,Vell,\n" for n in range(3, 21)))
    write(Path("documents/harbor.md"), "# Glass Harbor\nIt opened in 1702. Mara Vell founded it.")
    monkeypatch.setattr(sys, "stdin", io.StringIO("Who founded Glass Harbor?\n"))
    follow(DOCUMENTS, train="--steps 2")
    said = capsys.readouterr().out
    assert "20 conversations, 22 turns" in said
    assert "Glass Harbor: harbor.md#1" in said
    monkeypatch.setattr(sys, "stdin", io.StringIO("Who founded Glass Harbor?\n"))
    assert main(["play", "--agent", "runs/mine", "--env", "retriever=rank-bm25"]) == 0
    assert "Glass Harbor: harbor.md#1" in capsys.readouterr().out
