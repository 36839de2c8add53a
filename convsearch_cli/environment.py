"""The arguments that choose an environment, which several commands share."""

import argparse
from typing import Any

from convsearch_agents.loading import import_object, key_and_value, load_user
from convsearch_env import OptionError
from convsearch_env.registration import DEFAULT_ENV_ID

_WHOLE_NUMBERS = ("top_k", "passage_words", "max_searches", "bm25_analysis")


def add_id(parser: argparse.ArgumentParser, default: str | None = DEFAULT_ENV_ID) -> None:
    parser.add_argument(
        "env_id",
        nargs="?",
        default=default,
        metavar="ENV_ID[@SPLIT]",
        help=f"default: {DEFAULT_ENV_ID}",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", help="a split with an optional slice, such as 'dev[:70%%]'")
    parser.add_argument(
        "--env",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an argument of gym.make, such as top_k=5 or actions=search,answer",
    )


def id_and_arguments(env_id: str, parsed: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    """Reads "ENV_ID" or "ENV_ID@SPLIT", whose own split comes before `--split`."""
    arguments = {key: _value(key, text) for key, text in map(key_and_value, parsed.env)}
    if "env_id" in arguments:
        raise OptionError("env_id is no argument of the environment. Write the id without --env.")
    env_id, _, own_split = env_id.partition("@")
    if split := own_split or parsed.split:
        arguments["split"] = split
    return env_id, arguments


def _value(key: str, text: str) -> Any:
    if key in _WHOLE_NUMBERS and text.strip().removeprefix("-").isdecimal():
        return int(text)
    if key == "actions":
        names = [name.strip() for name in text.split(",")]
        return [import_object(name) if ":" in name else name for name in names]
    if key == "user":
        return load_user(text)
    return import_object(text) if key == "reward" and ":" in text else text
