"""Indexes that release 0.1.0 built still open, and rank as they did."""

import pytest

from convsearch_env import Action, Driver
from convsearch_env.retrieval import BM25, Dense, RankBM25, open_index
from release_support import compute_rankings, enter_fixture_root, run_command, unpack_fixture


@pytest.fixture(autouse=True)
def _enter_fixture_root(tmp_path, monkeypatch):
    enter_fixture_root(tmp_path, monkeypatch)


def assert_rankings_equal(index, expected_rankings):
    rankings = compute_rankings(index, expected_rankings)
    for query, expected_scores in expected_rankings.items():
        assert list(rankings[query]) == list(expected_scores), query
        assert rankings[query] == pytest.approx(expected_scores, abs=1e-4), query


@pytest.mark.parametrize("name", ["default", "french"])
@pytest.mark.parametrize("load_index", [BM25.load, open_index], ids=["load", "open_index"])
def test_bm25_index_keeps_rankings(tmp_path, load_index, name):
    expected = unpack_fixture("bm25", tmp_path)
    assert_rankings_equal(load_index(f"bm25/{name}"), expected[name])


def test_bm25_index_keeps_settings_and_passages(tmp_path):
    unpack_fixture("bm25", tmp_path)
    index = BM25.load("bm25/french")
    assert (index.settings.k1, index.settings.b, index.settings.stemmer) == (1.4, 0.75, "french")
    passages = list(index.passages())
    assert len(index) == len(passages) == 18
    assert (passages[0].id, passages[0].title) == ("accented", "Zürvald")
    assert passages[0].text == "The café of Zürvald serves crème to naïve guests."


def test_rank_bm25_uses_stored_analysis(tmp_path):
    expected_rankings = unpack_fixture("bm25", tmp_path)["default"]
    rankings = compute_rankings(RankBM25(BM25.load("bm25/default")), expected_rankings)
    for query, expected_scores in expected_rankings.items():
        assert rankings[query] == pytest.approx(expected_scores, abs=1e-4), query


def test_environment_searches_stored_bm25_index(tmp_path):
    expected_scores = unpack_fixture("bm25", tmp_path)["default"]["1,200"]
    driver = Driver.make(
        "ConvSearch-Custom-v0", dataset="custom/conversations.jsonl", retriever="bm25/default"
    )
    (step,) = driver.step([driver.start("c1")], [Action.search("1,200")])
    assert [hit.id for hit in step.episode.state.searches[0].hits] == list(expected_scores)


@pytest.mark.parametrize("name", ["exact", "compressed"])
def test_dense_index_keeps_rankings(tmp_path, name):
    expected = unpack_fixture("dense", tmp_path)
    assert_rankings_equal(open_index(f"dense/{name}"), expected[name])


def test_dense_index_accepts_moved_encoder(tmp_path):
    expected = unpack_fixture("dense", tmp_path)
    encoder_directory = (tmp_path / "dense/encoder").rename(tmp_path / "moved-encoder")
    index = Dense.load("dense/compressed", encoder=encoder_directory)
    assert_rankings_equal(index, expected["compressed"])


@pytest.mark.parametrize("index_directory", ["bm25/default", "dense/exact", "dense/compressed"])
def test_verify_accepts_stored_index(tmp_path, index_directory):
    unpack_fixture(index_directory.partition("/")[0], tmp_path)
    assert index_directory in run_command("verify", index_directory)
