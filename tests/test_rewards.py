"""The terms of the reward, the presets and users' own terms."""

import math

import numpy as np
import pytest

from convsearch_env import Action, InformationGain, OptionError, Reward, Term
from env_support import CAPITAL, COST, FILM, VAGUE, WHICH, WordRetriever, make, play, totals

HIT, MISS = Action.search("norway"), Action.search("rain")
ASK, HALF_ASK = Action.clarify(WHICH), Action.clarify("Danish film, then, maybe?")
SIX = "one two three four five six"
TEN = f"{SIX} seven eight nine ten"


def information_gain(references, *texts, title="", **parameters):
    """The IG of one search that finds all these passages."""
    passages = [{"id": text, "title": f"{title} query", "text": text} for text in texts]
    turn = {"question": "?", "answers": references}
    reward = Reward(ig=InformationGain(**parameters))
    env = make(turn, retriever=WordRetriever(passages), reward=reward)
    return play(env, Action.search("query"))[0].reward


def test_the_worked_example():
    steps = play(make(), MISS, HIT, HIT, Action.answer("in Oslo"))
    assert [step.reward for step in steps] == pytest.approx([0, 0.5, 0, 2 / 3 + 0.5])
    assert steps[-1].rewards == pytest.approx({"outcome": 2 / 3, "ig": 0, "mia": 0.5})
    assert steps[-1].result.total == pytest.approx(2 / 3 + 0.5 * (1 + 1))


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("convagent", {"outcome": 2 / 3, "ig": 0.5, "mia": 0.5}),
        ("convagent-no-ig", {"outcome": 2 / 3, "ig": 0, "mia": 0.5}),
        ("convagent-no-mia", {"outcome": 2 / 3, "ig": 0.5, "mia": 0}),
        ("convagent-robust", {"outcome": 2 / 3, "ig": 0.5, "mia": 0.5, "search_cost": -0.02}),
        ("search-r1", {"outcome": 0, "ig": 0, "mia": 0}),
        ("chatr1", {"outcome": 2 / 3, "ig": 0, "mia": 0, "rewrite": 0.2 * 2 / 3}),
    ],
)
def test_presets(preset, expected):
    env = make({**CAPITAL, "rewrite": "Norway capital"}, reward=preset)
    assert totals(env, HIT, Action.answer("in Oslo")) == pytest.approx(expected)
    assert env.reset()[1]["rewards"] == dict.fromkeys(expected, 0.0)


@pytest.mark.parametrize(
    ("turn", "action", "expected"),
    [(CAPITAL, Action.answer("The OSLO."), 1), (COST, "<noanswer>", 1), (VAGUE, ASK, 0)],
)
def test_search_r1_pays_an_exact_match(turn, action, expected):
    assert totals(make(turn, reward="search-r1"), action)["outcome"] == expected


def test_chatr1_pays_a_better_query_the_rise_and_refuses_data_without_rewrites():
    env = make({**CAPITAL, "rewrite": "Norway capital"}, reward="chatr1")
    steps = play(env, HIT, Action.search("capital Norway"), HIT)
    assert [step.reward for step in steps] == pytest.approx([0.2 * 2 / 3, 0.2 / 3, 0])
    with pytest.raises(OptionError, match="needs `rewrite` labels"):
        make(reward="chatr1")


@pytest.mark.parametrize(
    ("references", "answer", "expected"),
    [
        (["Bergen", "Oslo city"], "Oslo", 2 / 3),
        (["Oslo"], "Oslo Oslo Oslo", 0.5),
        (["the U.S.A."], "“USA”", 1),
        (["The The"], "the the", 1),
        (["Oslo"], "the", 0),
        (["МОСКВА"], "Москва!", 1),
        (["Zürich"], "Zu\u0308rich", 1),
        (["東京都"], "東京。", 0.8),
        (["a<b"], "a‹b", 1),
    ],
)
def test_an_answer_scores_its_best_token_f1(references, answer, expected):
    env = make({"question": "?", "answers": references})
    assert totals(env, Action.answer(answer))["outcome"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("turn", "actions", "outcome", "mia"),
    [
        (CAPITAL, ["<noanswer>"], 0, -0.5),
        (CAPITAL, [Action.answer("Bergen")], 0, 1),
        (CAPITAL, ["hm"] * 6, 0, -0.5),
        (CAPITAL, [ASK, Action.answer("Oslo")], 1, -0.5),
        (COST, ["<noanswer>"], 1, 1),
        (COST, [Action.answer("UNANSWERABLE")], 0, -0.5),
        (COST, [ASK], 0, -0.5),
        (FILM, [Action.answer("1966")], 1, -0.5),
        (FILM, [HALF_ASK, Action.answer("1966")], 0.75, 1),
        (FILM, [HALF_ASK, "<noanswer>"], 0.25, 1),
        (FILM, [HALF_ASK, *["hm"] * 5], 0.25, 1),
        (FILM, [*["hm"] * 5, HALF_ASK], 0.25, 1),
        (VAGUE, [HALF_ASK], 0.5, 1),
        ({**CAPITAL, "actions": ["answer", "noanswer"]}, ["<noanswer>"], 1, 1),
        ({**CAPITAL, "actions": ["answer", "noanswer"]}, [Action.answer("Oslo")], 1, 1),
    ],
)
def test_outcome_and_mia(turn, actions, outcome, mia):
    paid = totals(make(turn), *actions)
    assert (paid["outcome"], paid["mia"]) == pytest.approx((outcome, 0.5 * mia))


@pytest.mark.parametrize(
    ("references", "answer", "expected"),
    [
        (["Oslo"], "in Oslo", 2 / 3),
        (["Mara Vell"], "Vell, Mara", 1),
        (["Mara Vell"], "Vell", 2 / 3),
        (["born in Oslo"], "Born in the Oslo!", 1),
        (["born in Oslo"], "Oslo in born", 0),
        (["born in Oslo"], "in Oslo", 2 / 3),
        (["born in Oslo"], "in Oslo in Oslo in Oslo", 2 / 7),
        (["Yes, it is."], "yes", 0),
        (["born in Oslo", "Oslo"], "Oslo", 1),
        ([TEN], "one two three", 4 / 11),
        ([f"{TEN} eleven"], "one two three", 2 / 10),
        ([f"{TEN} eleven"], "one two five six nine ten", 0),
        ([f"{TEN} eleven"], f"{TEN} eleven", 1),
        (["東京都"], "東京。", 2 / 3),
        (["Oslo"], "?", 0),
    ],
)
def test_robust_outcome_scores_best_ngram_f1(references, answer, expected):
    env = make({"question": "?", "answers": references}, reward="convagent-robust")
    assert totals(env, Action.answer(answer))["outcome"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("turn", "actions", "expected"),
    [
        (COST, ["<noanswer>"], 1),
        (CAPITAL, ["<noanswer>"], 0),
        (CAPITAL, [ASK, Action.answer("Oslo")], 1),
        (VAGUE, [ASK], 1),
        (VAGUE, [Action.clarify("Film American or Danish?")], 0),
        (FILM, [Action.clarify("The American film?"), Action.answer("1966")], (0.5 + 1) / 2),
    ],
)
def test_robust_outcome_scores_clarifications_and_noanswer(turn, actions, expected):
    rewards = totals(make(turn, reward="convagent-robust"), *actions)
    assert rewards["outcome"] == pytest.approx(expected)


def test_search_cost_applies_to_each_retrieval():
    env = make(FILM, reward="convagent-robust", max_searches=2)
    steps = play(env, MISS, MISS, MISS, ASK, Action.answer("1966"))
    # The third search exceeds max_searches, so it is invalid and retrieves nothing.
    assert [step.rewards["search_cost"] for step in steps] == [-0.02, -0.02, 0, -0.02, 0]


def test_search_cost_skips_clarification_without_retrieval():
    assert totals(make(FILM, reward="convagent-robust", clarify="end"), ASK)["search_cost"] == 0


def test_robust_preset_rewards_successful_second_search():
    steps = play(make(reward="convagent-robust"), MISS, HIT, HIT)
    assert [step.reward for step in steps] == pytest.approx([-0.02, 0.48, -0.02])


def test_mia_arrives_with_the_first_reply_and_outcome_with_the_last():
    asked, answered = play(make(FILM), ASK, Action.answer("1966"))
    assert asked.rewards == {"outcome": 0, "ig": 0.5, "mia": 0.5}
    assert answered.rewards == {"outcome": 1, "ig": 0, "mia": 0}


@pytest.mark.parametrize(
    ("reference", "passage", "expected"),
    [
        ("New York", "in new, York.", 1),
        ("New York", "York is new", 0),
        ("Lord of Rings", "The Lord of the Rings", 1),
        ("art", "a party", 0),
        ("東京", "私は東京に住む", 1),
        ("one two three four five", "one two three four", 0),
        (SIX, "one two three", 0.6),
        ("Yes.", "yes", 0),
        ("no", "no", 0),
        ("UNANSWERABLE", "unanswerable", 0),
        ("?", "?", 0),
    ],
)
def test_information_gain_of_one_passage(reference, passage, expected):
    assert information_gain([reference], passage) == pytest.approx(expected)


def test_information_gain_reads_titles_and_every_reference():
    assert information_gain(["Bergen", "Oslo"], "a city", title="Oslo") == 1


def test_information_gain_counts_reference_clarifications():
    env = make({**VAGUE, "clarifications": ["Danish film?"]})
    assert play(env, Action.search("sult"))[0].reward == 0.5


def test_the_parameters_of_information_gain():
    halves = "one two three", "four five six"
    assert information_gain([SIX], *halves) == pytest.approx(0.6)
    assert information_gain([SIX], *halves, joined=True) == pytest.approx(12 / 14)
    assert information_gain([SIX], *halves, short_tokens=6) == 0
    assert information_gain(["one"], *halves, short_tokens=0) == pytest.approx(0.4)


def test_only_a_rise_is_paid_and_each_turn_starts_from_zero():
    passages = [
        {"id": "1", "title": "", "text": "one two"},
        {"id": "2", "title": "", "text": SIX},
    ]
    turn = {"question": "?", "answers": [SIX]}
    env = make(turn, turn, retriever=WordRetriever(passages), top_k=1)
    weak, strong = Action.search("one"), Action.search("six")
    steps = play(env, weak, strong, weak, "<noanswer>", strong)
    assert [step.rewards["ig"] for step in steps] == [0.25, 0.25, 0, 0, 0.5]


def test_own_terms_are_weighted_named_and_summed():
    reward = Reward.preset("convagent").with_terms(
        mia=None,
        cost=Term(lambda step: step.kind == "search", weight=-0.1),
        longest=Term(lambda step: np.int64(len(step.text)), rising=True),
        done=lambda step: step.ends_turn and not step.out_of_steps,
    )
    first, second = play(make(reward=reward), HIT, Action.answer("Oslo"))
    zeros = dict.fromkeys(["outcome", "ig", "mia", "cost", "longest", "done"], 0)
    assert first.rewards == zeros | {"ig": 0.5, "cost": -0.1, "longest": 6}
    assert second.rewards == zeros | {"outcome": 1, "done": 1}
    assert {type(value) for value in first.rewards.values()} == {float}
    assert first.reward == pytest.approx(6.4)
    assert repr(Reward.preset("convagent")) == "1 × outcome + 0.5 × ig + 0.5 × mia"


@pytest.mark.parametrize("value", [math.nan, math.inf, None, "1"])
def test_a_term_that_gives_no_finite_number_raises_and_changes_nothing(value):
    env = make(reward=Reward(broken=lambda step: value))
    with pytest.raises(OptionError, match="'broken' returned"):
        play(env, HIT)
    assert env.episode.state.steps == ()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Reward(bonus=1), "must be a function"),
        (lambda: Term(len, weight=math.nan), "finite number"),
        (lambda: Term(len, needs="rewrites"), "Did you mean 'rewrite'"),
        (lambda: Reward.preset("convagent").with_terms(igg=None), "Did you mean 'ig'"),
        (lambda: InformationGain(short_tokens=-1), "short_tokens must be"),
    ],
)
def test_a_bad_reward_is_refused(build, message):
    with pytest.raises(OptionError, match=message):
        build()
