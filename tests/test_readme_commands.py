"""The README's commands, from an empty data directory and a loopback mirror of the real data."""

import re
import shlex
from pathlib import Path

import pytest

from convsearch_cli.main import main
from convsearch_env.evaluation.results import read_results
from data_support import MTRAG, REAL_FILES, TOPIOCQA
from download_support import file_server

README = (Path(__file__).parent.parent / "README.md").read_text("utf-8")
# The benchmark and metric of each column of the README's table.
COLUMNS = [
    *[("TopiOCQA", "nDCG@3"), ("TopiOCQA", "R@100"), ("TopiOCQA", "F1")],
    *[("MTRAG", "nDCG@10"), ("MTRAG", "R@100")],
]


@pytest.fixture
def mirror(real_data, tmp_path, monkeypatch):
    source = real_data(*REAL_FILES[TOPIOCQA], *REAL_FILES[MTRAG])
    paths = (path for name in ("topiocqa", "mtrag") for path in (source / name).rglob("*.json*"))
    files = {f"/{path.relative_to(source).as_posix()}": path.read_bytes() for path in paths}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONVSEARCH_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("CONVSEARCH_OFFLINE")
    with file_server(files) as server:
        monkeypatch.setenv("CONVSEARCH_MIRROR", server.url)
        yield server


def test_readme_commands_download_data_and_reproduce_baseline_rows(mirror):
    train, *benches = (shlex.split(line) for line in re.findall(r"(?m)^convsearch (.+)", README))
    assert main([*train, "--steps=2"]) == 0
    for command in benches:
        assert main(command) == 0
    requested = [path for path, *_ in mirror.requests]
    assert len(requested) == len(set(requested)) == 13
    scores = {
        (results.settings["benchmark"], agent.name): agent.metrics
        for results in map(read_results, Path("runs").glob("bench-*"))
        for agent in results.agents
    }
    rows = re.findall(r"(?m)^\| `([a-z-]+)`[^|]*\|(.+)\|$", README)
    assert len(rows) >= 4
    for agent, cells in rows:
        measured = [100 * scores[benchmark, agent][metric] for benchmark, metric in COLUMNS]
        assert measured == pytest.approx(list(map(float, cells.split("|"))), abs=0.051), agent
