"""A Gymnasium environment to train and benchmark conversational search agents.

Importing this package registers the `ConvSearch-…` ids.
"""

from convsearch_env.actions import Action, ActionKind
from convsearch_env.driver import Driver
from convsearch_env.env import ConvSearchEnv
from convsearch_env.errors import (
    ConvSearchError,
    DataError,
    MissingDataError,
    OptionError,
    RetrieverError,
)
from convsearch_env.evaluation import Agent, Evaluation, evaluate
from convsearch_env.model_calls import FallbackError
from convsearch_env.prompts import messages
from convsearch_env.records import Exchange, Hit, Passage, Turn
from convsearch_env.registration import register_environments
from convsearch_env.rewards import Reward, Term
from convsearch_env.state import Search, State, Step, TurnResult
from convsearch_env.terms import InformationGain, Transition
from convsearch_env.users import ClarifyingQuestion, User
from convsearch_env.vector import ConvSearchVectorEnv
from convsearch_env.wrappers import ChatObservation, TranscriptObservation

__all__ = [
    "Action",
    "ActionKind",
    "Agent",
    "ChatObservation",
    "ClarifyingQuestion",
    "ConvSearchEnv",
    "ConvSearchError",
    "ConvSearchVectorEnv",
    "DataError",
    "Driver",
    "Evaluation",
    "Exchange",
    "FallbackError",
    "Hit",
    "InformationGain",
    "MissingDataError",
    "OptionError",
    "Passage",
    "RetrieverError",
    "Reward",
    "Search",
    "State",
    "Step",
    "Term",
    "TranscriptObservation",
    "Transition",
    "Turn",
    "TurnResult",
    "User",
    "evaluate",
    "messages",
]

register_environments()
