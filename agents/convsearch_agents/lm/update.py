"""Gradient steps on a language model: the supervised loss, GRPO's and PPO's.

Each loss is a mean over all of the batch's action tokens, however the batch is divided among
passes and processes. Each process gives its own share of the batch, in whole groups.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from convsearch_agents import algorithms
from convsearch_agents.lm import credit
from convsearch_agents.lm.config import ModelConfig, RLConfig, SFTConfig
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.replicas import Replicas, check_alike
from convsearch_agents.lm.rollouts import Rollout
from convsearch_agents.lm.scoring import Scorer, Scores
from convsearch_agents.training.ranks import ALONE, Ranks
from convsearch_agents.training.runs import Row
from convsearch_agents.training.snapshots import optimised_weights

_RL_RATE, _SFT_RATE, _LORA_FACTOR = 1e-6, 1e-5, 20


class Updater:
    """The optimiser and its schedule. Dropout stays off, so training sees what sampling saw."""

    def __init__(self, network: Network, config: ModelConfig, ranks: Ranks = ALONE) -> None:
        self.network, self._schedule, self.ranks = network, config, ranks
        self.replicas = _replicas(network, ranks)
        self.weights = [each for each in network.model.parameters() if each.requires_grad]
        usual = _SFT_RATE if isinstance(config, SFTConfig) else _RL_RATE
        rate = config.learning_rate or usual * (_LORA_FACTOR if config.lora_rank else 1)
        self.optimiser = torch.optim.AdamW(
            [{"params": self.weights, "peak": rate}], weight_decay=config.weight_decay, fused=True
        )
        if config.gradient_checkpointing:
            # The model's own switch acts only in training mode, which would turn dropout on.
            for layer in network.model.modules():
                if isinstance(layer, GradientCheckpointingLayer):
                    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def imitate(self, sequences: Sequence[tuple[list[int], list[bool]]], step: int) -> Row:
        """Learns the tokens under the masks. Steps count from 1."""
        scorer = Scorer(self.network, sequences, self._schedule.micro_batch_tokens)
        parts = [torch.zeros((), device=self.network.device)]
        tokens = self.ranks.total(scorer.count)

        def loss(scores: Scores) -> Tensor:
            part = -scores.log_probs.sum() / tokens
            parts.append(part.detach())
            return part

        self.backward(scorer, loss)
        return {"loss": self.ranks.total(torch.stack(parts).sum().item()), **self.apply(step)}

    def backward(self, scorer: Scorer, loss: Callable[[Scores], Tensor]) -> None:
        self.replicas.backward(scorer, loss, self._optimised())

    def _optimised(self) -> list[Tensor]:
        return list(optimised_weights(self.optimiser).values())

    def apply(self, step: int) -> Row:
        """Takes the step that the gradients ask for, unless they are not finite."""
        config = self._schedule
        rise = step / (config.warmup_steps + 1)
        fall = (config.steps - step + 1) / max(1, config.decay_share * config.steps)
        groups = self.optimiser.param_groups
        for group in groups:
            group["lr"] = group["peak"] * min(1, rise, fall)
        norm = self.replicas.clip(self._optimised(), config.max_gradient_norm)
        finite = bool(torch.isfinite(norm))
        if finite:
            self.optimiser.step()
        self.optimiser.zero_grad()
        return {
            "learning_rate": groups[0]["lr"],
            "gradient_norm": norm.item(),
            "skipped_updates": int(not finite),
        }


def _replicas(network: Network, ranks: Ranks) -> Replicas:
    check_alike(network, ranks)
    if not ranks.sharded:
        return Replicas(ranks)
    from convsearch_agents.lm.sharding import Shards

    return Shards(network, ranks)


class PolicyUpdater(Updater):
    """Make it before any checkpoint is restored: the weights of now are the KL's reference."""

    def __init__(self, network: Network, config: RLConfig, ranks: Ranks = ALONE) -> None:
        super().__init__(network, config, ranks)
        self._config = config
        # Switching an adapter off would not do, since training may start from a trained one.
        self._reference = [weight.detach().clone() for weight in self.weights if config.kl]
        self.value_head = None
        if config.algorithm == "ppo":
            width = network.model.get_output_embeddings().weight.shape[1]
            self.value_head = credit.ValueHead(width).to(network.device)
            head = list(self.value_head.parameters())
            self.optimiser.add_param_group({"params": head, "peak": config.value_learning_rate})

    @contextmanager
    def reference_policy(self) -> Iterator[None]:
        self._swap()
        try:
            with self.replicas.whole():
                yield
        finally:
            self._swap()

    def scorer(self, rollouts: Sequence[Rollout]) -> Scorer:
        config, sequences = self._config, [(rollout.ids, rollout.mask) for rollout in rollouts]
        return Scorer(self.network, sequences, config.micro_batch_tokens, config.temperature)

    def reference_log_probs(self, scorer: Scorer) -> Tensor:
        with self.reference_policy():
            return scorer.measure(lambda scores: scores.log_probs)

    def _swap(self) -> None:
        for weight, other in zip(self.weights, self._reference, strict=True):
            self.replicas.swap(weight, other)

    def reinforce(self, rollouts: Sequence[Rollout], step: int) -> Row:
        """Learns from a batch that the present weights have sampled."""
        objective, skipped = Objective(self, rollouts, self._config), 0
        for _ in range(self._config.epochs):
            figures = objective.backward() | self.apply(step)
            skipped += figures["skipped_updates"]
        if self._config.kl and "kl" not in figures:
            # Every group was left out, as in a collapse, when the log needs the KL most.
            figures["kl"] = self._kl_of(rollouts[: self._config.group_size])
        return figures | {"skipped_updates": skipped}

    def _kl_of(self, rollouts: Sequence[Rollout]) -> float:
        reference = self.reference_log_probs(self.scorer(rollouts))
        estimates = algorithms.kl_estimate(_sampled_log_probs(rollouts), reference.cpu())
        return self.ranks.from_leader(estimates.mean().item())


def _sampled_log_probs(rollouts: Sequence[Rollout]) -> Tensor:
    spans = [each.log_probs[slice(*span)] for each in rollouts for span in each.spans]
    return torch.tensor([value for span in spans for value in span])


class Objective:
    """The clipped objective of one batch, with the KL term and PPO's value loss."""

    def __init__(
        self, updater: PolicyUpdater, rollouts: Sequence[Rollout], config: RLConfig
    ) -> None:
        self._config, self._head, device = config, updater.value_head, updater.network.device
        self._updater, self._ranks = updater, updater.ranks
        self._tokens = self._ranks.total(sum(sum(rollout.mask) for rollout in rollouts))
        self._constant: Row = {}
        if self._head is None:
            rollouts, advantages = self._groups_to_learn_from(rollouts)
        self._scorer = scorer = updater.scorer(rollouts)
        if (head := self._head) is not None:
            with updater.replicas.whole():
                self._old_values = scorer.measure(lambda scores: head(scores.hidden))
            advantages, targets = credit.ppo_advantages(
                rollouts, self._old_values, config, self._ranks
            )
            self._targets = targets.to(device)
        self._advantages = advantages.to(device)
        if config.kl:
            self._reference = updater.reference_log_probs(scorer)
        self._sampled = _sampled_log_probs(rollouts).to(device)
        self._old = torch.zeros_like(self._sampled)
        self._epochs = 0

    def _groups_to_learn_from(self, rollouts: Sequence[Rollout]) -> tuple[list[Rollout], Tensor]:
        size, advantages = self._config.group_size, credit.grpo_advantages(rollouts, self._config)
        firsts = range(0, len(rollouts), size)
        equal = [not torch.cat(advantages[first : first + size]).any() for first in firsts]
        self._constant["equal_groups"] = fmean(self._ranks.joined(equal))
        skips = self._config.skip_equal_groups
        kept = [row for row in range(len(rollouts)) if not (skips and equal[row // size])]
        tokens = torch.cat([torch.zeros(0), *(advantages[row] for row in kept)])
        return [rollouts[row] for row in kept], tokens

    def backward(self) -> Row:
        """Adds the loss's gradient to the weights', and gives the figures to log."""
        self._sums: dict[str, Any] = {}
        self._updater.backward(self._scorer, self._loss)
        self._epochs += 1
        sums, count = Counter[str](), self._ranks.total(self._scorer.count)
        for part in self._ranks.gathered({name: each.item() for name, each in self._sums.items()}):
            sums.update(part)
        figures = {name: total / count for name, total in sums.items()}
        loss = figures.get("loss", 0.0) * count / self._tokens
        return self._constant | figures | {"loss": loss}

    def _loss(self, scores: Scores) -> Tensor:
        config, (indices, log_probs, hidden) = self._config, scores
        if not self._epochs:
            # The weights have not moved yet, so the old log-probabilities need no extra pass.
            self._old[indices] = log_probs.detach()
        old = self._old[indices]
        loss, clipped = algorithms.clipped_loss(
            log_probs, old, self._advantages[indices], config.clip
        )
        figures = {"clip_fraction": clipped, "sampling_gap": (old - self._sampled[indices]).abs()}
        if config.kl:
            figures["kl"] = algorithms.kl_estimate(log_probs, self._reference[indices])
            loss = loss + config.kl * figures["kl"]
        if self._head is not None:
            figures["value_loss"] = algorithms.value_loss(
                self._head(hidden), self._old_values[indices], self._targets[indices], config.clip
            )
            loss = loss + config.value_weight * figures["value_loss"]
        for name, values in (figures | {"loss": loss}).items():
            self._sums[name] = self._sums.get(name, 0) + values.detach().sum()
        return loss.sum() / self._tokens
