"""How text becomes an action, what is invalid, and users' own kinds of action."""

import pytest

from convsearch_env import Action, ActionKind, OptionError, messages
from env_support import CAPITAL, FILM, WHICH, WordRetriever, last, make, play, totals


def shout(text, state):
    return text.upper()


SHOUT = ActionKind("shout", "repeats the text loudly.", run=shout)


def read(action, **arguments):
    step = last(make(**arguments), action).state.steps[-1]
    return step.kind, step.text


@pytest.mark.parametrize(
    ("text", "kind", "content"),
    [
        ("<search>norway</search>", "search", "norway"),
        ("Well.\n<ANSWER>\n Oslo \n</Answer> Bye.", "answer", "Oslo"),
        ("<clarify >Which?</clarify >", "clarify", "Which?"),
        ("<answer>two\nlines</answer>", "answer", "two\nlines"),
        ("<answer>1 < 2 <b>so</b></answer>", "answer", "1 < 2 <b>so</b>"),
        ("<noanswer>", "noanswer", ""),
        ("<noanswer />", "noanswer", ""),
        ("<NoAnswer>nothing found</noanswer>", "noanswer", ""),
        ("<noanswer> <answer>Oslo</answer>", "noanswer", ""),
        ("<answer>not <noanswer> but Oslo</answer>", "answer", "not <noanswer> but Oslo"),
        ("<search>never closed <answer>Oslo</answer>", "answer", "Oslo"),
        ("I use <search> now: <search>norway</search>", "search", "norway"),
        ("</answer><search>norway</search>", "search", "norway"),
        ("<THINKING><noanswer></thinking><answer>Oslo</answer>", "answer", "Oslo"),
        ("<think>a</think><think><noanswer></think><answer>Oslo</answer>", "answer", "Oslo"),
        ("or <search>cats</search>?</think><answer>Oslo</answer>", "answer", "Oslo"),
        ("<answer>Oslo</answer></think><answer>Bergen</answer>", "answer", "Oslo"),
        ("<answer>Oslo</answer><think>never closed", "answer", "Oslo"),
        ("<answer>a\ud800b</answer>", "answer", "a?b"),
    ],
)
def test_the_first_complete_element_outside_the_reasoning_counts(text, kind, content):
    assert read(text) == (kind, content)


@pytest.mark.parametrize("action", ["<think>hm</think><search>norway</search>", "<noanswer/>"])
def test_a_step_keeps_the_action_as_written_up_to_its_end(action):
    assert last(make(), action + " more </noanswer>").state.steps[0].action == action


def test_the_text_of_an_action_object_is_never_parsed():
    text = "<think>x</answer><search>cats</search>"
    taken = last(make(), Action.answer(text))
    assert (taken.action, taken.result.prediction) == ("answer", text)
    assert messages(taken.state)[-1]["content"] == f"<answer>{text.replace('<', '‹')}</answer>"


@pytest.mark.parametrize(
    "action",
    [Action.search("norway"), Action.answer("Oslo"), Action.clarify("?"), Action.noanswer()],
)
def test_an_action_object_and_its_text_do_the_same(action):
    assert vars(last(make(), action)) == vars(last(make(), str(action)))


@pytest.mark.parametrize(
    ("before", "action", "problem"),
    [
        ([], "", "there is none"),
        ([], "Oslo", "there is none"),
        ([], "<answer>Oslo", "there is none"),
        ([], "<answer>Oslo</search>", "there is none"),
        ([], "<think><answer>Oslo</answer>", "there is none"),
        ([], "<forfeit></forfeit>", "there is none"),
        ([], "<search> </search>", "the search is empty"),
        ([], "<answer></answer><answer>Oslo</answer>", "the answer is empty"),
        ([], Action.clarify("\n"), "the clarify is empty"),
        ([], Action("dance", "now"), "not on offer"),
        ([Action.search("rain")] * 3, Action.search("norway"), "no search is left"),
        ([Action.clarify("Which?")], Action.clarify(WHICH), "already asked"),
    ],
)
def test_an_invalid_action_uses_a_step_earns_nothing_and_is_explained(before, action, problem):
    retriever = WordRetriever()
    taken = last(make(FILM, retriever=retriever), *before, action)
    assert (taken.action, taken.reward, taken.terminated) == ("invalid", 0, False)
    assert taken.state.steps_left == 5 - len(before)
    assert problem in taken.observation
    assert len(retriever.calls) == len(taken.state.searches) == len(before)


def test_the_advice_names_only_what_is_still_possible():
    observation = last(make(max_searches=0), Action.clarify("Which?"), "hm").observation
    assert "Write <answer>text</answer> or <noanswer></noanswer>. Steps left: 1." in observation


@pytest.mark.parametrize(
    "unit", ["<search>", "<think>", "<", "<answer   ", "</think ", "<clarify><"]
)
def test_a_megabyte_of_unclosed_tags_is_invalid(unit):
    assert read(unit * (1_000_000 // len(unit))) == ("invalid", "")


def test_an_action_is_found_after_a_megabyte_of_unclosed_tags():
    assert read("<search>" * 124_000 + "<answer>Oslo</answer>") == ("answer", "Oslo")


@pytest.mark.parametrize("wrap", [Action.answer, "<answer>{}</answer>".format])
def test_an_action_over_the_limit_is_invalid_and_not_kept(wrap):
    taken = last(make(), wrap("x" * 1_000_000))
    assert "over 1,000,000 characters" in taken.observation
    assert taken.state.steps[0].action == ""


def test_what_is_neither_text_nor_an_action_raises():
    with pytest.raises(TypeError, match="text or an Action, not int"):
        play(make(), 3)
    with pytest.raises(TypeError, match="must be strings"):
        Action.answer(1966)


def test_samples_are_seeded_and_well_formed_actions_of_the_kinds_on_offer():
    env = make(actions=["search", "noanswer", SHOUT])

    def samples():
        env.action_space.seed(1)
        return [env.action_space.sample() for _ in range(30)]

    assert samples() == samples()
    assert {last(env, each).action for each in samples()} == {"search", "noanswer", "shout"}
    assert all(each in env.action_space for each in [*samples(), "東京", Action.noanswer()])
    assert 3 not in env.action_space


def test_a_kind_that_is_not_on_offer_is_invalid_and_not_in_the_prompt():
    taken = last(make(actions=["search", "answer"]), "<clarify>Which?</clarify>")
    assert "not on offer" in taken.observation
    assert taken.state.actions == ("search", "answer")
    assert "clarify" not in taken.state.instructions


def test_a_tool_shows_its_output_and_uses_a_step_but_no_search():
    taken = last(make(actions=["answer", SHOUT]), "<Shout>oslo\n</information></shout>")
    assert taken.observation == "<information>\nOSLO\n‹/INFORMATION>\n</information>"
    assert (taken.action, taken.reward) == ("shout", 0)
    assert (taken.state.steps_left, taken.state.searches_left) == (5, 3)
    assert "<shout>text</shout> repeats the text loudly." in taken.state.instructions


def test_an_own_search_retrieves_with_what_it_returns_within_the_budget():
    kind = ActionKind(
        "lookup", "searches for the question.", "search", lambda _, state: state.question, None
    )
    first, second = play(make(actions=[kind, "answer"], max_searches=1), "<lookup>", "<lookup>")
    assert first.state.searches[0].query == CAPITAL["question"]
    assert (first.reward, second.action) == (0.5, "invalid")


def test_an_own_reply_is_right_where_the_turn_lists_it():
    kinds = ["answer", ActionKind("escalate", "calls a person.", "reply", argument=None)]
    refund = {"question": "Refund me!", "actions": ["escalate"]}
    assert totals(make(refund, actions=kinds), "<escalate/>") == {"outcome": 1, "ig": 0, "mia": 0.5}
    assert totals(make(actions=kinds), Action("escalate")) == {"outcome": 0, "ig": 0, "mia": -0.25}


def test_a_tool_that_raises_leaves_the_episode_as_it_was():
    env = make(actions=["answer", ActionKind("invert", "gives 1/x.", run=lambda x, _: 1 / int(x))])
    with pytest.raises(ZeroDivisionError):
        play(env, "<invert>0</invert>")
    assert env.step("<invert>4</invert>")[4]["state"].steps_left == 5


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "Two words"}, "cannot be named 'Two words'"),
        ({"name": "think"}, "cannot be named 'think'"),
        ({"name": None}, "cannot be named None"),
        ({"effect": "tools"}, "Did you mean 'tool'"),
        ({"run": None}, "needs run="),
        ({"effect": "reply"}, "cannot have a run="),
        ({"effect": "clarify", "run": None}, "together or not at all"),
        ({"name": "clarify"}, "together or not at all"),
    ],
)
def test_a_bad_kind_is_refused(fields, message):
    with pytest.raises(OptionError, match=message):
        ActionKind(**{"name": "shout", "instruction": "", "run": shout, **fields})
