"""`bench` directories that release 0.1.0 wrote still report and resume with the same scores.

The TopiOCQA and MTRAG runs used that release's default split and corpus. The other files of each
benchmark are present too, with passages that outrank the gold ones. The custom runs have text whose
ranking depends on the analysis of accents, numbers and elisions.
"""

import base64
import gzip
import re
from pathlib import Path

import pytest

from release_support import (
    compute_metric_means,
    compute_report_values,
    enter_fixture_root,
    resume_bench,
    run_command,
    unpack_fixture,
)

BENCHMARKS = ["topiocqa", "mtrag"]


@pytest.fixture
def recorded_runs(tmp_path, monkeypatch):
    enter_fixture_root(tmp_path, monkeypatch)
    return unpack_fixture("results", tmp_path)


def assert_contains_values(values, expected_values):
    """Later releases may add agents and metrics."""
    assert expected_values
    assert {key: values.get(key) for key in expected_values} == pytest.approx(
        expected_values, abs=1e-9
    )


@pytest.mark.parametrize("name", BENCHMARKS)
def test_report_keeps_means_intervals_and_p_values(recorded_runs, name):
    values = compute_report_values(f"results/finished/{name}")
    assert_contains_values(values, recorded_runs["finished"][name]["report"])


@pytest.mark.parametrize("name", BENCHMARKS)
def test_report_saves_html_with_episodes(recorded_runs, name):
    run_command("report", f"results/finished/{name}", "--out", "report.html")
    html = Path("report.html").read_text("utf-8")
    payloads = re.findall(r'<script type="text/plain"[^>]*>([^<]+)', html)
    page_data = b"".join(gzip.decompress(base64.b64decode(payload)) for payload in payloads)
    assert b"The first houses were built of driftwood." in page_data


@pytest.mark.parametrize("name", [*BENCHMARKS, "custom-corpus", "custom-index"])
def test_bench_resume_continues_journal_on_original_corpus(recorded_runs, name):
    expected = recorded_runs["interrupted"][name]
    assert resume_bench(expected["command"]) == expected["pending_turn_ids"]
    assert_contains_values(compute_metric_means(f"results/interrupted/{name}"), expected["means"])


@pytest.mark.parametrize("name", BENCHMARKS)
def test_bench_resume_keeps_finished_agents(recorded_runs, name):
    assert resume_bench(recorded_runs["finished"][name]["command"]) == []
    means = compute_metric_means(f"results/finished/{name}")
    assert_contains_values(means, recorded_runs["interrupted"][name]["means"])


@pytest.mark.parametrize("name", BENCHMARKS)
def test_bench_resume_adds_agent_on_original_corpus(recorded_runs, name):
    command = recorded_runs["finished"][name]["command"]
    run_command(*command, "--resume", "--agent", "question,label=added")
    expected_means = recorded_runs["interrupted"][name]["means"]
    added_means = {
        key.replace("question", "added", 1): mean
        for key, mean in expected_means.items()
        if key.startswith("question ")
    }
    means = compute_metric_means(f"results/finished/{name}")
    assert_contains_values(means, expected_means | added_means)
    assert "added F1 difference" in compute_report_values(f"results/finished/{name}")


@pytest.mark.parametrize("name", BENCHMARKS)
def test_report_pairs_stored_run_with_new_run_on_same_corpus(recorded_runs, name):
    env_id = recorded_runs["finished"][name]["command"][1]
    run_command(
        "bench", env_id, "--env", "corpus=pooled", "--agent", "question,label=new", "--out", "new"
    )
    means = compute_metric_means(f"results/finished/{name}", "new")
    for metric in ("F1", "nDCG@3", "return"):
        assert means[f"new {metric}"] == pytest.approx(means[f"question {metric}"])
