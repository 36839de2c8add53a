"""`convsearch play --agent RUN` searches the corpus that the run trained on."""

import io
import sys

import pytest

from convsearch_agents.trained_environment import find_trained_environment
from convsearch_agents.training.runs import FORMAT_VERSION, RunFolder, RunSettings
from convsearch_agents.training.tasks import Tasks
from convsearch_cli.main import main
from convsearch_env import OptionError
from convsearch_env.retrieval import BM25, Hybrid
from data_support import (
    CONVERSATIONS,
    CUSTOM,
    MTRAG,
    MTRAG_HUMAN,
    PASSAGES,
    TOPIOCQA,
    TOPIOCQA_DEV,
    TOPIOCQA_TRAIN,
    mtrag_task,
    topiocqa_row,
    write,
    write_lines,
)
from download_support import file_server

# Stands in for a model that takes its run's directory as an option.
AGENT = "run_agent:make_agent,model=run"
AGENT_MODULE = """
from convsearch_agents.baselines import QuestionAgent

def make_agent(model):
    return QuestionAgent()
"""


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("COLUMNS", "300")
    monkeypatch.setenv("CONVSEARCH_DATA", str(tmp_path))
    write_lines(tmp_path / TOPIOCQA_DEV, [topiocqa_row(n, passage=n) for n in (1, 2, 3)])
    write_lines(tmp_path / TOPIOCQA_TRAIN, [topiocqa_row(n, passage=n) for n in (4, 5)])
    write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    write_lines(tmp_path / "p.jsonl", PASSAGES)
    write_lines(tmp_path / "extra.jsonl", [{"id": "extra", "text": "Herons nest here."}])
    write(tmp_path / "run_agent.py", AGENT_MODULE)


@pytest.fixture
def save_settings(tmp_path):
    def save(env_id, **arguments):
        environments = Tasks([(env_id, arguments)], validation_share=0.1).settings
        run = RunFolder(tmp_path / "run")
        run.claim(RunSettings(FORMAT_VERSION, "compact", {}, environments), resume=False)
        run.release()

    return save


@pytest.fixture
def ask(monkeypatch, capsys):
    def run_play(question, *arguments, agent=AGENT, status=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO(f"{question}\n"))
        assert main(["play", "--agent", agent, *arguments]) == status
        return "".join(capsys.readouterr())

    return run_play


def test_play_searches_the_benchmark_corpus_of_a_trained_run(ask):
    assert main(["train", "compact", f"{TOPIOCQA}@dev[:2]", "--steps=1", "--out=run"]) == 0
    output = ask("who founded the town?", agent="run")
    assert f"searches {TOPIOCQA}@dev[:2], corpus=pooled+train." in output


def test_play_restores_the_split_corpus_and_distractors(save_settings, ask):
    save_settings(TOPIOCQA, split="dev", corpus="pooled", distractors="extra.jsonl")
    assert "Agent: Mara Vell founded the town on plot3." in ask("plot3")
    assert "Agent: Herons nest here." in ask("herons")
    assert "Agent: (found no answer)" in ask("plot5")


@pytest.mark.parametrize("arguments", [["--split=train"], [TOPIOCQA]], ids=["split", "id"])
def test_play_arguments_override_the_stored_environment(save_settings, ask, arguments):
    save_settings(TOPIOCQA, split="dev", corpus="pooled")
    assert "Agent: Mara Vell founded the town on plot5." in ask("plot5", *arguments)


def test_play_needs_only_the_corpus_of_a_custom_run(save_settings, ask, tmp_path):
    save_settings(CUSTOM, dataset="c.jsonl", corpus="p.jsonl")
    (tmp_path / "c.jsonl").unlink()
    assert "Agent: Eels live in this river." in ask("eels")


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("env_id", [CUSTOM, TOPIOCQA])
def test_play_reopens_the_index_of_a_run(save_settings, ask, tmp_path, env_id, as_object):
    index = BM25.build(PASSAGES, tmp_path / "my index")
    dataset = {"dataset": "c.jsonl"} if env_id == CUSTOM else {}
    save_settings(env_id, retriever=index if as_object else "my index", **dataset)
    output = ask("eels")
    assert f"searches {index.folder}." in output
    assert "Agent: Eels live in this river." in output


def test_find_trained_environment_restores_a_server_url_and_a_domain(save_settings, tmp_path):
    write_lines(tmp_path / MTRAG_HUMAN, [mtrag_task(f"h{n}", Collection="govt") for n in (1, 2)])
    with file_server({}) as server:
        save_settings(MTRAG, domain="govt", retriever=server.url)
    arguments = {"retriever": f"{server.url}/retrieve", "split": "human", "domain": "govt"}
    assert find_trained_environment(AGENT) == (MTRAG, arguments)


def test_find_trained_environment_refuses_redacted_server_url(save_settings):
    with file_server({}) as server:
        save_settings(CUSTOM, dataset="c.jsonl", retriever=f"{server.url}/wiki")
    with pytest.raises(OptionError, match="is stored as a hash"):
        find_trained_environment(AGENT)


def test_play_refuses_a_run_whose_corpus_has_moved(save_settings, ask, tmp_path):
    save_settings(CUSTOM, dataset="c.jsonl", corpus="p.jsonl")
    (tmp_path / "p.jsonl").rename("moved.jsonl")
    assert "p.jsonl no longer exists. Pass --corpus" in ask("eels", status=2)
    assert "Agent: Eels live in this river." in ask("eels", "--corpus=moved.jsonl")


@pytest.mark.parametrize("name", ["corpus", "retriever"])
def test_find_trained_environment_refuses_a_python_object(save_settings, tmp_path, name):
    index = BM25.build(PASSAGES, tmp_path / "index")
    values = {"corpus": PASSAGES, "retriever": Hybrid(index, index)}
    save_settings(CUSTOM, dataset="c.jsonl", **{name: values[name]})
    with pytest.raises(OptionError, match=f"{name} was a Python object"):
        find_trained_environment(AGENT)
