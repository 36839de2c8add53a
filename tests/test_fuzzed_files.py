"""A damaged file loads or gives a `DataError`, and never another exception."""

import gzip
import io
import json
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from convsearch_env import DataError
from convsearch_env.data import custom
from convsearch_env.data.passages import read_passages

ROWS = [{"id": "p1", "title": "Glass", "text": 'Mara "V".'}, {"id": "2", "text": "Zürich, 1702"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
TURNS = [
    {"question": "Who?", "answers": ["Mara"], "passage_ids": ["p1"]},
    {"question": "When?", "actions": ["clarify"], "clarifications": ["What?"], "reply": "It"},
]
PIECES = [
    b"",
    b'"',
    b"\0",
    b"\r",
    b"\n",
    b"\\ud800",
    b"null",
    b"1e999",
    b"\xff",
    b",",
    b"\t",
    b"{}",
]


def as_parquet():
    pq.write_table(pa.Table.from_pylist(ROWS), file := io.BytesIO(), compression="none")
    return file.getvalue()


def as_zip():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("passages.jsonl"), LINES)
    return file.getvalue()


def make_tar():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        info = tarfile.TarInfo("passages.jsonl")
        info.size = len(LINES)
        archive.addfile(info, io.BytesIO(LINES))
    return file.getvalue()[: 2 * tarfile.BLOCKSIZE]


SAMPLES = {
    "p.jsonl": LINES,
    "p.json": json.dumps(ROWS).encode(),
    "p.csv": b'id,title,text\np1,Glass,"a ""b"""\n2,Tin,z\n',
    "p.tsv": b"id\ttext\n1\tabc\n2\tdef\n",
    "p.jsonl.gz": gzip.compress(LINES, mtime=0),
    "p.parquet": as_parquet(),
    "p.jsonl.zip": as_zip(),
    "p.jsonl.tar": make_tar(),
    "talks.csv": b"conversation,turn,question,answers\n1,1.0,Who?,\"['Mara', 'V\\'s']\"\n",
    "talks.jsonl": json.dumps({"turns": TURNS}).encode(),
}


def load(path, data):
    path.write_bytes(data)
    if path.stem == "talks":
        return custom.read("all", path, ("answer", "clarify", "noanswer"))
    return list(read_passages(path))


@pytest.mark.parametrize("name", SAMPLES)
def test_random_damage_loads_or_is_refused_by_the_file_s_name(tmp_path, name):
    draw, refusals = random.Random(0), []
    assert load(tmp_path / name, SAMPLES[name])
    for _ in range(200):
        data = bytearray(SAMPLES[name])
        at, piece = draw.randrange(len(data)), draw.choice([*PIECES, draw.randbytes(1)])
        data[at : at + draw.choice([0, len(piece), 5])] = piece
        try:
            load(tmp_path / name, data)
        except DataError as error:
            refusals.append(str(error))
    assert refusals
    assert [message for message in refusals if name not in message] == []


def zip_with(offset, value):
    data = bytearray(as_zip())
    data[data.index(b"PK\1\2") + offset] = value
    return data


FINDINGS = {
    "deep record": ("p.jsonl", b'{"a":' * 500_000, "nested too deeply"),
    "deep array": (
        "p.json",
        b'[{"a":' + b"[" * 400_000 + b"]" * 400_000 + b"}]",
        "nested too deeply",
    ),
    "deep turn": ("talks.jsonl", b'{"turns": [' + b'{"a":' * 500_000, "nested too deeply"),
    "Parquet that is not UTF-8": ("p.parquet", as_parquet().replace(b"Mara", b"M\xffra"), "utf-8"),
    "zip with a password": ("p.jsonl.zip", zip_with(8, 1), "password.*Unpack it"),
    "zip in Deflate64": ("p.jsonl.zip", zip_with(10, 9), "not supported.*Unpack it"),
    "huge passage": (
        "p.jsonl",
        b'{"id": 1, "text": "%b"}' % (b"x" * 10_000_001),
        "line 1.*over 10",
    ),
}


@pytest.mark.parametrize(("name", "data", "cause"), FINDINGS.values(), ids=FINDINGS)
def test_a_finding_is_refused_with_its_cause(tmp_path, name, data, cause):
    with pytest.raises(DataError, match=cause):
        load(tmp_path / name, data)
