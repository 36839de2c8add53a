"""`bench` does not score a run on the conversations that it trained on, unless asked to."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from convsearch_agents.adapters.export import export_turns
from convsearch_agents.bench import bench
from convsearch_agents.loading import find_source_runs
from convsearch_agents.training.tasks import Tasks
from convsearch_cli.main import main
from convsearch_env import OptionError
from convsearch_env.data.catalog import BENCHMARKS
from data_support import (
    CUSTOM,
    MTRAG,
    MTRAG_HUMAN,
    MTRAG_UN,
    TOPIOCQA,
    TOPIOCQA_DEV,
    TOPIOCQA_TRAIN,
    mtrag_task,
    topiocqa_row,
    write_lines,
)
from training_support import conversations, own_environment, passages, short_run

HUMAN_ID, UN_ID = next(iter(BENCHMARKS["MTRAG"].repeated_conversations.items()))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CONVSEARCH_DATA", str(tmp_path))


@pytest.fixture(scope="module")
def custom_run(tmp_path_factory):
    """Trains on conversations 0 to 3 of eight, and validates on 4. Its data file is then gone."""
    directory = tmp_path_factory.mktemp("custom")
    run = short_run(own_environment(directory, split="all[:5]"), directory / "run", steps=1)
    (directory / "c.jsonl").unlink()
    return str(run.path)


def count_overlap(run, env_id, **arguments):
    shutil.rmtree("counted", ignore_errors=True)
    results = bench(env_id, [str(run)], arguments, Path("counted"), allow_train_overlap=True)
    return results.agents[0].train_overlap


def make_bench_command(target, *arguments):
    write_lines(Path("c.jsonl"), conversations())
    write_lines(Path("p.jsonl"), passages())
    return ["bench", target, "--env=dataset=c.jsonl", "--env=corpus=p.jsonl", *arguments]


def test_bench_refuses_overlap_and_names_usable_slice(custom_run, capsys):
    arguments = "--out", "out", "--agent", "question", custom_run
    assert main(make_bench_command(CUSTOM, *arguments)) == 2
    message = capsys.readouterr().err
    assert "trained on 4 of the 8 conversations" in message
    assert "--allow-train-overlap" in message
    assert not Path("out").exists()
    target = re.search(r"'(ConvSearch\S+)'", message)[1]
    assert target == f"{CUSTOM}@all[4:8]"
    assert main(make_bench_command(target, *arguments)) == 0
    assert "‡" not in capsys.readouterr().out


def test_allowed_overlap_is_marked_in_every_table(custom_run, capsys):
    agents = "--agent", "question", f"{custom_run},label=mine"
    assert main(make_bench_command(CUSTOM, "--allow-train-overlap", "--out=out", *agents)) == 0
    assert main(["report", "out"]) == 0
    assert capsys.readouterr().out.count("mine‡") >= 2
    for file_name, mark in [("t.md", "‡"), ("t.tex", r"$\ddagger$")]:
        assert main(["report", "out", "--out", file_name]) == 0
        table = Path(file_name).read_text("utf-8")
        assert f"mine{mark}" in table
        assert f"question{mark}" not in table
        assert f"{mark} Scored on conversations that it trained on." in table
    assert main(["report", "out", "--out", "t.csv"]) == 0
    rows = csv.DictReader(io.StringIO(Path("t.csv").read_text("utf-8-sig")))
    assert {row["agent"]: row["train_overlap"] for row in rows} == {"question": "0", "mine": "4"}


def edit_first_answer(conversation):
    first, *later = conversation["turns"]
    return conversation | {"turns": [first | {"response": "Edited"}, *later]}


@pytest.mark.parametrize(
    ("edit_dataset", "expected_count"),
    [
        (lambda rows: rows[::-1], 4),
        (lambda rows: [row | {"id": f"new-{row['id']}"} for row in rows], 4),
        (lambda rows: [row | {"turns": row["turns"][:2]} for row in rows], 4),
        (lambda rows: [edit_first_answer(row) for row in rows], 4),
        (lambda rows: [row | {"turns": row["turns"][:1]} for row in rows], 4),
        (lambda rows: [edit_first_answer(row | {"turns": row["turns"][:1]}) for row in rows], 4),
        (lambda rows: json.loads(json.dumps(rows).lower()), 4),
        (lambda rows: [row | {"turns": [row["turns"][0], rows[7]["turns"][0]]} for row in rows], 0),
        (lambda rows: rows[3:], 1),
        (lambda rows: [row | {"id": rows[n]["id"]} for n, row in enumerate(rows[4:])], 0),
    ],
    ids=[
        *("reordered", "renamed", "truncated", "edited", "first turns", "edited first turns"),
        *("lower case", "same opening only", "subset", "other turns under same ids"),
    ],
)
def test_changed_custom_data_is_matched_by_content(custom_run, edit_dataset, expected_count):
    dataset = edit_dataset(conversations())
    assert count_overlap(custom_run, CUSTOM, dataset=dataset, corpus=passages()) == expected_count


def test_published_splits_are_matched_by_split_and_id(tmp_path):
    for file in (TOPIOCQA_TRAIN, TOPIOCQA_DEV):
        write_lines(tmp_path / file, [topiocqa_row(number) for number in range(4)])
    run = short_run((TOPIOCQA, {}), tmp_path / "run", steps=1)
    assert count_overlap(run.path, TOPIOCQA) == 0
    assert count_overlap(run.path, TOPIOCQA, split="train[2:]") == 1
    with pytest.raises(OptionError, match=f"score it on {TOPIOCQA}@dev"):
        bench(TOPIOCQA, [str(run.path)], {"split": "train"}, tmp_path / "out")


@pytest.fixture
def mtrag_files(tmp_path):
    tasks = [mtrag_task("x", Collection="fiqa"), mtrag_task("y"), mtrag_task("z")]
    write_lines(tmp_path / MTRAG_HUMAN, [mtrag_task(HUMAN_ID), *tasks])
    write_lines(tmp_path / MTRAG_UN, [mtrag_task(UN_ID), *tasks])


def test_training_on_mtrag_human_excludes_conversations_that_un_repeats(tmp_path, mtrag_files):
    environment = MTRAG, {"corpus": "pooled"}
    assert [turn_id for _, turn_id in Tasks([environment], 0.1).turns] == ["x:1", "y:1"]
    run = short_run(environment, tmp_path / "run", steps=1)
    assert count_overlap(run.path, MTRAG, corpus="pooled") == 0
    assert count_overlap(run.path, MTRAG, corpus="pooled", split="human") == 2
    with pytest.raises(OptionError, match="none is left to train on"):
        Tasks([(MTRAG, {"corpus": "pooled", "split": "human[:2]"})], 0.1)


def test_run_on_mtrag_un_overlaps_with_human_and_respects_domain(tmp_path, mtrag_files):
    arguments = {"corpus": "pooled", "split": "un"}
    run = short_run((MTRAG, arguments | {"domain": "govt"}), tmp_path / "run", steps=1)
    assert count_overlap(run.path, MTRAG, **arguments) == 2
    assert count_overlap(run.path, MTRAG, **arguments, domain="fiqa") == 0
    assert count_overlap(run.path, MTRAG, corpus="pooled", split="human") == 1
    with pytest.raises(OptionError, match=r"Either score it on '\S+@human\[1:4\]'"):
        bench(MTRAG, [str(run.path)], {"corpus": "pooled", "split": "human"}, tmp_path / "out")


def test_export_excludes_conversations_that_un_repeats(tmp_path, mtrag_files):
    assert export_turns(tmp_path / "human.parquet", MTRAG, {"corpus": "pooled"}) == 3
    assert export_turns(tmp_path / "un.parquet", MTRAG, {"corpus": "pooled", "split": "un"}) == 4


def test_source_runs_include_option_values_and_warm_starts(tmp_path, custom_run):
    settings = json.loads(Path(custom_run, "run.json").read_text())
    write_lines(tmp_path / "second/run.json", [settings | {"config": {"model": custom_run}}])
    for description in ("second", "model,model=second", "pipeline,rewriter_model=second,seed=1"):
        paths = [run.path for run in find_source_runs(description)]
        assert paths == [tmp_path / "second", Path(custom_run)]
    assert find_source_runs("question,label=second") == []
    write_lines(tmp_path / "foreign/run.json", [{"learning_rate": 0.1}])
    assert find_source_runs("agent:Agent,checkpoint=foreign") == []


@pytest.mark.parametrize(("split", "target"), [("train", TOPIOCQA), ("dev[:3]", "@dev[3:]'")])
def test_train_suggests_bench_command_without_overlap(tmp_path, capsys, split, target):
    for file in (TOPIOCQA_TRAIN, TOPIOCQA_DEV):
        write_lines(tmp_path / file, [topiocqa_row(number) for number in range(4)])
    assert main(["train", "compact", f"{TOPIOCQA}@{split}", "--steps=1", "--out=run"]) == 0
    assert f"{target} --agent run" in capsys.readouterr().out
