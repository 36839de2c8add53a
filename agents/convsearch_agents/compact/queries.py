"""Writes a query by weighting words of the question, the history and the titles found so far."""

from collections.abc import Sequence

import numpy as np

from convsearch_agents.compact.dialogue import CONTEXT_FEATURES, PLACES, TERM_FEATURES, Dialogue
from convsearch_agents.compact.evidence import evidence_of, scores_of
from convsearch_agents.compact.matching import NAME_SAID, PASSAGE_FEATURES, SAME_PRONOUN
from convsearch_agents.compact.menu import Menu
from convsearch_agents.compact.words import Floats, keys_of
from convsearch_env import Search, State

# BM25 counts a repeated word that many times.
WEIGHTS = np.array([0, 1, 2, 4])
_PROBE_EXCHANGES = 3
_PROBE_WORDS = 30
_HITS_READ = 3
_TITLE_FEATURES = PASSAGE_FEATURES + 6
_SUMMED = [0, 1, 2, len(PLACES), NAME_SAID, SAME_PRONOUN]
_SUMMARY = 2 * len(_SUMMED)
FEATURES = TERM_FEATURES + 2 * _TITLE_FEATURES + 2 + CONTEXT_FEATURES + _SUMMARY + 2
# The untrained policy mostly keeps the question's words and leaves out all others.
_PRIORS = np.log(np.array([[0.85, 0.08, 0.04, 0.03], [0.15, 0.25, 0.4, 0.2]], np.float32))


def probes(dialogue: Dialogue, state: State) -> list[str]:
    """Searches whose titles tell what the conversation has been about, and where it may go."""
    recent = [*state.history[-_PROBE_EXCHANGES:], *state.history[-1:]]
    texts = (text for each in recent for text in (each.question, each.response))
    topic = [word for text in texts for word in text.split()[:_PROBE_WORDS]]
    return [" ".join(words) for words in (topic, dialogue.new_names()) if words]


def query_menu(dialogue: Dialogue, state: State, probed: int) -> tuple[Menu, list[str]]:
    """The candidate terms, with a row for each."""
    terms = dict(zip(dialogue.keys, dialogue.terms, strict=False))
    searches = [*state.searches[:1], *state.searches[1:][-1:]]
    for search in searches:
        for rank, hit in enumerate(search.hits[:_HITS_READ]):
            evidence = evidence_of(dialogue, hit)
            if rank == 0 or evidence.features[NAME_SAID] > 0.4:
                for key, term in evidence.title.terms.items():
                    terms.setdefault(key, term)
    keys = list(terms)
    features = np.zeros((len(keys), FEATURES), np.float32)
    said = [row for row, key in enumerate(keys) if key in dialogue.row_of]
    features[said, :TERM_FEATURES] = dialogue.features[[dialogue.row_of[keys[row]] for row in said]]
    features[:, TERM_FEATURES - 4 : TERM_FEATURES] = dialogue.lexicon[np.array(keys, np.int64)][
        :, :4
    ]
    row_of = {key: row for row, key in enumerate(keys)}
    column = TERM_FEATURES
    for search in searches:
        features[:, column : column + _TITLE_FEATURES] = _title_features(row_of, dialogue, search)
        column += _TITLE_FEATURES
    column = TERM_FEATURES + 2 * _TITLE_FEATURES
    if searches:
        used = keys_of(" ".join(set(searches[-1].query.split())))
        features[:, column] = [key in used for key in keys]
    features[said, column + 1] = 1
    features[:, column + 2 : -2 - _SUMMARY] = dialogue.context
    # What each search found at its best, for the terms that compete with its titles.
    titles = features[:, TERM_FEATURES:column].max(axis=0, initial=0)
    features[:, -2 - _SUMMARY : -2] = titles.reshape(2, -1)[:, _SUMMED].ravel()
    features[:, -2:] = len(state.searches) > probed, probed > 1
    return Menu("query", features, _PRIORS[features[:, 0].astype(int)]), list(terms.values())


def _title_features(row_of: dict[int, int], dialogue: Dialogue, search: Search) -> Floats:
    """Describes each term by the best passage that has it in its title."""
    hits, scores = search.hits[:_HITS_READ], scores_of(search.hits)
    # The last row takes the titles' words that are no candidates.
    block = np.zeros((len(row_of) + 1, _TITLE_FEATURES), np.float32)
    for rank in reversed(range(len(hits))):
        evidence = evidence_of(dialogue, hits[rank])
        rows = [row_of.get(key, -1) for key in evidence.title.terms]
        block[rows, :PASSAGE_FEATURES] = evidence.features
        block[rows, -6] = evidence.title.in_name
        block[rows, -5:-3] = rank == 0, scores[rank] / (scores[0] + 1e-6)
        block[rows, -3] += 1 / _HITS_READ
        held = np.fromiter(
            map(evidence.words.key_set.__contains__, row_of), np.float32, len(row_of)
        )
        block[:-1, -2] += held / _HITS_READ
        block[:-1, -1] = held
    return block[:-1]


def write_query(terms: Sequence[str], weights: Sequence[int]) -> str:
    return " ".join(
        [term for term, weight in zip(terms, weights, strict=True) for _ in range(weight)]
    )
