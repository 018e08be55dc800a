"""Text for the terminal. Text from users' files is shown, and never obeyed as a command."""

import sys
import unicodedata
from collections.abc import Iterable, Sequence

# Unicode's categories for control characters, format characters (such as a right-to-left
# override), line and paragraph separators, and halves of surrogate pairs.
_ESCAPED_CATEGORIES = {"Cc", "Cf", "Zl", "Zp", "Cs"}


def one_line(text: str) -> str:
    """Escape every character that could steer the terminal or start a new line."""
    if text.isprintable():
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in _ESCAPED_CATEGORIES else c for c in text
    )


def printable(text: str) -> str:
    """Escape as `one_line` does, but keep the line breaks."""
    return "\n".join(map(one_line, text.split("\n")))


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    print(one_line(f"note: {text}"), file=sys.stderr)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cell(value: str | float | None) -> Text:
        if isinstance(value, str):
            return Text(one_line(value))
        return Text("" if value is None else f"{value:.4g}", justify="right")

    columns = (Column(Text(one_line(name)), overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=None if sys.stdout.isatty() else 100).print(table)
