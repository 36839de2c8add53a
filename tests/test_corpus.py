"""What an environment searches: the corpus, distractors and retriever arguments."""

import zipfile

import pytest

from convsearch_env import DataError, MissingDataError, OptionError, evaluate
from convsearch_env.evaluation import evaluate_on
from convsearch_env.retrieval import BM25, RankBM25
from data_support import (
    CONVERSATIONS,
    CUSTOM,
    PASSAGES,
    FixedRetriever,
    custom_driver,
    inscit,
    inscit_label,
    inscit_turn,
    json_lines,
    mtrag,
    mtrag_task,
    passage_ids,
    searching,
    topiocqa,
    topiocqa_row,
    write,
    write_lines,
)

FULL_FILE = "topiocqa/data/wikipedia_split/full_wiki_segments.tsv"
FULL_TSV = (
    "id\ttext\ttitle\n"
    '41\t"A ""salt"" mine."\tMine [SEP] Introduction\n'
    "42\tMara Vell founded the town on plot42.\tHarbor [SEP] History\n"
)


def test_topiocqas_full_corpus_has_bare_ids_that_match_the_gold_ones(tmp_path):
    write(tmp_path / FULL_FILE, FULL_TSV)
    driver = topiocqa(tmp_path, [topiocqa_row()], corpus="full")
    assert (driver.corpus, passage_ids(driver)) == ("full", ["41", "42"])
    assert driver.retriever.search(["salt"])[0][0].text == 'A "salt" mine.'
    assert evaluate_on(searching("Mara"), driver)["RR"] == 1


def test_topiocqa_defaults_to_full_corpus_for_turns_without_passages(tmp_path):
    write(tmp_path / FULL_FILE, FULL_TSV)
    assert topiocqa(tmp_path, [topiocqa_row(Gold_passage=None)], corpus=None).corpus == "full"


def test_a_missing_full_corpus_never_falls_back_on_the_pool(tmp_path):
    with pytest.raises(MissingDataError, match=r"full_wiki_segments\.tsv is missing.*Get it from"):
        topiocqa(tmp_path, [topiocqa_row()], corpus="full")
    with pytest.raises(MissingDataError, match="data get inscit --corpus"):
        inscit(tmp_path, [inscit_turn(inscit_label())], corpus="full")


def test_mtrags_full_corpus_is_one_domains_zip(tmp_path):
    folder = tmp_path / "mtrag/corpora/passage_level"
    folder.mkdir(parents=True)
    rows = [{"_id": "empty", "text": ""}, {"_id": "ab-0-9", "title": "Ports", "text": "In 1702."}]
    with zipfile.ZipFile(folder / "govt.jsonl.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("govt.jsonl", json_lines(rows))
    tasks = [mtrag_task(), mtrag_task("cd", Collection="fiqa")]
    driver = mtrag(tmp_path, tasks, corpus="full", domain="govt")
    assert (driver.episode_ids, passage_ids(driver)) == (("ab",), ["empty", "ab-0-9"])
    assert evaluate_on(searching("ports"), driver)["RR"] == 1
    with pytest.raises(MissingDataError, match=r"fiqa\.jsonl\.zip is missing"):
        mtrag(tmp_path, tasks, corpus="full")
    with pytest.raises(OptionError, match="Did you mean 'govt'"):
        mtrag(tmp_path, tasks, domain="gov")


def test_a_passage_file_replaces_the_pool(tmp_path):
    driver = topiocqa(
        tmp_path, [topiocqa_row()], corpus=write_lines(tmp_path / "p.jsonl", PASSAGES)
    )
    assert (driver.corpus, passage_ids(driver)) == ("own", ["p1", "p2", "p3"])


def test_distractors_follow_the_corpus_and_never_repeat_a_gold_passage(tmp_path):
    distractors = write(tmp_path / "more.tsv", FULL_TSV)
    pooled = topiocqa(tmp_path, [topiocqa_row()], distractors=distractors)
    assert (pooled.corpus, passage_ids(pooled)) == ("pooled", ["wiki:42", "41"])
    own = custom_driver(tmp_path, distractors=distractors)
    assert passage_ids(own) == ["p1", "p2", "p3", "41", "42"]


def test_a_distractor_cannot_take_a_gold_passages_id(tmp_path):
    distractors = write(tmp_path / "more.tsv", "id\ttext\n42\tAnother text.\n")
    with pytest.raises(DataError, match=r"more\.tsv, line 2: the id '42' already stands"):
        topiocqa(tmp_path, [topiocqa_row()], distractors=distractors)


def test_an_index_folder_and_an_own_retriever_bring_their_corpus(tmp_path):
    index = BM25.build(PASSAGES[1:], tmp_path / "index", stemmer=None)
    driver = custom_driver(tmp_path, retriever=str(index.folder))
    assert (driver.corpus, passage_ids(driver)) == ("own", ["p2", "p3"])
    assert driver.retriever.settings.stemmer is None
    driver = custom_driver(tmp_path, retriever=FixedRetriever("p9"))
    (step,) = driver.step([driver.start("river")], ["<search>eels</search>"])
    assert "Passage p9." in step.observation


@pytest.mark.parametrize("argument", ["corpus", "distractors"])
def test_a_retriever_with_its_own_corpus_excludes_another(tmp_path, argument):
    passages = write_lines(tmp_path / "p.jsonl", PASSAGES)
    with pytest.raises(OptionError, match="brings its own corpus"):
        custom_driver(tmp_path, retriever=FixedRetriever(), **{argument: passages})


def test_rank_bm25_searches_the_same_corpus(tmp_path):
    corpus = write_lines(tmp_path / "p.jsonl", PASSAGES)
    driver = custom_driver(tmp_path, retriever="rank-bm25", corpus=corpus)
    assert isinstance(driver.retriever, RankBM25)
    expected = evaluate(searching("Ull"), CUSTOM, dataset=CONVERSATIONS, corpus=corpus)
    assert evaluate_on(searching("Ull"), driver) == expected


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"corpus": None}, OptionError, "Pass corpus= with a passage file"),
        ({"corpus": "pooled"}, OptionError, "no passages of its own"),
        ({"corpus": "poled"}, OptionError, "Did you mean 'pooled'"),
        ({"corpus": iter(PASSAGES)}, OptionError, "cannot be an iterator"),
        ({"corpus": {"train": PASSAGES}}, OptionError, "one split of a datasets.Dataset"),
        ({"distractors": "none.tsv"}, OptionError, "sample, an existing path"),
        ({"retriever": "bm52"}, OptionError, "Did you mean 'bm25'"),
        ({"retriever": 3}, OptionError, "an index folder, a URL, a Retriever"),
        ({"retriever": "."}, MissingDataError, "is no index"),
    ],
)
def test_corpus_arguments_that_cannot_be_used(tmp_path, arguments, error, message):
    with pytest.raises(error, match=message):
        custom_driver(tmp_path, **arguments)


def test_a_list_and_a_dataset_are_corpora_keyed_by_their_content(tmp_path):
    from datasets import Dataset

    listed = custom_driver(tmp_path, corpus=PASSAGES[:2], distractors=PASSAGES[2:])
    held = custom_driver(
        tmp_path,
        Dataset.from_list(CONVERSATIONS),
        corpus=Dataset.from_list(PASSAGES[:2]),
        distractors=Dataset.from_list(PASSAGES[2:]),
    )
    assert passage_ids(held) == ["p1", "p2", "p3"]
    assert held.retriever is listed.retriever
    assert passage_ids(custom_driver(tmp_path, corpus=PASSAGES[1:])) == ["p2", "p3"]
