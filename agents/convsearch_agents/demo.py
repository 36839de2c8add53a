"""The demo: trains the compact policy on the synthetic world, and shows what it has learnt."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from convsearch_agents.bench import bench
from convsearch_agents.compact.checkpoints import load_policy
from convsearch_agents.compact.config import CompactConfig
from convsearch_agents.compact.network import Network
from convsearch_agents.compact.policy import CompactPolicy
from convsearch_agents.compact.train import train
from convsearch_agents.loading import default_agents
from convsearch_agents.training.loop import CURVE_FILE
from convsearch_env import Driver, OptionError, Turn, TurnResult
from convsearch_env.evaluation import play
from convsearch_env.evaluation.results import REPORT_FILE
from convsearch_env.evaluation.table import results_table
from convsearch_env.evaluation.writer import check_free
from convsearch_env.registration import DEFAULT_ENV_ID

_QUERY_WORDS = 6
_LEGEND = """\
A search shows the last query's heaviest words. The return's terms pay for the
answer's words (outcome), for finding them (ig) and for the kind of reply (mia).
"""


def demo(out: Path, config: CompactConfig, console: Console) -> None:
    if (out / REPORT_FILE).exists():
        raise OptionError(f"{out} holds an earlier run. Choose another --out, or remove it.")
    check_free(out, resume=True)
    console.rule("1. Train the compact policy with GRPO, from rewards alone", characters="-")
    # The demo has no --resume, so an interrupted one goes on by itself.
    run = train([(DEFAULT_ENV_ID, {})], out / "compact", config, resume=True, console=console)

    console.rule("2. Benchmark it beside the baselines, on new conversations", characters="-")
    test = Driver.make(DEFAULT_ENV_ID, split="test")
    results = bench(
        DEFAULT_ENV_ID,
        [*default_agents(test), str(run.path)],
        {},
        out,
        seed=config.seed,
        resume=True,
        labels={str(run.path): "compact"},
        console=console,
    )
    console.print(results_table(results))

    console.rule("3. One conversation, before and after training", characters="-")
    trained = load_policy(run.path)
    untrained = CompactPolicy(Network(config.hidden, config.seed), trained.lexicon, config.probes)
    shown = _conversation_to_show(test)
    console.print(_comparison(list(play(untrained, shown)), list(play(trained, shown))))
    console.out(_LEGEND, highlight=False)
    console.out(
        f"Report: {out / REPORT_FILE}\nLearning curve: {run.path / CURVE_FILE}", highlight=False
    )


def _conversation_to_show(test: Driver) -> Driver:
    """The first one that calls for every kind of reply, however the policy does on it."""
    place = next(
        place
        for place, conversation in enumerate(test.data.conversations)
        if len({turn.actions for turn in conversation.turns}) == 3
    )
    return Driver.make(DEFAULT_ENV_ID, split=f"test[{place}:{place + 1}]")


def _comparison(before: Sequence[TurnResult], after: Sequence[TurnResult]) -> Table:
    table = Table("the user asks", "before", "after", show_lines=True)
    for old, new in zip(before, after, strict=True):
        asked = Text.assemble((old.turn.question, "bold"), (f"\n{_right_reply(old.turn)}", "dim"))
        table.add_row(asked, _cell(old), _cell(new))
    return table


def _right_reply(turn: Turn) -> str:
    replies = [kind for kind in turn.actions[:1] if kind != "answer"]
    return f"right: {', then '.join([*replies, *(f'answer {text}' for text in turn.answers[:1])])}"


def _cell(result: TurnResult) -> Text:
    """The last search by its heaviest words, the replies, and the return by term."""
    steps = result.state.steps
    queries = [Counter(step.text.split()) for step in steps if step.kind == "search"]
    shown = [
        ("search", " ".join(word for word, _ in query.most_common(_QUERY_WORDS)))
        for query in queries[-1:]
    ]
    shown += [(step.kind, step.text) for step in steps if step.kind != "search"]
    lines = [f"{kind}: {textwrap.shorten(text, 90)}" if text else kind for kind, text in shown]
    terms = ", ".join(f"{name} {value:.2f}" for name, value in result.rewards if value)
    paid = f"\nreturn {result.total:.2f} ({terms or 'nothing'})"
    return Text.assemble("\n".join(lines), (paid, "dim"))
