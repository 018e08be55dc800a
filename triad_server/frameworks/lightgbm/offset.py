"""What a booster's first tree says of an `init_score`, which its file does not hold."""

import numpy as np

from triad_server.frameworks.lightgbm.text import LightGbmText
from triad_server.frameworks.lightgbm.trees import read_reals
from triad_server.frameworks.training import Labels
from triad_server.model.arrays import Floats
from triad_server.model.number_grammar import parse_number

# For each objective that starts from the labels' mean, the mean at which that start is 0.
_NEUTRAL_MEANS = {
    "binary": 0.5, "cross_entropy": 0.5, "regression": 0, "poisson": 1, "gamma": 1, "tweedie": 1,
}  # fmt: skip
# Unless these parameters have their default values, a leaf's value does not give its gradient.
_PLAIN_LEAVES = {
    "bagging_freq": "0", "lambda_l1": "0", "max_delta_step": "0", "path_smooth": "0",
    "monotone_constraints": "", "use_quantized_grad": "0", "num_cat": "0",
}  # fmt: skip
_CLOSE = 1e-3


def started_from_offset(
    model: LightGbmText, labels: Labels | None, weights: Floats | None
) -> bool | None:
    """Tell whether training began from an offset, or return None if the first tree cannot show it.

    Without an offset, LightGBM starts from the labels' mean, adds that start to the first tree, and
    marks the tree with a shrinkage of 1. An unmarked tree started from an offset or from 0. The
    start is 0 if boost_from_average was off, or if the labels balance exactly.
    """
    parameters, block = model.parameters, model.first_tree
    if parameters.get("boosting") == "rf":  # LightGBM refuses an offset for a forest.
        return False
    if block.get("shrinkage") == "1":
        return None if parameters.get("learning_rate", "1") == "1" else False
    if model.objective not in _NEUTRAL_MEANS or not block.get("leaf_weight") or not parameters:
        return None
    tree = _FirstTree(model)
    if parameters.get("boost_from_average") == "0":
        return (labels is not None and _hessians_show_an_offset(tree, labels, weights)) or None
    if parameters.get("boosting") not in ("gbdt", "goss") or len(tree.values) == 1:
        return None
    if labels is not None:
        mean = np.average(labels.values, weights=weights)
        if abs(mean - _NEUTRAL_MEANS[model.objective]) <= 1e-6 * labels.values.std():
            return None
    return None if _may_have_balanced(tree, labels is not None) else True


class _FirstTree:
    """The value, summed Hessian and row count of each leaf in a booster's first tree."""

    def __init__(self, model: LightGbmText) -> None:
        self.model, block = model, model.first_tree
        n_leaves = np.array([int(block["num_leaves"])])
        self.values = read_reals([block], "leaf_value", n_leaves)
        self.hessians = read_reals([block], "leaf_weight", n_leaves)
        self.counts = read_reals([block], "leaf_count", n_leaves)
        # Each leaf's summed Hessian, as a number of unweighted rows at even odds.
        self.effective_rows = self.hessians / (0.25 * model.link.scale**2)

    def number(self, parameter: str, default: float) -> float:
        return parse_number(self.model.parameters.get(parameter, "")) or default

    def gradients_cancel(self) -> bool | None:
        """Tell whether the gradients sum to 0, as they do when training starts at the labels' mean.

        The answer is None if the gradients cannot be worked out from the leaves.
        """
        settings = self.model.parameters | self.model.first_tree
        if any(settings.get(name, usual) != usual for name, usual in _PLAIN_LEAVES.items()):
            return None
        gradients = self.values * (self.hessians + self.number("lambda_l2", 0))
        return bool(abs(gradients.sum()) <= 1e-5 * np.abs(gradients).sum())


def _hessians_show_an_offset(tree: _FirstTree, labels: Labels, weights: Floats | None) -> bool:
    """Tell whether the Hessians sum to less than they would if every row had started at 0.

    A row's logistic Hessian is largest at a score of 0, so any offset lowers the sum.
    """
    parameters = tree.model.parameters
    all_rows = tree.counts.sum() == len(labels.values)
    if tree.model.objective != "binary" or parameters.get("use_quantized_grad") == "1":
        return False
    by_class = np.where(labels.values, tree.number("scale_pos_weight", 1), 1)
    expected = (by_class if weights is None else by_class * weights).sum()
    return bool(all_rows and tree.effective_rows.sum() < (1 - _CLOSE) * expected)


def _may_have_balanced(tree: _FirstTree, labels_are_unbalanced: bool) -> bool:
    """Tell whether labels or class weights that are not at hand could have made the start 0."""
    if tree.model.objective not in ("binary", "cross_entropy"):
        cancel = tree.gradients_cancel()
        return bool(cancel) or (cancel is None and not labels_are_unbalanced)
    per_row = tree.effective_rows / np.maximum(tree.counts, 1)
    if np.ptp(per_row) <= _CLOSE * per_row.max():  # Every row had one weight and one start.
        return bool(per_row.max() >= 1 - _CLOSE)
    if tree.number("scale_pos_weight", 1) != 1:
        return not labels_are_unbalanced
    if (cancel := tree.gradients_cancel()) is not None:
        return cancel
    # Class weights average 1 or more, within sampling error, but an offset lowers every Hessian.
    return bool(tree.effective_rows.sum() >= 0.9 * tree.counts.sum())
