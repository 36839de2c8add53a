"""Times a whole GRPO step beside TRL's `GRPOTrainer`, on SmolLM2-135M and the speed corpus.

pip install -e ".[agents,peers]"
CONVSEARCH_DATA=... python benchmarks/training.py
"""

import argparse
from functools import partial

import torch
from speed_corpus import make_speed_driver
from step_timing import Setting, best_micro_batch, compare, make_batch, measure, ours, trl

from convsearch_agents.lm.models import dtype_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENVIRONMENT = partial(make_speed_driver, split="dev[:70%]", episode="turn")
MICRO_BATCHES = (1, 2, 4, 8)


def best_for_trl(turns: int) -> tuple[Setting, int]:
    """Its micro-batch size, and bfloat16 if the hardware has it and it is the faster."""
    plain = Setting(MODEL, ENVIRONMENT, turns, "float32")
    setting = plain._replace(dtype="bfloat16") if dtype_of("auto") == torch.bfloat16 else plain
    batch = make_batch(setting, seed=0)
    size, best = best_micro_batch(setting, batch, MICRO_BATCHES)
    if setting != plain and measure(trl, plain, batch, micro_batch=size).step < best.step:
        return plain, size
    return setting, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turns", type=int, default=1, help="in a step")
    parsed = parser.parse_args()
    (setting, size), theirs, mine = best_for_trl(parsed.turns), [], []
    for seed in range(1, parsed.rounds + 1):
        batch = make_batch(setting, seed)
        theirs.append(measure(trl, setting, batch, micro_batch=size))
        mine.append(measure(ours, setting, batch))
    print(f"ratio: {compare(setting, theirs, mine):.2f}")


if __name__ == "__main__":
    main()
