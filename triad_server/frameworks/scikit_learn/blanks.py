"""Which features scikit-learn's trees show to have had no missing value in training.

A split that met no blank sends blanks to its side with more rows. A split that met some chooses
a side for them, and where the sides are nearly equal that is the larger one only half the time.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.model.trees import Tree

_NEARLY_EQUAL = 0.1
# A smaller node may have met no blank by chance.
_LEAST_ROWS = 100
_FEWEST_THRESHOLDS = 10


def features_never_missing(trees: Sequence[Tree]) -> set[int]:
    """Find the features whose splits all keep the default. Each cover must be a count of rows."""
    splits = [
        (t.column[at], t.threshold[at], t.nan_left[at], t.cover[t.left[at]], t.cover[t.right[at]])
        for t in trees
        for at in [t.left >= 0]
    ]
    column, threshold, nan_left, left, right = np.concatenate(splits, axis=1)
    is_telling = (np.abs(left - right) <= _NEARLY_EQUAL * (left + right)) & (
        left + right >= _LEAST_ROWS
    )
    return {
        int(at)
        for at in np.setdiff1d(column, column[(nan_left == 1) != (left > right)])
        if len(np.unique(threshold[is_telling & (column == at)])) >= _FEWEST_THRESHOLDS
    }
