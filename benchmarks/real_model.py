"""GRPO on a pretrained model and real data: SmolLM2-135M with LoRA on the TopiOCQA track.

    python benchmarks/real_model.py

It trains a warm start and then ConvAgent on `train`, and scores both on `dev`. Run it again after
an interruption: what has finished is kept.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from language_runs import METRICS, gain, scored, trained
from tracks import TOPIOCQA

from convsearch_agents.gold import GoldRewriteAgent
from convsearch_agents.lm.teaching import ReferenceReplies
from convsearch_env import Action, State
from convsearch_env.report import Comparison, formatted

BASELINES = ("last-exchange", "word-salad")
# Two cores train a few hundred tokens a second, so the model sees little more than titles.
ENVIRONMENT = {"prompt": "", "max_searches": 1}
LIMITS = {"lora_rank": 16, "max_history": 3, "passage_characters": 32, "action_tokens": 48}
WARM_START = LIMITS | {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "teacher": "real_model:ShortAnswers",
    "learning_rate": 1e-3,
    "warmup_steps": 3,
    "steps": 30,
    "turns_per_step": 8,
}
GRPO = LIMITS | {
    "learning_rate": 2e-4,
    "warmup_steps": 5,
    "decay_share": 0.3,
    "steps": 90,
    "validate_every": 45,
    "turns_per_step": 8,
    "temperature": 0.8,
    "credit": "step",
    "divide_by_spread": False,
    "kl": 0,
}
ANSWER_WORDS = 6
GAIN_METRICS = ("return", "nDCG@3", "F1")


class ShortAnswers(ReferenceReplies):
    """The warm start's teacher: the data's rewrite, and the first words of the reference reply.

    After whole references, the model repeats itself until its tokens run out in 8% of its actions.
    """

    def __init__(self) -> None:
        driver = TOPIOCQA.make_driver(TOPIOCQA.train_split, **ENVIRONMENT)
        super().__init__(driver, GoldRewriteAgent(driver.data.turns))

    def act(self, states: Sequence[State]) -> list[Action | str]:
        return [
            Action.answer(" ".join(action.text.split()[:ANSWER_WORDS]))
            if isinstance(action, Action) and action.kind == "answer"
            else action
            for action in super().act(states)
        ]


def print_results(warm: str, grpo: str, folder: Path) -> None:
    agents = {name: name for name in BASELINES} | {"warm": warm, "ConvAgent": grpo}
    arguments = ENVIRONMENT | TOPIOCQA.evaluation_arguments
    runs = [scored(agents, TOPIOCQA.env_id, arguments, folder)]
    comparison = Comparison.of(runs, baseline="warm", metrics=METRICS)
    print(formatted(comparison, "markdown"))
    print("ConvAgent's gains, with paired 95% intervals:")
    for other in ("warm", *BASELINES):
        gains = [gain(comparison, "ConvAgent", other, metric) for metric in GAIN_METRICS]
        print(f"over {other}: {', '.join(gains)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/real-model"))
    out = parser.parse_args().out
    TOPIOCQA.build_indexes()
    arguments = ENVIRONMENT | TOPIOCQA.train_arguments
    warm = trained("sft", TOPIOCQA.env_id, arguments, out / "warm", **WARM_START)
    grpo = trained("convagent", TOPIOCQA.env_id, arguments, out / "grpo", model=warm, **GRPO)
    print_results(warm, grpo, out / "scores")


if __name__ == "__main__":
    main()
