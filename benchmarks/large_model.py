"""Times a GRPO step of a model with Qwen2.5-3B's shape and random weights, on a GPU of 80 GB.

    python benchmarks/large_model.py

With LoRA it runs beside TRL, which is the plain computation. Then it tunes all weights.
"""

import argparse
import tempfile
from functools import partial

import torch
from step_timing import Setting, best_micro_batch, compare, make_batch, measure, ours
from transformers import AutoModelForCausalLM, Qwen2Config

from convsearch_agents.hardware import default_device
from convsearch_agents.lm import models
from convsearch_env import Driver
from convsearch_env.hub import no_progress_bars

SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 11_008,
    "num_hidden_layers": 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
# Nine synthetic passages are about as long as three from Wikipedia.
ENVIRONMENT = partial(Driver.make, "ConvSearch-Synthetic-v0", episode="turn", top_k=9)
TURNS = 16
MICRO_BATCHES = (4, 8, 16)


def save_random_model(folder: str, tokenizer: str) -> None:
    with default_device(), no_progress_bars():
        model = AutoModelForCausalLM.from_config(Qwen2Config(**SHAPE), dtype=torch.bfloat16)
        model.cpu().save_pretrained(folder)
    torch.cuda.empty_cache()
    models.load_tokenizer(tokenizer, None).save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = parser.parse_args().tokenizer
    if not torch.cuda.is_available():
        parser.error("this needs a GPU. On a CPU, run benchmarks/training.py.")
    with tempfile.TemporaryDirectory() as folder:
        save_random_model(folder, tokenizer)
        setting = Setting(folder, ENVIRONMENT, TURNS, "bfloat16")
        batch = make_batch(setting, seed=0)
        mine = measure(ours, setting, batch, micro_batch_tokens=4096)
        _, theirs = best_micro_batch(setting, batch, MICRO_BATCHES)
        ratio = compare(setting, [theirs], [mine])
        print("All weights:")
        whole = setting._replace(lora_rank=0)
        measure(ours, whole, batch, micro_batch_tokens=4096, gradient_checkpointing=True)
    print(f"ratio: {ratio:.2f}")


if __name__ == "__main__":
    main()
