"""An EBM's score from its unmodified tables.

It bins the way InterpretML describes, and shares no lookup with exact mode, which it guards.
"""

import math

import numpy as np

from triad_server.model.arrays import Floats, starts_of
from triad_server.scoring.ebm_json import EbmJson


class EbmScorer:
    library = "ebm"

    def __init__(self, model: EbmJson) -> None:
        axes = [axis for term in model.terms for axis in term.axes]
        self._columns = [model.schema.positions[axis.feature.name] for axis in axes]
        self.scoring_model = model.scoring_text
        self.scored_features = set(self._columns)
        self._intercept = model.intercept
        # Each level is a bin of its own, and all that lies past the last one is unknown.
        self._cuts = [
            np.arange(1.0, axis.size - 1) if axis.feature.categorical else axis.edges
            for axis in axes
        ]
        shapes = [term.scores.shape for term in model.terms]
        strides = [math.prod(shape[axis + 1 :]) for shape in shapes for axis in range(len(shape))]
        self._strides = np.array(strides)[:, None]
        self._first_axes = starts_of([len(shape) for shape in shapes])[:-1]
        self._first_cells = starts_of([math.prod(shape) for shape in shapes])[:-1]
        self._scores = np.concatenate([term.scores.ravel() for term in model.terms])

    def raw_scores(self, rows: Floats) -> Floats:
        columns = rows.T[self._columns]
        # A value equal to a cut belongs to the upper bin.
        below = [cuts.searchsorted(c, "right") for cuts, c in zip(self._cuts, columns, strict=True)]
        bins = np.where(np.isnan(columns), 0, np.array(below) + 1)
        cells = np.add.reduceat(bins * self._strides, self._first_axes)
        # Summed along rows in memory, so that a score does not depend on the size of its batch.
        scores = self._scores[np.ascontiguousarray(cells.T) + self._first_cells]
        total: Floats = scores.sum(axis=1) + self._intercept
        return total
