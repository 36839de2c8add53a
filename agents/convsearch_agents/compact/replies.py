"""The menus of a reply: what to do next, which words answer, and how to ask what is meant."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from convsearch_agents.baselines import can_search
from convsearch_agents.compact import lexicon as stats
from convsearch_agents.compact.dialogue import CONTEXT_FEATURES, Dialogue
from convsearch_agents.compact.evidence import Evidence, evidence_of, scores_of
from convsearch_agents.compact.matching import SENTENCE_FEATURES, WORD_FEATURES
from convsearch_agents.compact.menu import Menu, pair_ids
from convsearch_agents.compact.words import (
    CAPITAL,
    MARK_BEFORE,
    NUMBER,
    SHAPES,
    STOP,
    Floats,
    Ints,
    columns,
    with_context,
)
from convsearch_env import State

# The first rows of a move's menu. Each later row answers from one sentence.
OTHER_MOVES = ("search", "clarify", "noanswer")
_MOVE_PRIORS = np.array([-0.5, -1.2, -1.2], np.float32)
_MARKS = np.eye(len(OTHER_MOVES))
UNAVAILABLE = -1e4
_HITS_READ = 5
_SITUATION_FEATURES = 10
MOVE_FEATURES = SENTENCE_FEATURES + 4 + len(OTHER_MOVES) + _SITUATION_FEATURES + CONTEXT_FEATURES
# The columns that mark the row of each of the other moves.
MOVE_MARKS = slice(SENTENCE_FEATURES + 4, SENTENCE_FEATURES + 4 + len(OTHER_MOVES))
START_FEATURES = 3 * (SHAPES + WORD_FEATURES) + 5 + CONTEXT_FEATURES
END_FEATURES = START_FEATURES + 7
# How an answer to a yes-or-no question is put.
FORMS = ("{}", "Yes, {}", "No, {}", "Yes", "No")
FORM_FEATURES = len(FORMS) + SENTENCE_FEATURES + CONTEXT_FEATURES


class Sentence(Struct, frozen=True):
    evidence: Evidence
    number: int

    @property
    def words(self) -> slice:
        return slice(*self.evidence.words.sentence_starts[self.number : self.number + 2].tolist())


def passages_read(dialogue: Dialogue, state: State) -> list[Evidence]:
    """The last retrieval's passages. The reply rests on these alone, so it pays to end well."""
    hits = state.searches[-1].hits[:_HITS_READ] if state.searches else ()
    return [evidence_of(dialogue, hit) for hit in hits]


def move_menu(dialogue: Dialogue, state: State) -> Menu:
    passages, others = passages_read(dialogue, state), len(OTHER_MOVES)
    scores = scores_of(state.searches[-1].hits if state.searches else ()) or [0.0]
    count = sum(len(passage.reading.sentences) for passage in passages)
    features = np.zeros((others + count, MOVE_FEATURES), np.float32)
    ids = [pair_ids(dialogue.cues[:, None], np.arange(others)).ravel()]
    rows, row = [np.tile(np.arange(others), len(dialogue.cues))], others
    column = SENTENCE_FEATURES
    for rank, passage in enumerate(passages):
        _, _, own, own_ids, own_rows = passage.reading
        block = features[row : row + len(own)]
        block[:, :column] = own
        relative = scores[rank] / (abs(scores[0]) + 1e-6)
        block[:, column : column + 3] = rank == 0, rank == 1, relative
        ids.append(own_ids)
        rows.append(own_rows + row)
        row += len(own)
    features[:others, :column] = best = features[:, :column].max(axis=0)
    features[others:, column + 3] = features[others:, 0] - best[0]
    features[:others, MOVE_MARKS] = _MARKS
    features[:, MOVE_MARKS.stop : -CONTEXT_FEATURES] = _situation(state, passages, scores)
    features[:, -CONTEXT_FEATURES:] = dialogue.context

    prior = np.full(len(features), -np.log(max(count, 1)), np.float32)
    possible = (
        can_search(state) and state.steps_left > 1 and state.clarification is None,
        "clarify" in state.actions and state.clarification is None and state.steps_left > 1,
        "noanswer" in state.actions or not count,
    )
    prior[:others] = np.where(possible, _MOVE_PRIORS, UNAVAILABLE)
    return Menu("move", features, prior, np.concatenate(ids), np.concatenate(rows))


def _situation(state: State, passages: Sequence[Evidence], scores: Sequence[float]) -> list[float]:
    namesakes = _namesakes(passages)
    top = abs(scores[0]) + 1e-6
    query_words = len(state.searches[-1].query.split()) if state.searches else 0
    return [
        bool(namesakes),
        bool(namesakes) and not any(each.qualifier_was_said for each in namesakes),
        len({passage.title.article for passage in passages}) / 3,
        np.tanh(top / (query_words + 1)),
        np.log1p(top) / 4,
        scores[:2][-1] / top,
        scores[-1] / top,
        state.clarification is not None,
        state.searches_left == 0,
        not passages,
    ]


def _namesakes(passages: Sequence[Evidence]) -> tuple[Evidence, ...]:
    """The best passage and one from another article of the same name, if there is one."""
    for rival in passages[1:]:
        if (
            rival.title.name == passages[0].title.name
            and rival.title.qualifier != passages[0].title.qualifier
        ):
            return passages[0], rival
    return ()


def sentence_at(dialogue: Dialogue, state: State, row: int) -> Sentence:
    """The sentence that a row of the move's menu stands for."""
    number = row - len(OTHER_MOVES)
    for passage in passages_read(dialogue, state):
        if number < len(passage.reading.sentences):
            return Sentence(passage, number)
        number -= len(passage.reading.sentences)
    raise IndexError(row)


@lru_cache(maxsize=1024)
def start_menu(sentence: Sentence) -> Menu:
    """The answer's first word."""
    evidence, words = sentence.evidence, sentence.words
    own = columns(evidence.words.shape[words], evidence.reading.words[words])
    padded = np.zeros((len(own) + 2, own.shape[1]), np.float32)
    padded[1:-1] = own
    position, asked = np.arange(len(own)), np.cumsum(own[:, SHAPES])
    since_asked = position - np.maximum.accumulate(np.where(own[:, SHAPES], position, -99))
    rows = columns(
        *(own, padded[:-2], padded[2:], position / len(own), np.log(len(own) - position) / 3),
        *(np.tanh(asked / 2), np.tanh((asked[-1] - asked) / 2), 1 / (1 + since_asked)),
    )
    prior = np.where(position == 0, np.log(len(own) / 2), 0).astype(np.float32)
    features = with_context(rows, evidence.dialogue.context)
    return _with_pairs("start", features, prior, _word_pairs(sentence))


@lru_cache(maxsize=1024)
def end_menu(sentence: Sentence, first: int) -> Menu:
    """The answer's last word. Row i makes it i + 1 words long."""
    start = start_menu(sentence)
    rows, length = start.features[first:], np.arange(1, len(start.features) - first + 1)
    is_name = rows[:, CAPITAL] + rows[:, NUMBER] > 0
    unbroken = np.logical_and.accumulate(is_name)
    marks = np.cumsum(rows[:, MARK_BEFORE]) - rows[0, MARK_BEFORE]
    features = columns(
        *(rows, np.log(length) / 3, length == 1, marks == 0, unbroken),
        unbroken & ~np.append(unbroken[1:], False),
        *(np.full(len(rows), first == 0), np.cumsum(rows[:, SHAPES]) / length),
    )
    prior = -np.log(length, dtype=np.float32)
    prior[-1] = 0.5
    ids = start.pair_ids.reshape(-1, len(start.features))
    # Row 1 pairs with the word before the start, which often tells how long the answer is.
    pairs = np.vstack([pair_ids(ids[:, first:], 1), pair_ids(ids[1, first], length)])
    return _with_pairs("end", features, prior, pairs)


def _word_pairs(sentence: Sentence) -> Ints:
    """For each word: itself, its neighbours, pairs of them, and each cue with its shape."""
    evidence, words = sentence.evidence, sentence.words
    keys = np.concatenate([[-2, -1], evidence.reading.usual_keys[words], [-1, -2]])
    around = np.stack([keys[2:-2], keys[1:-3], keys[3:-1], keys[:-4], keys[4:]])
    shape = evidence.words.shape[words, :MARK_BEFORE] @ (1 << np.arange(MARK_BEFORE))
    return np.vstack(
        [
            pair_ids(np.arange(1, 6)[:, None], around),
            pair_ids(around[[1, 0, 3, 2]] + np.arange(1, 5)[:, None], around[[0, 2, 1, 4]]),
            pair_ids(evidence.dialogue.cues[1:, None] + 1, shape),
        ]
    )


def _with_pairs(head: str, features: Floats, prior: Floats, ids: Ints) -> Menu:
    return Menu(head, features, prior, ids.ravel(), np.tile(np.arange(len(features)), len(ids)))


def form_menu(sentence: Sentence) -> Menu:
    evidence = sentence.evidence
    context = np.concatenate(
        [evidence.reading.sentences[sentence.number], evidence.dialogue.context]
    )
    features = with_context(np.eye(len(FORMS), dtype=np.float32), context)
    return Menu("form", features, np.zeros(len(FORMS), np.float32))


def clarifying_question(dialogue: Dialogue, state: State) -> str:
    """Offers what tells the best passage from its closest rival."""
    passages = passages_read(dialogue, state)
    if namesakes := _namesakes(passages):
        options = [f"the {each.title.qualifier or each.title.name}" for each in namesakes]
    else:
        options = list(dict.fromkeys(filter(None, (each.title.article for each in passages))))
        if len(options) < 2:
            options = list(dict.fromkeys(filter(None, map(_rarest_word, passages))))
    if len(options) < 2:
        return "Could you tell me more about what you mean?"
    return f"Do you mean {options[0]} or {options[1]}?"


def _rarest_word(passage: Evidence) -> str:
    words = passage.words
    rarity = passage.dialogue.lexicon[words.keys][:, stats.RARITY]
    new = ~(words.among(passage.dialogue.said_keys) | words.shape[:, STOP] | words.shape[:, NUMBER])
    if not new.any():
        return ""
    place = int(np.argmax(rarity * new))
    return words.span(place, place)
