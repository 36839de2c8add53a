"""A learner's tensors into a checkpoint and back. The file is the same for any processes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from convsearch_agents.training.ranks import Ranks

_OPTIMISER = "optimiser."


def is_shard(tensor: Tensor | None) -> bool:
    # By name, since importing the class would slow the start of every run.
    return type(tensor).__name__ == "DTensor"


def assembled(tensors: dict[str, Any], ranks: Ranks) -> dict[str, Tensor]:
    """For the leader to save: whole tensors in place of shards, in main memory."""
    if not ranks.sharded:
        return tensors
    ranks.wait()
    kept = {}
    for name, tensor in tensors.items():
        whole = tensor.full_tensor() if is_shard(tensor) else tensor
        if ranks.leads:
            kept[name] = whole.cpu()
    return kept


def handed_out(
    saved: Mapping[str, Tensor], templates: Mapping[str, Any], ranks: Ranks
) -> dict[str, Tensor]:
    """The tensors that the leader has loaded, each sharded as its template is."""
    tensors = {}
    for name, tensor in ranks.leader_tensors(saved):
        # A moment has the template of its weight.
        template = templates.get(name, templates.get(name.rpartition(".")[0]))
        if template is not None and is_shard(template) and template.shape == tensor.shape:
            from torch.distributed.tensor import distribute_tensor

            layout = template.device_mesh, template.placements
            tensor = distribute_tensor(tensor, *layout, src_data_rank=None).clone()
        tensors[name] = tensor
    return tensors


def optimised_weights(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    """By how the names of their moments begin."""
    weights = (weight for group in optimiser.param_groups for weight in group["params"])
    return {f"{_OPTIMISER}{number}": weight for number, weight in enumerate(weights)}


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimiser.state_dict()["state"]
    return {f"{_OPTIMISER}{n}.{key}": value for n in state for key, value in state[n].items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for name, value in tensors.items():
        if name.startswith(_OPTIMISER):
            _, number, key = name.split(".")
            state.setdefault(int(number), {})[key] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
