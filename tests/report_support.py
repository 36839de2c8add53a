"""Benchmark runs with chosen actions, for the tests of reports."""

from types import SimpleNamespace

from convsearch_env import Action, Driver
from convsearch_env.evaluation import evaluate_on
from convsearch_env.evaluation.writer import writing
from data_support import CONVERSATIONS, CUSTOM, PASSAGES

MARKUP = "<img src=x onerror=alert(1)></script>[red]\\input{x} $a_b$ & 5% | *c*\x1b[2J"


def save_run(folder, agents, seed=0, curves=None, env_id=CUSTOM, **arguments):
    if env_id == CUSTOM:
        corpus = {} if "retriever" in arguments else {"corpus": PASSAGES}
        arguments = {"dataset": CONVERSATIONS, **corpus, **arguments}
    driver = Driver.make(env_id, **arguments)
    with writing(folder, driver, {"env_id": env_id, "seed": seed}) as writer:
        for name, agent in agents.items():
            writer.add(name, "", False, evaluate_on(agent, driver), (curves or {}).get(name, {}))
    return folder


def quiz(conversations, turns=1):
    turn = {"question": "What?", "answers": ["eels"]}
    return [{"id": str(number), "turns": [turn] * turns} for number in range(conversations)]


def right_on(conversations):
    """Answers a `quiz` rightly in the conversations with these numbers."""
    return SimpleNamespace(
        act=lambda states: [
            Action.answer("eels" if int(state.episode_id) in conversations else "salt")
            for state in states
        ]
    )
