"""A bound on how far XGBoost's float32 raw score can be from the exact sum of its leaves.

Each addition is off by at most half the spacing of float32 at its result. Each running sum lies
between the sum of the trees' lowest leaves and the sum of their highest leaves. Adding up the half
spacings at those extremes gives a bound for every input. A statistical bound would be smaller but
unsafe: where leaves are tiny beside the score, their rounding errors all have one sign.
"""

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest

_UNIT = 2.0**-24


def rounding_bound(forest: Forest, weights: Floats, base_has_link: bool) -> float:
    """Compute the bound. `weights` are dart's, and the leaves of `forest` include them already."""
    lowest, highest = np.full(len(weights), np.inf), np.full(len(weights), -np.inf)
    np.minimum.at(lowest, forest.leaf_tree, forest.leaf_value)
    np.maximum.at(highest, forest.leaf_tree, forest.leaf_value)
    largest, base = np.maximum(-lowest, highest), forest.base_score
    # The base score goes through a float32 logarithm. Before a logit, 1 / p - 1 loses digits.
    error = _UNIT * (2 + 2 * abs(base) + np.exp(min(base, 17))) if base_has_link else 0.0
    if (weights != 1).any():
        # Dart adds the base score to a leaf, takes it off again, and multiplies by the weight.
        error += _UNIT * (abs(base) * np.abs(weights) + 3 * largest).sum()

    def adding_to(start: float) -> float:
        total = error
        reach = np.maximum(-(start + lowest.cumsum()), start + highest.cumsum())
        for size, leaf in zip(reach.tolist(), largest.tolist(), strict=True):
            # At worst an addition loses the whole leaf, so the leaf bounds its error too.
            total += min(_half_spacing(size + total), leaf)
        return float(total)

    # Older versions, and a GPU, add the base score last.
    last = adding_to(0.0)
    return max(adding_to(base), last + _half_spacing(abs(base) + largest.sum() + last))


def _half_spacing(size: float) -> float:
    return float(np.ldexp(_UNIT, np.frexp(size)[1] - 1)) if size else 0.0
