"""Users' own conversations: their three sources, their labels and bad records."""

import gzip
import json

import pytest

from convsearch_env import ActionKind, DataError, Exchange, MissingDataError, OptionError
from convsearch_env.data.custom import MAX_TURNS
from data_support import CONVERSATIONS, custom_driver, json_lines, write, write_lines

GOOD = {"question": "Who?", "answers": ["Vell"]}


@pytest.fixture
def read(tmp_path):
    return lambda dataset, **arguments: custom_driver(tmp_path, dataset, **arguments).data.turns


@pytest.fixture
def read_turn(read):
    return lambda **fields: read([{"id": "c", "turns": [{"question": "Who?", **fields}]}])["c:1"]


def test_labels_and_history(read):
    turns = read(CONVERSATIONS)
    assert list(turns) == ["harbor:1", "harbor:2", "harbor:3", "river:1"]
    plain, unclear, hopeless, _ = turns.values()
    assert (plain.actions, plain.answers, plain.passage_ids) == (
        ("answer",),
        ("Mara Vell",),
        ("p1",),
    )
    assert (unclear.actions, unclear.answers) == (("clarify",), ("1702",))
    assert (unclear.clarifications, unclear.reply) == (("The town or the bridge?",), "The bridge")
    assert unclear.rewrite == "When did Tin Bridge open?"
    assert (hopeless.answers, hopeless.references) == ((), ("UNANSWERABLE",))
    assert hopeless.history == (
        Exchange("Who founded Glass Harbor?", "Mara Vell"),
        Exchange("When did it open?", "1702"),
    )


def test_a_path_a_list_and_a_dataset_read_the_same(read, tmp_path):
    import datasets

    path = write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    write(tmp_path / "c.py", "raise SystemExit('The loader script ran.')")
    packed = tmp_path / "c.jsonl.gz"
    packed.write_bytes(gzip.compress(path.read_bytes()))
    for source in (path, str(path), packed, datasets.Dataset.from_list(CONVERSATIONS)):
        assert read(source) == read(CONVERSATIONS)


def test_a_file_may_have_a_byte_order_mark_crlf_and_blank_lines(read, tmp_path):
    text = "\ufeff" + json_lines(CONVERSATIONS).replace("\n", "\r\n\r\n")
    assert read(write(tmp_path / "c.jsonl", text)) == read(CONVERSATIONS)


def test_a_changed_file_is_read_again(read, tmp_path):
    assert len(read(write_lines(tmp_path / "c.jsonl", CONVERSATIONS))) == 4
    assert list(read(write_lines(tmp_path / "c.jsonl", CONVERSATIONS[1:]))) == ["river:1"]


def test_the_only_split_is_all_and_it_can_be_sliced(read):
    assert list(read(CONVERSATIONS, split="all[50%:]")) == ["river:1"]
    with pytest.raises(OptionError, match="Choose from: all"):
        read(CONVERSATIONS, split="train")


def test_ids_stay_strings_and_default_to_the_position(read):
    rows = [{"id": "007", "turns": [GOOD]}, {"turns": [GOOD]}, {"id": 0, "turns": [GOOD]}]
    assert list(read(rows)) == ["007:1", "2:1", "0:1"]


def test_a_single_value_needs_no_brackets_and_a_whole_number_no_quotes(read_turn):
    turn = read_turn(actions=" Answer", answers=1702, passage_ids=[12, "007", "12"])
    assert (turn.actions, turn.answers, turn.passage_ids) == (("answer",), ("1702",), ("12", "007"))


def test_a_response_replaces_the_answer_in_the_history(read):
    turns = read([{"turns": [GOOD | {"response": "It was Vell."}, GOOD]}])
    assert turns["1:2"].history == (Exchange("Who?", "It was Vell."),)
    assert turns["1:1"].references == ("Vell",)


def test_the_text_of_a_noanswer_label_is_no_reference_for_rewards(read_turn):
    turn = read_turn(actions=["noanswer"], answers=["No idea."])
    assert (turn.answers, turn.references) == ((), ("No idea.", "UNANSWERABLE"))


def test_a_turn_may_be_labelled_with_a_users_own_reply(read):
    escalate = ActionKind("escalate", "calls a person.", effect="reply", argument=None)
    dataset = [{"turns": [{"question": "Refund?", "actions": ["escalate"]}]}]
    assert read(dataset, actions=["answer", escalate])["1:1"].actions == ("escalate",)


def test_json_accepts_spreadsheet_column_names(read, caplog):
    turn = {"Question": "Who?", "answer": "Vell", "Answer 2": "Mara", "passage_id": 7, "turn": 1}
    expected = {"question": "Who?", "answers": ["Vell", "Mara"], "passage_ids": ["7"]}
    for key in "conversation", "conversation_id", "Conversation ID", "ID":
        assert read([{key: "c", "turns": [turn]}]) == read([{"id": "c", "turns": [expected]}])
    assert not caplog.text


def test_json_lists_every_dropped_key(read, caplog):
    turn = GOOD | {"gold": ["p1"], "answer": "Mara", "unset": None}
    turns = read([{"id": "c", "conversation_id": "d", "topic": "towns", "turns": [turn]}])
    assert turns["c:1"].answers == ("Vell",)
    assert "dataset: 'conversation_id', 'topic', 'gold', 'answer'. A turn may" in caplog.text


def test_json_rejects_turn_numbers_out_of_order(read):
    with pytest.raises(DataError, match="turn 2: turn 1 of '1' comes after turn 2"):
        read([{"turns": [GOOD | {"turn": 2}, GOOD | {"turn": 1}]}])


def test_other_keys_are_ignored(read_turn):
    extra = {"answer": "Vell", "question_id": 4, "topic": "towns", "action": None, "passages": []}
    assert read_turn(answers=["Vell"], **extra) == read_turn(answers=["Vell"])


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("actons", "actions"),
        ("passageIds", "passage_ids"),
        ("repply", "reply"),
    ],
)
def test_a_misspelt_key_is_not_silently_ignored(read_turn, key, meant):
    with pytest.raises(DataError, match=f"turn 1: the key '{key}' is unknown. Rename .*'{meant}'"):
        read_turn(answers=["Vell"], **{key: "noanswer"})


@pytest.mark.parametrize(
    ("turn", "cause"),
    [
        ({"question": "Who?"}, "the right action is answer, but there are no `answers`"),
        (GOOD | {"answers": [" "]}, "the right action is answer, but"),
        (GOOD | {"question": " "}, "the question is empty"),
        ({"answers": ["Vell"]}, ".*missing required field `question`"),
        (GOOD | {"actions": ["clarify"]}, ".*there are no `clarifications`"),
        (GOOD | {"actions": ["search"]}, "'search' is no reply. List any of: answer, clarify"),
        (GOOD | {"answers": [4.50]}, r".*got `float` - at `\$\.answers\[0\]`"),
    ],
)
def test_a_bad_turn_is_named_by_file_line_turn_and_cause(read, tmp_path, turn, cause):
    rows = [CONVERSATIONS[0], {"turns": [GOOD, turn]}]
    with pytest.raises(DataError, match=f"c.jsonl, line 2, turn 2: {cause}"):
        read(write_lines(tmp_path / "c.jsonl", rows))
    with pytest.raises(DataError, match=f"dataset, conversation 2, turn 2: {cause}"):
        read(rows)


def test_a_file_may_be_one_array(read, tmp_path):
    path = write(tmp_path / "c.json", "\n" + json.dumps(CONVERSATIONS, indent=2))
    assert read(path) == read(CONVERSATIONS)


BAD_FILES = {
    "empty": ("", "has no conversations"),
    "bad array": (json.dumps([CONVERSATIONS[0], GOOD]), "record 2: .*field `turns`"),
    "indented": (json.dumps(CONVERSATIONS[0], indent=2), "line 1: .*JSON Lines"),
    "repeated id": (json_lines(CONVERSATIONS * 2), "line 3: the id 'harbor' is taken"),
    "no turns": ('{"turns": []}', "line 1: the conversation has 0 turns"),
    "too long": (json.dumps({"turns": [GOOD] * (MAX_TURNS + 1)}), "from 1 to 5,000"),
    "one turn a line": (json.dumps(GOOD), "line 1: .*missing required field `turns`"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(read, tmp_path, name):
    text, cause = BAD_FILES[name]
    with pytest.raises(DataError, match=f"c.jsonl.*{cause}"):
        read(write(tmp_path / "c.jsonl", text))


@pytest.mark.parametrize("dataset", [None, 3, {"train": CONVERSATIONS}, iter(CONVERSATIONS)])
def test_a_dataset_of_another_kind_is_refused(read, dataset):
    with pytest.raises(OptionError, match="needs dataset=, which is a JSON Lines or CSV"):
        read(dataset)


def test_a_path_must_be_a_file(read, tmp_path):
    with pytest.raises(MissingDataError, match="Check the path given as dataset"):
        read(tmp_path / "nothing.jsonl")
    with pytest.raises(OptionError, match="is a folder"):
        read(tmp_path)
