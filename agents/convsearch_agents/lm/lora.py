"""A faster forward pass for peft's plain LoRA layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from peft.tuners import lora
from torch import Tensor, nn


@contextmanager
def fused_adapters(model: nn.Module) -> Iterator[None]:
    """Within it an adapter's product, scaling and sum are one call, with no copy to float32."""
    layers: list[Any] = [each for each in model.modules() if _is_plain(each)]
    for layer in layers:
        (name,) = layer.active_adapters
        parts = layer.base_layer, layer.lora_A[name].weight, layer.lora_B[name].weight
        layer.forward = partial(_forward, *parts, layer.scaling[name])
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _is_plain(layer: Any) -> bool:
    if type(layer) is not lora.Linear or "forward" in vars(layer):
        return False
    names = layer.active_adapters
    return (
        len(names) == 1
        and names[0] in layer.lora_A
        and layer.lora_B[names[0]].bias is None
        and not (layer.training or layer.merged or layer.disable_adapters or layer.lora_variant)
    )


def _forward(base: nn.Module, down: Tensor, up: Tensor, scale: float, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    output: Tensor = base(rows)
    low = nn.functional.linear(rows, down).to(output.dtype)
    output.addmm_(low, up.T.to(output.dtype), alpha=scale)
    return output.view(*inputs.shape[:-1], len(up))
