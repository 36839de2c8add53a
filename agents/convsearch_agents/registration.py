"""The ids of the environments with a menu, one for each benchmark."""

import gymnasium as gym

from convsearch_env.data.catalog import BENCHMARKS


def register_menu_environments() -> None:
    for name in BENCHMARKS:
        gym.register(
            f"ConvSearchMenu-{name}-v0",
            # By name, since importing it is slow.
            entry_point="convsearch_agents.classic.wrapper:make_menu_env",
            kwargs={"text_id": f"ConvSearch-{name}-v0"},
            order_enforce=False,
            disable_env_checker=True,
        )
