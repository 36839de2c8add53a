"""Turns of unequal length, and a scripted policy that every trainer's engine can serve."""

import json
from functools import cache

from transformers import AutoTokenizer

from convsearch_agents.adapters.export import export_turns
from convsearch_agents.lm.framing import Framing
from convsearch_agents.lm.generation import Completion
from convsearch_agents.lm.rollouts import roll_out
from convsearch_agents.lm.small import make_small_model
from convsearch_env import Driver
from env_support import CAPITAL, COST, CUSTOM, FILM, PASSAGES, WHICH, corpus_in, write_lines

RAMBLE = {"question": "Where does the rain fall?", "answers": ["Bergen"]}
TURNS = {"capital": CAPITAL, "cost": COST, "film": FILM, "ramble": RAMBLE}
SCRIPTS = {
    "capital": [
        # An engine's stop strings end the first too early, and miss the second.
        "<think>or <answer>rain</answer></think><search>capital</search> and more",
        "<ANSWER>in Oslo</ANSWER> and more",
    ],
    "cost": ["<noanswer> and more"],
    "film": ["hmm", f"<clarify>{WHICH}</clarify>", "<answer>1966</answer>"],
    "ramble": ["<search>rain</search>", "rain " * 500],
}
# By the rules of rewards. The last forfeits after its search has found the answer.
RETURNS = {"capital": 2 / 3 + 1, "cost": 1.5, "film": 2.0, "ramble": 0.25}
ACTION_TOKENS = 40


@cache
def model_folder(base):
    """`base` is pytest's folder for all tests, which share the model."""
    texts = [json.dumps(each) for each in (TURNS, PASSAGES, SCRIPTS)]
    make_small_model(base / "adapters", texts, vocabulary=500, layers=1, width=32)
    return base / "adapters"


def scripted_framing(model):
    return Framing(AutoTokenizer.from_pretrained(model), action_tokens=ACTION_TOKENS)


def environment_in(folder, **arguments):
    conversations = [{"id": name, "turns": [turn]} for name, turn in TURNS.items()]
    files = {"dataset": write_lines(folder / "c.jsonl", conversations), "corpus": corpus_in(folder)}
    return {**files, "prompt": "Reply.", "episode": "turn", "top_k": 1} | arguments


def exported_in(folder, **arguments):
    export_turns(folder / "turns.parquet", CUSTOM, environment_in(folder, **arguments))
    return folder / "turns.parquet"


class Policy:
    """Follows the script of the turn that it finds in the context."""

    def __init__(self, framing):
        self._framing, self._tokenizer = framing, framing.tokenizer
        self._assistant = self._tokenizer.convert_tokens_to_ids("<|assistant|>")

    def _tokens_after(self, context):
        text = self._framing.text(context)
        name = max(TURNS, key=lambda name: text.rfind(TURNS[name]["question"]))
        script = SCRIPTS[name][context.count(self._assistant) - 1]
        written = context[::-1].index(self._assistant)
        return [*self._framing.encode(script), self._tokenizer.eos_token_id][written:]

    def _write(self, context, limit, is_done):
        ids = []
        for token in self._tokens_after(list(context))[:limit]:
            ids.append(token)
            if is_done(ids):
                break
        return Completion(ids, [-token / 64 for token in ids])

    def complete(self, context, max_tokens, stop=()):
        """As an engine does, with the tokens of a stop string left in."""
        text = self._framing.text
        return self._write(context, max_tokens, lambda ids: any(s in text(ids) for s in stop))

    def generate(self, requests):
        """As our own sampler does."""
        return [self._write(each.context, each.limit, each.is_done) for each in requests]


def own_rollouts(framing, folder):
    """What our own trainer gets from the policy, by turn id."""
    driver = Driver.make(CUSTOM, **environment_in(folder))
    turns = [(driver, turn_id) for turn_id in driver.episode_ids]
    return dict(zip(driver.episode_ids, roll_out(Policy(framing), framing, turns), strict=True))
