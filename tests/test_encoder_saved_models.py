"""What sentence-transformers and FAISS save ranks the same here, or is refused with the reason."""

import json
import pickle
import random
from copy import deepcopy

import faiss
import numpy as np
import pytest
import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertForQuestionAnswering,
    BertModel,
    BertTokenizer,
)

from convsearch_agents.compact.reader import Reader
from convsearch_env import DataError, OptionError, Passage
from convsearch_env.retrieval import BM25, Dense, Encoder
from convsearch_env.retrieval.cache import cached_dense

WORDS = [f"{consonant}{vowel}" for consonant in "bdfgkl" for vowel in "aeiou"]
TEXTS = [" ".join(random.Random(seed).sample(WORDS, 6)) for seed in range(40)]
QUERY, WIDTH = "ba de fi", 32


def create_passages(ids=range(40)):
    return [Passage(str(id_), "", text) for id_, text in zip(ids, TEXTS, strict=True)]


def save_bert(directory, model_class=BertModel, seed=0, **save_options):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    torch.manual_seed(seed)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=2, **sizes)
    model_class(config).save_pretrained(directory, **save_options)
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(directory)
    return str(directory)


def build_encoder(form, directory):
    def build_transformer(name="bert", model_class=BertModel, seed=0, **options):
        return modules.Transformer(save_bert(directory / name, model_class, seed), **options)

    stack, options = [build_transformer(), modules.Pooling(WIDTH)], {}
    if form == "routed heads":
        heads = [[modules.Dense(WIDTH, 16)] for _ in range(2)]
        stack.append(modules.Router.for_query_document(*heads))
    elif form == "routed towers":
        query_stack = [build_transformer("query", seed=1), modules.Pooling(WIDTH, "cls")]
        stack = [modules.Router.for_query_document(query_stack, stack)]
    elif form == "two pooling modes":
        stack[1] = modules.Pooling(WIDTH, ("cls", "max"))
    elif form == "document length":
        stack[0] = build_transformer("short", document_length=5)
    elif form == "prompts and dot product":
        options = {"prompts": {"query": "ka ", "document": "lo "}, "similarity_fn_name": "dot"}
    elif form == "truncated":
        options = {"truncate_dim": 8}
    model = SentenceTransformer(modules=stack, device="cpu", **options)
    if form == "adapter":
        model.add_adapter(LoraConfig(target_modules=["value"], init_lora_weights=False))
    model.save(str(directory / "encoder"), create_model_card=False)
    return SentenceTransformer(str(directory / "encoder"), device="cpu")


def assert_scores_equal(index, expected):
    scores = {int(hit.id): hit.score for hit in index.search([QUERY], len(TEXTS))[0]}
    assert [scores[row] for row in range(len(TEXTS))] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        "routed heads",
        "routed towers",
        "two pooling modes",
        "document length",
        "prompts and dot product",
        "truncated",
        "adapter",
    ],
)
def test_dense_scores_equal_library_scores(tmp_path, form):
    model = build_encoder(form, tmp_path)
    expected = model.similarity(model.encode_query([QUERY]), model.encode_document(TEXTS))[0]
    Dense.build(create_passages(), tmp_path / "index", encoder=tmp_path / "encoder")
    assert_scores_equal(pickle.loads(pickle.dumps(Dense.load(tmp_path / "index"))), expected)


def remove_routes(index_directory, model):
    """Rewrites the header as release 0.1.0 wrote it."""
    header = json.loads((path := index_directory / "index.json").read_bytes())
    del header["settings"]["uses_tasks"]
    header.pop("settings_checksum", None)
    fingerprint = model.encode("Who built it?", normalize_embeddings=True)
    header["settings"]["fingerprint"] = fingerprint.tolist()
    path.write_text(json.dumps(header))


@pytest.mark.parametrize(("form", "is_rebuilt"), [("routed heads", True), ("truncated", False)])
def test_cached_index_without_routes_is_rebuilt_only_if_stale(tmp_path, form, is_rebuilt):
    model, source = build_encoder(form, tmp_path), BM25.build(create_passages(), tmp_path / "bm25")
    old_directory = cached_dense(source, Encoder(tmp_path / "encoder")).folder
    remove_routes(old_directory, model)
    index = cached_dense(source, Encoder(tmp_path / "encoder"))
    assert (index.folder != old_directory) == is_rebuilt
    expected = model.similarity(model.encode_query([QUERY]), model.encode_document(TEXTS))[0]
    assert_scores_equal(index, expected)


def test_index_built_without_routes_keeps_scores(tmp_path, caplog):
    model = build_encoder("routed heads", tmp_path)
    Dense.build(create_passages(), tmp_path / "index", encoder=tmp_path / "encoder")
    remove_routes(tmp_path / "index", model)
    expected = model.similarity(model.encode([QUERY]), model.encode(TEXTS))[0]
    assert_scores_equal(Dense.load(tmp_path / "index"), expected)
    assert "Rebuild it" in caplog.text


def test_sharded_encoder_without_pooler_equals_library(tmp_path):
    name = save_bert(tmp_path, BertForMaskedLM, max_shard_size="20KB")
    expected = SentenceTransformer(name).encode_query([QUERY], normalize_embeddings=True)
    np.testing.assert_allclose(Encoder(name).queries([QUERY]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("prefix", "is missing"),
        ("extra layer", "would be dropped"),
        ("no tokenizer", "no tokenizer vocabulary"),
    ],
)
@pytest.mark.parametrize("model_class", [BertModel, BertForQuestionAnswering])
def test_incomplete_encoder_or_reader_is_rejected(tmp_path, model_class, damage, message):
    name, path = save_bert(tmp_path, model_class), tmp_path / "model.safetensors"
    if damage == "prefix":
        tensors = {f"wrapper.{key}": value for key, value in deepcopy(load_file(path)).items()}
        save_file(tensors, path, {"format": "pt"})
    elif damage == "extra layer":
        BertConfig.from_pretrained(name, num_hidden_layers=1).save_pretrained(name)
    else:
        for tokenizer_path in tmp_path.glob("tokenizer*"):
            tokenizer_path.unlink()
    with pytest.raises(DataError, match=message):
        Encoder(name).queries([QUERY]) if model_class is BertModel else Reader(name)


def test_reader_without_answer_head_is_rejected(tmp_path):
    Reader(save_bert(tmp_path / "complete", BertForQuestionAnswering))
    with pytest.raises(DataError, match=r"qa_outputs\.bias is missing"):
        Reader(save_bert(tmp_path / "headless"))


def test_distance_encoder_is_rejected(tmp_path):
    model = SentenceTransformer(save_bert(tmp_path / "bert"), similarity_fn_name="euclidean")
    model.save(str(tmp_path / "encoder"), create_model_card=False)
    with pytest.raises(OptionError, match="Unsupported similarity_fn_name 'euclidean'"):
        Dense.build(create_passages(), tmp_path / "index", encoder=tmp_path / "encoder")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return Encoder(save_bert(tmp_path_factory.mktemp("bert")))


def save_faiss(path, encoder, description, ids, order=slice(None)):
    vectors = encoder.passages(create_passages())
    index = faiss.index_factory(WIDTH, description, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add_with_ids(vectors[order], np.array(ids)[order])
    faiss.write_index(index, str(path))
    return path


@pytest.mark.parametrize("description", ["IDMap,Flat", "IDMap2,Flat", "L2norm,IVF1,Flat"])
@pytest.mark.parametrize(
    "ids", [range(40), range(1, 41), [*range(39), 90], range(400, 0, -10)], ids=lambda ids: ids[-1]
)
def test_faiss_ids_are_mapped_to_passage_ids(tmp_path, encoder, description, ids):
    path = save_faiss(tmp_path / "own.faiss", encoder, description, ids, slice(None, None, -1))
    index = Dense.from_faiss(path, create_passages(ids), tmp_path / "index", encoder=encoder)
    expected = faiss.read_index(str(path)).search(encoder.queries([QUERY]), 40)[1][0]
    assert [int(hit.id) for hit in index.search([QUERY], 40)[0]] == expected.tolist()


def test_unrelated_faiss_ids_use_insertion_order_or_are_rejected(tmp_path, encoder):
    passages, ids = create_passages([f"p{row}" for row in range(40)]), range(900, 860, -1)
    path = save_faiss(tmp_path / "mapped.faiss", encoder, "IDMap,Flat", ids)
    index = Dense.from_faiss(path, passages, tmp_path / "index", encoder=encoder)
    assert [hits[0].text for hits in index.search(TEXTS, 1)] == TEXTS
    for description, unusable_ids in {"IVF1,Flat": ids, "IDMap,Flat": [0, *range(39)]}.items():
        path = save_faiss(tmp_path / "other.faiss", encoder, description, unusable_ids)
        with pytest.raises(DataError, match="has ids from"):
            Dense.from_faiss(path, passages, tmp_path / "other", encoder=encoder)


def test_l2_index_of_unnormalized_vectors_is_rejected(tmp_path, encoder):
    index = faiss.IndexFlatL2(WIDTH)
    index.add(5 * encoder.passages(create_passages()))
    faiss.write_index(index, str(path := tmp_path / "l2.faiss"))
    with pytest.raises(DataError, match="another norm"):
        Dense.from_faiss(path, create_passages(), tmp_path / "index", encoder=encoder)
