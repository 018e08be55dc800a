"""Formulas as data: a bounded tree of operations from a fixed list. None is ever run as code."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.row_statistics import ROW_STATISTICS
from triad_server.model.text_forms import month_of, year_of

MAX_NODES, MAX_DEPTH = 256, 32
TOO_LARGE = f"an expression may have at most {MAX_NODES} parts, nested at most {MAX_DEPTH} deep"
# A feature is never infinite. A tree takes this number for infinity, in float32 too.
NEARLY_INFINITE = 1e30
FOR_INFINITY_OF = "if({b} == 0, 1e30 * ({a} / abs({a})), {a} / {b})"
FOR_INFINITY = FOR_INFINITY_OF.format(a="a", b="b")
FOR_SKIPPED_BLANKS = f"To skip blanks, as pandas does along a row, use {', '.join(ROW_STATISTICS)}"

# Bundles store these names, so an operation may be added, but none may ever change its meaning.
# A comparison gives 1 or 0, and any number but 0 counts as true.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "pow": np.power,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
    "min": np.minimum, "max": np.maximum, "abs": np.abs,
    "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp,
    "round": np.rint, "floor": np.floor, "year": year_of, "month": month_of,
}  # fmt: skip
N_OPERANDS = {"number": 0, "input": 0, "if": 3, "fill": 2}
N_OPERANDS |= {name: getattr(function, "nin", 1) for name, function in FUNCTIONS.items()}
# On one row, Python's floats give the same bits as NumPy in a fraction of the time. Powers and
# logarithms are absent, since the two round those differently.
_ON_FLOATS: dict[str, Callable[..., float]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul,
    "/": lambda a, b: a / b if b else math.nan,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne, "min": min, "max": max, "abs": abs,
}  # fmt: skip


@dataclass(frozen=True)
class Expression:
    """An operation on its `operands`, or else a leaf: a "number", or the "input" at `position`.

    The operands of "if" are a condition, the result where it holds, and the result elsewhere.
    A fill gives its first operand, or its second where the first is missing. A row statistic takes
    one operand or more, and skips those that are missing. A categorical input is its level's code,
    so "==" with a number tests for a level.

    An infinite step makes the value missing. Where the user's own code keeps that infinity instead,
    it is among the `refused_infinities`, and the applicant has no score.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    number: float = 0.0
    position: int = 0
    refused_infinities: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        count = len(self.operands)
        if not (count if self._is_statistic else N_OPERANDS.get(self.operation) == count):
            raise ModelError(f"there is no operation {self.operation!r} of {count} operands")
        are_infinite = all(map(math.isinf, self.refused_infinities))
        if not (math.isfinite(self.number) and are_infinite) or self.position < 0:
            raise ModelError("an expression has a number or an input that is out of range")
        depths = [depth for depth, _ in self._nodes()]
        if len(depths) > MAX_NODES or max(depths) > MAX_DEPTH:
            raise ModelError(TOO_LARGE)

    @lazy
    def inputs(self) -> list[int]:
        """List the positions of the inputs that the expression reads."""
        return sorted({node.position for _, node in self._nodes() if node.operation == "input"})

    @lazy
    def required_inputs(self) -> list[int]:
        """List the inputs outside any fill or statistic, without which there is no value."""
        if self._takes_blanks or not self.operands:
            return [self.position] if self.operation == "input" else []
        return sorted({at for operand in self.operands for at in operand.required_inputs})

    @property
    def numbers(self) -> list[float]:
        return [node.number for _, node in self._nodes() if node.operation == "number"]

    def infinite_steps(self, inputs: Floats) -> Floats:
        """Give each row the result of the first infinite step that its value depends on, or 0."""
        if not self.operands:
            return np.zeros(len(inputs))
        first, *later = (operand.infinite_steps(inputs) for operand in self.operands)
        values = [operand.evaluate(inputs) for operand in self.operands]
        if self.operation == "if":
            found = np.where(values[0] != 0, later[0], later[1])
        elif self.operation == "fill":
            found = np.where(np.isnan(values[0]), later[0], 0)
        else:
            with np.errstate(all="ignore"):
                result = plain_result(self.operation, values)
            found = np.where(np.isinf(result), result, 0)
            for steps in reversed(later):
                found = np.where(steps != 0, steps, found)
        return np.where(first != 0, first, found)

    def stand_ins(self, inputs: Floats, is_unknown: Bools) -> Bools:
        """Mark the rows whose value rests on an unknown input, and so is not the applicant's.

        `is_unknown` marks the inputs that are blank or a special value. A statistic does not rest
        on what it skips, and a fill rests on the operand that it gives. Another field, as in
        fill(verified, stated), is still the applicant's own, but a constant or an estimate is not.
        Any other part rests on all its inputs, even those of a branch that is not taken.
        """
        if not self.skips_blanks:
            return np.asarray(is_unknown[:, self.inputs].any(axis=1))
        marks = np.array([operand.stand_ins(inputs, is_unknown) for operand in self.operands])
        if self.operation in FUNCTIONS:
            return np.asarray(marks.any(axis=0))
        values = np.array([operand.evaluate(inputs) for operand in self.operands])
        if self.operation == "if":
            return np.asarray(marks[0] | np.where(values[0] != 0, marks[1], marks[2]))
        is_blank = np.isnan(values)
        if self.operation == "fill":
            is_made_up = marks[1] | (not self.operands[1]._is_a_field)
            return np.asarray(np.where(is_blank[0], is_made_up, marks[0]))
        # The sum or product of no values is a convention, while their count is truly 0.
        is_empty = is_blank.all(axis=0) & (self.operation != "count")
        return np.asarray((marks & ~is_blank).any(axis=0) | is_empty)

    @lazy
    def skips_blanks(self) -> bool:
        """Tell whether the value can be a fact about an applicant who has a blank input."""
        return any(
            node._is_statistic or (node.operation == "fill" and node.operands[1].inputs)
            for _, node in self._nodes()
        )

    def refused_rows(self, inputs: Floats, values: Floats) -> Ints:
        """Find the rows that meet one of the `refused_infinities`, given the rows' own values."""
        # An infinite step leaves a blank, in the value or in a part that is filled or skipped.
        may_be_refused = np.isnan(values)
        for part in self._optional_parts:
            may_be_refused |= np.isnan(part.evaluate(inputs))
        if len(rows := np.flatnonzero(may_be_refused)):
            rows = rows[np.isin(self.infinite_steps(inputs[rows]), self.refused_infinities)]
        return rows

    def evaluate(self, inputs: Floats) -> Floats:
        """Compute a value for each row of `inputs`.

        The value is NaN where a required input is missing, and where a step that the value depends
        on has no finite result, such as a division by zero.
        """
        if len(inputs) == 1:
            return np.array([self.evaluate_row(inputs[0].tolist())])
        values = np.empty(len(inputs))
        with np.errstate(all="ignore"):
            values[:] = self._unless_missing(inputs)
        return values

    def evaluate_row(self, row: Sequence[float]) -> float:
        """Compute for one row just what `evaluate` computes for many."""
        for at in self.required_inputs:
            if math.isnan(row[at]):
                return math.nan
        return self._of_row(row)

    @property
    def _is_statistic(self) -> bool:
        return self.operation in ROW_STATISTICS

    @property
    def _is_a_field(self) -> bool:
        """Tell whether the value is an input as it was sent, wherever that input is known."""
        if self.operation == "fill":
            return self.operands[0]._is_a_field
        return self.operation == "input"

    @property
    def _takes_blanks(self) -> bool:
        return self._is_statistic or self.operation == "fill"

    @lazy
    def _optional_parts(self) -> list["Expression"]:
        """List the computed parts that may be missing while the whole still has a value."""
        takers = (node for _, node in self._nodes() if node._takes_blanks)
        parts = (node.operands if node._is_statistic else node.operands[:1] for node in takers)
        return [part for own in parts for part in own if part.operands]

    @lazy
    def _inputs_of_branches(self) -> list[int]:
        """List the required inputs of the branches of each "if", which may go unread."""
        conditions = (node for _, node in self._nodes() if node.operation == "if")
        branches = {at for node in conditions for each in node.operands[1:] for at in each.inputs}
        return sorted(branches.intersection(self.required_inputs))

    def _unless_missing(self, inputs: Floats) -> Floats | float:
        """Compute the values. A missing input gives NaN, even in a branch that is not taken."""
        values = self._of_columns(inputs)
        for at in self._inputs_of_branches:
            values = np.where(np.isnan(inputs[:, at]), np.nan, values)
        return values

    def _of_columns(self, inputs: Floats) -> Floats | float:
        if self.operation == "number":
            return float(self.number)
        if self.operation == "input":
            return inputs[:, self.position]
        if self._is_statistic:
            parts = (operand._unless_missing(inputs) for operand in self.operands)
            return self._statistic_of([np.broadcast_to(part, len(inputs)) for part in parts])
        if self.operation == "fill":
            first, second = (operand._unless_missing(inputs) for operand in self.operands)
            return np.where(np.isnan(first), second, first)
        operands = [operand._of_columns(inputs) for operand in self.operands]
        if self.operation == "if":
            values, needed = np.where(operands[0] != 0, *operands[1:]), operands[:1]
        else:
            values = FUNCTIONS[self.operation](*operands).astype(np.float64, copy=False)
            needed = operands
        undefined = np.isinf(values)
        for operand in needed:
            undefined |= np.isnan(operand)
        return np.where(undefined, np.nan, values)

    def _of_row(self, row: Sequence[float]) -> float:
        operation = self.operation
        if operation == "input":
            return row[self.position]
        if operation == "number":
            return float(self.number)
        if operation in ROW_STATISTICS:
            parts = np.array([[operand.evaluate_row(row)] for operand in self.operands])
            return float(self._statistic_of(parts)[0])
        if operation == "fill":
            value = self.operands[0].evaluate_row(row)
            return self.operands[1].evaluate_row(row) if math.isnan(value) else value
        operands = [operand._of_row(row) for operand in self.operands]
        if math.isnan(operands[0]) or (operation != "if" and math.isnan(operands[-1])):
            return math.nan
        if operation == "if":
            value = operands[1] if operands[0] else operands[2]
        elif operation in _ON_FLOATS:
            value = _ON_FLOATS[operation](*operands)
        else:
            with np.errstate(all="ignore"):
                value = FUNCTIONS[operation](*operands)
        return math.nan if math.isinf(value) else float(value)

    def _statistic_of(self, operands: Sequence[Floats] | Floats) -> Floats:
        with np.errstate(all="ignore"):
            values = plain_result(self.operation, operands)
        return np.where(np.isinf(values), np.nan, values)

    def _nodes(self, depth: int = 1) -> Iterator[tuple[int, "Expression"]]:
        yield depth, self
        for operand in self.operands:
            yield from operand._nodes(depth + 1)


def plain_result(operation: str, operands: Sequence[Floats] | Floats) -> Floats:
    """Apply a function or a statistic by floating-point rules alone, which keep an infinity."""
    if operation in ROW_STATISTICS:
        return ROW_STATISTICS[operation](np.asarray(operands))
    return np.asarray(FUNCTIONS[operation](*operands), np.float64)


def made_finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.sign(values) * NEARLY_INFINITE, values)
