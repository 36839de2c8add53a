"""Ranking metrics of each turn's last retrieval, computed by `ir_measures`."""

from collections.abc import Mapping, Sequence
from itertools import batched

from msgspec import Struct

from convsearch_env.data.benchmark import Benchmark
from convsearch_env.driver import Driver
from convsearch_env.records import Turn
from convsearch_env.retrieval.base import Retriever, retrieve, within_limit
from convsearch_env.retrieval.bm25 import BM25
from convsearch_env.state import TurnResult

DEPTH = 100
_BATCH = 256


class Ranking(Struct, frozen=True):
    """A turn's last retrieval at full depth, and its scores."""

    ids: tuple[str, ...] = ()
    scores: dict[str, float] = {}


def ranking_metrics(benchmark: Benchmark) -> tuple[str, ...]:
    return ("nDCG@3", "RR", "R@10", "R@100", *benchmark.ranking_metrics)


def _rank_passages(driver: Driver, queries: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """From each turn's query to its passage ids at full depth, in their canonical spelling."""
    canonical_id, rankings = driver.data.benchmark.canonical_id, {}
    for turn_ids in batched(queries, _BATCH, strict=False):
        turns = [driver.data.turns[turn_id] for turn_id in turn_ids]
        batch = [queries[turn_id] for turn_id in turn_ids]
        results = driver.route_queries(turns, batch, _search_ids, DEPTH)
        for turn_id, passage_ids in zip(turn_ids, results, strict=True):
            rankings[turn_id] = tuple(dict.fromkeys(map(canonical_id, passage_ids)))
    return rankings


def _search_ids(retriever: Retriever, queries: Sequence[str], k: int) -> list[list[str]]:
    # A subclass may have a `search` of its own.
    if type(retriever) is BM25:
        return retriever.search_ids(within_limit(queries), k)
    return [[hit.id for hit in hits] for hits in retrieve(retriever, queries, k)]


def rankings_of(
    driver: Driver, results: Sequence[TurnResult]
) -> tuple[dict[str, Ranking], str | None]:
    """The ranking of each turn that has gold passages, by its id. Or none, and the reason."""
    import ir_measures

    judged = [result for result in results if result.turn.passage_ids]
    if not judged:
        return {}, "no turn has gold passages"
    canonical_id = driver.data.benchmark.canonical_id
    gold = {
        each.turn.id: dict.fromkeys(map(canonical_id, each.turn.passage_ids), 1) for each in judged
    }
    queries = {
        each.turn.id: each.state.searches[-1].query for each in judged if each.state.searches
    }
    rankings = _rank_passages(driver, queries)
    gold_ids = set().union(*gold.values())
    if all(map(gold_ids.isdisjoint, rankings.values())) and not _can_be_found(
        driver, gold_ids, [each.turn for each in judged]
    ):
        return {}, f"no passage of the retriever has a gold id, such as {min(gold_ids)!r}"

    # Scores that follow the ranks keep our order of ties, which trec_eval would settle by id.
    run = {
        turn_id: {passage_id: float(DEPTH - place) for place, passage_id in enumerate(ranking)}
        for turn_id, ranking in rankings.items()
        if ranking
    }
    names = ranking_metrics(driver.data.benchmark)
    scores = {turn_id: dict.fromkeys(names, 0.0) for turn_id in gold}
    # `ir_measures.parse_measure` cannot read a cutoff on Python 3.14 or later.
    measures = {}
    for name in names:
        kind, _, cutoff = name.partition("@")
        measure = getattr(ir_measures, kind)
        measures[measure @ int(cutoff) if cutoff else measure] = name
    for score in ir_measures.iter_calc(list(measures), gold, run):
        scores[score.query_id][measures[score.measure]] = float(score.value)
    return {name: Ranking(rankings.get(name, ()), scores[name]) for name in gold}, None


def _can_be_found(driver: Driver, gold_ids: set[str], turns: Sequence[Turn]) -> bool:
    """Tells an agent that found nothing from a corpus whose ids are not the labels'."""
    if driver.index:
        canonical_id = driver.data.benchmark.canonical_id
        return any(canonical_id(each.id) in gold_ids for each in driver.index.passages())
    probes = {
        turn.id: " ".join([turn.rewrite or turn.question, *turn.answers[:1]]) for turn in turns
    }
    return not all(map(gold_ids.isdisjoint, _rank_passages(driver, probes).values()))
