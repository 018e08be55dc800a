"""The terms of an additive model as tensors over bins, which is the form that exact mode reads."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from triad_server.errors import ModelError
from triad_server.model.arrays import LARGEST_FLOAT, Floats, Ints
from triad_server.model.grid import points_of, slots_of
from triad_server.model.schema import Feature, Schema


@dataclass(frozen=True, eq=False)
class Axis:
    """The slots along one feature: missing first, then its bins or levels, and unknown last."""

    feature: Feature
    edges: Floats = field(default_factory=lambda: np.empty(0))
    edge_in_upper_bin: bool = False

    def __post_init__(self) -> None:
        if not (np.isfinite(self.edges).all() and (self.edges[1:] > self.edges[:-1]).all()):
            raise ModelError(f"the bin edges of feature '{self.feature.name}' do not rise")

    @classmethod
    def of(cls, feature: Feature, edges: Floats, edge_in_upper_bin: bool = False) -> "Axis":
        """Cut a numeric feature at the edges. A categorical feature has its levels instead."""
        return cls(feature) if feature.categorical else cls(feature, edges, edge_in_upper_bin)

    @property
    def keys(self) -> Floats:
        """Return the largest encoded value in each slot."""
        if self.feature.categorical:
            return np.array([-np.inf, *self.feature.codes, np.inf])
        tops = np.nextafter(self.edges, -np.inf) if self.edge_in_upper_bin else self.edges
        return np.concatenate(([-np.inf], tops, [LARGEST_FLOAT, np.inf]))

    @property
    def size(self) -> int:
        return 2 + (len(self.feature.codes) if self.feature.categorical else len(self.edges) + 1)


@dataclass(frozen=True, eq=False)
class UncentredTerm:
    """One term as the model scores it. In a linear term, a value x scores `scores + slope * x`.

    `origins` is for a term that sums some of the model's own tables. It maps each table's number to
    the cell of that table which lies behind each cell of the term.
    """

    axes: tuple[Axis, ...]
    scores: Floats
    slope: Floats | None = None
    origins: dict[int, tuple[Ints, ...]] | None = None

    @property
    def features(self) -> frozenset[str]:
        return frozenset(axis.feature.name for axis in self.axes)

    @property
    def name(self) -> str:
        return " & ".join(axis.feature.name for axis in self.axes)

    def contributions(self, schema: Schema, rows: Floats) -> Floats:
        cells = cells_of(self.axes, schema, rows)
        scores: Floats = self.scores.ravel()[cells]
        if self.slope is None:
            return scores
        values = rows[:, schema.positions[self.name]]
        return scores + self.slope[cells] * np.where(self.slope[cells] == 0, 0, values)

    def with_edges(self, more: Floats) -> "UncentredTerm":
        """Cut a term of one feature into finer bins, without changing any score."""
        (axis,), slope = self.axes, self.slope
        finer = Axis(axis.feature, np.union1d(axis.edges, more))
        slots = slots_of(axis.keys, points_of(finer.keys))
        return UncentredTerm((finer,), self.scores[slots], None if slope is None else slope[slots])


class TermData:
    """One additive term, as tensors with a cell for each bin.

    Parameters
    ----------
    f : array-like
        The contribution in each cell, centred on the training rows.
    v : array-like
        The sampling variance of `f`.
    n : array-like
        The training rows in each cell, or their summed weights.
    axes : tuple of Axis, optional
        One for each feature: missing first, then the bins or levels, and unknown last.
    replica_f : array, optional
        Each replica's own version of `f`, stacked.
    slope, pivot : array, optional
        Only for a linear model's term, where a value x contributes `f + slope * (x - pivot)`.
    """

    def __init__(
        self,
        f: ArrayLike,
        v: ArrayLike,
        n: ArrayLike,
        axes: tuple[Axis, ...] = (),
        replica_f: Floats | None = None,
        slope: Floats | None = None,
        pivot: Floats | None = None,
    ) -> None:
        self.f, self.v, self.n = (np.asarray(tensor, dtype=np.float64) for tensor in (f, v, n))
        self.axes = axes
        self.replica_f, self.slope, self.pivot = replica_f, slope, pivot
        shape = shape_of(axes) or self.f.shape
        if not self.f.shape == self.v.shape == self.n.shape == shape:
            raise ModelError(f"term '{self.name}': f, v and n must have the shape of its axes")
        line = [each.shape for each in (slope, pivot) if each is not None]
        if line not in ([], [(self.f.size,)] * 2) or (line and self.f.ndim > 1):
            raise ModelError(
                f"term '{self.name}': a line needs one axis, with a slope for each bin"
            )
        finite = all(np.isfinite(tensor).all() for tensor in (self.f, self.v, self.n))
        if not finite or (self.v < 0).any() or (self.n < 0).any() or not self.n.any():
            raise ModelError(f"term '{self.name}' needs finite f, v >= 0, n >= 0 and some mass")

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(axis.feature.name for axis in self.axes)

    @property
    def name(self) -> str:
        return " & ".join(self.features)

    def __repr__(self) -> str:
        return f"TermData({self.name!r}, shape={self.f.shape})"


def shape_of(axes: tuple[Axis, ...]) -> tuple[int, ...]:
    return tuple(axis.size for axis in axes)


def cells_of(axes: tuple[Axis, ...], schema: Schema, rows: Floats) -> Ints:
    """Find the cell of a flattened tensor that each encoded row falls in."""
    slots = [slots_of(axis.keys, rows[:, schema.positions[axis.feature.name]]) for axis in axes]
    return np.ravel_multi_index(slots, shape_of(axes))


def mean_of(scores: Floats, mass: Floats) -> float:
    """Average the scores by mass. If all occupied cells have one score, return exactly that.

    Roundoff left in a constant term would pass for a signal with no variance.
    """
    occupied = scores[mass > 0]
    return float(occupied[0] if np.ptp(occupied) == 0 else np.average(scores, weights=mass))
