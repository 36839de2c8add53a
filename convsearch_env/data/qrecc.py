"""QReCC (Anantha et al., NAACL 2021): questions on the web, with human rewrites."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Raw, Struct

from convsearch_env.data.benchmark import Benchmark, Facts
from convsearch_env.data.downloads import DataFile
from convsearch_env.data.files import bad_record, read_records, read_zipped_records
from convsearch_env.data.history import Histories
from convsearch_env.data.passages import Located
from convsearch_env.data.split import Split, group_turns
from convsearch_env.records import Exchange, Passage, Turn

_ZENODO = "https://zenodo.org/records/5760304/files"


class _Row(Struct):
    """The authors' keys, the shared task's with `Truth_`, and InfoCQR's `NewContext`.

    Only the length of `Context` is used: it holds the rewrites of earlier questions, which give
    them away. It counts the earlier questions and their non-empty answers.
    """

    Conversation_no: int | str
    Turn_no: int
    Question: str
    Context: list[Raw] | None = None
    Rewrite: str | None = None
    Answer: str | None = None
    Passages: list[str] | None = None
    Truth_rewrite: str | None = None
    Truth_answer: str | None = None
    Truth_passages: list[str] | None = None
    NewContext: list[str] | None = None

    @property
    def sort_key(self) -> tuple[int, int]:
        """The history's length comes first, because `Turn_no` has gaps and can be out of order."""
        return len(self.NewContext or self.Context or ()), self.Turn_no


class _Paragraph(Struct):
    id: str
    contents: str


def read(split: str, path: Path) -> Split:
    conversations: dict[str, list[tuple[str, _Row]]] = {}
    for where, row in read_records(path, _Row):
        conversations.setdefault(str(row.Conversation_no), []).append((where, row))
    turns, skipped, histories = [], 0, Histories()
    for name, rows in conversations.items():
        history: tuple[Exchange, ...] = ()
        for where, row in sorted(rows, key=lambda located: located[1].sort_key):
            if row.NewContext is not None:
                history = histories.of(where, row.NewContext)
            elif not _continues_history(row, history):
                cause = f"turn {row.Turn_no} follows {len(history)} of conversation {name}'s turns"
                raise bad_record(where, cause, "Give each turn once, and leave none out.")
            turn = _turn(name, history, row)
            history += (Exchange(turn.question, turn.response),)
            if turn.response:
                turns.append((where, turn))
            else:
                skipped += 1
    return Split(group_turns(turns), skipped=skipped)


def _continues_history(row: _Row, history: tuple[Exchange, ...]) -> bool:
    """Tells a gap in the numbering from a missing or repeated turn."""
    if row.Turn_no == len(history) + 1:
        return True
    utterance_count = len(history) + sum(bool(exchange.response) for exchange in history)
    return row.Context is not None and len(row.Context) == utterance_count


def _turn(name: str, history: tuple[Exchange, ...], row: _Row) -> Turn:
    rewrite, answer = row.Truth_rewrite or row.Rewrite, row.Truth_answer or row.Answer or ""
    return Turn(
        conversation_id=name,
        history=history,
        # A first question may lack its topic, so papers take its rewrite.
        question=row.Question if history else rewrite or row.Question,
        response=answer.strip(),
        actions=("answer",),
        answers=(answer,),
        references=(answer,),
        passage_ids=tuple(dict.fromkeys(row.Truth_passages or row.Passages or ())),
        rewrite=rewrite or None,
    )


def read_corpus(path: Path) -> Iterator[Located]:
    for where, each in read_zipped_records(path, "*.jsonl", _Paragraph):
        if each.contents:
            yield where, Passage(each.id, "", each.contents)


def _file(split: str, zenodo_name: str, md5: str) -> DataFile:
    path = f"qrecc-{zenodo_name}.json"
    # The last has no gold passages in the authors' first release.
    others = (
        f"scai-qrecc21-{zenodo_name}-turns.json",
        f"datasets/qrecc/{split}-modified.json",
        f"qrecc_{split}.json",
    )
    return DataFile(path, f"{_ZENODO}/{path}", alternatives=others, checksum=f"md5:{md5}")


BENCHMARK = Benchmark(
    name="QReCC",
    splits={
        "train": (_file("train", "training", "72abc475c62b99546f4c61192cd721f3"),),
        "test": (_file("test", "test", "7ad29296a1dfd2f75dafd653a8822269"),),
    },
    evaluation_split="test",
    read=read,
    full_corpus={
        None: DataFile(
            "passages.zip",
            f"{_ZENODO}/passages.zip",
            checksum="md5:16c48fb9c4b9603b8ccc8ba3bd7d69c1",
            is_large=True,
        )
    },
    read_corpus=read_corpus,
    k1=0.82,
    b=0.68,
    ranking_metrics=("AP",),
    facts=Facts(
        "63,501 train and 16,451 test turns; 54.6 million passages in 27.5 GB",
        "CC BY-SA 3.0",
        "Anantha et al., NAACL 2021 (arXiv 2010.04898)",
    ),
)
