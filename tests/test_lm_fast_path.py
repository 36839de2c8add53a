"""Sampling and updates on prefix trees give what transformers gives for each sequence alone."""

import copy
import random

import pytest
import torch
from peft import get_peft_model
from torch.nn.utils import vector_to_parameters

from convsearch_agents.lm.config import RLConfig, SFTConfig
from convsearch_agents.lm.generation import Request
from convsearch_agents.lm.models import lora_settings
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.sampling import Sampler
from convsearch_agents.lm.update import PolicyUpdater, Updater
from convsearch_env import DataError, OptionError
from lm_support import (
    flat,
    plain_scores,
    random_model,
    recorded_steps,
    relative_error,
    rollout_of,
    shake,
    trained,
)

# All but GPT-2 and OPT share keys between heads, unless they say otherwise.
ARCHITECTURES = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"num_key_value_heads": 1},
    "mistral": {"sliding_window": 7},
    "gemma3_text": {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]},
    "phi3": {"num_key_value_heads": 4},
    "gpt2": {},
    "opt": {"ffn_dim": 48, "dropout": 0.5},
}
GROUP = 3
UNCLIPPED = {"max_gradient_norm": 1e9, "warmup_steps": 0, "learning_rate": 0.01}


def model_of(kind="llama", lora=False):
    model = random_model(kind, **ARCHITECTURES[kind])
    if lora:
        model = get_peft_model(model, lora_settings(2)).eval()
        shake(trained(model), 0.1)
    return model


def random_batch(seed):
    """Three groups, of which the last has equal rewards. Few words make for many shared runs."""
    draw = random.Random(seed)

    def tokens(most):
        return [draw.randrange(3) for _ in range(draw.randint(1, most))]

    instructions, rollouts = tokens(30), []
    for group in range(3):
        opening, first_steps = instructions + tokens(60), [tokens(5), tokens(70)]
        for _ in range(GROUP):
            steps = draw.randint(1, 3)
            pieces = [opening, *first_steps, tokens(8), tokens(20), tokens(8)][: 2 * steps]
            pieces[1] = draw.choice([pieces[1], tokens(5)])
            rewards = [draw.random() if group < 2 else 0.0 for _ in range(steps)]
            rollouts.append(rollout_of(pieces, rewards))
    return rollouts


def standardised(values, divide=True):
    centred = values - values.mean()
    return centred / values.std() if divide and values.std() > 0 else centred


def plain_grpo_advantages(rollouts, config):
    def credit(rollout, step):
        first = min(step, len(rollout.rewards) - 1) if config.credit == "step" else 0
        return sum(rollout.rewards[first:])

    advantages = []
    for row, rollout in enumerate(rollouts):
        group = rollouts[row - row % GROUP :][:GROUP]
        for step, (start, end) in enumerate(rollout.spans):
            credits = torch.tensor([credit(each, step) for each in group])
            own = standardised(credits, config.divide_by_spread)[row % GROUP]
            advantages += [own] * (end - start)
    return torch.stack(advantages)


def plain_gae(rollouts, values, config):
    advantages = []
    for rollout in rollouts:
        rewards = []
        for (start, end), reward in zip(rollout.spans, rollout.rewards, strict=True):
            rewards += [0.0] * (end - start - 1) + [reward]
        if config.credit == "trajectory":
            rewards = [0.0] * (len(rewards) - 1) + [sum(rewards)]
        own = [*values[len(advantages) :][: len(rewards)].tolist(), 0.0]
        errors = [reward + own[at + 1] - own[at] for at, reward in enumerate(rewards)]
        advantages += [
            sum(error * config.gae_lambda**later for later, error in enumerate(errors[at:]))
            for at in range(len(errors))
        ]
    return torch.tensor(advantages)


class PlainObjective:
    """The loss as papers state it, one sequence at a time. `model` starts as the reference."""

    def __init__(self, model, rollouts, config):
        self.model, self.rollouts, self.config = model, rollouts, config
        self.head = torch.zeros(33, requires_grad=True)
        self.weights = trained(model) + [self.head] * (config.algorithm == "ppo")
        self.reference, self.old = self.scores()[0].detach(), None

    def scores(self):
        each = [
            plain_scores(self.model, r.ids, r.mask, self.config.temperature) for r in self.rollouts
        ]
        log_probs, hidden = map(torch.cat, zip(*each, strict=True))
        return log_probs, hidden / hidden.norm(dim=1, keepdim=True) @ self.head[:-1] + self.head[-1]

    def loss_and_gradient(self, weights):
        vector_to_parameters(weights, self.weights)
        config, (log_probs, values) = self.config, self.scores()
        self.old = self.old or (log_probs.detach(), values.detach())
        old_log_probs, old_values = self.old
        gap = self.reference - log_probs
        losses = config.kl * (gap.exp() - gap - 1)
        if config.algorithm == "ppo":
            advantages = plain_gae(self.rollouts, old_values, config)
            targets, advantages = advantages + old_values, standardised(advantages)
            near = values.clamp(old_values - config.clip, old_values + config.clip)
            errors = torch.maximum((values - targets) ** 2, (near - targets) ** 2)
            losses = losses + config.value_weight * errors / 2
        else:
            advantages = plain_grpo_advantages(self.rollouts, config)
            if config.skip_equal_groups:
                losses[-sum(sum(each.mask) for each in self.rollouts[-GROUP:]) :] = 0
        ratio = (log_probs - old_log_probs).exp()
        near = ratio.clamp(1 - config.clip, 1 + config.clip)
        loss = (losses - torch.minimum(ratio * advantages, near * advantages)).mean()
        return loss.item(), flat(torch.autograd.grad(loss, self.weights))


def check_update(model, seed=0, **settings):
    config = RLConfig(**{"group_size": GROUP, "kl": 0.3, **UNCLIPPED} | settings)
    rollouts = random_batch(seed)
    plain = PlainObjective(copy.deepcopy(model), rollouts, config)
    updater = PolicyUpdater(Network(model), config)
    steps = recorded_steps(updater)
    shake(trained(model), 0.01)
    if updater.value_head:
        shake(trained(updater.value_head), 0.5)
    figures = updater.reinforce(rollouts, 1)
    assert len(steps) == config.epochs
    for weights, gradient in steps:
        loss, expected = plain.loss_and_gradient(weights)
        assert relative_error(gradient, expected) < 1e-4
    assert figures["loss"] == pytest.approx(loss, abs=1e-4)
    return figures


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"credit": "step", "divide_by_spread": False, "skip_equal_groups": False},
        {"kl": 0, "gradient_checkpointing": True},
        {"algorithm": "ppo", "temperature": 1.5, "gradient_checkpointing": True},
        {"algorithm": "ppo", "credit": "step", "gae_lambda": 0.8, "value_learning_rate": 0.1},
    ],
    ids=str,
)
def test_two_epochs_have_the_plain_loss_and_gradients(settings, lora):
    figures = check_update(model_of(lora=lora), epochs=2, micro_batch_tokens=120, **settings)
    assert 0 < figures["clip_fraction"] < 1


@pytest.mark.parametrize(("seed", "tokens"), list(enumerate([1, 40, 90, 200, 400, 10_000], 1)))
def test_any_tree_in_micro_batches_of_any_size_has_the_plain_gradient(seed, tokens):
    assert check_update(model_of(), seed, micro_batch_tokens=tokens)["kl"] > 0


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_each_architecture_has_the_plain_gradient(kind):
    figures = check_update(model_of(kind), 7, micro_batch_tokens=150, gradient_checkpointing=True)
    assert figures["clip_fraction"] == 0


def imitation(model, dtype=None, **settings):
    updater = Updater(Network(model, dtype), SFTConfig(**UNCLIPPED | settings))
    steps = recorded_steps(updater)
    loss = updater.imitate([(each.ids, each.mask) for each in random_batch(8)], 1)["loss"]
    return loss, steps[0][1]


def plain_imitation(model):
    loss = -torch.cat([plain_scores(model, r.ids, r.mask)[0] for r in random_batch(8)]).mean()
    return loss.item(), flat(torch.autograd.grad(loss, trained(model)))


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_imitation_has_the_plain_loss_and_gradient(lora, checkpointing):
    model = model_of(lora=lora)
    expected_loss, expected = plain_imitation(model)
    runs = []
    next(
        each for name, each in model.named_modules() if name.endswith("0.self_attn.q_proj")
    ).register_forward_hook(lambda *_: runs.append(torch.is_grad_enabled()))
    loss, gradient = imitation(model, gradient_checkpointing=checkpointing, micro_batch_tokens=9999)
    assert loss == pytest.approx(expected_loss, abs=1e-5)
    assert relative_error(gradient, expected) < 1e-5
    assert sum(runs) == 1 + checkpointing


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_bfloat16_is_close_to_float32(lora):
    model = random_model(initializer_range=0.1)
    if lora:
        model = get_peft_model(model, lora_settings(2)).eval()
    expected_loss, expected = plain_imitation(model)
    loss, gradient = imitation(model, torch.bfloat16, micro_batch_tokens=150)
    assert loss == pytest.approx(expected_loss, abs=0.02)
    assert 1e-4 < relative_error(gradient, expected) < 0.05


def sampling_error(model, sampler, temperature):
    """The largest gap to the plain log-probabilities, over three calls that build on each other."""
    draw, gaps = random.Random(0), []
    contexts = [each.ids for each in random_batch(9)]
    for _ in range(3):
        limits = [draw.choice([1, 3, 10, 40]) for _ in contexts]
        completions = sampler.generate(
            [Request(*each, lambda ids: False) for each in zip(contexts, limits, strict=True)]
        )
        assert [len(each.ids) for each in completions] == limits
        for context, each in zip(contexts, completions, strict=True):
            mask = [False] * len(context) + [True] * len(each.ids)
            context += each.ids
            expected, _ = plain_scores(model, context, mask, temperature)
            gaps.append((expected - torch.tensor(each.log_probs)).abs().max().item())
        contexts = [each + [1] * draw.randrange(4) for each in draw.choices(contexts, k=5)]
    return max(gaps)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_sampled_log_probabilities_are_the_plain_ones_across_calls(kind):
    model = model_of(kind)
    assert sampling_error(model, Sampler(Network(model), 0.8), 0.8) < 2e-4


def test_sampling_in_bfloat16_is_close_to_float32():
    model = random_model(initializer_range=0.1)
    assert 1e-4 < sampling_error(model, Sampler(Network(model, torch.bfloat16)), 1) < 0.05


def test_a_second_call_reads_only_what_is_new():
    model, read = model_of(), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: read.append(ids[0].numel())
    )
    sampler, context = Sampler(Network(model)), [1, 2, 3] * 100
    (first, *_) = sampler.generate([Request(context, 1, bool)] * 4)
    assert 300 <= sum(read) < 400
    read.clear()
    sampler.generate([Request([*context, *first.ids, 4, 5], 1, bool)])
    assert sum(read) < 50


def test_tokens_are_drawn_as_often_as_their_probability_says():
    model, context = model_of(), [1, 2, 3]
    drawn = Sampler(Network(model), 1.5).generate([Request(context, 1, bool)] * 2000)
    shares = torch.tensor([each.ids[0] for each in drawn]).bincount(minlength=50) / len(drawn)
    expected = (model(torch.tensor([context])).logits[0, -1] / 1.5).softmax(0)
    assert (shares - expected).abs().max() < 0.025 < expected.max() / 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gemma2", {}),
        ("bloom", {}),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("bert", {}),
        ("phimoe", {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 5}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
    ],
)
def test_other_kinds_of_attention_are_refused(kind, settings):
    with pytest.raises(OptionError, match=f"'{kind}' cannot run here.*use the endpoint agent"):
        Network(random_model(kind, **settings))


def test_a_model_whose_output_is_not_finite_gets_a_clear_error():
    model = random_model()
    model.lm_head.weight.data[3] = float("nan")
    with pytest.raises(DataError, match="not finite"):
        Sampler(Network(model)).generate([Request([1, 2], 2, bool)])
