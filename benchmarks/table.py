"""The rows that the sections find, as one Markdown table."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.machine import Unmeasured
from benchmarks.timing import Figure

Unit = Literal["seconds", "seconds a row", "bytes", "rows a second", "count"]

_HEADINGS = ("Work", "TRIAD", "Measured against", "Reference", "Ratio", "Target", "Result")
_HOLDS = {"or less": operator.le, "or more": operator.ge}


@dataclass(frozen=True)
class Target:
    ratio: float
    side: Literal["or less", "or more"] = "or less"


@dataclass(frozen=True)
class Row:
    work: str
    ours: Figure
    against: str
    reference: Figure
    unit: Unit
    target: Target | None = None

    def cells(self) -> list[str]:
        ratio = result = ""
        if isinstance(self.ours, Unmeasured) or isinstance(self.reference, Unmeasured):
            result = "NOT MEASURED"
        elif self.reference > 0:
            quotient = self.ours / self.reference
            ratio = _rounded(quotient)
            if self.target:
                reached = _HOLDS[self.target.side](quotient, self.target.ratio)
                result = "reached" if reached else "MISSED"
        ours, reference = (_with_unit(each, self.unit) for each in (self.ours, self.reference))
        target = f"{self.target.ratio:g} {self.target.side}" if self.target else ""
        return [self.work, ours, self.against, reference, ratio, target, result]


# A section yields rows, and notes for the footer.
Findings = Iterator[Row | str]


def render(findings: Sequence[Row | str]) -> str:
    rows = sorted((f for f in findings if isinstance(f, Row)), key=lambda row: row.target is None)
    notes = dict.fromkeys(f for f in findings if isinstance(f, str))
    lines = [_HEADINGS, ["---"] * len(_HEADINGS), *(row.cells() for row in rows)]
    table = ["| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines]
    return "\n".join([*table, "", *(f"- {note}" for note in notes)])


def _with_unit(figure: Figure, unit: Unit) -> str:
    if isinstance(figure, Unmeasured):
        return " ".join(str(figure).split())
    if unit == "count":
        return f"{figure:,.3g}" if figure % 1 else f"{figure:,.0f}"
    if unit == "bytes":
        return f"{_rounded(figure / 1e6)} MB"
    if unit == "rows a second":
        return f"{_rounded(figure)} rows/s"
    scale, name = (1, "s") if figure >= 1 else (1e3, "ms") if figure >= 1e-4 else (1e6, "µs")
    return f"{_rounded(figure * scale)} {name}{unit.removeprefix('seconds')}"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 99.95 else f"{number:#.3g}"
