"""A state as the compact policy reads it, and the sentence most likely to answer."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from convsearch_agents.compact import lexicon, replies
from convsearch_agents.compact.dialogue import Dialogue, dialogue_of
from convsearch_agents.compact.matching import (
    NAME_SAID,
    PASSAGE_FEATURES,
    QUALIFIER_SAID,
    SENTENCE_FEATURES,
)
from convsearch_agents.compact.words import Floats
from convsearch_env import State

_FIRST_SENTENCE = len(replies.OTHER_MOVES)
_PASSAGE = SENTENCE_FEATURES - PASSAGE_FEATURES
# Columns of a move's features: a sentence that has the words asked about, from a passage that is
# about something named in the conversation, and ranks high.
_FIT = {1: 1.0, _PASSAGE + NAME_SAID: 0.5, _PASSAGE + QUALIFIER_SAID: 0.2, SENTENCE_FEATURES: 0.2}


class Reading(NamedTuple):
    """What the default features and choices are made from.

    Attributes:
        sentence: The last retrieval's sentence that fits the question best, if it has any.
        features: Of that sentence, its passage, the retrieval and the conversation.
        best_features: The highest value of each of a sentence's features in the retrieval.
    """

    dialogue: Dialogue
    sentence: replies.Sentence | None
    features: Floats
    best_features: Floats


@cache
def _flat_lexicon() -> lexicon.Lexicon:
    """Every word is as rare as any other, so that nothing depends on a corpus or a split."""
    table = np.zeros((lexicon.SLOTS, lexicon.COMMON + 1), np.float32)
    table[:, lexicon.RARITY] = 0.5
    return lexicon.Lexicon(table)


def dialogue_in(state: State) -> Dialogue:
    return dialogue_of(_flat_lexicon(), state)


# The features and several choices ask about the same state, one after the other.
@lru_cache(maxsize=1)
def reading_of(state: State) -> Reading:
    dialogue = dialogue_in(state)
    rows = replies.move_menu(dialogue, state).features
    row, sentence = 0, None
    if len(rows) > _FIRST_SENTENCE:
        fit = rows[_FIRST_SENTENCE:, list(_FIT)] @ list(_FIT.values())
        row = _FIRST_SENTENCE + int(fit.argmax())
        sentence = replies.sentence_at(dialogue, state, row)
    features = np.delete(rows[row], replies.MOVE_MARKS)
    return Reading(dialogue, sentence, features, rows[0, :SENTENCE_FEATURES])
