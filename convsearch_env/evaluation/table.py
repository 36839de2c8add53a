"""The results of a run as a table for the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from convsearch_env.evaluation.results import AgentResult, Results
from convsearch_env.plurals import number_of
from convsearch_env.rendering import printable

# The heading, metric and scale of each column.
_COLUMNS = (
    ("F1", "F1", 100),
    ("EM", "EM", 100),
    ("nDCG\n@3", "nDCG@3", 100),
    ("RR", "RR", 100),
    ("R@10", "R@10", 100),
    ("R\n@100", "R@100", 100),
    ("action\nacc.", "action_accuracy", 100),
    ("action\nF1", "action_macro_F1", 100),
    ("return", "return", 1),
    ("search\n/turn", "searches", 1),
)
# MTRAG's published tables have these, so they replace the two general ranking columns.
_MTRAG_COLUMNS = {"nDCG@3": ("nDCG\n@5", "nDCG@5", 100), "RR": ("nDCG\n@10", "nDCG@10", 100)}
_MARK_MEANINGS = {"*": "Uses gold labels.", "‡": "Scored on conversations that it trained on."}


def results_table(results: Results) -> Group:
    replacements = _MTRAG_COLUMNS if results.settings["benchmark"] == "MTRAG" else {}
    columns = [replacements.get(column[1], column) for column in _COLUMNS]
    table = Table(box=box.SIMPLE_HEAD, padding=0, show_edge=False)
    table.add_column("agent", overflow="fold")
    for heading, _, _ in columns:
        table.add_column(heading, justify="right", no_wrap=True, min_width=5)
    for agent in results.agents:
        name = Text(printable(agent.name) + format_marks([agent]))
        table.add_row(name, *(_cell(agent.metrics.get(key), scale) for _, key, scale in columns))
    notes = ["Scores are percentages, but for the return and the searches.", *results.notes]
    notes += agent_notes(results.agents)
    return Group(
        Text(printable(title_of(results)), "bold"), table, Text(printable("\n".join(notes)), "dim")
    )


def format_marks(agents: Sequence[AgentResult]) -> str:
    """The suffix of the row that holds these results. `agent_notes` explains it."""
    uses_gold = any(agent.uses_gold for agent in agents)
    return "*" * uses_gold + "‡" * any(agent.train_overlap for agent in agents)


def agent_notes(agents: Sequence[AgentResult]) -> list[str]:
    reasons = sorted({reason for agent in agents for reason in agent.absent.values()})
    legend = [f"{mark} {_MARK_MEANINGS[mark]}" for mark in format_marks(agents)]
    notes = [f"{agent.name}: {note}" for agent in agents for note in agent.notes]
    notes += [
        f"{agent.name} was shown its training prompt, not the environment's."
        for agent in agents
        if agent.prompt is not None
    ]
    absences = [f"Ranking metrics are absent: {reason}." for reason in reasons]
    return [*legend, *absences, *dict.fromkeys(notes)]


def title_of(results: Results) -> str:
    settings, size = results.settings, results.corpus_size
    passages = "" if size is None else f", {number_of(size, 'passage')}"
    data = " ".join(filter(None, [settings["env_id"], settings["split"], settings["domain"]]))
    return f"{data}: {number_of(results.agents[0].turns, 'turn')}{passages}"


def _cell(value: float | None, scale: int) -> str:
    if value is None:
        return "-"
    return f"{value * scale:.1f}" if scale > 1 else f"{value:.2f}"
