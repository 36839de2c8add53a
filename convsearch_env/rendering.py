"""An episode as text for people."""

import textwrap

from convsearch_env.control_characters import CONTROL_CHARACTER
from convsearch_env.rules import StepResult
from convsearch_env.state import State


def start(state: State, observation: str) -> str:
    return printable(f"=== Episode {state.episode_id} ===\n{observation}")


def step(taken: StepResult) -> str:
    state = taken.episode.state if taken.result is None else taken.result.state
    terms = ", ".join(f"{name} {value:+.3f}" for name, value in taken.rewards.items() if value)
    lines = [
        textwrap.indent(state.steps[-1].action or "(nothing)", "> "),
        f"[{taken.action}: reward {taken.reward:+.3f}{f' = {terms}' if terms else ''}]",
    ]
    if taken.result is not None:
        lines.append(f"[turn {state.turn_id} ends with return {taken.result.total:+.3f}]")
    return printable("\n".join([*lines, taken.observation]))


def printable(text: str) -> str:
    return CONTROL_CHARACTER.sub("\ufffd", text)
