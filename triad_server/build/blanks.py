"""What a new model makes of a blank that training never saw.

Left to itself a library scores it as zero or as average, so leaving out a bad value would get an
applicant approved. It is scored as the feature's worst value instead.
"""

import numpy as np

from triad_server.frameworks.training import spread_sample
from triad_server.model.arrays import Floats
from triad_server.model.cuts import SLOT_QUANTILES
from triad_server.model.grid import points_of
from triad_server.model.scoring_model import ScoringModel

# Where features interact, each candidate value is tried on a sample of this many cells.
_TRIAL_CELLS = 8192


def worst_values(model: ScoringModel, rows: Floats, sign: float) -> dict[int, float]:
    """Find the most adverse value of each feature that is scored and never missing."""
    never_blank = [at for at in sorted(model.scored_features) if not np.isnan(rows[:, at]).any()]
    shapes = model.terms()[1] if model.is_additive else []
    if shapes and all(len(shape.axes) == 1 for shape in shapes):
        by_feature = {model.schema.positions[shape.name]: shape for shape in shapes}
        # The first slot is for a missing value, and the last for an unknown one.
        values = {at: points_of(by_feature[at].axes[0].keys)[1:-1] for at in never_blank}
        harms = {at: sign * by_feature[at].scores[1:-1] for at in never_blank}
    else:
        sample = spread_sample(rows, max(16, _TRIAL_CELLS // rows.shape[1]))
        values = {at: _candidates(model, at, rows[:, at]) for at in never_blank}
        harms = {at: sign * _mean_scores(model, sample, at, values[at]) for at in never_blank}
    return {at: float(values[at][harms[at].argmax()]) for at in never_blank}


def _candidates(model: ScoringModel, at: int, values: Floats) -> Floats:
    if model.schema.features[at].categorical:
        return np.unique(values)
    return np.unique(np.quantile(values, [0, *SLOT_QUANTILES, 1], method="lower"))


def _mean_scores(model: ScoringModel, sample: Floats, at: int, values: Floats) -> Floats:
    """Compute the sample's mean score when every row is given each value in turn."""
    trial, means = sample.copy(), []
    for value in values:
        trial[:, at] = value
        means.append(model.raw_scores(trial).mean())
    return np.array(means)
