"""The agents that need no model."""

from types import SimpleNamespace

import pytest

from convsearch_agents import (
    GoldRewriteAgent,
    HistoryAgent,
    LastExchangeAgent,
    OracleAgent,
    QuestionAgent,
    RandomAgent,
    StopwordsAgent,
    WordSaladAgent,
)
from convsearch_agents.loading import BASELINES, default_agents, load_agent
from convsearch_agents.sentences import best_sentence, sentences
from convsearch_env import Action, Hit, OptionError, Search
from convsearch_env.evaluation import evaluate_on, evaluation_driver
from data_support import CONVERSATIONS, SYNTHETIC, Scripted, custom_driver

FIXED_REPLIES = {
    "always-noanswer": Scripted(Action.noanswer()),
    "always-clarify": Scripted(Action.clarify("Which one do you mean?"), Action.noanswer()),
}


@pytest.fixture(scope="module")
def synthetic():
    return evaluation_driver(SYNTHETIC)


@pytest.fixture(scope="module")
def oracle(synthetic):
    return evaluate_on(OracleAgent(synthetic.data.turns), synthetic)


def played(agent, driver):
    return {turn.result.turn.id: turn.result for turn in evaluate_on(agent, driver).turns}


def test_the_oracle_earns_full_outcome_and_mia(oracle):
    assert (oracle["return_outcome"], oracle["return_mia"], oracle["invalid_rate"]) == (1, 0.5, 0)
    assert (oracle["F1"], oracle["action_macro_F1"]) == (1, 1)


@pytest.mark.parametrize("name", [*BASELINES, "gold-rewrite", *FIXED_REPLIES])
def test_no_fixed_baseline_earns_60_percent_of_the_oracles_return(synthetic, oracle, name):
    agent = FIXED_REPLIES.get(name) or load_agent(name, synthetic, seed=0)
    assert evaluate_on(agent, synthetic)["return"] < 0.6 * oracle["return"]


@pytest.mark.parametrize("arguments", [{}, {"clarify": "end"}, {"max_searches": 0}])
def test_the_oracle_is_right_under_other_rules(tmp_path, arguments):
    driver = custom_driver(tmp_path, **arguments)
    scores = evaluate_on(OracleAgent(driver.data.turns), driver)
    assert (scores["return_outcome"], scores["return_mia"]) == (1, 0.5)


@pytest.mark.parametrize(
    "arguments", [{"max_searches": 0}, {"actions": ["search", "answer"]}, {"actions": ["answer"]}]
)
def test_baselines_take_only_the_actions_on_offer(tmp_path, arguments):
    driver = custom_driver(tmp_path, **arguments)
    for name in set(default_agents(driver)) - {"random"}:
        assert evaluate_on(load_agent(name, driver, 0), driver)["invalid_rate"] == 0, name


@pytest.mark.parametrize(
    ("agent", "history"),
    [
        (QuestionAgent(), ""),
        (LastExchangeAgent(), "When did it open? 1702 "),
        (HistoryAgent(), "Who founded Glass Harbor? Mara Vell When did it open? 1702 "),
    ],
)
def test_each_searching_baseline_searches_once_with_its_text(tmp_path, agent, history):
    results = played(agent, custom_driver(tmp_path))
    searches = results["harbor:3"].state.searches
    assert [search.query for search in searches] == [f"{history}What did that cost?"]
    assert results["harbor:1"].prediction == "Mara Vell founded the town."


def test_a_search_without_hits_leads_to_noanswer(tmp_path):
    assert played(QuestionAgent(), custom_driver(tmp_path))["harbor:3"].action == "noanswer"


def test_stopwords_answers_with_the_question_and_never_searches(tmp_path):
    result = played(StopwordsAgent(), custom_driver(tmp_path))["river:1"]
    assert result.prediction.startswith("What lives in the river? of and")
    assert result.state.searches == ()


def test_word_salad_makes_three_fixed_searches(tmp_path):
    searches = played(WordSaladAgent(), custom_driver(tmp_path))["harbor:3"].state.searches
    assert [search.query for search in searches] == [
        "1702 What did that cost? What did that cost?",
        "Who founded Glass Harbor? Mara Vell When did it open? 1702 What did that cost?",
        "What did that cost?",
    ]


def test_word_salad_ranks_words_by_weight_then_alphabetically(tmp_path):
    hits = [
        Hit("1", "Ull [SEP] Section", "The zander, zander and eel.", 3),
        Hit("2", "", "An eel: k j i h g f", 2),
        Hit("3", "", "River bed", 1),
    ]
    retriever = SimpleNamespace(search=lambda queries, k: [hits] * len(queries))
    result = played(WordSaladAgent(), custom_driver(tmp_path, retriever=retriever))["river:1"]
    # Over three searches: eel 4.5; and, river, ull, zander 3; in, lives 2; f to k 1.5; bed 1.
    assert result.prediction == "eel and river ull zander in lives f g h i j"


def test_random_follows_its_seed(tmp_path):
    driver = custom_driver(tmp_path)
    first, again, other = (played(RandomAgent(seed), driver) for seed in (1, 1, 2))
    assert first == again != other


def test_gold_rewrite_falls_back_on_the_question(tmp_path):
    driver = custom_driver(tmp_path)
    results = played(GoldRewriteAgent(driver.data.turns), driver)
    queries = [results[f"harbor:{number}"].state.searches[0].query for number in (1, 2)]
    assert queries == ["Who founded Glass Harbor?", "When did Tin Bridge open?"]


def test_gold_rewrite_is_left_out_without_rewrites(tmp_path):
    driver = custom_driver(tmp_path, CONVERSATIONS[1:])
    assert default_agents(driver) == [*BASELINES, "oracle"]
    with pytest.raises(OptionError, match="needs rewrites"):
        load_agent("gold-rewrite", driver, 0)


@pytest.mark.parametrize(
    "parts",
    [["Mrs. Vell met J. Ull.", "Why?", "It cost 4.50 in all."], ['He said "Go."', "She went."]],
)
def test_sentences_end_at_end_marks_but_not_at_titles_or_initials(parts):
    assert sentences(" ".join(parts)) == parts


def test_the_best_sentence_is_the_first_with_most_of_the_querys_words():
    hits = (
        Hit("1", "", "It is in the sea. Salt is sold.", 2),
        Hit("2", "", "Salt is sold too.", 1),
    )
    assert best_sentence(Search("is it the salt in sold", hits)) == "Salt is sold."
    assert best_sentence(Search("salt", (Hit("1", "Salt", "", 1),))) is None
