"""Turns queries and passages into vectors, with a Hugging Face model."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from convsearch_env.errors import OptionError, not_one_of, require_integer
from convsearch_env.extras import needs_extra
from convsearch_env.folders import is_offline
from convsearch_env.hub import (
    check_loaded_weights,
    check_vocabulary,
    find_random_parameters,
    loading,
    located,
    no_progress_bars,
)
from convsearch_env.markup import encodable
from convsearch_env.records import Passage
from convsearch_env.retrieval.analysis import searchable_text

DEFAULT_ENCODER = "intfloat/e5-base-v2"
POOLINGS = ("mean", "cls", "lasttoken")
# These models need prefixes that their files do not state.
_PREFIXES = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": ("query: ", "passage: "),
    r"bge-(small|base|large)-en(-v1\.5)?": (
        "Represent this sentence for searching relevant passages: ",
        "",
    ),
}
_MOST_TOKENS = 512
# Far more than those tokens cover. A tokenizer takes hundreds of bytes for each character.
_MOST_CHARACTERS = 50_000

type Vectors = NDArray[np.float32]


def is_same(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether two vectors differ by no more than another device's rounding."""
    return np.shape(first) == np.shape(second) and bool(
        np.linalg.norm(np.subtract(first, second)) <= 0.01 * np.linalg.norm(np.asarray(first))
    )


class EncoderSettings(msgspec.Struct, frozen=True):
    """All that decides a text's vector. None stands for the model's own choice."""

    model: str
    pooling: str | None = None
    query_prefix: str | None = None
    passage_prefix: str | None = None
    max_tokens: int | None = None


class Encoder:
    """A model on the Hub or in a folder. Each process loads it on first use, on a GPU if it can."""

    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_ENCODER,
        *,
        pooling: str | None = None,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        max_tokens: int | None = None,
    ) -> None:
        if pooling is not None and pooling not in POOLINGS:
            raise not_one_of("pooling", pooling, POOLINGS)
        if max_tokens is not None:
            max_tokens = require_integer("max_tokens", max_tokens, 8)
        self.__setstate__(
            EncoderSettings(located(model), pooling, query_prefix, passage_prefix, max_tokens)
        )

    @classmethod
    def of(cls, settings: EncoderSettings) -> Self:
        """Looks for the model only when it is first used."""
        encoder = cls.__new__(cls)
        encoder.__setstate__(settings)
        return encoder

    def __getstate__(self) -> EncoderSettings:
        return self.asked

    def __setstate__(self, asked: EncoderSettings) -> None:
        self.asked = asked
        # A fast tokenizer must not be used by two threads at once.
        self._lock = threading.Lock()

    @cached_property
    def _model(self) -> Any:
        with needs_extra("dense"):
            from sentence_transformers import SentenceTransformer
            from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
        name = located(self.asked.model)
        with loading("encoder", name), no_progress_bars():
            model = SentenceTransformer(
                name,
                local_files_only=is_offline(),
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": "float32"},
            )
        # A Router has input modules, and may have poolers, for each of its routes.
        inputs = [route[0] for route in getattr(model[0], "sub_modules", {"": model}).values()]
        poolers = [module for module in model.modules() if isinstance(module, Pooling)]
        if not poolers or not all(isinstance(module, Transformer) for module in inputs):
            raise OptionError(f"{name} does not pool a transformer's tokens. Take another encoder.")
        for module in inputs:
            _check_transformer(name, module, is_top_level=module is model[0])
            limit = self.asked.max_tokens or _MOST_TOKENS
            module.max_seq_length = min(module.max_seq_length or _MOST_TOKENS, limit)
            for attribute in ("query_length", "document_length"):
                if length := getattr(module, attribute):
                    setattr(module, attribute, min(length, limit))
        # An index stores this text, which also stands for several modes or poolers.
        self._pooling = ", ".join(dict.fromkeys(str(pooler.pooling_mode) for pooler in poolers))
        if self.asked.pooling in POOLINGS:
            for pooler in poolers:
                self._pooling = pooler.pooling_mode = self.asked.pooling
        return model.half() if model.device.type == "cuda" else model

    @cached_property
    def settings(self) -> EncoderSettings:
        """What was asked for, with the model's own choices filled in."""
        model, asked = self._model, self.asked
        # The folder of a snapshot is named after its commit, and an ancestor after its model.
        name = "/".join(Path(asked.model).parts[-3:]).lower()
        stated = [model.prompts.get(key) for key in ("query", "document", "passage")]
        query, passage = next(
            (pair for known, pair in _PREFIXES.items() if re.search(f"{known}(/|$)", name)),
            (stated[0] or "", stated[1] or stated[2] or ""),
        )
        return EncoderSettings(
            asked.model,
            str(self._pooling),
            query if asked.query_prefix is None else asked.query_prefix,
            passage if asked.passage_prefix is None else asked.passage_prefix,
            model.max_seq_length,
        )

    @cached_property
    def fingerprint(self) -> list[float]:
        """A fixed query's vector, which tells one model from another whatever their names."""
        return self.compute_fingerprint()

    def compute_fingerprint(self, uses_tasks: bool = True) -> list[float]:
        return list(self.queries(["Who built it?"], uses_tasks)[0].tolist())

    def check_similarity(self) -> None:
        """Refuses a model that an inner-product index would rank differently."""
        function_name = self._model.similarity_fn_name
        is_normalized = type(self._model[-1]).__name__ == "Normalize"
        if function_name == "manhattan" or (function_name == "euclidean" and not is_normalized):
            raise OptionError(
                f"Unsupported similarity_fn_name {function_name!r} of {self.asked.model}: "
                "a dense index ranks by cosine or dot product."
            )

    @property
    def dimension(self) -> int:
        return len(self.fingerprint)

    def queries(self, queries: Sequence[str], uses_tasks: bool = True) -> Vectors:
        """A query that is too long keeps its end, where a conversation's question stands.

        Args:
            uses_tasks: False ignores the model's query route and `query_length`.
        """
        texts = [query[-_MOST_CHARACTERS:] for query in queries]
        return self._encode(texts, is_query=True, task="query" if uses_tasks else None)

    def passages(self, passages: Sequence[Passage]) -> Vectors:
        texts = [searchable_text(each)[:_MOST_CHARACTERS] for each in passages]
        return self._encode(texts, is_query=False, task="document")

    def _encode(self, texts: Sequence[str], is_query: bool, task: str | None) -> Vectors:
        with self._lock:
            model, settings = self._model, self.settings
            prefix = (settings.query_prefix if is_query else settings.passage_prefix) or ""
            texts = [encodable(text) for text in texts]
            vectors = model.encode(
                self._ends(texts, prefix, task) if is_query else texts,
                task=task,
                prompt=prefix,
                batch_size=256 if model.device.type == "cuda" else 16,
                normalize_embeddings=model.similarity_fn_name != "dot",
                show_progress_bar=False,
            )
        return np.ascontiguousarray(vectors, np.float32)

    def _ends(self, texts: list[str], prefix: str, task: str | None) -> list[str]:
        module = self._model[0]
        if hasattr(module, "sub_modules"):
            module = module.sub_modules[module._resolve_route(task, "text")][0]
        tokenizer, limit = module.tokenizer, (task and module.query_length) or module.max_seq_length
        room = max(1, limit - len(tokenizer(prefix)["input_ids"]))
        found = tokenizer(
            texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return [
            text[spans[-room][0] :] if len(spans) > room else text
            for text, spans in zip(texts, found["offset_mapping"], strict=True)
        ]


def _check_transformer(name: str, module: Any, is_top_level: bool) -> None:
    """sentence-transformers only logs the weights that it leaves random or drops."""
    from transformers.utils import logging as transformers_logging

    model, unexpected_keys = module.model, ()
    if is_top_level and not hasattr(model, "peft_config"):
        # Only a second load returns the keys. It maps the file, and has been logged already.
        verbosity = transformers_logging.get_verbosity()
        transformers_logging.set_verbosity_error()
        try:
            # A transformer in a subdirectory is not found under its name.
            with suppress(OSError), no_progress_bars():
                unexpected_keys = type(model).from_pretrained(
                    model.name_or_path,
                    config=model.config,
                    use_safetensors=True,
                    local_files_only=True,
                    output_loading_info=True,
                )[1]["unexpected_keys"]
        finally:
            transformers_logging.set_verbosity(verbosity)
    # BERT's pooler does not affect token embeddings, and many checkpoints omit it.
    unused = ("pooler.",) if module.module_output_name == "token_embeddings" else ()
    missing_keys = [key for key in find_random_parameters(model) if not key.startswith(unused)]
    loading_info = {"missing_keys": missing_keys, "unexpected_keys": unexpected_keys}
    check_loaded_weights(name, model, loading_info)
    check_vocabulary(name, module.tokenizer)
