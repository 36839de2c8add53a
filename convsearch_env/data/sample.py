"""A fixed sample of TopiOCQA's corpus, for use as distractors, without the whole of it."""

import csv
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from convsearch_env.data.downloads import UNCOMPRESSED, cause_of
from convsearch_env.data.passages import write_passages
from convsearch_env.data.sizes import MAX_RECORD_BYTES
from convsearch_env.data.topiocqa import CORPUS
from convsearch_env.errors import DataError, MissingDataError
from convsearch_env.folders import is_offline, locked
from convsearch_env.progress import counted
from convsearch_env.records import Passage

NAME = "sample"
PATH = "topiocqa/sample_100k.jsonl"
# Runs of rows at evenly spaced bytes of the file. Zenodo takes 60 requests a minute.
RUNS, RUN_ROWS = 40, 2500
# The last run lies near row 25 million. A file that was cut short would give another sample.
FEWEST_ROWS = 24_000_000
_PARTIAL_CONTENT = 206
_CHUNK_BYTES = 65_536


def sample_file(data_dir: Path) -> Path:
    """Makes it if it is missing, from the corpus on disk or else from parts of its download."""
    path = data_dir / PATH
    if path.is_file():
        return path
    remedy = f"Copy it from a machine where `convsearch data get {NAME}` works."
    try:
        if local := CORPUS.find(path.parent):
            _write(path, _LocalCorpus(local))
        elif is_offline():
            raise OSError("$CONVSEARCH_OFFLINE forbids downloads")
        else:
            _write(path, _RemoteCorpus(CORPUS.address(path.parent)))
    except Exception as error:
        raise MissingDataError(f"Cannot make {path}: {cause_of(error)}. {remedy}") from error
    return path


class _LocalCorpus:
    def __init__(self, path: Path) -> None:
        self._path, self.size = path, path.stat().st_size

    def lines_from(self, offset: int, count: int) -> list[bytes]:
        with self._path.open("rb") as file:
            file.seek(offset)
            return _first_lines(iter(partial(file.read, _CHUNK_BYTES), b""), count)


class _RemoteCorpus:
    def __init__(self, url: str) -> None:
        self._url = url
        self.lines_from(0, 1)

    def lines_from(self, offset: int, count: int) -> list[bytes]:
        from huggingface_hub.utils import http_stream_backoff

        headers = UNCOMPRESSED | {"Range": f"bytes={offset}-"}
        with http_stream_backoff("GET", self._url, headers=headers, timeout=60) as response:
            response.raise_for_status()
            if response.status_code != _PARTIAL_CONTENT:
                raise OSError("the server does not send parts of a file")
            self.size = int(response.headers["Content-Range"].rpartition("/")[2])
            return _first_lines(response.iter_bytes(), count)


def _first_lines(chunks: Iterable[bytes], count: int) -> list[bytes]:
    received, breaks = bytearray(), 0
    for chunk in chunks:
        received += chunk
        if (breaks := breaks + chunk.count(b"\n")) >= count:
            break
        if len(received) > MAX_RECORD_BYTES:
            raise DataError(f"the rows of {CORPUS.path} are too long")
    return bytes(received).split(b"\n")[:count]


def _write(path: Path, corpus: _LocalCorpus | _RemoteCorpus) -> None:
    with locked(path):
        if path.is_file():
            return
        passages: dict[str, Passage] = {}
        for run in counted(range(RUNS), path.name, RUNS):
            # The first line is the header, or the end of a row.
            _, *lines = corpus.lines_from(run * corpus.size // RUNS, RUN_ROWS + 1)
            passages |= {each.id: each for each in _passages(lines)}
        last_row = int(next(reversed(passages), "0").removeprefix("wiki:"))
        if len(passages) != RUNS * RUN_ROWS or last_row < FEWEST_ROWS:
            raise DataError(f"{CORPUS.path} is not the whole corpus")
        write_passages(passages.values(), path)


def _passages(lines: list[bytes]) -> Iterator[Passage]:
    for row in filter(None, csv.reader(map(bytes.decode, lines), delimiter="\t")):
        if len(row) != 3 or not row[0].isdecimal():
            raise DataError(f"a row of {CORPUS.path} has no id, text and title")
        yield Passage(f"wiki:{row[0]}", row[2], row[1])
