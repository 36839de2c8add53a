"""The native `gym.make_vec`: many episodes, and one retriever call per step."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import logger
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from convsearch_env.actions import Action
from convsearch_env.driver import check_action_count
from convsearch_env.env import ConvSearchEnv, Info
from convsearch_env.errors import OptionError, require_integer

Flags = NDArray[np.bool_]


class ConvSearchVectorEnv(VectorEnv[tuple[str, ...], Sequence[Action | str], NDArray[Any]]):
    """Gives the same results as `SyncVectorEnv`, and resets an episode on the step after its end.

    The action that is sent on such a step is ignored.
    """

    metadata = {**ConvSearchEnv.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self, num_envs: int = 1, *, max_episode_steps: int | None = None, **arguments: Any
    ) -> None:
        self.num_envs = require_integer("num_envs", num_envs, 1)
        if max_episode_steps is not None:
            require_integer("max_episode_steps", max_episode_steps, 1)
        self._max_steps = max_episode_steps
        env = ConvSearchEnv(**arguments)
        self.envs = [copy.copy(env) for _ in range(self.num_envs)]
        self.driver, self.episode_ids = env.driver, env.episode_ids
        self.render_mode = env.render_mode
        # `gym.make` gives this warning itself, but `gym.make_vec` does not.
        if self.render_mode not in (None, *(modes := env.metadata["render_modes"])):
            logger.warn("render_mode=%r renders nothing. Choose from: %s.", self.render_mode, modes)
        self.single_observation_space = env.observation_space
        self.single_action_space = env.action_space
        self.observation_space = batch_space(env.observation_space, self.num_envs)
        self.action_space = batch_space(env.action_space, self.num_envs)
        self._observations = [""] * self.num_envs
        self._steps = np.zeros(self.num_envs, np.int64)
        self._ended = np.zeros(self.num_envs, np.bool_)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[tuple[str, ...], Info]:
        """Starts new episodes.

        Args:
            seed: One per environment, or a number that counts up from the first.
            options: `episode_id` is one id for all or a list with one each, and `reset_mask`
                says which environments to reset.
        """
        options = dict(options or {})
        if isinstance(seed, int | np.integer):
            seed = range(seed, seed + self.num_envs)
        seeds = self._one_each("seed", seed)
        episode_ids = self._one_each("episode_id", options.pop("episode_id", None))
        mask = np.array(self._one_each("reset_mask", options.pop("reset_mask", True)), np.bool_)
        infos = []
        for index in np.flatnonzero(mask).tolist():
            self._observations[index], info = self.envs[index].reset(
                seed=seeds[index], options={**options, "episode_id": episode_ids[index]}
            )
            self._steps[index], self._ended[index] = 0, False
            infos.append(info)
        return tuple(self._observations), _batched(infos, mask) if infos else {}

    def _one_each(self, name: str, value: Any) -> Sequence[Any]:
        if isinstance(value, str) or not hasattr(value, "__len__"):
            return [value] * self.num_envs
        if len(value) != self.num_envs:
            raise OptionError(f"{name} must have {self.num_envs} items, not {len(value)}.")
        return list(value)

    def step(
        self, actions: Sequence[Action | str]
    ) -> tuple[tuple[str, ...], NDArray[np.float64], Flags, Flags, Info]:
        check_action_count(actions, self.num_envs)
        live = np.flatnonzero(~self._ended).tolist()
        episodes = [self.envs[index].episode for index in live]
        steps = iter(self.driver.step(episodes, [actions[index] for index in live]))
        rows = [
            _restart(env) if ended else env.accept(next(steps))
            for env, ended in zip(self.envs, self._ended.tolist(), strict=True)
        ]
        observations, rewards, terminations, _, infos = zip(*rows, strict=True)
        self._observations = list(observations)
        self._steps = np.where(self._ended, 0, self._steps + 1)
        terminated, truncated = np.array(terminations), self._steps >= (self._max_steps or np.inf)
        self._ended = terminated | truncated
        return (
            observations,
            np.array(rewards),
            terminated,
            truncated,
            _batched(infos, np.ones_like(terminated)),
        )

    def render(self) -> tuple[Any, ...]:
        return tuple(env.render() for env in self.envs)


def _restart(env: ConvSearchEnv) -> tuple[str, float, bool, bool, Info]:
    observation, info = env.reset()
    return observation, 0.0, False, False, info


def _batched(infos: Sequence[Info], mask: Flags) -> Info:
    """What `VectorEnv._add_info` builds, a key at a time, which is many times faster."""
    batch: Info = {}
    for key, first in infos[0].items():
        values = [info[key] for info in infos]
        if isinstance(first, dict):
            batch[key] = _batched(values, mask)
        else:
            batch[key] = np.full(len(mask), 0.0 if type(first) is float else None)
            batch[key][mask] = np.fromiter(values, batch[key].dtype, len(values))
        batch[f"_{key}"] = mask.copy()
    return batch
