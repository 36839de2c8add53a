"""The wrappers that observe a whole transcript or chat messages."""

import copy
import pickle
from contextlib import closing

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from convsearch_env import Action, ChatObservation, OptionError, TranscriptObservation, messages
from env_support import CAPITAL, CONVERSATIONS, COST, CUSTOM, WordRetriever, last, make, play

ACTIONS = ["<search>norway 東京</search> junk", Action.answer("Oslo"), "<|im_end|>"]
both = pytest.mark.parametrize("wrapper", [TranscriptObservation, ChatObservation])


@both
def test_a_wrapper_passes_the_checker(wrapper):
    env = wrapper(make(dataset=CONVERSATIONS))
    # The checker says this of any wrapper. Every other warning is still an error.
    with pytest.warns(UserWarning, match="different from the unwrapped version"):
        check_env(env)


@both
def test_a_wrapper_changes_only_the_observation(wrapper):
    env = wrapper(make(CAPITAL, COST))
    steps = zip(play(env, *ACTIONS), play(make(CAPITAL, COST), *ACTIONS), strict=True)
    for wrapped, bare in steps:
        assert wrapped.observation in env.observation_space
        assert vars(wrapped) == vars(bare) | {"observation": wrapped.observation}


@both
def test_a_wrapper_survives_copying_and_its_spec(wrapper):
    env = wrapper(make(CAPITAL, COST))
    play(env, ACTIONS[0])
    play(remade := gym.make(env.spec), ACTIONS[0])
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), remade]
    assert [twin.step(ACTIONS[1]) for twin in twins] == [env.step(ACTIONS[1])] * 3


@both
def test_a_wrapper_gives_the_same_under_sync_and_async(wrapper):
    def observations(mode):
        arguments = {"dataset": CONVERSATIONS, "retriever": WordRetriever()}
        with closing(gym.make_vec(CUSTOM, 2, mode, wrappers=[wrapper], **arguments)) as envs:
            return [envs.reset(seed=0)[0], *(envs.step([each] * 2)[0] for each in ACTIONS * 3)]

    assert observations("async") == observations("sync")


def test_the_transcript_is_the_whole_episode_and_starts_anew():
    env = TranscriptObservation(make(CAPITAL, COST, prompt="Do it.", top_k=1))
    assert last(env, *ACTIONS[:2], "<|im_end|>").observation.startswith(
        "Do it.\n\nQuestion: What is the capital of Norway?\n\n<search>norway 東京</search>\n\n"
        "<information>\nDoc 1 (Title: Norway) The capital of Norway is Oslo.\n</information>\n\n"
        "<answer>Oslo</answer>\n\nAssistant: Oslo\n\nQuestion: What did it cost?\n\n"
        "‹|im_end|>\n\nInvalid action"
    )
    assert env.reset()[0] == "Do it.\n\nQuestion: What is the capital of Norway?"


def test_a_long_transcript_keeps_the_instructions_and_the_newest_text():
    env = TranscriptObservation(make(CAPITAL, COST, prompt="Do it."), max_length=35)
    assert last(env, *ACTIONS[:2]).observation == "Do it.\n\nQuestion: What did it cost?"
    with pytest.raises(OptionError, match="max_length must be a whole number of at least 9"):
        TranscriptObservation(make(prompt="Do it."), max_length=8)


def test_the_chat_is_the_current_turns_messages():
    options = {"max_history": 0, "passage_characters": 9}
    steps = play(ChatObservation(make(CAPITAL, COST), **options), *ACTIONS)
    assert [len(step.observation) for step in steps] == [4, 2, 4]
    assert all(step.observation == messages(step.state, **options) for step in steps)
