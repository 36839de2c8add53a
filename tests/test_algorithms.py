"""The arithmetic of GRPO and PPO, against computations by hand."""

import math
import statistics

import pytest
import torch
from pytest import approx  # noqa: PT013
from torch import tensor

from convsearch_agents.algorithms import (
    clipped_loss,
    gae,
    group_advantages,
    kl_estimate,
    value_loss,
)


@pytest.mark.parametrize("divide", [True, False])
def test_each_reward_is_compared_with_its_own_group(divide):
    groups = [[0.0, 1.0, 0.5, 2.5], [-3.0, 10.0, 10.0, 10.0]]
    found = group_advantages(tensor(groups), divide_by_spread=divide)
    assert found.dtype == torch.float32
    for group, advantages in zip(groups, found.tolist(), strict=True):
        spread = statistics.stdev(group) if divide else 1
        assert advantages == approx([(each - statistics.mean(group)) / spread for each in group])


@pytest.mark.parametrize("divide", [True, False])
@pytest.mark.parametrize(
    "rewards",
    [
        tensor([0.35] * 8),
        tensor([0.35]),
        tensor([0.0] * 8),
        tensor([0.35, 0.35]).nextafter(tensor([0.0, 1.0])),
    ],
    ids=["equal", "alone", "zero", "rounded"],
)
def test_a_group_without_a_real_difference_gets_exactly_zero(rewards, divide):
    assert group_advantages(rewards, divide_by_spread=divide).tolist() == [0.0] * len(rewards)


def test_small_rewards_that_differ_are_no_residue():
    assert group_advantages(tensor([1e-9, 3e-9])).tolist() == approx([-(0.5**0.5), 0.5**0.5])


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_reward_that_is_not_finite_is_refused(bad):
    with pytest.raises(ValueError, match="NaN or infinite"):
        group_advantages(tensor([[0.0, 1.0], [bad, 1.0]]))


@pytest.mark.parametrize(
    ("ratio", "advantage", "loss", "clipped"),
    [
        (1.1, 2.0, -2.2, False),
        (1.5, 2.0, -2.4, True),
        (0.5, 2.0, -1.0, False),
        (1.5, -2.0, 3.0, False),
        (0.5, -2.0, 1.6, True),
        (1.5, 0.0, 0.0, False),
    ],
)
def test_the_clip_stops_only_a_move_that_has_gone_far_enough(ratio, advantage, loss, clipped):
    log_prob = tensor(math.log(0.4 * ratio), requires_grad=True)
    found, took_effect = clipped_loss(log_prob, tensor(math.log(0.4)), tensor(advantage), 0.2)
    found.backward()
    assert (found.item(), took_effect.item()) == (approx(loss), clipped)
    assert log_prob.grad.item() == approx(0 if clipped else loss)


def test_the_kl_estimate_is_never_negative_and_has_the_true_kl_as_its_mean():
    policy, reference = [0.7, 0.2, 0.1], [0.2, 0.2, 0.6]
    found = kl_estimate(tensor(policy).log(), tensor(reference).log())
    true = sum(p * math.log(p / q) for p, q in zip(policy, reference, strict=True))
    assert found.min() == found[1] == 0
    assert (found @ tensor(policy)).item() == approx(true)


def test_gae_is_the_discounted_sum_of_surprises():
    rewards, values = tensor([[1.0, 0.0, 2.0]]), tensor([[0.5, 0.25, 1.0]])
    advantages, targets = gae(rewards, values, torch.ones(1, 3), 0.9, 0.5)
    first, second, third = 1 + 0.9 * 0.25 - 0.5, 0.9 * 1.0 - 0.25, 2 - 1.0
    expected = [first + 0.45 * second + 0.45**2 * third, second + 0.45 * third, third]
    assert advantages[0].tolist() == approx(expected)
    assert (targets - values)[0].tolist() == approx(expected)


@pytest.mark.parametrize(("observed", "value"), [(2, 0.0), (50, 100.0), (2, math.nan)])
def test_observation_tokens_neither_discount_nor_count(observed, value):
    mask = tensor([[1, *[0] * observed, 1]])
    rewards = tensor([[*[0.0] * (observed + 1), 1.0]])
    for found in gae(rewards, torch.where(mask == 1, 0.0, value), mask, 0.9, 1.0):
        assert found[0].tolist() == approx([0.9, *[0] * observed, 1.0])


def test_a_reward_on_an_observation_or_padding_goes_to_the_action_before():
    rewards, mask = tensor([[0.0, 0.5, 0.0, 1.0]]), tensor([[True, False, True, False]])
    advantages, _ = gae(rewards, torch.zeros(1, 4), mask, 0.9, 1.0)
    assert advantages[0].tolist() == approx([0.5 + 0.9, 0, 1.0, 0])


def test_only_a_truncated_episode_is_bootstrapped():
    rewards, mask = tensor([[0.0, 1.0, 0.0]] * 2), tensor([[1, 1, 0]] * 2)
    values = tensor([[0.0, 0.0, 7.0]] * 2)
    (ended, truncated), _ = gae(rewards, values, mask, 0.9, 1.0, bootstrap=tensor([0.0, 2.0]))
    assert ended.tolist() == approx([0.9, 1.0, 0])
    assert truncated.tolist() == approx([0.9 * 2.8, 2.8, 0])
    assert gae(rewards, values, mask, 0.9, 1.0)[0].tolist() == [ended.tolist()] * 2


def test_the_value_loss_is_the_worse_of_the_plain_and_the_clipped_error():
    found = value_loss(tensor([0.1, 0.9, -1.0]), torch.zeros(3), torch.ones(3), 0.2)
    assert found.tolist() == approx([0.9**2 / 2, 0.8**2 / 2, 2**2 / 2])
