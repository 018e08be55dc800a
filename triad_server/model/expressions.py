"""Formulas as data: a bounded tree of operations from a fixed list. None is ever run as code."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints

MAX_NODES, MAX_DEPTH = 256, 32
TOO_LARGE = f"an expression may have at most {MAX_NODES} parts, nested at most {MAX_DEPTH} deep"
# A feature is never infinite. A tree takes this number for infinity, in float32 too.
NEARLY_INFINITE = 1e30
FOR_INFINITY_OF = "if({b} == 0, 1e30 * ({a} / abs({a})), {a} / {b})"
FOR_INFINITY = FOR_INFINITY_OF.format(a="a", b="b")

# Bundles store these names, so an operation may be added, but none may ever change its meaning.
# A comparison gives 1 or 0, and any number but 0 counts as true.
FUNCTIONS: dict[str, np.ufunc] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "pow": np.power,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not,
    "min": np.minimum, "max": np.maximum, "abs": np.abs,
    "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "exp": np.exp,
    "round": np.rint, "floor": np.floor,
}  # fmt: skip
N_OPERANDS = {"number": 0, "input": 0, "if": 3, "fill": 2}
N_OPERANDS |= {name: function.nin for name, function in FUNCTIONS.items()}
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
    "fill" gives its first operand, or its second where the first is missing. A categorical input is
    its level's code, so "==" with a number tests for a level.

    An infinite step makes the value missing. Where the user's own code keeps that infinity instead,
    it is among the `refused_infinities`, and the applicant has no score.
    """

    operation: str
    operands: tuple["Expression", ...] = ()
    number: float = 0.0
    position: int = 0
    refused_infinities: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if N_OPERANDS.get(self.operation) != len(self.operands):
            count = len(self.operands)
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
        """List the inputs that stand outside any "fill", without which there is no value."""
        if self.operation == "fill" or not self.operands:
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
                result = FUNCTIONS[self.operation](*values)
            found = np.where(np.isinf(result), result, later[0] if later else 0)
        return np.where(first != 0, first, found)

    def refused_rows(self, inputs: Floats, values: Floats) -> Ints:
        """Find the rows that meet one of the `refused_infinities`, given the rows' own values."""
        # An infinite step leaves a blank, in the value itself or in a part that is filled.
        may_be_refused = np.isnan(values)
        for part in self._filled_parts:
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

    @lazy
    def _filled_parts(self) -> list["Expression"]:
        parts = (node.operands[0] for _, node in self._nodes() if node.operation == "fill")
        return [part for part in parts if part.operands]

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

    def _nodes(self, depth: int = 1) -> Iterator[tuple[int, "Expression"]]:
        yield depth, self
        for operand in self.operands:
            yield from operand._nodes(depth + 1)


def made_finite(values: Floats) -> Floats:
    return np.where(np.isinf(values), np.sign(values) * NEARLY_INFINITE, values)
