"""The metrics' definitions, on worked examples."""

import pytest

from convsearch_env import Action
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.evaluation import evaluate_on
from convsearch_env.evaluation.answers import answer_scores
from data_support import (
    FixedRetriever,
    Scripted,
    custom_driver,
    inscit,
    inscit_label,
    inscit_turn,
    searching,
    topiocqa,
    topiocqa_row,
    write_lines,
)

RANKING_METRICS = ("nDCG@3", "RR", "R@10", "R@100")
SILENT = Scripted(Action.noanswer())


def conversations(*turns):
    return [{"turns": [{"question": "Eels?", "answers": ["Eels"], **turn}]} for turn in turns]


def ranking(scores):
    return [scores[name] for name in RANKING_METRICS]


# Answers


@pytest.mark.parametrize(
    ("name", "prediction", "references", "f1", "exact"),
    [
        ("Custom", "The red harbor, in 1702.", ["red harbor"], 0.6667, 0),
        ("Custom", "salt salt fish", ["salt and fish"], 0.6667, 0),
        ("Custom", "well-known", ["well known"], 0, 0),
        ("Custom", "the", ["a"], 1, 1),
        ("Custom", "the", ["salt"], 0, 0),
        ("Custom", "“café”", ["café", "“cafe”"], 0, 0),
        ("Custom", "Mara Vell", ["Vell", "mara vell"], 1, 1),
        ("TopiOCQA", "Vell", ["Mara Vell"], 0.6667, 0),
        (
            "TopiOCQA",
            "Mara Vell",
            ["Mara Vell", "Captain Mara Vell", "Vell", "a sailor"],
            0.95,
            0.75,
        ),
        ("TopiOCQA", "in 1702", ["1702", "In 1702.", "in 1702", "UNANSWERABLE"], 1, 1),
        ("TopiOCQA", "UNANSWERABLE", ["UNANSWERABLE", "salt", "salt fish", "fish"], 0.75, 0.75),
        ("INSCIT", "It's a well-known port.", ["The port is well known."], 0.6667, 0),
        ("MTRAG", "It's a well-known port.", ["The port is well known."], 0.2857, 0),
        (
            "INSCIT",
            "Vell's ship didn't sink.",
            ["Her ship did not sink.", "Which ship do you mean?"],
            0.5455,
            0,
        ),
        ("INSCIT", "didn’t sail 1702-1710 in/out", ["did n’t sail 1702 1710 in out"], 1, 1),
    ],
)
def test_official_f1_and_em(name, prediction, references, f1, exact):
    scores = answer_scores(BENCHMARKS[name], prediction, references)
    assert scores == pytest.approx((f1, exact), abs=5e-5)


@pytest.mark.parametrize("reward", ["convagent", "search-r1"])
def test_f1_is_the_benchmarks_whatever_the_reward(tmp_path, reward):
    more = [{"Answer": text} for text in ("Captain Mara Vell", "Vell", "a sailor")]
    driver = topiocqa(tmp_path, [topiocqa_row(Additional_answers=more)], reward=reward)
    scores = evaluate_on(Scripted(Action.answer("Mara Vell")), driver)
    assert (scores["F1"], scores["EM"], scores["return_outcome"]) == pytest.approx((0.95, 0.75, 1))


def test_noanswer_reads_unanswerable_or_an_apology(tmp_path):
    apology = "Sorry, I could not find an answer to that."
    for driver in (
        topiocqa(tmp_path, [topiocqa_row(answer="UNANSWERABLE")]),
        custom_driver(tmp_path, conversations({"actions": ["noanswer"], "answers": []})),
        inscit(tmp_path, [inscit_turn(inscit_label("noAnswerNoRelevantInfo", apology))]),
    ):
        assert evaluate_on(SILENT, driver)["EM"] == 1


def test_f1_judges_the_clarifying_question_and_not_the_answer_after_it(tmp_path):
    agent = Scripted(Action.clarify("Which river?"), Action.answer("Eels"))
    scores = evaluate_on(agent, custom_driver(tmp_path, conversations({})))
    assert (scores["F1"], scores["action_accuracy"], scores["return_outcome"]) == (0, 0, 1)


def test_a_turn_without_a_reply_scores_nothing(tmp_path):
    driver = custom_driver(tmp_path, conversations({"answers": ["The"]}))
    scores = evaluate_on(Scripted(Action.search("eels"), "hmm"), driver)
    assert (scores["F1"], scores["EM"], scores["action_macro_F1"]) == (0, 0, 0)
    assert (scores["searches"], scores["invalid_rate"]) == pytest.approx((1, 5 / 6))


# Ranking


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["x", "a", "y", "b"], [0.3869, 0.5, 1, 1]),
        (["x", "x", "a", "a", "y", "b"], [0.3869, 0.5, 1, 1]),
        (["a", *map(str, range(9)), "b"], [0.6131, 1, 0.5, 1]),
        ([*map(str, range(99)), "a"], [0, 0.01, 0, 0.5]),
    ],
    ids=["worked example", "repeats", "rank 11", "rank 100"],
)
def test_ranking_follows_the_retrievers_order_to_depth_100(tmp_path, ids, expected):
    dataset = conversations({"passage_ids": ["a", "b"]})
    driver = custom_driver(tmp_path, dataset, retriever=FixedRetriever(*ids), top_k=1)
    assert ranking(evaluate_on(searching("eels"), driver)) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    ("actions", "rr"),
    [
        ([Action.search("salt"), Action.search("eels")], 1),
        ([Action.search("eels"), Action.search("salt")], 0),
        ([Action.search("unheard"), Action.clarify("Eels?")], 1),
    ],
)
def test_the_last_retrieval_is_ranked(tmp_path, actions, rr):
    driver = custom_driver(tmp_path, conversations({"passage_ids": ["p3"]}))
    assert evaluate_on(Scripted(*actions, Action.noanswer()), driver)["RR"] == rr


@pytest.mark.parametrize("agent", [SILENT, searching("salt"), searching("unheard")])
def test_an_agent_that_finds_nothing_scores_zero(tmp_path, agent):
    dataset = conversations({"passage_ids": ["p3"]})
    assert ranking(evaluate_on(agent, custom_driver(tmp_path, dataset))) == [0, 0, 0, 0]


def test_an_agent_that_never_searches_an_own_retriever_scores_zero(tmp_path):
    driver = custom_driver(tmp_path, retriever=FixedRetriever("p3"))
    assert ranking(evaluate_on(SILENT, driver)) == [0, 0, 0, 0]


@pytest.mark.parametrize("agent", [SILENT, searching("eels")])
@pytest.mark.parametrize("own_retriever", [False, True])
def test_ranking_is_absent_where_ids_cannot_match(tmp_path, agent, own_retriever):
    corpus = write_lines(tmp_path / "other.jsonl", [{"id": "doc3", "text": "Eels."}])
    arguments = {"retriever": FixedRetriever("doc3")} if own_retriever else {"corpus": corpus}
    scores = evaluate_on(agent, custom_driver(tmp_path, **arguments))
    assert set(scores.absent) == set(RANKING_METRICS)
    assert set(scores).isdisjoint(RANKING_METRICS)
    with pytest.raises(KeyError, match="RR is absent: no passage of the retriever has a gold id"):
        scores["RR"]


def test_ranking_is_absent_without_gold_passages(tmp_path):
    scores = evaluate_on(searching("eels"), custom_driver(tmp_path, conversations({})))
    assert scores.absent["nDCG@3"] == "no turn has gold passages"
    assert scores.get("nDCG@3") is None


def test_unjudged_and_unanswered_turns_are_not_unanswerable(tmp_path):
    rows = [topiocqa_row(1), topiocqa_row(2, Gold_passage=None), topiocqa_row(3, answer="")]
    agent = Scripted(Action.search("Mara"), Action.answer("Mara Vell"))
    scores = evaluate_on(agent, topiocqa(tmp_path, rows))
    assert ["R@10" in turn.scores for turn in scores.turns] == [True, False]
    assert (scores["R@10"], scores["action_accuracy"], scores["F1"]) == (1, 1, 1)
    assert "Turns of the split left out for having no label: 1." in scores.notes


# Actions


def test_action_metrics_take_a_right_action_as_the_label(tmp_path):
    both = {"actions": ["clarify", "answer"], "clarifications": ["Which?"]}
    neither = both | {"actions": ["clarify", "noanswer"]}
    driver = custom_driver(tmp_path, conversations({}, both, neither))
    scores = evaluate_on(Scripted(Action.answer("Eels")), driver)
    assert {name: scores[name] for name in scores if name.startswith(("a", "c", "no"))} == (
        pytest.approx(
            {
                "action_accuracy": 2 / 3,
                "action_macro_F1": (0.8 + 0) / 2,
                "answer_precision": 2 / 3,
                "answer_recall": 1,
                "clarify_precision": 0,
                "clarify_recall": 0,
            }
        )
    )
