"""TopiOCQA, INSCIT and MTRAG-UN, read from tiny invented files in the upstream layouts."""

import json

import gymnasium as gym
import pytest

from convsearch_env import DataError, Driver, Exchange, MissingDataError, OptionError, Passage
from data_support import (
    INSCIT,
    INSCIT_DEV,
    MTRAG,
    MTRAG_UN,
    TOPIOCQA,
    TOPIOCQA_DEV,
    TOPIOCQA_REWRITES,
    inscit,
    inscit_evidence,
    inscit_label,
    inscit_turn,
    mtrag,
    mtrag_task,
    passage_ids,
    topiocqa,
    topiocqa_row,
    write,
    write_lines,
)


def only_turn(driver):
    (turn,) = driver.data.turns.values()
    return turn


# TopiOCQA


def test_topiocqa_orders_turns_and_takes_the_history_from_context(tmp_path):
    later = topiocqa_row(context=["where is it", "UNANSWERABLE"])
    driver = topiocqa(tmp_path, [later, topiocqa_row(3), topiocqa_row()])
    assert driver.episode_ids == ("7", "3")
    assert list(driver.data.turns) == ["7:1", "7:2", "3:1"]
    assert driver.data.turns["7:2"].history == (Exchange("where is it", "UNANSWERABLE"),)
    text = "Mara Vell founded the town on plot42."
    assert list(driver.retriever.passages()) == [Passage("wiki:42", "Harbor [SEP] History", text)]


@pytest.mark.parametrize("fields", [{}, {"Additional_answers": None}, {"Additional_answers": []}])
def test_topiocqa_needs_no_additional_answers(tmp_path, fields):
    assert only_turn(topiocqa(tmp_path, [topiocqa_row(**fields)])).references == ("Mara Vell",)


def test_topiocqa_keeps_every_reference_but_rewards_no_abstention_as_an_answer(tmp_path):
    more = [{"Answer": text} for text in ("Mara Vell", "UNANSWERABLE", "Vell")]
    turn = only_turn(topiocqa(tmp_path, [topiocqa_row(Additional_answers=more)]))
    assert turn.references == ("Mara Vell", "Mara Vell", "UNANSWERABLE", "Vell")
    assert (turn.actions, turn.answers) == (("answer",), ("Mara Vell", "Mara Vell", "Vell"))


@pytest.mark.parametrize("answer", ["UNANSWERABLE", " UNANSWERABLE "])
def test_an_unanswerable_topiocqa_turn_keeps_its_gold_passage(tmp_path, answer):
    row = topiocqa_row(answer=answer, Additional_answers=[{"Answer": "Vell"}])
    turn = only_turn(topiocqa(tmp_path, [row]))
    assert (turn.actions, turn.answers, turn.passage_ids) == (("noanswer",), (), ("wiki:42",))
    assert turn.references == ("UNANSWERABLE", "Vell")


def test_topiocqa_rewrites_are_optional_and_matched_by_conversation_and_turn(tmp_path):
    rows = [topiocqa_row(), topiocqa_row(context=["a", "b"])]
    assert [turn.rewrite for turn in topiocqa(tmp_path, rows).data.turns.values()] == [None, None]
    rewrites = [{"conv_id": 7, "turn_id": 2, "question": "who founded Glass Harbor?"}]
    write(tmp_path / TOPIOCQA_REWRITES, json.dumps(rewrites))
    turns = topiocqa(tmp_path, rows).data.turns.values()
    assert [turn.rewrite for turn in turns] == [None, "who founded Glass Harbor?"]


def test_a_loader_script_beside_the_data_is_never_run(tmp_path):
    for name in ("TopiOCQA.py", "topiocqa.py"):
        write(tmp_path / "topiocqa" / name, "raise SystemExit('The script ran.')")
    assert only_turn(topiocqa(tmp_path, [topiocqa_row()])).answers == ("Mara Vell",)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (topiocqa_row(), "conversation '7' has turn 1 twice"),
        (topiocqa_row(Turn_no=3), "turn 3 has 0 exchanges"),
        (topiocqa_row(Context=["who?"]), "an earlier question has no reply"),
        (topiocqa_row(8, Question=None), r".*\$\.Question"),
    ],
)
def test_a_bad_topiocqa_record_is_named_by_line_and_cause(tmp_path, row, cause):
    with pytest.raises(DataError, match=f"topiocqa_valid.jsonl, line 2: {cause}"):
        topiocqa(tmp_path, [topiocqa_row(), row])


# INSCIT


@pytest.mark.parametrize(
    ("kind", "action", "answers", "clarifications"),
    [
        ("directAnswer", "answer", ("Text.",), ()),
        ("noAnswerButRelevantInfo", "answer", ("Text.",), ()),
        ("clarification", "clarify", (), ("Text.",)),
        ("noAnswerNoRelevantInfo", "noanswer", (), ()),
    ],
)
def test_inscit_response_types_map_to_actions(tmp_path, kind, action, answers, clarifications):
    turn = only_turn(inscit(tmp_path, [inscit_turn(inscit_label(kind, "Text."))]))
    assert (turn.actions, turn.answers, turn.clarifications) == ((action,), answers, clarifications)
    assert turn.references == ("Text.",)


def test_two_inscit_labels_are_both_right_and_pool_their_evidence(tmp_path):
    asking = inscit_label("clarification", "Which one?", ["A:1", "B:2"])
    turn = only_turn(inscit(tmp_path, [inscit_turn(asking, inscit_label(evidence=["B:2", "C:3"]))]))
    assert turn.actions == ("clarify", "answer")
    assert turn.references == ("Which one?", "Mara Vell did.")
    assert turn.passage_ids == ("A:1", "B:2", "C:3")


def test_inscit_history_is_the_context_even_where_it_follows_the_second_label(tmp_path):
    first = inscit_turn(inscit_label(), inscit_label(response="A sailor."), context=["Who?"])
    second = inscit_turn(inscit_label(), context=["Who?", "A sailor.", "When?"])
    turns = inscit(tmp_path, [first, second]).data.turns
    assert turns["towns_dial3:1"].response == "A sailor."
    assert turns["towns_dial3:2"].history == (Exchange("Who?", "A sailor."),)
    assert turns["towns_dial3:2"].question == "When?"


def test_an_inscit_outline_takes_its_title_from_its_id(tmp_path):
    evidence = [inscit_evidence("Salt: A Life:0", titles=[]), "Glass Harbor:3"]
    driver = inscit(tmp_path, [inscit_turn(inscit_label(evidence=evidence))])
    titles = [passage.title for passage in driver.retriever.passages()]
    assert titles == ["Salt: A Life", "Glass Harbor [SEP] History"]


def test_an_inscit_turn_without_labels_is_skipped_and_counted(tmp_path):
    driver = inscit(tmp_path, [inscit_turn(inscit_label()), inscit_turn(context="abc")])
    assert (list(driver.data.turns), driver.data.whole.skipped) == (["towns_dial3:1"], 1)


def test_a_bad_inscit_record_is_named_by_its_conversation(tmp_path):
    with pytest.raises(DataError, match=r"dev\.json, conversation 'towns_dial3': .*'chitChat'"):
        inscit(tmp_path, [inscit_turn(inscit_label("chitChat"))])


# MTRAG-UN


@pytest.mark.parametrize(
    ("label", "action", "gold"),
    [
        ("ANSWERABLE", "answer", ("ab-0-9",)),
        ("PARTIAL", "answer", ("ab-0-9",)),
        ("UNANSWERABLE", "noanswer", ()),
        ("UNDERSPECIFIED", "clarify", ()),
    ],
)
def test_mtrag_answerability_gives_the_action_and_the_gold_passages(tmp_path, label, action, gold):
    task = mtrag_task(label=label, **{"Multi-Turn": ["Clarification"]})
    driver = mtrag(tmp_path, [task])
    turn, target = only_turn(driver), ("It opened in 1702.",)
    assert (turn.actions, turn.passage_ids, turn.references) == ((action,), gold, target)
    assert turn.answers == (target if action == "answer" else ())
    assert turn.clarifications == (target if action == "clarify" else ())
    assert passage_ids(driver) == ["ab-0-9"]


def test_an_mtrag_task_is_one_turn_after_its_history(tmp_path):
    turn = only_turn(mtrag(tmp_path, [mtrag_task(said=["Where?", "North.", "When?"])]))
    assert (turn.id, turn.history, turn.question) == (
        "ab:2",
        (Exchange("Where?", "North."),),
        "When?",
    )


def test_mtrag_is_ordered_by_conversation_id(tmp_path):
    tasks = [mtrag_task("c"), mtrag_task("b"), mtrag_task("a", "UNANSWERABLE")]
    assert mtrag(tmp_path, tasks, split="un[:2]").episode_ids == ("a", "b")


def test_mtrag_keys_and_collections_have_several_spellings(tmp_path):
    other = mtrag_task("b", turn=1, contexts=[{"document_id": "untitled", "text": "Buckets."}])
    other |= {"Answerability": other.pop("answerability"), "collection": "ibmcloud"}
    del other["Collection"]
    tasks = [mtrag_task("a", Collection="mt-rag-govt-elser-512-100-20240611"), other]
    assert mtrag(tmp_path, tasks, domain="govt").episode_ids == ("a",)
    cloud = mtrag(tmp_path, tasks, domain="cloud")
    assert list(cloud.retriever.passages()) == [Passage("untitled", "", "Buckets.")]
    assert only_turn(cloud).actions == ("answer",)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"label": "MAYBE"}, "answerability is 'MAYBE'"),
        ({"input": [{"speaker": "agent", "text": "Hello."}]}, "the user and the agent do not"),
        ({"targets": []}, r".*\$\.targets"),
    ],
)
def test_a_bad_mtrag_record_is_named_by_line_and_cause(tmp_path, fields, cause):
    with pytest.raises(DataError, match=f"reference.jsonl, line 2: {cause}"):
        mtrag(tmp_path, [mtrag_task("z"), mtrag_task(**fields)])


# Splits and folders

FIVE = [topiocqa_row(number, passage=number) for number in (5, 1, 4, 2, 3)]


@pytest.mark.parametrize(
    ("split", "ids"),
    [
        ("dev[:70%]", "514"),
        ("dev[70%:]", "23"),
        ("dev[:2]", "51"),
        ("dev[1:3]", "14"),
        ("dev[-1:]", "3"),
        ("dev[:99]", "51423"),
    ],
)
def test_a_slice_takes_conversations_in_file_order_and_keeps_the_whole_pool(tmp_path, split, ids):
    driver = topiocqa(tmp_path, FIVE, split)
    assert driver.episode_ids == tuple(ids)
    assert len(driver.retriever) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "dev[3]"}, "Cannot read split"),
        ({"split": "dev[:120%]"}, "0% to 100%"),
        ({"split": "dev[:10%]"}, "selects none of 5"),
        ({"split": "test"}, "Choose from: train, dev"),
        ({"domain": "govt"}, "has no domains"),
        ({"dataset": []}, "is for ConvSearch-Custom-v0"),
    ],
)
def test_data_arguments_that_cannot_be_used(tmp_path, arguments, message):
    with pytest.raises(OptionError, match=message):
        topiocqa(tmp_path, FIVE, **arguments)


@pytest.mark.parametrize(
    ("env_id", "file"),
    [(TOPIOCQA, "topiocqa_train.jsonl"), (INSCIT, "train.json"), (MTRAG, "reference.jsonl")],
)
def test_a_missing_default_split_says_which_file_to_put_where(tmp_path, env_id, file):
    write_lines(tmp_path / TOPIOCQA_DEV, FIVE)
    with pytest.raises(
        MissingDataError, match=f"{file} is missing.*OFFLINE.*from https://.*{file}"
    ):
        gym.make(env_id, data_dir=tmp_path)


@pytest.mark.parametrize(
    ("env_id", "split", "file"),
    [(TOPIOCQA, "dev", TOPIOCQA_DEV), (INSCIT, "dev", INSCIT_DEV), (MTRAG, "un", MTRAG_UN)],
)
@pytest.mark.parametrize("text", ["", "<!DOCTYPE html>"])
def test_a_failed_download_is_refused(tmp_path, env_id, split, file, text):
    write(tmp_path / file, text)
    with pytest.raises(DataError, match=r"no labelled turns|truncated|malformed"):
        Driver.make(env_id, split=split, data_dir=tmp_path)


def test_the_data_folder_comes_from_the_variable_and_may_be_read_only(tmp_path, monkeypatch):
    monkeypatch.setenv("CONVSEARCH_DATA", str(tmp_path))
    write_lines(tmp_path / TOPIOCQA_DEV, FIVE)
    paths = {tmp_path, *tmp_path.rglob("*")}
    try:
        for path in paths:
            path.chmod(0o555)
        assert len(Driver.make(TOPIOCQA, split="dev", corpus="pooled").episode_ids) == 5
        assert {tmp_path, *tmp_path.rglob("*")} == paths
    finally:
        for path in paths:
            path.chmod(0o755)
