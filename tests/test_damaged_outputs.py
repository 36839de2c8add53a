"""A damaged index or results directory gives a one-line error or the undamaged result."""

import json
import random
import shutil

import numpy as np
import pytest

from convsearch_agents.baselines import QuestionAgent, StopwordsAgent
from convsearch_cli.main import main
from convsearch_env import ConvSearchError, DataError, Passage
from convsearch_env.report import Comparison, formatted
from convsearch_env.retrieval import BM25, integrity, open_index
from convsearch_env.retrieval.postings import FILES, Postings
from report_support import save_run

INDEX_FILES = ("index.json", "passages.msgpack", "passage_starts.npy", *FILES)
RESULTS_FILES = ("results.json", "turns.jsonl", "context.jsonl")
WORDS = [f"w{number}" for number in range(60)]
QUERIES = [*WORDS, "w0 w1 w59", "w0 w2 w30 w58", "Zürich", "the rivers"]


def generate_block_damage(data):
    """Truncations, and blocks overwritten with 0x00 or 0xff."""
    size = len(data)
    yield from (data[:length] for length in (0, size // 2, size - 2))
    for byte in (b"\x00", b"\xff"):
        for start, end in (0, size), (size // 2, size), (size // 2, size * 3 // 4):
            yield data[:start] + byte * (end - start) + data[end:]


def generate_bit_flips(data, count):
    generator = random.Random(0)
    for _ in range(count):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        yield bytes(damaged)


def read_or_refuse(read, directory):
    """The result of `read`, or None after a one-line error that names the directory."""
    try:
        return read(directory)
    except ConvSearchError as error:
        message = str(error)
    assert str(directory) in message
    assert "\n" not in message
    return None


def search_index(directory):
    index = open_index(directory)
    return index.search(QUERIES, 5), index.search_ids(QUERIES, 100), list(index.passages())


@pytest.fixture(scope="module")
def original_index(tmp_path_factory):
    generator, weights = random.Random(0), [1 / rank**1.5 for rank in range(1, len(WORDS) + 1)]
    texts = [" ".join(generator.choices(WORDS, weights, k=8)) for _ in range(1500)]
    passages = [Passage(f"p{n}", "", text) for n, text in enumerate([*texts, "the Zürich river"])]
    return BM25.build(passages, tmp_path_factory.mktemp("index")).folder


@pytest.fixture
def index_directory(original_index, tmp_path):
    return shutil.copytree(original_index, tmp_path / "index")


@pytest.fixture
def large_index_limits(monkeypatch, tmp_path):
    """Makes every file too large to verify on opening."""
    monkeypatch.setenv("CONVSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(integrity, "MIN_MARKED_BYTES", 0)
    monkeypatch.setattr(integrity, "MAX_BYTES_READ_ON_OPEN", 0)


@pytest.fixture
def hashed_files(monkeypatch):
    names, compute_checksum = [], integrity.checksum_of
    monkeypatch.setattr(
        integrity, "checksum_of", lambda path: names.append(path.name) or compute_checksum(path)
    )
    return names


@pytest.mark.parametrize("name", INDEX_FILES)
def test_small_index_with_any_damage_is_refused_or_unchanged(index_directory, name):
    expected, data = search_index(index_directory), (index_directory / name).read_bytes()
    flips = generate_bit_flips(data, 300 if name == "index.json" else 10)
    for damaged in *generate_block_damage(data), *flips:
        (index_directory / name).write_bytes(damaged)
        assert read_or_refuse(search_index, index_directory) in (None, expected)


@pytest.mark.usefixtures("large_index_limits")
@pytest.mark.parametrize("name", INDEX_FILES[1:])
def test_large_index_with_a_damaged_block_is_refused_or_unchanged(
    original_index, index_directory, hashed_files, name
):
    expected, data = search_index(original_index), (index_directory / name).read_bytes()
    assert search_index(index_directory) == expected
    for damaged in generate_block_damage(data):
        (index_directory / name).write_bytes(damaged)
        assert read_or_refuse(search_index, index_directory) in (None, expected)
    assert hashed_files == []


@pytest.mark.usefixtures("large_index_limits")
@pytest.mark.parametrize("name", INDEX_FILES[1:])
def test_large_index_with_a_flipped_bit_raises_no_other_exception(index_directory, name):
    """A flipped letter or score can pass a search. `verify` finds it."""
    data = (index_directory / name).read_bytes()
    header_flips = (head + data[64:] for head in generate_bit_flips(data[:64], 15))
    for damaged in *generate_bit_flips(data, 15), *header_flips:
        (index_directory / name).write_bytes(damaged)
        read_or_refuse(search_index, index_directory)
        with pytest.raises(DataError):
            open_index(index_directory).verify()


@pytest.mark.usefixtures("large_index_limits")
def test_large_index_with_unsorted_postings_is_refused_before_the_compiled_search(index_directory):
    passages = np.load(index_directory / "posting_passages.npy", mmap_mode="r+")
    passages[1200] = 0  # as an offset into the second window of "w0", it is out of bounds
    passages.flush()
    with pytest.raises(DataError, match=r"posting_passages\.npy.* is damaged.*'w0'"):
        open_index(index_directory).search(["w0"])


@pytest.mark.usefixtures("large_index_limits")
def test_built_or_verified_index_is_neither_read_nor_validated_again(
    index_directory, tmp_path, monkeypatch, hashed_files
):
    open_index(index_directory).verify()
    built = BM25.build([Passage("a", "", "w0")], tmp_path / "built")
    hashed_files.clear()
    monkeypatch.setattr(integrity, "MAX_BYTES_READ_ON_OPEN", 10**9)
    monkeypatch.delattr(Postings, "_has_valid_postings")
    assert all(open_index(path).search(["w0"])[0] for path in (index_directory, built.folder))
    assert hashed_files == []


@pytest.mark.usefixtures("large_index_limits")
def test_open_index_reads_a_bounded_number_of_bytes(index_directory, monkeypatch, hashed_files):
    monkeypatch.setattr(integrity, "MAX_BYTES_READ_ON_OPEN", 40_000)
    open_index(index_directory)
    assert 0 < sum((index_directory / name).stat().st_size for name in hashed_files) <= 40_000


@pytest.mark.parametrize("is_large", [False, True])
def test_bench_names_a_damaged_passages_file(index_directory, tmp_path, capsys, request, is_large):
    if is_large:
        request.getfixturevalue("large_index_limits")
    path = index_directory / "passages.msgpack"
    path.write_bytes(b"\xc1" * path.stat().st_size)
    (dataset := tmp_path / "c.jsonl").write_text('{"turns":[{"question":"w0","answers":["w1"]}]}')
    arguments = [f"--env=dataset={dataset}", f"--env=retriever={index_directory}"]
    arguments += ["--agent=question", f"--out={tmp_path / 'out'}"]
    assert main(["bench", "ConvSearch-Custom-v0", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert str(index_directory) in line
    assert "passages.msgpack" in line


@pytest.fixture(scope="module")
def original_results(tmp_path_factory):
    agents = {"question": QuestionAgent(), "stopwords": StopwordsAgent()}
    return save_run(tmp_path_factory.mktemp("results") / "run", agents)


@pytest.fixture
def results_directory(original_results, tmp_path):
    return shutil.copytree(original_results, tmp_path / "run")


def render_page(directory):
    return formatted(Comparison.of([directory]), "html")


def compute_estimates(directory):
    comparison = Comparison.of([directory])
    assert formatted(comparison, "html")
    return [list(estimates.values()) for estimates in comparison.estimates.values()]


@pytest.mark.parametrize("name", RESULTS_FILES)
def test_report_with_lost_or_repeated_lines_is_refused_or_unchanged(results_directory, name):
    expected, data = render_page(results_directory), (results_directory / name).read_bytes()
    lines = data.splitlines(keepends=True)
    truncated = [b"".join(lines[:count]) for count in range(len(lines))]
    repeated = b"".join([lines[0], lines[0], *lines[2:]])
    for damaged in *generate_block_damage(data), *truncated, repeated:
        (results_directory / name).write_bytes(damaged)
        assert read_or_refuse(render_page, results_directory) in (None, expected)
    (results_directory / name).unlink()
    assert read_or_refuse(render_page, results_directory) is None


@pytest.mark.parametrize("name", RESULTS_FILES)
def test_report_with_a_flipped_bit_is_refused_or_has_the_same_figures(results_directory, name):
    expected, data = compute_estimates(results_directory), (results_directory / name).read_bytes()
    for damaged in generate_bit_flips(data, 60):
        (results_directory / name).write_bytes(damaged)
        if (estimates := read_or_refuse(compute_estimates, results_directory)) is not None:
            for row, expected_row in zip(estimates, expected, strict=True):
                assert [cell.mean for cell in row] == pytest.approx([c.mean for c in expected_row])


def test_report_names_a_context_file_without_its_last_line(results_directory, tmp_path, capsys):
    path = results_directory / "context.jsonl"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert main(["report", str(results_directory), "--out", str(tmp_path / "new/a.html")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{path} is damaged: it lacks conversation 'river'" in line
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda turn: turn["scores"].update(F1=0.123), "disagree on the metric 'F1'"),
        (lambda turn: turn["scores"].pop("return"), "line 1 is damaged"),
        (lambda turn: turn["steps"][0].update(search=7), "search=7"),
        (lambda turn: turn["steps"][0].update(kind="se(rch"), "kind='se"),
        (lambda turn: turn.update(turn_id="harbor:x"), "turn_id 'harbor:x'"),
        (lambda turn: turn.update(turn_id="harbor:9"), "turn ids of 'stopwords' differ"),
    ],
)
def test_report_refuses_an_inconsistent_turn(results_directory, edit, message):
    first_line, *other_lines = (results_directory / "turns.jsonl").read_text().splitlines()
    edit(turn := json.loads(first_line))
    (results_directory / "turns.jsonl").write_text("\n".join([json.dumps(turn), *other_lines]))
    with pytest.raises(DataError, match=message):
        Comparison.of([results_directory])


def test_report_refuses_results_without_a_setting_that_it_reads(results_directory):
    path = results_directory / "results.json"
    path.write_text(path.read_text().replace('"data_digest"', '"data_digesu"'))
    with pytest.raises(DataError, match=r"results\.json.*data_digest"):
        Comparison.of([results_directory])
