"""The environment as numbers in and a number out, for classic RL. It needs no torch."""

from convsearch_agents.classic.agents import FixedAgent, MenuAgent
from convsearch_agents.classic.choices import DEFAULT_MENU
from convsearch_agents.classic.menu import Choice, Menu
from convsearch_agents.classic.wrapper import MenuWrapper

__all__ = ["DEFAULT_MENU", "Choice", "FixedAgent", "Menu", "MenuAgent", "MenuWrapper"]
