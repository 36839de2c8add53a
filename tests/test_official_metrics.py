"""The metrics that single benchmarks have, on worked examples."""

import random
from collections import Counter

import pytest
import sacrebleu

from convsearch_env import Action
from convsearch_env.evaluation import answers, evaluate_on
from data_support import (
    FixedRetriever,
    Scripted,
    inscit,
    inscit_label,
    inscit_turn,
    mtrag,
    mtrag_task,
)


def test_inscits_bleu_is_in_lower_case_against_both_labels(tmp_path):
    texts = "The port opened in 1702.", "Mara Vell  opened the port in 1702."
    driver = inscit(tmp_path, [inscit_turn(*(inscit_label(response=text) for text in texts))])
    agent = Scripted(Action.answer("the port opened in 1702 under Mara Vell."))
    assert evaluate_on(agent, driver)["BLEU"] == pytest.approx(0.5308, abs=5e-5)


@pytest.mark.parametrize("seed", range(40))
def test_bleu_from_counts_is_sacrebleus_corpus_score(seed):
    draw = random.Random(seed)

    def text(shortest):
        return " ".join(draw.choices(["a", "b", "c", "d,", "e.", "f"], k=draw.randint(shortest, 7)))

    turns = [(text(0), [text(1) for _ in range(draw.randint(1, 2))]) for _ in range(1 + seed % 5)]
    sums = Counter()
    for turn in turns:
        sums.update(answers.bleu_counts(*turn))
    streams = [[references[place] for _, references in turns] for place in (0, -1)]
    expected = sacrebleu.corpus_bleu([prediction for prediction, _ in turns], streams).score
    assert 100 * answers.bleu(sums) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "actions", "f1"),
    [
        ([["A:1", "B:3", "B:4"], ["A:2"]], [Action.search("x")], 2 / 3),
        ([["A:1", "A:2"]], [], 0),
        ([[]], [], 0),
    ],
)
def test_passage_f1_takes_the_last_retrieval_and_the_best_label(tmp_path, labels, actions, f1):
    turn = inscit_turn(*(inscit_label(evidence=each) for each in labels))
    driver = inscit(tmp_path, [turn], retriever=FixedRetriever("A:1", "A:2", "B:3"), top_k=2)
    scores = evaluate_on(Scripted(*actions, Action.noanswer()), driver)
    assert scores["passage_F1"] == pytest.approx(f1)


@pytest.mark.parametrize(
    ("prediction", "rouge", "recall"),
    [("In 1702 the port opened.", 0.6, 1), ("port-opened", 4 / 7, 0), ("東京", 0, 0)],
)
def test_mtrags_rouge_l_and_recall(tmp_path, prediction, rouge, recall):
    task = mtrag_task(targets=[{"speaker": "agent", "text": "the port opened in 1702"}])
    scores = evaluate_on(Scripted(Action.answer(prediction)), mtrag(tmp_path, [task]))
    assert (scores["ROUGE-L"], scores["token_recall"]) == pytest.approx((rouge, recall))
