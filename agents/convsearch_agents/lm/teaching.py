"""The episodes that supervised training imitates."""

from collections.abc import Sequence

from convsearch_agents.gold import reference_reply
from convsearch_agents.lm.config import SFTConfig
from convsearch_agents.loading import load_agent
from convsearch_agents.training.stepping import play_turns
from convsearch_env import Action, Agent, Driver, State, TurnResult
from convsearch_env.evaluation.runner import actions_of
from convsearch_env.rules import read


class ReferenceReplies:
    """Searches as `searcher` does, if there is one, and gives the reference replies."""

    def __init__(self, driver: Driver, searcher: Agent | None) -> None:
        self._driver, self._searcher = driver, searcher

    def act(self, states: Sequence[State]) -> list[Action | str]:
        turns, rules = self._driver.data.turns, self._driver.rules
        replies = [reference_reply(state, turns[state.turn_id]) for state in states]
        if self._searcher is None:
            return [*replies]
        return [
            action if read(rules, state, action).effect in ("search", "tool") else reply
            for state, action, reply in zip(
                states, actions_of(self._searcher, states), replies, strict=True
            )
        ]


class Teacher:
    def __init__(self, drivers: Sequence[Driver], config: SFTConfig) -> None:
        self._agents: dict[Driver, Agent] = {}
        agent = None
        for driver in drivers:
            # A model is loaded once, but a baseline with gold labels has one environment's.
            if config.teacher and (agent is None or getattr(agent, "uses_gold", False)):
                agent = load_agent(config.teacher, driver, config.seed)
            own_replies = None if config.reference_replies else agent
            self._agents[driver] = own_replies or ReferenceReplies(driver, agent)

    def play(self, turns: Sequence[tuple[Driver, str]]) -> list[TurnResult]:
        return [
            result
            for driver, agent in self._agents.items()
            for result in play_turns(agent, driver, [name for of, name in turns if of is driver])
        ]
