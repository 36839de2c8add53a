"""Statistics of words, counted from the corpus and the training questions. No label enters them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from convsearch_agents.compact.words import WORD, Floats, Ints, key_of, keys_of
from convsearch_env import Driver, Hit, Passage
from convsearch_env.records import get_article_title
from convsearch_env.retrieval.base import retrieve

# The columns of the table: IDF, the share of uses with a capital, how often the word is in a
# title, how usual it is in conversations, and whether it is usual enough in questions (a cue) or in
# passages (common) to have weights of its own.
RARITY, CAPITALISED, IN_TITLES, USUAL, CUE, COMMON = range(6)
SLOTS = 2**19
_SAMPLED_PASSAGES = 12_000
_CUE_TURNS = 50
_COMMON_SHARE = 0.004
# With fewer, the count would tell the training conversations' own topics from new ones.
_USUAL_CONVERSATIONS = 4


class Lexicon:
    """A row of statistics per word, found by the word's key."""

    def __init__(self, table: Floats) -> None:
        self.table = table

    def __getitem__(self, keys: Ints) -> Floats:
        return self.table[keys % SLOTS]

    @classmethod
    def count(cls, drivers: Sequence[Driver]) -> Lexicon:
        conversations = [each for driver in drivers for each in driver.data.conversations]
        passages = [passage for driver in drivers for passage in _sample(driver)]
        forms: Counter[str] = Counter()
        for passage in passages:
            forms.update(set(passage.text.split()))
        found, capitals = np.zeros(SLOTS), np.zeros(SLOTS)
        for form, count in forms.items():
            for word in WORD.findall(form):
                found[key_of(word) % SLOTS] += count
                capitals[key_of(word) % SLOTS] += count * word[0].isupper()
        titled = _slot_counts(keys_of(get_article_title(passage)) for passage in passages)
        questions = [[keys_of(turn.question) for turn in each.turns] for each in conversations]
        turns = _slot_counts(keys for each in questions for keys in each)
        lasts = [each.turns[-1] for each in conversations]
        asked = _slot_counts(
            keys_of(
                " ".join([last.question, *(f"{e.question} {e.response}" for e in last.history)])
            )
            for last in lasts
        )
        size = len(passages) + 1
        table = [
            np.log((size + 1) / (np.minimum(found, size) + 1)) / np.log(size + 1),
            (capitals + 0.4) / (found + 0.5),
            np.minimum(1, titled / (found + 1)),
            np.log(np.maximum(1, asked / _USUAL_CONVERSATIONS)) / np.log(len(questions) + 2),
            turns >= _CUE_TURNS,
            found >= max(_COMMON_SHARE * size, 5),
        ]
        # Rounded as a checkpoint stores it, so that a loaded policy is the same policy.
        return cls(np.stack(table, axis=1).astype(np.float16).astype(np.float32))


def _sample(driver: Driver) -> list[Passage | Hit]:
    """Passages from all over the corpus, or what the questions find where it cannot be listed."""
    if driver.index:
        return list(driver.index.passages(-(-len(driver.index) // _SAMPLED_PASSAGES)))
    questions = [turn.question for turn in islice(driver.data.turns.values(), 1000)]
    found = retrieve(driver.retriever, questions, _SAMPLED_PASSAGES // 1000)
    return list({hit.text: hit for hits in found for hit in hits}.values())


def _slot_counts(key_sets: Iterable[frozenset[int]]) -> Ints:
    keys = np.array([key for keys in key_sets for key in keys], np.int64)
    return np.bincount(keys % SLOTS, minlength=SLOTS)
