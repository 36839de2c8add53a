"""The files that a model's weights come from: its own, or an adapter's and its base model's."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from peft import PeftConfig
from transformers.utils.hub import cached_file, extract_commit_hash

from convsearch_agents.training.runs import RUN_FILE, RunFolder
from convsearch_env import DataError, MissingDataError, OptionError
from convsearch_env.data.files import content_digest, read_json
from convsearch_env.folders import is_offline
from convsearch_env.hub import loading, located

ADAPTER_WEIGHTS = "adapter_model.safetensors"
_ADAPTER_CONFIG = "adapter_config.json"
_MODEL_CONFIG = "config.json"
_SHARD_INDEX = "model.safetensors.index.json"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


class Revisions(Struct, frozen=True):
    """Hub commits, stored under these names in `run.json`. None is the default revision."""

    model_revision: str | None = None
    base_model_revision: str | None = None


UNPINNED = Revisions()


class ModelSource(Struct, frozen=True):
    """The full model to load, and the adapter to put on it, if any."""

    base_name: str
    base_revision: str | None
    adapter_directory: Path | None = None


class _ShardIndex(Struct):
    weight_map: dict[str, str]


def file_of(name: str, file_name: str, revision: str | None = None) -> Path | None:
    """A file of a folder or of a model on the Hub, if it can be had."""
    try:
        found = cached_file(name, file_name, revision=revision, local_files_only=is_offline())
    except OSError, ValueError:
        return None
    return Path(found) if found else None


def resolve_source(name: str, revisions: Revisions = UNPINNED) -> ModelSource:
    """Refuses an adapter that cannot run here, and a run whose base model has changed."""
    revision = revisions.model_revision
    if file_of(name, _ADAPTER_CONFIG, revision) is None:
        return ModelSource(name, _resolve_commit(name, _MODEL_CONFIG, revision))
    # Given a name in place of a directory, peft would go online or unpickle.
    if (weights_path := file_of(name, ADAPTER_WEIGHTS, revision)) is None:
        raise MissingDataError(
            f"The adapter {name} has no {ADAPTER_WEIGHTS}, and pickles are never read. "
            "Save it as safetensors, or train on with --resume if it is an unfinished run."
        )
    adapter_directory = weights_path.parent
    with loading("adapter", name):
        config = PeftConfig.from_pretrained(str(adapter_directory))
    _check_adapter_type(name, config)
    base_name = _locate_base_model(adapter_directory, config.base_model_name_or_path)
    base_revision = revisions.base_model_revision or config.revision
    commit = _resolve_commit(base_name, _MODEL_CONFIG, base_revision)
    return ModelSource(base_name, commit, adapter_directory)


def resolve_revisions(name: str, stored_config: Mapping[str, Any]) -> Revisions:
    """The commits that a resumed run's `stored_config` names, or else the current ones."""
    stored = UNPINNED
    if stored_config.get("model") == name:
        stored = Revisions(*map(stored_config.get, Revisions.__struct_fields__))
    source = resolve_source(name, stored)
    if source.adapter_directory is None:
        return Revisions(source.base_revision)
    commit = _resolve_commit(name, _ADAPTER_CONFIG, stored.model_revision)
    return Revisions(commit, source.base_revision)


def _resolve_commit(name: str, file_name: str, revision: str | None) -> str | None:
    if Path(name).is_dir():
        return None
    path = file_of(name, file_name, revision)
    return (extract_commit_hash(str(path), None) if path else None) or revision


def _check_adapter_type(name: str, config: PeftConfig) -> None:
    if config.is_prompt_learning or config.is_adaption_prompt:
        raise OptionError(f"{name} adds tokens of its own, which cannot run here. Use LoRA.")
    if getattr(config, "alora_invocation_tokens", None) or config.peft_type == "XLORA":
        raise OptionError(
            f"Unsupported adapter {name}: aLoRA and X-LoRA read the whole input row, which "
            "prefix-tree attention shares among sequences. Use the endpoint agent."
        )


def _locate_base_model(adapter_directory: Path, configured_name: str | None) -> str:
    hint = f"name a copy as base_model_name_or_path in {adapter_directory / _ADAPTER_CONFIG}."
    if not configured_name:
        raise DataError(f"The adapter names no base model. To load it, {hint}")
    try:
        base_name = located(configured_name)
    except MissingDataError:
        raise MissingDataError(
            f"The adapter's base model {configured_name} is gone. Put it back, or {hint}"
        ) from None
    if Path(base_name, _ADAPTER_CONFIG).exists():
        raise DataError(
            f"The adapter's base model {base_name} is an adapter too. Merge that one, and {hint}"
        )
    if (adapter_directory / RUN_FILE).exists() and Path(base_name).is_dir():
        stored_config = RunFolder(adapter_directory).settings().config
        if changed_key := _find_changed_digest(base_name, stored_config):
            raise DataError(
                f"The adapter's base model {base_name} has changed since training "
                f"({changed_key.removesuffix('_digest')}). Restore it, or {hint}"
            )
    return base_name


def _find_changed_digest(base_name: str, stored_config: Mapping[str, Any]) -> str | None:
    expected = {
        key: digest
        for key, digest in stored_config.items()
        if key.endswith(".safetensors_digest") and not key.startswith(ADAPTER_WEIGHTS)
    }
    # A run on a Hub model has no digests, and one of release 0.1.0 has only those of the weights.
    actual = _compute_weight_digests(base_name) if expected else {}
    for key, digest in _compute_structure_digests(base_name).items():
        if key in stored_config:
            expected[key], actual[key] = stored_config[key], digest
    return min((key for key, _ in expected.items() ^ actual.items()), default=None)


def weight_digests(name: str, revisions: Revisions = UNPINNED) -> dict[str, str]:
    """For a run's settings, to notice later that the weights it started from have changed."""
    base_name = resolve_source(name, revisions).base_name
    return _compute_weight_digests(name) | _compute_weight_digests(base_name)


def compute_config_digests(name: str, revisions: Revisions = UNPINNED) -> dict[str, str]:
    """Digests of the other local files that decide the model's outputs."""
    base_name = resolve_source(name, revisions).base_name
    has_tokenizer = Path(name, "tokenizer_config.json").exists()
    digests = _compute_structure_digests(base_name)
    if (directory := Path(name if has_tokenizer else base_name)).is_dir():
        digests["tokenizer_digest"] = _combine_digests(directory, _TOKENIZER_FILES)
    return digests


def _compute_weight_digests(name: str) -> dict[str, str]:
    paths = sorted(Path(name).glob("*model*.safetensors"))
    return {f"{path.name}_digest": content_digest(path)[:16] for path in paths}


def _compute_structure_digests(name: str) -> dict[str, str]:
    if not (directory := Path(name)).is_dir():
        return {}
    index_path = directory / _SHARD_INDEX
    shards = read_json(index_path, _ShardIndex).weight_map.values() if index_path.exists() else ()
    return {
        f"{_MODEL_CONFIG}_digest": _combine_digests(directory, [_MODEL_CONFIG]),
        "shards_digest": _combine_digests(directory, sorted(set(shards))),
    }


def _combine_digests(directory: Path, file_names: Iterable[str]) -> str:
    paths = [directory / file_name for file_name in file_names]
    digests = [content_digest(path) if path.is_file() else "" for path in paths]
    return hashlib.sha256(",".join(digests).encode()).hexdigest()[:16]
