"""The default description of a state. It reads no passage's id and no section's name."""

import numpy as np

from convsearch_agents.classic.reading import reading_of
from convsearch_agents.compact.words import Floats
from convsearch_env import State
from convsearch_env.actions import INVALID


def state_features(state: State) -> Floats:
    reading = reading_of(state)
    progress = [
        state.searches_left / 3,
        state.steps_left / 6,
        state.steps_left == 1,
        bool(state.steps) and state.steps[-1].kind == INVALID,
    ]
    return np.concatenate([progress, reading.features, reading.best_features], dtype=np.float32)
