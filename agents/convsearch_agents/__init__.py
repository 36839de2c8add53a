"""Agents for convsearch-env. The baselines need no torch.

Importing this package registers the `ConvSearchMenu-…` ids.
"""

from convsearch_agents.baselines import (
    HistoryAgent,
    LastExchangeAgent,
    QuestionAgent,
    RandomAgent,
    SearchOnceAgent,
    StopwordsAgent,
    WordSaladAgent,
)
from convsearch_agents.gold import GoldRewriteAgent, OracleAgent
from convsearch_agents.registration import register_menu_environments

__all__ = [
    "GoldRewriteAgent",
    "HistoryAgent",
    "LastExchangeAgent",
    "OracleAgent",
    "QuestionAgent",
    "RandomAgent",
    "SearchOnceAgent",
    "StopwordsAgent",
    "WordSaladAgent",
]

register_menu_environments()
