"""Dense retrieval: an encoder and a FAISS index, in a folder that holds the passages too."""

import importlib
import logging
import shutil
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from convsearch_env.data.files import checksum_of, existing_file
from convsearch_env.data.passages import PassageSource, locate_source, read_passages
from convsearch_env.errors import OptionError
from convsearch_env.extras import needs_extra
from convsearch_env.hub import located
from convsearch_env.progress import counted
from convsearch_env.records import Hit, Passage
from convsearch_env.retrieval.base import check_search_arguments
from convsearch_env.retrieval.encoder import DEFAULT_ENCODER, Encoder, EncoderSettings, is_same
from convsearch_env.retrieval.store import PASSAGES_FILE, PassageStore, StoredIndex
from convsearch_env.retrieval.writing import VECTORS_FILE, building, write_header, write_store

type EncoderSource = Encoder | str | PathLike[str]

_logger = logging.getLogger(__name__)


class DenseSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    encoder: EncoderSettings
    fingerprint: list[float]
    # Whether the encoder was told that a text is a query or a passage. Release 0.1.0 did not.
    uses_tasks: bool = False


class Dense(StoredIndex[DenseSettings]):
    """Make one with `build`, `from_faiss` or `load`. It needs the extra `dense`."""

    kind = "dense"

    def __init__(self, folder: str | PathLike[str], encoder: EncoderSettings | None = None) -> None:
        _require_faiss()
        from convsearch_env.retrieval import vectors

        super().__init__(folder, DenseSettings)
        self.encoder = Encoder.of(encoder or self.settings.encoder)
        # Now, so that a later rebuild cannot pair other vectors with these passages.
        self._vectors = vectors.read_vectors(self.folder / VECTORS_FILE)
        self._encoder_fits = False

    @classmethod
    def load(cls, folder: str | PathLike[str], encoder: EncoderSource | None = None) -> Dense:
        """Opens an index with its own encoder, or with `encoder` if that is the same model."""
        index = cls(folder)
        if encoder is not None:
            if not isinstance(encoder, Encoder):
                encoder = Encoder.of(replace(index.settings.encoder, model=located(encoder)))
            index.encoder = encoder
            index._check_encoder()
        return index

    @classmethod
    def build(
        cls,
        passages: PassageSource,
        folder: str | PathLike[str],
        *,
        encoder: EncoderSource = DEFAULT_ENCODER,
        compressed: bool = False,
        overwrite: bool = False,
    ) -> Dense:
        """Encodes `passages` into `folder`. The same call goes on after an interruption.

        Args:
            encoder: An `Encoder`, or a model's name or folder.
            compressed: Whether to trade exactness for an eighth of the size, and speed.
        """
        chosen, folder = _as_encoder(encoder), Path(folder).expanduser().resolve()
        build_dense(read_passages(passages), folder, chosen, compressed, overwrite)
        return cls.load(folder, chosen)

    @classmethod
    def from_faiss(
        cls,
        file: str | PathLike[str],
        passages: PassageSource,
        folder: str | PathLike[str],
        *,
        encoder: EncoderSource = DEFAULT_ENCODER,
        overwrite: bool = False,
    ) -> Dense:
        """Takes over a FAISS index of `passages`, such as Search-R1's. It may have its own ids."""
        _require_faiss()
        from convsearch_env.retrieval import vectors

        chosen, folder = _as_encoder(encoder), Path(folder).expanduser().resolve()
        source, settings = existing_file(file, "the FAISS index"), _settings_of(chosen)
        index = vectors.read_vectors(source)
        with building(folder, overwrite) as new:
            # A repeated passage has a row of its own, so none may be dropped.
            rows = (passage for _, passage in locate_source(passages, "passages"))
            write_store(counted(rows, "Reading"), new)
            row_mapping = vectors.check_fit(index, PassageStore(new), chosen)
            if row_mapping is None:
                shutil.copyfile(source, new / VECTORS_FILE)
            else:
                vectors.copy_with_ids(source, new / VECTORS_FILE, row_mapping)
            write_header(new, cls.kind, settings, index.ntotal)
        return cls.load(folder, chosen)

    def _check_encoder(self) -> None:
        if self._encoder_fits:
            return
        built, encoder = self.settings, self.encoder
        given = DenseSettings(encoder.settings, encoder.compute_fingerprint(built.uses_tasks))
        if not is_same(built.fingerprint, given.fingerprint):
            raise OptionError(
                f"The index in {self.folder} was built with {_described(built)}, and "
                f"{_described(given)} gives other vectors. Use the first, or build it again."
            )
        if not built.uses_tasks and not is_same(built.fingerprint, encoder.fingerprint):
            _logger.warning(
                "The index in %s predates query and passage routes. Rebuild it to use those of %s.",
                self.folder,
                encoder.asked.model,
            )
        self._encoder_fits = True

    def search(self, queries: Sequence[str], k: int = 3) -> list[list[Hit]]:
        """The `k` nearest passages per query, best first. A blank query finds nothing."""
        from convsearch_env.retrieval import vectors

        k = min(check_search_arguments(queries, k), len(self))
        self._check_encoder()
        asked = [query for query in dict.fromkeys(queries) if query.strip()]
        found = []
        if asked:
            query_vectors = self.encoder.queries(asked, self.settings.uses_tasks)
            found = vectors.nearest(self._vectors, query_vectors, k)
        best, fields = dict(zip(asked, found, strict=True)), self._store.fields
        return [
            [Hit(*fields(row), score) for score, row in best.get(query, ())] for query in queries
        ]

    def __reduce__(self) -> tuple[type[Dense], tuple[Any, ...]]:
        return type(self), (self.folder, self.encoder.asked)


def build_dense(
    passages: Iterable[Passage],
    folder: Path,
    encoder: Encoder,
    compressed: bool = False,
    overwrite: bool = False,
) -> None:
    _require_faiss()
    from convsearch_env.retrieval import vectors

    with building(folder, overwrite) as new:
        settings = _settings_of(encoder)
        write_store(counted(passages, "Reading"), new)
        digest = checksum_of(new / PASSAGES_FILE)
        index = vectors.indexed(vectors.encoded(new, digest, encoder), compressed)
        vectors.write_vectors(index, new / VECTORS_FILE)
        write_header(new, Dense.kind, settings, index.ntotal, {PASSAGES_FILE: digest})


def _require_faiss() -> None:
    with needs_extra("dense"):
        importlib.import_module("faiss")


def _as_encoder(source: EncoderSource) -> Encoder:
    return source if isinstance(source, Encoder) else Encoder(source)


def _settings_of(encoder: Encoder) -> DenseSettings:
    encoder.check_similarity()
    return DenseSettings(encoder.settings, encoder.fingerprint, uses_tasks=True)


def _described(settings: DenseSettings) -> str:
    encoder = settings.encoder
    return (
        f"{encoder.model} ({len(settings.fingerprint)} dimensions, {encoder.pooling} pooling, "
        f"query prefix {encoder.query_prefix!r})"
    )
