"""`report.html`: one file that needs no network.

All text from a run reaches it as packed JSON, which its script sets as text and never as markup.
"""

import base64
import gzip
import hashlib
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from convsearch_env.evaluation.results import read_contexts
from convsearch_env.report import breakdowns, episodes
from convsearch_env.report.comparison import SIGNIFICANCE, Comparison, label_of, scale_of
from convsearch_env.report.entries import Entry

_SCRIPTS = ("elements.js", "charts.js", "overview.js", "episode.js", "browser.js", "main.js")


def page(comparison: Comparison) -> str:
    turns = comparison.entries[0].members[0].turns
    contexts = read_contexts(comparison.runs[0].folder, turns)
    shifts = breakdowns.topic_shifts(turns, contexts)
    blocks = {
        "summary": _summary(comparison, shifts),
        "listing": episodes.listing(comparison, shifts),
    }
    packed = [_packed(name, block) for name, block in blocks.items()]
    packed += [
        _packed(f"part-{n}", part) for n, part in enumerate(episodes.parts(comparison, contexts))
    ]
    script = "\n".join(map(_asset, _SCRIPTS))
    return Template(_asset("page.html")).substitute(
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_asset("page.css"),
        data="\n".join(packed),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _packed(name: str, value: Any) -> str:
    packed = gzip.compress(msgspec.json.encode(value), compresslevel=2, mtime=0)
    return f'<script type="text/plain" id="{name}">{base64.b64encode(packed).decode()}</script>'


def _summary(comparison: Comparison, shifts: dict[str, bool]) -> dict[str, Any]:
    names, baseline = comparison.names, comparison.baseline
    return {
        "title": comparison.title,
        "caveats": comparison.caveats,
        "method": comparison.method,
        "significance": SIGNIFICANCE,
        "metrics": [(key, label_of(key), *scale_of(key)) for key in comparison.metrics],
        "shown": comparison.shown,
        "deepest": breakdowns.DEEPEST,
        "agents": [_agent(comparison, entry, shifts) for entry in comparison.entries],
        "baseline": -1 if baseline is None else names.index(baseline),
        "tests": [list(comparison.tests(name).values()) for name in names],
    }


def _agent(comparison: Comparison, entry: Entry, shifts: dict[str, bool]) -> dict[str, Any]:
    turns = [turn for member in entry.members for turn in member.turns]
    return {
        "name": entry.name,
        "marks": entry.marks,
        "runs": len(entry.members),
        "estimates": comparison.estimates[entry.name],
        "byDepth": breakdowns.means_by(turns, lambda turn: min(turn.number, breakdowns.DEEPEST)),
        "byShift": breakdowns.means_by(turns, lambda turn: shifts.get(turn.turn_id)),
        "confusion": breakdowns.confusion(turns),
        "curves": [member.result.curves for member in entry.members if member.result.curves],
    }
