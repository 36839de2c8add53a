"""Tiny invented data in the benchmarks' upstream layouts, and scripted agents."""

import json
import os
import subprocess
import sys
import zipfile

from convsearch_env import Action, Driver, Hit
from convsearch_env.options import RETRIEVERS

CUSTOM, INSCIT, MTRAG, SYNTHETIC, TOPIOCQA = (
    f"ConvSearch-{name}-v0" for name in ("Custom", "INSCIT", "MTRAG", "Synthetic", "TopiOCQA")
)
CORAL, QRECC = "ConvSearch-CORAL-v0", "ConvSearch-QReCC-v0"
TOPIOCQA_DEV = "topiocqa/data/topiocqa_valid.jsonl"
TOPIOCQA_REWRITES = "topiocqa/data/retriever/rewrites_t5_qrecc/dev.json"
TOPIOCQA_TRAIN = "topiocqa/data/topiocqa_train.jsonl"
INSCIT_DEV = "inscit/data/dev.json"
MTRAG_UN = "mtrag/mtragun-human/generation_tasks/reference.jsonl"
MTRAG_HUMAN = "mtrag/mtrag-human/generation_tasks/reference.jsonl"
# What the tests on real data need in $CONVSEARCH_DATA.
REAL_FILES = {
    TOPIOCQA: [TOPIOCQA_TRAIN, TOPIOCQA_DEV, TOPIOCQA_REWRITES],
    INSCIT: ["inscit/data/train.json", INSCIT_DEV],
    MTRAG: [MTRAG_HUMAN, MTRAG_UN, "mtrag/corpora/passage_level"],
    QRECC: ["qrecc/qrecc_train.json"],
    CORAL: ["coral/test/new_test_conversation.json"],
}

PASSAGES = [
    {"id": "p1", "title": "Glass Harbor", "text": "Mara Vell founded the town. It trades in salt."},
    {"id": "p2", "title": "Tin Bridge", "text": "The bridge opened in 1702. It spans the Ull."},
    {"id": "p3", "title": "Ull", "text": "Eels live in this river."},
]
CONVERSATIONS = [
    {
        "id": "harbor",
        "turns": [
            {
                "question": "Who founded Glass Harbor?",
                "answers": ["Mara Vell"],
                "passage_ids": ["p1"],
            },
            {
                "question": "When did it open?",
                "actions": ["clarify"],
                "clarifications": ["The town or the bridge?"],
                "reply": "The bridge",
                "answers": ["1702"],
                "rewrite": "When did Tin Bridge open?",
                "passage_ids": ["p2"],
            },
            {"question": "What did that cost?", "actions": ["noanswer"]},
        ],
    },
    {
        "id": "river",
        "turns": [
            {"question": "What lives in the river?", "answers": ["Eels"], "passage_ids": ["p3"]}
        ],
    },
]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_lines(path, rows):
    return write(path, json_lines(rows))


def write_zip(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def custom_driver(folder, dataset=CONVERSATIONS, **arguments):
    if "retriever" not in arguments:
        arguments.setdefault("corpus", write_lines(folder / "passages.jsonl", PASSAGES))
    return Driver.make(CUSTOM, dataset=dataset, **arguments)


def make_pooled_driver(env_id, **arguments):
    """Searches the split's own passages unless told otherwise, so it needs no other file."""
    if arguments.get("retriever", "bm25") in RETRIEVERS:
        arguments.setdefault("corpus", "pooled")
    return Driver.make(env_id, **arguments)


def passage_ids(driver):
    return [passage.id for passage in driver.retriever.passages()]


def topiocqa_row(conversation=7, context=(), answer="Mara Vell", passage=42, **fields):
    text = f"Mara Vell founded the town on plot{passage}."
    return {
        "Conversation_no": conversation,
        "Turn_no": len(context) // 2 + 1,
        "Question": "who founded it?",
        "Answer": answer,
        "Context": list(context),
        "Topic": "Glass Harbor",
        "is_nq": False,
        "Gold_passage": {"id": f"wiki:{passage}", "title": "Harbor [SEP] History", "text": text},
        **fields,
    }


def topiocqa(folder, rows, split="dev", **arguments):
    write_lines(folder / TOPIOCQA_DEV, rows)
    return make_pooled_driver(TOPIOCQA, split=split, data_dir=folder, **arguments)


def inscit_evidence(passage_id, titles=("Glass Harbor", "History")):
    text = f"The text of {passage_id}."
    return {"passage_id": passage_id, "passage_text": text, "passage_titles": list(titles)}


def inscit_label(kind="directAnswer", response="Mara Vell did.", evidence=("Glass Harbor:3",)):
    cited = [inscit_evidence(each) if isinstance(each, str) else each for each in evidence]
    return {"responseType": kind, "response": response, "evidence": cited}


def inscit_turn(*labels, context=("Who founded Glass Harbor?",)):
    return {"context": list(context), "prevEvidence": [], "labels": list(labels)}


def inscit(folder, turns, **arguments):
    dialogue = {"seedArticle": {"title": "Glass Harbor"}, "turns": turns}
    write(folder / INSCIT_DEV, json.dumps({"towns_dial3": dialogue}))
    return make_pooled_driver(INSCIT, split="dev", data_dir=folder, **arguments)


def mtrag_task(name="ab", label="ANSWERABLE", said=("When did the port open?",), **fields):
    return {
        "task_id": f"{name}<::>{len(said) // 2 + 1}",
        "conversation_id": name,
        "turn": str(len(said) // 2 + 1),
        "Collection": "govt",
        "input": [
            {"speaker": "agent" if place % 2 else "user", "text": text, "metadata": {}}
            for place, text in enumerate(said)
        ],
        "targets": [{"speaker": "agent", "text": "It opened in 1702."}],
        "contexts": [{"document_id": f"{name}-0-9", "title": "Ports", "text": "Open since 1702."}],
        "answerability": [label],
        **fields,
    }


def mtrag(folder, tasks, split="un", **arguments):
    write_lines(folder / MTRAG_UN, tasks)
    return make_pooled_driver(MTRAG, split=split, data_dir=folder, **arguments)


class Scripted:
    """Takes these actions in every turn, and repeats the last."""

    def __init__(self, *actions):
        self._actions = actions

    def act(self, states):
        return [self._actions[min(len(state.steps), len(self._actions) - 1)] for state in states]


def searching(query):
    return Scripted(Action.search(query), Action.noanswer())


class FixedRetriever:
    """Ranks the same ids for every query."""

    def __init__(self, *ids):
        self._hits = [Hit(each, "", f"Passage {each}.", 1.0) for each in ids]

    def search(self, queries, k):
        return [self._hits[:k] for _ in queries]


def start_python(*arguments, cwd=None, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def output_of(process):
    with process:
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    return output
