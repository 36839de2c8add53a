"""One update of the compact policy, by GRPO or PPO.

The loss is the clipped objective plus `kl` times the KL estimate, summed over all sampled
decisions and divided by the number of rollouts. To the paper's loss it adds `_neglect`.
"""

import torch
from torch import Tensor

from convsearch_agents import algorithms
from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.compact.credit import Advantages, Critic, grpo_advantages
from convsearch_agents.compact.network import Network
from convsearch_agents.compact.policy import CompactPolicy
from convsearch_agents.compact.replies import OTHER_MOVES, UNAVAILABLE
from convsearch_agents.compact.rollouts import Rollouts

# Far above Adam's usual one, so that a pair seen once or twice hardly moves.
_PAIR_EPSILON = 1e-3


class Updater:
    """The optimiser, with a learning rate that falls linearly over the run."""

    def __init__(self, policy: CompactPolicy, config: CompactConfig, training_turns: int) -> None:
        self._policy, self._config = policy, config
        network = policy.network
        dense = [*network.heads.parameters(), *network.value.parameters()]
        # Word pairs can learn a small data set by heart, so they shrink by the pass, not the step.
        shrink = config.pair_decay * config.turns_per_step / (training_turns * config.epochs)
        pair_decay = min(shrink, 0.5) / (config.pair_learning_rate or 1)
        self.optimiser = torch.optim.AdamW(
            [
                {"params": dense, "weight_decay": config.weight_decay},
                {"params": [network.pairs], "weight_decay": pair_decay, "eps": _PAIR_EPSILON},
            ],
            betas=(0.9, 0.99),
            fused=True,
        )

    def update(self, rollouts: Rollouts, step: int) -> dict[str, float]:
        """Learns from the batch of this step, counted from 0, and gives the figures to log."""
        config, network = self._config, self._policy.network
        remaining = 1 - step / config.steps
        rates = (config.learning_rate, config.pair_learning_rate)
        for group, rate in zip(self.optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * min(1.0, 2 * remaining)
        critic = Critic(self._policy, rollouts, config) if config.algorithm == "ppo" else None
        advantages = critic.advantages if critic else grpo_advantages(rollouts, config)
        skipped = 0
        for _ in range(config.epochs):
            loss, figures = _policy_loss(network, rollouts, advantages, config, remaining)
            if critic:
                loss = loss + (value_loss := critic.loss())
                figures["value_loss"] = value_loss.item()
            self.optimiser.zero_grad()
            if loss.requires_grad:
                loss.backward()
            norm = torch.nn.utils.get_total_norm(
                [each.grad for each in network.parameters() if each.grad is not None]
            )
            if torch.isfinite(norm):
                self.optimiser.step()
            else:
                skipped += 1
        return {**figures, "gradient_norm": norm.item(), "skipped_updates": skipped}


def _policy_loss(
    network: Network,
    rollouts: Rollouts,
    advantages: Advantages,
    config: CompactConfig,
    remaining: float,
) -> tuple[Tensor, dict[str, float]]:
    loss = torch.zeros(())
    sums, count = torch.zeros(3), 0
    for made in rollouts.decisions:
        distributions = network(made.menus)
        rows, choices = torch.from_numpy(made.rows), torch.from_numpy(made.choices)
        places = rows * distributions.shape[1] + choices
        log_probs = distributions.flatten().index_select(0, places)
        credit = (advantages.terms if made.menus.head == "query" else advantages.others)[
            made.owners
        ]
        losses, clipped = algorithms.clipped_loss(
            log_probs, torch.from_numpy(made.log_probs), credit, config.clip
        )
        reference = torch.log_softmax(made.menus.prior, dim=1).flatten()[places]
        kl = algorithms.kl_estimate(log_probs, reference)
        loss = loss + (losses + config.kl * kl).sum() / len(rollouts.results)
        if made.menus.head == "move":
            neglect = _neglect(distributions[rows], made.menus.prior[rows])
            loss = loss + config.exploration * remaining * neglect / len(rollouts.results)
        sums += torch.stack([kl.sum(), -log_probs.sum(), clipped.sum()]).detach()
        count += len(rows)
    figures = zip(("kl", "entropy", "clip_fraction"), (sums / max(count, 1)).tolist(), strict=True)
    return loss, {"loss": loss.item(), **dict(figures)}


def _neglect(log_probs: Tensor, prior: Tensor) -> Tensor:
    """Grows as a possible move's chance goes to 0.

    Clarifying is mostly wrong, and without this it dies out before its signs are learnt.
    """
    others = len(OTHER_MOVES)
    return -(log_probs[:, :others] * (prior[:, :others] > UNAVAILABLE)).sum()
