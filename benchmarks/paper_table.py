"""The paper's table at the scale of a CPU: a transformer of under a million weights, from nothing.

    python benchmarks/paper_table.py

It trains every system on the synthetic world, and scores each on the test split under the full
reward. Run it again after an interruption: what has finished is kept.
"""

import argparse
import multiprocessing
import random
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from language_runs import METRICS, gain, scored, trained
from tracks import SYNTHETIC

from convsearch_agents.baselines import SearchOnceAgent
from convsearch_agents.lm.small import make_small_model
from convsearch_agents.loading import default_agents
from convsearch_env import Hit, State
from convsearch_env.prompts import information, opening
from convsearch_env.report import Comparison, formatted

ENV_ID = SYNTHETIC.env_id
# Such a model cannot read instructions, and two passages are enough to show a shared name.
ENVIRONMENT = {"prompt": "", "top_k": 2}
LIMITS = {"max_history": 3, "action_tokens": 48, "micro_batch_tokens": 2048}
SFT = LIMITS | {
    "learning_rate": 2e-3,
    "warmup_steps": 50,
    "decay_share": 0.3,
    "weight_decay": 0.05,
    "steps": 1400,
    "turns_per_step": 16,
    "validate_every": 350,
    "sample_every": 500,
}
WARM_START = SFT | {"teacher": "paper_table:RandomNames", "reference_replies": True}
REWRITER = WARM_START | {"teacher": "gold-rewrite"}
RL = LIMITS | {
    "learning_rate": 2e-4,
    "warmup_steps": 5,
    "decay_share": 0.3,
    "steps": 120,
    "validate_every": 120,
    "group_size": 8,
    "turns_per_step": 16,
    "temperature": 0.8,
    "credit": "step",
    "kl": 0,
}
GRPO = {"divide_by_spread": False}


class System(NamedTuple):
    """`hyperparameters` and the environment's `arguments` come before the recipe's own."""

    recipe: str
    hyperparameters: dict[str, Any]
    arguments: dict[str, Any]
    start: str = "warm"


SYSTEMS = {
    "ConvAgent": System("convagent", GRPO, {}),
    "Search-R1": System("search-r1", GRPO, {}),
    "ChatR1": System("chatr1", {}, {}),
    "no-IG": System("convagent", GRPO, {"reward": "convagent-no-ig"}),
    "no-MIA": System("convagent", GRPO, {"reward": "convagent-no-mia"}),
    "PPO": System("convagent", {"algorithm": "ppo"}, {}),
    "ConvAgent-from-rewriter": System("convagent", GRPO, {}, start="rewriter"),
}


class RandomNames(SearchOnceAgent):
    """The warm start's teacher. As in the paper, no rewrite shows the model what to search for.

    To the question it adds the capitalised words, if any, of one recent utterance, taken at random.
    """

    def query(self, state: State) -> str:
        recent = state.history[-LIMITS["max_history"] :]
        said = [text for each in recent for text in (each.question[1:], each.response)]
        utterance = random.Random(state.turn_id).choice(said or [""])
        return " ".join([state.question, *re.findall(r"[A-Z][a-z]+", utterance)])


def untrained_model(folder: Path) -> str:
    """Its tokenizer is learnt from the training split's conversations and gold passages."""
    if not (folder / "tokenizer.json").exists():
        data = SYNTHETIC.make_driver(SYNTHETIC.train_split).data
        turns = data.turns.values()
        gold = {name for turn in turns for name in turn.passage_ids}
        hits = [Hit(p.id, p.title, p.text, 0) for p in data.whole.passages if p.id in gold]
        texts = [information([hit]) for hit in hits]
        texts += [opening(turn.history[-1:], turn.question) for turn in turns]
        make_small_model(folder, texts, vocabulary=2600)
    return str(folder)


def tested(out: Path, run: str, agents: dict[str, str]) -> Path:
    return scored(agents, ENV_ID, ENVIRONMENT, out / "scores" / run, batch_size=300)


def baselines(out: Path) -> Path:
    names = default_agents(SYNTHETIC.make_driver(SYNTHETIC.evaluation_split))
    return tested(out, "baselines", {name: name for name in names})


def supervised(out: Path, small: str, name: str, hyperparameters: dict[str, Any]) -> Path:
    run = trained("sft", ENV_ID, ENVIRONMENT, out / name, model=small, **hyperparameters)
    agents = {name: run}
    if name == "rewriter":
        agents["pipeline"] = f"pipeline,rewriter={run},generator={run}"
    return tested(out, name, agents)


def reinforced(out: Path, name: str, seed: int) -> Path:
    """Scores the last checkpoint, since 40 held-out conversations are too few to choose one."""
    system, run = SYSTEMS[name], f"{name}-{seed}"
    settings = RL | system.hyperparameters | {"model": str(out / system.start), "seed": seed}
    folder = trained(system.recipe, ENV_ID, ENVIRONMENT | system.arguments, out / run, **settings)
    return tested(out, run, {name: f"{folder},checkpoint=last"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/paper-table"))
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--seeds", type=int, default=1, help="of each; ConvAgent has 3 or more")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parsed = parser.parse_args()
    out, small = parsed.out, untrained_model(parsed.out / "small")
    with ProcessPoolExecutor(parsed.jobs, multiprocessing.get_context("spawn")) as pool:
        fixed = {"baselines": pool.submit(baselines, out)}
        for name, settings in {"warm": WARM_START, "rewriter": REWRITER, "SFT": SFT}.items():
            fixed[name] = pool.submit(supervised, out, small, name, settings)
        starts = {name: fixed[name].result() for name in ("warm", "rewriter")}
        learnt = {
            (name, seed): pool.submit(reinforced, out, name, seed)
            for name in parsed.systems
            for seed in range(max(parsed.seeds, 3 if name == "ConvAgent" else 1))
        }
    runs = [job.result() for job in (*fixed.values(), *learnt.values())]
    print(formatted(Comparison.of(runs, baseline="warm", metrics=METRICS), "markdown"))
    print("Gains over each one's start, with paired 95% intervals:")
    for (name, seed), job in learnt.items():
        start = SYSTEMS[name].start
        pair = Comparison.of([starts[start], job.result()])
        print(f"{name}, seed {seed}: {gain(pair, name, start, 'return')}")


if __name__ == "__main__":
    main()
