"""Turns as rows of a Parquet file that SkyRL and verl both read, and the way back from a row.

A row names its environment, since SkyRL has no place in its settings for a new one's. So one run
can mix files, and validate on another split.
"""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from convsearch_agents.adapters.shared_driver import SharedDriver
from convsearch_env import DataError, Driver, OptionError, messages
from convsearch_env.folders import check_may_replace, replacing, reserve_output
from convsearch_env.options import CORPORA, Options
from convsearch_env.registration import registered_arguments
from convsearch_env.rules import Episode

# SkyRL's id of the environment, and verl's name of the agent loop.
NAME = "convsearch"
_ROWS_PER_GROUP = 4096
_opening_driver = threading.Lock()


class _Source(msgspec.Struct, frozen=True):
    """A row's `extra_info`.

    Attributes:
        arguments: As JSON, which gives all files the same columns.
    """

    index: int
    episode_id: str
    env_id: str
    arguments: str
    max_history: int | None = None


class ExportedTurn(NamedTuple):
    shared: SharedDriver
    episode: Episode
    max_history: int | None


def export_turns(
    path: str | os.PathLike[str],
    env_id: str,
    arguments: Mapping[str, Any] | None = None,
    *,
    max_history: int | None = None,
    overwrite: bool = False,
) -> int:
    """Writes a row for each turn, and returns their number.

    As in `train`, conversations that the benchmark's evaluation split repeats are left out.

    Args:
        arguments: The environment's. Paths are saved as absolute ones.
        max_history: Show only this many of the newest exchanges.
        overwrite: Whether an earlier export may be replaced. No other file ever is.
    """
    path = Path(path).expanduser()
    if path.suffix != ".parquet":
        raise OptionError(f"Trainers go by the file's ending. Name it {path.stem}.parquet.")
    with reserve_output(path):
        if path.exists() and not _is_export(path):
            raise OptionError(f"{path} exists and is no earlier export. Choose another name.")
        check_may_replace(path, overwrite)
        return _write_turns(path, env_id, {"episode": "turn", **(arguments or {})}, max_history)


def _write_turns(
    path: Path, env_id: str, arguments: Mapping[str, Any], max_history: int | None
) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if arguments["episode"] != "turn":
        raise OptionError("A row is a single turn. Leave out episode.")
    for name, value in arguments.items():
        _check_can_be_saved(name, value)
    driver = Driver.make(env_id, **arguments)
    saved, schema = _as_json(arguments, driver), _schema()
    repeats = driver.data.find_repeated_conversations()
    turn_ids = [
        key for key, turn in driver.data.turns.items() if turn.conversation_id not in repeats
    ]
    sources = (
        _Source(index, episode_id, env_id, saved, max_history)
        for index, episode_id in enumerate(turn_ids)
    )
    with replacing(path) as partial, pq.ParquetWriter(partial, schema) as writer:
        for group in batched(sources, _ROWS_PER_GROUP, strict=False):
            writer.write_table(pa.Table.from_pylist([_row(driver, each) for each in group], schema))
    return len(turn_ids)


def _is_export(path: Path) -> bool:
    import pyarrow.parquet as pq

    try:
        return bool(pq.read_schema(path) == _schema())
    except OSError, ValueError:
        return False


def _check_can_be_saved(name: str, value: Any) -> None:
    are_names = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    if not (are_names or isinstance(value, str | int | os.PathLike | None)):
        raise OptionError(
            f"A file cannot hold {name}, a {type(value).__name__}. Give a name or a path, or "
            "register an id with it, both here and in the trainer's workers."
        )


def _as_json(arguments: Mapping[str, Any], driver: Driver) -> str:
    """With the driver's paths, as workers start in another folder, and its resolved defaults."""
    saved = dict(arguments)
    for name in arguments:
        if isinstance(checked := getattr(driver.options, name), str | os.PathLike):
            saved[name] = os.fspath(checked)
    saved["split"] = driver.data.name
    if driver.corpus in CORPORA:
        saved["corpus"] = driver.corpus
    if driver.options.builds_index:
        saved["bm25_analysis"] = driver.options.bm25_analysis
    return msgspec.json.encode(saved, order="sorted").decode()


def _schema() -> Any:
    import pyarrow as pa

    text, number = pa.string(), pa.int64()
    source = {"episode_id": text, "env_id": text, "arguments": text, "max_history": number}
    return pa.schema(
        {
            "prompt": pa.list_(pa.struct({"role": text, "content": text})),
            "data_source": text,
            "env_class": text,
            "agent_name": text,
            "reward_model": pa.struct({"style": text, "ground_truth": pa.list_(text)}),
            "extra_info": pa.struct({"index": number, **source}),
        }
    )


def _row(driver: Driver, source: _Source) -> dict[str, Any]:
    episode = driver.start(source.episode_id)
    return {
        "prompt": messages(episode.state, max_history=source.max_history),
        "data_source": source.env_id,
        "env_class": NAME,
        "agent_name": NAME,
        # Only for verl's logs. Rewards come from the environment.
        "reward_model": {"style": "rule", "ground_truth": episode.turn.answers},
        "extra_info": msgspec.structs.asdict(source),
    }


def open_turn(columns: Mapping[str, Any]) -> ExportedTurn:
    """The start of a row's turn. A process opens each environment once."""
    try:
        source = msgspec.convert(columns.get("extra_info"), _Source)
        with _opening_driver:
            shared = _shared_driver(source.env_id, source.arguments)
    except msgspec.DecodeError as error:
        raise DataError(
            f"Cannot read a row's extra_info: {error}. Write the file with `convsearch export`."
        ) from None
    return ExportedTurn(shared, shared.driver.start(source.episode_id), source.max_history)


@cache
def _shared_driver(env_id: str, arguments: str) -> SharedDriver:
    saved = registered_arguments(env_id) | msgspec.json.decode(arguments, type=dict)
    return SharedDriver(Driver(_build_options(saved)))


def _build_options(arguments: Mapping[str, Any]) -> Options:
    """Only an export of release 0.1.0 omits these arguments, and it means that release's."""
    options = Options.of(arguments)
    if options.split is None and options.benchmark == "MTRAG":
        options = replace(options, split="un")
    if options.builds_index and "bm25_analysis" not in arguments:
        options = replace(options, bm25_analysis=1)
    if options.builds_index and options.corpus is None and options.selection().whole.passages:
        options = replace(options, corpus="pooled")
    return options


def check_prompt(turn: ExportedTurn, prompt: Sequence[Mapping[str, str]]) -> None:
    """With other data behind the same id, a reply would be scored against another question's."""
    state = turn.episode.state
    if list(prompt) != messages(state, max_history=turn.max_history):
        raise DataError(
            f"The prompt of turn {state.turn_id} in the file is not the one that the environment "
            "gives here. Give every worker the same data, or export the file again."
        )
