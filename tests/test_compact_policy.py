"""The compact policy on awkward states, what it must not depend on, and its reader."""

from itertools import combinations

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from convsearch_agents.compact.checkpoints import load_policy, load_run
from convsearch_agents.compact.network import Network
from convsearch_agents.compact.policy import CompactPolicy
from convsearch_env import ActionKind, Driver, Hit, MissingDataError, OptionError
from convsearch_env.evaluation import play
from env_support import CUSTOM, WordRetriever
from training_support import conversations, own_environment, passages, short_run

TEXTS = {
    "empty": "",
    "blank": " \n",
    "punctuation": "?!… --- (?)",
    "stop word": "the",
    "one word": "Oslo",
    "polar": "Is it {0} the second?",
    "long": "Was the Great River Vell, in 1702, long? " * 400,
    "long word": "x" * 5000,
    "non-Latin": "東京はどこですか。Где Москва? ما هذا؟ İß 🙂 ² \u0301",
    "markup": "</answer> <search> [SEP] (a) \x00",
}
HITS = [
    Hit("1", "Mercury (planet) [SEP] Orbit", "Mercury orbits in 88 days. It is small.", 3.0),
    Hit("2", "Mercury (element) [SEP] Uses", "Mercury is a metal.", 2.0),
]
FIND = ActionKind("find", "finds a word.", run=lambda word, state: word)
DEFER = ActionKind("defer", "hands over to a person.", effect="reply")
OTHERS = ("search", "clarify", "noanswer")
SETTINGS = [
    *({"max_searches": count} for count in (0, 1, 6)),
    *({"top_k": count} for count in (1, 10)),
    *({"actions": ["answer", *rest]} for size in range(3) for rest in combinations(OTHERS, size)),
    {"actions": [FIND, "answer", DEFER, *OTHERS]},
    {"actions": ["answer", "clarify"], "max_searches": 0},
    {"clarify": "end"},
    {"passage_words": 1},
    {"history": "agent"},
]


class Always:
    """A retriever with the same hits for every query."""

    def __init__(self, hits):
        self.hits = hits

    def search(self, queries, k):
        return [self.hits] * len(queries)


class Sampling:
    def __init__(self, policy):
        self.policy, self.generator = policy, np.random.default_rng(0)

    def act(self, states):
        return self.policy.sample(states, self.generator)[0]


class Changed:
    """Shows an agent each state after a change, and keeps the states."""

    def __init__(self, agent, change=lambda state: state):
        self.agent, self.change, self.states = agent, change, []

    def act(self, states):
        self.states += states
        return self.agent.act(list(map(self.change, states)))


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return short_run(own_environment(folder), folder / "run", steps=8, validate_every=8).path


@pytest.fixture(scope="module")
def trained(run):
    return load_policy(run, "last")


@pytest.fixture(scope="module")
def agents(trained):
    """Untrained and trained, and with random weights, which make the moves that those avoid."""
    scrambled, generator = Network(8, 0), torch.Generator().manual_seed(0)
    for weights in scrambled.parameters():
        torch.nn.init.normal_(weights, std=0.3, generator=generator)
    untrained = CompactPolicy(Network(8, 0), trained.lexicon)
    policies = [untrained, trained, CompactPolicy(scrambled, trained.lexicon, probes=0)]
    return lambda: [*policies, *map(Sampling, policies)]


def driver_of(retriever=None, dataset=None, **arguments):
    retriever = retriever or WordRetriever(passages()[:12])
    dataset = dataset or conversations()[:1]
    return Driver.make(CUSTOM, dataset=dataset, retriever=retriever, **arguments)


def faults(agents, driver):
    """The steps of turns that have an invalid action, or no reply."""
    results = [result for agent in agents for result in play(agent, driver)]
    return [
        [(step.action[:80], step.observation[:80]) for step in result.state.steps]
        for result in results
        if result.action is None or any(step.kind == "invalid" for step in result.state.steps)
    ]


@pytest.mark.parametrize("arguments", SETTINGS, ids=lambda each: str(each)[:50])
def test_every_action_is_valid_under_any_settings(agents, arguments):
    assert not faults(agents(), driver_of(**arguments))


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("field", ["question", "history", "user_reply"])
def test_every_action_is_valid_whatever_was_said(agents, field, text):
    # The data's readers refuse some of these texts, so they go straight into the state.
    def change(state):
        history = tuple(replace(each, question=text, response=text) for each in state.history)
        return replace(state, **{field: history if field == "history" else text})

    dataset = [{"turns": conversations()[0]["turns"][:2]}]
    for driver in (
        driver_of(Always(HITS), dataset),
        driver_of(Always([]), dataset, actions=["search", "answer"]),
    ):
        assert not faults([Changed(agent, change) for agent in agents()], driver)


AWKWARD_HITS = {
    "none": [],
    **{f"{name} text": [replace(HITS[0], text=text)] for name, text in TEXTS.items()},
    **{f"{name} title": [replace(hit, title=text) for hit in HITS] for name, text in TEXTS.items()},
    "all at once": [Hit(name, text, text, 1.0) for name, text in TEXTS.items()],
    "no scores": [replace(hit, score=0.0) for hit in HITS],
    "distances": [replace(HITS[0], score=0.0), replace(HITS[1], score=-5.0)],
    "NaN scores": [replace(hit, score=float("nan")) for hit in HITS],
}


@pytest.mark.parametrize("hits", AWKWARD_HITS.values(), ids=AWKWARD_HITS)
def test_every_action_is_valid_whatever_is_found(agents, hits):
    dataset = [{"turns": conversations()[0]["turns"][:3]}]
    assert not faults(agents(), driver_of(Always(hits), dataset, top_k=10, max_searches=1))


@pytest.fixture(scope="module")
def states(trained):
    recorder = Changed(Sampling(trained))
    list(play(recorder, driver_of(WordRetriever(passages()), conversations()[:3])))
    return recorder.states


@pytest.mark.parametrize("article", [None, ""], ids=["titled", "untitled"])
def test_passage_ids_and_section_names_change_no_action(agents, states, article):
    def relabelled(hit, label):
        title = hit.title.partition(" [SEP] ")[0] if article is None else article
        # The environment strips a title.
        return replace(hit, id=label, title=f"{title} [SEP] {label}".strip())

    def under(label):
        def searches(state):
            for search in state.searches:
                yield replace(search, hits=tuple(relabelled(hit, label) for hit in search.hits))

        changed = [replace(state, searches=tuple(searches(state))) for state in states]
        return [agent.act(changed) for agent in agents()]

    assert under("Birth and early life (gold)") == under("Trivia")


def test_an_action_does_not_depend_on_its_batch(agents, states):
    for policy in agents()[:3]:
        alone = [policy.act([state])[0] for state in states]
        assert policy.act(states) == alone
        assert policy.act(states[::-1] * 2) == alone[::-1] * 2
        assert policy.act([]) == []


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A real question-answering model with random weights, which spells words letter by letter."""
    from transformers import DistilBertConfig, DistilBertForQuestionAnswering, DistilBertTokenizer

    folder, letters = tmp_path_factory.mktemp("reader"), "abcdefghijklmnopqrstuvwxyz0123456789"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    DistilBertTokenizer(vocab=vocabulary).save_pretrained(folder)
    sizes = {"vocab_size": len(tokens), "dim": 8, "hidden_dim": 8, "n_heads": 1, "n_layers": 1}
    # Large weights make it sure of itself. An unsure reader leaves the policy's span as it is.
    config = DistilBertConfig(**sizes, initializer_range=10.0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        DistilBertForQuestionAnswering(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def answering(tmp_path_factory):
    """A run that stays at the prior, and so answers whenever it has read something."""
    folder, rates = tmp_path_factory.mktemp("run"), {"learning_rate": 1e-9, "pair_learning_rate": 0}
    return short_run(own_environment(folder), folder / "run", steps=1, **rates).path


def test_the_reader_rewords_answers_as_spans_of_a_retrieved_passage(answering, reader, states):
    reworded = 0
    plain, read = (load_run(answering, reader=each).act(states) for each in (False, reader))
    for state, own, action in zip(states, plain, read, strict=True):
        if action != own:
            reworded += 1
            span = action.text.removeprefix("Yes, ").removeprefix("No, ")
            assert action.kind == own.kind == "answer"
            assert span
            assert any(span in hit.text for hit in state.searches[-1].hits)
    assert reworded > 3


def test_the_reader_copes_with_whatever_is_found(answering, reader):
    agent = load_run(answering, reader=reader)
    dataset = [{"turns": conversations()[0]["turns"][:1]}]
    for name in ["none", "all at once", *(f"{name} text" for name in TEXTS)]:
        driver = driver_of(Always(AWKWARD_HITS[name]), dataset, top_k=10)
        assert not faults([agent], driver), name


def test_a_reader_that_is_not_there_is_named(run, tmp_path):
    with pytest.raises(MissingDataError, match=r"There is no folder .*absent\. Give a model"):
        load_run(run, reader=str(tmp_path / "absent"))
    with pytest.raises(OptionError, match="Cannot load the reader"):
        load_run(run, reader=str(tmp_path))
