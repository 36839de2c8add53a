"""That a language model learns, and that its run's folder can be trusted."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from peft import get_peft_model
from peft.utils import save_and_load
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from convsearch_agents import algorithms
from convsearch_agents.lm import checkpoints, models, teaching
from convsearch_agents.lm.config import SFTConfig
from convsearch_agents.lm.local import LocalAgent
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.update import Updater
from convsearch_agents.training.runs import RunFolder
from convsearch_env import DataError, MissingDataError, OptionError, Reward
from env_support import CAPITAL, FILM
from lm_support import (
    driver_of,
    framing_of,
    random_model,
    shake,
    short_run,
    untrained_folder,
    warm_folder,
)
from training_support import contents


@pytest.fixture
def warm(tmp_path, tmp_path_factory):
    """A copy, which a test may damage."""
    return shutil.copytree(warm_folder(tmp_path_factory.getbasetemp()), tmp_path / "warm")


@pytest.fixture
def adapter(warm, tmp_path, monkeypatch):
    """A LoRA run on `warm`, whose best checkpoint is its trained one."""
    monkeypatch.setattr(
        "convsearch_agents.training.tasks.Tasks.validate", lambda *_: {"return": 0, "F1": 0}
    )
    return short_run("sft", tmp_path / "adapter", model=warm, lora_rank=2, learning_rate=0.05).path


def logits_of(folder):
    return models.load_model(str(folder), torch.float32)(torch.tensor([[5, 6, 7]])).logits


def rise_of_declining(warm, **settings):
    """How much more often the model says that there is no answer, when only that pays."""
    reward = Reward(declines=lambda transition: transition.kind == "noanswer")
    settings |= {"model": warm, "steps": 10, "turns_per_step": 2, "learning_rate": 0.01}
    run = short_run("convagent", warm.parent / "run", environment={"reward": reward}, **settings)
    returns = [row["return"] for row in run.rows()[1:]]
    return sum(returns[-3:]) / 3 - returns[0]


@pytest.mark.parametrize("algorithm", ["grpo", "ppo"])
def test_the_reward_rises(warm, algorithm):
    assert rise_of_declining(warm, algorithm=algorithm) > 0.4


def test_it_does_not_rise_when_the_advantages_sign_is_flipped(warm, monkeypatch):
    right = algorithms.group_advantages
    monkeypatch.setattr(algorithms, "group_advantages", lambda *a, **named: -right(*a, **named))
    assert rise_of_declining(warm) <= 0


def test_the_rate_rises_holds_and_falls():
    config = SFTConfig(steps=8, warmup_steps=3, decay_share=0.5, learning_rate=4)
    updater = Updater(Network(random_model()), config)
    rates = [updater.apply(step)["learning_rate"] for step in range(1, 9)]
    assert rates == [1, 2, 3, 4, 4, 3, 2, 1]


def test_turns_that_outgrow_the_context_are_counted(warm, tmp_path):
    settings = {"model": warm, "teacher": "oracle", "steps": 1, "turns_per_step": 8}
    assert short_run("sft", tmp_path / "wide", **settings).rows()[1]["cut_rate"] == 0
    assert short_run("sft", tmp_path / "narrow", context=50, **settings).rows()[1]["cut_rate"] > 0.5


def test_a_teacher_is_loaded_once_unless_it_needs_each_environment_s_labels(monkeypatch):
    drivers, loads, load = [driver_of(CAPITAL), driver_of(FILM)], [], teaching.load_agent
    monkeypatch.setattr(
        teaching, "load_agent", lambda name, *rest: loads.append(name) or load(name, *rest)
    )
    teaching.Teacher(drivers, SFTConfig(teacher="question"))
    results = teaching.Teacher(drivers, SFTConfig(teacher="oracle")).play(
        [(each, "c:1") for each in drivers]
    )
    assert [result.action for result in results] == ["answer", "clarify"]
    assert loads.count("question") == 1


@pytest.mark.parametrize("rank", [0, 2], ids=["merged", "trained on"])
def test_a_run_starts_where_an_adapter_s_run_ended(warm, adapter, tmp_path, rank):
    run = short_run("sft", tmp_path / "run", model=adapter, lora_rank=rank, learning_rate=1e-9)
    expected = logits_of(adapter)
    assert not torch.allclose(logits_of(warm), expected, atol=0.1)
    shutil.rmtree(adapter)
    if not rank:
        shutil.rmtree(warm)
    assert torch.allclose(logits_of(run.path), expected, atol=1e-3)


def test_an_adapter_keeps_its_rank(adapter, tmp_path):
    with pytest.raises(OptionError, match="adapter of rank 2, not 4"):
        short_run("sft", tmp_path / "run", model=adapter, lora_rank=4)


def change_weights(folder):
    model = AutoModelForCausalLM.from_pretrained(folder)
    shake(model.parameters(), 0.01)
    checkpoints.publish(model, framing_of(folder).tokenizer, folder)


def test_a_base_model_that_has_changed_is_noticed(warm, adapter, tmp_path):
    second = short_run("sft", tmp_path / "second", model=adapter, lora_rank=2).path
    change_weights(warm)
    for run in (adapter, second):
        with pytest.raises(DataError, match=r"base model .*warm has changed since training"):
            LocalAgent(run)


def test_a_base_model_that_has_moved_is_found_again_as_the_message_says(warm, adapter, tmp_path):
    expected, moved = logits_of(adapter), warm.rename(tmp_path / "moved")
    with pytest.raises(MissingDataError, match=r"warm is gone.* base_model_name_or_path in"):
        LocalAgent(adapter)
    settings = adapter / "adapter_config.json"
    settings.write_text(
        json.dumps(json.loads(settings.read_text()) | {"base_model_name_or_path": str(moved)})
    )
    assert torch.equal(logits_of(adapter), expected)


def test_an_adapter_s_pickle_is_never_read(adapter):
    weights = adapter / "adapter_model.safetensors"
    torch.save(load_file(weights), adapter / "adapter_model.bin")
    weights.unlink()
    with pytest.raises(MissingDataError, match="pickles are never read"):
        LocalAgent(adapter)


def test_saving_an_adapter_never_asks_the_hub(warm, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        save_and_load, "check_file_exists_on_hf_hub", lambda *a: asked.append(a) or False
    )
    model = random_model(name_or_path="someone/model")
    checkpoints.publish(
        get_peft_model(model, models.lora_settings(2)), framing_of(warm).tokenizer, tmp_path
    )
    assert (tmp_path / "adapter_model.safetensors").exists()
    assert asked == []


@pytest.mark.parametrize("change", [{"num_hidden_layers": 2}, {"intermediate_size": 8}], ids=str)
def test_weights_that_do_not_fit_are_not_replaced_by_random_ones(warm, change):
    settings = warm / "config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    with pytest.raises(DataError, match=r"do not fit its config\.json"):
        LocalAgent(warm)


def test_resuming_allows_less_memory_but_no_other_start(warm, tmp_path, monkeypatch):
    def resumed(**settings):
        return short_run("sft", tmp_path / "run", resume=True, **{"model": warm} | settings)

    before = contents(resumed().path)
    monkeypatch.chdir(tmp_path / "run")
    run = resumed(model="../warm", micro_batch_tokens=64, gradient_checkpointing=True)
    assert contents(run.path) == before
    with pytest.raises(OptionError, match="seed was 0, not 1"):
        resumed(seed=1)
    change_weights(warm)
    with pytest.raises(OptionError, match=r"the model\.safetensors has changed"):
        resumed()


class PowerCutError(Exception):
    pass


@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("tokenizer.json", 1),
        ("model.safetensors", 1),
        ("model.safetensors", 2),
        ("last.safetensors", 2),
    ],
)
def test_a_crash_between_the_files_of_a_checkpoint_loses_nothing(
    tmp_path, tmp_path_factory, monkeypatch, file, count
):
    def finished(name):
        start = untrained_folder(tmp_path_factory.getbasetemp())
        return short_run("sft", tmp_path / name, resume=True, model=start)

    def replace(source, target):
        if Path(target) == tmp_path / "run" / file and not next(left):
            raise PowerCutError
        return right(source, target)

    monkeypatch.setattr(
        "convsearch_agents.training.tasks.Tasks.validate", lambda *_: {"return": 0, "F1": 0}
    )
    monkeypatch.setattr("convsearch_agents.training.loop.plot_run", lambda *_: None)
    straight, left, right = finished("straight"), iter(range(count - 1, -9, -1)), Path.replace
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(PowerCutError):
        finished("run")
    if count > 1:
        assert RunFolder(tmp_path / "run").load("last").step == 0
        assert logits_of(tmp_path / "run").isfinite().all()
    run = finished("run")
    assert sorted(path.name for path in run.path.iterdir()) == sorted(contents(straight.path))
    for name in ("model.safetensors", "last.safetensors"):
        assert contents(run.path)[name] == contents(straight.path)[name]
