"""A folder of documents as a corpus, and `convsearch data check` and `cut`."""

import random

import pytest

from convsearch_cli.main import main
from convsearch_env import DataError, Passage
from convsearch_env.data.documents import MAX_CHARACTERS
from convsearch_env.data.passages import read_passages
from convsearch_env.evaluation.results import read_results
from data_support import (
    CONVERSATIONS,
    PASSAGES,
    custom_driver,
    passage_ids,
    write,
    write_lines,
    write_zip,
)

GUIDE = """---
layout: page
---
# Glass Harbor

A port
in the north.

## Trade
Salt.

```sh
# no heading
```

### Ships
Ten.

History
-------
Old.
"""


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_markdown_is_cut_at_its_headings(tmp_path, start, newline):
    write(tmp_path / "towns/guide.MD", start + GUIDE.replace("\n", newline))
    write(tmp_path / "river_notes.txt", "# Eels.\n\nMany.")
    for other in (".git/a.txt", ".hidden.md", "scan.png", "~$open.docx", "empty.txt"):
        write(tmp_path / other, "" if "empty" in other else "Not this.")
    assert list(read_passages(tmp_path)) == [
        Passage("river_notes.txt#1", "river notes", "# Eels. Many."),
        Passage("towns/guide.MD#1", "Glass Harbor", "A port in the north."),
        Passage("towns/guide.MD#2", "Glass Harbor [SEP] Trade", "Salt. # no heading"),
        Passage("towns/guide.MD#3", "Glass Harbor [SEP] Trade [SEP] Ships", "Ten."),
        Passage("towns/guide.MD#4", "Glass Harbor [SEP] History", "Old."),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_cutting_loses_no_text_and_keeps_to_the_length(tmp_path, seed):
    pieces = ["salt ", "eels. ", "\n", "\n\n", "東京。", "x" * 900, "a b " * 300]
    text = "".join(random.Random(seed).choices(pieces, [200, 20, 5, 2, 9, 0.3, 0.3], k=2000))
    write(tmp_path / "a.txt", text)
    texts = [passage.text for passage in read_passages(tmp_path)]
    assert "".join("".join(texts).split()) == "".join(text.split())
    assert max(map(len, texts)) <= MAX_CHARACTERS


@pytest.mark.parametrize(
    ("text", "passages"),
    [
        (
            "# Shop\nNo refunds.\n---\n## Hours",
            [("Shop [SEP] No refunds.", "No refunds."), ("Shop [SEP] Hours", "Hours")],
        ),
        ("---\n# made\ntitle: 'Ull'\n...\nEels.\n\n---\n\nEnd.", [("Ull", "Eels. End.")]),
    ],
)
def test_markdown_keeps_bare_headings_and_its_own_title(tmp_path, text, passages):
    write(tmp_path / "index.md", text)
    assert [(each.title, each.text) for each in read_passages(tmp_path)] == passages


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        ("**Ann** &amp; [Bo](https://a.example/bo) run `a_b`.", "Ann & Bo run a_b."),
        (
            "![logo](a.png)\n\n<!-- later -->\nSee [[Ull|the river]], [[Tin]].",
            "logo See the river, Tin.",
        ),
        ("<div><b>Eels</b> swim.</div><style>b {}</style>\n\nA<br>B", "Eels swim. A B"),
        ("- Salt\n- Eels!\n  1. Ten", "Salt. Eels! Ten."),
        ("|Day|Hours|\n|-|-|\n|Monday|9|\n|Friday||", "Day: Monday, Hours: 9. Day: Friday."),
        ("|Day|Hours|\n|-|-|", "Day, Hours."),
    ],
)
def test_markdown_is_read_as_it_is_seen(tmp_path, markdown, text):
    write(tmp_path / "a.md", f"# The *Ull*\n{markdown}")
    assert list(read_passages(tmp_path)) == [Passage("a.md#1", "The Ull", text)]


def test_a_deep_outline_loses_nothing_or_is_refused(tmp_path):
    def passages(depth):
        outline = "".join(f"{'  ' * level}- item\n" for level in range(depth))
        write(tmp_path / "notes.md", f"# ![logo](a.png)\n{outline}\n## Later\n10<sup>3</sup>")
        return list(read_passages(tmp_path))

    first, later = passages(40)
    assert (first.title, first.text.count("item"), later.text) == ("notes", 40, "10^3")
    for depth in 50, 300:
        with pytest.raises(DataError, match="nests lists or quotes too deeply"):
            passages(depth)


def test_linked_folders_are_read_once(tmp_path):
    folder = write(tmp_path / "docs/a.txt", "Eels.").parent
    (folder / "more").symlink_to(write(tmp_path / "else/b.txt", "Salt.").parent)
    (folder / "loop").symlink_to(folder)
    assert [each.id for each in read_passages(folder)] == ["a.txt#1", "more/b.txt#1"]


def test_a_folder_of_passage_files_is_read_and_not_its_readme(tmp_path):
    write(tmp_path / "README.md", "A card.")
    write_lines(
        tmp_path / "data/1.jsonl", [{"ID": 1, "Title": "Ull", "sub_title": "Fish", "text": "a"}]
    )
    write(tmp_path / "data/2.csv", 'Ours (id, text, title);;\nID;Text;"Notes; more"\n2;b;c\n')
    assert list(read_passages(tmp_path)) == [
        Passage("1", "Ull [SEP] Fish", "a"),
        Passage("2", "", "b"),
    ]


def test_a_zip_of_several_files_is_never_read_in_part(tmp_path):
    path = write_zip(tmp_path / "p.jsonl.zip", dict.fromkeys(["a.jsonl", "b.jsonl"], "{}"))
    with pytest.raises(DataError, match="holds 2 files"):
        list(read_passages(path))


def test_a_long_paragraph_is_divided_between_sentences(tmp_path):
    write(tmp_path / "a.txt", "The eels of the Ull swim north. " * 100)
    assert [passage.text[-6:] for passage in read_passages(tmp_path)] == ["north."] * 4


def test_a_changed_or_renamed_document_is_indexed_again(tmp_path):
    path = write(tmp_path / "docs/a.txt", "Eels.")
    assert passage_ids(custom_driver(tmp_path, corpus=path.parent)) == ["a.txt#1"]
    path = path.rename(path.with_name("b.txt"))
    assert passage_ids(custom_driver(tmp_path, corpus=path.parent)) == ["b.txt#1"]
    write(path, "Salt.")
    assert custom_driver(tmp_path, corpus=path.parent).retriever.search(["salt"])[0]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.png", b"PNG", "has no text in files that end in .md"),
        ("a.txt", "Zürich".encode("latin-1"), "a.txt is not UTF-8"),
        ("a.txt", "Oslo".encode("utf-16-le"), "a.txt is not UTF-8"),
    ],
)
def test_a_folder_that_cannot_be_read_is_named_with_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(DataError, match=cause):
        list(read_passages(tmp_path))


def test_check_counts_and_names_gold_passages_that_the_corpus_lacks(tmp_path, capsys, caplog):
    dataset = write_lines(tmp_path / "c.jsonl", CONVERSATIONS)
    command = ["data", "check", "--dataset", str(dataset), "--corpus"]
    assert main([*command, str(write_lines(tmp_path / "p.jsonl", PASSAGES))]) == 0
    said = capsys.readouterr().out
    assert "2 conversations, 4 turns" in said
    assert "answer 2, clarify 1, noanswer 1" in said
    write(tmp_path / "docs/a.txt", "Eels.")
    assert main([*command, str(write(tmp_path / "docs/b.png", "").parent)]) == 2
    complaint = capsys.readouterr().err
    assert "docs: 1 '.png'" in caplog.text
    assert "3 of 3 gold passages are not in the corpus, such as 'p1' of turn harbor:1" in complaint


def test_check_says_that_a_documents_path_is_no_id(tmp_path, capsys):
    turn = {"question": "What?", "answers": "Eels", "passage_ids": "a.txt"}
    dataset = write_lines(tmp_path / "c.jsonl", [{"turns": [turn]}])
    corpus = write(tmp_path / "docs/a.txt", "Eels.").parent
    assert main(["data", "check", "--dataset", str(dataset), "--corpus", str(corpus)]) == 2
    assert "as in 'a.txt#1'" in capsys.readouterr().err


def test_cut_saves_the_passages_and_overwrites_nothing(tmp_path):
    folder, out = write(tmp_path / "docs/a.md", GUIDE).parent, tmp_path / "p.jsonl"
    assert [main(["data", "cut", str(folder), str(out)]) for _ in range(2)] == [0, 2]
    assert list(read_passages(out)) == list(read_passages(folder))


def test_from_a_folder_to_a_trained_agent_and_its_report(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    talks = []
    for number in range(10):
        write(tmp_path / f"documents/{number}.md", f"# Port{number}\nIt opened in 170{number}.")
        turn = {"question": f"When did Port{number} open?", "answers": [f"170{number}"]}
        talks.append({"turns": [turn | {"passage_ids": [f"{number}.md#1"]}]})
    write_lines(tmp_path / "talks.jsonl", talks)
    data = "ConvSearch-Custom-v0@all[{}] --env dataset=talks.jsonl --env corpus=documents"
    for command in (
        "data check --dataset talks.jsonl --corpus documents",
        f"train compact {data.format(':70%')} --steps 2 --out runs/mine",
        f"bench {data.format('70%:')} --agent question --agent runs/mine --out runs/test",
        "report runs/test --baseline question",
    ):
        assert main(command.split()) == 0
    assert "Differs from question" in capsys.readouterr().out
    baseline, mine = read_results(tmp_path / "runs/test").agents
    assert (baseline.metrics["RR"], baseline.curves) == (1, {})
    assert [step for step, _ in mine.curves["validation/return"]] == [0, 2]
