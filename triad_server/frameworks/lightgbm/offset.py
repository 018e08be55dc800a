"""Notice a booster trained from an `init_score`, which its file does not hold."""

import numpy as np

from triad_server.frameworks.lightgbm.text import LightGbmText
from triad_server.frameworks.lightgbm.trees import read_reals
from triad_server.model.arrays import Floats

# These start from the labels' mean. A median can be 0 by itself, so says nothing.
_MEAN_OBJECTIVES = {"binary", "cross_entropy", "regression", "poisson", "gamma", "tweedie"}


def shows_offset(model: LightGbmText) -> bool:
    """LightGBM folds its own starting score into the first tree, and marks that with a shrinkage
    of 1. Without the mark it started from an offset, or from labels whose mean is exactly neutral.
    """
    parameters, tree = model.parameters, model.first_tree
    should_have_mark = (
        model.objective in _MEAN_OBJECTIVES
        and parameters.get("boost_from_average") == "1"
        and parameters.get("boosting") in ("gbdt", "goss")
    )
    n_leaves = int(tree["num_leaves"])
    if not should_have_mark or tree.get("shrinkage", "1") == "1" or n_leaves == 1:
        return False

    def per_leaf(key: str) -> Floats:
        return read_reals([tree], key, np.array([n_leaves]))

    value, hessian = per_leaf("leaf_value"), per_leaf("leaf_weight")
    began_at_the_mean = abs(value @ hessian) <= 1e-6 * np.abs(value) @ hessian
    # At a score of 0, each row of a logistic model has a hessian of a quarter.
    quarter = 0.25 * model.link.scale**2 * per_leaf("leaf_count").sum()
    began_at_even_odds = (
        model.objective == "binary" and abs(hessian.sum() - quarter) < 1e-3 * quarter
    )
    reweighted = parameters.get("scale_pos_weight", "1") != "1"
    return not (began_at_the_mean or began_at_even_odds or reweighted)
