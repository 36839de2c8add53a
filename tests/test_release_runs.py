"""Models that release 0.1.0 trained still load, act and resume as they did."""

import json
from pathlib import Path

import pytest
import torch
from sb3_contrib import MaskablePPO

from convsearch_agents.adapters.sb3 import SB3Agent, load_model
from convsearch_agents.compact.checkpoints import load_run
from convsearch_agents.lm.local import LocalAgent
from convsearch_cli.main import main
from release_support import (
    compute_actions,
    compute_logits,
    compute_metric_means,
    enter_fixture_root,
    read_training_log,
    run_command,
    unpack_fixture,
)

CUSTOM_FLAGS = [
    *("--env", "dataset=custom/conversations.jsonl"),
    *("--env", "corpus=custom/passages.jsonl"),
]
# By run directory: an environment that it trained on, and one that it did not.
OVERLAP_CASES = {
    "compact/finished/topiocqa": (
        ["ConvSearch-TopiOCQA-v0@dev[:2]"],
        ["ConvSearch-TopiOCQA-v0@dev[4:]"],
    ),
    "compact/finished/custom": (
        ["ConvSearch-Custom-v0@all[:2]", *CUSTOM_FLAGS],
        ["ConvSearch-Custom-v0@all[3:]", *CUSTOM_FLAGS],
    ),
    "lora/finished": (["ConvSearch-TopiOCQA-v0@dev[:2]"], ["ConvSearch-MTRAG-v0@un[:2]"]),
}


@pytest.fixture(autouse=True)
def _enter_fixture_root(tmp_path, monkeypatch):
    enter_fixture_root(tmp_path, monkeypatch)


@pytest.fixture(autouse=True)
def _use_one_thread():
    """On tensors this small, torch's thread pool takes many times longer if a core is busy."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def assert_resume_matches_log(expected):
    """Step 3 depends on the split, corpus and weights, and step 4 also on the optimizer's state."""
    run_command(*expected["command"], "--resume")
    log = read_training_log(expected["command"][-1])
    assert {key: log.get(key) for key in expected["log"]} == pytest.approx(
        expected["log"], rel=2e-3, abs=1e-6
    )


@pytest.mark.parametrize("checkpoint", ["best", "last"])
def test_compact_run_keeps_actions(tmp_path, checkpoint):
    expected = unpack_fixture("compact", tmp_path)["finished"]
    agent = load_run("compact/finished/topiocqa", checkpoint=checkpoint)
    actions = compute_actions(agent, expected["env_id"], **expected["env_arguments"])
    assert actions == expected["actions"][checkpoint]


@pytest.mark.parametrize("name", ["topiocqa", "mtrag"])
def test_compact_resume_continues_on_original_split_and_corpus(tmp_path, name):
    assert_resume_matches_log(unpack_fixture("compact", tmp_path)["interrupted"][name])


@pytest.mark.parametrize("checkpoint", ["best", "last"])
def test_lora_run_keeps_greedy_actions(tmp_path, checkpoint):
    expected = unpack_fixture("lora", tmp_path)["finished"]
    agent = LocalAgent("lora/finished", checkpoint=checkpoint, dtype="float32")
    actions = compute_actions(agent, expected["env_id"], **expected["env_arguments"])
    assert actions == expected["actions"][checkpoint]


def test_lora_run_keeps_logits_in_transformers(tmp_path):
    expected = unpack_fixture("lora", tmp_path)["finished"]
    logits = compute_logits("lora/finished", expected["text"])
    assert logits == pytest.approx(expected["logits"], abs=1e-3)


def test_lora_run_accepts_moved_base_model(tmp_path):
    expected = unpack_fixture("lora", tmp_path)["finished"]
    base_directory = (tmp_path / "lora/base").rename(tmp_path / "moved-base")
    config_path = Path("lora/finished/adapter_config.json")
    config = json.loads(config_path.read_bytes()) | {"base_model_name_or_path": str(base_directory)}
    config_path.write_text(json.dumps(config), encoding="utf-8")
    agent = LocalAgent("lora/finished", dtype="float32")
    actions = compute_actions(agent, expected["env_id"], **expected["env_arguments"])
    assert actions == expected["actions"]["best"]


def test_lora_resume_restores_value_head_and_optimizer(tmp_path):
    assert_resume_matches_log(unpack_fixture("lora", tmp_path)["interrupted"])


@pytest.mark.parametrize(
    "load_agent",
    [load_model, lambda path: SB3Agent(MaskablePPO.load(path, device="cpu"))],
    ids=["load_model", "unpickled"],
)
def test_sb3_model_keeps_actions(tmp_path, load_agent):
    expected = unpack_fixture("sb3", tmp_path)
    agent = load_agent("sb3/model.zip")
    actions = compute_actions(agent, expected["env_id"], **expected["env_arguments"])
    assert actions == expected["actions"]


@pytest.mark.parametrize("run_directory", OVERLAP_CASES)
def test_bench_rejects_only_training_conversations(tmp_path, capsys, run_directory):
    unpack_fixture(run_directory.partition("/")[0], tmp_path)
    trained_environment, unseen_environment = OVERLAP_CASES[run_directory]
    agent_flags = ["--agent", f"{run_directory},label=stored"]

    assert main(["bench", *trained_environment, *agent_flags, "--out", "trained"]) == 2
    assert "--allow-train-overlap" in capsys.readouterr().err

    run_command("bench", *unseen_environment, *agent_flags, "--out", "unseen")
    assert "stored return" in compute_metric_means("unseen")
