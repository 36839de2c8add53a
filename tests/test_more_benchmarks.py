"""QReCC, CORAL, MTRAG's human set, the other layouts and the full corpora, on invented files."""

import json
import tracemalloc

import pytest

from convsearch_env import Action, DataError, Driver, Exchange, Passage
from convsearch_env.corpus import _streamed
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.evaluation import evaluate_on
from data_support import (
    CORAL,
    MTRAG,
    PASSAGES,
    QRECC,
    TOPIOCQA,
    TOPIOCQA_REWRITES,
    Scripted,
    inscit,
    inscit_label,
    inscit_turn,
    json_lines,
    mtrag_task,
    passage_ids,
    topiocqa_row,
    write,
    write_lines,
    write_zip,
)

PAGE = "https://example.org/harbor_p3"
SAID = [
    ("Where is it?", "Where is Glass Harbor?", "In the north.", []),
    ("Why?", "Why is Glass Harbor in the north?", "", []),
    ("When did it open?", "When did Glass Harbor open?", "It opened in 1702.", [PAGE]),
]


def qrecc_rows(rewrite="Rewrite", answer="Answer", gold="Passages"):
    return [
        {"Conversation_no": 9, "Turn_no": number, "Question": said[0], "Context": ["a leak"]}
        | dict(zip([rewrite, answer, gold], said[1:], strict=True))
        for number, said in enumerate(SAID, 1)
    ]


def qrecc(folder, rows, name="qrecc-test.json", **arguments):
    write(folder / "qrecc" / name, json.dumps(rows, indent=1))
    return Driver.make(QRECC, split="test", data_dir=folder, **{"corpus": PASSAGES} | arguments)


TRUTH = ("Truth_rewrite", "Truth_answer", "Truth_passages")


@pytest.mark.parametrize(
    ("name", "keys"),
    [("qrecc-test.json", ()), ("scai-qrecc21-test-turns.json", TRUTH), ("qrecc_test.json", TRUTH)],
)
def test_qrecc_rebuilds_the_history_and_skips_turns_without_an_answer(tmp_path, name, keys):
    data = qrecc(tmp_path, qrecc_rows(*keys)[::-1], name).data
    assert (list(data.turns), data.whole.skipped) == (["9:1", "9:3"], 1)
    last = data.turns["9:3"]
    assert last.history == (
        Exchange("Where is Glass Harbor?", "In the north."),
        Exchange("Why?", ""),
    )
    assert (last.question, last.rewrite, last.answers[0], [*last.passage_ids]) == SAID[2]
    assert last.actions == data.turns["9:1"].actions == ("answer",)


def make_original_qrecc_rows(turn_numbers):
    """`Context` as upstream has it: the earlier rewrites, and the answers that are not empty."""
    rows, context = [], []
    for row, turn_number in zip(qrecc_rows(), turn_numbers, strict=True):
        rows.append(row | {"Turn_no": turn_number, "Context": context})
        context = [*context, *filter(None, [row["Rewrite"], row["Answer"]])]
    return rows


@pytest.mark.parametrize("turn_numbers", [(1, 2, 5), (2, 4, 7), (1, 3, 2)])
def test_qrecc_numbers_turns_by_position(tmp_path, turn_numbers):
    expected = qrecc(tmp_path / "contiguous", qrecc_rows()).data.turns
    assert qrecc(tmp_path, make_original_qrecc_rows(turn_numbers)).data.turns == expected


@pytest.mark.parametrize("kept_indices", [(0, 2), (1, 2), (0, 1, 1, 2)])
def test_qrecc_rejects_missing_or_repeated_turn(tmp_path, kept_indices):
    rows = make_original_qrecc_rows((1, 2, 5))
    with pytest.raises(DataError, match="Give each turn once, and leave none out"):
        qrecc(tmp_path, [rows[index] for index in kept_indices])


def test_scattered_qrecc_turns_need_their_own_history(tmp_path):
    row = qrecc_rows(*TRUTH)[2]
    own = row | {"NewContext": ["Where?", "North.", "Why?", ""]}
    (turn,) = qrecc(tmp_path, [own], "datasets/qrecc/test-modified.json").data.turns.values()
    assert (turn.id, turn.history[0]) == ("9:3", Exchange("Where?", "North."))
    with pytest.raises(DataError, match="record 1: turn 3 follows 0"):
        qrecc(tmp_path, [row])


def test_qreccs_corpus_is_a_zip_of_many_files_with_its_own_bm25(tmp_path):
    members = {
        "collection-paragraph/": "",
        "collection-paragraph/wayback/1.jsonl": json_lines(
            [{"id": PAGE, "contents": '"Port"\n1702'}]
        ),
        "collection-paragraph/commoncrawl/1.jsonl": json_lines(
            [{"id": "a_p0", "contents": "Eels."}, {"id": "a_p1", "contents": ""}]
        ),
        "__MACOSX/collection-paragraph/._1.jsonl": "\0",
    }
    write_zip(tmp_path / "qrecc/passages.zip", members)
    driver = qrecc(tmp_path, qrecc_rows(), corpus=None)
    assert (driver.corpus, passage_ids(driver)) == ("full", ["a_p0", PAGE])
    assert (driver.retriever.settings.k1, driver.retriever.settings.b) == (0.82, 0.68)
    agent = Scripted(Action.search("port"), Action.answer("Glass Harbor opened in 1702."))
    scores = evaluate_on(agent, driver)
    assert (scores["AP"], scores.turns[1].scores["F1"]) == pytest.approx((1, 0.6667), abs=5e-5)


@pytest.mark.parametrize(
    ("members", "message"),
    [({"a.txt": ""}, "holds no"), ({"a.jsonl": '{"id": "1"}'}, "a.jsonl, line 1: .*contents")],
)
def test_a_wrong_archive_is_named_with_the_cause(tmp_path, members, message):
    write_zip(tmp_path / "qrecc/passages.zip", members)
    with pytest.raises(DataError, match=f"passages.zip.*{message}"):
        qrecc(tmp_path, qrecc_rows(), corpus=None)


CORAL_TURNS = [
    {"turn_id": 1, "question": "What is it?", "response": " the port opened in 1702.[12][13]"},
    {"turn_id": 2, "question": "And then?", "response": " it grew .", "golden_docs_pids": []},
]


def coral(folder, name="test/new_test_conversation.json", **first):
    turns = [CORAL_TURNS[0] | {"golden_docs_pids": [12, 13]} | first, CORAL_TURNS[1]]
    write(folder / "coral" / name, json.dumps([{"conv_id": "Test_a_9", "turns": turns}]))
    rewrite = {"sample_id": "Test_a_9_1", "rewrite": " What is Glass Harbor?"}
    write_lines(folder / "coral/test/test_rewrite_new.jsonl", [rewrite])
    write_lines(folder / "coral/passage_corpus.json", [{"ref_id": 12, "ref_string": "A port."}])
    return Driver.make(CORAL, split="test", data_dir=folder)


def test_coral_hides_its_citations_and_judges_only_turns_that_cite(tmp_path):
    driver = coral(tmp_path)
    first, second = driver.data.turns.values()
    assert (first.rewrite, second.actions) == ("What is Glass Harbor?", ("answer",))
    assert second.history == (Exchange("What is it?", "the port opened in 1702."),)
    agent = Scripted(Action.search("port"), Action.answer("the port opened in 1702."))
    scores = evaluate_on(agent, driver)
    assert scores.turns[0].scores.items() >= {"F1": 1, "ROUGE-L": 1}.items()
    assert (scores["RR"], scores["R@20"]) == (1, 0.5)


def test_corals_first_version_brings_its_rewrites_and_passages(tmp_path):
    own = {"golden_rewrite": "What is the port?", "golden_docs_text": ["One.", "Two."]}
    driver = coral(tmp_path, "test_conversation.json", **own)
    assert (driver.corpus, passage_ids(driver)) == ("pooled", ["12", "13"])
    assert driver.data.turns["Test_a_9:1"].rewrite == "What is the port?"


@pytest.mark.parametrize("name", ["mtrag-human", "human"])
def test_mtrags_human_set_has_rewrites_and_small_talk_that_no_action_metric_counts(tmp_path, name):
    tasks = [mtrag_task(label="CONVERSATIONAL", said=["Port?", "Yes.", "Thanks!"]), mtrag_task()]
    write_lines(tmp_path / "mtrag" / name / "generation_tasks/reference.jsonl", tasks)
    rewrites = [{"_id": "ab<::>1", "text": "|user|: When did the harbor open?"}]
    write_lines(tmp_path / "mtrag" / name / "retrieval_tasks/govt/govt_rewrite.jsonl", rewrites)
    driver = Driver.make(MTRAG, split="human", corpus="pooled", data_dir=tmp_path)
    first, second = driver.data.conversations[0].turns
    assert (first.rewrite, second.rewrite) == ("When did the harbor open?", None)
    assert (len(first.passage_ids), second.passage_ids) == (1, ())
    scores = evaluate_on(Scripted(Action.answer("Hm")), driver)
    assert ["action_accuracy" in turn.scores for turn in scores.turns] == [True, False]
    small_talk = Driver.make(
        MTRAG,
        split="human",
        corpus="pooled",
        data_dir=write_lines(
            tmp_path / "only/mtrag" / name / "generation_tasks/reference.jsonl", tasks[:1]
        ).parents[3],
    )
    assert "action_macro_F1" not in evaluate_on(Scripted(Action.noanswer()), small_talk)


@pytest.mark.parametrize(("fields", "joined"), [({"Rationale": "x"}, True), ({}, False)])
def test_topiocqas_arrays_take_gold_from_the_retriever_file_unless_numbered_otherwise(
    tmp_path, fields, joined
):
    row = {key: value for key, value in topiocqa_row(**fields).items() if key != "Gold_passage"}
    write(tmp_path / "topiocqa/topiocqa_dev.json", json.dumps([row]))
    gold = {"title": "Harbor", "text": "A town.", "passage_id": 42}
    extra = {"conv_id": 7, "turn_id": 1, "question": "who founded Harbor?", "positive_ctxs": [gold]}
    write(tmp_path / TOPIOCQA_REWRITES, json.dumps([extra]))
    turn = Driver.make(TOPIOCQA, split="dev", data_dir=tmp_path, corpus=PASSAGES).data.turns["7:1"]
    expected = (("wiki:42",), "who founded Harbor?") if joined else ((), None)
    assert (turn.passage_ids, turn.rewrite) == expected


@pytest.mark.parametrize("layout", ["zip", "tsv"])
def test_inscits_corpus_is_the_archive_or_the_table_with_its_repeated_headers(tmp_path, layout):
    outline = {"id": "Ull: A:0", "text": "Outline", "titles": []}
    section = {"id": "Ull: A:1", "text": "Eels.", "titles": ["Ull: A", "Fish"]}
    if layout == "zip":
        members = {
            f"text_0420_processed/{name}": json.dumps([{"title": "Ull: A", "passages": [each]}])
            for name, each in [("a", outline), ("b", section)]
        }
        write_zip(tmp_path / "inscit/corpus.zip", members)
    else:
        rows = "Ull: A:0\tOutline\tUll: A", "Ull: A:1\tEels.\tUll: A [SEP] Fish"
        write(tmp_path / "inscit/corpus.tsv", "".join(f"id\ttext\ttitle\n{row}\n" for row in rows))
    driver = inscit(tmp_path, [inscit_turn(inscit_label())], corpus="full")
    assert list(driver.retriever.passages()) == [
        Passage("Ull: A:0", "Ull: A", "Outline"),
        Passage("Ull: A:1", "Ull: A [SEP] Fish", "Eels."),
    ]


@pytest.mark.parametrize("name", ["TopiOCQA", "INSCIT", "QReCC", "CORAL", "MTRAG"])
def test_a_full_corpus_is_read_in_memory_that_does_not_grow_with_it(tmp_path, name):
    def peak(size):
        path, ids = tmp_path / f"{size}.zip", [str(number) for number in range(size)]
        parts = {str(first): ids[first : first + 500] for first in range(0, size, 500)}
        if name == "TopiOCQA":
            path = write(tmp_path / "c.tsv", "id\ttext\n" + "".join(f"{i}\tEels\n" for i in ids))
        elif name == "CORAL":
            path = write_lines(tmp_path / "c.json", [{"ref_id": i, "ref_string": "a"} for i in ids])
        elif name == "INSCIT":
            write_zip(
                path,
                {
                    f"text_0420_processed/{key}": json.dumps(
                        [{"passages": [{"id": i, "text": "a"} for i in part]}]
                    )
                    for key, part in parts.items()
                },
            )
        else:
            rows = [{"id": i, "_id": i, "text": "a", "contents": "a"} for i in ids]
            write_zip(path, {"a.jsonl": json_lines(rows)})
        tracemalloc.start()
        try:
            assert sum(1 for _ in _streamed(BENCHMARKS[name].read_corpus(path), (), str)) == size
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) + 200_000 > peak(12_000)
