"""Digests of the model files that an agent loads, so that `bench --resume` detects changes."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from convsearch_env.data.files import content_digest

_ADAPTER_CONFIG = "adapter_config.json"
_MARKER_FILES = ("config.json", _ADAPTER_CONFIG, "run.json")
_FILE_PATTERNS = (
    *("*.safetensors", "*.safetensors.index.json", "pytorch_model*.bin", "*config.json"),
    *("tokenizer*", "vocab.*", "merges.txt", "*token*.json", "chat_template.*"),
)
_LAST_CHECKPOINT = "last.safetensors"
_HUB_OPTIONS = ("model", "rewriter_model", "generator_model")


def compute_model_digests(options: Mapping[str, Any]) -> dict[str, str]:
    """By name, for each option that is a model's directory or a cached model on the Hub."""
    digests = {}
    for key, value in options.items():
        is_hub_option = key in _HUB_OPTIONS and "base_url" not in options
        if directory := _find_model_directory(value, is_hub_option):
            digests[key] = _hash_model_files(directory, options.get("checkpoint") == "last")
            if base_directory := _find_base_directory(directory):
                digests[f"{key}.base"] = _hash_model_files(base_directory, False)
    return digests


def _find_model_directory(name: object, search_hub_cache: bool) -> Path | None:
    if not isinstance(name, str) or not name:
        return None
    with suppress(OSError, RuntimeError, ValueError):  # most values are no paths
        directory = Path(name).expanduser()
        if any((directory / file_name).is_file() for file_name in _MARKER_FILES):
            return directory
        if search_hub_cache:
            from huggingface_hub import try_to_load_from_cache

            for file_name in _MARKER_FILES:
                if isinstance(path := try_to_load_from_cache(name, file_name), str):
                    return Path(path).parent
    return None


def _find_base_directory(directory: Path) -> Path | None:
    # Loading the model reports a damaged file.
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = json.loads((directory / _ADAPTER_CONFIG).read_bytes())
        return _find_model_directory(config["base_model_name_or_path"], search_hub_cache=True)
    return None


def _hash_model_files(directory: Path, uses_last_checkpoint: bool) -> str:
    # A snapshot in the Hub cache is named by its commit, and gains files as they are first used.
    if directory.parent.name == "snapshots" and directory.parent.parent.name.startswith("models--"):
        return directory.name[:16]
    paths = {path for pattern in _FILE_PATTERNS for path in directory.glob(pattern)}
    digests = [
        (path.name, content_digest(path))
        for path in sorted(paths)
        if path.is_file() and (uses_last_checkpoint or path.name != _LAST_CHECKPOINT)
    ]
    return hashlib.sha256(ascii(digests).encode()).hexdigest()[:16]
