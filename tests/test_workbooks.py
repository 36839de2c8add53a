"""Passages and conversations in workbooks."""

import datetime

import pytest
import xlsxwriter

from convsearch_env import DataError, Passage
from convsearch_env.data import custom
from convsearch_env.data.passages import read_passages
from data_support import write


def write_workbook(path, **sheets):
    """Each sheet starts at the cell B3."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            if name == "Hidden":
                sheet.hide()
            for index, row in enumerate(rows, 2):
                sheet.write_row(index, 1, row)
    return path


def test_workbook_reads_passages_of_every_sheet_with_header(tmp_path, caplog):
    header = ["ID", "Title", "Text"]
    path = write_workbook(
        tmp_path / "p.xlsx",
        Notes=[["Ask Ann"]],
        North=[
            ["Our towns"],
            header,
            [7, 1984, 'A "café",\nor 東京'],
            [],
            header,
            ["007", None, "0.10"],
        ],
        Empty=[],
        South=[["text", "id"], [datetime.date(1999, 3, 4), 12345678901], [True, "b"]],
    )
    assert list(read_passages(path)) == [
        Passage("7", "1984", 'A "café",\nor 東京'),
        Passage("007", "", "0.10"),
        Passage("12345678901", "", "1999-03-04"),
        Passage("b", "", "TRUE"),
    ]
    assert "(hidden, or no header): 'Notes'." in caplog.text


def test_workbook_skips_hidden_sheet(tmp_path, caplog):
    header = ["id", "text"]
    path = write_workbook(tmp_path / "p.xlsx", New=[header, [1, "a"]], Hidden=[header, [2, "b"]])
    assert list(read_passages(path)) == [Passage("1", "", "a")]
    assert "(hidden, or no header): 'Hidden'." in caplog.text


@pytest.mark.parametrize("name", [1, ""])
def test_workbook_continues_conversation_across_sheets_only_with_turn(tmp_path, name):
    def read(column):
        header = ["conversation", column, "question", "answer"]
        sheets = {"A": [header, [1, 1, "Who?", "Ann"]], "B": [header, [name, 2, "Why?", "Salt"]]}
        return custom.read("all", write_workbook(tmp_path / "t.xlsx", **sheets), ["answer"])

    assert len(read("turn").conversations[0].turns) == 2
    with pytest.raises(DataError, match=r"sheet 'B', row 4: .* '1' also ends the previous sheet"):
        read("notes")


@pytest.mark.parametrize(
    ("value", "description"), [(0.15, "fraction or percentage 0.15"), ("#N/A", "error value #N/A")]
)
def test_workbook_rejects_non_text_cell_only_in_text_column(tmp_path, value, description):
    def write_column(column):
        with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row("A1", ["conversation", "turn", "question", "answer", "id", "text"])
            sheet.write_row("A2", [1, 1.5, "Who?", "Ann", "p1", "Eels"])
            sheet.write("G1", column)
            sheet.write_formula("G2", "=H2", value=value)
        return path

    assert custom.read("all", write_column("score"), ["answer"]).conversations
    assert list(read_passages(write_column("score"))) == [Passage("p1", "", "Eels")]
    with pytest.raises(DataError, match=f"'answer_2' has the {description}. Format the cell as"):
        custom.read("all", write_column("Answer 2"), ["answer"])
    with pytest.raises(DataError, match=f"row 2: the column 'title' has the {description}"):
        list(read_passages(write_column("title")))


def test_read_passages_selects_workbooks_with_passage_columns(tmp_path):
    write_workbook(tmp_path / "budget.xlsx", Data=[["item", "cost"], ["salt", 0.5]])
    write_workbook(tmp_path / "p.xlsx", Data=[["id", "text"], [1, "a"]])
    assert list(read_passages(tmp_path)) == [Passage("1", "", "a")]


def test_workbook_gives_same_turns_as_csv(tmp_path):
    rows = [
        ["Conversation", "Turn", "Question", "Answer", "Passage ID"],
        [1, 1, "Où?", 1702, 12],
        ["", 2, "Why?", "Salt", "a1; a2"],
    ]
    text = "\n".join(",".join(map(str, row)) for row in rows)
    paths = write_workbook(tmp_path / "t.xlsx", Talks=rows), write(tmp_path / "t.csv", text)
    from_workbook, from_csv = (custom.read("all", path, ["answer"]) for path in paths)
    assert from_workbook.conversations == from_csv.conversations


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["id", "text"], [], [None, "a"]], "sheet 'Data', row 5: the passage has no id"),
        ([["id", "text", "Text"]], "sheet 'Data', row 3: the header has the column 'text' twice"),
        ([["id", "body"], [1, "a"]], "has no header row with a column 'text'"),
    ],
)
def test_workbook_error_names_sheet_and_row(tmp_path, rows, message):
    with pytest.raises(DataError, match=message):
        list(read_passages(write_workbook(tmp_path / "p.xlsx", Data=rows)))
