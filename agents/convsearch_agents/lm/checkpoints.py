"""A language model's weights in a run's folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import GenerationConfig

from convsearch_agents.lm.sources import ADAPTER_WEIGHTS
from convsearch_agents.training.checksums import embed_checksums
from convsearch_agents.training.snapshots import is_shard
from convsearch_env import DataError
from convsearch_env.folders import sync
from convsearch_env.hub import no_progress_bars

WEIGHT_PREFIX = "model."
_STAGING = ".best.partial"


def trained_weights(model: Any) -> dict[str, Tensor]:
    named = model.named_parameters()
    return {WEIGHT_PREFIX + name: weight.detach() for name, weight in named if weight.requires_grad}


def restore_weights(model: Any, tensors: Mapping[str, Tensor]) -> None:
    if missing_keys := trained_weights(model).keys() - tensors.keys():
        raise DataError(f"The checkpoint lacks {min(missing_keys)}. Restore the run's files.")
    weights = dict(model.named_parameters())
    with torch.no_grad():
        for key, saved in tensors.items():
            if key.startswith(WEIGHT_PREFIX):
                weight = weights.get(key.removeprefix(WEIGHT_PREFIX))
                if weight is None or weight.shape != saved.shape:
                    raise DataError(
                        f"The checkpoint's {key} does not fit the model. Restore the run's files."
                    )
                weight.copy_(saved)


def publish(
    model: Any,
    tokenizer: Any,
    folder: Path,
    assembled: Mapping[str, Tensor] | None = None,
    frozen_tensors: Mapping[str, Tensor] | None = None,
) -> None:
    """Makes `folder` one that `from_pretrained` loads.

    Only the weights differ between two calls. They are one file, which is replaced in one step.
    A sharded model needs its `trained_weights`, `assembled`. `frozen_tensors` are added to an
    adapter's file: the base model's weights that the starting adapter has overwritten.
    """
    staging = folder / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    # Left to decide about the embeddings, peft asks the Hub at every save, also when offline.
    options: dict[str, Any] = (
        {"save_embedding_layers": False} if isinstance(model, PeftModel) else {}
    )
    if not isinstance(model, PeftModel):
        _drop_invalid_generation_options(model)
    if assembled:
        buffers = {name: each for name, each in model.state_dict().items() if not is_shard(each)}
        weights = {
            name.removeprefix(WEIGHT_PREFIX): each
            for name, each in assembled.items()
            if name.startswith(WEIGHT_PREFIX)
        }
        options["state_dict"] = buffers | weights
    try:
        with no_progress_bars():
            model.save_pretrained(staging, max_shard_size="10TB", **options)
            tokenizer.save_pretrained(staging)
        if frozen_tensors:
            path = staging / ADAPTER_WEIGHTS
            tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
            save_file({**frozen_tensors, **tensors}, path, {"format": "pt"})
        for path in staging.glob("*.safetensors"):
            embed_checksums(path)
        _move_files(staging, folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _drop_invalid_generation_options(model: Any) -> None:
    """transformers loads options such as `temperature` without `do_sample`, but saves none."""
    config = model.generation_config
    try:
        config.validate(strict=True)
    except ValueError:
        names = ("bos_token_id", "eos_token_id")
        model.generation_config = GenerationConfig(**{n: getattr(config, n) for n in names})


def _move_files(staging: Path, run_directory: Path) -> None:
    # peft adds a model card of empty fields, which must not replace the user's notes.
    (staging / "README.md").unlink(missing_ok=True)
    for path in sorted(staging.iterdir(), key=lambda path: path.suffix == ".safetensors"):
        if path.is_dir():
            shutil.copytree(path, run_directory / path.name, dirs_exist_ok=True)
            continue
        sync(path)
        path.replace(run_directory / path.name)
