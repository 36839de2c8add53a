"""The ids that `gym.make` knows."""

from typing import Any

import gymnasium as gym

from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.errors import not_one_of

DEFAULT_ENV_ID = "ConvSearch-Synthetic-v0"
_ENTRY_POINT = "convsearch_env.env:ConvSearchEnv"


def register_environments() -> None:
    for name in BENCHMARKS:
        gym.register(
            f"ConvSearch-{name}-v0",
            entry_point=_ENTRY_POINT,
            vector_entry_point="convsearch_env.vector:ConvSearchVectorEnv",
            kwargs={"benchmark": name},
            # The environment checks the order of calls itself, so no wrapper need slow it down.
            order_enforce=False,
            disable_env_checker=True,
        )


def env_ids() -> list[str]:
    """Our ids, and those under which users have registered the environment."""
    return [name for name, spec in gym.registry.items() if spec.entry_point == _ENTRY_POINT]


def registered_arguments(env_id: str) -> dict[str, Any]:
    """The arguments that come with an id, for a driver, which does not render."""
    name = str(env_id).removeprefix("convsearch_env:")
    if name not in env_ids():
        raise not_one_of("environment", env_id, env_ids())
    return {key: value for key, value in gym.spec(name).kwargs.items() if key != "render_mode"}
