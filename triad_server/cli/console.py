"""Text for the terminal. Text from users' files is shown, and never obeyed as a command."""

import sys
from collections.abc import Iterable, Sequence

from triad_server.errors import printable as printable


def say(text: str = "") -> None:
    """Print one line on standard output."""
    print(printable(text))


def note(text: str) -> None:
    print(printable(f"note: {text}"), file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cell(value: str | float | None) -> Text:
        if isinstance(value, str):
            return Text(printable(value))
        return Text("" if value is None else f"{value:.4g}", justify="right")

    columns = (Column(Text(printable(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=None if sys.stdout.isatty() else 100).print(table)
