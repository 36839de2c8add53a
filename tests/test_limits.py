"""Past each limit comes a clear refusal, in a process whose memory and time are capped."""

import gzip
import os
import subprocess
import sys
import textwrap
import zipfile
import zlib

import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

from convsearch_env import DataError
from convsearch_env.data import sample, sizes
from convsearch_env.data.passages import read_passages
from convsearch_env.data.topiocqa import CORPUS
from convsearch_env.remembered import Remembered
from data_support import CONVERSATIONS, PASSAGES, write, write_lines
from document_support import make_pdf

MEMORY = 1_000_000_000
PREAMBLE = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY}, {MEMORY}))
from convsearch_env import *
from convsearch_env.data.passages import read_passages

def make(**arguments):
    env = ConvSearchEnv(benchmark="Custom", dataset="talks.jsonl", **arguments)
    env.reset(seed=0)
    return env

def refusal(function, *arguments):
    try:
        list(function(*arguments))
    except ConvSearchError as error:
        print(error)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")


@pytest.fixture
def capped(tmp_path, monkeypatch):
    """Runs a program, and gives the lines that it prints."""
    write_lines(tmp_path / "talks.jsonl", CONVERSATIONS)
    write_lines(tmp_path / "passages.jsonl", PASSAGES)
    # Each of its threads, one per core, would count against the cap.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def run(program):
        command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(program)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_an_action_past_the_limit_is_an_invalid_step(capped):
    printed = capped("""
        for action in "<search>" * 10_000_000, Action.search("a" * 1_000_000):
            observation, *_, info = make(corpus="passages.jsonl").step(action)
            print(info["state"].steps[-1].kind, "over 1,000,000 characters" in observation)
    """)
    assert printed == ["invalid True"] * 2


def test_a_query_past_the_limit_is_refused_by_each_retriever(capped):
    printed = capped("""
        from convsearch_env.retrieval import BM25, Hybrid, RankBM25
        index = BM25.build("passages.jsonl", "index")
        for search in index.search, index.rank, RankBM25(index).search, Hybrid(index, index).search:
            refusal(search, ["eels " * 20_000_000])
        for filler in "a", "a ", "東", "\\ufdfa", "\\u0301\\u0316":
            print(index.search([(filler * 1_000_000)[:999_995] + " eels"])[0][0].id)
    """)
    assert printed == ["A query has over 1,000,000 characters. Shorten it."] * 4 + ["p3"] * 5


def test_a_step_whose_query_grows_past_the_limit_searches_with_its_end(capped):
    printed = capped("""
        env = make(corpus="passages.jsonl", user=lambda question: "eels")
        env.step(Action.search("salt " + "x " * 499_000))
        print(env.step(Action.clarify("y " * 499_000))[0].count("Eels live"))
    """)
    assert printed == ["1"]


def test_a_passage_past_the_limit_is_refused(capped):
    printed = capped("""
        for size in 10_000_000, 10_000_001:
            refusal(read_passages, [{"id": 1, "text": "x" * size}])
    """)
    assert printed == [
        "passage 1: the passage has over 10,000,000 characters. Cut it into shorter ones."
    ]


def endless(path, start, size=2 * MEMORY):
    """A small file that unpacks to `start` and then `size` bytes with no line break."""
    block = 10_000_000
    path.write_bytes(gzip.compress(start) + gzip.compress(b"x" * block) * (size // block))


def test_a_record_past_the_limit_is_refused_in_each_format(capped, tmp_path):
    endless(tmp_path / "p.jsonl.gz", b'{"id": 1, "text": ""}\n{"id": 2, "text": "')
    endless(tmp_path / "p.tsv.gz", b"id\ttext\n1\ta\n2\t")
    endless(tmp_path / "p.csv.gz", b"")
    endless(tmp_path / "p.json.gz", b'[{"id": "')
    endless(tmp_path / "item.json.gz", b'[{}, {"id": "', sizes.MAX_RECORD_BYTES)
    with (tmp_path / "item.json.gz").open("ab") as file:
        file.write(gzip.compress(b'"}]'))
    with zipfile.ZipFile(tmp_path / "p.jsonl.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("p.jsonl", b"x" * (sizes.MAX_RECORD_BYTES + 1))
    for name in "p.json", "documents/a.md", f"topiocqa/{CORPUS.path}":
        os.truncate(write(tmp_path / name, "["), sizes.MAX_JSON_BYTES + 1)
    printed = capped("""
        from pathlib import Path
        from convsearch_env.data import files
        from convsearch_env.data.sample import sample_file
        for name in "p.jsonl.gz p.tsv.gz p.csv.gz p.json p.jsonl.zip documents".split():
            refusal(read_passages, name)
        refusal(files.read_records, Path("item.json.gz").absolute(), dict)
        refusal(sample_file, Path())
        refusal(read_passages, "p.json.gz")
        refusal(files.read_json, Path("p.json").absolute(), list)
    """)
    assert [line.removeprefix(f"{tmp_path}/").partition(". ")[0] for line in printed] == [
        "p.jsonl.gz, line 2 has over 100,000,000 bytes",
        "p.tsv.gz, line 3 has over 100,000,000 bytes",
        "p.csv.gz, line 1 has over 100,000,000 bytes",
        "p.json, record 1 has over 100,000,000 bytes",
        "p.jsonl.zip, line 1 has over 100,000,000 bytes",
        "documents/a.md has over 100,000,000 bytes",
        "item.json.gz, record 2 has over 100,000,000 bytes",
        f"Cannot make {sample.PATH}: the rows of {CORPUS.path} are too long",
        "p.json.gz, record 1 has over 100,000,000 bytes",
        "p.json has over 4,000,000,000 bytes",
    ]


def write_repeated(path, start, unit, end, megabytes=90):
    """Writes a gzip file of under 1 MB, with `unit` repeated between `start` and `end`."""
    block = gzip.compress(unit * (1_000_000 // len(unit)))
    path.write_bytes(gzip.compress(start) + block * megabytes + gzip.compress(end))
    assert path.stat().st_size < 1_000_000


def get_reasons(lines, directory):
    return [line.replace(f"{directory}/", "").partition(". ")[0] for line in lines]


def test_read_passages_refuses_record_with_too_many_separators(capped, tmp_path):
    write_repeated(tmp_path / "a.csv.gz", b"id,text\n", b"xy,", b"\n")
    write_repeated(tmp_path / "b.csv.gz", b"id,text\n", b'"x\ny",', b"\n", 300)
    write_repeated(tmp_path / "c.csv.gz", b"", b"xy,", b"id,text\n")
    write_repeated(tmp_path / "d.jsonl.gz", b'{"x": [', b"[],", b"0]}")
    write_repeated(tmp_path / "e.json.gz", b'[{"x": [', b"{},", b"0]}]")
    write_repeated(tmp_path / "f.json.gz", b"[", b"7,", b"7]", 800)
    write_repeated(tmp_path / "g.csv.gz", b'id,text\n1,"', b"x" * 99 + b"\n", b'"')
    printed = capped("""
        from pathlib import Path
        for path in sorted(Path().glob("*.gz")):
            refusal(read_passages, path)
    """)
    assert get_reasons(printed, tmp_path) == [
        "a.csv.gz, line 2 has over 1,000,000 separators",
        "b.csv.gz, line 2 has over 1,000,000 separators",
        "c.csv.gz has no header row with a column 'text' or 'contents', and a column 'id' or '_id'",
        "d.jsonl.gz, line 1 has over 1,000,000 separators",
        "e.json.gz, record 1 has over 1,000,000 separators",
        "f.json.gz, record 1: Expected `object`, got `int`",
        "g.csv.gz, line 2: a field has over 10,000,000 characters",
    ]


def test_read_passages_streams_json_array_larger_than_memory(capped, tmp_path):
    record = b'{"id": 1, "text": "' + b"," * 1_100_000 + b'"' + b" " * 9_000_000 + b"}"
    items = gzip.compress(record + b",") * 30
    (tmp_path / "p.json.gz").write_bytes(gzip.compress(b"[") + items + gzip.compress(record + b"]"))
    printed = capped("""
        resource.setrlimit(resource.RLIMIT_DATA, (250_000_000, 250_000_000))
        print(len(list(read_passages("p.json.gz"))))
    """)
    assert printed == ["1"]


def test_readers_refuse_file_that_expands_out_of_proportion(capped, tmp_path):
    texts = pyarrow.DictionaryArray.from_arrays([0] * 5000, ["x" * 900_000])
    table = pyarrow.table({"id": range(5000), "text": texts})
    pyarrow.parquet.write_table(table, tmp_path / "p.parquet", store_schema=False)
    turns = [{"question": "Who?", "answers": "Ann"}] * 5000
    write_lines(tmp_path / "long.jsonl", [{"turns": turns}] * 4)
    row = b"1," + b"x" * 99_995 + b",a\n"
    write_repeated(tmp_path / "t.csv.gz", b"conversation,question,answer\n", row, b"", 800)
    printed = capped("""
        from pathlib import Path
        from convsearch_env.data import custom
        for name in "long.jsonl", "t.csv.gz":
            refusal(custom.read, "all", Path(name), ["answer"])
        refusal(read_passages, "p.parquet")
    """)
    assert get_reasons(printed, tmp_path) == [
        f"{name} expands to over 300,000,000 bytes"
        for name in ("long.jsonl", "t.csv.gz", "p.parquet")
    ]


def test_commands_refuse_amplifying_files_before_memory_runs_out(capped, tmp_path):
    texts = pyarrow.DictionaryArray.from_arrays([0] * 4000, ["eel " * 200_000])
    table = pyarrow.table({"id": range(4000), "text": texts})
    pyarrow.parquet.write_table(table, tmp_path / "p.parquet", store_schema=False)
    write_repeated(tmp_path / "a.csv.gz", b"id,text\n", b"xy,", b"\n")
    write_repeated(tmp_path / "b.csv.gz", b"id,text\n", b'"x\ny",', b"\n", 300)
    write_repeated(tmp_path / "c.json.gz", b"[", b"7,", b"7]")
    printed = capped("""
        import sys
        from convsearch_cli.main import main
        sys.stderr = sys.stdout
        for name in "p.parquet", "a.csv.gz", "b.csv.gz", "c.json.gz":
            assert main(["index", name, "index"]) != 0
            assert main(["data", "check", "--corpus", name]) != 0
    """)
    reasons = [
        "p.parquet expands to over 300,000,000 bytes",
        "a.csv.gz, line 2 has over 1,000,000 separators",
        "b.csv.gz, line 2 has over 1,000,000 separators",
        "c.json.gz, record 1: Expected `object`, got `int`",
    ]
    expected = [f"convsearch: {reason}" for reason in reasons for _ in range(2)]
    assert get_reasons(printed, tmp_path) == expected


def test_parser_worker_refuses_file_that_exhausts_its_memory(capped, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "p.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["id", "text"])
        sheet.write("XFD5000", "x")
    compressor, block = zlib.compressobj(), b" " * 10_000_000
    start, middle = (compressor.compress(block) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in "12")
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/a.pdf").write_bytes(
        make_pdf(start + middle * 95, b"/Filter/FlateDecode")
    )
    printed = capped("""
        for name in "p.xlsx", "documents":
            refusal(read_passages, name)
    """)
    assert ["may use 1,000,000,000 bytes of memory" in line for line in printed] == [True, True]


def test_markdown_parser_reads_amplifying_documents_in_bounded_memory(capped, tmp_path):
    wide_table = "|a" * 250 + "\n" + "|-" * 250 + "\n" + "b\n" * 250 + "\n"
    write(tmp_path / "documents/a.md", wide_table * 100)
    write(tmp_path / "documents/b.md", "# " + "a " * 100_000 + "\n" + "## b\n" * 10_000)
    write(tmp_path / "documents/c.md", "a " * 100_000 + "|c\n-|-\n" + "b|d\n" * 10_000)
    write(tmp_path / "documents/d.md", "```{note}\n" * 10_000)
    printed = capped("""
        passages = read_passages("documents")
        print(sum(len(passage.title + passage.text) for passage in passages) < 10_000_000)
    """)
    assert printed == ["True"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_limit_of_a_record_does_not_bound_its_file(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(sizes, "MAX_RECORD_BYTES", 20_000)
    rows = [f'{{"id": {number}, "text": "{"x" * 19_000}"}}' for number in range(9)]
    for text in ending.join(rows), f"\ufeff{ending} [{','.join(rows)}]":
        assert len(list(read_passages(write(tmp_path / "p.json", text)))) == 9
    with pytest.raises(DataError, match="has over 20,000 bytes"):
        list(read_passages(write(tmp_path / "p.json", " ".join(rows))))


def test_a_request_past_the_limit_is_refused_and_the_client_keeps_below_it(capped):
    printed = capped("""
        import itertools, threading, httpx2
        from convsearch_env.retrieval import BM25, Remote
        from convsearch_env.retrieval.server import listen, serve
        index, listener = BM25.build("passages.jsonl", "index"), listen("127.0.0.1", 0)
        threading.Thread(target=serve, args=(index, listener), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/retrieve"
        body = itertools.repeat(b" " * 1_000_000, 1100)
        reply = httpx2.post(url, content=body, trust_env=False, timeout=200)
        print(reply.status_code, reply.json()["detail"])
        found = Remote(url).search(["\\0" * 999_000 + word for word in ["eels", "salt"] * 4])
        print(*(hits[0].id for hits in found))
        print("Eels live" in make(retriever=url).step(Action.search("x " * 499_000 + "eels"))[0])
    """)
    assert printed == ["413 A request may have 33,554,432 bytes.", "p3 p1 " * 3 + "p3 p1", "True"]


def test_an_agent_s_huge_words_are_not_kept():
    lengths = Remembered(len, 10)
    assert (lengths[b"eels"], lengths[b"x" * 1000]) == (4, 1000)
    assert list(lengths) == [b"eels"]


def test_a_first_line_longer_than_any_field_is_no_header(tmp_path):
    with pytest.raises(DataError, match="no header row"):
        list(read_passages(write(tmp_path / "p.csv", "x" * 20_000_000)))
