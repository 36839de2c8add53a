"""CORAL (Cheng et al., 2024): conversations made from Wikipedia's articles, with long answers."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from convsearch_env.data.benchmark import Benchmark, Facts
from convsearch_env.data.downloads import HUB, DataFile
from convsearch_env.data.files import read_records
from convsearch_env.data.passages import Located
from convsearch_env.data.split import Split, group_turns
from convsearch_env.records import Exchange, Passage, Turn

_HUB = f"{HUB}/datasets/ariya2357/CORAL/resolve/main"
# These are the ids of the gold passages, which must reach neither a history nor a reference.
_CITATION = re.compile(r"\[\d+\]")


class _Turn(Struct):
    turn_id: int | str
    question: str
    response: str
    golden_docs_pids: list[int | str] = []
    golden_rewrite: str | None = None
    golden_docs_text: list[str] | None = None


class _Conversation(Struct):
    conv_id: str
    turns: list[_Turn]


class _Rewrite(Struct):
    sample_id: str
    rewrite: str


class _Reference(Struct):
    ref_id: int | str
    ref_string: str


def read(split: str, path: Path, rewrites_file: Path | None) -> Split:
    # The rewrites are for the second version, whose file names begin so.
    listed = read_records(rewrites_file, _Rewrite) if rewrites_file else ()
    rewrites = {each.sample_id: each.rewrite for _, each in listed if path.name.startswith("new_")}
    turns, skipped = [], 0
    passages: dict[str, Passage] = {}
    for where, conversation in read_records(path, _Conversation):
        name = conversation.conv_id
        history: tuple[Exchange, ...] = ()
        for row in conversation.turns:
            turn = _turn(name, history, row, rewrites.get(f"{name}_{row.turn_id}"))
            history += (Exchange(turn.question, turn.response),)
            if turn.response:
                turns.append((where, turn))
            else:
                skipped += 1
            if row.golden_docs_text and len(row.golden_docs_text) == len(row.golden_docs_pids):
                cited = zip(map(str, row.golden_docs_pids), row.golden_docs_text, strict=True)
                passages |= {key: Passage(key, "", text) for key, text in cited}
    return Split(group_turns(turns), tuple(passages.values()), skipped)


def _turn(name: str, history: tuple[Exchange, ...], row: _Turn, rewrite: str | None) -> Turn:
    response = " ".join(_CITATION.sub(" ", row.response).split())
    return Turn(
        conversation_id=name,
        history=history,
        question=row.question.strip(),
        response=response,
        actions=("answer",),
        answers=(response,),
        references=(response,),
        passage_ids=tuple(dict.fromkeys(map(str, row.golden_docs_pids))),
        rewrite=(row.golden_rewrite or rewrite or "").strip() or None,
    )


def read_corpus(path: Path) -> Iterator[Located]:
    for where, each in read_records(path, _Reference):
        yield where, Passage(str(each.ref_id), "", each.ref_string)


def _files(split: str) -> tuple[DataFile, ...]:
    turns, rewrites = f"{split}/new_{split}_conversation.json", f"{split}/{split}_rewrite_new.jsonl"
    return (
        DataFile(turns, f"{_HUB}/{turns}", alternatives=(f"{split}_conversation.json",)),
        DataFile(rewrites, f"{_HUB}/{rewrites}", required=False),
    )


BENCHMARK = Benchmark(
    name="CORAL",
    splits={split: _files(split) for split in ("train", "test")},
    evaluation_split="test",
    read=read,
    full_corpus={None: DataFile("passage_corpus.json", f"{_HUB}/passage_corpus.json")},
    read_corpus=read_corpus,
    reply_metrics=("ROUGE-L",),
    ranking_metrics=("AP", "R@20"),
    facts=Facts(
        "about 59,600 train and 6,500 test turns; about 200,000 passages",
        "CC BY-SA 4.0 or CC BY-NC-SA 4.0; its README names one and links the other",
        "Cheng et al., 2024 (arXiv 2410.23090)",
    ),
)
