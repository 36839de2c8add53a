"""What a BM25 search returns, from our index and from the `rank-bm25` back end alike."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from convsearch_env.errors import OptionError, RetrieverError
from convsearch_env.retrieval import BM25, Hit, Passage, RankBM25, Retriever
from convsearch_env.retrieval.base import retrieve


def numbered(texts):
    return [Passage(str(number), "", text) for number, text in enumerate(texts)]


@pytest.fixture(params=["bm25", "rank-bm25"])
def make(request, tmp_path_factory):
    def retriever(*texts, passages=None, **settings):
        folder = tmp_path_factory.mktemp("index")
        index = BM25.build(passages or numbered(texts), folder, **settings)
        return index if request.param == "bm25" else RankBM25(index)

    return retriever


def ids(retriever, query, k=10):
    return [hit.id for hit in retriever.search([query], k=k)[0]]


# Scores and order


def test_a_term_in_half_of_the_passages_scores_above_zero(make):
    ((hit,),) = make("red fox", "blue whale").search(["fox"])
    assert hit.id == "0"
    assert hit.score > 0


def test_a_term_in_every_passage_scores_above_zero(make):
    ((first, second),) = make("red fox", "red whale").search(["red fox"])
    assert (first.id, second.id) == ("0", "1")
    assert first.score > second.score > 0


@pytest.mark.parametrize("query", ["", "?!", "zzqx", "the of", "'", "\ud800"], ids=ascii)
def test_a_query_without_a_known_word_finds_nothing(make, query):
    assert make("red fox", "", "the blue whale").search([query]) == [[]]


def test_a_corpus_without_any_term_finds_nothing(make):
    assert make("", "the", "?!").search(["fox", ""]) == [[], []]


@pytest.mark.parametrize("settings", [{}, {"k1": 1.5, "b": 0.75}, {"k1": 0}, {"b": 0}, {"b": 1}])
def test_the_score_is_lucenes(make, settings):
    k1, b = settings.get("k1", 0.9), settings.get("b", 0.4)
    retriever = make("the fox fox den", "whale", "", "fox cub", **settings)
    idf = math.log(1 + (4 - 2 + 0.5) / (2 + 0.5))
    score = idf * 2 / (2 + k1 * (1 - b + b * 3 / 1.5))
    (hits,) = retriever.search(["fox whale"])
    assert len(hits) == 3
    assert Hit("0", "", "the fox fox den", pytest.approx(score)) in hits


def test_only_matching_passages_come_and_the_best_first(make):
    retriever = make("fox in a long dull tale", "whale", "fox fox", "fox tale")
    assert ids(retriever, "fox") == ids(retriever, "fox", k=10**12) == ["2", "3", "0"]
    assert ids(retriever, "fox", k=2) == ["2", "3"]


@pytest.mark.parametrize("k", [1, 3, 100, 3000])
def test_ties_come_in_corpus_order(make, k):
    passages = [Passage(str(-i), "", ("red fox", "red owl")[i % 2]) for i in range(2500)]
    assert ids(make(passages=passages), "owl red fox", k) == [each.id for each in passages[:k]]


def test_a_repeated_query_term_counts_that_many_times(make):
    retriever = make("fox", "whale")
    (once,), (thrice,) = retriever.search(["fox", "fox Foxes fox"])
    assert thrice.score == pytest.approx(3 * once.score)
    assert ids(retriever, "whale fox whale") == ["1", "0"]


def test_each_query_has_its_own_list(make):
    retriever = make("fox", "whale")
    found = retriever.search(["whale", "", "fox"])
    assert [[hit.text for hit in hits] for hits in found] == [["whale"], [], ["fox"]]
    assert retriever.search([]) == []


# Analysis of text


def test_the_title_is_searched_but_not_its_separator(make):
    retriever = make(passages=[Passage("007", "Oslo [SEP] History", "A city.")])
    assert ids(retriever, "oslo") == ids(retriever, "history") == ["007"]
    assert ids(retriever, "sep") == []
    assert retriever.search(["city"])[0][0].title == "Oslo [SEP] History"


SPELLINGS = {
    "She directed films": "DIRECTING",
    "Nolan’s brother": "nolan",
    "Zürich": "ZU\u0308RICH",
    "Straße": "strasse",
    "«Москва»—столица": "москва",
    "Αθήνα": "ΑΘΉΝΑ",
    "مدينة القاهرة": "القاهرة",
    "दिल्ली शहर": "दिल्ली",
    "東京は日本の首都です": "首都",
    "我的猫很可爱": "猫",
    "서울은 크다": "서울",
    "กรุงเทพเป็นเมืองหลวง": "เมือง",
    "ＡＢＣ１２３": "abc123",
    "grey\u00a0hound": "hound",
    "hy\u00adphen": "hyphen",
}


def test_text_is_found_in_any_script_case_and_inflection(make):
    found = make(*SPELLINGS).search(list(SPELLINGS.values()))
    assert [[hit.text for hit in hits] for hits in found] == [[text] for text in SPELLINGS]


def test_a_whole_word_without_spaces_ranks_above_its_characters(make):
    assert ids(make("京東", "東京"), "東京") == ["1", "0"]


def test_stemming_can_be_changed_or_switched_off(make):
    assert ids(make("films", "film", stemmer=None), "film") == ["1"]
    assert ids(make("Häuser", stemmer="german"), "Haus") == ["0"]


def test_stop_words_can_be_replaced(make):
    assert ids(make("the fox", "der Fuchs", stopwords=["Der"]), "the der") == ["0"]


# Arguments and failures


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [("fox", 3, "list of queries"), (["fox"], 0, "k must be"), (["fox"], 2.5, "k must be")],
)
def test_bad_search_arguments_are_named(make, queries, k, message):
    with pytest.raises(OptionError, match=message):
        make("fox").search(queries, k=k)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k1": -1}, "k1 >= 0"),
        ({"b": 1.5}, "b from 0 to 1"),
        ({"stemmer": "englsh"}, "Did you mean 'english'"),
        ({"stopwords": "english"}, "list of words"),
        ({"stopwords": None}, "list of words"),
    ],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    with pytest.raises(OptionError, match=message):
        BM25.build(numbered(["fox"]), tmp_path, **settings)


def test_both_back_ends_are_retrievers(make):
    retriever = make("fox", "whale")
    assert isinstance(retriever, Retriever)
    assert retrieve(retriever, ["fox"], 3) == retriever.search(["fox"])


@pytest.mark.parametrize(
    ("search", "cause"),
    [(lambda queries, k: 1 / 0, "ZeroDivisionError"), (lambda queries, k: [], "0 lists of hits")],
)
def test_a_failure_raises_and_is_never_an_empty_result(search, cause):
    broken = type("Broken", (), {"search": staticmethod(search)})()
    with pytest.raises(RetrieverError, match=f"Broken failed.*{cause}"):
        retrieve(broken, ["fox"], 3)


# Against the reference, on random corpora

# Each term's share of a score is stored to within 2**-27.
TOLERANCE = 1e-6


def zipf_texts(random, count, vocabulary, shortest, longest):
    weights = 1 / np.arange(1, vocabulary + 1)
    lengths = random.integers(shortest, longest + 1, count)
    words = random.choice(vocabulary, lengths.sum(), p=weights / weights.sum())
    return [
        " ".join(f"w{word}" for word in each) for each in np.split(words, lengths.cumsum())[:-1]
    ]


def assert_same_as_the_reference(index, queries):
    expected = RankBM25(index).search(queries, k=100)
    for k in (1, 3, 100):
        for query, hits, best in zip(queries, index.search(queries, k=k), expected, strict=True):
            assert [hit.id for hit in hits] == [hit.id for hit in best[:k]], (query, k)
            scores = [hit.score for hit in best[:k]]
            assert [hit.score for hit in hits] == pytest.approx(scores, abs=TOLERANCE)


@pytest.mark.parametrize("seed", range(20))
def test_small_random_corpora_rank_as_the_reference_does(tmp_path, seed):
    random = np.random.default_rng(seed)
    vocabulary = random.integers(2, 60)
    texts = zipf_texts(random, random.integers(1, 300), vocabulary, 0, 12)
    index = BM25.build(numbered(texts), tmp_path, k1=random.uniform(0, 2), b=random.uniform())
    assert_same_as_the_reference(index, zipf_texts(random, 20, vocabulary + 5, 0, 10))


@pytest.fixture(scope="module")
def large_index(tmp_path_factory):
    """Large enough for several search windows, and for common terms to be looked up lazily."""
    texts = zipf_texts(np.random.default_rng(0), 30_000, 5000, 1, 12)
    return BM25.build(numbered(texts), tmp_path_factory.mktemp("index"))


@pytest.mark.parametrize(("count", "shortest", "longest"), [(80, 1, 5), (10, 20, 60)])
def test_a_large_corpus_ranks_as_the_reference_does(large_index, count, shortest, longest):
    queries = zipf_texts(np.random.default_rng(1), count, 5000, shortest, longest)
    assert_same_as_the_reference(large_index, queries)


@pytest.mark.parametrize("seed", range(4))
def test_clustered_terms_rank_as_the_reference_does(tmp_path, seed):
    """As in a real corpus, a topic's words are common in one stretch and absent from the rest."""
    random = np.random.default_rng(seed)
    texts = zipf_texts(random, 20_000 + seed, 300, 1, 12)
    texts = [text.replace("w1", f"t{number // 2500}w") for number, text in enumerate(texts)]
    queries = [" ".join(random.choice(texts, count)) for count in random.integers(1, 5, 15)]
    assert_same_as_the_reference(BM25.build(numbered(texts), tmp_path), queries)


@pytest.mark.parametrize("threads", [2, 5, None])
def test_a_batch_gives_the_same_hits_on_any_number_of_threads(large_index, threads):
    queries = ["", *zipf_texts(np.random.default_rng(2), 700, 5000, 1, 10)]
    alone = [large_index.search([query])[0] for query in queries]
    assert large_index.search(queries, threads=threads) == alone
    with pytest.raises(AttributeError):
        large_index.search([*queries, ["a list"]], threads=threads)


def test_rank_gives_the_hits_positions_and_scores(large_index):
    queries = ["zzqx", "w4999", *zipf_texts(np.random.default_rng(3), 300, 5000, 1, 10)]
    positions, scores = large_index.rank(queries, 20)
    for hits, *row in zip(large_index.search(queries, 20), positions, scores, strict=True):
        expected = [(int(hit.id), hit.score) for hit in hits] + [(-1, 0)] * (20 - len(hits))
        assert list(zip(*row, strict=True)) == expected
    assert large_index.rank([], 20)[0].shape == (0, 20)
    ids = [[hit.id for hit in hits] for hits in large_index.search(queries, 20)]
    assert large_index.search_ids(queries, 20) == ids


def test_threads_may_search_at_once(large_index):
    batches = [zipf_texts(np.random.default_rng(seed), 50, 5000, 1, 30) for seed in range(32)]
    # Freshly loaded, so that the threads also stem and look up words at the same time.
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(BM25.load(large_index.folder).search, batches))
    assert found == [large_index.search(batch) for batch in batches]
