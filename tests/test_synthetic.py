"""The synthetic world: its splits, its labels and what its conversations hold."""

import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from convsearch_env.data.synthetic import generate
from convsearch_env.errors import OptionError
from convsearch_env.records import APOLOGY
from convsearch_env.text import tokens
from synthetic_support import (
    descriptor_of,
    descriptors_by_name,
    generated,
    history_text,
    is_new_topic,
    name_of,
    names_in,
    passages_by_id,
    phrasing,
    share,
    subject_of,
    turns_of,
)

SPLITS = ("train", "dev", "test")
PRONOUN = re.compile(r"\b(she|her|he|him|his|it|its|there)\b")
ELLIPSIS = re.compile(r"(And|What about|How about) ")
SHORT_TOKENS = 5

# The world and its splits


def test_sizes():
    assert [len(generated(split).conversations) for split in SPLITS] == [3000, 300, 300]
    assert {len(each.turns) for each in generated("train").conversations} == {4, 5, 6, 7, 8}
    assert len(passages_by_id()) == len(generated("dev").passages) >= 20_000
    assert {passage.text.count(".") for passage in generated("dev").passages} == {2, 3, 4}


def test_all_splits_share_one_corpus():
    assert generated("train").passages == generated("dev").passages == generated("test").passages


def test_conversation_ids_are_unique_and_have_no_colon():
    ids = [each.id for split in SPLITS for each in generated(split).conversations]
    assert len(set(ids)) == len(ids)
    assert ":" not in "".join(ids)


def test_processes_agree_whatever_their_hash_seed():
    script = (
        "import hashlib; from convsearch_env.data.synthetic import generate;"
        "print(hashlib.sha256(repr(generate('dev')).encode()).hexdigest())"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": hash_seed}
        )
        for hash_seed in ("1", "2")
    )
    assert first == second


def test_another_seed_gives_another_world():
    other = generate("dev", seed=1)
    assert len(set(other.passages) & set(generated("dev").passages)) < 10
    assert other.conversations[0] != generated("dev").conversations[0]


@pytest.mark.parametrize(
    ("arguments", "message"), [(("trian",), "Did you mean 'train'"), (("dev", "0"), "seed")]
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(OptionError, match=message):
        generate(*arguments)


def test_splits_share_no_entity_not_even_through_their_passages():
    reachable = []
    for split in SPLITS:
        subjects = {subject_of(turn) for turn in turns_of(split)}
        passages = (each for each in generated(split).passages if name_of(each) in subjects)
        reachable.append({name for passage in passages for name in names_in(passage.text)})
    assert min(map(len, reachable)) > 500
    assert len(set.union(*reachable)) == sum(map(len, reachable))


def test_sentences_start_with_a_capital_and_use_the_right_article():
    text = " ".join(passage.text for passage in generated("dev").passages)
    assert not re.findall(r"\. [a-z]\w*|\b[Aa] (?!one-)[aeio]\w*|\b[Aa]n [^aeiou]\w*|[{}]", text)


# Labels


def test_history_is_the_earlier_turns():
    for conversation in generated("dev").conversations:
        said = [(turn.question, turn.response) for turn in conversation.turns]
        for position, turn in enumerate(conversation.turns):
            assert [(each.question, each.response) for each in turn.history] == said[:position]
            assert turn.conversation_id == conversation.id


def test_an_answer_stands_in_the_gold_passage_of_the_subject():
    for turn in turns_of("train", "answer"):
        (passage,) = (passages_by_id()[each] for each in turn.passage_ids)
        assert turn.references == turn.answers == (turn.response,)
        assert turn.response in passage.text
        assert name_of(passage) == subject_of(turn)


def test_an_unanswerable_turn_has_only_the_apology():
    for turn in turns_of("dev", "noanswer"):
        assert (turn.response, turn.references) == (APOLOGY, (APOLOGY,))
        assert turn.answers == turn.passage_ids == turn.clarifications == ()
        assert turn.reply is None


def test_an_ambiguous_turn_has_two_readings_and_records_the_meant_one():
    for turn in turns_of("train", "clarify"):
        passages = [passages_by_id()[each] for each in turn.passage_ids]
        assert tuple(map(descriptor_of, passages)) == turn.readings
        assert turn.references == turn.clarifications
        assert all(each in text for each in turn.readings for text in turn.clarifications)
        (meant,) = (each for each in passages if descriptor_of(each) in turn.reply)
        assert turn.answers[0] in meant.text
        assert f"{descriptor_of(meant)} {name_of(meant)}" in turn.response


def test_readings_have_different_answers():
    answers = defaultdict(dict)
    for turn in turns_of("train", "clarify"):
        answers[turn.rewrite][turn.reply] = turn.answers
    both_meant = [each for each in answers.values() if len(each) == 2]
    assert len(both_meant) > 20
    assert all(len(set(each.values())) == 2 for each in both_meant)


def test_a_shared_name_is_ambiguous_until_the_history_resolves_it():
    for turn in turns_of("train"):
        name, earlier = subject_of(turn), history_text(turn.history)
        descriptors = descriptors_by_name()[name]
        is_shared = len(descriptors) == 2
        assert (turn.actions == ("clarify",)) == (is_shared and name not in earlier)
        in_rewrite = [each for each in descriptors if f"{each} {name}" in turn.rewrite]
        assert in_rewrite == [each for each in descriptors if f"{each} {name}" in earlier]


def test_a_question_without_a_name_is_about_the_last_exchange():
    for conversation in generated("train").conversations:
        for last, turn in pairwise(conversation.turns):
            if not names_in(turn.question):
                assert subject_of(turn) in (subject_of(last), *names_in(last.response))


def pronouns_for_the_subject(turn):
    """Those that the rewrite resolves, unlike "its" in "Where does that river have its source?"."""
    return Counter(PRONOUN.findall(turn.question)) - Counter(PRONOUN.findall(turn.rewrite))


def test_it_never_follows_an_exchange_about_two_things():
    people = {name for name in descriptors_by_name() if " " in name and "Academy" not in name}
    for conversation in generated("train").conversations:
        for last, turn in pairwise(conversation.turns):
            if pronouns_for_the_subject(turn).keys() & {"it", "its", "there"}:
                assert {subject_of(last), *names_in(last.response)} - people == {subject_of(turn)}


# What the conversations hold


def goes_back(turn):
    name = subject_of(turn)
    earlier = history_text(turn.history[:-1])
    return name in turn.question and name in earlier


def follows_link(turn):
    return bool(turn.history) and turn.history[-1].response.endswith(subject_of(turn))


PHENOMENA = {
    "answer": (0.63, lambda turn: turn.actions == ("answer",)),
    "clarify": (0.11, lambda turn: turn.actions == ("clarify",)),
    "noanswer": (0.16, lambda turn: turn.actions == ("noanswer",)),
    "pronoun": (0.20, pronouns_for_the_subject),
    "name left out": (0.06, lambda t: ELLIPSIS.match(t.question) and not names_in(t.question)),
    "question left out": (0.08, lambda t: ELLIPSIS.match(t.question) and names_in(t.question)),
    "shift to a new entity": (0.20, is_new_topic),
    "shift to the last answer": (0.07, follows_link),
    "shift back": (0.04, goes_back),
    "short answer": (0.55, lambda t: t.answers and len(tokens(t.answers[0])) <= SHORT_TOKENS),
    "long answer": (0.12, lambda t: t.answers and len(tokens(t.answers[0])) > SHORT_TOKENS),
}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("phenomenon", PHENOMENA)
def test_phenomenon_reaches_its_minimum_share(phenomenon, split):
    minimum, occurs = PHENOMENA[phenomenon]
    assert share(bool(occurs(turn)) for turn in turns_of(split)[:3000]) >= minimum


def test_phrasing_varies():
    assert len({phrasing(turn) for turn in turns_of("dev")}) >= 150
