"""Single, sync, async and native vector environments give the same results."""

import copy
import pickle
import random
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded

from convsearch_env import Action, ConvSearchVectorEnv, OptionError, RetrieverError
from env_support import CONVERSATIONS, CUSTOM, WHICH, WordRetriever, corpus_in

SEARCH = Action.search("norway")
ACTIONS = [
    *(SEARCH, "<search>Zürich 東京</search>", "<search>zzqx</search>", "hm \ud800"),
    *(Action.clarify(WHICH), "<answer>Oslo</answer>", "<noanswer>", Action.forfeit()),
]
COUNT = 3


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    return {"dataset": CONVERSATIONS, "corpus": corpus_in(tmp_path_factory.mktemp("vector"))}


def native(count=COUNT, **arguments):
    arguments.setdefault("retriever", WordRetriever())
    return gym.make_vec(CUSTOM, count, dataset=CONVERSATIONS, **arguments)


def script(seed, length=40):
    generator = random.Random(seed)
    return [generator.choices(ACTIONS, k=COUNT) for _ in range(length)]


def plain(value):
    """Nested arrays as values that `==` compares, their types included."""
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return (value.dtype, value.tolist()) if isinstance(value, np.ndarray) else value


def trace(envs):
    """All that a run with autoresets, masked resets and a chosen episode returns."""
    with closing(envs):
        seen = [envs.reset(seed=5), *map(envs.step, script(0))]
        for seed, mask in enumerate([[True, False, True], [False, True, False]] * 6):
            seen.append(envs.reset(options={"reset_mask": np.array(mask)}))
            seen += map(envs.step, script(seed, 3))
        seen.append(envs.reset(seed=[7, None, 1], options={"episode_id": "wide"}))
        seen += map(envs.step, script(1, 10))
    return [plain(each) for each in seen]


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_every_mode_gives_what_the_native_one_gives(mode, limit, arguments):
    arguments = {**arguments, "max_episode_steps": limit}
    envs = gym.make_vec(CUSTOM, COUNT, **arguments)
    other = gym.make_vec(CUSTOM, COUNT, mode, **arguments)
    assert type(envs) is ConvSearchVectorEnv
    assert (envs.observation_space, envs.action_space) == (
        other.observation_space,
        other.action_space,
    )
    assert trace(other) == trace(envs)


def test_spawned_workers_give_the_same(arguments):
    def run(envs):
        with closing(envs):
            return plain((envs.reset(seed=0), *(envs.step(row[:1]) for row in script(0))))

    spawned = gym.make_vec(CUSTOM, 1, "async", {"context": "spawn"}, **arguments)
    assert run(spawned) == run(gym.make_vec(CUSTOM, 1, **arguments))


@pytest.mark.parametrize("limit", [None, 4])
def test_each_column_is_what_a_single_environment_gives(limit, arguments):
    envs = gym.make_vec(CUSTOM, COUNT, max_episode_steps=limit, **arguments)
    first, _ = envs.reset(seed=5)
    rows = [(actions, envs.step(actions)) for actions in script(0)]
    assert any(row[2].any() for _, row in rows)
    assert any(row[3].any() for _, row in rows) == (limit is not None)
    for index in range(COUNT):
        env, ended = gym.make(CUSTOM, max_episode_steps=limit, **arguments), False
        assert env.reset(seed=5 + index)[0] == first[index]
        for actions, (*columns, infos) in rows:
            if ended:
                observation, info = env.reset()
                values = [observation, 0, False, False]
            else:
                *values, info = env.step(actions[index])
            ended = values[2] or values[3]
            assert values == [column[index] for column in columns]
            assert all(infos["rewards"][k][index] == v for k, v in info.pop("rewards").items())
            assert info == {key: infos[key][index] for key in info}


def test_a_step_makes_at_most_one_retriever_call():
    envs = native(4, retriever=(retriever := WordRetriever()))
    envs.reset(options={"episode_id": "short"})
    envs.step([SEARCH, "hm", Action.search("rain"), SEARCH])
    envs.step(["hm"] * 4)
    assert retriever.calls == [["norway", "rain", "norway"]]


def test_a_failing_retriever_moves_no_environment():
    def after_one_step(retriever):
        envs = native(retriever=retriever, max_episode_steps=3)
        envs.reset(seed=0, options={"episode_id": "short"})
        envs.step(["<noanswer>", "hm", "hm"])
        return envs

    envs, actions = after_one_step(retriever := WordRetriever()), ["hm", "<noanswer>", SEARCH]
    retriever.failure = TimeoutError()
    with pytest.raises(RetrieverError):
        envs.step(actions)
    retriever.failure = None
    assert plain(envs.step(actions)) == plain(after_one_step(WordRetriever()).step(actions))


def test_reset_takes_an_episode_for_each_environment():
    envs = native()
    observations, infos = envs.reset(options={"episode_id": ["wide", "long", "short"]})
    assert [state.episode_id for state in infos["state"]] == ["wide", "long", "short"]
    assert observations in envs.observation_space
    assert "invalid" not in envs.step(envs.action_space.sample())[4]["action"]


def test_a_masked_reset_keeps_the_pending_autoresets_of_the_others():
    envs = native(2)
    envs.reset(options={"episode_id": "short"})
    envs.step(["<noanswer>"] * 2)
    envs.reset(options={"reset_mask": [True, False]})
    assert envs.step([SEARCH] * 2)[4]["action"].tolist() == ["search", ""]


def test_an_environment_that_was_reset_before_a_bad_id_plays_on():
    envs = native(2)
    envs.reset(options={"episode_id": "short"})
    envs.step(["<noanswer>"] * 2)
    with pytest.raises(OptionError, match="no episode 'gone'"):
        envs.reset(options={"episode_id": ["long", "gone"]})
    assert envs.step([SEARCH] * 2)[4]["action"].tolist() == ["search", ""]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_continues_identically(clone):
    envs = native()
    envs.reset(seed=0)
    envs.step([SEARCH, "<noanswer>", "hm"])
    twin = clone(envs)
    assert all(plain(twin.step(row)) == plain(envs.step(row)) for row in script(2))


def test_each_environment_renders_its_own_episode_and_another_mode_only_warns():
    envs = native(2, render_mode="ansi")
    envs.reset(options={"episode_id": ["long", "wide"]})
    assert [text.split()[2] for text in envs.render()] == ["long", "wide"]
    with pytest.warns(UserWarning, match="'rgb_array' renders nothing"):
        assert native(2, render_mode="rgb_array").render() == (None, None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda envs: native(0), "num_envs must be"),
        (lambda envs: native(max_episode_steps=0), "max_episode_steps must be"),
        (lambda envs: envs.reset(seed=[1, 2]), "seed must have 3 items, not 2"),
        (lambda envs: envs.reset(options={"mask": True}), "Unknown reset option 'mask'"),
        (lambda envs: envs.step([SEARCH]), "Expected 3 actions"),
        (lambda envs: envs.step("abc"), "Expected a list of 3 actions, not str"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(OptionError, match=message):
        call(native())


def test_a_step_needs_a_reset():
    with pytest.raises(ResetNeeded):
        native().step([SEARCH] * COUNT)
