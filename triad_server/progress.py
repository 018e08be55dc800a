"""A progress bar on standard error, for someone who is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bar(
    title: str, total: float | None, show: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. Without a `total`, the bar only pulses."""
    console = Console(stderr=True)
    columns = (TextColumn(title), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    if not (show and (console.is_terminal or console.is_jupyter)):
        yield lambda _: None
        return
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
