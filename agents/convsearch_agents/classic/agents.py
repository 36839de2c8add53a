"""Agents that choose from a menu, for `evaluate` and `convsearch bench`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

import numpy as np

from convsearch_agents.classic.choices import DEFAULT_MENU
from convsearch_agents.classic.menu import (
    MASKED_ACTION,
    Mask,
    Menu,
    Observation,
    require_menu,
    was_taken,
)
from convsearch_env import Action, OptionError, State
from convsearch_env.errors import require_integer


class MenuAgent(ABC):
    """Shows a policy what `MenuWrapper` would. Subclass it for your RL library's models."""

    def __init__(self, menu: Menu = DEFAULT_MENU) -> None:
        self.menu = require_menu(menu)

    @abstractmethod
    def choose(self, observations: Observation, masks: Mask) -> Iterable[Any]:
        """The number of a choice for each row."""

    def act(self, states: Sequence[State]) -> list[Action | str]:
        if not states:
            return []
        offers = [self.menu.offer(state) for state in states]
        numbers = self.choose(
            np.stack([offer.observation for offer in offers]),
            np.stack([offer.mask for offer in offers]),
        )
        return [offer.action(number) for offer, number in zip(offers, numbers, strict=True)]


class FixedAgent:
    """Takes the first of the named choices that is open and that the turn has not yet taken.

    The names are a list, or one text such as "history+number+sentence+noanswer". With
    `searches`, it searches that often at most, so that one query can stand in for a masked one.
    """

    def __init__(
        self, choices: str | Sequence[str], searches: int | None = None, menu: Menu = DEFAULT_MENU
    ) -> None:
        names = choices.split("+") if isinstance(choices, str) else choices
        if not names:
            raise OptionError('A FixedAgent needs a choice. Name one, such as "noanswer".')
        self._choices = [require_menu(menu)[name] for name in names]
        self._searches = inf if searches is None else require_integer("searches", searches, 0)

    def act(self, states: Sequence[State]) -> list[Action | str]:
        return [self._action(state) for state in states]

    def _action(self, state: State) -> Action | str:
        for choice in self._choices:
            if choice.action_kind.effect == "search" and len(state.searches) >= self._searches:
                continue
            if (action := choice.action(state)) and not was_taken(action, state):
                return action
        return MASKED_ACTION
