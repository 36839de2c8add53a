"""Dense and hybrid retrieval, with a real encoder and with tiny random ones."""

import json
import pickle
import random
import shutil

import faiss
import gymnasium as gym
import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

from convsearch_cli.main import main
from convsearch_env import Action, DataError, Driver, Hit, OptionError, Passage, evaluate
from convsearch_env.options import Options
from convsearch_env.retrieval import BM25, Dense, Encoder, Hybrid, open_index, vectors

PASSAGES = [
    Passage("eel", "Eel", "Eels are long fish that breed in the Sargasso Sea."),
    Passage("car", "Automobile", "Karl Benz patented the first motor vehicle in 1886."),
    Passage("tea", "Tea", "The drink is made by pouring hot water over cured leaves."),
]
WORDS = [
    "red",
    "blue",
    "fox",
    "whale",
    "river",
    "town",
    "king",
    "stone",
    "bread",
    "night",
    "salt",
    "iron",
    "glass",
    "wolf",
    "moon",
]


def random_passages(count):
    draw = random.Random(0)
    return [Passage(str(n), "", " ".join(draw.choices(WORDS, k=6))) for n in range(count)]


def ids(hits):
    return [hit.id for hit in hits]


@pytest.fixture(scope="module")
def toy(e5, tmp_path_factory):
    def saved(width=16, seed=0, folder=None):
        folder = folder or tmp_path_factory.mktemp(f"toy{width}")
        torch.manual_seed(seed)
        sizes = {"hidden_size": width, "intermediate_size": width, "num_attention_heads": 1}
        BertModel(BertConfig(num_hidden_layers=1, **sizes)).save_pretrained(folder)
        AutoTokenizer.from_pretrained(e5).save_pretrained(folder)
        return folder

    return saved


@pytest.fixture(scope="module")
def dense(e5, tmp_path_factory):
    return Dense.build(PASSAGES, tmp_path_factory.mktemp("dense"), encoder=e5)


def test_it_finds_by_meaning_what_shares_no_word(dense):
    found = dense.search(["who invented cars?", "a warm beverage", " "], k=1)
    assert list(map(ids, found)) == [["car"], ["tea"], []]


def test_scores_are_those_of_e5_s_own_recipe(dense, e5):
    texts = ["query: fish", *(f"passage: {each.title} {each.text}" for each in PASSAGES)]
    tokenizer, model = AutoTokenizer.from_pretrained(e5), AutoModel.from_pretrained(e5)
    with torch.no_grad():
        means = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    query, *passages = torch.nn.functional.normalize(torch.stack(means))
    expected = {p.id: (query @ vector).item() for p, vector in zip(PASSAGES, passages, strict=True)}
    assert {hit.id: hit.score for hit in dense.search(["fish"], k=5)[0]} == pytest.approx(
        expected, abs=1e-4
    )


def test_a_long_query_keeps_its_end(dense, e5):
    encoder = Encoder(e5, max_tokens=16)
    ends = "where do eels breed? " * 4
    first, second = encoder.queries(["tea leaves " * 50 + ends, "motor cars \ud800 " * 50 + ends])
    assert first == pytest.approx(second, abs=1e-5)


def test_a_pickle_holds_no_model_and_searches_alike(dense):
    saved = pickle.dumps(dense)
    assert len(saved) < 1000
    assert ids(pickle.loads(saved).search(["fish"])[0]) == ids(dense.search(["fish"])[0])


def test_padding_is_never_read_as_a_passage():
    class Padded:
        metric_type = faiss.METRIC_INNER_PRODUCT

        def search(self, queries, k):
            return np.array([[0.5, -1e38, -1e38]]), np.array([[1, -1, -1]])

    assert vectors.nearest(Padded(), None, 3) == [[(0.5, 1)]]


def test_another_encoder_is_refused_at_load_and_both_are_named(toy, tmp_path):
    own = toy(8)
    Dense.build(PASSAGES, tmp_path / "index", encoder=own)
    others = {
        "16 dimensions": Encoder(toy(16)),
        "toy8": Encoder(toy(8, seed=1)),
        "cls pooling": Encoder(own, pooling="cls"),
    }
    for named, other in others.items():
        with pytest.raises(OptionError, match=f"8 dimensions, mean pooling.* and .*{named}"):
            Dense.load(tmp_path / "index", other)
    moved = shutil.move(own, tmp_path / "moved")
    assert len(open_index(tmp_path / "index", moved).search(["fish"])[0]) == 3


def test_an_environment_takes_an_index_whose_encoder_has_moved(toy, tmp_path):
    dense = Dense.build(PASSAGES, tmp_path / "dense", encoder=(own := toy()))
    moved = str(shutil.move(own, tmp_path / "moved"))
    driver = Driver(Options.of({"split": "dev[:1]", "retriever": dense.folder, "encoder": moved}))
    assert ids(driver.retriever.search(["fish"])[0]) == ids(dense.search(["fish"])[0])
    sparse = BM25.build(PASSAGES, tmp_path / "sparse")
    with pytest.raises(OptionError, match="is not dense"):
        Driver(Options.of({"split": "dev[:1]", "retriever": sparse.folder, "encoder": moved}))


def test_code_in_the_folder_of_an_index_s_encoder_is_never_run(toy, tmp_path):
    Dense.build(PASSAGES, tmp_path / "index", encoder=(model := toy()))
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nclass Own: ...")
    module = {"idx": 0, "name": "0", "path": "", "type": "own.Own"}
    (model / "modules.json").write_text(json.dumps([module]))
    with pytest.raises(OptionError, match="Cannot load the encoder"):
        open_index(tmp_path / "index").search(["fish"])
    assert not (tmp_path / "ran").exists()


def test_an_open_index_keeps_its_own_vectors_through_a_rebuild(toy, tmp_path):
    encoder = Encoder(toy(), pooling="cls")
    old = Dense.load(Dense.build(PASSAGES, tmp_path / "index", encoder=encoder).folder)
    Dense.build(PASSAGES[::-1], tmp_path / "index", encoder=encoder, overwrite=True)
    new = Dense.load(tmp_path / "index", encoder.asked.model)
    assert ids(old.search(["fish"])[0]) == ids(new.search(["fish"])[0])
    assert old.identity != new.identity


def test_weights_that_changed_under_one_name_are_noticed(toy, tmp_path):
    folder = toy()
    Dense.build(PASSAGES, tmp_path / "index", encoder=folder)
    arguments = {"corpus": PASSAGES, "retriever": "dense", "encoder": folder, "split": "dev[:1]"}
    before = gym.make("ConvSearch-Synthetic-v0", **arguments).unwrapped.driver.retriever
    toy(seed=1, folder=folder)
    with pytest.raises(OptionError, match="gives other vectors"):
        open_index(tmp_path / "index").search(["fish"])
    after = gym.make("ConvSearch-Synthetic-v0", **arguments).unwrapped.driver.retriever
    assert after.folder != before.folder
    assert after.search(["fish"])[0]


class Interrupted(Encoder):
    encoded, most = 0, 10**9

    def passages(self, passages):
        if self.encoded + len(passages) > self.most:
            raise KeyboardInterrupt
        self.encoded += len(passages)
        return super().passages(passages)


@pytest.mark.parametrize(
    ("change", "encoded"), [(None, 1 + 30), ("weights", 1 + 50), ("corpus", 50)]
)
def test_encoding_goes_on_unless_its_input_changed(toy, tmp_path, monkeypatch, change, encoded):
    monkeypatch.setattr(vectors, "CHUNK_PASSAGES", 10)
    passages, model, folder = random_passages(50), toy(), tmp_path / "index"
    first = Interrupted(model)
    first.most = 30
    with pytest.raises(KeyboardInterrupt):
        Dense.build(passages, folder, encoder=first)
    assert not folder.exists()
    if change == "weights":
        toy(seed=1, folder=model)
    if change == "corpus":
        passages.reverse()
    Dense.build(passages, folder, encoder=(second := Interrupted(model)))
    assert second.encoded == encoded
    assert not list(tmp_path.rglob("*.resumable"))
    whole = Dense.build(passages, tmp_path / "whole", encoder=model).folder
    assert (folder / "vectors.faiss").read_bytes() == (whole / "vectors.faiss").read_bytes()


def test_a_compressed_index_is_smaller_and_finds_much_the_same(toy, tmp_path):
    passages, encoder = random_passages(1000), Encoder(toy(64))
    flat, small = (
        Dense.build(passages, tmp_path / str(flag), encoder=encoder, compressed=flag)
        for flag in (False, True)
    )
    sizes = [(each.folder / "vectors.faiss").stat().st_size for each in (flat, small)]
    assert sizes[1] < sizes[0] / 4
    queries = [each.text for each in passages[:50]]
    pairs = zip(flat.search(queries, 1), small.search(queries, 10), strict=True)
    assert sum(exact[0].id in ids(near) for exact, near in pairs) >= 45


def test_search_r1_s_files_are_taken_over_only_if_they_fit(toy, tmp_path, capsys):
    passages, model = random_passages(40), toy(64)
    index = faiss.IndexFlatIP(64)
    index.add(Encoder(model).passages(passages))
    faiss.write_index(index, str(file := tmp_path / "e5_Flat.index"))

    def command(rows, encoder=model, vectors=file):
        lines = (json.dumps({"id": each.id, "contents": f'""\n{each.text}'}) for each in rows)
        (corpus := tmp_path / "wiki.jsonl").write_text("\n".join(lines))
        arguments = ["index", corpus, tmp_path / "index", "--faiss", vectors, "--encoder", encoder]
        return main(list(map(str, arguments))), capsys.readouterr().err

    (cut := tmp_path / "cut.index").write_bytes(file.read_bytes()[:500])
    assert "no whole FAISS index" in command(passages, vectors=cut)[1]
    assert "40 vectors and the corpus 39" in command(passages[1:])[1]
    assert "do not find themselves" in command(passages[::-1])[1]
    assert "do not find themselves" in command(passages, toy(64, seed=1))[1]
    assert "64 dimensions" in command(passages, toy(16))[1]
    assert command(passages)[0] == 0
    (hit,) = open_index(tmp_path / "index").search([passages[7].text], 1)[0]
    assert (hit.id, hit.text) == ("7", passages[7].text)


def test_a_cut_index_is_refused(dense, tmp_path):
    copy = shutil.copytree(dense.folder, tmp_path / "copy")
    (copy / "vectors.faiss").write_bytes(b"IxFI")
    with pytest.raises(DataError, match=r"vectors\.faiss is missing or is not"):
        open_index(copy)
    with pytest.raises(OptionError, match="is dense, not bm25"):
        BM25.load(dense.folder)


class Fixed:
    def __init__(self, names):
        self.hits = [Hit(name, "", name, 1.0) for name in names]

    def search(self, queries, k):
        return [self.hits[:k] for _ in queries]


def test_fusion_adds_reciprocal_ranks_and_its_top_does_not_depend_on_k():
    hybrid = Hybrid(Fixed("abc"), Fixed("dec"))
    (hits,) = hybrid.search(["x"], 5)
    assert ids(hits) == list("cadbe")
    assert [hit.score for hit in hits[:2]] == pytest.approx([2 / 63, 1 / 61])
    assert hybrid.search(["x"], 1) == [hits[:1]]


def test_indexes_of_different_corpora_are_not_fused(dense, tmp_path):
    with pytest.raises(OptionError, match="different passages"):
        Hybrid(BM25.build(PASSAGES[:2], tmp_path / "index"), dense)


@pytest.mark.parametrize("retriever", ["dense", "hybrid"])
def test_the_environment_searches_and_is_evaluated_with_it(e5, retriever):
    class Asks:
        def act(self, states):
            return [Action.answer("Benz") if s.steps else Action.search(s.question) for s in states]

    turn = {"question": "who invented cars?", "answers": ["Benz"], "passage_ids": ["car"]}
    arguments = {"corpus": PASSAGES, "retriever": retriever, "encoder": e5}
    scores = evaluate(Asks(), "ConvSearch-Custom-v0", dataset=[{"turns": [turn]}], **arguments)
    assert scores["nDCG@3"] == 1


def test_an_encoder_that_would_be_ignored_is_refused():
    with pytest.raises(OptionError, match="encoder is for"):
        gym.make("ConvSearch-Synthetic-v0", encoder="intfloat/e5-small-v2")
