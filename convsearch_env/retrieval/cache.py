"""The cache of indexes, keyed by content and settings. A process opens each index once."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path

import msgspec

from convsearch_env.data.files import content_digest, file_version
from convsearch_env.errors import ConvSearchError, DataError, MissingDataError, OptionError
from convsearch_env.folders import cache_dir, locked
from convsearch_env.records import Passage
from convsearch_env.retrieval.analysis import BM25Settings
from convsearch_env.retrieval.bm25 import BM25
from convsearch_env.retrieval.dense import Dense, EncoderSource, build_dense
from convsearch_env.retrieval.encoder import Encoder, is_same
from convsearch_env.retrieval.reference import RankBM25
from convsearch_env.retrieval.store import FORMAT_VERSION, HEADER_FILE, read_header
from convsearch_env.retrieval.writing import clear_stopped_builds

_KEPT_INDEXES = 32
_logger = logging.getLogger(__name__)


def cached_index(
    contents: Sequence[str], passages: Iterable[Passage], settings: BM25Settings
) -> BM25:
    """The index of distinct `passages`, which `contents` identify. Only a build reads them."""

    def build(folder: Path) -> None:
        from convsearch_env.retrieval.build import build_index

        build_index(passages, folder, settings)

    index = _cached([settings, contents], build)
    assert isinstance(index, BM25)
    return index


def cached_dense(source: BM25, encoder: Encoder) -> Dense:
    """A dense index of the same passages."""
    weights = sorted(Path(encoder.asked.model).rglob("*.safetensors"))
    identity: list[object] = [encoder.asked, source.corpus_digest, *map(content_digest, weights)]

    def open_dense(key: list[object]) -> Dense:
        index = _cached(key, lambda directory: build_dense(source.passages(), directory, encoder))
        assert isinstance(index, Dense)
        return index

    index = open_dense(identity)
    # An entry of release 0.1.0 is stale only if the encoder has a separate route for queries.
    if index.settings.uses_tasks or is_same(index.settings.fingerprint, encoder.fingerprint):
        return index
    return open_dense([*identity, "routes"])


def _cached(identity: list[object], build: Callable[[Path], None]) -> BM25 | Dense:
    key = hashlib.sha256(msgspec.json.encode([FORMAT_VERSION, *identity]))
    folder = cache_dir() / "indexes" / key.hexdigest()[:32]
    if (index := _open_if_whole(folder)) is not None:
        return index
    try:
        # Under another name, since the build takes the folder's own lock.
        with locked(folder.with_suffix(".entry")):
            # Another process may have built it while this one waited.
            return _open_if_whole(folder) or _build(folder, build)
    except ConvSearchError:
        raise
    except OSError as error:
        raise OptionError(
            f"Cannot write an index to {folder.parent} ({error.strerror or error}). "
            "Point $CONVSEARCH_CACHE at a folder that is writable and has room."
        ) from error


def _open_if_whole(folder: Path) -> BM25 | Dense | None:
    try:
        return shared_index(folder)
    except DataError, MissingDataError:
        return None


def _build(folder: Path, build: Callable[[Path], None]) -> BM25 | Dense:
    _logger.info("Indexing the corpus into %s, once.", folder)
    # Under the lock, this can only be a damaged index.
    shutil.rmtree(folder, ignore_errors=True)
    clear_stopped_builds(folder.parent)
    build(folder)
    index = shared_index(folder)
    index.search([""])  # compiles the search too, so that no later process has to
    return index


def shared_index(folder: Path, encoder: str | None = None) -> BM25 | Dense:
    header = folder / HEADER_FILE
    return _open(folder, encoder, file_version(header) if header.is_file() else None)


@lru_cache(maxsize=_KEPT_INDEXES)
def _open(folder: Path, encoder: str | None, _version: object) -> BM25 | Dense:
    return open_index(folder, encoder)


def open_index(folder: str | PathLike[str], encoder: EncoderSource | None = None) -> BM25 | Dense:
    """The index in `folder`, of either kind. `encoder` is for a dense one whose model has moved."""
    kind = read_header(Path(folder).expanduser().resolve()).kind
    return Dense.load(folder, encoder) if kind == Dense.kind else BM25(folder)


shared_reference = lru_cache(maxsize=_KEPT_INDEXES)(RankBM25)
