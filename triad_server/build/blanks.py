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

# Rows times features that each candidate value is tried on, where features interact.
_TRIAL_CELLS = 8192


def worst_values(model: ScoringModel, rows: Floats, sign: float) -> dict[int, float]:
    """For each feature that the model uses and that is never missing, the value that harms most."""
    never_blank = [at for at in sorted(model.scored_features) if not np.isnan(rows[:, at]).any()]
    shapes = model.terms()[1] if model.is_additive else []
    if shapes and all(len(shape.axes) == 1 for shape in shapes):
        by_feature = {model.schema.positions[shape.name]: shape for shape in shapes}
        # The first slot and the last, missing and unknown, hold no value.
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
    """The sample's mean score when everyone is given each value in turn."""
    trial, means = sample.copy(), []
    for value in values:
        trial[:, at] = value
        means.append(model.raw_scores(trial).mean())
    return np.array(means)
