"""Text for the terminal. Names from users' files are shown as text, never obeyed as markup."""

import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str = "") -> None:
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
