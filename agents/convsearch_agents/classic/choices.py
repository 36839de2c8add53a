"""The default menu: ways to form a query, to answer from the hits, to clarify and to decline."""

from functools import lru_cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from convsearch_agents.baselines import HistoryAgent, LastExchangeAgent, QuestionAgent
from convsearch_agents.classic.menu import Choice, Menu
from convsearch_agents.classic.reading import dialogue_in, reading_of
from convsearch_agents.compact.replies import clarifying_question
from convsearch_agents.compact.words import CAPITAL, FIRST, NUMBER, STOP, Words, words_of
from convsearch_agents.sentences import sentences
from convsearch_env import State
from convsearch_env.records import APOLOGY, UNANSWERABLE, get_article_title


def completed_question(state: State) -> str | None:
    """For a question such as "And Bergen?", adds what was last asked, without its names."""
    dialogue = dialogue_in(state)
    if dialogue.focus is dialogue.question:
        return None
    return f"{state.question} {_words_where(dialogue.focus, ~_is_name(dialogue.focus))}"


def with_asked_names(state: State) -> str | None:
    names = (_names(exchange.question) for exchange in reversed(state.history))
    return _question_about(state, next(filter(None, names), ""))


def with_told_names(state: State) -> str | None:
    reply = state.history[-1].response if state.history else ""
    if reply in (APOLOGY, UNANSWERABLE):
        return None
    # A reply is often a bare name, so its first word counts too.
    return _question_about(state, _names(reply, first_word_too=True))


def with_top_title(state: State) -> str | None:
    hits = state.searches[-1].hits if state.searches else ()
    return _question_about(state, get_article_title(hits[0])) if hits else None


def fitting_sentence(state: State) -> str | None:
    if (sentence := reading_of(state).sentence) is None:
        return None
    return sentence.evidence.words.span(sentence.words.start, sentence.words.stop - 1)


def lead_sentence(state: State) -> str | None:
    hits = state.searches[-1].hits if state.searches else ()
    return next(iter(sentences(hits[0].text)), None) if hits else None


def new_name(state: State) -> str | None:
    return _first_new_run(state, CAPITAL)


def new_number(state: State) -> str | None:
    return _first_new_run(state, NUMBER)


def which_one(state: State) -> str:
    return clarifying_question(dialogue_in(state), state)


def _question_about(state: State, topic: str) -> str | None:
    return f"{state.question} {topic}" if topic else None


def _is_name(words: Words, first_word_too: bool = False) -> NDArray[np.bool_]:
    shape = words.shape
    is_name: NDArray[np.bool_] = shape[:, CAPITAL] & ~shape[:, STOP]
    return is_name if first_word_too else is_name & ~shape[:, FIRST]


@lru_cache(maxsize=24_000)
def _names(text: str, first_word_too: bool = False) -> str:
    words = words_of(text)
    return _words_where(words, _is_name(words, first_word_too))


def _words_where(words: Words, wanted: NDArray[np.bool_]) -> str:
    return " ".join(words.span(place, place) for place in np.flatnonzero(wanted).tolist())


def _first_new_run(state: State, shape: int) -> str | None:
    """The fitting sentence's first run of words of this shape that the conversation lacks."""
    reading = reading_of(state)
    if reading.sentence is None:
        return None
    words, span = reading.sentence.evidence.words, reading.sentence.words
    wanted = words.shape[:, shape] & ~words.shape[:, STOP]
    wanted &= ~words.among(reading.dialogue.said_keys)
    for is_wanted, run in groupby(range(span.start, span.stop), wanted.__getitem__):
        first, *others = run
        # A capital alone at a sentence's start is seldom a name.
        if is_wanted and (others or shape != CAPITAL or first > span.start):
            return words.span(first, first + len(others))
    return None


DEFAULT_MENU = Menu(
    [
        Choice("question", "search", QuestionAgent().query),
        Choice("last-exchange", "search", LastExchangeAgent().query),
        Choice("history", "search", HistoryAgent().query),
        Choice("completed", "search", completed_question),
        Choice("asked-names", "search", with_asked_names),
        Choice("told-names", "search", with_told_names),
        Choice("top-title", "search", with_top_title),
        Choice("sentence", "answer", fitting_sentence),
        Choice("lead", "answer", lead_sentence),
        Choice("name", "answer", new_name),
        Choice("number", "answer", new_number),
        Choice("clarify", "clarify", which_one),
        Choice("noanswer", "noanswer"),
    ]
)
