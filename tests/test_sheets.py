"""Users' own conversations as a spreadsheet."""

import csv
import io

import pytest

from convsearch_env import DataError
from data_support import custom_driver, write

SHEET = """Conversation,Turn,Question,Answer,Answer 2,Action,Clarification,Reply,Passage IDs
harbor,1,Who founded it?,"Vell, Mara; a sailor",Mara,,,,p1; p2
,2,When did it open?,1702,,"Clarify, answer",Town or bridge?,The bridge,
,,,,,,,,
river,1,What did it cost?,,,noanswer,,,
harbor,3,And then?,Salt,,,,,
"""
HARBOR = [
    {
        "question": "Who founded it?",
        "answers": ["Vell, Mara; a sailor", "Mara"],
        "passage_ids": ["p1", "p2"],
    },
    {
        "question": "When did it open?",
        "answers": "1702",
        "actions": ["clarify", "answer"],
        "clarifications": "Town or bridge?",
        "reply": "The bridge",
    },
    {"question": "And then?", "answers": "Salt"},
]
RIVER = [{"question": "What did it cost?", "actions": "noanswer"}]


@pytest.fixture
def read(tmp_path):
    def turns(text, name="talks.csv"):
        return custom_driver(tmp_path, write(tmp_path / name, text)).data.turns

    return turns


@pytest.mark.parametrize("text", [SHEET, "\ufeffOur talks\r\n" + SHEET.replace("\n", "\r\n")])
def test_a_sheet_gives_the_turns_that_json_does(read, tmp_path, text, caplog):
    records = [{"id": "harbor", "turns": HARBOR}, {"id": "river", "turns": RIVER}]
    assert read(text) == custom_driver(tmp_path, records).data.turns
    assert not caplog.text


def test_other_columns_are_named_as_left_out(read, caplog):
    turns = read("conversation_id\tquestion\tanswers\tNotes\n7\tWho?\tVell\task Ann\n", "a.tsv")
    assert turns["7:1"].answers == ("Vell",)
    assert "a.tsv: 'notes'" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,answer\nWho?,Vell", "no header row with a column 'conversation'"),
        ("conversation,question,answer\n", "has no conversations"),
        ("conversation,question,answer\n,Who?,Vell", "line 2: the row names no conversation"),
        ("conversation,question,answer\n1,,Vell", "line 2: the question is empty"),
        ("conversation,question,answer\n1,Who?,Vell\n1,Why?,", "line 3: .* with noanswer"),
        ("conversation,question,answer,rewite\n1,Who?,Vell,x", "Rename it to 'rewrite'"),
        ("conversation,question,answer\n1,A?,a\n2,B?,b\n1,C?,c", "line 4: .* comes again"),
        ("conversation,question,answer,clarification\n1,When?,1702,Which?", "no `actions`"),
        (SHEET.replace("river", ""), "line 5: turn 1 of 'harbor' comes after turn 2"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def make_csv(column, cell):
    csv.writer(file := io.StringIO()).writerows(
        [["conversation", "question", "answer 9", column], [1, "Who?", "Last", cell]]
    )
    return file.getvalue()


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("answers", "['Ann, Bo', \"O'Dell\"]", ("Ann, Bo", "O'Dell")),
        ("answer", '["Zo\\u00eb \\ud83d\\ude00", "1\\/2"]', ("Zoë 😀", "1/2")),
        ("answers", "['Ann' 'Bo'\n 'Cy']", ("Ann", "Bo", "Cy")),
        ("answers", "[1702, 2.50]", ("1702", "2.50")),
        ("answers", "[]", ()),
        ("answers", "['Ann', None, nan, 'None']", ("Ann", "None")),
        ("answer", "('Ann', 'Bo')", ("Ann", "Bo")),
        ("answers", "('Ann',)", ("Ann",)),
        ("answers", "[np.str_('Ann'), np.int64(7), np.float64(nan)]", ("Ann", "7")),
        ("answers", "(1, 2)", ("(1, 2)",)),
        ("answers", '("Stop, Ann")', ('("Stop, Ann")',)),
        ("answer.1", "Ann", ("Ann",)),
        ("answer", "[0, 1]", ("[0, 1]",)),
        ("answers", "[sic] Ann [1]", ("[sic] Ann [1]",)),
    ],
)
def test_sheet_parses_list_literal_in_answers(read, column, cell, expected):
    assert read(make_csv(column, cell))["1:1"].answers == ("Last", *expected)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("a7, a8", ("a7", "a8")),
        ("7,8,", ("7", "8")),
        ("12,13", ("12", "13")),
        ("101,102", ("101", "102")),
        ("doc-a, doc-b", ("doc-a", "doc-b")),
        ("Ull:3, Tin Bridge:4", ("Ull:3", "Tin Bridge:4")),
        ("(7, 8)", ("7", "8")),
        ("my notes.md#1, b.md#2", ("my notes.md#1", "b.md#2")),
        ("['a, b', 'c']", ("a, b", "c")),
        ("[a7, a8]", ("a7", "a8")),
        ("[7]", ("7",)),
        ("7,8;", ("7,8",)),
    ],
)
def test_sheet_splits_passage_ids(read, cell, expected):
    assert read(make_csv("passage_id", cell))["1:1"].passage_ids == expected


@pytest.mark.parametrize(
    "passage_id",
    [
        "Washington,_D.C.",
        "Paris,_Texas",
        "Paris,Texas",
        "Portland,_Oregon-1",
        "Apollo 11, part 2",
        "May 5, 2020",
        "Ull, Norway:3",
        "salt 2, tin.md#1",
        "1,200",
    ],
)
def test_sheet_keeps_comma_inside_passage_id(read, passage_id):
    assert read(make_csv("passage_id", passage_id))["1:1"].passage_ids == (passage_id,)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("passage_id", "p1;p2", ("p1", "p2")),
        ("Passage IDs", "p1, p2", ("p1", "p2")),
        ("passage_id", "", ()),
        ("passage_id", ["p1;p2"], ("p1;p2",)),
        ("passage_ids", "p1;p2", ("p1;p2",)),
    ],
)
def test_json_splits_string_under_column_name(tmp_path, key, value, expected):
    records = [{"turns": [{"question": "Who?", "answer": "Ann; Bo", key: value}]}]
    turn = custom_driver(tmp_path, records).data.turns["1:1"]
    assert (turn.answers, turn.passage_ids) == (("Ann; Bo",), expected)


@pytest.mark.parametrize(
    ("first", "second"), [("9.0", "10.0"), ("1,0", "2,0"), ("Turn 9", "Turn 10"), ("Q1", "Q2")]
)
def test_sheet_checks_order_of_any_turn_number(read, first, second):
    template = "conversation;turn;question;answer\n1;{};A?;a\n1;{};B?;b\n"
    assert len(read(template.format(first, second))) == 2
    with pytest.raises(DataError, match=f"line 3: turn {first} of '1' comes after turn {second}"):
        read(template.format(second, first))


@pytest.mark.parametrize("name", ["ZOË", "Zoë.", "Zoe\u0308"])
def test_sheet_rejects_misspelled_conversation_name(read, name):
    rows = f"conversation,turn,question,answer\nZoë,1,A?,a\n{name},"
    assert len(read(f"{rows}1,B?,b")) == 2
    with pytest.raises(DataError, match=r"line 3: .* only in spelling"):
        read(f"{rows}2,B?,b")


def test_sheet_lists_unnamed_column_with_content(read, caplog):
    read("conversation,question,answer,,\n1,Who?,Vell,Mara,\n")
    assert "'column 4'" in caplog.text


@pytest.mark.parametrize(
    ("name", "hint"), [("t.numbers", r"Export it as \.xlsx"), ("t.parquet", "as JSON Lines")]
)
def test_dataset_rejects_unsupported_format(read, name, hint):
    with pytest.raises(DataError, match=hint):
        read("PK", name)
