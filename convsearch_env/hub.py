"""Names of pretrained models, and the errors of loading one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from convsearch_env.errors import ConvSearchError, DataError, MissingDataError, OptionError

# Attention masks that old checkpoints stored, BERT's pooler, which task heads omit, and the
# second copy of DeBERTa-v3's embeddings.
_UNUSED_KEY = re.compile(r"(attn|attention)\.(masked_)?bias$|(^|\.)pooler\.|\._weight$")


def located(name: str | PathLike[str]) -> str:
    """A folder's absolute path, or a name on the Hub.

    A missing folder would be taken for such a name, with a message to match.
    """
    path = Path(str(name)).expanduser()
    if path.is_dir():
        return str(path.resolve())
    if path.is_absolute() or str(name).startswith("."):
        raise MissingDataError(
            f"There is no folder {path}. Give a model's folder, "
            "or its name on the Hugging Face Hub."
        )
    return str(name)


@contextmanager
def loading(what: str, name: str) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except ConvSearchError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        # By name, since this package does not import torch.
        if type(error).__name__ == "OutOfMemoryError":
            raise
        cause = str(error).strip().partition("\n")[0]
        suspects = "the name, the connection and $CONVSEARCH_OFFLINE"
        remedy = f"Check {'the files in that folder' if Path(name).is_dir() else suspects}."
        raise OptionError(f"Cannot load the {what} {name!r}. {cause} {remedy}") from None


def check_loaded_weights(name: str, model: Any, loading_info: Mapping[str, Any]) -> None:
    """Refuses weights that transformers has initialized at random or dropped.

    Args:
        loading_info: From `from_pretrained(output_loading_info=True)`. The head of another task
            may be dropped, since it does not affect this model's outputs.
    """
    child_names = {
        child for part in (model, model.base_model) for child, _ in part.named_children()
    }
    prefix = f"{model.base_model_prefix}."
    keys_by_problem = {
        "is missing": loading_info.get("missing_keys", ()),
        "has another shape": [key for key, *_ in loading_info.get("mismatched_keys", ())],
        "would be dropped": [
            key
            for key in loading_info.get("unexpected_keys", ())
            if key.removeprefix(prefix).partition(".")[0] in child_names
            and not _UNUSED_KEY.search(key)
        ],
    }
    for problem, keys in keys_by_problem.items():
        if keys:
            raise DataError(
                f"The weights of {name} do not fit its config.json as a {type(model).__name__}: "
                f"{min(keys)} {problem}. Give a complete model, saved without torch.compile or "
                "another wrapper."
            )


def find_random_parameters(model: Any) -> list[str]:
    """The parameters that `from_pretrained` has read from no file, neither model nor adapter."""
    return [
        name
        for name, parameter in model.named_parameters()
        if not getattr(parameter, "_is_hf_initialized", False)
    ]


def check_vocabulary(name: str, tokenizer: Any) -> None:
    """Without tokenizer files, transformers builds a tokenizer of only special tokens."""
    if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:
        raise DataError(f"{name} has no tokenizer vocabulary. Save the tokenizer with the model.")


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """transformers draws one for each load and save, through our own."""
    from transformers.utils import logging as transformers_logging

    was_on = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_on:
            transformers_logging.enable_progress_bar()
