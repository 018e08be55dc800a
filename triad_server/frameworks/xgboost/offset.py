"""Notice a model trained from a `base_margin`, which XGBoost does not save.

XGBoost sets `base_score` to the labels' weighted mean, with or without a margin. Where that mean is
this data's, the data and its weights are the training's, and the first tree shows whether every row
began at `base_score`. Where it is not, weights could explain anything, and nothing is concluded.
"""

import numpy as np

from triad_server.frameworks.xgboost.document import Document
from triad_server.model.arrays import Floats

_STANDARD_ERRORS, _SPLIT_ERRORS = 6, 4


def shows_offset(document: Document, labels: Floats, weights: Floats | None) -> bool:
    weights = np.ones(len(labels)) if weights is None else weights
    mean, hessian = document.base_score, _row_hessian(document)
    same_data = np.isclose(np.average(labels, weights=weights), mean, rtol=1e-6, atol=0)
    if hessian is None or not same_data or not document.base_was_estimated:
        return False
    covers = document.trees[0].cover
    # The first tree saw a share of the rows, or all of them with their weights in another unit.
    units = [hessian] * bool(covers[0] <= 1.001 * hessian * weights.sum())
    units.append(covers[0] / weights.sum())
    if (weights == weights.round()).all():
        # Rows that began alike have one hessian, so a node has a whole number of them.
        units = [unit for unit in units if unit and _are_whole(covers / unit)]
    if not units or not units[0]:
        return True
    # At the mean the gradients cancel, but for rounding and for the luck of a subsample.
    gradients = weights * (mean - labels) * units[0] / hessian
    share = covers[0] / units[0] / weights.sum()
    luck = np.sqrt(max(share * (1 - share), 0) * (gradients @ gradients))
    rounding = 1e-5 * (np.abs(gradients).sum() + abs(mean) * covers[0] / hessian)
    at_root = np.abs(document.first_node_values[:1]).sum() * covers[0]
    return bool(at_root > _STANDARD_ERRORS * luck + rounding)


def had_other_weights(document: Document, labels: Floats, weights: Floats | None) -> bool:
    """Whether `base_score` is too far from this data's mean for a mere split to explain it."""
    gap = abs(np.average(labels, weights=weights) - document.base_score)
    error = labels.std() / np.sqrt(len(labels))
    is_a_mean = document.base_was_estimated and _row_hessian(document) is not None
    return bool(is_a_mean and gap > _SPLIT_ERRORS * error)


def _are_whole(numbers: Floats) -> bool:
    return bool(np.allclose(numbers, numbers.round(), rtol=1e-5, atol=0.01))


def _row_hessian(document: Document) -> float | None:
    """That of a row of weight 1 at `base_score`, if it does not depend on the row's label."""
    mean, parameters = document.base_score, document.objective_parameters
    if parameters.get("scale_pos_weight", "1") != "1":
        return None
    if document.objective in ("binary:logistic", "reg:logistic"):
        return mean * (1 - mean)
    if document.objective == "count:poisson" and parameters.get("max_delta_step") == "0.699999988":
        return float(mean * np.exp(0.7))
    return 1.0 if document.objective == "reg:squarederror" else None
