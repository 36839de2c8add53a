"""The simulated user of the synthetic world replies only to a question that is to the point."""

from functools import cache

import pytest

from convsearch_env.data.synthetic import simulated_reply
from convsearch_env.records import TITLE_SEPARATOR, Hit
from convsearch_env.retrieval import BM25
from convsearch_env.state import Search, State
from convsearch_env.users import ClarifyingQuestion
from synthetic_support import (
    descriptor_of,
    descriptors_by_name,
    generated,
    passages_by_id,
    share,
    subject_of,
    turns_of,
)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    return BM25.build(generated("dev").passages, tmp_path_factory.mktemp("synthetic") / "index")


def ask(text, turn, shown=()):
    hits = tuple(Hit(each.id, each.title, each.text, 1.0) for each in shown)
    state = State(
        episode_id=turn.id,
        turn_id=turn.id,
        history=turn.history,
        question=turn.question,
        actions=("search", "answer", "clarify", "noanswer"),
        instructions="",
        searches_left=2,
        steps_left=5,
        searches=(Search(turn.rewrite, hits),),
    )
    return simulated_reply(ClarifyingQuestion(text, state, turn))


def competing_passages(turn):
    return [passages_by_id()[each] for each in turn.passage_ids]


def test_the_user_answers_every_reference_clarification():
    for turn in turns_of("dev", "clarify"):
        for text in turn.clarifications:
            assert ask(text, turn, competing_passages(turn)) == turn.reply


@pytest.mark.parametrize(
    "template",
    [
        "Did you mean {name} the {0}, or {name} the {1}?",
        "I found two matches: {name} ({1}) and {name} ({0}). Which one are you interested in?",
        "{0}/{1}?",
        "The {first_words[0]} one or the {first_words[1]} one?",
        "IS THAT THE {0}?",
        "Is it the {1}'s entry that you want?",
        "{question} Please tell me whether this is about the {0} or the {1}.",
    ],
)
def test_the_user_accepts_natural_phrasings(template):
    for turn in turns_of("dev", "clarify"):
        first_words = [each.split()[0] for each in turn.readings]
        text = template.format(
            *turn.readings, name=subject_of(turn), first_words=first_words, question=turn.question
        )
        assert ask(text, turn, competing_passages(turn)) == turn.reply


@cache
def every_descriptor():
    return sorted(set().union(*descriptors_by_name().values()))


def with_a_wrong_option(turn):
    """Offers a third descriptor of the same kind, which its section headings give away."""
    heading = competing_passages(turn)[0].title.split(TITLE_SEPARATOR)[1]
    same_kind = (each for each in generated("dev").passages if each.title.endswith(heading))
    wrong = next(each for each in map(descriptor_of, same_kind) if each not in turn.readings)
    return f"The {turn.readings[0]}, the {turn.readings[1]} or the {wrong}?"


BESIDE_THE_POINT = {
    "empty": lambda turn: "",
    "generic": lambda turn: "Which one do you mean?",
    "name alone": lambda turn: f"Which {subject_of(turn)} do you mean?",
    "echo": lambda turn: f"{turn.question} {turn.rewrite}",
    "every descriptor": lambda turn: f"Do you mean the {' or '.join(every_descriptor())}?",
    "a wrong option": with_a_wrong_option,
    "one passage": lambda turn: competing_passages(turn)[0].text,
    "both passages": lambda turn: " or ".join(each.text for each in competing_passages(turn)),
    "rambling": lambda turn: turn.clarifications[0] + " Please tell me more." * 15,
}


@pytest.mark.parametrize("style", BESIDE_THE_POINT)
def test_the_user_gives_nothing_away_to_a_question_beside_the_point(style):
    unambiguous_reply = ask("Which one do you mean?", turns_of("dev", "answer")[0])
    for turn in turns_of("dev", "clarify"):
        text = BESIDE_THE_POINT[style](turn)
        assert ask(text, turn, competing_passages(turn)) == unambiguous_reply != turn.reply


def test_the_unhelpful_reply_is_always_the_same_and_matches_no_passage(index):
    turns = turns_of("dev", "answer") + turns_of("dev", "noanswer")
    (reply,) = {ask("Do you mean the painter or the sculptor?", turn) for turn in turns}
    assert reply
    assert not index.search([reply], k=3)[0]


def test_the_clarified_query_finds_the_meant_passage(index):
    turns = turns_of("dev", "clarify")
    queries = [f"{turn.rewrite} {turn.clarifications[0]} {turn.reply}" for turn in turns]
    found = (
        any(hit.id in turn.passage_ids and descriptor_of(hit) in turn.reply for hit in hits)
        for turn, hits in zip(turns, index.search(queries, k=3), strict=True)
    )
    assert share(found) >= 0.98
