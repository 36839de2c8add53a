"""The advantage of each sampled token: against its group (GRPO) or a value head (PPO).

Tokens are numbered through, rollout by rollout, and those of the environment are left out.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from convsearch_agents import algorithms
from convsearch_agents.lm.config import RLConfig
from convsearch_agents.lm.rollouts import Rollout
from convsearch_agents.training.ranks import ALONE, Ranks

_DECIMALS = 12


def grpo_advantages(rollouts: Sequence[Rollout], config: RLConfig) -> list[Tensor]:
    """One tensor per rollout. Those of a group are neighbours."""
    exact = [torch.tensor(each.rewards, dtype=torch.float64) for each in rollouts]
    rewards = pad_sequence(exact, batch_first=True)
    if config.credit == "step":
        last = torch.tensor([len(each.rewards) - 1 for each in rollouts])
        credited = algorithms.rewards_to_come(rewards, last)
    else:
        credited = rewards.sum(1, keepdim=True).expand_as(rewards)
    # Rewards that cancel leave a residue, which a spread of next to nothing would blow up.
    credited = credited.round(decimals=_DECIMALS).float()
    by_step = algorithms.step_advantages(credited, config.group_size, config.divide_by_spread)
    return [
        steps[: len(rollout.spans)].repeat_interleave(_action_lengths(rollout))
        for rollout, steps in zip(rollouts, by_step, strict=True)
    ]


def ppo_advantages(
    rollouts: Sequence[Rollout], values: Tensor, config: RLConfig, ranks: Ranks = ALONE
) -> tuple[Tensor, Tensor]:
    """Whitened advantages and value targets. A turn always ends, so nothing is bootstrapped."""
    counts = [sum(rollout.mask) for rollout in rollouts]
    padded = pad_sequence(list(values.cpu().split_with_sizes(counts)), batch_first=True)
    sampled = torch.arange(padded.shape[1]) < torch.tensor(counts)[:, None]
    rewards = torch.zeros_like(padded)
    for row, rollout in zip(rewards, rollouts, strict=True):
        ends = _action_lengths(rollout).cumsum(0) - 1
        paid_at = ends if config.credit == "step" else ends[-1].expand_as(ends)
        row.index_add_(0, paid_at, torch.tensor(rollout.rewards))
    advantages, targets = algorithms.gae(rewards, padded, sampled, 1.0, config.gae_lambda)
    # Whitened over the whole batch, however it is shared.
    parts = ranks.gathered(advantages[sampled])
    whitened = algorithms.group_advantages(torch.cat(parts))
    return whitened.split_with_sizes(list(map(len, parts)))[ranks.index], targets[sampled]


def _action_lengths(rollout: Rollout) -> Tensor:
    return torch.tensor([end - start for start, end in rollout.spans])


class ValueHead(nn.Module):
    """PPO's critic, on the policy's last hidden state. It starts at 0."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(()))

    def forward(self, hidden: Tensor) -> Tensor:
        # Unit length, so that one learning rate suits models of any width and scale.
        return nn.functional.normalize(hidden.float(), dim=1) @ self.weight + self.bias
