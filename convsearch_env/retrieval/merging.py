"""Merges runs on disk into the index's postings, one range of terms at a time."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from convsearch_env.compiling import compiled
from convsearch_env.retrieval.analysis import BM25Settings
from convsearch_env.retrieval.arrays import growing
from convsearch_env.retrieval.bitmaps import COMMON_ONE_IN, Bitmaps, fill_row, row_length
from convsearch_env.retrieval.postings import IMPACT_SCALE, STORED_RANKS
from convsearch_env.retrieval.runs import Run, growing_vocabulary
from convsearch_env.retrieval.store import mapped_array

PART_POSTINGS = 4_000_000
_SAMPLES_PER_PART = 256
_DEEPEST_RANK = STORED_RANKS[-1]
_RUN_FILES = ("terms", "term_starts", "starts", "postings", "lengths")

Ints = NDArray[np.int64]
Counts = NDArray[np.uint32]
type TermRange = tuple[bytes, bytes]


class Part(NamedTuple):
    """The index's contents for a range of terms."""

    terms: pa.LargeBinaryArray
    frequencies: Ints
    passages: Counts
    impacts: Counts
    ranked_impacts: Counts
    common_terms: Ints
    bitmaps: Bitmaps


class SavedRuns:
    """Saves the runs end to end in `folder`. An *entry* is one term of one run."""

    def __init__(self, runs: Iterable[Run], folder: Path, settings: BM25Settings) -> None:
        paths, firsts = [folder / f"{name}.npy" for name in _RUN_FILES], [0]
        with (
            growing_vocabulary(*paths[:3]) as add_terms,
            growing(paths[3], np.uint32, 2) as postings,
            growing(paths[4], np.uint32) as lengths,
        ):
            for run in runs:
                add_terms(run.terms, run.frequencies)
                postings.extend(run.postings)
                lengths.extend(run.lengths)
                firsts.append(firsts[-1] + len(run.terms))
        text, offsets, self._starts, self._postings, self._lengths = map(mapped_array, paths)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
        self._terms = pa.Array.from_buffers(pa.large_binary(), firsts[-1], buffers)
        self._runs, self._settings = list(pairwise(firsts)), settings
        self._mean_length = float(self._lengths.mean())
        self.passage_count = len(self._lengths)

    def ranges(self) -> list[TermRange]:
        """Of about PART_POSTINGS each, unless one term has more. No UTF-8 reaches the last."""
        step = max(1, PART_POSTINGS // _SAMPLES_PER_PART)
        sampled = np.searchsorted(self._starts, np.arange(0, len(self._postings), step), "right")
        bounds = self._terms.take(sampled - 1).sort()[_SAMPLES_PER_PART::_SAMPLES_PER_PART]
        return list(pairwise([b"", *dict.fromkeys(bounds.to_pylist()), b"\xff"]))

    def merged(self, terms: TermRange) -> Part:
        spans = ([self._first_from(term, *run) for term in terms] for run in self._runs)
        entries = np.concatenate([np.arange(*span) for span in spans])
        names = self._terms.take(entries)
        # The sort is stable, so a term's runs stay in corpus order.
        order = pc.sort_indices(names)
        distinct = pc.run_end_encode(names.take(order), run_end_type=pa.int64())
        entries, ends = entries[order.to_numpy()], np.append(0, distinct.run_ends.to_numpy())
        firsts, lasts = self._starts[entries], self._starts[entries + 1]
        bounds = np.append(0, np.cumsum(lasts - firsts))[ends]
        frequencies = np.diff(bounds)
        idf = np.log1p((self.passage_count - frequencies + 0.5) / (frequencies + 0.5))
        k1, b = float(self._settings.k1), float(self._settings.b)
        passages, impacts = _scored(
            firsts,
            lasts,
            np.repeat(idf, np.diff(ends)),
            self._postings,
            self._lengths,
            self._mean_length,
            k1,
            b,
        )
        common = np.flatnonzero(frequencies * COMMON_ONE_IN >= self.passage_count)
        bitmaps = np.zeros((len(common), row_length(self.passage_count)), np.uint64)
        for row, term in zip(bitmaps, common, strict=True):
            fill_row(row, passages[bounds[term] : bounds[term + 1]])
        ranked = _ranked(bounds, impacts)
        return Part(distinct.values, frequencies, passages, impacts, ranked, common, bitmaps)

    def _first_from(self, term: bytes, first: int, end: int) -> int:
        return bisect_left(self._terms, term, first, end, key=pa.LargeBinaryScalar.as_py)


@compiled
def _scored(
    firsts: Ints,
    lasts: Ints,
    idf: NDArray[np.float64],
    postings: Counts,
    lengths: Counts,
    mean_length: float,
    k1: float,
    b: float,
) -> tuple[Counts, Counts]:
    """The passages and impacts of these spans of postings, end to end."""
    passages = np.empty((lasts - firsts).sum(), np.uint32)
    impacts, slot = np.empty_like(passages), 0
    for span in range(len(firsts)):
        for row in range(firsts[span], lasts[span]):
            passage, count = postings[row, 0], postings[row, 1]
            norm = k1 * (1 - b + b * lengths[passage] / mean_length)
            passages[slot] = passage
            impacts[slot] = max(1, round(idf[span] * count / (count + norm) * IMPACT_SCALE))
            slot += 1
    return passages, impacts


@compiled
def _ranked(starts: Ints, impacts: Counts) -> Counts:
    """Each term's impact at each of STORED_RANKS, or 0 where it has fewer passages."""
    ranked = np.zeros((len(starts) - 1, len(STORED_RANKS)), np.uint32)
    best = np.empty(2 * _DEEPEST_RANK, np.uint32)
    for term in range(len(ranked)):
        count = floor = 0
        for impact in impacts[starts[term] : starts[term + 1]]:
            if impact > floor:
                best[count] = impact
                count += 1
                if count == len(best):
                    best.sort()
                    for place in range(_DEEPEST_RANK):
                        best[place] = best[_DEEPEST_RANK + place]
                    count, floor = _DEEPEST_RANK, best[0]
        if count > 1:
            best[:count].sort()
        for column, rank in enumerate(STORED_RANKS):
            if rank <= count:
                ranked[term, column] = best[count - rank]
    return ranked
