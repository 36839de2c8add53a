"""Finds the gold passages that a user's own corpus lacks."""

from functools import lru_cache

from convsearch_env.data import custom
from convsearch_env.data.selection import Selection
from convsearch_env.driver import Driver
from convsearch_env.retrieval.store import PassageCollection

# An index has no table of ids, and reading this many passages takes about two seconds.
MAX_SCANNED_PASSAGES = 1_000_000


def describe_missing_gold(driver: Driver) -> str | None:
    """A sentence about the gold ids that are not in the corpus, or None if all are."""
    index, data = driver.index, driver.data
    if driver.corpus != "own" or index is None:
        return None
    # A large index under a published benchmark is that benchmark's collection.
    if len(index) > MAX_SCANNED_PASSAGES and data.benchmark is not custom.BENCHMARK:
        return None
    return _scan_corpus(index, data)  # type: ignore[arg-type]  # indexes hash by identity


@lru_cache(maxsize=8)
def _scan_corpus(index: PassageCollection, data: Selection) -> str | None:
    canonical_id = data.benchmark.canonical_id
    missing = {
        canonical_id(passage_id): turn.id
        for turn in data.turns.values()
        for passage_id in turn.passage_ids
    }
    gold_count = len(missing)
    for passage in index.passages():
        missing.pop(canonical_id(passage.id), None)
        if not missing:
            return None
    passage_id, turn_id = next(iter(missing.items()))
    return (
        f"{len(missing):,} of {gold_count:,} gold passages are not in the corpus, such as "
        f"{passage_id!r} of turn {turn_id!r}. No search can find them."
    )
