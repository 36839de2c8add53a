"""Numbers, accents, elisions and letter case, in rewards and in BM25."""

import random

import pytest

from convsearch_agents.bench import bench
from convsearch_agents.training.tasks import Tasks
from convsearch_env import Action, OptionError
from convsearch_env.evaluation import evaluate_on
from convsearch_env.retrieval import BM25, RankBM25
from convsearch_env.text import tokens
from data_support import CONVERSATIONS, CUSTOM, PASSAGES, FixedRetriever, Scripted, custom_driver


def compute_outcome_and_ig(tmp_path, reference, text):
    """The rewards for retrieving a passage with `text`, and answering with it."""
    dataset = [{"turns": [{"question": "Reading?", "answers": [reference]}]}]
    corpus = [{"id": "p", "text": f"The reading was {text} that day."}]
    driver = custom_driver(tmp_path, dataset, corpus=corpus)
    scores = evaluate_on(Scripted(Action.search("reading"), Action.answer(text)), driver)
    return scores["return_outcome"], scores["return_ig"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[("2.5", "25"), ("-40", "40"), ("1/2", "12"), ("−40", "40"), ("(-40)", "40")],
        *[(".5", "5"), ("2,5", "25"), ("3:30", "330"), ("3-2", "32"), ("3–2", "2–3")],
        *[("1½", "11/2"), ("10²", "102"), ("1.200", "1200"), ("0,125", "125"), ("-$5", "$5")],
        *[("٢٫٥", "٢٥"), ("2*3", "23"), ("1.2.3", "12.3")],
    ],
)
def test_reward_distinguishes_different_numbers(tmp_path, first, second):
    assert compute_outcome_and_ig(tmp_path, first, second) == (0, 0)
    assert compute_outcome_and_ig(tmp_path, second, first) == (0, 0)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *[("1,200", "1200"), ("1,234,567.5", "1234567.5"), ("1,20,000", "120000")],
        *[("1\u202f200", "1 200"), ("1'200", "1200"), ("−40", "-40"), ("-.5", "-0.5")],
        *[("½", "1/2"), ("1½", "1 1/2"), ("1990–95", "1990-95"), ("$2.50.", "2.50"), ("٢٥", "25")],
        *[("2010/05/12", "2010-05-12"), ("12.5.2010", "12/5/2010"), ("5′10″", "5'10\"")],
        *[("COVID-19", "covid19"), ("50%", "(50)"), ("İzmir", "izmir"), ("Vell’s", "vells")],
    ],
)
def test_reward_matches_spellings_of_one_value(tmp_path, first, second):
    assert compute_outcome_and_ig(tmp_path, first, second) == (1, 0.5)
    assert compute_outcome_and_ig(tmp_path, second, first) == (1, 0.5)


def test_tokens_are_equal_exactly_for_equal_numbers():
    generator = random.Random(0)
    for _ in range(2000):
        value = generator.randint(-(10**9), 10**9) / 100
        assert tokens(f"({value:,.2f}),") == [f"{value:.2f}"]


def test_footnote_marker_does_not_join_preceding_year():
    assert tokens("It opened in 1702.[12]") == ["it", "opened", "in", "1702", "12"]


SPELLINGS = [
    *[("Zürich", "Zurich"), ("café", "cafe"), ("cafés", "CAFE"), ("cafe\u0301", "cafe")],
    *[("l’hôtel", "hôtel"), ("L'HÔTEL", "hotel"), ("dell’arte", "arte"), ("qu'avant", "avant")],
    *[("İstanbul'da", "istanbul"), ("ISPARTA", "ısparta"), ("O'Brien", "brien")],
    *[
        ("1,200", "1200"),
        ("1.200.000", "1200000"),
        ("1\u00a0200", "1,200"),
        ("7\u202f350", "7 350"),
    ],
    *[("Łódź", "lodz"), ("Straße", "STRASSE"), ("cœur", "coeur"), ("Việt", "viet")],
    *[("Αθήνας", "ΑΘΗΝΑΣ"), ("ёлка", "ЕЛКА"), ("كِتَاب", "كتاب"), ("mangée", "mangee")],
    ("informações", "informacoes"),
]


@pytest.mark.parametrize("stemmer", ["english", None, "french", "portuguese", "turkish", "greek"])
@pytest.mark.parametrize("reverse", [False, True])
def test_bm25_matches_spellings_in_any_language(tmp_path, stemmer, reverse):
    pairs = [pair[::-1] if reverse else pair for pair in SPELLINGS]
    if stemmer != "english":
        pairs = [pair for pair in pairs if "cafés" not in pair]
    passages = [{"id": str(index), "text": text} for index, (text, _) in enumerate(pairs)]
    index = BM25.build(passages, tmp_path / "index", stemmer=stemmer)
    queries = [query for _, query in pairs]
    rankings = index.search_ids(queries, 10)
    assert [pairs[i] for i, ranking in enumerate(rankings) if str(i) not in ranking] == []
    assert rankings == [[hit.id for hit in hits] for hits in RankBM25(index).search(queries, 10)]


@pytest.mark.parametrize(
    ("text", "query", "stemmer", "is_hit"),
    [
        ("mangée", "manger", "french", True),
        ("informações", "informação", "portuguese", True),
        ("красный", "красная", "russian", True),
        ("du thé", "thé", "english", True),
        ("'vitamin C'", "c", "english", True),
        ("l'eau", "l'hôtel", "french", False),
        ("don't", "don", "english", False),
        ("192.168.100.200", "192.168", "english", True),
        ("codes 403,404", "404", "english", True),
        ("5,000", "5 000", "english", True),
        ("Palme d'Or", "d’Or", "english", True),
        ("2.5", "25", "english", False),
        ("कम", "काम", None, False),
    ],
)
def test_bm25_keeps_stems_and_distinctions(tmp_path, text, query, stemmer, is_hit):
    index = BM25.build([{"id": "p", "text": text}], tmp_path / "index", stemmer=stemmer)
    assert bool(index.search([query])[0]) == is_hit


def test_bm25_analysis_is_recorded_and_restored_on_resume(tmp_path):
    dataset = [{"turns": [{"question": "Zurich?", "answers": ["?"], "passage_ids": ["p"]}]}]
    arguments = {"dataset": dataset, "corpus": [{"id": "p", "text": "Zürich"}]}
    for version, expected_rr in [(1, 0), (2, 1)]:
        output_directory = tmp_path / str(version)
        bench(CUSTOM, ["question"], arguments | {"bm25_analysis": version}, output_directory)
        results = bench(CUSTOM, ["history"], arguments, output_directory, resume=True)
        assert [agent.metrics["RR"] for agent in results.agents] == [expected_rr] * 2
    with pytest.raises(OptionError, match="bm25_analysis must be"):
        custom_driver(tmp_path, bm25_analysis=3)
    with pytest.raises(OptionError, match="bm25_analysis=1 has no effect"):
        custom_driver(tmp_path, bm25_analysis=1, retriever=FixedRetriever())


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("eel one two", ()),
        ("eel one two \n", ()),
        ("eel 1 2 3", ("p",)),
        ("eel " + "x" * 99, ("p",)),
    ],
)
def test_search_lists_truncated_passages(tmp_path, text, expected_ids):
    driver = custom_driver(tmp_path, corpus=[{"id": "p", "text": text}], passage_words=3)
    (step,) = driver.step([driver.start("river")], [Action.search("eel")])
    assert step.episode.state.searches[0].truncated_ids == expected_ids


@pytest.mark.parametrize("passage_count", [2, 3])
def test_bench_and_train_report_missing_gold_passages(tmp_path, caplog, passage_count):
    arguments = {"dataset": CONVERSATIONS, "corpus": PASSAGES[:passage_count]}
    message = "1 of 3 gold passages are not in the corpus, such as 'p3' of turn 'river:1'"
    notes = bench(CUSTOM, ["question"], arguments, tmp_path / "out").notes
    Tasks([(CUSTOM, arguments)], 0.1)
    assert [message in "".join(notes), message in caplog.text] == [passage_count == 2] * 2
