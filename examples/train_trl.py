"""Trains a tiny model with TRL's `GRPOTrainer` on the synthetic data, on a CPU.

Run it with `python examples/train_trl.py`. It needs the extra `trl`, and no files. For a real run,
load an instruction-tuned model in place of `warm_start`'s, and drop the short prompt and limits.
"""

import os
import tempfile
from pathlib import Path

# TRL reports its use to the Hub, whose client reads this once, at its import.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRL_EXPERIMENTAL_SILENCE="1")

import torch
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from convsearch_agents.adapters.trl import TRLAdapter
from convsearch_agents.lm import models
from convsearch_agents.lm.config import ModelConfig
from convsearch_agents.lm.small import make_small_model
from convsearch_agents.lm.train import train
from convsearch_env import Driver

ENV_ID = "ConvSearch-Synthetic-v0"
ARGUMENTS = {"split": "dev[:10]", "prompt": "Reply.", "top_k": 1, "max_searches": 1}
LIMITS = {"action_tokens": 24, "max_history": 0, "passage_characters": 60}


def warm_start(driver: Driver, folder: Path) -> str:
    """A model that writes the tags, without which all rollouts would earn the same."""
    texts = [f"{turn.question} {turn.response}" for turn in driver.data.turns.values()]
    make_small_model(folder / "new", texts, vocabulary=800, layers=1, width=32)
    settings = {"model": str(folder / "new"), "teacher": "question", "reference_replies": True}
    settings |= {"steps": 120, "turns_per_step": 4, "learning_rate": 0.01, "validate_every": 120}
    run = train("sft", [(ENV_ID, ARGUMENTS)], folder / "warm", settings | LIMITS)
    return str(run.path)


def main(folder: Path) -> None:
    driver = Driver.make(ENV_ID, episode="turn", **ARGUMENTS)
    name = warm_start(driver, folder)
    model = models.load_model(name, torch.float32)
    adapter = TRLAdapter(driver, models.framing_for(name, model, ModelConfig(**LIMITS)))
    settings = GRPOConfig(
        str(folder / "trl"),
        max_steps=5,
        num_generations=8,
        per_device_train_batch_size=16,
        learning_rate=0.001,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(model, args=settings, **adapter.arguments())
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    for log in trainer.state.log_history[:-1]:
        terms = [f"{term} {log[f'rewards/{term}/mean']:.2f}" for term in driver.rules.reward.terms]
        print(f"step {log['step']}: {', '.join(terms)}, gradient norm {log['grad_norm']:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
