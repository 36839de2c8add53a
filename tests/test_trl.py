"""The environment in TRL's own `GRPOTrainer`."""

import pytest
import torch
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from convsearch_agents.adapters.trl import TRLAdapter
from convsearch_agents.lm import models
from convsearch_agents.lm.config import RLConfig
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.rollouts import roll_out
from convsearch_agents.lm.update import PolicyUpdater
from convsearch_env import Driver, OptionError, RetrieverError
from env_support import COST, WordRetriever
from lm_support import (
    ANSWER,
    SEARCH,
    SHORT_ENVIRONMENT,
    Scripted,
    driver_of,
    flat,
    framing_of,
    recorded_steps,
    relative_error,
    shake,
    three_five_two,
    trained,
    warm_folder,
)
from training_support import own_environment
from vllm_support import QUIET

GROUP = 4


class Recording(GRPOTrainer):
    """Keeps each batch as the loss gets it."""

    def __init__(self, *arguments, **named):
        self.batches = []
        super().__init__(*arguments, **named)

    def _generate_and_score_completions(self, inputs):
        self.batches.append(super()._generate_and_score_completions(inputs))
        return dict(self.batches[-1])


@pytest.fixture
def warm(tmp_path_factory):
    return warm_folder(tmp_path_factory.getbasetemp())


@pytest.fixture
def trainer_of(warm, tmp_path, monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    def make(driver, framing, generator=None, peft_config=None, eval_driver=None, **settings):
        defaults = QUIET | {"num_generations": GROUP, "per_device_train_batch_size": GROUP}
        return Recording(
            models.load_model(str(warm), torch.float32),
            args=GRPOConfig(str(tmp_path), **defaults | settings),
            peft_config=peft_config,
            **TRLAdapter(driver, framing, generator, eval_driver=eval_driver).arguments(),
        )

    return make


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora in bfloat16"])
def test_trl_trains_on_rollouts_of_its_own_model(trainer_of, warm, tmp_path, lora):
    env_id, arguments = own_environment(tmp_path, episode="turn", **SHORT_ENVIRONMENT)
    framing = framing_of(warm, action_tokens=16, max_history=1, passage_characters=40)
    trainer = trainer_of(
        Driver.make(env_id, **arguments),
        framing,
        peft_config=models.lora_settings(2) if lora else None,
        bf16=lora,
        max_steps=3,
        learning_rate=0.001,
    )
    before = flat(trained(trainer.model))
    trainer.train()
    logs = trainer.state.log_history[:3]
    for log in logs:
        terms = [log[f"rewards/{name}/mean"] for name in ("outcome", "ig", "mia")]
        assert log["reward"] == pytest.approx(sum(terms), abs=1e-6)
    assert any(log["reward_std"] for log in logs)
    assert 0 < (flat(trained(trainer.model)) - before).abs().max() < 0.01


def test_the_same_tokens_have_the_same_rewards_masks_and_gradient(trainer_of, warm):
    framing, driver = framing_of(warm), driver_of()

    def generator(_=None):
        first = [SEARCH, ANSWER, "<search>rain</search>", "<noanswer>"]
        return Scripted(framing, first, [ANSWER, "<answer>in Oslo</answer>"])

    trainer = trainer_of(
        driver,
        framing,
        generator,
        beta=0.3,
        loss_type="dapo",
        use_bias_correction_kl=False,
        max_grad_norm=1e9,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        temperature=0.8,
    )
    config = RLConfig(group_size=GROUP, kl=0.3, temperature=0.8, max_gradient_norm=1e9)
    updater = PolicyUpdater(Network(models.load_model(str(warm), torch.float32)), config)
    # Away from the reference, the KL has a gradient too.
    for model in (trainer.model, updater.network.model):
        shake(trained(model), 0.02)
    gradients = []

    class KeepGradient(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.append(flat(weight.grad for weight in trained(model)))

    trainer.add_callback(KeepGradient)
    trainer.train()
    rollouts, steps = (
        roll_out(generator(), framing, [(driver, "c:1")], GROUP),
        recorded_steps(updater),
    )
    figures = updater.reinforce(rollouts, 1)

    (batch,), log = trainer.batches, trainer.state.log_history[0]
    returns = torch.tensor([each.result.total for each in rollouts])
    assert log["reward"] == pytest.approx(returns.mean().item())
    assert torch.allclose(
        batch["advantages"], (returns - returns.mean()) / returns.std(), atol=1e-3
    )
    for rollout, ids, attended, learnt in zip(
        rollouts,
        batch["completion_ids"],
        batch["completion_mask"].bool(),
        batch["tool_mask"],
        strict=True,
    ):
        start = rollout.spans[0][0]
        assert ids[attended].tolist() == rollout.ids[start:]
        assert learnt[attended].tolist() == rollout.mask[start:]
    assert figures["kl"] > 0.01
    # TRL adds 0.0001 to each group's spread.
    assert relative_error(gradients[0], steps[0][1]) < 1e-3


def test_retrieved_tokens_are_attended_to_but_not_learnt(trainer_of, warm):
    framing = framing_of(warm)
    trainer = trainer_of(driver_of(), framing, lambda _: three_five_two(framing, GROUP))
    trainer.train()
    (batch,) = trainer.batches
    assert batch["completion_mask"].sum(1).tolist() == [10] * GROUP
    assert (batch["completion_mask"] * batch["tool_mask"]).sum(1).tolist() == [5] * GROUP


@pytest.mark.parametrize(
    "setting",
    [
        {"top_p": 0.9},
        {"mask_truncated_completions": True},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
    ids=str,
)
def test_a_setting_that_would_be_ignored_or_stop_all_learning_is_refused(trainer_of, warm, setting):
    with pytest.raises(OptionError, match=next(iter(setting))):
        trainer_of(driver_of(), framing_of(warm), **setting).train()


def test_a_sharded_model_is_not_sampled_from(trainer_of, warm):
    trainer = trainer_of(driver_of(), framing_of(warm))
    trainer.is_fsdp_enabled = True
    with pytest.raises(OptionError, match="use_vllm"):
        trainer.rollout_func(["c:1"], trainer)


def test_evaluation_plays_its_own_turn_of_the_same_id(trainer_of, warm):
    framing = framing_of(warm)
    trainer = trainer_of(
        driver_of(),
        framing,
        lambda _: Scripted(framing, ["<noanswer>"] * GROUP),
        eval_driver=driver_of(COST),
        eval_strategy="steps",
        per_device_eval_batch_size=GROUP,
    )
    trainer.train()
    training, evaluation = trainer.state.log_history[:2]
    assert (training["reward"], evaluation["eval_reward"]) == (-0.25, 1.5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"episode": "conversation"}, "single turns"), ({"reward": "convagent-no-ig"}, "same reward")],
)
def test_a_driver_that_does_not_fit_is_refused_at_once(warm, arguments, message):
    with pytest.raises(OptionError, match=message):
        TRLAdapter(driver_of(), framing_of(warm), eval_driver=driver_of(**arguments))


def test_a_failing_retriever_stops_training_before_any_reward(trainer_of, warm):
    framing, retriever = framing_of(warm), WordRetriever()
    retriever.failure = TimeoutError("no reply")
    trainer = trainer_of(
        driver_of(retriever=retriever), framing, lambda _: Scripted(framing, [SEARCH] * GROUP)
    )
    with pytest.raises(RetrieverError, match="no reply"):
        trainer.train()
    assert trainer.batches == []
