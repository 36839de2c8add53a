"""Shows a run as it goes: a progress bar or a line per step, validations, and TensorBoard."""

from contextlib import ExitStack
from pathlib import Path
from textwrap import indent
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from convsearch_agents.training.runs import Row
from convsearch_env.extras import needs_extra

_SMOOTHING = 0.1
_STEP_METRICS = ("return", "invalid_rate", "equal_groups", "loss")


def board_writer() -> Any:
    """TensorBoard's writer class, or the error that says how to install it."""
    with needs_extra("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter


class Monitor(ExitStack):
    """Use it in a `with`. `done` steps of `steps` were taken before."""

    def __init__(self, console: Console, done: int, steps: int, tensorboard: Path | None) -> None:
        super().__init__()
        self._console, self._steps = console, steps
        self._board: Any = None
        if tensorboard:
            # What a killed run logged after its checkpoint is logged again.
            self._board = board_writer()(tensorboard, purge_step=done + 1)
            self.callback(self._board.close)
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        progress = Progress(
            TextColumn("{task.description}"), *columns, console=console, transient=True
        )
        self._progress = self.enter_context(progress)
        self._task = progress.add_task("training", total=steps, completed=done)
        self._return: float | None = None

    def show(self, row: Row) -> None:
        if "return" in row:
            before = row["return"] if self._return is None else self._return
            self._return = before + _SMOOTHING * (row["return"] - before)
            description = f"training, return {self._return:.2f}"
            self._progress.update(self._task, completed=row["step"], description=description)
            if not self._console.is_interactive:
                # The progress bar is drawn only on a terminal.
                metrics = "  ".join(f"{key} {row[key]:.3f}" for key in _STEP_METRICS if key in row)
                self._console.out(
                    f"step {row['step']:>4}/{self._steps}  {metrics}", highlight=False
                )
        held_out = {key.removeprefix("validation/"): row[key] for key in row if "/" in key}
        if held_out:
            figures = "  ".join(f"{name} {value:.3f}" for name, value in held_out.items())
            self._console.out(f"step {row['step']:>4}  held out: {figures}", highlight=False)
        if self._board:
            for key in row.keys() - {"step", "sample"}:
                self._board.add_scalar(key if "/" in key else f"train/{key}", row[key], row["step"])
            if "sample" in row:
                # Indented, so that Markdown shows the text as it is.
                self._board.add_text("sample", indent(row["sample"], "    "), row["step"])
