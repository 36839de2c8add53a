"""What holds for any actions and any labels."""

import string
from collections import Counter
from itertools import chain, cycle, repeat

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from convsearch_env import Action, messages
from env_support import CONVERSATIONS, COST, PASSAGES, Taken, WordRetriever, corpus_in, make

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)
KINDS = ["search", "answer", "clarify", "noanswer"]
TAGS = [f"<{slash}{name}>" for name in [*KINDS, "think", "information"] for slash in ("", "/")]
VOCABULARY = "the a No yes Oslo, norway capital of is Danish film was made in 1966. rain sult"

any_text = st.text(st.characters(exclude_categories=()), max_size=20)
phrases = st.one_of(
    st.lists(st.sampled_from(VOCABULARY.split()), min_size=1, max_size=9).map(" ".join),
    st.sampled_from(["Oslo", "Danish film", "yes", "made in 1966"]),
)
noise = st.lists(any_text | st.sampled_from([*TAGS, "<|im_end|>"]), max_size=6).map("".join)


def elements(content):
    kinds = st.sampled_from([*KINDS, "search", "search", "clarify"])
    return st.builds("<{0}>{1}</{0}>".format, kinds, content)


wild_actions = st.one_of(
    noise, elements(noise | phrases), st.builds(Action, st.sampled_from(KINDS) | any_text, noise)
)
plain_actions = st.one_of(
    elements(phrases), elements(phrases), st.sampled_from(["hm", "<answer></answer>"])
)
modes = st.fixed_dictionaries(
    {
        "clarify": st.sampled_from(["expand", "end"]),
        "history": st.sampled_from(["gold", "agent"]),
        "max_searches": st.integers(0, 3),
        "passage_words": st.sampled_from([4, 256]),
    }
)


@st.composite
def turns(draw):
    right = draw(st.lists(st.sampled_from(KINDS[1:]), min_size=1, unique=True))
    return {
        "question": "When was the film made?",
        "actions": right,
        "answers": draw(st.lists(phrases, min_size="answer" in right, max_size=2)),
        "clarifications": draw(st.lists(phrases, min_size="clarify" in right, max_size=2)),
        "reply": draw(st.none() | phrases),
        "rewrite": draw(st.none() | phrases),
        "passage_ids": draw(st.lists(st.sampled_from([each["id"] for each in PASSAGES]))),
    }


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return corpus_in(tmp_path_factory.mktemp("properties"))


def tokens(text):
    words = "".join(char for char in text.lower() if char not in string.punctuation).split()
    return [word for word in words if word not in ("a", "an", "the")] or words


def f1(text, reference):
    ours, theirs = tokens(text), tokens(reference)
    shared = sum((Counter(ours) & Counter(theirs)).values())
    if not shared:
        return 0
    precision, recall = shared / len(ours), shared / len(theirs)
    return 2 * precision * recall / (precision + recall)


def best_f1(text, references):
    return max((f1(text, reference) for reference in references), default=0)


def passage_score(passage, reference):
    wanted, held = tokens(reference), tokens(passage)
    if wanted in (["yes"], ["no"], ["unanswerable"]):
        return 0
    if len(wanted) > 5:
        return f1(passage, reference)
    return any(held[start : start + len(wanted)] == wanted for start in range(len(held)))


def expected_return(result, clarify_mode):
    """R = outcome + 0.5 × (IG + MIA), from the finished turn alone."""
    turn, state = result.turn, result.state
    shown = [f"{hit.title} {hit.text}" for search in state.searches for hit in search.hits]
    references = turn.answers + turn.clarifications
    gain = max((passage_score(text, each) for text in shown for each in references), default=0)

    replies = [step for step in state.steps if step.kind in KINDS[1:]]
    mia = 1 if replies and replies[0].kind in turn.actions else -0.5

    final, outcome = state.steps[-1], 0
    if final.kind == "answer":
        outcome = best_f1(final.text, turn.answers)
    elif final.kind == "noanswer":
        outcome = "noanswer" in turn.actions
    if replies and replies[0].kind == "clarify" and "clarify" in turn.actions:
        asked = best_f1(replies[0].text, turn.clarifications)
        ended_the_turn = clarify_mode == "end" or not turn.answers
        outcome = asked if ended_the_turn else (outcome + asked) / 2
    return outcome + 0.5 * (gain + mia)


@seeded
@given(actions=st.lists(wild_actions, min_size=1, max_size=8), mode=modes, seed=st.integers(0, 9))
def test_any_actions_play_a_well_formed_episode_to_its_end(corpus, actions, mode, seed):
    env = make(dataset=CONVERSATIONS, corpus=corpus, render_mode="ansi", **mode)
    _, first = env.reset(seed=seed)
    chat = messages(first["state"])
    for _, action in zip(range(3 * (mode["max_searches"] + 3)), cycle(actions)):
        observation, reward, terminated, truncated, info = env.step(action)
        assert observation in env.observation_space
        assert (info.keys(), info["rewards"].keys()) == (first.keys(), first["rewards"].keys())
        assert (type(reward), truncated) == (float, False)
        assert reward == sum(info["rewards"].values())
        grown = messages(info["result"].state if info["result"] else info["state"])
        assert len(grown) > len(chat)
        assert grown[: len(chat)] == chat
        assert "<|" not in "".join([observation, *(message["content"] for message in grown)])
        chat = messages(info["state"])
        if terminated:
            break
    assert terminated
    assert env.render().encode()


@settings(seeded, max_examples=400)
@given(
    labels=st.lists(turns(), min_size=1, max_size=2),
    actions=st.lists(plain_actions, max_size=10),
    filler=st.sampled_from(["hm", Action.forfeit()]),
    mode=modes,
)
def test_a_turns_rewards_sum_to_the_formula(labels, actions, filler, mode):
    env = make(*labels, **mode)
    env.reset()
    paid = 0
    for action in chain(actions, repeat(filler)):
        taken = Taken(env.step(action))
        paid += taken.reward
        if taken.result:
            assert paid == pytest.approx(expected_return(taken.result, mode["clarify"]))
            assert paid == pytest.approx(taken.result.total)
            paid = 0
        if taken.terminated:
            break


@seeded
@given(
    labels=st.tuples(turns(), turns()),
    actions=st.lists(phrases.map(Action.search) | st.just("hm"), max_size=5),
)
def test_gold_labels_show_in_nothing_before_the_first_reply(labels, actions):
    def seen(turn):
        env = make(COST, turn, COST, retriever=WordRetriever())
        env.reset()
        steps = [Taken(env.step(action)) for action in ["<noanswer>", *actions]]
        return [(step.observation, step.state, step.terminated, step.action) for step in steps]

    assert seen(labels[0]) == seen(labels[1])
