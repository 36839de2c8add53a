"""Measures the returns of the exploit policies and of the baselines that they must not exceed."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from convsearch_agents.baselines import LastExchangeAgent, QuestionAgent
from convsearch_agents.exploits import build_exploits
from convsearch_env import Driver, Reward
from convsearch_env.evaluation import Agent
from convsearch_env.evaluation.runner import play

PAPER_PRESET, ROBUST_PRESET = PRESET_NAMES = ("convagent", "convagent-robust")
BASELINES = {"question": QuestionAgent(), "last-exchange": LastExchangeAgent()}


def measure_returns(
    env_id: str, training_split: str, **env_arguments: Any
) -> dict[str, dict[str, float]]:
    """The mean return of a turn, by preset and then by agent.

    Args:
        training_split: The split whose references the exploits may memorize.
        env_arguments: Those of `Driver.make`, except `reward`.
    """
    # No agent sees a reward, so one episode with the terms of both presets gives both returns.
    terms = {
        f"{preset}/{name}": term
        for preset in PRESET_NAMES
        for name, term in Reward.preset(preset).terms.items()
    }
    driver = Driver.make(env_id, reward=Reward(**terms), **env_arguments)
    returns: dict[str, dict[str, float]] = {preset: {} for preset in PRESET_NAMES}

    def record_returns(agents: Mapping[str, Agent]) -> None:
        for agent_name, agent in agents.items():
            results = list(play(agent, driver))
            for preset in PRESET_NAMES:
                returns[preset][agent_name] = fmean(
                    sum(value for name, value in result.rewards if name.startswith(f"{preset}/"))
                    for result in results
                )

    record_returns(BASELINES)
    best_baseline = BASELINES[max(BASELINES, key=returns[ROBUST_PRESET].__getitem__)]
    training_turns = replace(driver.options, split=training_split).selection().turns.values()
    record_returns(build_exploits(training_turns, best_baseline))
    return returns


def find_successful_exploits(returns: Mapping[str, float]) -> set[str]:
    """The agents whose return under one preset exceeds that of every baseline."""
    baseline_return = max(returns[name] for name in BASELINES)
    return {name for name, value in returns.items() if value > baseline_return}
