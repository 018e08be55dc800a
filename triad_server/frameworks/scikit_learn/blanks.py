"""What scikit-learn's trees show of the missing values that they met in training.

A split that met no blank sends blanks to its side with more rows. A split that met some chooses
a side for them, and where the sides are nearly equal that is the larger one only half the time.
"""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from triad_server.frameworks.scikit_learn.source import EstimatorSource
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Floats
from triad_server.model.trees import Tree

_NEARLY_EQUAL = 0.1
# A smaller node may have met no blank by chance.
_LEAST_ROWS = 100
_FEWEST_THRESHOLDS = 10
_RETRAINED_TREES = 20


class BlankRoutingSource(EstimatorSource):
    """Trees in which each split has a side for blanks."""

    @abstractmethod
    def _counted_trees(self) -> list[Tree]:
        """List the trees, with each node's count of rows as its cover."""

    def never_saw_missing(self) -> set[int]:
        return {at for at, n in self._default_routed().items() if n >= _FEWEST_THRESHOLDS}

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        """Train the first trees again, on the data as it is and then with each usual fill.

        This tells where the routes cannot: a central fill often lies on each split's larger side.
        """
        features, rows = self.model.schema.features, training.rows
        numeric = (at for at in self._default_routed() if not features[at].categorical)
        suspects = [at for at in numeric if np.isnan(rows[:, at]).any()]
        if not suspects or self._is_reproduced(frame := training.frame(), training):
            return None
        blank = frame.iloc[:, suspects]
        fills: dict[str, Any] = {str(value): value for value in (0, -1, -999)}
        fills |= {"the median": blank.median(), "the mean": blank.mean()}
        # Fills that lie close together can grow the same trees, so every one that does is named.
        named = [
            name
            for name, fill in fills.items()
            if self._is_reproduced(frame.fillna(blank.fillna(fill)), training)
        ]
        return (suspects[0], " or ".join(named)) if named else None

    def _default_routed(self) -> dict[int, int]:
        """Count, for each feature whose splits all keep the default, its nearly even thresholds."""
        splits = [
            (t.column[s], t.threshold[s], t.nan_left[s], t.cover[t.left[s]], t.cover[t.right[s]])
            for t in self._counted_trees()
            for s in [t.left >= 0]
        ]
        column, threshold, nan_left, left, right = np.concatenate(splits, axis=1)
        total = left + right
        is_nearly_even = (np.abs(left - right) <= _NEARLY_EQUAL * total) & (total >= _LEAST_ROWS)
        return {
            feature: len(np.unique(threshold[is_nearly_even & (column == at)]))
            for at in np.setdiff1d(column, column[(nan_left == 1) != (left > right)])
            for feature in self.model.columns[int(at)].features
        }

    def _is_reproduced(self, frame: pd.DataFrame, training: Training) -> bool:
        """Tell whether the model's own parameters and seed grow its first trees from this frame."""
        own, again = self._counted_trees()[:_RETRAINED_TREES], clone(self.estimator)
        limits = {"n_estimators": len(own), "max_iter": len(own), "verbose": 0}
        again.set_params(**{name: limits[name] for name in again.get_params().keys() & limits})
        with warnings.catch_warnings(action="ignore"):
            try:
                again.fit(self.inputs_of(frame), self._targets(training), training.weights)
            except ValueError:  # Fitting the replicas will say what is wrong.
                return False
        grown = type(self)(again, frame)._counted_trees()
        return np.array_equal(_nodes(own), _nodes(grown))


def _nodes(trees: list[Tree]) -> Floats:
    return np.hstack([(tree.column, tree.threshold, tree.nan_left, tree.cover) for tree in trees])
