"""A transformers model, run on prefix trees instead of padded batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from convsearch_agents.lm.attention import IMPLEMENTATION, Layout
from convsearch_agents.lm.lora import fused_adapters
from convsearch_env import OptionError

_SLIDING = "sliding_attention"
# These change with the longest position in the row, so one sequence would affect another.
_LENGTH_DEPENDENT_ROTATIONS = ("dynamic", "longrope")
# Without cuDNN's, which plans anew for each shape, and trees seldom repeat one.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def _looks_plain(model: Any) -> bool:
    config = model.config
    rotation = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    return bool(
        model._supports_attention_backend
        and {"full_attention", _SLIDING}.issuperset(getattr(config, "layer_types", None) or ())
        and rotation not in _LENGTH_DEPENDENT_ROTATIONS
        and not hasattr(config, "text_config")
        and not getattr(config, "attn_logit_softcapping", None)
        and all(getattr(each, "is_causal", True) for each in model.modules())
        and not any(hasattr(each, "sinks") for each in model.modules())
    )


class _Probe:
    """A layout that only notes each layer's window."""

    def __init__(self) -> None:
        self.windows: list[int | None] = []

    def attend(
        self, layer: int, queries: Tensor, memory: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        self.windows.append(window)
        return queries


class Output(NamedTuple):
    logits: Tensor
    hidden: Tensor


class Network:
    """Wraps a causal language model, with or without a peft adapter, and leaves it as it was.

    Args:
        dtype: What to compute in, by default the type of the model's embeddings. Weights that
            are kept in float32 for training are cast to it.
    """

    def __init__(self, model: Any, dtype: torch.dtype | None = None) -> None:
        self.model = model
        embeddings = model.get_input_embeddings().weight
        self.device: torch.device = embeddings.device
        self.dtype = dtype or embeddings.dtype
        if not (_looks_plain(model) and self._attends_as_configured()):
            raise OptionError(
                f"Models of the type {model.config.model_type!r} cannot run here, since they are "
                "not plain attention over text. Take one such as Qwen2.5, Qwen3, Llama or "
                "Mistral, or serve this one and use the endpoint agent."
            )

    def _attends_as_configured(self) -> bool:
        """Some models apply their window only through masks, which a layout takes the place of."""
        config, probe = self.model.config, _Probe()
        try:
            with torch.no_grad(), self.sharing_prefixes():
                self.run([0, 0], [0, 1], probe, [1])
        except torch.OutOfMemoryError:
            raise
        except TypeError, AttributeError, RuntimeError:
            return False
        kinds = getattr(config, "layer_types", None) or [_SLIDING] * config.num_hidden_layers
        window = getattr(config, "sliding_window", None)
        return probe.windows == [window if kind == _SLIDING else None for kind in kinds]

    def casting(self) -> torch.autocast:
        """Weights are cast once for all that runs within it, so they must not change there."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    @contextmanager
    def sharing_prefixes(self) -> Iterator[None]:
        """Goes around `run` and its backward pass, which may run layers again."""
        config = self.model.config
        own, config._attn_implementation = config._attn_implementation, IMPLEMENTATION
        try:
            with fused_adapters(self.model), sdpa_kernel(_KERNELS):
                yield
        finally:
            config._attn_implementation = own

    def run(
        self, tokens: Sequence[int], positions: Sequence[int], layout: Layout, wanted: Sequence[int]
    ) -> Output:
        """What the output layer gives, and what it gets, at the `wanted` places of the row only."""
        hidden = []
        hook = self.model.get_output_embeddings().register_forward_pre_hook(
            lambda _, inputs: hidden.append(inputs[0])
        )
        with hook, self.casting():
            output = self.model(
                input_ids=self.integers(tokens)[None],
                position_ids=self.integers(positions)[None],
                logits_to_keep=self.integers(wanted),
                use_cache=False,
                layout=layout,
            )
        return Output(output.logits[0], hidden[0][0])

    def integers(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)
