"""A list of choices, and what it makes of a state: an observation, a mask and the actions."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from convsearch_agents.classic.features import state_features
from convsearch_env import Action, ActionKind, OptionError, State
from convsearch_env.actions import KINDS
from convsearch_env.errors import not_one_of

Observation = NDArray[np.float32]
Mask = NDArray[np.bool_]

FEATURE_LIMIT = 5.0
# It has no tag, so the rules take it for what it is: an invalid step.
MASKED_ACTION = "(a masked choice)"
_FEATURES_PER_CHOICE = 3
_SAMPLE_STATE = State("sample", "sample:1", (), "What is it?", tuple(KINDS), "", 1, 4)


class Choice(Struct, frozen=True):
    """A way to act.

    Attributes:
        kind: The name of a built-in kind of action, such as "search", or your own `ActionKind`.
        write: Gives the action's text, or nothing where the choice does not apply. A kind that
            has no text needs none.
    """

    name: str
    kind: str | ActionKind
    write: Callable[[State], str | None] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kind, ActionKind) and self.kind not in KINDS:
            raise not_one_of("kind of action", self.kind, [*KINDS, "an ActionKind"])
        needs_text = self.action_kind.argument is not None
        if (needs_text or self.write is not None) and not callable(self.write):
            raise OptionError(f"The choice {self.name!r} needs write=, a function of the state.")

    @property
    def action_kind(self) -> ActionKind:
        return KINDS[self.kind] if isinstance(self.kind, str) else self.kind

    def action(self, state: State) -> Action | None:
        """None where the choice is masked."""
        kind = self.action_kind
        if kind.name not in state.actions or kind.why_unavailable(state):
            return None
        if self.write is None:
            return Action(kind.name)
        text = self.write(state)
        if not isinstance(text, str | None):
            raise OptionError(
                f"The choice {self.name!r} wrote {type(text).__name__}. Return text or None."
            )
        return Action(kind.name, text.strip()) if text and text.strip() else None


class Offer(NamedTuple):
    """A menu in one state. A masked choice has no action."""

    observation: Observation
    actions: tuple[Action | None, ...]

    @property
    def mask(self) -> Mask:
        return np.array([action is not None for action in self.actions])

    def action(self, number: Any) -> Action | str:
        """What to send to the environment for the choice with this number."""
        chosen = np.asarray(number)
        if chosen.shape or chosen.dtype.kind not in "iu" or not 0 <= chosen < len(self.actions):
            raise OptionError(
                f"A choice is a whole number from 0 to {len(self.actions) - 1}, not {number!r}."
            )
        return self.actions[int(chosen)] or MASKED_ACTION


class Menu:
    """The choices that action numbers stand for, and the features that describe a state.

    An observation is `features(state)`, and then for each choice whether it is open, whether this
    turn has taken its action, and the length of its text.

    >>> menu = Menu([Choice("give-up", "noanswer")], features=lambda state: [state.steps_left])
    >>> menu.offer(_SAMPLE_STATE).observation.tolist()
    [4.0, 1.0, 0.0, 0.0]
    """

    def __init__(
        self, choices: Sequence[Choice], features: Callable[[State], ArrayLike] = state_features
    ) -> None:
        self.choices, self.features = tuple(choices), features
        if not self.choices or not all(isinstance(each, Choice) for each in self.choices):
            raise OptionError(f"A menu needs one or more of Choice, not {choices!r}.")
        self.names = tuple(choice.name for choice in self.choices)
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise OptionError(f"The menu has two choices named {twice[0]!r}. Rename one.")
        self._feature_count: int | None = None

    def __getitem__(self, name: str) -> Choice:
        if name not in self.names:
            raise not_one_of("choice", name, self.names)
        return self.choices[self.names.index(name)]

    def __deepcopy__(self, memo: dict[int, Any]) -> Menu:
        # Gymnasium copies an environment's arguments, and wants the copies to equal them.
        return self

    def observation_space(self) -> Box[np.float32]:
        size = len(self.offer(_SAMPLE_STATE).observation)
        return Box(-FEATURE_LIMIT, FEATURE_LIMIT, (size,), np.float32)

    def action_space(self) -> Discrete[np.int64]:
        space: Discrete[np.int64] = Discrete(len(self.choices))
        # Stable-Baselines3 saves a space's attributes as JSON, so a model records its menu.
        features = getattr(self.features, "__name__", type(self.features).__name__)
        vars(space)["menu"] = f"{', '.join(self.names)} (features: {features})"
        return space

    def offer(self, state: State) -> Offer:
        actions = tuple(choice.action(state) for choice in self.choices)
        described = np.zeros((len(actions), _FEATURES_PER_CHOICE), np.float32)
        for row, action in enumerate(actions):
            if action is not None:
                described[row] = True, was_taken(action, state), len(action.text.split())
        described[:, -1] = np.log1p(described[:, -1]) / 3
        observation = np.concatenate([self._checked_features(state), described.ravel()])
        return Offer(observation.clip(-FEATURE_LIMIT, FEATURE_LIMIT), actions)

    def _checked_features(self, state: State) -> Observation:
        features = np.asarray(self.features(state), np.float32).ravel()
        if self._feature_count is None:
            self._feature_count = len(features)
        if len(features) != self._feature_count or np.isnan(features).any():
            raise OptionError(
                f"The menu's features must be {self._feature_count} numbers in every state, and "
                f"none NaN. In turn {state.turn_id} they are {features}."
            )
        return features


def require_menu(menu: object) -> Menu:
    if not isinstance(menu, Menu):
        raise OptionError(f"menu must be a Menu, not {type(menu).__name__}. Write Menu(choices).")
    return menu


def was_taken(action: Action, state: State) -> bool:
    return any(step.kind == action.kind and step.text == action.text for step in state.steps)
