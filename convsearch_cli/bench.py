"""`convsearch bench`."""

import argparse
from pathlib import Path
from typing import Any

from convsearch_cli import environment, output
from convsearch_env import OptionError
from convsearch_env.evaluation.results import REPORT_FILE


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "bench",
        help="score agents on every turn of a split",
        description="Score agents on every turn of a split, by default the evaluation split.",
    )
    environment.add_id(parser)
    parser.add_argument(
        "--agent",
        action="extend",
        nargs="+",
        default=[],
        metavar="AGENT[,KEY=VALUE]",
        help="random, stopwords, question, last-exchange, history, word-salad, gold-rewrite, "
        "oracle, baselines (all of these, and the default), model, endpoint, pipeline, sb3, "
        "a run's folder or module:Class; label=NAME names its row; may be repeated",
    )
    environment.add_arguments(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for agents that take one")
    parser.add_argument(
        "--batch-size", type=int, default=64, metavar="N", help="states per call of an agent"
    )
    output.add_argument(parser, "bench")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="keep the agents and turns that --out holds, and go on",
    )
    parser.add_argument(
        "--allow-train-overlap",
        action="store_true",
        help="score a run even on conversations that it trained on, and mark its row",
    )
    parser.set_defaults(run=run)


def run(parsed: argparse.Namespace) -> None:
    from rich.console import Console

    from convsearch_agents.bench import bench
    from convsearch_env.evaluation.table import results_table

    for name in parsed.agent:
        if name.startswith("ConvSearch-") and not Path(name).exists():
            raise OptionError(f"{name} is no agent. Write the id before --agent.")
    env_id, arguments = environment.id_and_arguments(parsed.env_id, parsed)
    if parsed.resume and parsed.out is None:
        raise OptionError("--resume goes on in a folder. Name it with --out.")
    out = output.folder(parsed, "bench")
    results = bench(
        env_id,
        parsed.agent,
        arguments,
        out,
        seed=parsed.seed,
        batch_size=parsed.batch_size,
        resume=parsed.resume,
        allow_train_overlap=parsed.allow_train_overlap,
        console=Console(stderr=True),
    )
    Console().print(results_table(results))
    print(f"Saved the results. To browse them, open {out / REPORT_FILE}")
