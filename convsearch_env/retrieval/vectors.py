"""Encodes a corpus so that the work can be resumed, and makes a FAISS index of the vectors."""

import hashlib
import math
import os
from itertools import batched
from pathlib import Path
from typing import Any

import faiss
import msgspec
import numpy as np

from convsearch_env.errors import DataError, OptionError
from convsearch_env.progress import counted
from convsearch_env.records import Passage
from convsearch_env.retrieval import faiss_ids
from convsearch_env.retrieval.encoder import Encoder, Vectors, is_same
from convsearch_env.retrieval.store import PassageStore
from convsearch_env.retrieval.writing import RESUMABLE

CHUNK_PASSAGES = 2048
_ADDED_AT_ONCE = 65_536
# FAISS asks for at least this many training vectors per list.
_VECTORS_PER_LIST = 40
_CHECKED_PASSAGES, _CHECKED_RANKS = 8, 100


def encoded(folder: Path, corpus_digest: str, encoder: Encoder) -> Vectors:
    """The vectors of the passages that are stored in `folder`, mapped from a file beside it."""
    store, job = PassageStore(folder), msgspec.json.encode([corpus_digest, encoder.settings])
    path = folder.with_name(hashlib.sha256(job).hexdigest()[:32] + RESUMABLE)
    shape = len(store), encoder.dimension
    with path.open("ab") as file:
        # The last chunk may not have reached the disk whole.
        chunks = max(0, file.tell() - 1) // (CHUNK_PASSAGES * shape[1] * 4)
        done = chunks * CHUNK_PASSAGES
        if done:
            # Other weights may have taken the model's name since.
            (first,) = encoder.passages([next(store.passages())])
            done *= is_same(first, np.fromfile(path, np.float32, shape[1]))
        file.truncate(done * shape[1] * 4)
        waiting = counted(store.passages(done), "Encoding", len(store), done)
        for chunk in batched(waiting, CHUNK_PASSAGES, strict=False):
            vectors = encoder.passages(chunk)
            if not np.isfinite(vectors).all():
                raise DataError(f"{encoder.asked.model} gives vectors that are not finite.")
            file.write(vectors.data)
            file.flush()
            os.fsync(file.fileno())
    return np.memmap(path, np.float32, "r", shape=shape)


def indexed(vectors: Vectors, compressed: bool) -> Any:
    """An exact index, or one of half a byte per dimension that searches only its nearest lists."""
    count, dimension = vectors.shape
    if compressed:
        lists = max(1, min(4 * math.isqrt(count), count // _VECTORS_PER_LIST))
        index = faiss.index_factory(dimension, f"IVF{lists},SQ4", faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid = 1  # or it warns about a tiny corpus
        index.train(vectors[:: max(1, count // (lists * _VECTORS_PER_LIST))])
        index.nprobe = min(lists, 4 * math.isqrt(lists) + 16)
    else:
        index = faiss.IndexFlatIP(dimension)
    for first in range(0, count, _ADDED_AT_ONCE):
        index.add(vectors[first : first + _ADDED_AT_ONCE])
    return index


def write_vectors(index: Any, path: Path) -> None:
    # Through Python's own file, so that a full disk is an OSError.
    with path.open("wb") as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))


def copy_with_ids(source: Path, target: Path, ids: faiss_ids.Ids) -> None:
    index = faiss.read_index(str(source))
    faiss_ids.replace_ids(index, ids)
    write_vectors(index, target)


def read_vectors(path: Path) -> Any:
    """Memory-mapped, so processes share it."""
    try:
        return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
    except RuntimeError as error:
        cause = str(error).rpartition(": ")[2]
        raise DataError(f"{path} is no whole FAISS index ({cause}). Get it again.") from None


def nearest(index: Any, queries: Vectors, k: int) -> list[list[tuple[float, int]]]:
    """Each query's scores and rows, best first. A distance counts as its negative."""
    values, rows = index.search(queries, k)
    scores = values if faiss.is_similarity_metric(index.metric_type) else -values
    return [
        # FAISS fills short lists with the row -1.
        sorted((pair for pair in zip(*found, strict=True) if pair[1] >= 0), key=_best_first)
        for found in zip(scores.tolist(), rows.tolist(), strict=True)
    ]


def _best_first(pair: tuple[float, int]) -> tuple[float, int]:
    return -pair[0], pair[1]


def check_fit(index: Any, store: PassageStore, encoder: Encoder) -> faiss_ids.Ids | None:
    """Refuses vectors that this encoder has not made of these passages.

    Returns the corpus row of each id in the index, or None if the ids are the rows already.
    """
    name = encoder.asked.model
    if index.ntotal != len(store):
        raise DataError(
            f"The FAISS index has {index.ntotal:,} vectors and the corpus {len(store):,} passages. "
            "Give the corpus file that it was built from."
        )
    if index.d != encoder.dimension:
        raise OptionError(
            f"The index has vectors of {index.d} dimensions, and {name} gives "
            f"{encoder.dimension}. Name the encoder that it was built with."
        )
    ids = faiss_ids.read_ids(index)
    order = np.argsort(ids)
    sorted_ids = ids[order]
    mappings = list(faiss_ids.generate_row_mappings(index, ids, (p.id for p in store.passages())))
    if not mappings or sorted_ids[0] < 0 or not np.diff(sorted_ids).all():
        raise DataError(
            f"The FAISS index has ids from {sorted_ids[0]} to {sorted_ids[-1]}, which are not the "
            "corpus's distinct passage ids or row numbers. Give the corpus it was built from."
        )
    rows = np.unique(np.linspace(0, len(store) - 1, _CHECKED_PASSAGES, dtype=int)).tolist()
    texts = [store.fields(row) for row in rows]
    depth = min(_CHECKED_RANKS, max(1, len(store) // _CHECKED_RANKS))
    passage_vectors = encoder.passages([Passage(*fields) for fields in texts])
    found = nearest(index, passage_vectors, depth)
    positions = [order[sorted_ids.searchsorted([id_ for _, id_ in pairs])] for pairs in found]

    def count_self_matches(mapping: faiss_ids.Ids) -> int:
        return sum(
            any(store.fields(row)[1:] == fields[1:] for row in mapping[neighbors].tolist())
            for fields, neighbors in zip(texts, positions, strict=True)
        )

    mapping = max(mappings, key=count_self_matches)
    if 2 * count_self_matches(mapping) <= len(rows):
        raise DataError(
            f"Passages that {name} encodes do not find themselves in this index. "
            "It was built with another encoder or pooling, or from passages in another order."
        )
    if index.metric_type == faiss.METRIC_L2:
        # Unlike an inner product, a distance ranks differently when the query is scaled.
        squared_distance = -np.median([pairs[0][0] for pairs in found if pairs])
        if squared_distance > np.median(np.square(passage_vectors).sum(1)):
            raise DataError(
                f"The L2 index has vectors of another norm than {name} gives. "
                "Build it from normalized vectors."
            )
    return None if np.array_equal(mapping, ids) else mapping
