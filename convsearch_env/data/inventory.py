"""What is on disk of each benchmark, and getting the rest."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from rich.console import Group
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from convsearch_env.data import sample
from convsearch_env.data.benchmark import Benchmark
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.data.downloads import DataFile, download
from convsearch_env.errors import MissingDataError, not_one_of

PUBLISHED = {name.lower(): each for name, each in BENCHMARKS.items() if each.facts}


def inventory(data_dir: Path) -> Group:
    table = Table.grid(padding=(0, 2))
    for name, benchmark in PUBLISHED.items():
        assert benchmark.facts is not None
        parts = dict(benchmark.splits)
        for domain, file in benchmark.full_corpus.items():
            parts[f"{domain or 'full'} corpus"] = (file,)
        states = [_state(part, files, data_dir / name) for part, files in parts.items()]
        table.add_row(Text(name, "bold"), Text(f"ConvSearch-{benchmark.name}-v0", "bold"))
        table.add_row("  size", benchmark.facts.size)
        table.add_row("  licence", benchmark.facts.licence)
        table.add_row("  cite", benchmark.facts.citation)
        table.add_row("  on disk", ", ".join(filter(None, states)) or "nothing")
    drawn = data_dir / sample.PATH
    table.add_row(Text(sample.NAME, "bold"), "100,000 of TopiOCQA's passages: distractors=sample")
    table.add_row("  on disk", decimal(drawn.stat().st_size) if drawn.is_file() else "nothing")
    return Group(Text(f"Data folder: {data_dir}\n"), table)


def _state(part: str, files: Sequence[DataFile], folder: Path) -> str | None:
    found = [path for file in files if (path := file.find(folder))]
    if not files[0].find(folder):
        return None
    lacking = "" if len(found) == len(files) else ", no rewrites"
    return f"{part} ({decimal(sum(path.stat().st_size for path in found))}{lacking})"


def get(
    names: Sequence[str], data_dir: Path, split: str | None = None, corpus: bool = False
) -> Iterator[Path]:
    """Gets each benchmark's splits and default corpus, or only `split`.

    With `corpus` it also gets the whole collection.
    """
    plain = [name.lower().removeprefix("convsearch-").removesuffix("-v0") for name in names]
    wanted = {name: _files(name, split, corpus) for name in plain if name != sample.NAME}
    jobs = [
        partial(_get, file, data_dir / name) for name, files in wanted.items() for file in files
    ]
    jobs += [partial(sample.sample_file, data_dir)] if sample.NAME in plain else []
    failures = []
    for job in jobs:
        try:
            yield job()
        except MissingDataError as error:
            failures.append(str(error))
    if failures:
        raise MissingDataError("\n".join(failures))


def _get(file: DataFile, folder: Path) -> Path:
    """Another layout of a split may lack gold passages, whereas a corpus is the same in each."""
    return (file.is_large and file.find(folder)) or download(file, folder)


def _files(name: str, split: str | None, corpus: bool) -> list[DataFile]:
    if name not in PUBLISHED:
        raise not_one_of("benchmark", name, [*PUBLISHED, sample.NAME])
    benchmark: Benchmark = PUBLISHED[name]
    if split is not None and split not in benchmark.splits:
        raise not_one_of(f"{benchmark.name} split", split, benchmark.splits)
    files = [
        file for each in ([split] if split else benchmark.splits) for file in benchmark.splits[each]
    ]
    if corpus or (split is None and benchmark.default_corpus == "full"):
        files += benchmark.full_corpus.values()
    return sorted(files, key=lambda file: file.required)
