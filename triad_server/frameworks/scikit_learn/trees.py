"""Single trees, random forests, extra trees and GradientBoosting, which share one kind of tree.

Such a tree rounds a value to float32, and compares the result with a float64 threshold.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor

from triad_server.errors import ModelError
from triad_server.frameworks.scikit_learn.blanks import BlankRoutingSource
from triad_server.frameworks.scikit_learn.source import EstimatorSource
from triad_server.lazy import lazy
from triad_server.model.forest import Forest
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature
from triad_server.model.trees import Tree, forest_of

# By default a forest grows with its data. A larger one and its eight replicas would fill a bundle.
MAX_SPLITS = 1_000_000


class ForestSource(BlankRoutingSource):
    """Averaged trees. A classifier's leaves hold probabilities, so its raw score is one too."""

    ESTIMATORS = tuple(
        family + task
        for family in ("RandomForest", "ExtraTrees", "DecisionTree", "ExtraTree")
        for task in ("Classifier", "Regressor")
    )

    def _counted_trees(self) -> list[Tree]:
        return [replace(_tree_of(each), cover=each.tree_.n_node_samples) for each in self._members]

    @property
    def _members(self) -> list[Any]:
        return list(getattr(self.estimator, "estimators_", [self.estimator]))

    def _feature(self, at: int, name: str) -> Feature:
        return Feature(name, takes_missing=self._takes_missing)

    @lazy
    def _takes_missing(self) -> bool:
        """Try a blank, since the answer depends on the release and on the parameters."""
        tree = self._members[0]
        blank = np.full((1, tree.n_features_in_), np.nan)
        names = getattr(tree, "feature_names_in_", None)
        try:
            tree.predict(blank if names is None else pd.DataFrame(blank, columns=names))
        except ValueError:
            return False
        return True

    def _predictor(self) -> Forest:
        members = self._members
        if (splits := sum(each.tree_.node_count // 2 for each in members)) > MAX_SPLITS:
            raise ModelError(
                f"the {type(self.estimator).__name__} has {splits:,} splits, over the limit of "
                f"{MAX_SPLITS:,}; train it with a min_samples_leaf or a max_depth"
            )
        trees = list(map(_tree_of, members))
        forest = forest_of(trees, self.estimator.n_features_in_, 0.0, "<=", "float32")
        return replace(forest, averaged=True)

    def _link(self) -> Link:
        return Link(LinkKind.PROBABILITY if self.binary else LinkKind.IDENTITY)

    def _raw_scores(self, inputs: Any) -> Any:
        model = self.estimator
        return model.predict_proba(inputs)[:, 1] if self.binary else model.predict(inputs)


class BoostingSource(EstimatorSource):
    ESTIMATORS = ("GradientBoostingClassifier", "GradientBoostingRegressor")

    def _predictor(self) -> Forest:
        model, start = self.estimator, self.estimator.init_
        constant = type(start) in (DummyClassifier, DummyRegressor)
        if start != "zero" and (not constant or start.strategy == "stratified"):
            raise ModelError(
                f"the {type(model).__name__} starts from the scores of a {type(start).__name__}, "
                "which its trees do not hold; TRIAD takes one trained with init=None or 'zero'"
            )
        trees = [_tree_of(each, model.learning_rate) for each in model.estimators_[:, 0]]
        return forest_of(trees, model.n_features_in_, self._base_score(), "<=", "float32")

    def _base_score(self) -> float:
        start, any_row = self.estimator.init_, np.zeros((1, self.estimator.n_features_in_))
        if start == "zero":
            return 0.0
        if not self.binary:
            return float(start.predict(any_row)[0])
        least = np.finfo(np.float64).eps  # scikit-learn keeps the probability off 0 and 1.
        probability = np.clip(start.predict_proba(any_row)[0, 1], least, 1 - least)
        return float(logit(probability)) / self._link().scale

    def _unfitted(self) -> Any:
        rounds = len(self.estimator.estimators_)
        return clone(self.estimator).set_params(n_estimators=rounds, n_iter_no_change=None)


def _tree_of(estimator: Any, learning_rate: float = 1.0) -> Tree:
    nodes = estimator.tree_
    return Tree(
        left=nodes.children_left,
        right=nodes.children_right,
        column=nodes.feature,
        threshold=nodes.threshold,
        nan_left=nodes.missing_go_to_left,
        value=learning_rate * nodes.value[:, 0, -1],  # In a classifier, the second class's share.
        cover=nodes.weighted_n_node_samples,
    )
