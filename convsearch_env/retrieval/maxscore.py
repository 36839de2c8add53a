"""Exact top-k search over precomputed impacts: MaxScore, one window of passages at a time.

The threshold is the score that a passage needs to enter the top k. Terms whose upper bounds add
up to a share of it are *lazy*: no passage can get in by them alone. In each window the other
terms are summed in full, and lazy terms are looked up only for passages still within reach.
"""

import numpy as np
from numpy.typing import NDArray

from convsearch_env.compiling import compiled
from convsearch_env.retrieval.bitmaps import Bitmaps, place_of
from convsearch_env.retrieval.postings import END_OF_QUERY, NO_TERM, STORED_RANKS

Ints = NDArray[np.int64]
Postings = NDArray[np.uint32]

# Small first windows raise the threshold early; the sums of a full one stay in the CPU's cache.
_FIRST_WINDOW = 1024
_FULL_WINDOW = 8192
# A larger share skips more postings, but leaves more passages within reach.
_LAZY_SHARE = 0.6
# A deep ranking has more of them, so it does better with a smaller share.
_DEEP_LAZY_SHARE, _DEEP = 0.45, 30
# How many sums in a row can be cleared for the cost of one that a posting points to.
_SCATTER_COST = 8


@compiled
def top_k(
    queries: Ints,
    query_count: int,
    k: int,
    starts: Ints,
    passages: Postings,
    impacts: Postings,
    ranked_impacts: Postings,
    common_terms: Ints,
    bitmaps: Bitmaps,
) -> Ints:
    """For each query, k pairs of (score, passage), best first. Unused pairs have score 0.

    `queries` holds each query's term numbers, followed by END_OF_QUERY.
    """
    best = np.zeros((query_count, k, 2), np.int64)
    sums = np.zeros(_FULL_WINDOW, np.int64)
    candidates = np.empty(_FULL_WINDOW, np.uint32)
    query = first = 0
    for position in range(len(queries)):
        if queries[position] == END_OF_QUERY:
            asked = queries[first:position]
            terms, threshold = _plan(asked, k, starts, ranked_impacts, common_terms)
            _search(terms, threshold, passages, impacts, bitmaps, sums, candidates, best[query])
            query, first = query + 1, position + 1
    return best


# The columns of a query's table of terms.
_START, _WINDOW_START, _CURSOR, _END, _WEIGHT, _BOUND, _BITMAP = range(7)


@compiled
def _plan(
    query: Ints, k: int, starts: Ints, ranked_impacts: Postings, common_terms: Ints
) -> tuple[Ints, int]:
    """The table of distinct terms, those best left lazy first, and a first threshold."""
    column = 0
    while column < len(STORED_RANKS) and STORED_RANKS[column] < k:
        column += 1
    terms = np.empty((len(query), 7), np.int64)
    bound_per_posting = np.empty(len(query))
    count, threshold, weight = 0, 1, 0
    ordered = _sorting_order(query.astype(np.float64))
    for position in range(len(query)):
        term = query[ordered[position]]
        weight += 1
        if position + 1 < len(query) and query[ordered[position + 1]] == term:
            continue
        if term != NO_TERM:
            terms[count, _START] = terms[count, _CURSOR] = starts[term]
            terms[count, _END] = starts[term + 1]
            row = _seek(common_terms, 0, len(common_terms), term)
            is_common = row < len(common_terms) and common_terms[row] == term
            terms[count, _BITMAP] = row if is_common else -1
            terms[count, _WEIGHT], terms[count, _BOUND] = weight, weight * ranked_impacts[term, 0]
            bound_per_posting[count] = terms[count, _BOUND] / (starts[term + 1] - starts[term])
            count += 1
            if column < len(STORED_RANKS):
                threshold = max(threshold, weight * ranked_impacts[term, column])
        weight = 0
    return terms[_sorting_order(bound_per_posting[:count])], threshold


@compiled
def _sorting_order(values: NDArray[np.float64]) -> Ints:
    """One compiled sort serves both uses; merge sort has no slow worst case."""
    return np.argsort(values, kind="mergesort")


@compiled
def _search(
    terms: Ints,
    threshold: int,
    passages: Postings,
    impacts: Postings,
    bitmaps: Bitmaps,
    sums: Ints,
    candidates: Postings,
    best: Ints,
) -> None:
    """Fills `best`, which serves as a heap with the worst pair on top until it is sorted.

    `sums` are all 0 before and after.
    """
    lazy_count = lazy_bound = 0
    width, share = _FIRST_WINDOW, _DEEP_LAZY_SHARE if len(best) > _DEEP else _LAZY_SHARE
    while True:
        while lazy_count < len(terms) and (
            lazy_bound + terms[lazy_count, _BOUND] < share * threshold
        ):
            lazy_bound += terms[lazy_count, _BOUND]
            lazy_count += 1
        low = _next_passage(terms, lazy_count, passages)
        if low < 0:
            break
        high, needed, first_added = low + width, threshold - lazy_bound, lazy_count
        count = _add_in_full(
            terms, lazy_count, low, high, needed, passages, impacts, sums, candidates
        )
        for term in range(lazy_count - 1, -1, -1):
            if count == 0:
                break
            if terms[term, _BITMAP] < 0:
                _add_window(terms, term, low, high, passages, impacts, sums)
            else:
                _look_up(terms, term, low, impacts, bitmaps, sums, candidates, count)
            needed, first_added = needed + terms[term, _BOUND], term
            count = _keep_in_reach(sums, needed, candidates, count)
        for candidate in range(count):
            slot = candidates[candidate]
            if _is_worse(best[0, 0], best[0, 1], sums[slot], low + slot):
                _replace_top(best, len(best), sums[slot], low + slot)
        _clear(terms, first_added, low, width, passages, sums)
        threshold = max(threshold, best[0, 0])
        width = min(2 * width, _FULL_WINDOW)
    _sort_heap(best)


@compiled
def _next_passage(terms: Ints, first_term: int, passages: Postings) -> int:
    """The first passage that is left in the postings of these terms, or -1."""
    lowest = -1
    for term in range(first_term, len(terms)):
        if terms[term, _CURSOR] < terms[term, _END]:
            passage = int(passages[terms[term, _CURSOR]])
            if lowest < 0 or passage < lowest:
                lowest = passage
    return lowest


@compiled
def _add_in_full(
    terms: Ints,
    first_term: int,
    low: int,
    high: int,
    needed: int,
    passages: Postings,
    impacts: Postings,
    sums: Ints,
    candidates: Postings,
) -> int:
    """Sums these terms over the window, and lists the slots that reach `needed`."""
    count = 0
    for term in range(first_term, len(terms)):
        terms[term, _WINDOW_START] = terms[term, _CURSOR]
        # Unsigned indices spare numba's check for negative ones.
        position, end = np.uint64(terms[term, _CURSOR]), np.uint64(terms[term, _END])
        weight = terms[term, _WEIGHT]
        while position < end and passages[position] < high:
            slot, added = np.uint64(passages[position] - low), weight * impacts[position]
            total = sums[slot] + added
            sums[slot] = total
            if total >= needed and total - added < needed:
                candidates[np.uint64(count)] = slot
                count += 1
            position += np.uint64(1)
        terms[term, _CURSOR] = position
    return count


@compiled
def _add_window(
    terms: Ints, term: int, low: int, high: int, passages: Postings, impacts: Postings, sums: Ints
) -> None:
    """Adds a rare lazy term, whose postings in a window are few."""
    first, end, weight = terms[term, _CURSOR], terms[term, _END], terms[term, _WEIGHT]
    if first < end and passages[first] < low:
        first = _seek(passages, first, end, low)
    position = np.uint64(first)
    while position < np.uint64(end) and passages[position] < high:
        sums[np.uint64(passages[position] - low)] += weight * impacts[position]
        position += np.uint64(1)
    terms[term, _WINDOW_START], terms[term, _CURSOR] = first, position


@compiled
def _look_up(
    terms: Ints,
    term: int,
    low: int,
    impacts: Postings,
    bitmaps: Bitmaps,
    sums: Ints,
    candidates: Postings,
    count: int,
) -> None:
    """Adds a common lazy term to the candidates alone."""
    start, weight, row = terms[term, _START], terms[term, _WEIGHT], terms[term, _BITMAP]
    for candidate in range(np.uint64(count)):
        slot = candidates[candidate]
        place = place_of(bitmaps, row, low + slot)
        if place >= 0:
            sums[slot] += weight * impacts[np.uint64(start + place)]
    terms[term, _WINDOW_START] = terms[term, _CURSOR]


@compiled
def _seek(passages: Postings | Ints, first: int, end: int, wanted: int) -> int:
    """The first position up to `end` whose passage is not below `wanted`, without branches."""
    size = end - first
    while size > 1:
        half = size >> 1
        first += half * (passages[np.uint64(first + half - 1)] < wanted)
        size -= half
    return first + int(size == 1 and passages[np.uint64(first)] < wanted)


@compiled
def _keep_in_reach(sums: Ints, needed: int, candidates: Postings, count: int) -> int:
    kept = 0
    for candidate in range(np.uint64(count)):
        slot = candidates[candidate]
        candidates[np.uint64(kept)] = slot
        kept += sums[slot] >= needed
    return kept


@compiled
def _clear(
    terms: Ints, first_term: int, low: int, width: int, passages: Postings, sums: Ints
) -> None:
    """Zeroes the sums that these terms have added to, or the whole window if that is faster."""
    added = 0
    for term in range(first_term, len(terms)):
        added += terms[term, _CURSOR] - terms[term, _WINDOW_START]
    if added * _SCATTER_COST > width:
        for slot in range(np.uint64(width)):
            sums[slot] = 0
        return
    for term in range(first_term, len(terms)):
        for at in range(np.uint64(terms[term, _WINDOW_START]), np.uint64(terms[term, _CURSOR])):
            sums[np.uint64(passages[at] - low)] = 0


@compiled
def _is_worse(score: int, passage: int, other_score: int, other_passage: int) -> bool:
    return score < other_score or (score == other_score and passage > other_passage)


@compiled
def _replace_top(heap: Ints, size: int, score: int, passage: int) -> None:
    node = 0
    while 2 * node + 1 < size:
        child, right = 2 * node + 1, 2 * node + 2
        if right < size and _is_worse(
            heap[right, 0], heap[right, 1], heap[child, 0], heap[child, 1]
        ):
            child = right
        if not _is_worse(heap[child, 0], heap[child, 1], score, passage):
            break
        heap[node, 0], heap[node, 1] = heap[child, 0], heap[child, 1]
        node = child
    heap[node, 0], heap[node, 1] = score, passage


@compiled
def _sort_heap(heap: Ints) -> None:
    for last in range(len(heap) - 1, 0, -1):
        worst_score, worst_passage = heap[0, 0], heap[0, 1]
        _replace_top(heap, last, heap[last, 0], heap[last, 1])
        heap[last, 0], heap[last, 1] = worst_score, worst_passage
