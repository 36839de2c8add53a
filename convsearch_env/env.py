"""The Gymnasium environment, which plays one episode at a time."""

from typing import Any

import gymnasium as gym
from gymnasium.error import ResetNeeded

from convsearch_env import prompts, rendering
from convsearch_env.actions import Action
from convsearch_env.driver import Driver
from convsearch_env.errors import not_one_of
from convsearch_env.options import Options
from convsearch_env.rules import Episode, StepResult
from convsearch_env.spaces import ActionSpace, UnicodeText

Info = dict[str, Any]


class ConvSearchEnv(gym.Env[str, Action | str]):
    """Conversational search: on each turn, search, then answer, clarify or decline.

    Actions are text with a `<search>`, `<answer>`, `<clarify>` or `<noanswer>` element, or an
    `Action`. An invalid one uses up a step and never raises. Observations are the text that is
    new. Over a turn the rewards sum to outcome + 0.5 × (IG + MIA). The episode terminates when its
    last turn ends. `info` always has `state`, `action`, `rewards` and `result`.

    >>> env = gym.make("ConvSearch-Synthetic-v0", split="dev", episode="turn")
    >>> observation, info = env.reset(seed=0)
    >>> observation, reward, *_ = env.step(Action.search(info["state"].question))
    >>> observation.startswith("<information>")
    True

    The arguments are `render_mode` and the fields of `Options`.
    """

    metadata = {"render_modes": ["ansi", "human"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, *, render_mode: str | None = None, **arguments: Any) -> None:
        self.driver = Driver(Options.of(arguments))
        self.render_mode = render_mode
        self.observation_space = UnicodeText(prompts.MAX_OBSERVATION_CHARACTERS)
        self.action_space = ActionSpace(self.driver.rules.kinds.values())
        self._episode: Episode | None = None
        self._rendered: list[str] = []

    @property
    def episode_ids(self) -> tuple[str, ...]:
        """What the option `episode_id` of `reset` can pick."""
        return self.driver.episode_ids

    @property
    def episode(self) -> Episode:
        """Where the current episode stands, gold labels included."""
        if self._episode is None:
            raise ResetNeeded("There is no episode yet. Call reset first.")
        return self._episode

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[str, Info]:
        """Starts the episode `options["episode_id"]`, or else one drawn from `np_random`."""
        super().reset(seed=seed)
        for name in options or ():
            if name != "episode_id":
                raise not_one_of("reset option", name, ["episode_id"])
        episode_id = options.get("episode_id") if options else None
        if episode_id is None:
            episode_id = self.episode_ids[self.np_random.integers(len(self.episode_ids))]
        self._episode = self.driver.start(episode_id)
        state = self._episode.state
        observation = prompts.opening(state.history, state.question)
        if self.render_mode:
            self._rendered = []
            self._show(rendering.start(state, observation))
        rewards = self.driver.rules.reward.zeros()
        return observation, {"state": state, "action": "", "rewards": rewards, "result": None}

    def step(self, action: Action | str) -> tuple[str, float, bool, bool, Info]:
        """Gives the observation, the reward, `terminated`, `truncated` and `info`."""
        return self.accept(self.driver.step((self.episode,), (action,))[0])

    def accept(self, step: StepResult) -> tuple[str, float, bool, bool, Info]:
        """Moves on by a step that the driver took, alone or in a batch."""
        self._episode = episode = step.episode
        if self.render_mode:
            self._show(rendering.step(step))
        info = {
            "state": episode.state,
            "action": step.action,
            "rewards": step.rewards,
            "result": step.result,
        }
        return step.observation, step.reward, episode.over, False, info

    def render(self) -> str | None:
        """The episode so far in "ansi" mode. In "human" mode each step prints itself."""
        return "\n\n".join(self._rendered) if self.render_mode == "ansi" else None

    def _show(self, text: str) -> None:
        if self.render_mode == "human":
            print(text, end="\n\n")
        else:
            self._rendered.append(text)
