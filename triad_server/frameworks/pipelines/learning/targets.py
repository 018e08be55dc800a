"""The final model's columns, as things to be learnt and proved."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from triad_server.frameworks.pipelines.learning.formulas import PRECISION, are_same
from triad_server.frameworks.pipelines.learning.pieces import (
    CurveTable,
    PieceTable,
    Reachable,
    StepTable,
    sides_of,
)
from triad_server.model.arrays import Bools, Floats
from triad_server.model.columns import NO_SCORE, AnyColumn, Column
from triad_server.model.computed_columns import ComputedColumn, Lookup
from triad_server.model.ensemble import Ensemble
from triad_server.model.predictor import Predictor
from triad_server.model.scoring_model import ScoringModel

# A proof allows a formula this many times the error that its fit was allowed.
_PROOF_SLACK = 20


class Need(Enum):
    """What must be right about a column's value for the score to be right."""

    SIDE = auto()  # Which side of each threshold it is on.
    CODE = auto()  # Every bit of it.
    SIZE = auto()  # Its size, but for rounding.


@dataclass(frozen=True, eq=False)
class Target:
    """A column of one of the final model's features. `edges` are the thresholds on it."""

    column: AnyColumn
    need: Need
    edges: Floats | None = None

    @property
    def feature(self) -> int:
        return self.column.features[0]

    @property
    def key(self) -> object:
        """Return a key that is equal for two targets that one learnt column can serve."""
        return (
            self.column.signature,
            self.need,
            None if self.edges is None else self.edges.tobytes(),
        )

    def of(self, final_rows: Floats) -> Floats:
        return values_of(self.column, final_rows)

    def table(self, spread: float, low: float, high: float, reachable: Reachable) -> PieceTable:
        if self.need is Need.SIZE:
            return CurveTable(spread, low, high, reachable)
        return StepTable(self.edges)

    def agrees(self, ours: Floats, theirs: Floats, spread: float) -> Bools:
        if self.need is not Need.SIZE:
            return are_same(sides_of(self.edges, ours), sides_of(self.edges, theirs))
        tolerance = _PROOF_SLACK * PRECISION
        return np.isclose(ours, theirs, tolerance, tolerance * spread, equal_nan=True)


def values_of(column: AnyColumn, rows: Floats) -> Floats:
    """Compute a column of one feature, with NO_SCORE wherever a step before it has none."""
    given = rows[:, column.features[0]]
    values = column.of(given) if isinstance(column, Column) else column.read(rows)
    for own in column.inputs:
        values = np.where((given == NO_SCORE) | (own.of(given) == NO_SCORE), NO_SCORE, values)
    return values


def targets_of(model: ScoringModel) -> list[list[Target]]:
    """List what to learn for each column: itself, or each input if it joins several features."""
    targets = []
    for at, column in enumerate(model.columns):
        if isinstance(column, ComputedColumn) and _is_joint(column):
            need = Need.CODE if isinstance(column.function, Lookup) else Need.SIZE
            targets.append([Target(own, need) for own in column.inputs])
        elif model.schema.features[column.features[0]].categorical or _is_binned(column):
            targets.append([Target(column, Need.CODE)])
        elif _is_stepwise(model.predictor, at):
            targets.append([Target(column, Need.SIDE, model.predictor.edges(at))])
        else:
            targets.append([Target(column, Need.SIZE)])
    return targets


def assembled(column: AnyColumn, learnt: Sequence[AnyColumn]) -> AnyColumn | None:
    """Replace a column by what was learnt of its targets, unless that would nest two formulas."""
    if not (isinstance(column, ComputedColumn) and _is_joint(column)):
        return learnt[0]
    inputs = tuple(each for each in learnt if isinstance(each, Column))
    return replace(column, inputs=inputs) if len(inputs) == len(learnt) else None


def _is_joint(column: ComputedColumn) -> bool:
    return len(column.features) > 1


def _is_binned(column: AnyColumn) -> bool:
    if isinstance(column, Column):
        return not column.passes.any()
    return isinstance(column.function, Lookup)


def _is_stepwise(predictor: Predictor, column: int) -> bool:
    if not isinstance(predictor, Ensemble):
        return predictor.is_stepwise()
    member, own = next(pair for pair in predictor.with_columns() if column < pair[1].stop)
    return _is_stepwise(member.predictor, column - own.start)
