"""The corpus that each benchmark searches by default, and MTRAG's routing by domain."""

import json
import pickle

import gymnasium as gym
import pyarrow.parquet as pq
import pytest

from convsearch_agents.adapters.export import export_turns, open_turn
from convsearch_agents.bench import bench
from convsearch_env import Action, DataError, Driver, MissingDataError, OptionError
from convsearch_env.evaluation import evaluate_on, evaluation_driver
from data_support import (
    INSCIT,
    INSCIT_DEV,
    MTRAG,
    MTRAG_HUMAN,
    MTRAG_UN,
    TOPIOCQA,
    TOPIOCQA_DEV,
    TOPIOCQA_TRAIN,
    inscit_evidence,
    inscit_label,
    inscit_turn,
    json_lines,
    mtrag_task,
    passage_ids,
    searching,
    topiocqa_row,
    write,
    write_lines,
    write_zip,
)


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVSEARCH_DATA", str(tmp_path))
    write_lines(tmp_path / TOPIOCQA_DEV, [topiocqa_row(n, passage=n) for n in (1, 2)])
    write_lines(tmp_path / TOPIOCQA_TRAIN, [topiocqa_row(n, passage=n) for n in (2, 3)])
    for file, prefix in [(MTRAG_HUMAN, "h"), (MTRAG_UN, "u")]:
        tasks = [
            mtrag_task(
                f"{prefix}{number}",
                Collection=domain,
                contexts=[{"document_id": f"{domain}-port", "text": "A port."}],
            )
            for number, domain in enumerate(["govt", "fiqa", "govt"])
        ]
        write_lines(tmp_path / file, tasks)
    for domain in ("govt", "fiqa"):
        rows = [{"_id": f"{domain}-{word}", "text": f"A {word}."} for word in ("port", "mill")]
        path = tmp_path / f"mtrag/corpora/passage_level/{domain}.jsonl.zip"
        write_zip(path, {f"{domain}.jsonl": json_lines(rows)})


@pytest.mark.parametrize(
    ("arguments", "corpus_name", "expected_ids"),
    [
        ({"split": "dev"}, "pooled+train", [1, 2, 3]),
        ({"split": "dev[:1]"}, "pooled+train", [1, 2, 3]),
        ({"split": "dev", "corpus": "pooled"}, "pooled", [1, 2]),
        ({}, "pooled+train", [2, 3]),
    ],
)
def test_topiocqa_adds_training_passages_by_default(arguments, corpus_name, expected_ids):
    driver = Driver.make(TOPIOCQA, **arguments)
    assert driver.corpus == corpus_name
    assert passage_ids(driver) == [f"wiki:{number}" for number in expected_ids]
    assert evaluate_on(searching("Mara"), driver).notes[0].startswith("Pooled corpus")


def test_changed_training_file_rebuilds_index(tmp_path):
    Driver.make(TOPIOCQA, split="dev")
    write_lines(tmp_path / TOPIOCQA_TRAIN, [topiocqa_row(passage=9)])
    assert passage_ids(Driver.make(TOPIOCQA, split="dev")) == ["wiki:1", "wiki:2", "wiki:9"]


def test_inscit_keeps_split_text_of_passage_that_train_also_has(tmp_path):
    edited = inscit_evidence("Ull:1") | {"passage_text": "An edited text."}
    for file, evidence in [(INSCIT_DEV, ["Ull:1"]), ("inscit/data/train.json", [edited, "Ull:2"])]:
        turns = [inscit_turn(inscit_label(evidence=evidence))]
        write(tmp_path / file, json.dumps({"a": {"turns": turns}}))
    texts = [passage.text for passage in evaluation_driver(INSCIT).retriever.passages()]
    assert texts == ["The text of Ull:1.", "The text of Ull:2."]


@pytest.mark.parametrize(
    ("env_id", "file"),
    [(TOPIOCQA, TOPIOCQA_TRAIN), (MTRAG, "mtrag/corpora/passage_level/fiqa.jsonl.zip")],
)
def test_missing_default_corpus_raises_and_names_pooled(tmp_path, env_id, file):
    (tmp_path / file).unlink()
    with pytest.raises(MissingDataError, match=f"{file} is missing.*corpus='pooled' searches"):
        evaluation_driver(env_id)
    assert evaluation_driver(env_id, corpus="pooled").corpus == "pooled"


def test_training_split_without_passages_raises(tmp_path):
    write_lines(tmp_path / TOPIOCQA_TRAIN, [topiocqa_row(Gold_passage=None)])
    with pytest.raises(DataError, match=r"training split .* has no passages"):
        evaluation_driver(TOPIOCQA)


def test_mtrag_trains_on_human_and_evaluates_on_un():
    assert gym.make(MTRAG).unwrapped.episode_ids == ("h0", "h1", "h2")
    driver = evaluation_driver(MTRAG)
    assert (driver.episode_ids, driver.corpus) == (("u0", "u1", "u2"), "full")
    assert len(driver.retriever) == 4


@pytest.mark.parametrize("retriever", ["bm25", "rank-bm25"])
def test_mtrag_turns_search_only_their_domain(retriever):
    driver = pickle.loads(pickle.dumps(Driver.make(MTRAG, retriever=retriever)))
    episodes = [driver.start(episode_id) for episode_id in ("h0", "h2", "h1", "h2", "h1")]
    actions = [Action.search("port"), Action.noanswer(), Action.search("mill")]
    actions += [Action.search("mill"), Action.clarify("Which one?")]
    hit_ids = [
        [hit.id for search in step.episode.state.searches for hit in search.hits]
        for step in driver.step(episodes, actions)
    ]
    assert hit_ids == [["govt-port"], [], ["fiqa-mill"], ["govt-mill"], ["fiqa-port"]]
    scores = evaluate_on(searching("port"), driver)
    assert [turn.ranking for turn in scores.turns] == [
        ("govt-port",),
        ("fiqa-port",),
        ("govt-port",),
    ]
    assert (scores["R@100"], scores.notes) == (1, [])


def test_mtrag_domains_share_one_encoder(e5):
    driver = Driver.make(MTRAG, retriever="dense", encoder=e5)
    assert len({id(dense.encoder) for dense in driver.retriever.retrievers.values()}) == 1
    assert evaluate_on(searching("port"), driver)["RR"] == 1


def test_mtrag_query_without_turn_searches_all_domains():
    driver = Driver.make(MTRAG, distractors=[{"id": "added", "text": "Port, port."}])
    (hits,) = driver.retriever.search(["port"], 10)
    assert [hit.id for hit in hits] == ["added", "fiqa-port", "govt-port"]


def test_mtrag_task_of_unknown_domain_raises(tmp_path):
    write_lines(tmp_path / MTRAG_HUMAN, [mtrag_task(), mtrag_task("cd", Collection="banking")])
    with pytest.raises(DataError, match="'cd' is in none of MTRAG's domains"):
        Driver.make(MTRAG)


def test_bench_resumes_on_stored_corpus_and_rejects_another(tmp_path):
    output_directory = tmp_path / "out"
    bench(TOPIOCQA, ["question"], {"corpus": "pooled"}, output_directory)
    results = bench(TOPIOCQA, ["history"], {}, output_directory, resume=True)
    assert (results.corpus_size, len(results.agents)) == (2, 2)
    with pytest.raises(OptionError, match="the corpus has changed"):
        bench(TOPIOCQA, ["random"], {"corpus": "pooled+train"}, output_directory, resume=True)


def test_export_records_default_split_and_corpus(tmp_path):
    export_turns(tmp_path / "turns.parquet", MTRAG)
    driver = open_turn(pq.read_table(tmp_path / "turns.parquet").to_pylist()[0]).shared.driver
    assert (driver.data.name, driver.corpus) == ("human", "full")
