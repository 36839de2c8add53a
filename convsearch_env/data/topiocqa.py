"""TopiOCQA (Adlakha et al., TACL 2022): questions on Wikipedia that switch topic."""

from pathlib import Path

from msgspec import UNSET, Struct, UnsetType

from convsearch_env.data.benchmark import Benchmark, Facts
from convsearch_env.data.downloads import HUB, DataFile
from convsearch_env.data.files import bad_record, read_records
from convsearch_env.data.history import Histories
from convsearch_env.data.passages import distinct
from convsearch_env.data.split import Split, group_turns
from convsearch_env.records import UNANSWERABLE, Exchange, Passage, Turn

_HUB = f"{HUB}/datasets/McGill-NLP/TopiOCQA/resolve/543f3fc424da32c8b024fb5ae182946860be5517"
_ZENODO = "https://zenodo.org/records"
_CORPUS = "data/wikipedia_split/full_wiki_segments.tsv"
CORPUS = DataFile(_CORPUS, f"{_ZENODO}/6149599/files/{_CORPUS}", is_large=True)


class _Answer(Struct):
    Answer: str | None = None


class _Row(Struct):
    Conversation_no: int | str
    Turn_no: int
    Question: str
    Context: list[str]
    Answer: str | None = None
    Rationale: str | UnsetType | None = UNSET
    Additional_answers: list[_Answer] | None = None
    Gold_passage: Passage | None = None


class _Context(Struct):
    title: str
    text: str
    passage_id: int | str | None = None


class _RetrieverRow(Struct):
    conv_id: int | str
    turn_id: int
    question: str
    positive_ctxs: list[_Context] = []

    def gold_passage(self) -> Passage | None:
        for each in self.positive_ctxs[:1]:
            if each.passage_id is not None:
                return Passage(f"wiki:{canonical_id(str(each.passage_id))}", each.title, each.text)
        return None


def read(split: str, turns_file: Path, retriever_file: Path | None) -> Split:
    listed = read_records(retriever_file, _RetrieverRow) if retriever_file else ()
    extras = {(str(each.conv_id), each.turn_id): each for _, each in listed}
    turns, passages, skipped, histories = [], [], 0, Histories()
    is_array = turns_file.suffix == ".json"
    for where, row in read_records(turns_file, _Row):
        history = histories.of(where, row.Context)
        if len(history) + 1 != row.Turn_no:
            raise bad_record(where, f"turn {row.Turn_no} has {len(history)} exchanges in Context")
        # The first release, which has no rationales, numbers its conversations differently.
        is_first_release = is_array and row.Rationale is UNSET
        extra = None if is_first_release else extras.get((str(row.Conversation_no), row.Turn_no))
        if extra and not row.Gold_passage:
            row.Gold_passage = extra.gold_passage()
        if row.Gold_passage:
            passages.append((where, row.Gold_passage))
        if answer := (row.Answer or "").strip():
            turns.append((where, _turn(row, answer, history, extra.question if extra else None)))
        else:
            skipped += 1
    return Split(group_turns(turns), tuple(distinct(passages, canonical_id)), skipped)


def _turn(row: _Row, answer: str, history: tuple[Exchange, ...], rewrite: str | None) -> Turn:
    references = (answer, *(each.Answer for each in row.Additional_answers or () if each.Answer))
    answerable = answer != UNANSWERABLE
    return Turn(
        conversation_id=str(row.Conversation_no),
        history=history,
        question=row.Question,
        response=answer,
        actions=("answer",) if answerable else ("noanswer",),
        answers=tuple(text for text in references if answerable and text != UNANSWERABLE),
        references=references,
        # Unanswerable turns have a gold passage too, and the official script counts them.
        passage_ids=(row.Gold_passage.id,) if row.Gold_passage else (),
        rewrite=rewrite,
    )


def canonical_id(passage_id: str) -> str:
    """The corpus file has `42` where the turns have `wiki:42`."""
    return passage_id.removeprefix("wiki:")


def _files(hub_name: str, split: str) -> tuple[DataFile, ...]:
    turns = f"data/topiocqa_{hub_name}.jsonl"
    rewrites = f"data/retriever/rewrites_t5_qrecc/{split}.json"
    return (
        DataFile(turns, f"{_HUB}/{turns}", alternatives=(f"topiocqa_{split}.json",)),
        DataFile(rewrites, f"{_ZENODO}/6151011/files/{rewrites}", required=False),
    )


BENCHMARK = Benchmark(
    name="TopiOCQA",
    splits={"train": _files("train", "train"), "dev": _files("valid", "dev")},
    evaluation_split="dev",
    read=read,
    default_corpus="pooled+train",
    full_corpus={None: CORPUS},
    canonical_id=canonical_id,
    scoring="leave-one-out",
    ranking_metrics=("Success@20", "Success@100"),
    noanswer_text=UNANSWERABLE,
    facts=Facts(
        "45,450 train and 2,514 dev turns; 25.7 million passages",
        "CC BY-NC-SA 4.0",
        "Adlakha et al., TACL 2022 (arXiv 2110.00768)",
    ),
)
