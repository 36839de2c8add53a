"""Wrappers whose observations hold all that a language model needs, not only what is new."""

from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from convsearch_env.actions import Action
from convsearch_env.env import Info
from convsearch_env.errors import require_integer
from convsearch_env.prompts import MAX_OBSERVATION_CHARACTERS, Message, messages, shown_action
from convsearch_env.spaces import ChatSpace, UnicodeText

_Act = Action | str
_GAP = "\n\n"


class TranscriptObservation(gym.Wrapper[str, _Act, str, _Act], RecordConstructorArgs):
    """Observes the instructions and the whole episode so far, as one text.

    Past `max_length` characters, the oldest text after the instructions is dropped.

    >>> env = TranscriptObservation(gym.make("ConvSearch-Synthetic-v0", split="dev"))
    >>> first, _ = env.reset(seed=0)
    >>> env.step("<search>river</search>")[0].startswith(first + "\\n\\n<search>river</search>")
    True
    """

    def __init__(
        self, env: gym.Env[str, _Act], max_length: int = MAX_OBSERVATION_CHARACTERS
    ) -> None:
        RecordConstructorArgs.__init__(self, max_length=max_length)
        super().__init__(env)
        instructions = env.get_wrapper_attr("driver").rules.instructions
        self._head = instructions + _GAP if instructions else ""
        self._max_length = require_integer("max_length", max_length, len(self._head) + 1)
        self._text = self._head
        self.observation_space = UnicodeText(self._max_length)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[str, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._text = self._head
        return self._extend(observation), info

    def step(self, action: _Act) -> tuple[str, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        state = info["state"] if info["result"] is None else info["result"].state
        news = _GAP.join(["", shown_action(state.steps[-1], state), observation])
        return self._extend(news), reward, terminated, truncated, info

    def _extend(self, news: str) -> str:
        if (excess := len(self._text) + len(news) - self._max_length) <= 0:
            self._text += news
        else:
            kept = self._text[len(self._head) + excess :]
            self._text = "".join([self._head, kept, news[len(self._head) - self._max_length :]])
        return self._text


class ChatObservation(gym.Wrapper[list[Message], _Act, str, _Act], RecordConstructorArgs):
    """Observes `messages(state)`: the current turn as chat messages. It takes the same options.

    >>> env = ChatObservation(gym.make("ConvSearch-Synthetic-v0", split="dev"))
    >>> [message["role"] for message in env.reset(seed=0)[0]]
    ['system', 'user']
    """

    def __init__(
        self,
        env: gym.Env[str, _Act],
        max_history: int | None = None,
        passage_characters: int | None = None,
    ) -> None:
        self._options: dict[str, Any] = {
            "max_history": max_history,
            "passage_characters": passage_characters,
        }
        RecordConstructorArgs.__init__(self, **self._options)
        super().__init__(env)  # type: ignore[arg-type]
        self.observation_space = ChatSpace()

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[list[Message], Info]:
        _, info = self.env.reset(seed=seed, options=options)
        return messages(info["state"], **self._options), info

    def step(self, action: _Act) -> tuple[list[Message], SupportsFloat, bool, bool, Info]:
        _, reward, terminated, truncated, info = self.env.step(action)
        return messages(info["state"], **self._options), reward, terminated, truncated, info
