"""The compiled loops that match a passage with a conversation. Training spends most time here.

numba's cache watches only this file, so touch it after changing a constant that it imports.
"""

import numpy as np

from convsearch_agents.compact.dialogue import IN_FOCUS, IN_QUESTION, IN_REPLIES, PLACES
from convsearch_agents.compact.lexicon import COMMON, RARITY, SLOTS
from convsearch_agents.compact.menu import pair_ids
from convsearch_agents.compact.words import (
    CAPITAL,
    FIRST,
    MONTH,
    NUMBER,
    STOP,
    YEAR,
    Array,
    Floats,
    Ints,
    key_of,
)
from convsearch_env.compiling import compiled

_PARTS = 6
_TITLE = len(PLACES) + _PARTS
NAME_SAID, _WHOLE_NAME_SAID, _NAME_LENGTH, _HAS_QUALIFIER = range(_TITLE, _TITLE + 4)
QUALIFIER_SAID, _QUALIFIER_ASKED, SAME_PRONOUN = range(_TITLE + 4, _TITLE + 7)
PASSAGE_FEATURES = SAME_PRONOUN + 1
_OWN_FEATURES = 14
SENTENCE_FEATURES = _OWN_FEATURES + PASSAGE_FEATURES
# Whether a word is asked about, has been said, has been told, is in the title, and its rarity.
WORD_FEATURES = 5
_COPULAS = tuple(map(key_of, ("is", "was", "are", "were")))


@compiled
def _row_of(key: int, sorted_keys: Ints, sorted_rows: Ints) -> int:
    low, high = 0, len(sorted_keys)
    while low < high:
        middle = (low + high) >> 1
        if sorted_keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return int(sorted_rows[low]) if low < len(sorted_keys) and sorted_keys[low] == key else -1


@compiled
def passage_features(
    title_keys: Ints,
    in_name: Array,
    text_keys: Ints,
    sorted_keys: Ints,
    sorted_rows: Ints,
    said: Floats,
    parts: Floats,
    lexicon: Floats,
) -> tuple[Floats, Ints]:
    """Where the conversation has the title, and how much of each of its parts the passage holds.

    It also gives each word's row among the conversation's words, `said`, or -1.
    """
    features = np.zeros(PASSAGE_FEATURES, np.float32)
    held = np.zeros(len(said) + 1, np.bool_)
    rows = np.empty(len(text_keys), np.int64)
    for word in range(len(text_keys)):
        rows[word] = _row_of(text_keys[word], sorted_keys, sorted_rows)
        held[rows[word]] = True
    name_rarity, name_missing, qualifier_missing = 1e-6, False, False
    for word in range(len(title_keys)):
        row = _row_of(title_keys[word], sorted_keys, sorted_rows)
        held[row] = True
        if not in_name[word]:
            features[_HAS_QUALIFIER] = 1
            qualifier_missing |= row < 0
            if row >= 0 and said[row, IN_QUESTION]:
                features[_QUALIFIER_ASKED] = 1
            continue
        rarity = lexicon[title_keys[word] % SLOTS, RARITY]
        name_rarity += rarity
        name_missing |= row < 0
        features[_NAME_LENGTH] += 0.25
        if row >= 0:
            features[NAME_SAID] += rarity
            for place in range(len(PLACES)):
                features[place] += rarity * said[row, PLACES[place]]
    for place in range(len(PLACES)):
        features[place] /= name_rarity
    features[NAME_SAID] /= name_rarity
    features[_WHOLE_NAME_SAID] = features[_NAME_LENGTH] > 0 and not name_missing
    features[QUALIFIER_SAID] = features[_HAS_QUALIFIER] > 0 and not qualifier_missing
    for row in range(len(said)):
        for part in range(_PARTS * held[row]):
            features[len(PLACES) + part] += parts[part, row]
    return features, rows


@compiled
def sentence_features(
    keys: Ints,
    shape: Array,
    starts: Ints,
    rows: Ints,
    title_keys: Ints,
    passage: Floats,
    said: Floats,
    cues: Ints,
    lexicon: Floats,
) -> tuple[Floats, Ints, Floats, Ints, Ints]:
    """The fields of a `Reading`."""
    words = np.zeros((len(keys), WORD_FEATURES), np.float32)
    usual_keys = np.empty(len(keys), np.int64)
    sentences = np.zeros((len(starts) - 1, SENTENCE_FEATURES), np.float32)
    ids = np.empty(len(keys) * len(cues), np.int64)
    id_rows, pairs = np.empty(len(ids), np.int64), 0
    for number in range(len(starts) - 1):
        own = sentences[number]
        for word in range(starts[number], starts[number + 1]):
            key, row = keys[word], rows[word]
            rarity, new, titled = lexicon[key % SLOTS, RARITY], row < 0, False
            for title_key in title_keys:
                titled |= title_key == key
            asked = not new and said[row, IN_QUESTION] + said[row, IN_FOCUS] > 0
            told = not new and said[row, IN_REPLIES] > 0
            words[word, 0], words[word, 1], words[word, 2] = asked, not new, told
            words[word, 3], words[word, 4] = titled, rarity
            own[0] += (asked and not titled) * rarity
            own[1] += asked and not titled
            own[2] += asked and word > 0 and words[word - 1, 0] > 0
            own[3] += titled
            own[4] += new and shape[word, YEAR]
            own[5] += new and shape[word, NUMBER]
            own[6] += key in _COPULAS
            own[7] += (new and shape[word, CAPITAL] and not shape[word, FIRST]) / 3
            own[8] += (told and not titled) * rarity
            own[9] += rarity
            usual_keys[word] = shape[word, CAPITAL] + 2 * shape[word, NUMBER]
            usual_keys[word] += 4 * shape[word, YEAR] + 8 * shape[word, MONTH]
            if lexicon[key % SLOTS, COMMON]:
                usual_keys[word] = key
                for cue in range(0 if shape[word, STOP] else len(cues)):
                    ids[pairs], id_rows[pairs] = _pair_id(cues[cue], key), number
                    pairs += 1
        length = starts[number + 1] - starts[number]
        for column in range(8):
            own[column] = np.tanh(own[column] / 2)
        own[8], own[9], own[10] = own[8] / (own[9] + 0.1), own[9] / length, np.log(length) / 3
        own[11], own[12], own[13] = number == 0, 1 / (number + 1), number == len(starts) - 2
        for column in range(PASSAGE_FEATURES):
            own[_OWN_FEATURES + column] = passage[column]
    return words, usual_keys, sentences, ids[:pairs].copy(), id_rows[:pairs].copy()


_pair_id = compiled(pair_ids)
