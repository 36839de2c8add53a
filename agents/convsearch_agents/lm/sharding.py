"""A model whose weights, gradients and optimiser are divided among the processes by FSDP.

FSDP usually gathers each layer for each pass, which needs all processes to pass in step, token by
token. Here the whole model is gathered once for all of a phase's passes, in the type that it
computes in, so a process can write longer or learn from fewer turns than the others.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from transformers.modeling_layers import GradientCheckpointingLayer

from convsearch_agents.lm.network import Network
from convsearch_agents.lm.replicas import Replicas
from convsearch_agents.lm.scoring import Scorer, Scores
from convsearch_agents.training.ranks import Ranks


class Shards(Replicas):
    """Replaces the model's weights with shards. Outside `whole` the model must not be run."""

    def __init__(self, network: Network, ranks: Ranks) -> None:
        super().__init__(ranks)
        self._model = model = network.model
        ranks.wait()
        mesh = init_device_mesh(network.device.type, (ranks.count,))
        precision = MixedPrecisionPolicy(network.dtype, torch.float32, cast_forward_inputs=False)
        layers = [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]
        self._units: list[Any] = [*layers, model]
        for unit in self._units:
            fully_shard(unit, mesh=mesh, reshard_after_forward=False, mp_policy=precision)
            # Each loss is divided by all processes' tokens already, so gradients add up.
            unit.set_gradient_divide_factor(1.0)
            unit.set_force_sum_reduction_for_comms(True)
        model.set_reshard_after_backward(False)
        model.set_reduce_scatter_unused_params(True)
        model.set_requires_gradient_sync(False)
        self._one_token = Scorer(network, [([0, 0], [False, True])], pass_tokens=1)
        # FSDP finishes its set-up in the first pass, which all must make together.
        with self.whole():
            self._one_token.measure(lambda scores: scores.log_probs)

    @contextmanager
    def whole(self) -> Iterator[None]:
        self._ranks.wait()
        for unit in self._units:
            unit.unshard()
        try:
            yield
        finally:
            for unit in self._units:
                unit.reshard()

    def backward(
        self, scorer: Scorer, loss: Callable[[Scores], Tensor], weights: Sequence[Tensor]
    ) -> None:
        with self.whole():
            scorer.backward(loss)
            if self._ranks.total(scorer.count):
                # FSDP adds up gradients during a backward pass, so all make one that adds nothing.
                self._model.set_requires_gradient_sync(True)
                self._one_token.backward(lambda scores: 0 * scores.log_probs.sum())
                self._model.set_requires_gradient_sync(False)
        self._add_up([weight for weight in weights if not isinstance(weight, DTensor)])

    def clip(self, weights: Sequence[Tensor], most: float) -> Tensor:
        # torch's own cannot mix shards with whole tensors, such as the value head's.
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        counted = [
            _own(each) for each in gradients if isinstance(each, DTensor) or self._ranks.leads
        ]
        own_norm = torch.nn.utils.get_total_norm([each for each in counted if each.numel()])
        norm: Tensor = torch.linalg.vector_norm(torch.tensor(self._ranks.gathered(own_norm.item())))
        if norm > most:
            for gradient in gradients:
                _own(gradient).mul_(most / norm.item())
        return norm

    def swap(self, weight: Tensor, other: Tensor) -> None:
        # In place, since FSDP gathers from the memory that it has given the shard.
        first, second = _own(weight), _own(other)
        kept = first.clone()
        first.copy_(second)
        second.copy_(kept)


def _own(tensor: Tensor) -> Tensor:
    return (tensor.to_local() if isinstance(tensor, DTensor) else tensor).detach()
