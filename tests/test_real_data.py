"""Counts, checksums and reference figures on the real benchmarks. They skip without the files."""

import csv
import hashlib
from collections import Counter
from statistics import fmean
from types import SimpleNamespace

import gymnasium as gym
import pytest

from convsearch_agents.loading import load_agent
from convsearch_cli.main import main
from convsearch_env import Action
from convsearch_env.data import coral, qrecc
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.evaluation import answers, evaluate_on, evaluation_driver
from convsearch_env.evaluation.results import read_results
from data_support import (
    CORAL,
    INSCIT,
    MTRAG,
    PASSAGES,
    QRECC,
    REAL_FILES,
    TOPIOCQA,
    Scripted,
    write_lines,
)

ECHO = SimpleNamespace(act=lambda states: [Action.answer(state.question) for state in states])
# Conversations, labelled turns, turns with gold passages, and passages of the default corpus.
# QReCC and CORAL come without passages, and search three invented ones here.
COUNTS = {
    (TOPIOCQA, "train"): (3509, 45_450, 45_450, 29_788),
    (TOPIOCQA, "dev"): (205, 2514, 2514, 31_214),
    (INSCIT, "train"): (250, 1443, 1416, 2823),
    (INSCIT, "dev"): (86, 502, 485, 3816),
    (MTRAG, "human"): (110, 842, 777, 366_479),
    (MTRAG, "un"): (507, 507, 332, 366_479),
    (QRECC, "train"): (9714, 57_946, 0, 3),  # 1,109 more conversations have no answer
    (CORAL, "test"): (15, 49, 23, 3),
}


@pytest.fixture
def get_arguments(real_data, tmp_path):
    def get(env_id):
        arguments = {"data_dir": real_data(*REAL_FILES[env_id])}
        if env_id in (QRECC, CORAL):
            arguments["corpus"] = write_lines(tmp_path / "passages.jsonl", PASSAGES)
        return arguments

    return get


@pytest.fixture
def real(get_arguments):
    return lambda env_id, **extra: evaluation_driver(env_id, **get_arguments(env_id) | extra)


@pytest.mark.parametrize(("env_id", "split"), COUNTS)
def test_split_has_published_counts(get_arguments, env_id, split):
    env = gym.make(env_id, split=split, **get_arguments(env_id))
    driver = env.unwrapped.driver
    turns = driver.data.turns.values()
    judged_count = sum(bool(turn.passage_ids) for turn in turns)
    counts = len(driver.episode_ids), len(turns), judged_count, len(driver.retriever)
    assert counts == COUNTS[env_id, split]
    env.reset(seed=0)
    assert env.step(Action.search("river"))[0].startswith("<information>")


@pytest.mark.parametrize(("env_id", "split"), COUNTS)
def test_split_trains_and_benchmarks(get_arguments, tmp_path, env_id, split):
    flags = [f"--env={key}={value}" for key, value in get_arguments(env_id).items()]
    run, scores = str(tmp_path / "run"), tmp_path / "scores"
    train = ["train", "compact", f"{env_id}@{split}[:10]", "--steps=2", "--turns-per-step=4"]
    assert main([*train, *flags, "--out", run]) == 0
    bench = ["bench", f"{env_id}@{split}[10:14]", "--agent", "baselines", run]
    assert main([*bench, *flags, "--out", str(scores)]) == 0
    metrics = {agent.name: agent.metrics for agent in read_results(scores).agents}
    assert metrics[run]["invalid_rate"] == 0
    assert metrics["oracle"]["return"] > metrics["word-salad"]["return"]


@pytest.mark.parametrize(
    ("env_id", "split", "actions"),
    [
        (TOPIOCQA, "train", {"answer": 41_798, "noanswer": 3652}),
        (TOPIOCQA, "dev", {"answer": 2340, "noanswer": 174}),
        (INSCIT, "dev", {"answer": 393, "clarify": 48, "answer clarify": 44, "noanswer": 17}),
        (MTRAG, "human", {"answer": 787, "noanswer": 55}),
        (MTRAG, "un", {"answer": 332, "clarify": 78, "noanswer": 97}),
    ],
)
def test_split_has_published_action_counts(real, env_id, split, actions):
    turns = real(env_id, split=split).data.turns.values()
    assert Counter(" ".join(sorted(turn.actions)) for turn in turns) == actions


def test_topiocqa_dev_has_four_references_and_rewrites(real):
    turns = real(TOPIOCQA).data.turns.values()
    assert {(len(turn.references), bool(turn.rewrite)) for turn in turns} == {(4, True)}


def test_qrecc_train_counts_turns_without_answer(real):
    data = real(QRECC, split="train").data
    assert len(data.turns) + data.whole.skipped == 63_501


@pytest.mark.parametrize(
    ("split", "pattern"),
    [
        ("human", "mtrag-human/retrieval_tasks/{}/qrels/dev.tsv"),
        ("un", "mtragun-human/retrieval_tasks/qrels/{}.tsv"),
    ],
)
@pytest.mark.parametrize("domain", BENCHMARKS["MTRAG"].domains)
def test_mtrag_gold_equals_official_qrels(real, real_data, split, pattern, domain):
    file = f"mtrag/{pattern.format(domain)}"
    with (real_data(file) / file).open(encoding="utf-8") as lines:
        rows = csv.DictReader(lines, delimiter="\t")
        expected = {(row["query-id"].replace("<::>", ":"), row["corpus-id"]) for row in rows}
    driver = real(MTRAG, split=split, domain=domain)
    turns = driver.data.turns.values()
    assert {(turn.id, key) for turn in turns for key in turn.passage_ids} == expected
    assert {key for _, key in expected} <= {passage.id for passage in driver.index.passages()}


def test_mtrag_lists_every_conversation_that_un_repeats(real):
    human, un = (
        {
            (turn.history, turn.question, turn.response): turn.conversation_id
            for turn in real(MTRAG, split=split).data.turns.values()
        }
        for split in ("human", "un")
    )
    repeats = {human[key]: un[key] for key in human.keys() & un.keys()}
    assert repeats == BENCHMARKS["MTRAG"].repeated_conversations


PINNED_FILES = {
    f"{name.lower()}/{file.path}": file.checksum
    for name in ("INSCIT", "MTRAG")
    for files in (*BENCHMARKS[name].splits.values(), BENCHMARKS[name].full_corpus.values())
    for file in files
    if file.required and not file.is_large
}


@pytest.mark.parametrize("file", PINNED_FILES)
def test_checksum_matches_upstream_file(real_data, file):
    digest = hashlib.sha256((real_data(file) / file).read_bytes()).hexdigest()
    assert PINNED_FILES[file] == f"sha256:{digest}"


@pytest.mark.parametrize(
    ("env_id", "split", "agent", "expected"),
    [
        (TOPIOCQA, "dev", "question", {"nDCG@3": 11.0, "F1": 10.0, "return": 63}),
        (TOPIOCQA, "dev", "last-exchange", {"nDCG@3": 26.7, "F1": 11.5, "return": 71}),
        (TOPIOCQA, "dev", "stopwords", {"nDCG@3": 0, "F1": 15.7, "return": 61}),
        (TOPIOCQA, "dev", "word-salad", {"F1": 17.5, "return": 81}),
        (TOPIOCQA, "dev", "gold-rewrite", {"nDCG@3": 43.1, "F1": 16.3, "return": 82}),
        (MTRAG, "human", "last-exchange", {"nDCG@10": 18.8, "R@10": 24.9}),
        (MTRAG, "un", "question", {"nDCG@5": 27.4}),
        (MTRAG, "un", "last-exchange", {"nDCG@5": 27.4}),
        # The BM25 rows that MTRAG's authors publish.
        (MTRAG, "human", "question", {"nDCG@10": 21, "R@10": 27}),
        (MTRAG, "human", "gold-rewrite", {"nDCG@10": 25, "R@10": 33}),
    ],
)
def test_baseline_matches_reference_figures(real, env_id, split, agent, expected):
    driver = real(env_id, split=split)
    scores = evaluate_on(load_agent(agent, driver, 0), driver)
    assert {name: 100 * scores[name] for name in expected} == pytest.approx(expected, abs=1.5)


def test_topiocqa_score_of_abstaining_follows_leave_one_out_rule(real):
    driver = real(TOPIOCQA)
    counts = [turn.references.count("UNANSWERABLE") for turn in driver.data.turns.values()]
    expected = fmean({0: 0, 1: 0.75}.get(count, 1) for count in counts)
    assert evaluate_on(Scripted(Action.noanswer()), driver)["EM"] == pytest.approx(expected)


def test_inscit_f1_and_bleu_of_echoing_equal_the_official_scripts(real):
    scores = evaluate_on(ECHO, real(INSCIT))
    assert (100 * scores["F1"], 100 * scores["BLEU"]) == pytest.approx((16.65, 0.71), abs=0.005)


def test_inscits_second_label_against_its_first_and_its_ceiling(real):
    turns = real(INSCIT).data.turns.values()
    pairs, sums = [turn for turn in turns if len(turn.references) == 2], Counter()
    for turn in pairs:
        sums.update(answers.bleu_counts(turn.references[1], turn.references[:1]))
    inscit = BENCHMARKS["INSCIT"]
    found = [
        fmean(answers.answer_scores(inscit, t.references[1], t.references[:1])[0] for t in pairs),
        answers.bleu(sums),
        fmean(answers.passage_f1(turn.evidence[1], turn.evidence[:1]) for turn in pairs),
        fmean(answers.passage_f1(max(turn.evidence), turn.evidence) for turn in turns),
    ]
    assert [100 * each for each in found] == pytest.approx([42.98, 27.81, 50.24, 96.61], abs=0.005)


def test_scattered_qrecc_turns(real_data):
    file = "qrecc/sample_2000_turns.json"
    split = qrecc.read("train", real_data(file) / file)
    turns = [turn for each in split.conversations for turn in each.turns]
    assert (len(turns), sum(bool(t.passage_ids) for t in turns), split.skipped) == (1797, 927, 203)


def test_corals_first_conversations(real_data):
    file = "coral/test/new_test_conversation.json"
    conversations = coral.read("test", real_data(file) / file, None).conversations[:15]
    turns = [turn for each in conversations for turn in each.turns]
    assert (len(turns), sum(not turn.passage_ids for turn in turns)) == (49, 26)
    assert not any(f"[{name}]" in turn.response for turn in turns for name in turn.passage_ids)
