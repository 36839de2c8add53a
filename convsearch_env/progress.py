"""Progress bars for long jobs, which show only in a terminal."""

from collections.abc import Iterable


def counted[T](
    items: Iterable[T], what: str, total: int | None = None, done: int = 0
) -> Iterable[T]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield from items
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        yield from progress.track(items, total, completed=done, description=what)
