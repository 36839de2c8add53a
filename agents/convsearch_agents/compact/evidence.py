"""How a retrieved passage, and each of its sentences, relates to the conversation."""

import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from convsearch_agents.compact import matching
from convsearch_agents.compact.dialogue import HE, SHE, Dialogue
from convsearch_agents.compact.words import STOP, Floats, Ints, Words, keys_of, words_of
from convsearch_env import Hit
from convsearch_env.records import get_article_title

_TITLE_WORDS = 8


class Title:
    """An article's title.

    Attributes:
        name, qualifier: Its two parts, such as "Mercury" and "planet".
        terms: The spelling of each word but the stop words, by its key.
        keys, in_name: Those keys, and whether each is of the name.
    """

    def __init__(self, article: str) -> None:
        self.article = article
        self.name, _, qualifier = article.partition(" (")
        self.qualifier = qualifier.removesuffix(")")
        words, name_keys = Words(article, _TITLE_WORDS), keys_of(self.name)
        self.terms = {
            key: words.span(place, place)
            for place, key in enumerate(words.keys.tolist())
            if not words.shape[place, STOP]
        }
        self.keys = np.array(list(self.terms), np.int64)
        self.in_name = np.array([key in name_keys for key in self.terms], np.bool_)


class Evidence:
    """A passage as seen from one turn. It knows neither the passage's id nor its section's name."""

    def __init__(self, dialogue: Dialogue, article: str, text: str) -> None:
        self.dialogue, self.title, self.words = dialogue, _title(article), words_of(text)
        self.features, self._word_rows = matching.passage_features(
            self.title.keys,
            self.title.in_name,
            self.words.keys,
            dialogue.sorted_keys,
            dialogue.sorted_rows,
            dialogue.features,
            dialogue.parts,
            dialogue.lexicon.table,
        )
        asked, held = dialogue.question.key_set, self.words.key_set
        self.features[matching.SAME_PRONOUN] = not (
            (HE.isdisjoint(asked) or HE.isdisjoint(held))
            and (SHE.isdisjoint(asked) or SHE.isdisjoint(held))
        )

    @property
    def qualifier_was_said(self) -> bool:
        return bool(self.features[matching.QUALIFIER_SAID])

    @cached_property
    def reading(self) -> Reading:
        words, dialogue = self.words, self.dialogue
        return Reading(
            *matching.sentence_features(
                words.keys,
                words.shape,
                words.sentence_starts,
                self._word_rows,
                self.title.keys,
                self.features,
                dialogue.features,
                dialogue.cues,
                dialogue.lexicon.table,
            )
        )


class Reading(NamedTuple):
    """The features of a passage's words and sentences.

    Attributes:
        usual_keys: Each word's key if it is common, and else a small number for its shape.
        pair_ids, pair_rows: Each pair of a cue and a common word, and that word's sentence.
    """

    words: Floats
    usual_keys: Ints
    sentences: Floats
    pair_ids: Ints
    pair_rows: Ints


def scores_of(hits: Sequence[Hit]) -> list[float]:
    """Scores above 0, as BM25's are. Ranks stand in for others, whose ratios have no bound."""
    scores = [hit.score for hit in hits]
    if all(0 < score <= scores[0] < math.inf for score in scores):
        return scores
    return [1 / rank for rank in range(1, len(hits) + 1)]


def evidence_of(dialogue: Dialogue, hit: Hit) -> Evidence:
    return _evidence(dialogue, get_article_title(hit), hit.text)


_title = lru_cache(maxsize=30_000)(Title)
_evidence = lru_cache(maxsize=8000)(Evidence)
