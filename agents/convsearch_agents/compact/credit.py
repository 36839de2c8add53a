"""How much better than expected each decision did: against its group (GRPO) or a critic (PPO).

The paper credits every decision with its whole trajectory's return. Credit by step leaves out the
rewards that came before a decision, and credits a query's terms mainly with what that query earns
as a turn's first action. IG pays only the rise over earlier searches, which would teach a last
query to avoid the passages that these have found.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from convsearch_agents import algorithms
from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.compact.dialogue import dialogue_of
from convsearch_agents.compact.policy import CompactPolicy
from convsearch_agents.compact.replies import move_menu
from convsearch_agents.compact.rollouts import Rollouts


class Advantages(NamedTuple):
    """Of a query's terms and of all other decisions, by the flat index of their step."""

    terms: Tensor
    others: Tensor


def grpo_advantages(rollouts: Rollouts, config: CompactConfig) -> Advantages:
    rewards = torch.from_numpy(rollouts.rewards)
    width = rewards.shape[1]
    by_group = (-1, config.group_size, width)

    def relative(values: Tensor) -> Tensor:
        size, divide = config.group_size, config.divide_by_spread
        return algorithms.step_advantages(values.reshape(-1, width), size, divide).flatten()

    if config.credit == "trajectory":
        whole = relative(rewards.sum(1, keepdim=True).expand(-1, width))
        return Advantages(whole, whole)
    last = torch.tensor([len(result.state.steps) - 1 for result in rollouts.results])
    to_come = algorithms.rewards_to_come(rewards, last)
    later = to_come - torch.where(torch.arange(width) < last[:, None], rewards, 0.0)
    # One that wrote no query at a step takes the mean of those that did.
    wrote = torch.from_numpy(rollouts.wrote_query).view(by_group)
    alone = torch.from_numpy(rollouts.alone).view(by_group)
    mean = alone.sum(1, keepdim=True) / wrote.sum(1, keepdim=True).clamp(min=1)
    own = relative(torch.where(wrote, alone, mean))
    return Advantages(own + config.later_rewards * relative(later), relative(to_come))


class Critic:
    """PPO's two values of each state: the rewards to come, and what a query earns alone."""

    def __init__(self, policy: CompactPolicy, rollouts: Rollouts, config: CompactConfig) -> None:
        self._value, self._clip = policy.network.value, config.clip
        distinct = {id(state): state for state in rollouts.states.values()}
        # The row of the move "search" sums up the whole state.
        rows = {
            key: move_menu(dialogue_of(policy.lexicon, state), state).features[0]
            for key, state in distinct.items()
        }
        self._features = torch.from_numpy(np.stack([rows[id(s)] for s in rollouts.states.values()]))
        with torch.no_grad():
            self._old_values = self._value(self._features)
        slots, rewards = list(rollouts.states), torch.from_numpy(rollouts.rewards)
        values, acted = torch.zeros_like(rewards), torch.zeros_like(rewards, dtype=torch.bool)
        values.view(-1)[slots], acted.view(-1)[slots] = self._old_values[:, 0], True
        surprises, returns = algorithms.gae(rewards, values, acted, 1.0, config.gae_lambda)
        alone = torch.from_numpy(rollouts.alone).flatten()[slots]
        wrote = torch.from_numpy(rollouts.wrote_query).flatten()
        self._targets = torch.stack([returns.flatten()[slots], alone], dim=1)
        self._counted = torch.stack([acted.flatten()[slots], wrote[slots]], dim=1)

        others = _whitened(surprises.flatten(), acted.flatten())
        own = torch.zeros_like(others)
        own[slots] = alone - self._old_values[:, 1]
        terms = _whitened(own, wrote) + config.later_rewards * others
        self.advantages = Advantages(terms if config.credit == "step" else others, others)

    def loss(self) -> Tensor:
        values = self._value(self._features)
        losses = algorithms.value_loss(values, self._old_values, self._targets, self._clip)
        return losses[self._counted].mean()


def _whitened(advantages: Tensor, counted: Tensor) -> Tensor:
    """Mean 0 and spread 1 over the batch, as is usual for PPO."""
    if not counted.any():
        return advantages
    return advantages.masked_scatter(counted, algorithms.group_advantages(advantages[counted]))
