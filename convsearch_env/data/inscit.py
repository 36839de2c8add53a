"""INSCIT (Wu et al., TACL 2023): mixed-initiative dialogues on Wikipedia."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from convsearch_env.data.benchmark import Benchmark, Facts
from convsearch_env.data.downloads import DataFile
from convsearch_env.data.files import decode_json, read_json, read_zipped_records
from convsearch_env.data.history import Histories
from convsearch_env.data.passages import Located, distinct, read_passage_file
from convsearch_env.data.split import Split, group_turns
from convsearch_env.records import TITLE_SEPARATOR, Exchange, Passage, Turn

_UPSTREAM = "https://github.com/ellenmellon/INSCIT/raw/2319fb85932b9528a13417223ffc6fc629ae8087"
_CHECKSUMS = {
    "train": "sha256:7c634ec45b8026e095b5fb8ed74147c4567e9474596ec4ed3866eec2434d1085",
    "dev": "sha256:00d8760bbf42637a8628d52af88f32441b3d4cea32e0fe26d5c9dbe7e1aa4243",
    "test": "sha256:d2a71a5f71bb9df54915818b5935cd1ac1cc5a2efbf5b9c4f4e12cda905f69a9",
}
_CORPUS = (
    "https://drive.usercontent.google.com/download"
    "?id=1HhWza59mfAYEgsAWZjCVpu1tOCPgVgtN&export=download&confirm=t"
)
_ACTIONS = {
    "directAnswer": "answer",
    "noAnswerButRelevantInfo": "answer",
    "clarification": "clarify",
    "noAnswerNoRelevantInfo": "noanswer",
}


class _Evidence(Struct):
    passage_id: str
    passage_text: str
    passage_titles: list[str] = []

    def passage(self) -> Passage:
        # An article's outline has no titles, but its id is "article:0".
        title = TITLE_SEPARATOR.join(self.passage_titles) or self.passage_id.rpartition(":")[0]
        return Passage(self.passage_id, title, self.passage_text)


class _Label(Struct):
    responseType: Literal[
        "directAnswer", "noAnswerButRelevantInfo", "clarification", "noAnswerNoRelevantInfo"
    ]
    response: str
    evidence: list[_Evidence] = []


class _Turn(Struct):
    context: Annotated[list[str], Meta(min_length=1)]
    labels: list[_Label] = []


class _Conversation(Struct):
    turns: list[_Turn]


class _Section(Struct):
    id: str
    text: str
    titles: list[str] = []


class _Article(Struct):
    passages: list[_Section]


def read_corpus(path: Path) -> Iterator[Located]:
    """From the archive, or from the table that upstream's converter makes of it."""
    if path.suffix != ".zip":
        yield from read_passage_file(path)
        return
    for where, article in read_zipped_records(path, "*text_0420_processed/*", _Article):
        for each in article.passages:
            yield where, _Evidence(each.id, each.text, each.titles).passage()


def read(split: str, path: Path) -> Split:
    turns, passages, skipped, histories = [], [], 0, Histories()
    for name, text in read_json(path, dict[str, Raw]).items():
        where = f"{path}, conversation {name!r}"
        rows = decode_json(where, text, _Conversation).turns
        for number, row in enumerate(rows, 1):
            if not row.labels:
                skipped += 1
                continue
            # The dialogue may have gone on from either label.
            following = rows[number].context[-2:-1] if number < len(rows) else []
            response = following[0] if following else row.labels[0].response
            history = histories.of(where, row.context[:-1])
            turns.append((where, _turn(name, row, history, response)))
            passages += [(where, each.passage()) for label in row.labels for each in label.evidence]
    return Split(group_turns(turns), tuple(distinct(passages)), skipped)


def _turn(name: str, row: _Turn, history: tuple[Exchange, ...], response: str) -> Turn:
    labels = [(_ACTIONS[label.responseType], label.response) for label in row.labels]
    evidence = tuple(tuple(each.passage_id for each in label.evidence) for label in row.labels)
    return Turn(
        conversation_id=name,
        history=history,
        question=row.context[-1],
        response=response,
        actions=tuple(dict.fromkeys(action for action, _ in labels)),
        answers=tuple(text for action, text in labels if action == "answer"),
        clarifications=tuple(text for action, text in labels if action == "clarify"),
        references=tuple(text for _, text in labels),
        passage_ids=tuple(dict.fromkeys(chain(*evidence))),
        evidence=evidence,
    )


def _file(split: str) -> DataFile:
    path = f"data/{split}.json"
    return DataFile(path, f"{_UPSTREAM}/{path}", checksum=_CHECKSUMS[split])


BENCHMARK = Benchmark(
    name="INSCIT",
    splits={split: (_file(split),) for split in _CHECKSUMS},
    evaluation_split="dev",
    read=read,
    default_corpus="pooled+train",
    full_corpus={
        None: DataFile("corpus.zip", _CORPUS, alternatives=("corpus.tsv",), is_large=True)
    },
    read_corpus=read_corpus,
    scoring="split-words",
    reply_metrics=("BLEU", "passage_F1"),
    ranking_metrics=("Success@20", "Success@50"),
    facts=Facts(
        "1,443 train, 502 dev and 2,767 test turns; about 50 million passages",
        "none stated",
        "Wu et al., TACL 2023 (arXiv 2207.00746)",
    ),
)
