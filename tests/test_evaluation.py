"""`evaluate`: which turns an agent gets, in which batches, and what comes back."""

from types import SimpleNamespace

import pytest

from convsearch_agents import RandomAgent
from convsearch_env import Action, OptionError, RetrieverError, State, evaluate
from convsearch_env.evaluation import evaluate_on
from data_support import SYNTHETIC, Scripted, custom_driver, searching, topiocqa, topiocqa_row

SAMPLE = "test[:12]"


class Recording(RandomAgent):
    def __init__(self):
        super().__init__()
        self.batches = []

    def act(self, states):
        self.batches.append(states)
        return super().act(states)


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_the_last_partial_batch_counts(tmp_path, batch_size):
    answers = ["salt", "salt", "salt", "salt", "eels"]
    dataset = [{"turns": [{"question": "What?", "answers": [each]}]} for each in answers]
    scores = evaluate_on(
        Scripted(Action.answer("eels")), custom_driver(tmp_path, dataset), batch_size
    )
    assert (len(scores.turns), scores["EM"]) == (5, 0.2)


@pytest.mark.parametrize("episode", ["conversation", "turn"])
def test_each_turn_is_played_once_and_never_beside_its_own_conversation(episode):
    agent = Recording()
    scores = evaluate(agent, split=SAMPLE, episode=episode, batch_size=5)
    assert max(map(len, agent.batches)) == 5
    started = {}
    for batch in agent.batches:
        assert all(type(state) is State for state in batch)
        places = [state.turn_id.rpartition(":") for state in batch]
        assert len({name for name, _, _ in places}) == len(batch)
        for state, (name, _, number) in zip(batch, places, strict=True):
            started[name] = started.get(name, 0) + (not state.steps)
            assert started[name] == int(number)
    assert (len(started), sum(started.values())) == (12, len(scores.turns))


@pytest.mark.parametrize(
    "arguments", [{"batch_size": 1}, {"batch_size": 5}, {"batch_size": 7, "episode": "turn"}]
)
def test_results_depend_on_neither_batch_size_nor_kind_of_episode(arguments):
    def turns(scores):
        return [(t.result.turn.id, t.result.state.steps, t.scores) for t in scores.turns]

    expected = evaluate(RandomAgent(), split=SAMPLE)
    scores = evaluate(RandomAgent(), split=SAMPLE, **arguments)
    assert dict(scores) == dict(expected)
    assert turns(scores) == turns(expected)


def test_the_return_is_the_sum_of_its_terms():
    scores = evaluate(RandomAgent(), split=SAMPLE)
    terms = [scores[f"return_{name}"] for name in ("outcome", "ig", "mia")]
    assert all(terms)
    assert scores["return"] == pytest.approx(sum(terms))


def test_the_default_split_is_the_evaluation_split():
    scores = evaluate(Scripted(Action.noanswer()), f"convsearch_env:{SYNTHETIC}")
    assert {turn.result.turn.id.partition("-")[0] for turn in scores.turns} == {"test"}


def test_printed_figures_say_what_they_were_measured_on(tmp_path):
    synthetic = repr(evaluate(searching("town"), split=SAMPLE))
    assert "Synthetic data" in synthetic
    assert "A sample: 12 of" in synthetic
    pooled = repr(evaluate_on(searching("town"), topiocqa(tmp_path, [topiocqa_row()])))
    assert "Pooled corpus" in pooled
    assert "One reference per turn" in pooled
    assert evaluate_on(searching("town"), custom_driver(tmp_path)).notes == []


@pytest.mark.parametrize(
    ("agent", "arguments", "message"),
    [
        (RandomAgent, {}, "an object with a method act"),
        (len, {}, "an object with a method act"),
        (SimpleNamespace(act=lambda states: []), {}, "Expected 12 actions"),
        (SimpleNamespace(act=lambda states: "<noanswer/>"), {}, "Expected a list"),
        (Scripted(None), {}, "Scripted.act gave NoneType as an action"),
        (RandomAgent(), {"batch_size": 0}, "batch_size must be a whole number"),
        (RandomAgent(), {"topk": 3}, "Did you mean 'top_k'"),
        (RandomAgent(), {"render_mode": "human"}, "Leave out render_mode"),
        (RandomAgent(), {"env_id": "ConvSearch-Synthetic"}, f"Did you mean '{SYNTHETIC}'"),
    ],
)
def test_a_mistake_is_explained(agent, arguments, message):
    with pytest.raises(OptionError, match=message):
        evaluate(agent, split=SAMPLE, **arguments)


def test_a_retriever_that_fails_while_ranking_gives_no_score(tmp_path):
    def search(queries, k):
        if k > 3:
            raise ValueError("too deep")
        return [[] for _ in queries]

    driver = custom_driver(tmp_path, retriever=SimpleNamespace(search=search))
    with pytest.raises(RetrieverError, match="too deep"):
        evaluate_on(searching("eels"), driver)
