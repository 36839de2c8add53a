"""Times each feature through each interface, on inputs of the usual size and ten times as large.

    CONVSEARCH_DATA=... python benchmarks/interfaces.py [--scale 0.1]

A command's time includes its start. The last line is the worst rise in time per item, or in memory
over a long run.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched, cycle, islice
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import psutil
from hardware import get_processor_name
from large_corpus import generated
from rich.console import Console
from rich.table import Table
from serving import served
from speed_corpus import get_corpus_arguments, make_speed_driver
from tracks import TOPIOCQA

import convsearch_agents  # noqa: F401  (registers the menu's ids)
from convsearch_env import ChatObservation, State, TranscriptObservation
from convsearch_env.data.passages import write_passages
from convsearch_env.retrieval import Remote

ENV_ID = "ConvSearch-Custom-v0"
PASSAGES, TURNS, LONG_CONVERSATION, STEPS = 100_000, 2500, 100, 1_000_000
GROWTH = 10
BATCH = 64


class Inputs(NamedTuple):
    """Each feature has one input that grows. A split is searched in the index of the usual size."""

    folder: Path
    turns: int
    passages: Path
    split: Path
    conversation: Path
    usual_index: Path


def write_inputs(folder: Path, size: float, factor: int, usual_index: Path) -> Inputs:
    folder.mkdir()
    turns = round(TURNS * size) * factor
    inputs = Inputs(folder, turns, *(folder / f"{n}.jsonl" for n in ("p", "s", "c")), usual_index)
    write_passages(generated(round(PASSAGES * size) * factor), inputs.passages)
    (folder / "documents").mkdir()
    sections = (f"## {p.title}\n\n{p.text}\n\n" for p in generated(turns * 4))
    for number, document in enumerate(batched(sections, 20, strict=False)):
        (folder / "documents" / f"{number}.md").write_text("".join(document), "utf-8")
    real = make_speed_driver().data.turns.values()
    rows = cycle({"question": t.question, "answers": t.response, "passage_ids": 0} for t in real)
    lines = (json.dumps({"turns": list(islice(rows, 10))}) + "\n" for _ in range(turns // 10))
    inputs.split.write_text("".join(lines))
    long = {"turns": list(islice(rows, LONG_CONVERSATION * factor))}
    inputs.conversation.write_text(json.dumps(long))
    return inputs


def python(*arguments: object, typed: str = "") -> None:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, input=typed, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")


convsearch = partial(python, "-m", "convsearch_cli")


def move(state: State) -> str:
    kind = "answer" if state.searches else "search"
    return f"<{kind}>{state.question}</{kind}>"


def play(env: gym.Env, choose: Callable[[State], object] = move) -> None:
    for episode_id in env.unwrapped.episode_ids:
        info, over = env.reset(options={"episode_id": episode_id})[1], False
        while not over:
            *_, over, _, info = env.step(choose(info["state"]))


def play_vector(envs: gym.vector.VectorEnv, steps: int) -> None:
    info = envs.reset(seed=0)[1]
    for _ in range(steps // envs.num_envs):
        info = envs.step([move(state) for state in info["state"]])[4]


def corpus_jobs(inputs: Inputs) -> Iterator[tuple[str, Callable[[], object]]]:
    index = inputs.folder / "index"
    given = {"dataset": [{"turns": [{"question": "q", "answers": "a"}]}]}
    given["corpus"] = str(inputs.passages)
    make = f"import gymnasium; gymnasium.make('convsearch_env:{ENV_ID}', **{given})"
    yield "index", partial(convsearch, "index", inputs.passages, index)
    yield "verify", partial(convsearch, "verify", index)
    yield "data check --corpus", partial(convsearch, "data", "check", "--corpus", inputs.passages)
    cutting = ("data", "cut", inputs.folder / "documents", inputs.folder / "cut.jsonl")
    yield "data cut, a tenth as many", partial(convsearch, *cutting)
    yield "gym.make, cold", partial(python, "-c", make)
    yield "gym.make, warm", partial(python, "-c", make)
    asking = ("play", "--corpus", inputs.passages, "--agent", "last-exchange")
    yield "play, 20 questions", partial(convsearch, *asking, typed="who built it?\n" * 20)


def split_jobs(inputs: Inputs) -> Iterator[tuple[str, Callable[[], object]]]:
    arguments = {"dataset": inputs.split, "retriever": inputs.usual_index}
    flags, out = (ENV_ID, *(f"--env={k}={v}" for k, v in arguments.items())), inputs.folder
    yield "gym.make", partial(gym.make, ENV_ID, **arguments)
    env = gym.make(ENV_ID, **arguments)
    env.unwrapped.driver.retriever.search(["warm"])
    yield "single environment", partial(play, env)
    yield "ChatObservation", partial(play, ChatObservation(env))
    yield "TranscriptObservation", partial(play, TranscriptObservation(env))
    menu = gym.make(ENV_ID.replace("-", "Menu-", 1), **arguments)
    menu.action_space.seed(0)
    yield "menu, random choices", partial(play, menu, lambda _: menu.action_space.sample())
    for mode, count in (("vector_entry_point", BATCH), ("sync", BATCH), ("async", 2)):
        envs = gym.make_vec(ENV_ID, count, mode, **arguments)
        yield f"make_vec {mode}", partial(play_vector, envs, 2 * inputs.turns)
        envs.close()
    with served(inputs.usual_index) as url:
        envs = gym.make_vec(ENV_ID, BATCH, dataset=inputs.split, retriever=Remote(url))
        yield "make_vec, server", partial(play_vector, envs, 2 * inputs.turns)
    yield "data check --dataset", partial(convsearch, "data", "check", "--dataset", inputs.split)
    agent = ("--agent", "last-exchange")
    yield "bench", partial(convsearch, "bench", *flags, *agent, "--out", out / "bench")
    yield "report", partial(convsearch, "report", out / "bench")
    yield "export", partial(convsearch, "export", *flags, "--out", out / "turns.parquet")
    training = ("train", "compact", *flags, "--steps", 5, "--out", out / "run")
    yield "train compact, 5 steps", partial(convsearch, *training)
    # In a process of its own, since torch's objects would slow this one's garbage collector.
    texts, folder = [inputs.conversation.read_text()[:10_000]], str(out / "model")
    python("-c", f"from convsearch_agents.lm import small; small.make_small_model{folder, texts}")
    short = ("--model", out / "model", "--steps", 1, "--action-tokens", 8, "--max-history", 1)
    for recipe in "sft", "convagent":
        training = ("train", recipe, *flags, *short, "--out", out / recipe)
        yield f"train {recipe}, 1 step of a small model", partial(convsearch, *training)


def conversation_jobs(inputs: Inputs) -> Iterator[tuple[str, Callable[[], object]]]:
    env = gym.make(ENV_ID, dataset=inputs.conversation, retriever=inputs.usual_index)
    yield "single environment", partial(play, env)
    yield "ChatObservation", partial(play, ChatObservation(env))
    yield "TranscriptObservation", partial(play, TranscriptObservation(env))


def seconds(job: Callable[[], object]) -> float:
    gc.collect()  # so that no job pays for the garbage of those before it
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def megabytes() -> float:
    """Without mapped files, which all processes share."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def memory_growth(steps: int) -> float:
    """The memory after all steps, over that after the first tenth."""
    envs, sizes = gym.make_vec("ConvSearch-Synthetic-v0", BATCH), []
    for share in (1, GROWTH - 1):
        play_vector(envs, steps * share // GROWTH)
        sizes.append(megabytes())
    print(f"{steps:,} steps: from {sizes[0]:.1f} MB to {sizes[1]:.1f} MB")
    return sizes[1] / sizes[0]


def show_sharing() -> None:
    envs, sizes = [], []
    for seed in range(BATCH):
        envs.append(env := gym.make(TOPIOCQA.env_id, split="dev", **get_corpus_arguments()))
        env.step(move(env.reset(seed=seed)[1]["state"]))
        sizes.append(megabytes())
    print(f"{BATCH} environments on the speed corpus: {sizes[-1] - sizes[0]:.1f} MB more than one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="of all sizes, for a quick run")
    size, console = parser.parse_args().scale, Console(width=100)
    growths = [memory_growth(round(STEPS * size))]
    show_sharing()
    table = Table("what grows", "interface", "usual", f"{GROWTH} times", "per item", box=None)
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        both = [write_inputs(root / str(n), size, n, root / "1" / "index") for n in (1, GROWTH)]
        os.environ["CONVSEARCH_CACHE"] = str(root / "cache")
        fixed = {
            "import": partial(python, "-c", "import convsearch_env"),
            "--help": partial(convsearch, "--help"),
            "data": partial(convsearch, "data"),
            "demo, 5 steps": partial(convsearch, "demo", "--steps", 5, "--out", root / "demo"),
        }
        for label, job in fixed.items():
            table.add_row("", label, f"{seconds(job):.2f} s")
        groups = {"corpus": corpus_jobs, "split": split_jobs, "conversation": conversation_jobs}
        for group, jobs in groups.items():
            usual, large = ({label: seconds(job) for label, job in jobs(each)} for each in both)
            for label in usual:
                growths.append(large[label] / usual[label] / GROWTH)
                cells = (f"{usual[label]:.2f} s", f"{large[label]:.2f} s", f"{growths[-1]:.2f}")
                table.add_row(group, label, *cells)
    console.print(f"On {get_processor_name()}", table)
    print(f"growth: {max(growths):.2f}")


if __name__ == "__main__":
    main()
