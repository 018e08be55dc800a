"""Exact mode: an additive model's contributions are cells of its term tensors."""

import math
from collections.abc import Sequence

import numpy as np

from triad_server.method.attribution import Mode
from triad_server.method.shrinkage import Shrinkage, Tau2Method, estimate_tau2, sigma2_of
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.grid import Grid
from triad_server.model.membership import Membership
from triad_server.model.schema import Schema
from triad_server.model.terms import TermData


class ExactAttribution:
    """The attribution of exact mode, with the cells of all the terms laid end to end."""

    mode: Mode = "exact"

    def __init__(
        self, schema: Schema, intercept: float, terms: Sequence[TermData], decay: float
    ) -> None:
        self.intercept = intercept
        self.terms = tuple(terms)
        self.decay = decay
        members = [[schema.positions[name] for name in term.features] for term in terms]
        self.membership = Membership(members, len(schema))
        self._grid = Grid([axis.keys for term in terms for axis in term.axes])
        self._strides = np.array(
            [math.prod(term.f.shape[axis + 1 :]) for term in terms for axis in range(term.f.ndim)]
        )
        self.term_starts = starts_of([term.f.size for term in terms])[:-1]
        self._f = np.concatenate([term.f.ravel() for term in terms])
        self._v = np.concatenate([np.where(term.n > 0, term.v, np.inf).ravel() for term in terms])
        self._has_lines = any(term.slope is not None for term in terms)
        if self._has_lines:
            self._line_features = [features[0] for features in members]
            self._slope, self._pivot = np.hstack(list(map(_line_of, terms)))

    def contributions(self, rows: Floats) -> tuple[Floats, Floats]:
        cells = self.cells(rows)
        return self.scores_in(cells, rows), self._v[cells]

    def served_contributions(self, rows: Floats) -> Floats:
        return self.scores_in(self.cells(rows), rows)

    def replica_contributions(self, rows: Floats) -> Floats | None:
        stacks = [term.replica_f for term in self.terms if term.replica_f is not None]
        if len(stacks) < len(self.terms) or len({len(stack) for stack in stacks}) > 1:
            return None
        tables = np.hstack([stack.reshape(len(stack), -1) for stack in stacks])
        cells = self.cells(rows)
        by_replica = tables[:, cells]
        if self._has_lines:
            # Only a replica's mean in each bin is stored, so it takes the served model's slope.
            by_replica += self._rise_within(cells, rows)
        return by_replica.transpose(1, 0, 2)

    def estimate_tau2(self, rows: Floats, weights: Floats, method: Tau2Method) -> Floats:
        return np.array([estimate_tau2(term, method) for term in self.terms])

    def shrinkage(self, tau2: Floats) -> list[Shrinkage]:
        pairs = zip(self.terms, tau2.tolist(), strict=True)
        return [Shrinkage(term.name, signal, sigma2_of(term)) for term, signal in pairs]

    def scores_in(self, cells: Ints, rows: Floats) -> Floats:
        f = self._f[cells]
        if self._has_lines:
            f += self._rise_within(cells, rows)
        return f

    def _rise_within(self, cells: Ints, rows: Floats) -> Floats:
        """Compute what each linear term adds between the pivot of the value's bin and the value."""
        slope = self._slope[cells]
        with np.errstate(over="ignore"):  # The guard refuses a score that is not finite.
            distance = np.where(slope == 0, 0, rows[:, self._line_features] - self._pivot[cells])
            rise = slope * distance
        return np.where(np.isinf(rise), np.nan, rise)

    def cells(self, rows: Floats) -> Ints:
        slots = self._grid.locate(self.membership.from_features(rows))
        if self.membership.one_to_one:
            return slots
        offsets: Ints = (slots - self._grid.starts) * self._strides
        return self.membership.to_terms(np.add, offsets) + self.term_starts


def _line_of(term: TermData) -> Floats:
    """Stack a term's slopes and pivots, which are zeros for a term that is not linear."""
    return np.zeros((2, term.f.size)) if term.slope is None else np.array([term.slope, term.pivot])
