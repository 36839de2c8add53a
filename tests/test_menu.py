"""The menu, its wrapper and its agents, without any RL library."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from msgspec.structs import replace

from convsearch_agents.classic import DEFAULT_MENU, Choice, FixedAgent, Menu, MenuAgent, MenuWrapper
from convsearch_env import Exchange, Hit, OptionError, Search, State, evaluate
from convsearch_env.actions import KINDS, ActionKind
from convsearch_env.data.catalog import BENCHMARKS
from convsearch_env.records import APOLOGY
from env_support import CAPITAL, CONVERSATIONS, FILM, WordRetriever, make

SYNTHETIC = "ConvSearchMenu-Synthetic-v0"
NUMBER_OF = {name: number for number, name in enumerate(DEFAULT_MENU.names)}
HISTORY = (Exchange("Who wrote Sult?", "Knut Hamsun"),)
HITS = (
    Hit("1", "Pan (novel) [SEP] Making", "It is short. Ola Vell printed Pan in 1894.", 2.0),
    Hit("2", "Pan (film) [SEP] Cast", "The film has six parts.", 1.0),
)


def state_of(question, history=HISTORY, hits=None):
    searches = () if hits is None else (Search(question, hits),)
    return State("c", "c:2", history, question, tuple(KINDS), "", 2, 5, searches=searches)


def texts_of(state):
    actions = DEFAULT_MENU.offer(state).actions
    return {name: each.text for name, each in zip(NUMBER_OF, actions, strict=True) if each}


def open_choices(env):
    return {
        name for name, is_open in zip(env.menu.names, env.action_masks(), strict=True) if is_open
    }


def test_the_queries_and_what_is_open_before_a_search():
    assert texts_of(state_of("And Pan?")) == {
        "question": "And Pan?",
        "last-exchange": "Who wrote Sult? Knut Hamsun And Pan?",
        "history": "Who wrote Sult? Knut Hamsun And Pan?",
        "completed": "And Pan? Who wrote",
        "asked-names": "And Pan? Sult",
        "told-names": "And Pan? Knut Hamsun",
        "clarify": "Could you tell me more about what you mean?",
        "noanswer": "",
    }


def test_the_choices_that_read_the_hits():
    texts = texts_of(state_of("Who printed Pan?", hits=HITS))
    assert "completed" not in texts
    assert texts["top-title"] == "Who printed Pan? Pan (novel)"
    assert (texts["sentence"], texts["lead"]) == ("Ola Vell printed Pan in 1894", "It is short.")
    assert (texts["name"], texts["number"]) == ("Ola Vell", "1894")
    assert texts["clarify"] == "Do you mean the novel or the film?"


def test_an_apology_names_nothing():
    assert "told-names" not in texts_of(state_of("Why?", (Exchange("Who?", APOLOGY),)))


def test_ids_and_section_names_change_nothing_but_a_title_does():
    def offer(*hits):
        found = DEFAULT_MENU.offer(state_of("Who printed Pan?", hits=hits))
        return found.observation.tolist(), found.actions

    first, second = HITS
    assert offer(*HITS) == offer(replace(first, id="x", title="Pan (novel) [SEP] Printed"), second)
    assert offer(*HITS)[0] != offer(replace(first, title="Oslo [SEP] Making"), second)[0]


@pytest.mark.parametrize("question", ["", "?!", "the", "東京はどこ?", "word " * 2000])
@pytest.mark.parametrize("text", ["", "…", "Zürich 東京。1", "Long " * 2000])
def test_any_text_gives_an_observation_in_the_space(question, text):
    state = state_of(question, (Exchange(text, text),), (Hit("1", text, text, -1.0),))
    assert DEFAULT_MENU.offer(state).observation in DEFAULT_MENU.observation_space()


def test_every_benchmark_has_an_id():
    for name in BENCHMARKS:
        text_id = gym.spec(f"ConvSearchMenu-{name}-v0").kwargs["text_id"]
        assert gym.spec(text_id).kwargs["benchmark"] == name


def test_gymnasium_s_checker_passes():
    with pytest.warns(UserWarning, match="different from the unwrapped"):
        check_env(gym.make(SYNTHETIC, split="dev[:5]"), skip_render_check=True)


@pytest.mark.parametrize("arguments", [{}, {"max_searches": 1, "actions": ["search", "answer"]}])
def test_a_step_is_invalid_exactly_when_it_is_masked(arguments):
    env, seen = gym.make(SYNTHETIC, split="dev[:20]", **arguments), set()
    env.reset(seed=0)
    for number in np.random.default_rng(0).integers(env.action_space.n, size=400):
        is_open = env.action_masks()[number]
        observation, _, terminated, _, info = env.step(number)
        assert observation in env.observation_space
        assert is_open == (info["action"] != "invalid")
        seen.add(is_open)
        if terminated:
            env.reset()
    assert seen == {True, False}


def test_a_masked_choice_uses_a_step_and_earns_nothing():
    env = MenuWrapper(make(CAPITAL))
    _, before = env.reset()
    _, reward, terminated, _, info = env.step(NUMBER_OF["sentence"])
    assert (reward, terminated) == (0, False)
    assert info["state"].steps_left == before["state"].steps_left - 1


def test_the_masks_follow_the_budgets_and_the_next_turn():
    env = MenuWrapper(make(FILM, CAPITAL, max_searches=1))
    env.reset()
    env.step(NUMBER_OF["question"])
    env.step(NUMBER_OF["clarify"])
    assert open_choices(env) == {"sentence", "lead", "number", "noanswer"}
    info = env.step(NUMBER_OF["number"])[-1]
    assert info["result"].response == "1966"
    assert {"question", "clarify"} <= open_choices(env)
    assert "sentence" not in open_choices(env)


@pytest.mark.parametrize("number", [-1, len(NUMBER_OF), 1.0, True, "0", None, [0]])
def test_a_number_outside_the_menu_raises(number):
    env = MenuWrapper(make(CAPITAL))
    with pytest.raises(ResetNeeded):
        env.step(0)
    env.reset()
    with pytest.raises(OptionError, match="from 0 to 12"):
        env.step(number)


def test_a_menu_and_features_of_one_s_own():
    menu = Menu(
        [DEFAULT_MENU["question"], Choice("oslo", "answer", lambda state: "Oslo")],
        features=lambda state: [len(state.searches), 99],
    )
    env = gym.make(
        "ConvSearchMenu-Custom-v0", dataset=CONVERSATIONS, retriever=WordRetriever(), menu=menu
    )
    assert (env.observation_space.shape, env.action_space.n) == ((8,), 2)
    env.reset(options={"episode_id": "short"})
    observation, reward, *_ = env.step(0)
    assert (observation[:4].tolist(), reward) == ([1, 5, 1, 1], 0.5)
    assert env.step(1)[1:3] == (1.5, True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Menu([]), "one or more"),
        (lambda: Menu(["question"]), "one or more"),
        (lambda: Menu([DEFAULT_MENU["lead"]] * 2), "two choices named 'lead'"),
        (lambda: Choice("mine", "search"), "needs write="),
        (lambda: Choice("mine", "serch", str), "Did you mean 'search'"),
        (lambda: Choice("mine", "answer", lambda _: 1966).action(state_of("?")), "wrote"),
        (lambda: Menu(DEFAULT_MENU.choices, lambda _: [np.nan]).observation_space(), "NaN"),
        (lambda: gym.make(SYNTHETIC, split="dev", menu=DEFAULT_MENU.choices), "must be a Menu"),
        (lambda: gym.make(SYNTHETIC, spilt="dev"), "Did you mean 'split'"),
        (lambda: FixedAgent("questoin"), "Did you mean 'question'"),
        (lambda: FixedAgent([]), "needs a choice"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(OptionError, match=message):
        mistake()


def test_an_own_kind_of_search_is_masked_when_no_search_is_left():
    look = ActionKind("look", "Look.", "search")
    menu = Menu([DEFAULT_MENU["question"], Choice("mine", look, lambda _: "Oslo")])
    env = MenuWrapper(make(actions=["answer", look], max_searches=1), menu)
    env.reset()
    assert env.action_masks().tolist() == [False, True]
    assert env.step(1)[-1]["action"] == "look"
    assert env.action_masks().tolist() == [False, False]


def test_features_that_change_in_number_are_refused():
    menu = Menu(DEFAULT_MENU.choices, lambda state: [0] * len(state.searches))
    menu.observation_space()
    with pytest.raises(OptionError, match="0 numbers in every state"):
        menu.offer(state_of("Who?", hits=HITS))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_the_same_point(clone):
    env = gym.make(SYNTHETIC, split="dev[:5]")
    env.reset(seed=0)
    assert np.array_equal(clone(env).step(1)[0], env.step(1)[0])


def test_the_spec_makes_the_environment_again():
    env = gym.make(SYNTHETIC, split="dev[:5]", menu=Menu(DEFAULT_MENU.choices[:2]))
    assert gym.make(env.spec).menu.names == env.menu.names


def test_an_agent_earns_what_its_policy_earns_in_the_wrapper():
    env = gym.make(SYNTHETIC, split="dev[:5]")
    weights = np.random.default_rng(0).normal(size=(*env.observation_space.shape, len(NUMBER_OF)))

    class Linear(MenuAgent):
        def choose(self, observations, masks):
            # The remainder scatters the choices, so that any difference in a feature shows.
            return np.where(masks, observations @ weights % 1, -1).argmax(axis=-1)

    total = 0
    for episode_id in env.unwrapped.episode_ids:
        (observation, _), over = env.reset(options={"episode_id": episode_id}), False
        while not over:
            observation, reward, over, *_ = env.step(
                Linear().choose(observation, env.action_masks())
            )
            total += reward
    scores = evaluate(Linear(), "ConvSearch-Synthetic-v0", split="dev[:5]")
    assert scores["return"] * len(scores.turns) == pytest.approx(total)


@pytest.mark.parametrize(("searches", "made"), [(None, 2), (1, 1)])
def test_a_fixed_agent_passes_over_what_is_masked_or_done(searches, made):
    agent = FixedAgent("told-names+question+history+top-title+number+name+sentence", searches)
    env = make(CAPITAL)
    _, info = env.reset()
    while info["result"] is None:
        info = env.step(agent.act([info["state"]])[0])[-1]
    question = CAPITAL["question"]
    expected = [*[question, f"{question} Norway"][:made], "Oslo"]
    assert [step.text for step in info["result"].state.steps] == expected


def test_it_needs_no_torch():
    code = (
        "import sys, gymnasium as gym;"
        f"env = gym.make('convsearch_agents:{SYNTHETIC}', split='dev[:1]');"
        "env.reset(); env.step(0); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
