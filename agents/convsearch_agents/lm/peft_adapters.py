"""Loads and merges peft adapters without losing a weight or leaving one random."""

import textwrap
import warnings
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors import safe_open
from torch import Tensor, nn

from convsearch_agents.lm.sources import ADAPTER_WEIGHTS
from convsearch_env import DataError
from convsearch_env.hub import loading

_KEY_PREFIX = "base_model.model."


def load_adapter(base_model: Any, adapter_directory: Path, is_trainable: bool) -> Any:
    """Resizes the embeddings first if the adapter was saved with another vocabulary size."""
    with loading("adapter", str(adapter_directory)):
        has_new_rows = _resize_embeddings(base_model, adapter_directory)
        options: dict[str, Any] = {"is_trainable": is_trainable, "strict_adapter_check": "ignore"}
        try:
            model = PeftModel.from_pretrained(base_model, adapter_directory, **options)
            # Only this call returns the keys. peft's own check rejects files that peft writes.
            result = model.load_adapter(adapter_directory, model.active_adapter, **options)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, KeyError) as error:
            raise _make_key_error(adapter_directory, textwrap.shorten(str(error), 300)) from None
    # With save_embedding_layers, peft saves a second copy of `modules_to_save` under such keys.
    if unused_keys := [key for key in result.unexpected_keys if ".modules_to_save." not in key]:
        raise _make_key_error(adapter_directory, f"{min(unused_keys)} would be dropped.")
    if result.missing_keys:
        raise _make_key_error(adapter_directory, f"{min(result.missing_keys)} is missing.")
    if has_new_rows:
        if not _compute_probe_logits(model.eval()).isfinite().all():
            raise DataError(
                f"The adapter {adapter_directory} adds tokens, but lacks their input or output "
                "embeddings. Save it with save_embedding_layers=True."
            )
        for weight in model.parameters():
            # Only in layers that `modules_to_save` has replaced.
            weight.data.nan_to_num_()
    return model


def _make_key_error(adapter_directory: Path, reason: str) -> DataError:
    return DataError(
        f"The weights of the adapter {adapter_directory} do not fit its config or base model: "
        f"{reason} Save it without torch.compile or another wrapper, and with "
        "save_embedding_layers=True if tokens were added."
    )


def _resize_embeddings(model: Any, adapter_directory: Path) -> bool:
    """Fills new rows with NaN, so that a row which the adapter does not overwrite shows."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    prefixes = tuple(f"{_KEY_PREFIX}{name}." for name, m in model.named_modules() if m in layers)
    row_count = len(layers[0].weight)
    with safe_open(adapter_directory / ADAPTER_WEIGHTS, "pt") as file:
        saved_row_count = max(
            (
                file.get_slice(key).get_shape()[0]
                for key in file.keys()  # noqa: SIM118
                if key.startswith(prefixes) and _is_embedding_matrix(key, prefixes)
            ),
            default=row_count,
        )
    if saved_row_count != row_count:
        with torch.random.fork_rng(devices=[]):
            model.resize_token_embeddings(saved_row_count, mean_resizing=False)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            layer.weight.data[row_count:] = torch.nan
    return bool(saved_row_count > row_count)


def _is_embedding_matrix(key: str, prefixes: tuple[str, ...]) -> bool:
    return key.removesuffix("weight") in prefixes or key.endswith(".base_layer.weight")


def read_frozen_tensors(model: Any, adapter_directory: Path) -> dict[str, Tensor]:
    """The base model's weights that the adapter's file overwrites, such as embeddings."""
    saved_keys = get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    frozen_keys = model.state_dict().keys() - saved_keys
    with safe_open(adapter_directory / ADAPTER_WEIGHTS, "pt") as file:
        return {key: file.get_tensor(key).clone() for key in frozen_keys & set(file.keys())}


def merge_adapter(model: Any, name: str) -> Any:
    """The base model with the adapter merged in. Its logits are the adapter's, or this raises."""
    expected = _compute_probe_logits(model)
    input_layer = _get_base_layer(model.get_input_embeddings())
    output_layer = _get_base_layer(model.get_output_embeddings())
    was_tied = output_layer.weight is input_layer.weight
    if was_tied:
        # Or an update of either layer would be merged into both.
        output_layer.weight = nn.Parameter(input_layer.weight.detach().clone())
    with loading("adapter", name), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(no longer tied|tie_word_embeddings)")
        merged = model.merge_and_unload()
    input_layer, output_layer = merged.get_input_embeddings(), merged.get_output_embeddings()
    if was_tied and torch.equal(input_layer.weight, output_layer.weight):
        output_layer.weight = input_layer.weight
    update_tying_config(merged)
    difference = (_compute_probe_logits(merged) - expected).abs().max()
    if not difference <= 1e-2 * expected.abs().max():
        raise DataError(
            f"Merging the adapter {name} changes its logits by {difference:.3g}. "
            "Give its rank as --lora-rank to train it unmerged."
        )
    return merged


def update_tying_config(model: Any) -> None:
    """Records whether the embeddings are tied, which decides how the saved model is loaded."""
    is_tied = model.get_input_embeddings().weight is model.get_output_embeddings().weight
    model.config.tie_word_embeddings = is_tied


def _get_base_layer(layer: Any) -> Any:
    for attribute in ("token_adapter", "base_layer", "original_module"):
        layer = getattr(layer, attribute, layer)
    return layer


def _compute_probe_logits(model: Any) -> Tensor:
    """For the first and the last token of the vocabulary, where added tokens are."""
    ids = torch.tensor([[0, model.config.vocab_size - 1]], device=model.device)
    with torch.no_grad():
        logits: Tensor = model(input_ids=ids, use_cache=False).logits
    return logits
