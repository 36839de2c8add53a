"""The arithmetic of GRPO and PPO, as pure functions that every trainer shares.

A *token* is one sampled choice: a language model's token, or one decision of the compact policy.
"""

import torch
from torch import Tensor

# Below this share of the rewards' size, a spread is only rounding residue.
_RESIDUE = 1e-6


def group_advantages(rewards: Tensor, *, divide_by_spread: bool = True) -> Tensor:
    """Each reward relative to its group, which is the last dimension.

    A group of equal rewards, or of one, gets exactly 0.

    >>> group_advantages(torch.tensor([[0.0, 1.0], [0.35, 0.35]]), divide_by_spread=False)
    tensor([[-0.5000,  0.5000],
            [ 0.0000,  0.0000]])
    """
    if not torch.isfinite(rewards).all():
        raise ValueError("A reward is NaN or infinite, and must not reach the weights.")
    exact = rewards.double()
    centred = exact - exact.mean(-1, keepdim=True)
    spread = (centred.square().sum(-1, keepdim=True) / max(1, rewards.shape[-1] - 1)).sqrt()
    differs = spread > _RESIDUE * exact.abs().amax(-1, keepdim=True)
    scaled = centred / spread if divide_by_spread else centred
    return torch.where(differs, scaled, 0.0).to(rewards.dtype)


def step_advantages(credits: Tensor, group_size: int, divide_by_spread: bool = True) -> Tensor:
    """`group_advantages` at each step, for shape (rollouts, steps) with a group's rows adjacent."""
    groups = credits.reshape(-1, group_size, credits.shape[1]).transpose(1, 2)
    return group_advantages(groups, divide_by_spread=divide_by_spread).transpose(1, 2).flatten(0, 1)


def rewards_to_come(rewards: Tensor, last: Tensor) -> Tensor:
    """The sum from each step on. After its `last` step a rollout keeps that step's reward.

    So one that has ended stays in the comparison with those that go on.

    >>> rewards_to_come(torch.tensor([[0.5, 1.0, 0.0]]), torch.tensor([1]))
    tensor([[1.5000, 1.0000, 1.0000]])
    """
    places = torch.minimum(torch.arange(rewards.shape[1]), last[:, None])
    return rewards.flip(1).cumsum(1).flip(1).gather(1, places)


def clipped_loss(
    log_probs: Tensor, old_log_probs: Tensor, advantages: Tensor, clip: float
) -> tuple[Tensor, Tensor]:
    """The negated clipped objective of each token, and where the clip took effect."""
    ratio = (log_probs - old_log_probs).exp()
    plain, clipped = -advantages * ratio, -advantages * ratio.clamp(1 - clip, 1 + clip)
    return torch.maximum(plain, clipped), clipped > plain


def kl_estimate(log_probs: Tensor, reference_log_probs: Tensor) -> Tensor:
    """GRPO's estimate of the KL from the reference at each sampled token. It is never negative."""
    log_ratio = reference_log_probs - log_probs
    return log_ratio.expm1() - log_ratio


def gae(
    rewards: Tensor,
    values: Tensor,
    mask: Tensor,
    gamma: float,
    lam: float,
    bootstrap: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimates and value targets, of shape (episodes, positions).

    Args:
        mask: True where the agent acted. Other positions, such as observations and padding,
            neither discount nor count, but a reward there goes to the action before them.
        bootstrap: The value after each episode's end: 0 unless an outside limit truncated it.
    """
    advantages = torch.zeros_like(values)
    zero = values.new_zeros(len(values))
    next_value = zero if bootstrap is None else bootstrap
    running, reward = zero, zero
    for position in reversed(range(values.shape[1])):
        acted, reward = mask[:, position].bool(), reward + rewards[:, position]
        surprise = reward + gamma * next_value - values[:, position]
        running = torch.where(acted, surprise + gamma * lam * running, running)
        next_value = torch.where(acted, values[:, position], next_value)
        advantages[:, position] = torch.where(acted, running, 0.0)
        reward = torch.where(acted, 0.0, reward)
    return advantages, torch.where(mask.bool(), advantages + values, 0.0)


def value_loss(values: Tensor, old_values: Tensor, targets: Tensor, clip: float) -> Tensor:
    """PPO's clipped squared error of each value."""
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return 0.5 * torch.maximum((values - targets).square(), (clipped - targets).square())
