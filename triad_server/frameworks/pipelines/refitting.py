"""Refitting of a pipeline's steps on one bootstrap resample.

A replica must give the final model the same columns as the served pipeline does. So the steps that
estimate values (fills, scales, bins, target statistics) are refitted, and the steps that lay out
the columns (one-hot groups, codes, selections) are kept. A resample that lacks a rare level then
does no harm.
"""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import FeatureUnion, Pipeline

from triad_server.frameworks.copies import assign_folds
from triad_server.frameworks.pipelines.preprocessing import STEP_ERRORS, take
from triad_server.frameworks.pipelines.steps import (
    kind_of,
    learns_numbers,
    leaves_own_label_out,
    operations_of,
)
from triad_server.frameworks.pipelines.tracing import branches_of, is_passthrough
from triad_server.frameworks.training import Training
from triad_server.lazy import lazy
from triad_server.model.arrays import Ints

T = TypeVar("T")

_DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class OneResample(Training):
    """Training data that makes the final model's framework fit one replica, on the rows `drawn`.

    Its `rows` are the steps' output. `raw` is the training data from before the steps.
    """

    drawn: Ints
    raw: Training

    @lazy
    def copy_groups(self) -> Ints:
        """Find copies among the raw rows, since binning can make different rows alike."""
        return self.raw.copy_groups

    @property
    def cores(self) -> int:
        """Use one core, since the other replicas are being fitted on the rest."""
        return 1

    def resample(self, bag: int) -> Ints:
        return self.drawn

    def fit_each(self, fit_one: Callable[[Ints], T], all_rows_first: bool = False) -> list[T]:
        return [fit_one(self.drawn)]


@dataclass(frozen=True, eq=False)
class Refit:
    """How to refit steps on one resample. `groups` numbers its rows, with one number for copies."""

    seed: int
    groups: Ints


class ReplicaStep(BaseEstimator):  # type: ignore[misc]
    """A stand-in for a served step. Given `refit`, it is refitted, if that keeps its columns."""

    def __init__(self, served: Any, refit: Refit | None) -> None:
        self.served, self.refit, self.fitted_step = served, refit, served

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        if self.refit is not None:
            with suppress(*STEP_ERRORS):  # Refitting fails if the resample leaves a column empty.
                step = _seeded(self.served, self.refit.seed)
                if leaves_own_label_out(step):
                    output = _cross_fit(step, X, y, self.refit)
                else:
                    output = step.fit_transform(copy.deepcopy(X), y)
                if _source_columns(step, X) == _source_columns(self.served, X):
                    self.fitted_step = step
                    return output
        return self.served.transform(X)

    def transform(self, X: Any) -> Any:
        return self.fitted_step.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.fitted_step.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: the served step has its own setting already, and must not be changed."""
        return self

    def __sklearn_clone__(self) -> "ReplicaStep":
        return ReplicaStep(self.served, self.refit)

    def __sklearn_is_fitted__(self) -> bool:
        return True


def unfitted(step: Any, kept: Collection[int], refit: Refit | None) -> Any:
    """Copy the steps, to be fitted on a resample.

    A step stays as it is served if its `id` is in `kept`, or if there is no `refit`.
    """
    if is_passthrough(step):
        return step
    if kind_of(step) == ("sklearn", "Pipeline"):
        return Pipeline([(name, unfitted(inner, kept, refit)) for name, inner in step.steps])
    if kind_of(step) not in (("sklearn", "FeatureUnion"), ("sklearn", "ColumnTransformer")):
        return ReplicaStep(step, refit if learns_numbers(step) and id(step) not in kept else None)
    joined = clone(step).set_params(n_jobs=None, verbose=False)
    branches = [(name, unfitted(inner, kept, refit), at) for name, inner, at in branches_of(step)]
    if isinstance(joined, FeatureUnion):
        joined.transformer_list = [branch[:2] for branch in branches]
        weights, names = joined.transformer_weights or {}, dict(joined.transformer_list)
        joined.transformer_weights = {name: weights[name] for name in names if name in weights}
    else:
        # Each branch keeps the columns that it had in training, even if a selector chose them.
        joined.transformers = [branch for branch in branches if branch[0] != "remainder"]
        joined.remainder = {name: inner for name, inner, _ in branches}.get("remainder", "drop")
        taken = {at for *_, places in branches for at in places or ()}
        if dropped := [at for at in range(step.n_features_in_) if at not in taken]:
            joined.transformers.append(("dropped in training", "drop", dropped))
        joined.sparse_threshold = float(step.sparse_output_)
    return joined


def _cross_fit(encoder: Any, X: Any, y: Any, refit: Refit) -> Any:
    """Fit a target encoder, and encode each row with statistics from the other folds.

    The encoder's own `fit_transform` would put copies of a row in different folds, and so leak
    each row's label into its own value.
    """
    n_folds = cv if isinstance(cv := getattr(encoder, "cv", None), int) else _DEFAULT_FOLDS
    folds = assign_folds(refit.groups, y, n_folds, refit.seed)
    for_fold, parts, places = clone(encoder), [], []
    if hasattr(for_fold, "handle_unknown"):
        # A level that only one fold has is unknown to the other folds, which is no error here.
        for_fold.set_params(handle_unknown="value")
    for fold in np.unique(folds):
        inside, outside = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        for_fold.fit(take(X, outside, axis=0), y[outside])
        parts.append(for_fold.transform(take(X, inside, axis=0)))
        places.append(inside)
    encoder.fit(X, y)
    stacked = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
    return take(stacked, np.argsort(np.concatenate(places)), axis=0)


def _seeded(served: Any, seed: int) -> Any:
    """Make an unfitted copy of a step, which is seeded and uses one thread."""
    step = clone(served)
    own = step.get_params(deep=False)
    # scikit-learn marks a parameter that it no longer uses with the text "deprecated".
    if "random_state" in own and not isinstance(own["random_state"], str):
        step.random_state = seed
    if own.get("selection_criteria"):
        # A BinningProcess must select the served variables: they are fixed, and the criterion is
        # one that no other variable meets.
        step.fixed_variables = served.get_support(names=True).tolist()
        step.selection_criteria = {"quality_score": {"min": 1.0}}
    if "n_jobs" in own:
        step.n_jobs = None
    return step


def _source_columns(step: Any, given: Any) -> list[int]:
    return [operation.source for operation in operations_of(step, given)]
