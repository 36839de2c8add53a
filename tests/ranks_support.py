"""What the tests of several processes compare. As a script, it is one of those processes."""

import os
import random
import signal
import sys
from unittest.mock import patch

import msgspec
import torch
from peft import get_peft_model

from convsearch_agents.lm.config import RLConfig, SFTConfig
from convsearch_agents.lm.models import lora_settings
from convsearch_agents.lm.network import Network
from convsearch_agents.lm.update import PolicyUpdater, Updater
from convsearch_agents.training import snapshots, tasks
from convsearch_agents.training.ranks import ALONE, Ranks, launched_ranks
from convsearch_agents.training.runs import RunFolder
from convsearch_cli.main import main
from convsearch_env import OptionError
from env_support import CUSTOM
from lm_support import SHORT, SHORT_ENVIRONMENT, flat, random_model, rollout_of, shake, trained

LAYOUTS = ("replicas", "shards")
DIFFERENCES = ("FSDP", "dtype", "weights")
_UNEQUAL, _EQUAL = (0.0, 1.0, 0.25), (0.5, 0.5, 0.5)
_RL = {"group_size": 3, "kl": 0.5}
# A config, the returns of each group, and the model. The first process gets one group of the three.
BATCHES = {
    "grpo": (RLConfig(**_RL), [_UNEQUAL] * 3, {}),
    "one process skips all": (RLConfig(**_RL), [_EQUAL, _UNEQUAL, _EQUAL], {}),
    "both skip all": (RLConfig(**_RL), [_EQUAL] * 3, {}),
    "ppo": (RLConfig(**_RL, algorithm="ppo", epochs=2), [_EQUAL, _UNEQUAL, _UNEQUAL], {}),
    "lora": (RLConfig(**_RL, lora_rank=1, gradient_checkpointing=True), [_UNEQUAL] * 3, {}),
    "sft": (SFTConfig(), [_EQUAL] * 3, {"tie_word_embeddings": True}),
    "experts": (SFTConfig(), [_EQUAL] * 3, {"kind": "mixtral"}),
    "bfloat16": (SFTConfig(dtype="bfloat16"), [_EQUAL] * 3, {"initializer_range": 0.1}),
    "bfloat16 as on a GPU": (
        RLConfig(**_RL, dtype="bfloat16", gradient_checkpointing=True),
        [_EQUAL, _UNEQUAL, _UNEQUAL],
        {"initializer_range": 0.1},
    ),
}
RECIPES = {
    "convagent": "--group-size 4",
    "search-r1": "--lora-rank 2",
    "chatr1": "--lora-rank 2 --turns-per-step 5",
    "sft": "--teacher random",
}


def _group(number, returns):
    """Later groups are longer, and their openings take a pass of their own."""
    draw = random.Random(number)

    def ids(most):
        return draw.choices(range(50), k=draw.randint(most // 2, most))

    opening, size = ids(20 + 60 * number), 2 + 6 * number
    return [rollout_of([opening, ids(size), ids(9), ids(size)], [0.0, each]) for each in returns]


def learn_twice(name, ranks=ALONE):
    """The gradient of each step of the optimiser, the figures, and the weights held here."""
    config, returns, settings = BATCHES[name]
    config = msgspec.structs.replace(
        config, learning_rate=1e-3, warmup_steps=0, micro_batch_tokens=64
    )
    model = random_model(**settings)
    if config.lora_rank:
        model = get_peft_model(model, lora_settings(config.lora_rank)).eval()
        shake(trained(model), 0.1)
    network = Network(model, torch.bfloat16 if config.dtype == "bfloat16" else None)
    groups = ranks.share([_group(*each) for each in enumerate(returns)])
    rollouts = [rollout for group in groups for rollout in group]
    if isinstance(config, RLConfig):
        updater = PolicyUpdater(network, config, ranks)
        learn, batch = updater.reinforce, rollouts
    else:
        updater = Updater(network, config, ranks)
        learn, batch = updater.imitate, [(each.ids, each.mask) for each in rollouts]
    gradients = []

    def record(optimiser, *_):
        weights = snapshots.optimised_weights(optimiser).values()
        found = [each.grad for each in weights if each.grad is not None]
        whole = [each.full_tensor() if snapshots.is_shard(each) else each for each in found]
        gradients.append(flat([torch.zeros(0), *whole]))

    updater.optimiser.register_step_pre_hook(record)
    figures = [learn(batch, step) for step in (1, 2)]
    held = [each.to_local() if snapshots.is_shard(each) else each for each in model.parameters()]
    return {"gradients": gradients, "figures": figures, "held": len(flat(held))}


def command(recipe, out, more=""):
    """It has checkpoints after steps 0, 2 and 4."""
    task = " ".join(f"--env {name}={value}" for name, value in SHORT_ENVIRONMENT.items())
    settings = SHORT | {"steps": 4, "validate_every": 2, "model": "warm", "out": out}
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    data = f"{CUSTOM} --env dataset=c.jsonl --env corpus=p.jsonl"
    return f"train {recipe} {data} {task} {flags} {RECIPES[recipe]} {more}".split()


def _before_the_last_step(action):
    batch = tasks.Tasks.batch

    def act_first(self, seed, step, size):
        if step == 3:
            action()
        return batch(self, seed, step, size)

    return patch.object(tasks.Tasks, "batch", act_first)


def _interrupt():
    raise KeyboardInterrupt


def _spied_run(recipe, out):
    """The turns that this process has trained and validated on, and how often it has written."""
    seen, batch, play = {"trained": [], "validated": []}, tasks.Tasks.batch, tasks.play_turns

    def spy_on_batch(*arguments):
        turns = batch(*arguments)
        seen["trained"].append([name for _, name in turns])
        return turns

    def spy_on_play(agent, driver, turn_ids):
        seen["validated"].append(list(turn_ids))
        return play(agent, driver, turn_ids)

    with (
        patch.object(tasks.Tasks, "batch", spy_on_batch),
        patch.object(tasks, "play_turns", spy_on_play),
        patch.object(RunFolder, "save", autospec=True, side_effect=RunFolder.save) as save,
    ):
        assert main(command(recipe, out)) == 0
    return seen | {"saves": save.call_count}


def _refusal(ranks, difference):
    """What this process is told when the second differs in this."""
    own, model = None if ranks.leads else difference, random_model()
    if own == "weights":
        shake(trained(model)[-1:], 0.01)
    network = Network(model, torch.bfloat16 if own == "dtype" else None)
    try:
        Updater(network, SFTConfig(), Ranks(ranks.index, ranks.count, sharded=own == "FSDP"))
    except OptionError as error:
        return str(error)
    return ""


def _be_a_rank():
    """Does all that needs no launch of its own, and ends with the second process killed."""
    report = {}
    for layout in LAYOUTS:
        os.environ["ACCELERATE_USE_FSDP"] = str(layout == "shards")
        ranks = launched_ranks()
        report |= {(layout, name): learn_twice(name, ranks) for name in BATCHES}
        report |= {(layout, "run", each): _spied_run(each, f"{layout}-{each}") for each in RECIPES}
    with _before_the_last_step(_interrupt):
        assert main(command("convagent", "interrupted")) == 130
        assert main(command("chatr1", "moved")) == 130
    os.environ["ACCELERATE_USE_FSDP"] = "false"
    report |= {("refusal", each): _refusal(ranks, each) for each in DIFFERENCES}
    torch.save(report, f"report-{ranks.index}.pt")
    with _before_the_last_step(lambda: ranks.leads or os.kill(os.getpid(), signal.SIGKILL)):
        return main(command("convagent", "killed"))


if __name__ == "__main__":
    # The processes stay together for the next command, and the curve is slow to draw.
    with (
        patch("convsearch_agents.training.ranks.Ranks.leave"),
        patch("convsearch_agents.training.loop.plot_run"),
    ):
        sys.exit(_be_a_rank())
