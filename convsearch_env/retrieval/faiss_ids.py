"""The ids that a FAISS index stores with its vectors, and their rows in a corpus."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

type Ids = NDArray[np.int64]


def read_ids(index: Any) -> Ids:
    """Each vector's id in storage order. An index without ids numbers its vectors from 0."""
    views = _get_id_views(index)
    return np.concatenate(views) if views else np.arange(index.ntotal)


def replace_ids(index: Any, ids: Ids) -> None:
    """`ids` are in the order of `read_ids`. The index must not be memory-mapped."""
    offset = 0
    for view in _get_id_views(index):
        view[:] = ids[offset : offset + len(view)]
        offset += len(view)


def generate_row_mappings(index: Any, ids: Ids, passage_ids: Iterable[str]) -> Iterator[Ids]:
    """The corpus row of each of `ids`, if they are passage ids, rows, or in insertion order."""
    rows, order = np.arange(len(ids)), np.argsort(ids)
    if _get_id_views(index):
        with suppress(ValueError, OverflowError):
            numeric_ids = np.fromiter(map(int, passage_ids), np.int64)
            if np.array_equal(np.sort(numeric_ids), ids[order]):
                mapping = np.empty_like(ids)
                mapping[order] = np.argsort(numeric_ids)
                yield mapping
    if np.array_equal(ids[order], rows):
        yield ids
    if hasattr(_unwrap_transforms(index), "id_map"):
        yield rows


def _unwrap_transforms(index: Any) -> Any:
    while isinstance(index, faiss.IndexPreTransform):
        index = faiss.downcast_index(index.index)
    return index


def _get_id_views(index: Any) -> list[Ids]:
    index = _unwrap_transforms(index)
    if hasattr(index, "id_map"):
        return [faiss.rev_swig_ptr(index.id_map.data(), index.id_map.size())]
    if not isinstance(index, faiss.IndexIVF):
        return []
    lists = index.invlists
    sizes = map(lists.list_size, range(index.nlist))
    return [faiss.rev_swig_ptr(lists.get_ids(i), size) for i, size in enumerate(sizes) if size]
