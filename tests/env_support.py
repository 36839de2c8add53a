"""A tiny invented corpus with conversations, and helpers to play them."""

import json

import gymnasium as gym

from convsearch_env import Hit
from data_support import write_zip

CUSTOM = "ConvSearch-Custom-v0"
PASSAGES = [
    {"id": "id-oslo", "title": "Norway", "text": "The capital of Norway is Oslo."},
    {"id": "id-bergen", "title": "Bergen", "text": "Rain falls on the harbour all year."},
    {"id": "id-danish", "title": "Sult", "text": "The Danish film was made in 1966."},
    {"id": "id-american", "title": "Hunger", "text": "The American film was made in 2001."},
    {"id": "id-zurich", "title": "Zürich", "text": "Zürich lies far from 東京."},
]
WHICH = "The Danish or the American film?"
CAPITAL = {"question": "What is the capital of Norway?", "answers": ["Oslo"]}
FILM = {
    "question": "When was it made?",
    "actions": ["clarify"],
    "clarifications": [WHICH],
    "reply": "The Danish one",
    "answers": ["1966"],
}
COST = {"question": "What did it cost?", "actions": ["noanswer"]}
VAGUE = {"question": "And the other?", "actions": ["clarify"], "clarifications": [WHICH]}
CONVERSATIONS = [
    {"id": "long", "turns": [CAPITAL, FILM, COST]},
    {"id": "short", "turns": [CAPITAL]},
    {"id": "wide", "turns": [{"question": "Zürich\n東京?", "answers": ["far"]}, VAGUE]},
]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def corpus_in(folder, passages=PASSAGES):
    return write_lines(folder / "passages.jsonl", passages)


class WordRetriever:
    """Finds the passages that share a word with the query, and records its calls."""

    def __init__(self, passages=PASSAGES):
        self.passages, self.calls, self.failure = passages, [], None

    def search(self, queries, k):
        self.calls.append(list(queries))
        if self.failure:
            raise self.failure
        return [self._hits(set(query.lower().split()))[:k] for query in queries]

    def _hits(self, words):
        hits = []
        for each in self.passages:
            held = f"{each['title']} {each['text']}".lower().replace(".", "").split()
            if shared := words.intersection(held):
                hits.append(Hit(each["id"], each["title"], each["text"], float(len(shared))))
        return sorted(hits, key=lambda hit: -hit.score)


def make(*turns, **arguments):
    """One conversation "c" of these turns, searched by a `WordRetriever` unless told otherwise."""
    if "corpus" not in arguments:
        arguments.setdefault("retriever", WordRetriever())
    arguments.setdefault("dataset", [{"id": "c", "turns": list(turns or [CAPITAL])}])
    return gym.make(CUSTOM, **arguments)


class Taken:
    """The values of one `step` by name, with the keys of its info."""

    def __init__(self, values):
        self.observation, self.reward, self.terminated, self.truncated, info = values
        vars(self).update(info)


def play(env, *actions):
    env.reset(seed=0)
    return [Taken(env.step(action)) for action in actions]


def last(env, *actions):
    return play(env, *actions)[-1]


def totals(env, *actions):
    """The rewards by term of the turn that the last action ends."""
    return dict(last(env, *actions).result.rewards)


def write_benchmarks(folder):
    """One conversation per benchmark, in the layout of its makers."""
    question, text = CAPITAL["question"], PASSAGES[0]["text"]
    topiocqa = {
        "Conversation_no": 1,
        "Turn_no": 1,
        "Question": question,
        "Context": [],
        "Answer": "Oslo",
        "Gold_passage": {"id": "wiki:1", "title": "Norway [SEP] Introduction", "text": text},
    }
    write_lines(folder / "topiocqa/data/topiocqa_train.jsonl", [topiocqa])
    evidence = {"passage_id": "Norway:1", "passage_text": text, "passage_titles": ["Norway"]}
    label = {"responseType": "directAnswer", "response": "Oslo", "evidence": [evidence]}
    inscit = {"c": {"turns": [{"context": [question], "labels": [label]}]}}
    write_lines(folder / "inscit/data/train.json", [inscit])
    mtrag = {
        "conversation_id": "c",
        "input": [{"speaker": "user", "text": question}],
        "targets": [{"speaker": "agent", "text": "Oslo"}],
        "contexts": [{"document_id": "1", "text": text}],
        "answerability": ["ANSWERABLE"],
        "Collection": "clapnq",
    }
    write_lines(folder / "mtrag/mtrag-human/generation_tasks/reference.jsonl", [mtrag])
    write_zip(
        folder / "mtrag/corpora/passage_level/clapnq.jsonl.zip",
        {"clapnq.jsonl": json.dumps({"_id": "1", "text": text})},
    )
    qrecc = {"Conversation_no": 1, "Turn_no": 1, "Question": question, "Answer": "Oslo"}
    write_lines(folder / "qrecc/qrecc-training.json", [[qrecc]])
    write_zip(
        folder / "qrecc/passages.zip",
        {"collection-paragraph/a.jsonl": json.dumps({"id": "1", "contents": text})},
    )
    coral = {"conv_id": "c", "turns": [{"turn_id": 1, "question": question, "response": "Oslo"}]}
    write_lines(folder / "coral/train/new_train_conversation.json", [[coral]])
    write_lines(folder / "coral/passage_corpus.json", [{"ref_id": 1, "ref_string": text}])
    return folder
