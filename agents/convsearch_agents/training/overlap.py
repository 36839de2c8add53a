"""Finds the conversations of a split that a run trained on.

Conversations are matched by split and id, because different ones share turns by coincidence. If a
user's own file has changed since training, or is another file, they are matched by content.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from convsearch_env import ConvSearchError, Driver, OptionError
from convsearch_env.data import custom
from convsearch_env.data.selection import Selection
from convsearch_env.data.split import SplitName
from convsearch_env.evaluation.settings import compute_data_digest
from convsearch_env.options import Options
from convsearch_env.records import Conversation
from convsearch_env.text import tokens

if TYPE_CHECKING:
    from convsearch_agents.training.runs import RunFolder

Settings = Mapping[str, Any]
# In an environment's stored settings: the conversations of its split that training left out.
EXCLUDED_KEY = "excluded_conversations"


def compute_fingerprints(conversation: Conversation, is_training: bool = True) -> list[str]:
    """Hashes that a training conversation and a scored one share if they share a turn.

    A turn has two, so that it survives an edit of either its response or the conversation's id.
    Many conversations open alike, so a first turn counts only if one of the two has no other.
    """
    hashes, questions_digest = [], hashlib.sha256()
    for turn in conversation.turns:
        questions_digest.update(msgspec.json.encode(tokens(turn.question)))
        for key in (tokens(turn.response), conversation.id):
            digest = questions_digest.copy()
            digest.update(msgspec.json.encode(key))
            hashes.append(digest.hexdigest()[:16])
    own_role, other_role = ("train", "scored") if is_training else ("scored", "train")
    single_turn_roles = [other_role, own_role] if len(conversation.turns) == 1 else [other_role]
    return [*(f"{role}:{key}" for role in single_turn_roles for key in hashes[:2]), *hashes[2:]]


def find_trained_conversations(runs: Iterable[RunFolder], driver: Driver) -> set[str]:
    """The ids of the conversations that any of `runs` trained on, in the driver's unsliced split.

    A run's validation conversations are not among them.
    """
    trained_ids: set[str] = set()
    for run in runs:
        for settings in _get_environments([run], driver.data.benchmark.name):
            if driver.data.benchmark is not custom.BENCHMARK or _is_same_data(settings, driver):
                trained_ids |= _match_by_id(settings, driver)
            else:
                trained_ids |= _match_by_content(run, settings, driver)
    return trained_ids


def make_overlap_error(
    agent_name: str, runs: Iterable[RunFolder], env_id: str, data: Selection, trained_ids: set[str]
) -> OptionError:
    """The error for scoring on `data`, which names the longest slice without `trained_ids`."""
    overlap_count = sum(conversation.id in trained_ids for conversation in data.conversations)
    is_trained = [conversation.id in trained_ids for conversation in data.whole.conversations]
    unseen_ranges = [
        list(indices)
        for trained, indices in groupby(range(len(is_trained)), is_trained.__getitem__)
        if not trained
    ]
    hints, split_name = [], data.split_name
    trained_splits = {
        SplitName.parse(settings["split"]).name
        for settings in _get_environments(runs, data.benchmark.name)
    }
    if data.benchmark.evaluation_split not in trained_splits:
        hints.append(f"score it on {env_id}@{data.benchmark.evaluation_split}")
    if longest := max(unseen_ranges, key=len, default=None):
        hints.append(
            f"score it on '{env_id}@{split_name}[{longest[0]}:{longest[-1] + 1}]', which it did "
            "not train on, though validation on it may have selected the checkpoint"
        )
    hints.append(
        f"train on '{env_id}@{split_name}[:70%]' and score on '{env_id}@{split_name}[70%:]'"
    )
    return OptionError(
        f"{agent_name} trained on {overlap_count:,} of the {len(data.conversations):,} "
        f"conversations of split {data.name!r}. Either {'; or '.join(hints)}; or pass "
        "--allow-train-overlap, which marks its row."
    )


def _get_environments(runs: Iterable[RunFolder], benchmark_name: str) -> Iterator[Settings]:
    environments = (settings for run in runs for settings in run.settings().environments)
    return (settings for settings in environments if settings["benchmark"] == benchmark_name)


def _match_by_id(settings: Settings, driver: Driver) -> set[str]:
    benchmark = driver.data.benchmark
    is_same_split = SplitName.parse(settings["split"]).name == driver.data.split_name
    if not is_same_split and (EXCLUDED_KEY in settings or not benchmark.repeated_conversations):
        return set()
    trained_ids = {conversation.id for conversation in _read_trained(settings, driver.options)}
    if is_same_split:
        return trained_ids
    repeats = benchmark.repeated_conversations
    if driver.data.split_name == benchmark.default_split:
        return {key for key, repeat_id in repeats.items() if repeat_id in trained_ids}
    return {repeat_id for key, repeat_id in repeats.items() if key in trained_ids}


def _is_same_data(settings: Settings, driver: Driver) -> bool:
    try:
        data = replace(driver.options, split=settings["split"]).selection()
    except OptionError:  # the slice selects nothing of a shorter file
        return False
    return bool(compute_data_digest(data) == settings["data_digest"])


def _match_by_content(run: RunFolder, settings: Settings, driver: Driver) -> set[str]:
    fingerprints = run.read_fingerprints()
    if not fingerprints:
        # A run of release 0.1.0 stored only its file's path, and that file may be gone.
        with suppress(ConvSearchError):
            options = replace(driver.options, dataset=Path(settings["dataset"]))
            fingerprints.update(*map(compute_fingerprints, _read_trained(settings, options)))
    return {
        conversation.id
        for conversation in driver.data.whole.conversations
        if not fingerprints.isdisjoint(compute_fingerprints(conversation, is_training=False))
    }


def _read_trained(settings: Settings, options: Options) -> Iterator[Conversation]:
    """Applies a run's split and domain to the data files that `options` names."""
    selected, validation = (
        replace(options, split=settings[key], domain=settings["domain"]).selection().conversations
        for key in ("split", "validation")
    )
    skipped_ids = {conversation.id for conversation in validation}
    skipped_ids.update(settings.get(EXCLUDED_KEY, ()))
    return (conversation for conversation in selected if conversation.id not in skipped_ids)
