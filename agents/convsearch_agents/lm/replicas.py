"""A model of which every process has a copy. `sharding.py` divides it among them instead.

Processes make different numbers of passes, or none, so nothing is exchanged during a pass, as
`DistributedDataParallel` would. Gradients are added up once, after all of them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, distributed

from convsearch_agents.lm.network import Network
from convsearch_agents.lm.scoring import Scorer, Scores
from convsearch_agents.training.ranks import Ranks
from convsearch_env import OptionError


def check_alike(network: Network, ranks: Ranks) -> None:
    """Equal settings can still give two machines another revision of a model, or another type."""
    weights = network.model.parameters()
    sample = torch.cat([each.detach().flatten()[:4].float() for each in weights]).cpu()
    (sharded, dtype, first), *others = ranks.gathered((ranks.sharded, network.dtype, sample))
    for index, (its_sharded, its_dtype, its) in enumerate(others, 1):
        if its_sharded != sharded:
            fault = "disagree on FSDP. Launch every machine in the same way."
        elif its_dtype != dtype:
            fault = f"compute in {dtype} and {its_dtype}. Choose one with --dtype."
        # Merging an adapter may round differently on other hardware.
        elif its.shape != first.shape or not its.allclose(first, atol=1e-6, equal_nan=True):
            fault = "have loaded different weights. Give every machine the same copy of the model."
        else:
            continue
        raise OptionError(f"Processes 0 and {index} {fault}")


class Replicas:
    """All processes must call the same methods in the same order."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def whole(self) -> AbstractContextManager[None]:
        """Within it, each process may run the model as often as it likes."""
        return nullcontext()

    def backward(
        self, scorer: Scorer, loss: Callable[[Scores], Tensor], weights: Sequence[Tensor]
    ) -> None:
        """Gives `weights`, which have no gradient yet, that of all processes' losses together."""
        scorer.backward(loss)
        self._add_up(weights)

    def clip(self, weights: Sequence[Tensor], most: float) -> Tensor:
        """Scales the gradient down to a norm of `most`, and gives the norm that it had."""
        return torch.nn.utils.clip_grad_norm_(weights, most)

    def swap(self, weight: Tensor, other: Tensor) -> None:
        weight.data, other.data = other.data, weight.data

    def _add_up(self, weights: Sequence[Tensor]) -> None:
        if self._ranks.count == 1:
            return
        reached = self._ranks.gathered([weight.grad is not None for weight in weights])
        for weight, *by_rank in zip(weights, *reached, strict=True):
            # With zeros from everyone, AdamW would take a step that one process would not.
            if any(by_rank):
                if weight.grad is None:
                    weight.grad = torch.zeros_like(weight)
                distributed.all_reduce(weight.grad)
