"""Users' passage files: every format, the ways in which programs save them, and bad records."""

import csv
import gzip
import io
import json
import random
import tarfile

import pyarrow
import pyarrow.parquet
import pytest

from convsearch_env.data import json_stream
from convsearch_env.data.passages import corpus_files, read_passages
from convsearch_env.errors import DataError, MissingDataError, OptionError
from convsearch_env.records import Passage

ROWS = [
    {"id": "007", "title": "Sult", "text": "A novel, from 1890."},
    {"id": "1e3", "title": "Zürich 東京", "text": 'A "big" city;\nit lies on a lake.'},
    {"id": "NA", "title": "", "text": " null\u00a0\u2028👩‍🔧 "},
    {"id": "4.50", "title": "1984", "text": ""},
]
PASSAGES = [Passage(**row) for row in ROWS]
PARAGRAPHS = "The city lies at the end of a fjord.\nIt is old."
FORMATS = ("jsonl", "tsv", "csv", "parquet")


def encoded(rows, file_format):
    if file_format == "parquet":
        binary = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), binary)
        return binary.getvalue()
    if file_format == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], delimiter="\t" if file_format == "tsv" else ",")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_passages(path))

    return write_and_read


# Formats


@pytest.mark.parametrize("file_format", FORMATS)
def test_ids_and_texts_stay_the_strings_that_they_were(read, file_format):
    assert read(f"p.{file_format}", encoded(ROWS, file_format)) == PASSAGES


@pytest.mark.parametrize("file_format", FORMATS)
def test_any_format_may_be_gzipped(read, file_format):
    assert read(f"p.{file_format}.gz", gzip.compress(encoded(ROWS, file_format))) == PASSAGES


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(
    ("row", "title", "text"),
    [
        ({"_id": "007", "title": "Oslo", "text": "A city.", "url": "x"}, "Oslo", "A city."),
        ({"text": "A city.", "id": 7}, "", "A city."),
        ({"id": "007", "title": None, "text": "A city."}, "", "A city."),
        ({"id": "007", "contents": "A city."}, "", "A city."),
        ({"id": "007", "contents": "Oslo\nA city."}, "Oslo", "A city."),
        ({"id": "007", "contents": PARAGRAPHS}, "", PARAGRAPHS),
        ({"id": "007", "contents": '"Oslo"\nA city.'}, "Oslo", "A city."),
    ],
    ids=["BEIR", "numeric id", "null title", "Pyserini", "FlashRAG", "paragraphs", "Search-R1"],
)
def test_other_projects_fields(read, file_format, row, title, text):
    expected = Passage(str(row.get("id") or row["_id"]), title, text)
    assert read(f"p.{file_format}", encoded([row], file_format)) == [expected]


@pytest.mark.parametrize(
    "title",
    [
        "Oslo",
        "Salt Works Inc.",
        "Washington, D.C.",
        "St. Ull (1999 film)",
        "List of tin bridges in Norway",
        "東京",
    ],
)
def test_contents_first_line_becomes_title(title):
    rows = [{"id": 1, "contents": f"{title}\nIt is old."}]
    assert list(read_passages(rows)) == [Passage("1", title, "It is old.")]


def test_contents_title_precedes_chunk_that_starts_in_lower_case():
    rows = [{"id": 1, "contents": "Tin Bridge (song)\nand was recorded in 1999."}]
    assert next(read_passages(rows)).title == "Tin Bridge (song)"


@pytest.mark.parametrize(
    "contents",
    [
        "Ann founded Ull.\nFish are sold there.",
        "Did Ann found Ull?\nYes.",
        'Ann said "stop."\nBo left.',
        "Ann founded Ull.[1]\nBo left.",
        "港は古い。\n橋は新しい。",
        "Ann moved to Washington, D.C.\nBo left.",
        "Ann sailed north\nwith two ships.",
        "Ann sailed north with\nBo.",
        "The town was founded by Ann\nLund.",
        "Fishermen from northern villages founded the harbor under Captain\nLund.",
        "A b c d e f g h i j k l m\nBo left.",
        "Oslo\n",
    ],
)
def test_contents_keeps_prose_in_text(contents):
    assert list(read_passages([{"id": 1, "contents": contents}])) == [Passage("1", "", contents)]


def test_a_suffix_may_be_in_capitals_and_a_name_may_hold_brackets(read):
    assert read("P [1].CSV.GZ", gzip.compress(encoded(ROWS, "csv"))) == PASSAGES


def test_records_and_dicts_need_no_file():
    assert list(read_passages(iter([PASSAGES[0], *ROWS[1:]]))) == PASSAGES


def test_a_record_is_checked_like_a_dict():
    assert list(read_passages([Passage(7, None, "fox")])) == [Passage("7", "", "fox")]
    with pytest.raises(DataError, match="passage 2: the passage has no text"):
        list(read_passages([PASSAGES[0], Passage("b", "", None)]))


def test_a_repeated_passage_counts_once(read):
    assert read("p.jsonl", encoded(ROWS + ROWS, "jsonl")) == PASSAGES


def make_tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize("name", ["p.jsonl.gz", "p.jsonl.tar.gz", "p.csv.tgz"])
def test_read_passages_unpacks_tar_of_one_file(read, name):
    data = encoded(ROWS, name.split(".")[1])
    assert read(name, make_tar({"d/": b"", "d/._dump": b"\0", "d/dump": data})) == PASSAGES
    with pytest.raises(DataError, match="holds several files"):
        read(name, make_tar({"a": data, "b": data}))


def test_read_passages_reads_pyserini_directory(tmp_path):
    (tmp_path / "README.md").write_text("A card.")
    (tmp_path / "a.json").write_text(json.dumps(ROWS[0], indent=2))
    (tmp_path / "b.json").write_text(json.dumps(ROWS[1:3]))
    (tmp_path / "c.json").write_bytes(encoded(ROWS[3:], "jsonl"))
    assert list(read_passages(tmp_path)) == PASSAGES


def test_read_passages_prefers_shards_to_metadata_beside_them(tmp_path, caplog):
    (tmp_path / "dataset_info.json").write_text("{}")
    (tmp_path / "talks.csv").write_text("conversation,question\n1,Who?")
    (tmp_path / "p.jsonl").write_bytes(encoded(ROWS, "jsonl"))
    assert list(read_passages(tmp_path)) == PASSAGES
    assert "1 '.json', 1 '.csv'" in caplog.text


PASSAGE_LINE = '{"id": 1, "text": "Eels"}'


@pytest.mark.parametrize(
    ("included", "excluded"),
    [
        ({"a.html": "", "b.pdf": ""}, {"talks.csv": "conversation,question\n1,Who?"}),
        ({"a.docx": ""}, {"talks.jsonl": '{"id": 1, "turns": []}'}),
        ({"faq.csv": "id,text\n1,Eels", "a.html": ""}, {"README.md": ""}),
        ({"README.md": ""}, {"package.json": '{\n "name": "x"\n}', "tsconfig.json": "// {}"}),
        ({"a.md": ""}, {"p.jsonl": PASSAGE_LINE}),
        ({"corpus.jsonl": PASSAGE_LINE}, {"queries.jsonl": PASSAGE_LINE, "qrels.tsv": "a\tb"}),
    ],
)
def test_corpus_files_selects_documents_and_shards(tmp_path, included, excluded):
    for name, content in (included | excluded).items():
        (tmp_path / name).write_text(content)
    assert [path.name for path in corpus_files(tmp_path)[0]] == list(included)


def test_read_passages_reads_converted_documents_beside_shards(tmp_path):
    pytest.importorskip("markitdown")
    (tmp_path / "a.html").write_text("<p>Salt</p>")
    (tmp_path / "faq.csv").write_text("id,text\n1,Eels")
    assert [passage.text for passage in read_passages(tmp_path)] == ["Eels", "Salt"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": PASSAGE_LINE, "b.json": '{"id": 2, "te'}, r"b\.json, line 1"),
        ({"a.jsonl": PASSAGE_LINE, "b.jsonl": "{}\n" + PASSAGE_LINE}, r"b\.jsonl, line 1"),
        ({"README.md": "A card.", "p.csv": "id,body\n1,Eels"}, r"p\.csv has no header row"),
    ],
)
def test_read_passages_rejects_damaged_shard(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=message):
        list(read_passages(tmp_path))


@pytest.mark.parametrize("chunk_bytes", [1, 2, 7, 4096])
def test_json_array_splits_at_any_chunk_boundary(read, monkeypatch, chunk_bytes):
    monkeypatch.setattr(json_stream, "_CHUNK_BYTES", chunk_bytes)
    generator = random.Random(chunk_bytes)
    texts = ["".join(generator.choices('\\\\"[]{},é \n', k=length)) for length in range(25)]
    rows = [{"id": n, "text": text, "x": [{"y": [text]}, []]} for n, text in enumerate(texts)]
    for content in json.dumps(rows), "\n".join(json.dumps(row, indent=1) for row in rows):
        assert [passage.text for passage in read("p.json", content)] == texts


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("[@", "record 1: a bracket or a quote is never closed"),
        ("[@,", "record 2: a bracket or a quote is never closed"),
        ("[@,]", "record 2"),
        ("[@ @]", "record 1"),
        ("[@}", "closes nothing"),
        ("[@]\n[@]", "text after its JSON array"),
        ("[ ]", "has no passages"),
    ],
)
def test_json_array_rejects_malformed_structure(read, template, message):
    with pytest.raises(DataError, match=message):
        read("p.json", template.replace("@", json.dumps(ROWS[0])))


# Quoting


@pytest.mark.parametrize(
    "content",
    [
        'id,text\na1,"Stop said Ann\na2,Eels swim\na3,It is 9"\na4,End\n',
        'id,text\r\n9,"Stop, said Ann\r\n10,Ten eels, or 9"\r\n',
        'id,text\np1,"Stop said Ann\np2,100 eels\np3,It is 1,200 by 9"\n',
        'id;text;title\null;"Stop;Ull\n\ntin-bridge;It is 9";Tin\n',
        'text,id\n"Stop said Ann,1\nIt is 9",2\n',
        'id, text\n1, "Stop\n2, It is 9"\n',
    ],
)
def test_csv_rejects_stray_quote_closed_by_later_row(read, content):
    with pytest.raises(DataError, match=r"p\.csv, line 2: a quote runs on"):
        read("p.csv", content)


@pytest.mark.parametrize("passage_id", ["p1", "1", "ull", "Tin Bridge"])
@pytest.mark.parametrize(
    "text",
    [
        "Eels\nSalt, tin",
        "It cost\nabout 1,200",
        "Population:\n1,200 people",
        "Ull is a town.\nIt has 1,200 people.",
        "Colors\nred,green\nblue,pink",
        "Dear Ann,\nHello",
        "a,b\nc,d",
        "A\n\nB\n",
    ],
)
def test_csv_accepts_multiline_text_with_commas(read, passage_id, text):
    for row in {"id": passage_id, "text": text}, {"text": text, "id": passage_id}:
        assert read("p.csv", encoded([row], "csv")) == [Passage(passage_id, "", text)]


def test_a_dpr_style_field_loses_its_quoting(read):
    content = 'id\ttext\ttitle\n1\t"a ""big"" dog"\tDog\n2\ta 12" record\tVinyl\n'
    assert [each.text for each in read("p.tsv", content)] == ['a "big" dog', 'a 12" record']


@pytest.mark.parametrize("last_text", ["third", 'a 12" record', 'it is 12"'])
def test_an_unclosed_quote_never_merges_rows(read, last_text):
    with pytest.raises(DataError, match=r"p\.tsv, line 2: .*quot"):
        read("p.tsv", f'id\ttext\n1\t"first\n2\tsecond\n3\t{last_text}\n')


def test_a_csv_field_may_hold_both_tabs_and_line_breaks(read):
    row = {"id": "1", "title": "Code", "text": "if x:\n\treturn y"}
    assert read("p.csv", encoded([row], "csv")) == [Passage(**row)]


def test_a_long_field_is_read_whole(read):
    assert read("p.csv", "id,text\n1," + "x" * 200_000)[0].text == "x" * 200_000


# As people and spreadsheets save them

SAVED_TABLES = {
    "byte-order mark and CRLF": '\ufeffid,title,text\r\n007,Sult,"A novel, from 1890."\r\n',
    "semicolons": "id;title;text\n007;Sult;A novel, from 1890.\n",
    "tabs": "id\ttitle\ttext\n007\tSult\tA novel, from 1890.",
    "capitals and quotes": '"ID","Title","Text"\n"007","Sult","A novel, from 1890."\n',
    "title rows": 'My passages,,\n\nid,title,text\n007,Sult,"A novel, from 1890."\n',
    "empty rows and columns": 'id,title,text,,\n\n007,Sult,"A novel, from 1890.",,\n,,,,\n',
    "space after separator": 'id, title, text\n007, Sult, "A novel, from 1890."\n',
}


@pytest.mark.parametrize("style", SAVED_TABLES)
def test_a_table_reads_the_same_however_it_was_saved(read, style):
    assert read("p.csv", SAVED_TABLES[style]) == PASSAGES[:1]


def test_json_lines_may_have_a_byte_order_mark_crlf_and_blank_lines(read):
    content = "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))
    assert read("p.jsonl", content) == PASSAGES


# Errors

GOOD_LINE = '{"id": "a", "text": "fox"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.jsonl", GOOD_LINE + '\n{"id": "b", "text": "x",}', "line 3: JSON is malformed"),
        ("p.jsonl", GOOD_LINE + '{"text": "x"}', "line 2: the passage has no id"),
        ("p.jsonl", GOOD_LINE + '{"id": "b", "body": "x"}', "line 2: the passage has no text"),
        ("p.jsonl", GOOD_LINE + '{"id": "b", "text": ["x"]}', r"line 2: .*`array`.*\$\.text"),
        ("p.jsonl", GOOD_LINE + '{"id": "a", "text": "x"}', "line 2: the id 'a' already stands"),
        ("p.json", '[{"id": "a"}]', "record 1: the passage has no text"),
        ("p.csv", 'Notes\nid,text\n1,"a\nb"\n2,c,d\n', "line 5: the row has 3 fields"),
        ("p.csv", "id,text\n1,a\n,b\n", "line 3: the passage has no id"),
        ("p.csv", "id,text,Text\n1,a,b\n", "line 1: the header has the column 'text' twice"),
        ("p.parquet", encoded([ROWS[0], {"id": "b"}], "parquet"), "row 2: the passage has no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_record_is_named_by_file_line_and_cause(read, name, content, message):
    with pytest.raises(DataError, match=f"{name}, {message}"):
        read(name, content)


BAD_FILES = {
    "empty.jsonl": ("", "has no passages"),
    "header.csv": ("id,text\n", "has no passages"),
    "headless.tsv": ("1\tfox\n", "no header row with a column 'text'"),
    "latin.csv": ("id,text\n1,Zürich\n".encode("latin-1"), "another encoding.*CSV UTF-8"),
    "plain.jsonl.gz": (GOOD_LINE, "Not a gzipped file"),
    "cut.jsonl.gz": (gzip.compress(encoded(ROWS, "jsonl"))[:-20], "is whole"),
    "cut.parquet": (encoded(ROWS, "parquet")[:-20], "is whole"),
    "cut.parquet.gz": (gzip.compress(encoded(ROWS, "parquet"))[:-20], "is whole"),
    "sheet.xlsx": ("", "a complete .xlsx file"),
    "sheet.numbers": ("", "End its name in .jsonl"),
    "utf16.csv": ("id,text\n1,a\n".encode("utf-16-le"), "another encoding.*CSV UTF-8"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(read, name):
    content, cause = BAD_FILES[name]
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        read(name, content)


def test_a_missing_file_is_reported_before_any_reading(tmp_path):
    with pytest.raises(MissingDataError, match=r"no file .*nothing\.jsonl"):
        read_passages(tmp_path / "nothing.jsonl")


@pytest.mark.parametrize("source", [None, ROWS[0]])
def test_a_source_is_a_path_or_many_passages(source):
    with pytest.raises(OptionError, match="a path, a list or"):
        read_passages(source)
