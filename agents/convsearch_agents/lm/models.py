"""Loads a causal language model and its tokenizer: from the Hub, a folder or a run."""

from pathlib import Path
from typing import Any, get_args

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from convsearch_agents.hardware import default_device, fastest_dtype
from convsearch_agents.lm import peft_adapters, sources
from convsearch_agents.lm.config import ModelConfig, Precision
from convsearch_agents.lm.framing import Framing
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.sources import UNPINNED, Revisions
from convsearch_agents.training.checksums import verify_embedded_checksums
from convsearch_env import OptionError
from convsearch_env.errors import not_one_of
from convsearch_env.folders import is_offline
from convsearch_env.hub import (
    check_loaded_weights,
    check_vocabulary,
    loading,
    located,
    no_progress_bars,
)


def dtype_of(precision: Precision) -> torch.dtype:
    if precision not in get_args(Precision):
        raise not_one_of("dtype", precision, get_args(Precision))
    if precision == "auto":
        return fastest_dtype()
    return torch.bfloat16 if precision == "bfloat16" else torch.float32


def load_model(
    name: str, dtype: torch.dtype, trainable_adapter: bool = False, revisions: Revisions = UNPINNED
) -> Any:
    """The model, with its adapter if `name` is one. Only safetensors are read, and no code."""
    source = sources.resolve_source(located(name), revisions)
    with loading("model", source.base_name), no_progress_bars():
        if (weights_path := Path(source.base_name, "model.safetensors")).is_file():
            verify_embedded_checksums(weights_path)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source.base_name,
            revision=source.base_revision,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            # On a GPU, transformers would fetch compiled layers from the Hub and run them.
            use_kernels=False,
            local_files_only=is_offline(),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    model, loading_info = loaded
    check_loaded_weights(source.base_name, model, loading_info)
    peft_adapters.update_tying_config(model)
    if source.adapter_directory:
        with loading("adapter", name):
            verify_embedded_checksums(source.adapter_directory / sources.ADAPTER_WEIGHTS)
        model = peft_adapters.load_adapter(model, source.adapter_directory, trainable_adapter)
        model.active_peft_config.revision = source.base_revision
    return model.to(default_device()).eval()


def load_tokenizer(name: str, model: Any = None, revisions: Revisions = UNPINNED) -> Any:
    """An adapter that comes without a tokenizer has its base model's. `model` is optional."""
    name, revision = located(name), revisions.model_revision
    if sources.file_of(name, "tokenizer_config.json", revision) is None:
        source = sources.resolve_source(name, revisions)
        name, revision = source.base_name, source.base_revision
    with loading("tokenizer of", name):
        tokenizer = AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False, local_files_only=is_offline()
        )
    check_vocabulary(name, tokenizer)
    return tokenizer


def trainable_network(
    name: str, precision: Precision, lora_rank: int, seed: int, revisions: Revisions = UNPINNED
) -> Network:
    """The weights that learn are float32, in which small steps do not round away.

    With a `lora_rank`, an adapter that `name` brings is trained on. Without, it is merged.
    """
    dtype = dtype_of(precision)
    model = load_model(name, dtype if lora_rank else torch.float32, True, revisions)
    if not lora_rank:
        merged = peft_adapters.merge_adapter(model, name) if isinstance(model, PeftModel) else model
        return Network(merged.requires_grad_(), dtype)
    if not isinstance(model, PeftModel):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = get_peft_model(model, lora_settings(lora_rank)).eval()
        model.active_peft_config.revision = revisions.model_revision
    elif (rank := getattr(model.active_peft_config, "r", None)) != lora_rank:
        raise OptionError(
            f"{name} is an adapter of rank {rank}, not {lora_rank}. Give that as --lora-rank to "
            "train it on, or 0 to merge it and tune all weights."
        )
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    return Network(model, dtype)


def lora_settings(rank: int) -> LoraConfig:
    return LoraConfig(
        task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear"
    )


def framing_for(
    name: str, model: Any, config: ModelConfig, revisions: Revisions = UNPINNED
) -> Framing:
    """Within the model's own context, and with its own end tokens."""
    ends = model.generation_config.eos_token_id
    return Framing(
        load_tokenizer(name, revisions=revisions),
        min(config.context, getattr(model.config, "max_position_embeddings", config.context)),
        config.action_tokens,
        config.max_history,
        config.passage_characters,
        ends if isinstance(ends, list) else [ends],
        config.template_arguments,
        model.config.vocab_size,
    )
