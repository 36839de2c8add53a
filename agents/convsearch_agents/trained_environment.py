"""Recovers the corpus and retriever of a training run from its stored settings."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from convsearch_agents.loading import find_source_runs
from convsearch_env import OptionError
from convsearch_env.data import sample
from convsearch_env.options import CORPORA, RETRIEVERS
from convsearch_env.registration import env_ids
from convsearch_env.urls import has_redacted_segment


def find_trained_environment(description: str) -> tuple[str, dict[str, Any]] | None:
    """The id and the corpus arguments of the first environment that this agent trained on.

    Returns None if the agent comes from no training run. `dataset` is included only if the corpus
    is built from it.
    """
    runs = find_source_runs(description)
    if not runs or not (environments := runs[0].read_environments()):
        return None
    try:
        return _restore_environment(environments[0])
    except KeyError as error:
        reason = f"its run.json lacks the setting {error}"
    except _UnrestorableError as error:
        reason = str(error)
    raise OptionError(
        f"Cannot reopen the corpus that {runs[0].path} trained on: {reason}. "
        "Pass --corpus PATH, --env retriever=INDEX_DIR_OR_URL or an ENV_ID."
    )


class _UnrestorableError(Exception):
    """A stored setting names a Python object, or a path that no longer exists."""


def _restore_environment(stored: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    env_id = stored["env_id"]
    if env_id not in env_ids():  # registered by the training program only
        env_id = f"ConvSearch-{stored['benchmark']}-v0"
    arguments = {"retriever": _restore_retriever(stored["retriever"]), "encoder": stored["encoder"]}
    if arguments["retriever"] in RETRIEVERS:
        arguments["corpus"] = _restore_path("corpus", stored["corpus"], CORPORA)
        arguments["distractors"] = _restore_path(
            "distractors", stored["distractors"], [sample.NAME]
        )
    if stored["benchmark"] != "Custom" or arguments.get("corpus") in CORPORA:
        arguments["dataset"] = _restore_path("dataset", stored["dataset"])
        arguments |= {"split": stored["split"], "domain": stored["domain"]}
    return env_id, {name: value for name, value in arguments.items() if value is not None}


def _restore_retriever(stored: str) -> str | None:
    """An index is stored as "PATH DIGEST", or as an object "CLASS PATH DIGEST" or "Remote URL"."""
    class_name, _, identity = stored.partition(" ")
    if stored in RETRIEVERS:
        return stored
    if class_name == "Remote":
        if has_redacted_segment(identity):
            raise _UnrestorableError(f"the path of its server {identity} is stored as a hash")
        return identity
    index_identity = identity if class_name in ("BM25", "Dense") else stored
    if not Path(index_identity).is_absolute():
        raise _UnrestorableError(f"retriever was a Python object ({class_name})")
    return _restore_path("retriever", index_identity.rpartition(" ")[0])


def _restore_path(name: str, stored: str | None, choices: Collection[str] = ()) -> str | None:
    if stored is None or stored in choices:
        return stored
    if not Path(stored).is_absolute():
        raise _UnrestorableError(f"{name} was a Python object ({stored})")
    if not Path(stored).exists():
        raise _UnrestorableError(f"{name}={stored} no longer exists")
    return stored
