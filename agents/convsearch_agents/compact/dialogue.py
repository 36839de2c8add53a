"""What the policy notices in the question and the history, before any search."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from convsearch_agents.compact import lexicon as stats
from convsearch_agents.compact.lexicon import Lexicon
from convsearch_agents.compact.words import (
    CAPITAL,
    FIRST,
    MARK_BEFORE,
    NUMBER,
    STOP,
    Array,
    Floats,
    Words,
    columns,
    key_of,
    keys_of,
    words_of,
)
from convsearch_env import Exchange, State

_EXCHANGES = 12
_UTTERANCE_WORDS = 60
_MAX_TERMS = 36
_MAX_CUES = 8

HE, SHE = keys_of("he him his"), keys_of("she her hers")
# Words that say what a question refers to and what kind of answer it wants.
_SIGNS = (
    *(HE, SHE),
    *map(keys_of, ("it its", "they them their", "this these", "that those", "there")),
    *map(keys_of, ("former first", "latter second last", "mentioned above earlier previous")),
    *map(keys_of, ("who whom whose", "when year date", "where", "many much", "why", "how")),
    *map(keys_of, ("which name", "some few any", "other another else also", "about")),
)
_ORDINALS = {
    place: keys_of(words)
    for place, words in {0: "first former", 1: "second", 2: "third", -1: "last latter"}.items()
}
_POINTERS = frozenset().union(*_SIGNS, *_ORDINALS.values(), keys_of("one aforementioned tell"))
_AUXILIARIES = keys_of("is are was were do does did has have had will")
_AND = key_of("and")
_ELLIPSIS = keys_of("and what how about the")
CONTEXT_FEATURES = 2 * len(_SIGNS) + 15
TERM_FEATURES = 29
# Columns of a word's features. PLACES are those that say where the conversation has it.
IN_QUESTION, IN_FOCUS, IN_REPLIES = 0, 1, 6
PLACES = (0, 2, 3, 6, 7, 9, 13, 14, 15, 19)
_IN_LAST_REPLY, _IS_NAME, _POINTED_AT = 2, 10, 19


class Dialogue:
    """The features of one turn's conversation.

    Attributes:
        keys: The distinct words, stop words aside, with the best candidates for a query first.
        terms: The spelling of those candidates.
        features: A row for each of `keys`.
        parts: The weight of each of `keys` in each part of the conversation: the question, the
            focus, the last reply, the last question, the reply before, and the older replies.
        focus: The newest question that says what is asked, unlike "And Bergen?".
        cues: The usual words of the focus.
    """

    def __init__(self, lexicon: Lexicon, history: Sequence[Exchange], question: str) -> None:
        self.lexicon = lexicon
        kept = [*reversed(history[1:][-_EXCHANGES:]), *history[:1]]
        texts = [question, *(text for each in kept for text in (each.response, each.question))]
        # Newest first, so the questions stand at even places.
        said = [words_of(text, _UTTERANCE_WORDS) for text in texts]
        focus = next((i for i in range(0, len(said), 2) if not _is_bare(said[i])), 0)
        self.question, self.focus = said[0], said[focus]
        self.said_keys = frozenset().union(*(each.key_set for each in said))
        self.is_polar = not _AUXILIARIES.isdisjoint(self.question.keys[:1].tolist())
        is_cue = lexicon[self.focus.keys][:, stats.CUE] > 0
        usual = self.focus.keys[is_cue & ~self.focus.shape[:, STOP]]
        self.cues = np.array([0, *dict.fromkeys(usual.tolist())][: _MAX_CUES + 1], np.int64)

        place = np.repeat(np.arange(len(said)), [len(each) for each in said])
        keys = np.concatenate([each.keys for each in said])
        shape = np.concatenate([each.shape for each in said])
        known = lexicon[keys]
        # "Sorry" may be rare in the corpus, but it is no name and no topic.
        telling = known[:, stats.RARITY] * (1 - known[:, stats.USUAL])
        is_name = shape[:, CAPITAL] & ~shape[:, FIRST]
        is_name |= (known[:, stats.CAPITALISED] > 0.7) & (known[:, stats.USUAL] < 0.3)
        is_name &= ~(shape[:, STOP] | shape[:, NUMBER])
        pointed = [place for place, sign in _ORDINALS.items() if sign & self.question.key_set]
        uses = _use_features(keys, place, shape, is_name, telling, focus, len(said), pointed)
        is_pointer = np.concatenate([each.among(_POINTERS) for each in said])
        is_asked = np.isin(keys, self.question.keys) & ~is_pointer & (telling > 0.2)
        # As "lake" in "this lake" points at "Great Lakes".
        beside_asked = sum(np.roll(is_asked & (place > 0), shift) for shift in (-2, -1, 1, 2)) > 0
        uses = columns(uses, is_pointer, beside_asked & is_name & (place > 0), telling)

        content = np.flatnonzero(~shape[:, STOP])
        by_key = content[np.argsort(keys[content], kind="stable")]
        starts = np.flatnonzero(np.diff(keys[by_key], prepend=-1))
        newest = by_key[starts]
        merged = np.maximum.reduceat(uses[by_key], starts) if len(starts) else uses[:0]
        count = np.diff(starts, append=len(by_key))
        features = columns(merged, np.log(count) / 2, known[newest, :4])
        rarity = known[newest, stats.RARITY]
        promise = (
            9.0 * (place[newest] == 0)
            + rarity * (1 + is_name[newest]) * np.sqrt(count) / np.sqrt(place[newest] + 1.0)
            + features[:, _POINTED_AT]
            - known[newest, stats.USUAL] * (place[newest] != focus)
        )
        order = np.argsort(-promise, kind="stable")
        self.keys: list[int] = keys[newest[order]].tolist()
        self.features = features[order]
        offsets = np.cumsum([0, *map(len, said)])
        self.terms = [
            said[place[use]].span(use - offsets[place[use]], use - offsets[place[use]])
            for use in newest[order[:_MAX_TERMS]].tolist()
        ]
        self.sorted_keys, self.sorted_rows = keys[newest], np.argsort(order)
        self.row_of = {key: row for row, key in enumerate(self.keys)}
        weights = self.features[:, :6].T * (rarity * (1 - known[newest, stats.USUAL]))[order]
        self.parts = np.ascontiguousarray(weights / (weights.sum(axis=1, keepdims=True) + 0.1))
        self.context = self._context(said, place, is_name, telling, focus)

    def new_names(self) -> list[str]:
        """What the last reply names, or of that only what the question points at."""
        features = self.features[: len(self.terms)]
        chosen = features[:, _POINTED_AT]
        if not chosen.any():
            chosen = features[:, _IN_LAST_REPLY] * features[:, _IS_NAME]
        return [self.terms[row] for row in np.flatnonzero(chosen)]

    def _context(
        self, said: Sequence[Words], place: Array, is_name: Array, rarity: Floats, focus: int
    ) -> Floats:
        last_question = said[2].key_set if len(said) > 2 else frozenset()
        lengths = np.bincount(place, minlength=3)[:3]
        names = np.bincount(place, is_name, minlength=3)[:3]
        rare_names = np.bincount(place, is_name * rarity, minlength=3)[:3]
        asked = rarity[place == 0]
        values = [
            *(not sign.isdisjoint(self.question.key_set) for sign in _SIGNS),
            *(not sign.isdisjoint(last_question) for sign in _SIGNS),
            *np.log1p(lengths) / 3,
            *np.minimum(1, rare_names),
            *names / (lengths + 1e-3),
            asked.max(initial=0),
            np.square(asked).sum() / 3,
            self.is_polar,
            focus > 0,
            len(said) == 1,
            np.log(len(said)) / 3,
        ]
        return np.array(values, np.float32)


def _is_bare(question: Words) -> bool:
    """Whether it holds nothing but names and words such as "what about"."""
    return bool(
        (question.among(_ELLIPSIS) | (question.shape[:, CAPITAL] & ~question.shape[:, FIRST])).all()
    )


def _use_features(
    keys: Array,
    place: Array,
    shape: Array,
    is_name: Array,
    rarity: Floats,
    focus: int,
    utterances: int,
    pointed: Sequence[int],
) -> Floats:
    """A row for each use of a word: where it stands, and in what kind of name."""
    is_reply, is_earlier_question = place % 2 == 1, (place % 2 == 0) & (place > 0)
    recency = (place > 0) / np.maximum(1, (place + 1) // 2)
    length = np.bincount(place, minlength=1)[place]
    goes_on = np.roll(is_name, 1) & (np.diff(place, prepend=-1) == 0) & ~shape[:, MARK_BEFORE]
    name = np.cumsum(is_name & ~goes_on) * is_name
    name_length = np.bincount(name, minlength=1)[name]
    name_rarity = np.bincount(name, rarity, minlength=1)[name] / name_length
    rare = is_name & (name_rarity > 0.45)
    newest_asked = place[rare & is_earlier_question].min(initial=utterances)
    newest_told = place[rare & is_reply].min(initial=utterances)
    is_topic = np.isin(keys, keys[rare & (place == min(newest_asked, newest_told))])
    # As "planet" does in "the planet Mercury".
    describes = (np.roll(is_topic, -1) | np.roll(is_topic, -2)) & ~is_name & is_reply
    # What "the second" counts: the last reply's names, or else the parts between its commas.
    item = (
        name
        if len(set(name[place == 1])) > 2
        else np.cumsum(shape[:, MARK_BEFORE] | (keys == _AND)) + 1
    )
    items = sorted(set(item[place == 1].tolist()) - {0})
    told = name[is_name & (place == 1)]
    return columns(
        *(place == 0, place == focus, place == 1, place == 2, place == 3, is_reply & (place > 3)),
        *(recency * is_reply, recency * is_earlier_question, place == utterances - 1),
        is_reply * recency / np.sqrt(length),
        *(is_name, is_name * np.minimum(name_length, 4) / 4, is_name * name_rarity),
        *(is_name & (place == newest_asked), is_name & (place == newest_told)),
        is_name & (place == min(newest_asked, newest_told)),
        is_name & (name == told[:1].sum()),
        is_name & (name == told[-1:].sum()),
        describes,
        (place == 1) & np.isin(item, [items[i] for i in pointed if len(items) > max(i, 1)]),
        (place == 1) / max(1, len(items)) * (item > 0),
    )


def dialogue_of(lexicon: Lexicon, state: State) -> Dialogue:
    question = f"{state.question} {state.user_reply}" if state.user_reply else state.question
    return _dialogue(lexicon, state.history, question)


_dialogue = lru_cache(maxsize=4096)(Dialogue)
