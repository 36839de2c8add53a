"""The conversations that the arguments select. A process reads and holds each split once."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from convsearch_env.data import custom
from convsearch_env.data.benchmark import Benchmark
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.data.downloads import obtain
from convsearch_env.data.files import existing_file, file_version
from convsearch_env.data.split import Split, SplitName
from convsearch_env.errors import DataError, OptionError, not_one_of
from convsearch_env.records import Turn

_KEPT_SPLITS = 32


class Episodes:
    """The turns of each episode by its id, in the order of the data."""

    def __init__(self, turns: dict[str, tuple[Turn, ...]]) -> None:
        self.turns = turns
        self.ids = tuple(turns)


class Selection:
    """A slice of a split.

    Attributes:
        name: The `split` argument.
        split_name: That argument without its slice.
        whole: The split before slicing, whose passages make the pooled corpus.
        positions: Where the conversations stand in it.
    """

    def __init__(self, benchmark: Benchmark, whole: Split, name: str) -> None:
        self.benchmark, self.whole, self.name = benchmark, whole, name
        size = len(whole.conversations)
        parsed = SplitName.parse(name)
        self.split_name, part = parsed.name, parsed.slice_of(size)
        self.conversations, self.positions = whole.conversations[part], range(size)[part]
        if not size:
            raise DataError(f"Split {name!r} has no labelled turns. Check its file and domain.")
        if not self.conversations:
            raise OptionError(f"{name!r} selects none of {size} conversations. Widen the slice.")

    @cached_property
    def turns(self) -> dict[str, Turn]:
        """Every turn by its id."""
        return {turn.id: turn for each in self.conversations for turn in each.turns}

    def find_repeated_conversations(self) -> list[str]:
        """The ids of the conversations that the benchmark's evaluation split repeats."""
        repeats = self.benchmark.repeated_conversations
        return [
            conversation.id for conversation in self.conversations if conversation.id in repeats
        ]

    @cached_property
    def by_conversation(self) -> Episodes:
        return Episodes({each.id: each.turns for each in self.conversations})

    @cached_property
    def by_turn(self) -> Episodes:
        return Episodes({name: (turn,) for name, turn in self.turns.items()})


def benchmark_named(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise not_one_of("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name]


def select(
    benchmark: Benchmark,
    split: str | None,
    domain: str | None,
    folder: Path,
    dataset: Any,
    replies: tuple[str, ...],
) -> Selection:
    """Reads from the benchmark's `folder`, or for Custom from `dataset`, labelled by `replies`."""
    split = benchmark.default_split if split is None else split
    name = SplitName.parse(split).name
    if name not in benchmark.splits:
        raise not_one_of(f"{benchmark.name} split", name, benchmark.splits)
    if domain is not None and not benchmark.domains:
        raise OptionError(f"{benchmark.name} has no domains. Leave out domain=.")
    if domain is not None and domain not in benchmark.domains:
        raise not_one_of("domain", domain, benchmark.domains)

    inputs: tuple[Any, ...]
    if benchmark is not custom.BENCHMARK:
        if dataset is not None:
            raise OptionError("dataset= is for ConvSearch-Custom-v0. Use that id, or data_dir=.")
        inputs = obtain(benchmark.splits[name], folder)
    elif isinstance(dataset, Path):
        inputs = (existing_file(dataset, "dataset"), replies)
    else:
        return Selection(benchmark, custom.read(name, dataset, replies), split)
    versions = tuple(file_version(each) for each in inputs if isinstance(each, Path))
    whole = _read(benchmark, name, inputs, versions)
    return _selection(benchmark, whole.domains[domain] if domain else whole, split)


@lru_cache(maxsize=_KEPT_SPLITS)
def _read(benchmark: Benchmark, name: str, inputs: tuple[Any, ...], _versions: object) -> Split:
    return benchmark.read(name, *inputs)


_selection = lru_cache(maxsize=_KEPT_SPLITS)(Selection)
