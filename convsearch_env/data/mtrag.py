"""MTRAG (Katsis et al., TACL 2025) and MTRAG-UN: conversations on four collections."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from convsearch_env.data.benchmark import Benchmark, Facts
from convsearch_env.data.downloads import DataFile
from convsearch_env.data.files import bad_record, read_records, read_zipped_records
from convsearch_env.data.history import Histories
from convsearch_env.data.passages import Located
from convsearch_env.data.split import Split, group_turns
from convsearch_env.records import Passage, Turn

_UPSTREAM = "https://github.com/IBM/mt-rag-benchmark/raw/cc5b1d481b391181b89f7ced860308482e785463"
_UN_CHECKSUM = "sha256:68053f709c928570718fd2c88455eccf974746f5bfa2206d7fd39b969acb21d4"
_HUMAN_CHECKSUM = "sha256:b3dde4076f9f692a99513e424a0a39f57591dbe45600a4c1017aaa7a7edcfaac"
_CORPUS_CHECKSUMS = {
    "clapnq": "sha256:3f4bd79341b176070a83b6281bf380d7d6958270c137913f7377121b85a0747e",
    "cloud": "sha256:a0c5427013c65556aeddfdc246dd6068f3a7fad08ce6ae7adddaa9e87aae246d",
    "fiqa": "sha256:59f7cf5b043abe007fdb6521eb281bf055524de4376466e9cb4808466e761ee9",
    "govt": "sha256:09adcc5a1a8d11e362c66d7dbf0ef2ea338df4327d655102bf91ea8e258399f6",
}
_DOMAINS = tuple(_CORPUS_CHECKSUMS)
# The one context of an answerable turn that the official qrels omit, by turn id.
_CONTEXTS_NOT_IN_QRELS = {"b2805ee4c478194c234e2384ffb0a6bf:3": "805474955_10307-11336-0-1029"}
# Each of these conversations of `human` has a turn that is a task of `un`, under another id.
_REPEATED_CONVERSATIONS = {
    "04f83f1199c7ce4d7bef50be70f2db73": "e01f273aa1617843e68501ccee4ef18a",
    "124e27c3861eff7dadd17993719a0beb": "0ef59963ea0550e66c84b267475e4b0f",
    "34ac6bedd4b35167cc59e289893e206a": "178381df2725fbcdc403a5148c881eb5",
    "3a07680acfb0f951fc3210a8c1a282c9": "709075ff95308941d87f8c41d96e8a88",
    "47b2471404382af6e973013ab1cf96b9": "e46e16fa1806c08152b84a4bedddfded",
    "535ebd306304982e4e49cc989ce5b10b": "18ef26058d321c5d96ca3ebf8117789e",
    "6495c82abb6bef2d8efd06020cde3adf": "a51f309e782dea735f433c8f91dc14cf",
    "6a738cc02c5aa0b74319acd0e8a809dd": "56d630ac3c6de3bbc07db1bc92d9c40e",
    "79f0d0539d9ec0acbf90cb3388b30c17": "2f671f98cc9ba4051f126197b0039622",
    "a3f07e9ed5f257db6aecd30511f03af1": "33dde7d1fa46466592c9c673bbf50d74",
    "aea2634b0e5f1c2444550d31c41adc94": "514deeb00eb0aef56f5113bce69240ab",
    "b4614daadceeecb400f7baf0aa48dcb8": "588481edb644142e9149a89eef662632",
    "c1e53df98a28f19448f4af244304b89a": "4dcfcef942ea3e5c17c6e47c2aee6aba",
    "e9dd465e8dd63a80dda8f3ce9cba6848": "fa60731970330a3f86312cd7c38762c0",
    "f05ba9633e1b377f9c4d64afd3da3c45": "1dd9e5b32504099bc30a1b5fb64fded5",
    "f5a8ca2f2bc12180940167fb920bb018": "72013190593248ab20cca034f21ce38a",
    "fdee20f7fd677e420742b09989623d68": "4cf48876b0ee5af5b8f1e35df5183165",
}
_ACTIONS = {
    "ANSWERABLE": "answer",
    "PARTIAL": "answer",
    "UNANSWERABLE": "noanswer",
    "UNDERSPECIFIED": "clarify",
    "CONVERSATIONAL": "answer",
}


class _Utterance(Struct):
    speaker: str
    text: str


class _Context(Struct):
    document_id: str
    text: str
    title: str | None = None


class _Task(Struct):
    """Upstream's files differ in the case of two keys."""

    conversation_id: str
    input: Annotated[list[_Utterance], Meta(min_length=1)]
    targets: Annotated[list[_Utterance], Meta(min_length=1)]
    contexts: list[_Context] = []
    answerability: list[str] = []
    Answerability: list[str] = []
    collection: str = ""
    Collection: str = ""

    def is_in(self, domain: str) -> bool:
        """A collection is a domain, "ibmcloud", or a name such as "mt-rag-govt-elser-512"."""
        return domain in (self.Collection or self.collection)


class _Text(Struct):
    """A rewrite or a passage, in BEIR's layout."""

    id: str | int = field(name="_id")
    text: str
    title: str | None = None


def read(split: str, path: Path, *rewrite_files: Path | None) -> Split:
    rewrites = {
        str(each.id).replace("<::>", "::"): each.text.removeprefix("|user|:").strip()
        for file in filter(None, rewrite_files)
        for _, each in read_records(file, _Text)
    }
    # The file is sorted by label, so a slice in its order would hold one label only.
    tasks = sorted(read_records(path, _Task), key=lambda located: located[1].conversation_id)
    domains = {
        domain: _split([each for each in tasks if each[1].is_in(domain)], rewrites, {})
        for domain in _DOMAINS
    }
    return _split(tasks, rewrites, domains)


def read_corpus(path: Path) -> Iterator[Located]:
    for where, each in read_zipped_records(path, "*.jsonl", _Text):
        yield where, Passage(str(each.id), each.title or "", each.text)


def _split(
    tasks: Sequence[tuple[str, _Task]], rewrites: Mapping[str, str], domains: dict[str, Split]
) -> Split:
    histories = Histories()
    turns = [(where, _turn(where, task, histories, rewrites)) for where, task in tasks]
    passages = {
        context.document_id: Passage(context.document_id, context.title or "", context.text)
        for _, task in tasks
        for context in task.contexts
    }
    return Split(
        group_turns((location, _apply_qrels(turn)) for location, turn in turns),
        tuple(passages.values()),
        domains=domains,
        uncorrected_turns={turn.id: turn for _, turn in turns if turn.id in _CONTEXTS_NOT_IN_QRELS},
    )


def _apply_qrels(turn: Turn) -> Turn:
    omitted_id = _CONTEXTS_NOT_IN_QRELS.get(turn.id)
    return replace(turn, passage_ids=tuple(key for key in turn.passage_ids if key != omitted_id))


def _turn(where: str, task: _Task, histories: Histories, rewrites: Mapping[str, str]) -> Turn:
    label = "".join(task.answerability or task.Answerability)
    if label not in _ACTIONS:
        raise bad_record(where, f"answerability is {label!r}, not one of {', '.join(_ACTIONS)}")
    if any((said.speaker == "user") != (place % 2 == 0) for place, said in enumerate(task.input)):
        raise bad_record(where, "the user and the agent do not take turns in `input`")
    action, target = _ACTIONS[label], task.targets[0].text
    # Some underspecified tasks have contexts, which the official judgments leave out.
    gold = [context.document_id for context in task.contexts if label in ("ANSWERABLE", "PARTIAL")]
    return Turn(
        conversation_id=task.conversation_id,
        history=histories.of(where, [said.text for said in task.input[:-1]]),
        question=task.input[-1].text,
        response=target,
        actions=(action,),
        answers=(target,) if action == "answer" else (),
        clarifications=(target,) if action == "clarify" else (),
        references=(target,),
        passage_ids=tuple(dict.fromkeys(gold)),
        rewrite=rewrites.get(f"{task.conversation_id}::{len(task.input) // 2 + 1}"),
        is_small_talk=label == "CONVERSATIONAL",
    )


def _file(path: str, checksum: str) -> DataFile:
    return DataFile(path, f"{_UPSTREAM}/{path}", checksum=checksum)


def _human_file(name: str, required: bool, checksum: str | None = None) -> DataFile:
    """Until March 2026 the folder was named `human`."""
    path = f"mtrag-human/{name}"
    return DataFile(path, f"{_UPSTREAM}/{path}", required, (f"human/{name}",), checksum)


BENCHMARK = Benchmark(
    name="MTRAG",
    splits={
        "human": (
            _human_file(
                "generation_tasks/reference.jsonl", required=True, checksum=_HUMAN_CHECKSUM
            ),
            *(
                _human_file(f"retrieval_tasks/{domain}/{domain}_rewrite.jsonl", required=False)
                for domain in _DOMAINS
            ),
        ),
        "un": (_file("mtragun-human/generation_tasks/reference.jsonl", _UN_CHECKSUM),),
    },
    evaluation_split="un",
    read=read,
    default_corpus="full",
    full_corpus={
        domain: _file(f"corpora/passage_level/{domain}.jsonl.zip", checksum)
        for domain, checksum in _CORPUS_CHECKSUMS.items()
    },
    read_corpus=read_corpus,
    reply_metrics=("ROUGE-L", "token_recall"),
    ranking_metrics=("nDCG@1", "nDCG@5", "nDCG@10", "R@1", "R@3", "R@5"),
    repeated_conversations=_REPEATED_CONVERSATIONS,
    facts=Facts(
        "842 human and 507 un turns; 366,479 passages in four domains",
        "Apache-2.0 (the repository)",
        "Katsis et al., TACL 2025 (arXiv 2501.03468); MTRAG-UN is arXiv 2602.23184",
    ),
)
