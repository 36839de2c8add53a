"""An environment's arguments and data as plain values, to save and to compare."""

import hashlib
import os
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from convsearch_env.actions import ActionKind
from convsearch_env.data.selection import Selection, benchmark_named
from convsearch_env.driver import Driver
from convsearch_env.options import CORPORA, RETRIEVERS
from convsearch_env.registration import registered_arguments
from convsearch_env.retrieval.remote import Remote
from convsearch_env.retrieval.store import StoredIndex
from convsearch_env.rewards import Reward
from convsearch_env.urls import redact_urls

_URL_KEYS = ("retriever", "teacher")


def describe(driver: Driver) -> dict[str, Any]:
    """The arguments with the defaults that were chosen, and digests that notice other data.

    The corpus's is None for a retriever that shows neither its passages nor their digest.
    """
    options = msgspec.structs.asdict(driver.options)
    corpus = driver.corpus if options["corpus"] is None else options["corpus"]
    options |= {"split": driver.data.name, "corpus": corpus}
    # Release 0.1.0 had only version 1, and did not record it.
    if options["bm25_analysis"] == 1 or not driver.options.builds_index:
        del options["bm25_analysis"]
    index = driver.index
    if isinstance(index, StoredIndex) and isinstance(options["retriever"], os.PathLike):
        options["retriever"] = index.identity
    corpus_digest = index.corpus_digest if index else None
    if isinstance(driver.retriever, Remote):
        corpus_digest = driver.retriever.fetch_corpus_digest()
    return {name: _plain(name, value) for name, value in options.items()} | {
        "data_digest": compute_data_digest(driver.data),
        "corpus_digest": corpus_digest and corpus_digest[:16],
    }


def restore_defaults(
    env_id: str, arguments: Mapping[str, Any], stored: Mapping[str, Any], keys: Collection[str]
) -> dict[str, Any]:
    """`arguments`, with each omitted one of `keys` set as in a resumed run's `stored` settings.

    A run thus continues on the split, corpus and text analysis that it began with.
    """
    restored, given = dict(arguments), registered_arguments(env_id) | dict(arguments)
    if not stored or stored["benchmark"] != given.get("benchmark"):
        return restored
    # Only what may have been a default: no slice, and no corpus of the user's.
    defaults = {"split": tuple(benchmark_named(stored["benchmark"]).splits), "corpus": CORPORA}
    if given.get("retriever", "bm25") not in RETRIEVERS:
        defaults["corpus"] = ()
    elif "bm25_analysis" not in given:
        restored["bm25_analysis"] = stored.get("bm25_analysis", 1)
    for key in keys:
        if given.get(key) is None and stored[key] in defaults[key]:
            restored[key] = stored[key]
    return restored


def redact_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` without the credentials that a retriever's or a teacher's URL may hold."""
    return {
        key: redact_urls(value) if isinstance(value, str) and key.startswith(_URL_KEYS) else value
        for key, value in settings.items()
    }


def changed_settings(
    before: Mapping[str, Any], after: Mapping[str, Any], ignored: Collection[str] = ()
) -> str:
    """The first few differences in words, or nothing."""
    # Release 0.1.0 stored URLs with their keys.
    before, after = redact_settings(before), redact_settings(after)
    changes = [
        f"the {key.replace('_digest', '')} has changed"
        if "_digest" in key
        else f"{key} was {before.get(key)!r}, not {after.get(key)!r}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
        and key not in ignored
        # A server's digest is unknown to release 0.1.0, and while the server is down.
        and not (key.startswith("corpus_digest") and None in (before.get(key), after.get(key)))
    ]
    return "; ".join(changes[:5])


def compute_data_digest(data: Selection) -> str:
    digest, uncorrected = hashlib.sha256(), data.whole.uncorrected_turns
    for conversation in data.conversations:
        # The last turn's history holds the others', and hashing all would take quadratic time.
        *earlier, last = (uncorrected.get(turn.id, turn) for turn in conversation.turns)
        turns = [*(msgspec.structs.replace(turn, history=()) for turn in earlier), last]
        digest.update(msgspec.msgpack.encode(turns))
    return digest.hexdigest()[:16]


def _plain(name: str, value: Any) -> Any:
    if name == "actions":
        return [kind.name if isinstance(kind, ActionKind) else kind for kind in value]
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, os.PathLike | Reward):
        return str(value)
    if hasattr(value, "__index__"):
        return int(value)
    # Never an object's repr, which might hold a key.
    own_name = getattr(value, "__qualname__", type(value).__qualname__)
    identity = getattr(value, "identity", None)
    return f"{own_name} {identity}" if isinstance(identity, str) else own_name
