"""The form that all scorecards share: a sum of points, with one column for each feature."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data.frames import plain_rows
from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.model.additive import MOST_DECIMALS, Linear
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.link import Calibration, Link, LinkKind
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel


def points_model(
    schema: Schema, columns: Sequence[Column], base: float, odds: Calibration | None = None
) -> ScoringModel:
    """Build the model that adds up the points.

    `odds` turns the points into log-odds. NaN in a column marks a slot that no applicant may reach.
    """
    points = np.concatenate([[base], *(column.constants for column in columns)])
    points = points[np.isfinite(points)]
    printed = (n for n in range(MOST_DECIMALS + 1) if (points.round(n) == points).all())
    predictor = Linear(base, np.ones(len(columns)), decimals=next(printed, 0))
    link = Link(LinkKind.IDENTITY, calibration=odds, own_points=(0.0, 1.0))
    return ScoringModel(schema, tuple(columns), predictor, link)


def by_bin(bins: Column, values: Floats) -> Column:
    """Replace each slot's bin number with that bin's value. A slot without a bin stays as it is."""
    has_bin = np.isfinite(bins.constants)
    numbers = np.where(has_bin, bins.constants, 0).astype(np.intp)
    return replace(bins, constants=np.where(has_bin, values[numbers], bins.constants))


class PointsSource(Source):
    """A sum of points. No library scores a table's, or those of a scorecard's replica."""

    framework = "scorecards"
    scored_by = "TRIAD's sum of the points"
    binary = True

    def __init__(self, model: ScoringModel, estimator: Any = None) -> None:
        self.model, self.library_object = model, estimator

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return False

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self.model.raw_scores(plain_rows(frame, self.model.schema))

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return None

    def refit(self, training: Training) -> Sequence[Source]:
        raise ModelError("a replica cannot be refitted")
