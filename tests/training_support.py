"""Small data and short runs for the tests of the compact policy."""

from functools import cache

import msgspec

from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.compact.train import train
from convsearch_env import Driver
from env_support import CUSTOM, write_lines

SYNTHETIC = "ConvSearch-Synthetic-v0"
SHORT = {"steps": 3, "turns_per_step": 6, "group_size": 4, "hidden": 8, "validate_every": 2}
_TURN_FIELDS = ("question", "response", "actions", "answers", "clarifications", "reply")


@cache
def _synthetic():
    return Driver.make(SYNTHETIC, split="dev[:8]").data


def conversations(labels=("rewrite", "passage_ids")):
    """Eight synthetic conversations in the format of own data."""
    fields = (*_TURN_FIELDS, *labels)
    turns = {each.id: each.turns for each in _synthetic().conversations}
    return [
        {"id": name, "turns": [{key: getattr(turn, key) for key in fields} for turn in own]}
        for name, own in turns.items()
    ]


def passages():
    """Their gold passages alone, which keeps the lexicon quick to count."""
    gold = {name for turn in _synthetic().turns.values() for name in turn.passage_ids}
    return [msgspec.to_builtins(each) for each in _synthetic().whole.passages if each.id in gold]


def own_environment(folder, dataset=None, **arguments):
    files = {
        "dataset": write_lines(folder / "c.jsonl", dataset or conversations()),
        "corpus": write_lines(folder / "p.jsonl", passages()),
    }
    return CUSTOM, files | arguments


def short_config(**settings):
    return CompactConfig(**SHORT | settings)


def short_run(environment, out, resume=False, **settings):
    return train([environment], out, short_config(**settings), resume=resume)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
