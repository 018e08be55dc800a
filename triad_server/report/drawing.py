"""The colours of a waterfall and its lever's chart, and users' text made to fit on them."""

import textwrap
from typing import Any

# Okabe and Ito's vermilion and blue, which stay distinct under every common colour blindness.
WORSE, BETTER, GRAY, INK, FAINT = "#D55E00", "#0072B2", "#999999", "#222222", "#666666"
CUTOFF_LINE: dict[str, Any] = {"color": INK, "linestyle": (0, (4, 3)), "linewidth": 1, "zorder": 4}
NAME_CHARACTERS, VALUE_CHARACTERS = 42, 24
_LINE_CHARACTERS = 110


def wrapped(text: str, most_lines: int) -> list[str]:
    text = _printable(text)
    return textwrap.wrap(text, _LINE_CHARACTERS, subsequent_indent="    ", max_lines=most_lines)


def shortened(text: str, width: int, most_lines: int = 2) -> str:
    """Fit text into `most_lines`. Longer text loses its middle, as names differ at their ends."""
    text = _printable(text)
    lines = textwrap.wrap(text, width)
    if len(lines) <= most_lines:
        return "\n".join(lines)
    half = width * most_lines // 2
    end = text[half:] if len(text) <= 2 * half else "…" + text[1 - half :]
    return text[:half] + "\n" * (most_lines - 1) + end


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
