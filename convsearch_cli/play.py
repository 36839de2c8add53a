"""`convsearch play`."""

import argparse
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from convsearch_cli import environment
from convsearch_env import Driver, OptionError
from convsearch_env.options import CORPORA, RETRIEVERS
from convsearch_env.registration import DEFAULT_ENV_ID

_CUSTOM_ENV_ID = "ConvSearch-Custom-v0"


def add_parser(commands: Any) -> None:
    summary = "be the agent and see each reward, or ask an agent your own questions"
    parser = commands.add_parser("play", help=summary, description=f"{summary.capitalize()}.")
    environment.add_id(parser, default=None)
    environment.add_arguments(parser)
    role = parser.add_mutually_exclusive_group()
    role.add_argument("--agent", help="ask this one, named as for bench")
    role.add_argument("--episode", metavar="ID", help="the first to play; the rest are random")
    parser.add_argument(
        "--corpus",
        metavar="PATH",
        help="passages, or a folder of documents (default: the corpus that a run trained on)",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="of the order, or of the agent")
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    from rich.console import Console

    from convsearch_agents.loading import load_agent
    from convsearch_env import playing
    from convsearch_env.evaluation import evaluation_driver

    # Importing it gives `input` line editing, where the system has it.
    with suppress(ImportError):
        import readline  # noqa: F401

    console = Console()
    terminal = playing.Terminal(console)
    env_id, arguments = _resolve_environment(parsed)
    if parsed.agent:
        arguments["user"] = terminal
    with console.status("Loading the data and the index"):
        driver = evaluation_driver(env_id, **arguments)
    if parsed.agent:
        terminal.say(f"The agent searches {_describe_corpus(env_id, arguments, driver)}.", "dim")
        playing.ask_agent(load_agent(parsed.agent, driver, parsed.seed or 0), driver, terminal)
    else:
        playing.play_as_agent(driver, terminal, parsed.episode, parsed.seed)


def _resolve_environment(parsed: argparse.Namespace) -> tuple[str, dict[str, Any]]:
    from convsearch_agents.trained_environment import find_trained_environment
    from convsearch_env.playing import UNLABELLED

    env_id, arguments = environment.id_and_arguments(parsed.env_id or DEFAULT_ENV_ID, parsed)
    if parsed.corpus:
        arguments["corpus"] = parsed.corpus
    if parsed.env_id:
        return env_id, arguments
    if "corpus" in arguments or "dataset" in arguments:
        env_id = _CUSTOM_ENV_ID
    has_corpus = "corpus" in arguments or _get_own_retriever(arguments)
    if parsed.agent and not has_corpus and (trained := find_trained_environment(parsed.agent)):
        trained_env_id, trained_arguments = trained
        # Only the Custom environment takes a dataset.
        if "dataset" not in arguments or trained_env_id == _CUSTOM_ENV_ID:
            env_id, arguments = trained_env_id, trained_arguments | arguments
    if env_id == _CUSTOM_ENV_ID and "dataset" not in arguments:
        if not parsed.agent:
            raise OptionError(
                "A corpus alone has no questions to play. Add --agent question to ask your own, "
                "or --env dataset=FILE."
            )
        arguments["dataset"] = UNLABELLED
    return env_id, arguments


def _get_own_retriever(arguments: Mapping[str, Any]) -> str | None:
    """The index directory or URL that `retriever` names, if it names one."""
    retriever: str | None = arguments.get("retriever")
    return None if retriever in RETRIEVERS else retriever


def _describe_corpus(env_id: str, arguments: Mapping[str, Any], driver: Driver) -> str:
    if driver.corpus not in CORPORA:
        return str(arguments.get("corpus") or _get_own_retriever(arguments) or env_id)
    return f"{env_id}@{driver.data.name}, corpus={driver.corpus}"
