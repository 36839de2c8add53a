"""The single environment as Gymnasium sees it: ids, arguments, resets, copies and rendering."""

import copy
import pickle
import threading

import gymnasium as gym
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from convsearch_env import Action, ConvSearchEnv, Driver, OptionError, Reward
from convsearch_env.retrieval import BM25
from env_support import (
    CAPITAL,
    CONVERSATIONS,
    CUSTOM,
    FILM,
    PASSAGES,
    WHICH,
    WordRetriever,
    corpus_in,
    last,
    make,
    play,
    totals,
    write_benchmarks,
    write_lines,
)

IDS = [name for name in gym.registry if name.startswith("ConvSearch-")]
SEARCH = Action.search("norway")


@pytest.mark.parametrize("episode", ["conversation", "turn"])
@pytest.mark.parametrize("env_id", IDS)
def test_every_id_passes_the_checker(env_id, episode, tmp_path):
    arguments = {
        CUSTOM: {"dataset": CONVERSATIONS, "corpus": corpus_in(tmp_path)},
        "ConvSearch-Synthetic-v0": {"split": "dev"},
    }.get(env_id, {"data_dir": write_benchmarks(tmp_path)})
    env = gym.make(f"convsearch_env:{env_id}", episode=episode, **arguments)
    assert type(env) is ConvSearchEnv
    check_env(env)
    if "data_dir" in arguments:
        assert totals(env, SEARCH, Action.answer("Oslo")) == {"outcome": 1, "ig": 0.5, "mia": 0.5}


@pytest.mark.parametrize(
    ("episode", "ids"),
    [
        ("conversation", ("long", "short", "wide")),
        ("turn", ("long:1", "long:2", "long:3", "short:1", "wide:1", "wide:2")),
    ],
)
def test_reset_picks_the_episode_that_is_named_or_draws_by_seed(episode, ids):
    env = make(dataset=CONVERSATIONS, episode=episode)

    def started(**arguments):
        return env.reset(**arguments)[1]["state"].episode_id

    def drawn(seed):
        return [started(seed=seed), *(started() for _ in range(40))]

    assert env.unwrapped.episode_ids == ids
    assert tuple(started(options={"episode_id": each}) for each in ids) == ids
    assert drawn(1) == drawn(1) != drawn(2)
    assert set(drawn(1)) == set(ids)


def test_a_turn_episode_ends_with_its_turn():
    env = make(CAPITAL, FILM, episode="turn")
    env.reset(options={"episode_id": "c:1"})
    assert env.step("<noanswer>")[:4] == ("The episode is over.", -0.25, True, False)


def test_the_info_at_reset():
    _, info = make().reset()
    zeros = {"outcome": 0.0, "ig": 0.0, "mia": 0.0}
    assert info == {"state": info["state"], "action": "", "rewards": zeros, "result": None}
    assert hash(info["state"]) == hash(make().reset()[1]["state"])


def test_changing_an_info_changes_no_later_reward():
    env = make()
    env.reset()[1]["rewards"]["ig"] = 9
    env.step(SEARCH)[4]["rewards"]["ig"] = 9
    assert env.step(Action.answer("Oslo"))[4]["result"].total == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode_id": "d"}, "no episode 'd'.*such as 'c'"),
        ({"episode_id": ["c"]}, "no episode"),
        ({"episode": "c"}, "Did you mean 'episode_id'"),
    ],
)
def test_a_bad_reset_option_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        make().reset(options=options)


def test_a_step_needs_a_running_episode():
    with pytest.raises(ResetNeeded, match="Call reset first"):
        make().step(SEARCH)
    with pytest.raises(ResetNeeded, match="has ended"):
        play(make(), "<noanswer>", SEARCH)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"topk": 3}, "Unknown argument 'topk'. Did you mean 'top_k'"),
        ({"top_k": 0}, "top_k must be a whole number from 1 to 1000, not 0"),
        ({"top_k": 1001}, "top_k must be"),
        ({"top_k": "3"}, "top_k must be"),
        ({"top_k": True}, "top_k must be"),
        ({"passage_words": 0}, "passage_words must be a whole number of at least 1"),
        ({"max_searches": -1}, "max_searches must be a whole number of at least 0"),
        ({"max_searches": 1.5}, "max_searches must be"),
        ({"episode": "turns"}, "Unknown episode 'turns'.*conversation, turn"),
        ({"history": None}, "Unknown history None.*gold, agent"),
        ({"clarify": "stop"}, "Unknown clarify 'stop'.*expand, end"),
        ({"user": "me"}, "user must be a function or have a method `reply`"),
        ({"reward": "searchr1"}, "Did you mean 'search-r1'"),
        ({"reward": len}, "Unknown reward.*a Reward"),
        ({"actions": "answer"}, "actions must be a list"),
        ({"actions": {"search", "answer"}}, "actions must be a list"),
        ({"actions": iter(["answer"])}, "actions must be a list"),
        ({"actions": []}, "actions is empty"),
        ({"actions": ["answer", "answer"]}, "lists 'answer' twice"),
        ({"actions": ["anser"]}, "Did you mean 'answer'"),
        ({"prompt": None}, "prompt must be text"),
        ({"data_dir": 3}, "data_dir must be a folder's path"),
        ({"split": "dev"}, "Unknown Custom split 'dev'"),
        ({"retriever": "bm52"}, "Unknown retriever 'bm52'.*bm25, rank-bm25"),
        ({"retriever": 3}, "Unknown retriever 3"),
        ({"corpus": "poled"}, "Did you mean 'pooled'"),
        ({"retriever": "bm25"}, "Pass corpus="),
        ({"retriever": WordRetriever(), "corpus": "pooled"}, "brings its own corpus"),
    ],
)
def test_a_bad_argument_raises_at_make(arguments, message):
    with pytest.raises(OptionError, match=message):
        make(**arguments)


def test_distractors_join_the_corpus(tmp_path):
    extra = write_lines(tmp_path / "extra.jsonl", [{"id": "x", "text": "Norway has fjords."}])
    taken = last(make(corpus=str(corpus_in(tmp_path)), distractors=extra), SEARCH)
    assert {hit.id for hit in taken.state.searches[0].hits} == {"id-oslo", "x"}
    assert " Norway has fjords.\n" in taken.observation


@pytest.fixture(params=["bm25", "rank-bm25", "folder", "object"])
def large_corpus(request, tmp_path):
    """The arguments for each way to search a corpus that is larger than a pickle may be."""
    filler = [{"id": str(number), "text": f"filler{number} " * 50} for number in range(200)]
    corpus = corpus_in(tmp_path, PASSAGES + filler)
    if request.param in ("bm25", "rank-bm25"):
        return {"corpus": corpus, "retriever": request.param}
    BM25.build(corpus, index := tmp_path / "index")
    return {"retriever": index if request.param == "folder" else BM25.load(index)}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_identically_and_holds_no_corpus(clone, large_corpus):
    reward = Reward.preset("convagent").with_terms(mia=None)
    env = make(dataset=CONVERSATIONS, reward=reward, render_mode="ansi", **large_corpus)
    env.reset(seed=3, options={"episode_id": "long"})
    assert env.step(SEARCH)[1] == 0.5
    twin = clone(env)

    def rest(env):
        actions = [SEARCH, Action.answer("Oslo"), Action.clarify(WHICH), "hm", "<noanswer>"]
        return [*map(env.step, actions), env.render(), *(env.reset() for _ in range(5))]

    assert rest(twin) == rest(env)
    assert len(pickled := pickle.dumps(env)) < 20_000
    assert b"filler" not in pickled


def test_a_deep_copy_shares_an_own_retriever():
    retriever = WordRetriever()
    retriever.lock = threading.Lock()
    twin = copy.deepcopy(make(retriever=retriever))
    play(twin, SEARCH)
    assert retriever.calls == [["norway"]]


def test_a_pickle_works_in_another_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(make(corpus=corpus_in(tmp_path).name))
    monkeypatch.chdir(tmp_path.parent)
    assert last(pickle.loads(pickled), SEARCH).reward == 0.5


def test_ansi_returns_the_episode_and_human_prints_it(capsys):
    actions = SEARCH, "<answer>\x1b[2J Oslo</answer>"
    env = make(render_mode="ansi")
    play(env, "<noanswer>")
    play(env, *actions)
    text = env.render()
    assert text.startswith("=== Episode c ===\nQuestion: What is the capital of Norway?")
    assert "> <search>norway</search>\n[search: reward +0.500 = ig +0.500]" in text
    assert "[turn c:1 ends with return +1.667]" in text
    assert "\x1b" not in text
    assert "noanswer" not in text
    assert capsys.readouterr().out == ""
    play(human := make(render_mode="human"), *actions)
    assert human.render() is None
    assert capsys.readouterr().out == text + "\n\n"


def test_another_render_mode_only_warns():
    with pytest.warns(UserWarning, match="rgb_array"):
        env = make(render_mode="rgb_array")
    assert last(env, SEARCH).reward == 0.5
    assert env.render() is None


def test_a_driver_branches_from_one_episode_with_one_call_to_user_and_retriever():
    class CountingUser:
        def reply(self, questions):
            return [f"{number} of {len(questions)}" for number, _ in enumerate(questions, 1)]

    retriever = WordRetriever()
    arguments = {"dataset": CONVERSATIONS, "retriever": retriever, "user": CountingUser()}
    driver = Driver.make(CUSTOM, **arguments)
    start = driver.start("short")
    actions = [Action.clarify("a?"), "<noanswer>", SEARCH, Action.clarify("b?")]
    steps = driver.step([start] * 4, actions)
    question = CAPITAL["question"]
    assert retriever.calls == [[f"{question} a? 1 of 2", "norway", f"{question} b? 2 of 2"]]
    assert [step.episode.over for step in steps] == [False, True, False, False]
    assert start == driver.start("short")
    assert driver.step([], []) == []


def test_a_driver_takes_the_arguments_of_a_users_own_id(monkeypatch):
    arguments = {"dataset": CONVERSATIONS, "retriever": WordRetriever(), "render_mode": "ansi"}
    spec = copy.deepcopy(gym.spec(CUSTOM))
    spec.kwargs |= arguments
    monkeypatch.setitem(gym.registry, "Mine-v0", spec)
    assert Driver.make("Mine-v0", split="all[1:]").episode_ids == ("short", "wide")


def test_a_driver_names_what_it_cannot_take():
    with pytest.raises(OptionError, match="Did you mean 'ConvSearch-Custom-v0'"):
        Driver.make("ConvSearch-Custom")
    with pytest.raises(OptionError, match="Leave out render_mode"):
        Driver.make(CUSTOM, render_mode="ansi")
