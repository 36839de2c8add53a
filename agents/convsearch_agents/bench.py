"""Benchmarks several agents on one environment, and saves the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from convsearch_agents.loading import (
    compute_agent_digests,
    default_agents,
    find_source_runs,
    label_in,
    learning_curves,
    load_agent,
    source_digest,
)
from convsearch_agents.training.overlap import find_trained_conversations, make_overlap_error
from convsearch_env import Agent, Driver, Evaluation, FallbackError, OptionError, TurnResult
from convsearch_env.errors import require_integer
from convsearch_env.evaluation import evaluate_on, evaluation_driver
from convsearch_env.evaluation.journal import Journal
from convsearch_env.evaluation.results import REPORT_FILE, RESULTS_FILE, Results, read_results
from convsearch_env.evaluation.runner import DEFAULT_BATCH_SIZE
from convsearch_env.evaluation.settings import restore_defaults
from convsearch_env.evaluation.writer import ResultsWriter, check_free, writing
from convsearch_env.report import Comparison, save_report
from convsearch_env.urls import redact_urls

ALL_BASELINES = "baselines"
_USER_PREFIX = "user."


def bench(
    env_id: str,
    agent_names: Sequence[str],
    env_arguments: Mapping[str, Any],
    out: Path,
    *,
    seed: int = 0,
    batch_size: int = DEFAULT_BATCH_SIZE,
    resume: bool = False,
    allow_train_overlap: bool = False,
    labels: Mapping[str, str] | None = None,
    console: Console | None = None,
) -> Results:
    """Scores the named agents, and shows progress on `console`.

    The name "baselines", or no name, stands for all that the data allows. With `resume`, the agents
    and turns that `out` holds are kept. `labels` gives agents other names in the results.

    Raises:
        OptionError: If a run trained on any of the conversations, unless `allow_train_overlap`.
        FallbackError: If no output of a pipeline's or a simulated user's model was usable.
    """
    check_free(out, resume)
    require_integer("batch_size", batch_size, 1)
    console = console or Console(quiet=True)
    stored = read_results(out).settings if (out / RESULTS_FILE).exists() else {}
    env_arguments = restore_defaults(env_id, env_arguments, stored, ["corpus"])
    with console.status("Loading the data and the index"):
        driver = evaluation_driver(env_id, **env_arguments)
    names = _by_label(agent_names or [ALL_BASELINES], driver, labels or {})
    settings = {"env_id": env_id, "seed": seed, "batch_size": batch_size}
    with writing(out, driver, settings, resume) as writer:
        # Results of 0.1.0 may hold an agent under a label with its URL unredacted.
        saved_labels = {row.name for row in writer.results.agents}
        names = {
            name if name in saved_labels and label == redact_urls(name) else label: name
            for label, name in names.items()
        }
        sources = {label: source_digest(name) for label, name in names.items()}
        pending = {
            label: name
            for label, name in names.items()
            if not writer.is_saved(label, sources[label])
        }
        digests = {label: _compute_digests(name, driver) for label, name in names.items()}
        _validate_saved_digests(writer, digests, _compute_user_digests(driver))
        # All are made first, so that a mistake in the last one does not surface an hour later.
        agents = {
            label: (load_agent(name, driver, seed), learning_curves(name))
            for label, name in pending.items()
        }
        overlap_counts = {
            label: _count_train_overlap(label, name, env_id, driver, allow_train_overlap)
            for label, name in pending.items()
        }
        try:
            for label, (agent, curves) in agents.items():
                # Again, since loading may have downloaded the model.
                model_digests = _compute_digests(names[label], driver)
                journal = writer.journal(sources[label], model_digests)
                played = journal.played()
                writer.validate_model_digests(label, journal.saved_digests, model_digests)
                evaluation = _score(label, agent, driver, journal, played, batch_size, console)
                writer.add(
                    label,
                    sources[label],
                    bool(getattr(agent, "uses_gold", False)),
                    evaluation,
                    curves,
                    overlap_counts[label],
                    model_digests=model_digests,
                    prompt=getattr(agent, "custom_instructions", None),
                )
        except BaseException:
            if writer.has_turns():
                advice = f"Finished turns are saved. Go on with --resume --out {out}"
                console.out(advice, highlight=False)
            raise
        with console.status("Writing the report"):
            save_report(Comparison.of([out]), out / REPORT_FILE)
    return writer.results


def _by_label(names: Sequence[str], driver: Driver, labels: Mapping[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for given in names:
        for name in default_agents(driver) if given == ALL_BASELINES else [given]:
            if (label := labels.get(name) or label_in(name)) in found:
                raise OptionError(f"{label} is named twice. Remove one, or give it another label=.")
            found[label] = name
    return found


def _compute_user_digests(driver: Driver) -> dict[str, str]:
    digests = getattr(driver.options.user, "model_digests", {})
    return {_USER_PREFIX + key: digest for key, digest in digests.items()}


def _compute_digests(description: str, driver: Driver) -> dict[str, str]:
    return compute_agent_digests(description) | _compute_user_digests(driver)


def _validate_saved_digests(
    writer: ResultsWriter,
    digests_by_label: Mapping[str, Mapping[str, str]],
    user_digests: Mapping[str, str],
) -> None:
    for row in writer.results.agents:
        current = digests_by_label.get(row.name, user_digests)
        writer.validate_model_digests(row.name, row.model_digests, current)


def _count_train_overlap(
    label: str, description: str, env_id: str, driver: Driver, is_allowed: bool
) -> int:
    runs = find_source_runs(description)
    trained_ids = find_trained_conversations(runs, driver)
    count = sum(conversation.id in trained_ids for conversation in driver.data.conversations)
    if count and not is_allowed:
        raise make_overlap_error(label, runs, env_id, driver.data, trained_ids)
    return count


def _score(
    label: str,
    agent: Agent,
    driver: Driver,
    journal: Journal,
    played: Mapping[str, TurnResult],
    batch_size: int,
    console: Console,
) -> Evaluation:
    has_usable_calls = any(not c.failure for calls in journal.model_calls.values() for c in calls)
    saved_size = journal.path.stat().st_size if has_usable_calls else 0
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(label, total=len(driver.data.turns), completed=len(played))

        def record(result: TurnResult) -> None:
            journal.add(result)
            progress.advance(task)

        try:
            return evaluate_on(agent, driver, batch_size, record, played, journal.model_calls)
        except FallbackError as error:
            # Once the server is fixed, --resume must not keep the baseline's turns.
            journal.truncate(saved_size)
            raise FallbackError(f"Cannot score {label}. {error}") from None
