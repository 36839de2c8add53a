"""One GRPO step by this trainer and by TRL's `GRPOTrainer`, for the scripts that compare them.

Both sides replay the same tokens: each computes and samples as usual, and then takes the scripted
token. Each measurement has a process of its own.
"""

import multiprocessing
import os
import random
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from itertools import compress
from statistics import fmean
from typing import Any, NamedTuple

# TRL reports its use to the Hub, whose client reads this once, at its import.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", TRL_EXPERIMENTAL_SILENCE="1")
# By default glibc hands large tensors' pages back and faults them in again, which on a virtual
# machine can double TRL's time. Each measuring process inherits this.
os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**30), MALLOC_TRIM_THRESHOLD_=str(2**34))

import torch
from hardware import get_processor_name
from rich import print as show
from rich.table import Table
from torch import Tensor

from convsearch_agents.adapters.trl import TRLAdapter
from convsearch_agents.lm import models
from convsearch_agents.lm.config import RLConfig
from convsearch_agents.lm.framing import Framing
from convsearch_agents.lm.generation import Completion, Request
from convsearch_agents.lm.rollouts import Rollout, roll_out
from convsearch_agents.lm.sampling import Sampler
from convsearch_agents.lm.update import PolicyUpdater
from convsearch_env import Action, Driver

GROUP_SIZE, KL = 8, 0.001
# A GPU's first step loads its kernels, so there the batch is played twice and the second counts.
STEPS = 2 if torch.cuda.is_available() else 1

# The ids of each rollout's action, for each step of the turn.
Script = list[list[list[int]]]


class Setting(NamedTuple):
    """`environment` makes the driver, and must pickle."""

    model: str
    environment: Callable[[], Driver]
    turns: int
    dtype: str
    lora_rank: int = 16


class Batch(NamedTuple):
    turn_ids: list[str]
    script: Script


class Measurement(NamedTuple):
    rollout: float
    update: float
    megabytes: float

    @property
    def step(self) -> float:
        return self.rollout + self.update


def make_batch(setting: Setting, seed: int) -> Batch:
    """Random turns whose rollouts all differ: a search with some of the words said, and an answer.

    Groups with equal rewards are drawn again, since only our trainer would skip them.
    """
    draw, batch = random.Random(seed), Batch([], [[], []])
    driver, framing = setting.environment(), Framing(models.load_tokenizer(setting.model, None))
    while len(batch.turn_ids) < setting.turns:
        start = driver.start(draw.choice(driver.episode_ids))
        turn = start.turn
        said = [f"{each.question} {each.response}" for each in turn.history[-1:]]
        words = " ".join([turn.rewrite or turn.question, *said]).split()
        queries = [" ".join(draw.sample(words, min(len(words), 10))) for _ in range(GROUP_SIZE)]
        searches = list(map(Action.search, queries))
        searched = driver.step([start] * GROUP_SIZE, searches)
        read = [(step.observation.split() * 2)[draw.randrange(5, 100) :] for step in searched]
        answers = [Action.answer(" ".join(text[: draw.randint(3, 15)])) for text in read]
        ended = driver.step([step.episode for step in searched], answers)
        if len(set(queries)) == GROUP_SIZE and len({step.result.total for step in ended}) > 1:
            batch.turn_ids.append(turn.id)
            for step, actions in zip(batch.script, (searches, answers), strict=True):
                step += [framing.encode(str(action)) for action in actions]
    return batch


class Replay(Sampler):
    def __init__(self, network: Any, script: Script) -> None:
        super().__init__(network)
        self._steps = iter(script)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        self._actions = next(self._steps)
        return super().generate(requests)

    def choose(self, log_probs: Tensor, rows: Sequence[int], written: int) -> Tensor:
        sampled = super().choose(log_probs, rows, written)
        return sampled.new_tensor([self._actions[row][written] for row in rows])


class BatchedGenerate:
    """What TRL does without vLLM: one left-padded call of `generate` for all rollouts."""

    def __init__(self, model: Any, padding: int, script: Script) -> None:
        self._model, self._padding, self._steps = model, padding, iter(script)

    def generate(self, requests: Sequence[Request]) -> list[Completion]:
        actions, width = next(self._steps), max(len(each.context) for each in requests)
        gaps = [width - len(each.context) for each in requests]
        ids = [
            [self._padding] * gap + each.context for gap, each in zip(gaps, requests, strict=True)
        ]

        def scripted(so_far: Tensor, scores: Tensor) -> Tensor:
            written = so_far.shape[1] - width
            tokens = [[action[min(written, len(action) - 1)]] for action in actions]
            return scores.scatter_(1, torch.tensor(tokens, device=scores.device), 1e4)

        output = self._model.generate(
            input_ids=torch.tensor(ids, device=self._model.device),
            attention_mask=(torch.arange(width) >= torch.tensor(gaps)[:, None])
            .long()
            .to(self._model.device),
            do_sample=True,
            top_k=0,
            use_cache=True,
            max_new_tokens=max(map(len, actions)),
            logits_processor=[scripted],
            pad_token_id=self._padding,
        )
        rows = zip(output[:, width:].tolist(), actions, strict=True)
        return [Completion(row[: len(action)], [0.0] * len(action)) for row, action in rows]


def ours(setting: Setting, batch: Batch, **hyperparameters: Any) -> Measurement:
    config = RLConfig(lora_rank=setting.lora_rank, kl=KL, group_size=GROUP_SIZE, **hyperparameters)
    network = models.trainable_network(setting.model, setting.dtype, setting.lora_rank, seed=0)
    framing = models.framing_for(setting.model, network.model, config)
    updater, driver = PolicyUpdater(network, config), warm_environment(setting)
    turns = [(driver, turn_id) for turn_id in batch.turn_ids]
    for step in range(1, STEPS + 1):
        started = now()
        rollouts = roll_out(Replay(network, batch.script), framing, turns, GROUP_SIZE)
        sampled = now()
        updater.reinforce(rollouts, step)
    check_replayed(batch, [sampled_ids(rollout) for rollout in rollouts])
    return Measurement(sampled - started, now() - sampled, peak_megabytes())


def trl(setting: Setting, batch: Batch, micro_batch: int) -> Measurement:
    from datasets import Dataset
    from transformers import PrinterCallback, TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    model = models.load_model(setting.model, models.dtype_of(setting.dtype))
    framing, times = models.framing_for(setting.model, model, RLConfig()), {}
    padding = framing.tokenizer.pad_token_id
    adapter = TRLAdapter(
        warm_environment(setting),
        framing,
        lambda trainer: BatchedGenerate(trainer.model, padding, batch.script),
    )

    def rollout_func(prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        output = adapter.rollout_func(prompts, trainer)
        times["sampled"] = now()
        pairs = zip(output["completion_ids"], output["env_mask"], strict=True)
        check_replayed(batch, [list(compress(*pair)) for pair in pairs])
        return output

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            times["started"] = now()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            times["updated"] = now()

    with tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            folder,
            max_steps=STEPS,
            num_generations=GROUP_SIZE,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=setting.turns * GROUP_SIZE // micro_batch,
            beta=KL,
            use_bias_correction_kl=False,
            bf16=setting.dtype == "bfloat16",
            activation_checkpointing=False,
            use_cpu=not torch.cuda.is_available(),
            shuffle_dataset=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        own = {"train_dataset": Dataset.from_dict({"prompt": batch.turn_ids})}
        trainer = GRPOTrainer(
            model,
            args=settings,
            peft_config=models.lora_settings(setting.lora_rank),
            callbacks=[Clock()],
            **adapter.arguments() | own | {"rollout_func": rollout_func},
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    rollout, update = times["sampled"] - times["started"], times["updated"] - times["sampled"]
    return Measurement(rollout, update, peak_megabytes())


def warm_environment(setting: Setting) -> Driver:
    """After a first search, which loads the compiled kernel."""
    driver = setting.environment()
    driver.retriever.search(["warm"], 3)
    return driver


def sampled_ids(rollout: Rollout) -> list[int]:
    return list(compress(rollout.ids, rollout.mask))


def check_replayed(batch: Batch, played: list[list[int]]) -> None:
    assert played == [search + answer for search, answer in zip(*batch.script, strict=True)]


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_megabytes() -> float:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(
    side: Callable[..., Measurement], setting: Setting, batch: Batch, **own: Any
) -> Measurement:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(side, setting, batch, **own).result()
    names = [side.__name__, setting.dtype, *(f"{key}={value}" for key, value in own.items())]
    print(
        f"{', '.join(names)}: {found.rollout:.1f} + {found.update:.1f} s, "
        f"{found.megabytes:,.0f} MB",
        flush=True,
    )
    return found


def best_micro_batch(
    setting: Setting, batch: Batch, sizes: Sequence[int]
) -> tuple[int, Measurement]:
    """Tries ever larger ones for TRL, until one is slower or does not fit."""
    best = sizes[0], measure(trl, setting, batch, micro_batch=sizes[0])
    for size in sizes[1:]:
        try:
            found = measure(trl, setting, batch, micro_batch=size)
        except torch.OutOfMemoryError:
            print(f"trl, micro_batch={size}: out of memory")
            break
        if found.step > best[1].step:
            break
        best = size, found
    return best


def compare(setting: Setting, theirs: Sequence[Measurement], mine: Sequence[Measurement]) -> float:
    """Prints the table, and gives the worst batch's ratio."""
    sides = {f"TRL {version('trl')}": theirs, "ours": mine}
    table = Table("", "rollout", "update", "step", "peak MB", box=None)
    parts = ("rollout", "update", "step")
    means = {
        name: [fmean(getattr(each, part) for each in found) for part in parts]
        for name, found in sides.items()
    }
    for name, found in sides.items():
        memory = f"{max(each.megabytes for each in found):,.0f}"
        table.add_row(name, *(f"{seconds:.1f}" for seconds in means[name]), memory)
    table.add_row("ratio", *(f"{a / b:.2f}" for a, b in zip(*means.values(), strict=True)))
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else get_processor_name()
    print(f"Seconds for {setting.turns} × {GROUP_SIZE} rollouts in {setting.dtype}, on {device}")
    show(table)
    ratios = [a.step / b.step for a, b in zip(theirs, mine, strict=True)]
    print(f"each batch's ratio: {', '.join(f'{ratio:.2f}' for ratio in ratios)}")
    return min(ratios)
