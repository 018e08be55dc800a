"""Tests for a model trained from a `base_margin` (an offset), which XGBoost does not save.

XGBoost sets `base_score` to the labels' weighted mean, with or without an offset. If `base_score`
equals this data's mean, then the data and weights are those of training, and the first tree shows
whether every row began at `base_score`. If not, unknown weights could explain any first tree, and
nothing is concluded.
"""

import numpy as np

from triad_server.frameworks.xgboost.document import SavedBooster
from triad_server.model.arrays import Floats

_STANDARD_ERRORS, _SPLIT_ERRORS = 6, 4


def shows_offset(document: SavedBooster, labels: Floats, weights: Floats | None) -> bool:
    """Say whether the first tree proves that some rows did not begin at `base_score`."""
    weights = np.ones(len(labels)) if weights is None else weights
    mean, hessian = document.base_score, _row_hessian(document)
    same_data = np.isclose(np.average(labels, weights=weights), mean, rtol=1e-6, atol=0)
    if hessian is None or not same_data or not document.base_was_estimated:
        return False
    covers = document.trees[0].cover
    # The cover that one unit of weight can have: the row's hessian, if the first tree saw a
    # subsample, or the root's cover per unit, if it saw all rows with rescaled weights.
    units = [hessian] * bool(covers[0] <= 1.001 * hessian * weights.sum())
    units.append(covers[0] / weights.sum())
    if (weights == weights.round()).all():
        # Rows that began at one score share one hessian, so each cover is a whole multiple of it.
        units = [unit for unit in units if unit and _are_whole(covers / unit)]
    if not units or not units[0]:
        return True
    # At the mean the gradients sum to zero, apart from rounding and a subsample's sampling error.
    gradients = weights * (mean - labels) * units[0] / hessian
    share = covers[0] / units[0] / weights.sum()
    sampling_error = np.sqrt(max(share * (1 - share), 0) * (gradients @ gradients))
    rounding = 1e-5 * (np.abs(gradients).sum() + abs(mean) * covers[0] / hessian)
    at_root = np.abs(document.first_node_values[:1]).sum() * covers[0]
    return bool(at_root > _STANDARD_ERRORS * sampling_error + rounding)


def had_other_weights(document: SavedBooster, labels: Floats, weights: Floats | None) -> bool:
    """Say whether `base_score` is too far from this data's mean for sampling error to explain."""
    gap = abs(np.average(labels, weights=weights) - document.base_score)
    error = labels.std() / np.sqrt(len(labels))
    is_a_mean = document.base_was_estimated and _row_hessian(document) is not None
    return bool(is_a_mean and gap > _SPLIT_ERRORS * error)


def _are_whole(numbers: Floats) -> bool:
    return bool(np.allclose(numbers, numbers.round(), rtol=1e-5, atol=0.01))


def _row_hessian(document: SavedBooster) -> float | None:
    """Compute the hessian of a row of weight 1 whose score is `base_score`.

    The result is None where that hessian depends on the row's label, or is not known.
    """
    mean, parameters = document.base_score, document.objective_parameters
    if parameters.get("scale_pos_weight", "1") != "1":
        return None
    if document.objective in ("binary:logistic", "reg:logistic"):
        return mean * (1 - mean)
    if document.objective == "count:poisson" and parameters.get("max_delta_step") == "0.699999988":
        return float(mean * np.exp(0.7))
    return 1.0 if document.objective == "reg:squarederror" else None
