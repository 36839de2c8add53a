"""The environment with `Box` observations, `Discrete` actions and action masks."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import RecordConstructorArgs

from convsearch_agents.classic.choices import DEFAULT_MENU
from convsearch_agents.classic.menu import Mask, Menu, Observation, Offer, require_menu
from convsearch_env import Action
from convsearch_env.env import Info

_Number = int | np.integer[Any]


class MenuWrapper(gym.Wrapper[Observation, _Number, str, Action | str], RecordConstructorArgs):
    """An action is the number of a choice of `menu`. A masked one is an invalid step.

    Rewards and `info` are those of the environment within.

    >>> env = MenuWrapper(gym.make("ConvSearch-Synthetic-v0", split="dev"))
    >>> observation, info = env.reset(seed=0)
    >>> sentence = env.menu.names.index("sentence")
    >>> bool(env.action_masks()[sentence]), env.step(sentence)[-1]["action"]
    (False, 'invalid')
    """

    # Gymnasium declares it with the wrapper's own types.
    env: gym.Env[Any, Any]

    def __init__(self, env: gym.Env[Any, Any], menu: Menu = DEFAULT_MENU) -> None:
        RecordConstructorArgs.__init__(self, menu=menu)
        super().__init__(env)
        self.menu = require_menu(menu)
        self.observation_space = menu.observation_space()
        self.action_space = menu.action_space()
        self._offer: Offer | None = None

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        _, info = self.env.reset(seed=seed, options=options)
        return self._observe(info), info

    def step(self, action: _Number) -> tuple[Observation, SupportsFloat, bool, bool, Info]:
        _, reward, terminated, truncated, info = self.env.step(self._current().action(action))
        return self._observe(info), reward, terminated, truncated, info

    def action_masks(self) -> Mask:
        """True for each choice that is open. sb3-contrib looks for a method of this name."""
        return self._current().mask

    def _observe(self, info: Info) -> Observation:
        self._offer = self.menu.offer(info["state"])
        return self._offer.observation

    def _current(self) -> Offer:
        if self._offer is None:
            raise ResetNeeded("There is no episode yet. Call reset first.")
        return self._offer


def make_menu_env(
    text_id: str, menu: Menu = DEFAULT_MENU, render_mode: str | None = None, **arguments: Any
) -> MenuWrapper:
    """The entry point of the `ConvSearchMenu-…` ids."""
    # Stable-Baselines3 asks every environment for images, which is not worth a warning.
    mode = None if render_mode == "rgb_array" else render_mode
    return MenuWrapper(gym.make(text_id, render_mode=mode, **arguments), menu)
