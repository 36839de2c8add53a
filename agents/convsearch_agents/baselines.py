"""Agents that need no model and no training."""

import random
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence

from convsearch_agents.sentences import best_sentence
from convsearch_env import Action, Exchange, State
from convsearch_env.records import get_article_title
from convsearch_env.text import ARTICLES, tokens

COMMON_WORDS = "of and in to is was it for on as by with"
_RANDOM_WORDS = 8
_SALAD_WORD_COUNT = 12
_QUESTION_WEIGHT = 2.0
_QUESTION_WORDS = frozenset(
    {"how", "what", "when", "where", "which", "who", "whom", "whose", "why"}
)


class RandomAgent:
    """Takes any kind of action, with words drawn from what it has seen.

    A draw depends only on the seed, the turn and the step, and so not on the batch size.
    """

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def act(self, states: Sequence[State]) -> list[Action]:
        return [self._action(state) for state in states]

    def _action(self, state: State) -> Action:
        draw = random.Random(f"{self._seed} {state.turn_id} {len(state.steps)}")
        passages = [hit.text for search in state.searches[-1:] for hit in search.hits]
        seen = " ".join([_with_history(state.history[-1:], state.question), *passages]).split()
        words = draw.choices(seen or ["?"], k=draw.randint(1, _RANDOM_WORDS))
        return Action(draw.choice(state.actions), " ".join(words))


class StopwordsAgent:
    """Answers with the question and common words, without a search."""

    def act(self, states: Sequence[State]) -> list[Action]:
        return [Action.answer(f"{state.question} {COMMON_WORDS}") for state in states]


class WordSaladAgent:
    """Makes three fixed searches, and answers with the most frequent words of their hits.

    It understands nothing, so its F1 and return are the floor for any claim about them.
    """

    def act(self, states: Sequence[State]) -> list[Action]:
        return [self._choose_action(state) for state in states]

    def _choose_action(self, state: State) -> Action:
        question = state.question
        last_reply = [exchange.response for exchange in state.history[-1:]]
        queries = (
            " ".join([*last_reply, question, question]),
            _with_history(state.history, question),
            question,
        )
        if len(state.steps) < len(queries) and can_search(state):
            return Action.search(queries[len(state.steps)])
        return Action.answer(" ".join(_select_frequent_words(state)) or question)


def _select_frequent_words(state: State) -> list[str]:
    question_words = set(tokens(state.question)) - _QUESTION_WORDS
    weights = defaultdict(float, dict.fromkeys(question_words, _QUESTION_WEIGHT))
    for search in state.searches:
        for rank, hit in enumerate(search.hits, 1):
            for word in set(tokens(f"{get_article_title(hit)} {hit.text}")):
                weights[word] += 1 / rank
    # Rounded, so that the order of a sum cannot break a tie.
    ranked = sorted((-round(weights[word], 9), word) for word in weights.keys() - ARTICLES)
    return [word for _, word in ranked[:_SALAD_WORD_COUNT]]


class SearchOnceAgent(ABC):
    """Searches once with `query(state)`, and answers with the sentence that best matches it.

    Subclass it to benchmark a query rewriter.
    """

    @abstractmethod
    def query(self, state: State) -> str: ...

    def act(self, states: Sequence[State]) -> list[Action]:
        return [self._action(state) for state in states]

    def _action(self, state: State) -> Action:
        if not state.steps and can_search(state):
            return Action.search(self.query(state))
        if state.searches and (sentence := best_sentence(state.searches[-1])):
            return Action.answer(sentence)
        return Action.noanswer() if "noanswer" in state.actions else Action.answer(state.question)


class QuestionAgent(SearchOnceAgent):
    """Searches with the question as it was asked."""

    def query(self, state: State) -> str:
        return state.question


class LastExchangeAgent(SearchOnceAgent):
    """Searches with the last question, its reply and the question."""

    def query(self, state: State) -> str:
        return _with_history(state.history[-1:], state.question)


class HistoryAgent(SearchOnceAgent):
    """Searches with the whole conversation."""

    def query(self, state: State) -> str:
        return _with_history(state.history, state.question)


def can_search(state: State) -> bool:
    return "search" in state.actions and state.searches_left > 0


def _with_history(history: Sequence[Exchange], question: str) -> str:
    return " ".join([*(f"{each.question} {each.response}" for each in history), question])
