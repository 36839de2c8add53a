"""The manual's quick programs run as they stand, a page's blocks one after the other."""

import re
from pathlib import Path

import pytest

from convsearch_cli.main import main

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The two files that the page on own data shows, in the working folder."""
    monkeypatch.chdir(tmp_path)
    talks, passages = blocks("own-data.md", "json")
    Path("talks.jsonl").write_text(talks, "utf-8")
    Path("passages.jsonl").write_text(passages, "utf-8")


def run(programs):
    assert programs
    names = {"__name__": "page"}
    for program in programs:
        exec(program, names)


@pytest.mark.parametrize("page", ["environment.md", "rewards.md", "synthetic.md", "own-data.md"])
def test_a_page_s_programs_run(files, page):
    run(blocks(page, "python"))


def test_the_retrieval_page_runs_but_for_its_encoder(files):
    run([program for program in blocks("retrieval.md", "python") if "Dense" not in program])


def test_the_reports_page_runs_on_a_bench_folder(files):
    agents = ["--agent", "question", "--agent", "last-exchange"]
    assert main(["bench", "--split", "test[:5]", *agents, "--out", "runs/test"]) == 0
    run(blocks("reports.md", "python"))
    assert "last-exchange" in Path("table.md").read_text("utf-8")


def test_the_evaluation_page_runs_on_a_bench_folder(files, capsys):
    assert main(["bench", "--split", "test[:2]", "--out", "runs/inscit"]) == 0
    run(blocks("evaluation.md", "python"))
    assert "P@1" in capsys.readouterr().out
