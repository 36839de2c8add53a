"""In the synthetic world the right action follows from a search, and not from the wording."""

import math
import re
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from convsearch_env.records import APOLOGY, TITLE_SEPARATOR
from convsearch_env.retrieval import BM25
from synthetic_support import (
    descriptor_of,
    generated,
    is_new_topic,
    name_of,
    names_in,
    passages_by_id,
    phrasing,
    share,
    subject_of,
    turns_of,
)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return BM25.build(generated("dev").passages, tmp_path_factory.mktemp("synthetic") / "index")


def wording_features(turn):
    words = re.findall(r"\w+", turn.question.lower())
    return [*words, *pairwise(words)]


def spelling_features(turn):
    return [name[start : start + 3] for name in names_in(turn.question) for start in range(12)]


def history_features(turn):
    after_apology = bool(turn.history) and turn.history[-1].response == APOLOGY
    return [(turn.number, after_apology, is_new_topic(turn))]


def naive_bayes(turns, features):
    priors = Counter(turn.actions[0] for turn in turns)
    counts = {action: Counter() for action in priors}
    for turn in turns:
        counts[turn.actions[0]].update(features(turn))
    vocabulary = set().union(*counts.values())
    totals = {action: counts[action].total() + len(vocabulary) for action in priors}

    def predict(turn):
        seen = [each for each in features(turn) if each in vocabulary]
        return max(
            priors,
            key=lambda action: (
                math.log(priors[action])
                + sum(math.log((counts[action][each] + 1) / totals[action]) for each in seen)
            ),
        )

    return predict


@pytest.mark.parametrize("features", [wording_features, spelling_features, history_features])
def test_without_a_search_nothing_beats_always_answering(features):
    predict = naive_bayes(turns_of("train"), features)
    accuracy = share(predict(turn) == turn.actions[0] for turn in turns_of("dev"))
    assert accuracy <= share(turn.actions == ("answer",) for turn in turns_of("dev"))


def sentences_of(passage):
    return re.split(r"(?<=\.) ", passage.text)


def learn_statement_frames():
    """For each phrasing in train, the words before and after its answers in their sentences."""
    frames = defaultdict(set)
    for turn in turns_of("train", "answer"):
        answer = turn.answers[0]
        statements = sentences_of(passages_by_id()[turn.passage_ids[0]])[1:]
        (sentence, *others) = (each for each in statements if answer in each)
        if sentence == answer:
            frames[phrasing(turn)].add((" ".join(answer.split()[:3]), ""))
        elif not others:
            frames[phrasing(turn)].add(tuple(sentence.split(answer, 1)))
    return frames


def read_action(rewrite, hits, frames):
    """Counts the entities that fit the rewrite and have a sentence in one of the frames."""
    named = [hit for hit in hits if name_of(hit) in rewrite]
    described = [hit for hit in named if descriptor_of(hit) in rewrite]
    stating = {
        descriptor_of(hit)
        for hit in described or named
        for sentence in sentences_of(hit)[1:]
        if any(sentence.startswith(before) and sentence.endswith(after) for before, after in frames)
    }
    return ("noanswer", "answer", "clarify")[len(stating)]


def test_a_reader_of_the_top_three_hits_decides_the_action(index):
    frames = learn_statement_frames()
    for action in ("answer", "clarify", "noanswer"):
        turns = turns_of("dev", action)
        results = index.search([turn.rewrite for turn in turns], k=3)
        decisions = [
            read_action(turn.rewrite, hits, frames[phrasing(turn)])
            for turn, hits in zip(turns, results, strict=True)
        ]
        assert share(decision == action for decision in decisions) >= 0.97, action


def share_with_all_gold(index, turns, query_of):
    results = index.search([query_of(turn) for turn in turns], k=3)
    return share(
        {hit.id for hit in hits}.issuperset(turn.passage_ids)
        for turn, hits in zip(turns, results, strict=True)
    )


@pytest.mark.parametrize("action", ["answer", "clarify"])
def test_the_rewrite_finds_all_gold_passages(index, action):
    assert share_with_all_gold(index, turns_of("dev", action), lambda turn: turn.rewrite) >= 0.98


def test_the_rewrite_finds_the_passage_that_leaves_a_fact_out(index):
    headings = defaultdict(set)
    for turn in turns_of("train", "answer"):
        title = passages_by_id()[turn.passage_ids[0]].title
        headings[phrasing(turn)].add(title.split(TITLE_SEPARATOR)[1])
    turns = turns_of("dev", "noanswer")
    results = index.search([turn.rewrite for turn in turns], k=3)
    found = (
        any(
            name_of(hit) == subject_of(turn) and hit.title.endswith(tuple(headings[phrasing(turn)]))
            for hit in hits
        )
        for turn, hits in zip(turns, results, strict=True)
    )
    assert share(found) >= 0.98


def test_a_follow_up_alone_finds_next_to_nothing(index):
    follow_ups = [turn for turn in turns_of("dev", "answer") if not names_in(turn.question)]
    assert share_with_all_gold(index, follow_ups, lambda turn: turn.question) < 0.02
