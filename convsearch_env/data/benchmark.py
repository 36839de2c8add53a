"""What the environment needs to know about a benchmark."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from convsearch_env.data.downloads import DataFile
from convsearch_env.data.passages import Located, read_passage_file
from convsearch_env.data.split import Split
from convsearch_env.records import APOLOGY
from convsearch_env.users import ReplyFunction, recorded_reply


class Facts(Struct, frozen=True):
    """What `convsearch data` says of a published benchmark."""

    size: str
    licence: str
    citation: str


class Benchmark(Struct, frozen=True, kw_only=True, eq=False):
    """A data set with its conventions.

    Attributes:
        splits: The files of each split. The first split is the default.
        read: Makes a split from its name and its files' paths, with None for an absent one.
        default_corpus: The value of `corpus` for a split that comes with passages.
        full_corpus: The file of the whole collection, by domain if there are domains.
        read_corpus: Streams that file's passages.
        k1, b: BM25's parameters in the benchmark's own baselines.
        canonical_id: Maps all spellings of a passage's id to one.
        scoring: How the official F1 and EM treat references and tokens.
        reply_metrics, ranking_metrics: Its official metrics beside those that all have.
        noanswer_text: What noanswer reads in metrics and in an agent's own history.
        repeated_conversations: Maps the id of each conversation of the default split that the
            evaluation split repeats to its id there.
        is_synthetic: Whether figures on it must say that the data is invented.
    """

    name: str
    splits: dict[str, tuple[DataFile, ...]]
    evaluation_split: str
    read: Callable[..., Split]
    default_corpus: Literal["pooled", "pooled+train", "full"] = "pooled"
    full_corpus: dict[str | None, DataFile] = {}
    read_corpus: Callable[[Path], Iterator[Located]] = read_passage_file
    k1: float = 0.9
    b: float = 0.4
    canonical_id: Callable[[str], str] = str
    scoring: Literal["best", "leave-one-out", "split-words"] = "best"
    reply_metrics: tuple[str, ...] = ()
    ranking_metrics: tuple[str, ...] = ()
    noanswer_text: str = APOLOGY
    user: ReplyFunction = recorded_reply
    repeated_conversations: dict[str, str] = {}
    is_synthetic: bool = False
    facts: Facts | None = None

    @property
    def default_split(self) -> str:
        return next(iter(self.splits))

    @property
    def domains(self) -> list[str]:
        return [domain for domain in self.full_corpus if domain]
