"""The training pages' programs run as they stand, but for fewer steps and a smaller model."""

from unittest.mock import patch

import gymnasium as gym
import pytest

from convsearch_agents.lm.small import make_small_model
from convsearch_cli.main import main
from convsearch_env.prompts import DEFAULT_PROMPT
from test_docs import blocks, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BENCH = ["bench", "--split", "test[:1]", "--agent"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    make_small_model(folder, [DEFAULT_PROMPT], layers=1, width=32)
    return folder.as_posix()


def block_with(page, words):
    (program,) = [each for each in blocks(page, "python") if words in each]
    return program


def run_shrunk(program, changes):
    for old, new in changes.items():
        assert old in program
        program = program.replace(old, new)
    run([program])


def test_the_compact_policy_trains_and_is_scored(capsys):
    changes = {"steps=50": "steps=2", '{"reward"': '{"split": "dev[:9]", "reward"'}
    run_shrunk(block_with("training.md", "train("), changes | {'"dev")': '"dev[:3]")'})
    assert 0 < float(capsys.readouterr().out) <= 1


def test_a_group_is_rolled_out(small_model, capsys):
    run_shrunk(block_with("language-models.md", "roll_out("), {MODEL: small_model})
    assert capsys.readouterr().out.count("]),") == 3


def test_trl_leaves_a_checkpoint_that_bench_scores(small_model, monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    changes = {MODEL: small_model, "=128": "=8", '"runs/trl"': '"runs/trl", max_steps=1'}
    run_shrunk(block_with("trainers.md", "GRPOTrainer("), changes)
    assert main([*BENCH, "model,model=runs/trl/checkpoint-1,action_tokens=8"]) == 0


def test_an_own_id_can_be_exported():
    with patch.dict(gym.registry):
        run_shrunk(block_with("trainers.md", "gym.register("), {'"INSCIT"': '"Synthetic"'})
        assert main(["export", "MySearch-v0@dev[:1]", "--out", "turns.parquet"]) == 0


def test_maskable_ppo_leaves_a_file_that_bench_scores():
    run_shrunk(block_with("classic-rl.md", "MaskablePPO("), {"32_768": "256", "envs=32": "envs=8"})
    assert main([*BENCH, "sb3,path=ppo.zip"]) == 0


def test_an_own_menu_adds_a_choice():
    run([block_with("classic-rl.md", "Menu("), "assert env.action_space.n == 14"])
