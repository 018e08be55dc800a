"""What one field moves in a model: derived features and columns, and where those jump."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from triad_server.lazy import lazy
from triad_server.method.what_if_trees import Sweep
from triad_server.model.additive import Linear
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import NO_SCORE, AnyColumn, Column, ColumnReader
from triad_server.model.curves import Curve, FormulaKind
from triad_server.model.ensemble import Ensemble
from triad_server.model.expressions import Expression
from triad_server.model.grid import slots_of
from triad_server.model.predictor import Predictor
from triad_server.model.scoring_model import ScoringModel

# Each of these only rises or only falls with one operand, while no operand changes its sign.
_MONOTONE = frozenset(
    {"input", "+", "-", "*", "/", "<", "<=", ">", ">=", "and", "or", "not", "if"}
    | {"min", "max", "abs", "log", "log1p", "sqrt", "exp", "fill", "round", "floor"}
    | {"year", "sum", "product", "mean", "smallest", "largest", "median", "count"}
)


class Influence:
    """One field's part in a model.

    `columns` are the positions of the used columns that change with the field. `edges` are the
    field's values just after which a column that is made straight from it makes the score jump.
    If the field `is_indirect`, it also acts through a formula, so there are more edges, which
    depend on the applicant. If it `has_slope`, the score also changes between the edges.

    If it `is_exact`, no edge can lie between two values with the same `landmarks`, and between two
    edges the score only rises or only falls. So a search of the field misses nothing.
    """

    def __init__(self, scorer: ScoringModel, model: ScoringModel, at: int) -> None:
        """Study the field at position `at` of `model`, which is a form of the guard's `scorer`."""
        schema, predictor = model.schema, model.predictor
        self._at, self._scorer = at, scorer
        self._derived = {f: schema.expressions[f] for f in schema.derived_from[at]}
        self._moved = {at, *self._derived}
        used = sorted(set(predictor.used_columns()))
        positions = [c for c in used if not self._moved.isdisjoint(model.columns[c].features)]
        self.columns = np.array(positions, dtype=np.intp)
        self._columns = [model.columns[c] for c in positions]
        self._reader = ColumnReader(self._columns, len(schema))
        self._thresholds = [np.array([-np.inf, *predictor.edges(c), np.inf]) for c in positions]
        self.may_be_refused = any(
            each.refused_infinities or not schema.features[f].takes_missing
            for f, each in self._derived.items()
        ) or any(
            own.feature in self._moved and NO_SCORE in own.constants
            for column in scorer.columns
            for own in column.inputs
        )
        # Two fields that have one of these in common cannot be varied apart from each other.
        self.outputs = frozenset([*positions, *(~feature for feature in self._derived)])
        self.edges = model.edges(at)
        self._is_unchanged = all(isinstance(c, Column) and c.is_unchanged for c in self._columns)
        self.is_indirect = bool(self._derived) or not all(
            isinstance(column, Column) for column in self._columns
        )

        # Each member that changes between the edges, with its inputs that the field moves.
        sloped: list[tuple[Predictor, list[Column]]] = []
        for member, its_columns in _members_of(predictor):
            moved = (model.columns[c] for c in positions if c in its_columns)
            inputs = [own for c in moved for own in c.inputs if own.feature in self._moved]
            if not member.is_stepwise() and any(own.passes.any() for own in inputs):
                sloped.append((member, inputs))
        is_number = not schema.features[at].categorical
        self.has_slope = is_number and bool(sloped)
        # One line cannot turn, whatever link follows it. A sum of two lines' links can.
        is_one_line = len(sloped) == 1 and all(
            isinstance(member, Linear) and (not self.is_indirect or len(inputs) == 1)
            for member, inputs in sloped
        )
        self.is_exact = not is_number or (
            all(_is_monotone(each, {at}) for each in self._derived.values())
            and all(map(self._has_monotone_function, self._columns))
            and (is_one_line or not self.has_slope)
        )

    def sweep(self, row: Floats, values: Floats) -> Sweep:
        """Compute the columns for a row whose field takes each of some values."""
        if self.is_indirect:
            return Sweep(self.columns, self._reader.read(self._trials(row, values)).T.copy())
        if self._is_unchanged:
            return Sweep(self.columns, values[None].repeat(len(self._columns), axis=0))
        return Sweep(self.columns, self._reader_of_values.read(values[:, None]).T.copy())

    def sweep_with(self, other: "Influence", rows: Floats) -> Sweep:
        """Compute the columns that either of two fields moves, for rows in which both vary."""
        columns, firsts = np.unique(np.append(self.columns, other.columns), return_index=True)
        values = np.vstack((self._reader.read(rows).T, other._reader.read(rows).T))
        return Sweep(columns, values[firsts])

    def refused(self, row: Floats, values: Floats) -> list[int]:
        """List the positions of the values for which the model has no score."""
        return (
            list(self._scorer.errors_of(self._trials(row, values))) if self.may_be_refused else []
        )

    def landmarks(self, row: Floats, values: Floats) -> Floats:
        """Describe each value by the bins and signs of all that it moves, as landmark by value."""
        trials = self._trials(row, values)
        marks: list[Floats | Ints] = [np.zeros(len(values))]
        marks[0][self.refused(row, values)] = 1
        marks += [s for each in self._derived.values() for s in _signs(each, {self._at}, trials)]
        marks += map(slots_of, self._thresholds, self._reader.read(trials).T)
        for column in self._columns:
            marks += [slots_of(own.keys, trials[:, own.feature]) for own in column.inputs]
            if isinstance(column, Column):
                continue
            inputs = np.column_stack([own.of(trials[:, own.feature]) for own in column.inputs])
            if isinstance(column.function, Expression):
                marks += _signs(column.function, self._passing_inputs(column), inputs)
            elif isinstance(column.function, Curve):
                marks.append(slots_of(column.function.keys, inputs[:, 0]))
        return np.array(marks, dtype=np.float64)

    @lazy
    def _reader_of_values(self) -> ColumnReader:
        """Make a reader that needs only the field's values, for a field that is not indirect."""
        return ColumnReader([replace(column.inputs[0], feature=0) for column in self._columns], 1)

    def _trials(self, row: Floats, values: Floats) -> Floats:
        trials = row[None].repeat(len(values), axis=0)
        trials[:, self._at] = values
        self._scorer.schema.update_derived(trials, [self._at])
        return trials

    def _passing_inputs(self, column: AnyColumn) -> set[int]:
        """Find the inputs of a column that change between the edges of their own bins."""
        inputs = enumerate(column.inputs)
        return {at for at, own in inputs if own.feature in self._moved and own.passes.any()}

    def _has_monotone_function(self, column: AnyColumn) -> bool:
        if isinstance(column, Column) or not (passing := self._passing_inputs(column)):
            return True
        function = column.function
        if isinstance(function, Curve):
            # Of a curve's pieces, only a polynomial with a square or a higher power can turn.
            return not function.parameters[function.forms == FormulaKind.POLYNOMIAL, 4:].any()
        return isinstance(function, Expression) and _is_monotone(function, passing)


def _members_of(predictor: Predictor, start: int = 0) -> Iterator[tuple[Predictor, range]]:
    """Yield each innermost member with the positions of its columns. A lone predictor is one."""
    if isinstance(predictor, Ensemble):
        for member, columns in predictor.with_columns():
            yield from _members_of(member.predictor, start + columns.start)
    else:
        yield predictor, range(start, start + predictor.n_columns)


def _parts_reading(expression: Expression, inputs: set[int]) -> list[Expression]:
    """List the expression and those of its parts that read any of some inputs."""
    if inputs.isdisjoint(expression.inputs):
        return []
    return [expression, *(p for each in expression.operands for p in _parts_reading(each, inputs))]


def _is_monotone(expression: Expression, inputs: set[int]) -> bool:
    """Tell whether an expression can turn, as the inputs move, only where a part changes sign."""
    operations = [part.operation for part in _parts_reading(expression, inputs)]
    return operations.count("input") == 1 and _MONOTONE.issuperset(operations)


def _signs(expression: Expression, inputs: set[int], rows: Floats) -> list[Floats]:
    """Compute the sign of each part that reads the inputs, with -2 where it has no value."""
    return [np.fmax(np.sign(p.evaluate(rows)), -2) for p in _parts_reading(expression, inputs)]
