"""A small untrained transformer with a tokenizer of its own, to try the recipes on a CPU."""

from collections.abc import Iterable
from os import PathLike

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from convsearch_env.actions import KINDS
from convsearch_env.hub import no_progress_bars

_END = "<|end|>"
_ROLES = ["<|system|>", "<|user|>", "<|assistant|>"]
_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_HEAD_WIDTH = 32


def make_small_model(
    folder: str | PathLike[str],
    texts: Iterable[str],
    *,
    vocabulary: int = 2048,
    layers: int = 4,
    width: int = 128,
    seed: int = 0,
) -> None:
    """Saves a Llama with random weights, and a tokenizer that is learnt from `texts`."""
    tokenizer = _tokenizer(texts, vocabulary)
    settings = {
        "vocab_size": len(tokenizer),
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": max(1, width // _HEAD_WIDTH),
        "max_position_embeddings": 4096,
        "tie_word_embeddings": True,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
    }
    with torch.random.fork_rng(devices=[]), no_progress_bars():
        torch.default_generator.manual_seed(seed)
        AutoModelForCausalLM.from_config(LlamaConfig(**settings)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _tokenizer(texts: Iterable[str], vocabulary: int) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    # With the space, a name after a tag has the same tokens as within a sentence.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        special_tokens=[_END, *_ROLES],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    names = [*KINDS, "think", "information"]
    tokenizer.add_tokens([f"<{slash}{name}>" for name in names for slash in ("", "/")])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=_END, pad_token=_END, chat_template=_TEMPLATE
    )
