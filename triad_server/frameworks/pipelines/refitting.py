"""Refit a pipeline on one resample.

A replica must give the final model the same columns as the served pipeline does. So the steps that
estimate values (fills, scales, bins, target statistics) are refitted, and those that lay out the
columns (one-hot groups, codes, selections) are kept. A rare level may then be absent, at no harm.
"""

import copy
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import FeatureUnion, Pipeline

from triad_server.frameworks.pipelines.preprocessing import STEP_ERRORS
from triad_server.frameworks.pipelines.steps import kind_of, learns_numbers, operations_of
from triad_server.frameworks.pipelines.tracing import branches_of, is_passthrough
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Ints

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class OneResample(Training):
    """Has the final model's framework fit one replica, on the rows `drawn`."""

    drawn: Ints

    @property
    def cores(self) -> int:
        """The other replicas have the rest."""
        return 1

    def resample(self, bag: int) -> Ints:
        return self.drawn

    def fit_each(self, fit_one: Callable[[Ints], T], all_rows_first: bool = False) -> list[T]:
        return [fit_one(self.drawn)]


class ReplicaStep(BaseEstimator):  # type: ignore[misc]
    """Stands in for a served step. Given a `seed`, it is refitted if that keeps its columns."""

    def __init__(self, served: Any, seed: int | None) -> None:
        self.served, self.seed, self.fitted_step = served, seed, served

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        if self.seed is not None:
            with suppress(*STEP_ERRORS):  # As for a column that the resample leaves empty.
                step = _seeded(self.served, self.seed)
                output = step.fit_transform(copy.deepcopy(X), y)
                if _layout(step, X) == _layout(self.served, X):
                    self.fitted_step = step
                    return output
        return self.served.transform(X)

    def transform(self, X: Any) -> Any:
        return self.fitted_step.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.fitted_step.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """The served step has its own setting already, and must not be changed."""
        return self

    def __sklearn_clone__(self) -> "ReplicaStep":
        return ReplicaStep(self.served, self.seed)

    def __sklearn_is_fitted__(self) -> bool:
        return True


def unfitted(step: Any, kept: Collection[int], seed: int | None) -> Any:
    """Steps to fit on a resample. Those in `kept`, by `id`, stay; without a seed, all do."""
    if is_passthrough(step):
        return step
    if kind_of(step) == ("sklearn", "Pipeline"):
        return Pipeline([(name, unfitted(inner, kept, seed)) for name, inner in step.steps])
    if kind_of(step) not in (("sklearn", "FeatureUnion"), ("sklearn", "ColumnTransformer")):
        return ReplicaStep(step, seed if learns_numbers(step) and id(step) not in kept else None)
    joined = clone(step).set_params(n_jobs=None, verbose=False)
    branches = [(name, unfitted(inner, kept, seed), at) for name, inner, at in branches_of(step)]
    if isinstance(joined, FeatureUnion):
        joined.transformer_list = [branch[:2] for branch in branches]
        weights = joined.transformer_weights or {}
        joined.transformer_weights = {
            name: weights[name] for name, *_ in branches if name in weights
        }
    else:
        # The columns are those that were chosen in training, even by a selector on their types.
        joined.transformers = [branch for branch in branches if branch[0] != "remainder"]
        joined.remainder = next(
            (inner for name, inner, _ in branches if name == "remainder"), "drop"
        )
        taken = {at for *_, places in branches for at in places or ()}
        if dropped := [at for at in range(step.n_features_in_) if at not in taken]:
            joined.transformers.append(("dropped in training", "drop", dropped))
        joined.sparse_threshold = float(step.sparse_output_)
    return joined


def _seeded(served: Any, seed: int) -> Any:
    step = clone(served)
    own = step.get_params(deep=False)
    if not isinstance(own.get("random_state", "absent or deprecated"), str):
        step.random_state = seed
    elif isinstance(own.get("cv"), int):  # From scikit-learn 1.9, only the folds take a seed.
        folds = StratifiedKFold if served.target_type_ == "binary" else KFold
        if own.get("shuffle") is not False:
            step.cv = folds(step.cv, shuffle=True, random_state=seed)
    if getattr(own.get("cv"), "shuffle", False):
        step.cv.random_state = seed
    if own.get("selection_criteria"):
        # A BinningProcess keeps the served variables, by a criterion that no other one meets.
        step.fixed_variables = served.get_support(names=True).tolist()
        step.selection_criteria = {"quality_score": {"min": 1.0}}
    if "n_jobs" in own:
        step.n_jobs = None
    return step


def _layout(step: Any, given: Any) -> list[int]:
    return [operation.source for operation in operations_of(step, given)]
