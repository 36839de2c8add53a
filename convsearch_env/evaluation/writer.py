"""Writes a benchmark run's folder, so that a run that is stopped at any point can go on."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from convsearch_env.driver import Driver
from convsearch_env.errors import DataError, OptionError
from convsearch_env.evaluation import recording
from convsearch_env.evaluation.journal import Journal
from convsearch_env.evaluation.notes import comparability_notes
from convsearch_env.evaluation.results import (
    CONTEXT_FILE,
    FORMAT_VERSION,
    REPORT_FILE,
    RESULTS_FILE,
    TREC_FOLDER,
    TURNS_FILE,
    AgentResult,
    Curves,
    Results,
    read_results,
)
from convsearch_env.evaluation.runner import Evaluation
from convsearch_env.evaluation.settings import changed_settings, describe
from convsearch_env.folders import write_atomically

_NAMES = (RESULTS_FILE, TURNS_FILE, CONTEXT_FILE, REPORT_FILE, TREC_FOLDER)
_JOURNAL = ".played-{}.jsonl"
# The digests say whether the data under a path is the same.
_FREE_TO_CHANGE = ("batch_size", "version", "data_dir", "dataset", "corpus", "distractors")


def check_free(folder: Path, resume: bool = False) -> None:
    if folder.is_file():
        raise OptionError(f"{folder} is a file. Give --out a folder.")
    found = [name for name in _NAMES if (folder / name).exists()]
    if RESULTS_FILE in found and not resume:
        raise OptionError(
            f"{folder} holds an earlier run. Add --resume to go on, or choose another --out."
        )
    if found and RESULTS_FILE not in found:
        raise OptionError(f"The run would overwrite {folder / found[0]}. Choose another --out.")


@contextmanager
def writing(
    folder: Path, driver: Driver, settings: Mapping[str, Any], resume: bool = False
) -> Iterator[ResultsWriter]:
    """Takes the folder for this process. A new run that saves no turn leaves it as it was."""
    check_free(folder, resume)
    new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
    lock = FileLock(folder / ".lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise OptionError(f"Another run is writing to {folder}. Choose another --out.") from None
    except OSError as error:
        raise OptionError(
            f"Cannot write to {folder} ({error.strerror}). Choose another --out."
        ) from None
    try:
        check_free(folder, resume)
        writer = ResultsWriter(folder, driver, settings)
        try:
            yield writer
        finally:
            writer.remove_if_empty()
    finally:
        lock.release()
        if new_folders and not (folder / RESULTS_FILE).exists():
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                for each in new_folders:
                    each.rmdir()


class ResultsWriter:
    """An agent counts as saved once `results.json` has its row."""

    def __init__(self, folder: Path, driver: Driver, settings: Mapping[str, Any]) -> None:
        self._folder, self._driver, retriever = folder, driver, driver.retriever
        self.results = Results(
            FORMAT_VERSION,
            {**settings, **describe(driver), "version": version("convsearch-env")},
            len(retriever) if isinstance(retriever, Sized) else None,
            driver.data.whole.skipped,
            comparability_notes(driver),
            agents=[],
        )
        if (folder / RESULTS_FILE).exists():
            earlier = read_results(folder)
            before, after = (
                each.settings | {"corpus_size": each.corpus_size}
                for each in (earlier, self.results)
            )
            if changes := changed_settings(before, after, _FREE_TO_CHANGE):
                raise OptionError(
                    f"The run in {folder} began with other settings: {changes}. "
                    "Resume it with the same command and data, or choose another --out."
                )
            self.results = earlier
            # A run may have stopped between saving a row and removing its journal.
            for row in earlier.agents:
                self.journal(row.source).path.unlink(missing_ok=True)
        else:
            # `rm *` leaves these.
            for stale in folder.glob(_JOURNAL.format("*")):
                stale.unlink()
            self._save(self.results)
        with (folder / TURNS_FILE).open("ab+") as file:
            file.seek(0)
            saved = sum(row.turns for row in self.results.agents)
            sizes = list(map(len, islice(file, saved)))
            if len(sizes) < saved:
                raise DataError(f"{file.name} has lost turns. Restore it, or choose another --out.")
            file.truncate(sum(sizes))

    def is_saved(self, name: str, source: str) -> bool:
        sources = {row.name: row.source for row in self.results.agents}
        if sources.get(name, source) != source:
            raise OptionError(
                f"{name} has changed since it was scored in {self._folder}. Choose another --out."
            )
        return name in sources

    def validate_model_digests(
        self, name: str, saved: Mapping[str, str], current: Mapping[str, str]
    ) -> None:
        """Compares the keys of both: older results, and a model not yet downloaded, have none."""
        if changed := [key for key in saved if current.get(key, saved[key]) != saved[key]]:
            raise OptionError(
                f"The model files of {name} ({changed[0]}) have changed since it was scored in "
                f"{self._folder}. Restore them, or choose another --out."
            )

    def journal(self, source: str, model_digests: Mapping[str, str] | None = None) -> Journal:
        return Journal(self._folder / _JOURNAL.format(source), self._driver, model_digests)

    def add(
        self,
        name: str,
        source: str,
        uses_gold: bool,
        evaluation: Evaluation,
        curves: Curves,
        train_overlap: int = 0,
        *,
        model_digests: Mapping[str, str] | None = None,
        prompt: str | None = None,
    ) -> None:
        folder, driver, turns = self._folder, self._driver, evaluation.turns
        encoder, rows = msgspec.json.Encoder(), self.results.agents
        if not rows:
            (folder / TREC_FOLDER).mkdir(exist_ok=True)
            write_atomically(folder / TREC_FOLDER / "qrels.txt", recording.trec_qrels(driver))
            write_atomically(
                folder / CONTEXT_FILE, encoder.encode_lines(recording.contexts(driver))
            )
        tag = "-".join([str(len(rows) + 1), *re.findall(r"[A-Za-z0-9]+", name[-60:])])
        trec_run = f"{TREC_FOLDER}/{tag}.run"
        write_atomically(folder / trec_run, recording.trec_run(tag, turns))
        with (folder / TURNS_FILE).open("ab") as file:
            file.write(encoder.encode_lines(recording.turn_records(driver, name, turns)))
            file.flush()
            os.fsync(file.fileno())
        judged = sum(bool(turn.result.turn.passage_ids) for turn in turns)
        metrics, absent = evaluation.metrics, evaluation.absent
        prompt = None if prompt == driver.rules.instructions else prompt
        row = AgentResult(
            name,
            len(turns),
            judged,
            uses_gold,
            metrics,
            absent,
            trec_run,
            source,
            curves,
            train_overlap,
            dict(model_digests or {}),
            prompt,
            [*evaluation.failure_notes, *self._describe_version_change()],
        )
        self._save(msgspec.structs.replace(self.results, agents=[*rows, row]))
        self.journal(source).path.unlink(missing_ok=True)

    def _describe_version_change(self) -> list[str]:
        """Releases may differ in reward tokens and in corrections of labels."""
        stored, current = self.results.settings["version"], version("convsearch-env")
        return [f"scored by release {current} in a run of {stored}."] if stored != current else []

    def _save(self, results: Results) -> None:
        text = msgspec.json.format(msgspec.json.encode(results))
        write_atomically(self._folder / RESULTS_FILE, text + b"\n")
        self.results = results

    def has_turns(self) -> bool:
        return bool(self.results.agents) or any(self._folder.glob(_JOURNAL.format("*")))

    def remove_if_empty(self) -> None:
        if not self.has_turns():
            shutil.rmtree(self._folder / TREC_FOLDER, ignore_errors=True)
            for name in reversed(_NAMES):
                (self._folder / name).unlink(missing_ok=True)
