"""Refitting of a pipeline's steps on one bootstrap resample.

A replica must give the final model the same columns as the served pipeline does. So the steps that
estimate values (fills, scales, bins, target statistics) are refitted, and the steps that lay out
the columns (one-hot groups, codes, selections) are kept. A resample that lacks a rare level then
does no harm.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import FeatureUnion, Pipeline

from triad_server import notices
from triad_server.frameworks.copies import assign_folds
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.pipelines.preprocessing import STEP_ERRORS, take, transformed
from triad_server.frameworks.pipelines.steps import (
    kind_of,
    learns_numbers,
    leaves_own_label_out,
    operations_of,
)
from triad_server.frameworks.pipelines.tracing import branches_of, is_passthrough, leaves_of
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints

T = TypeVar("T")

_DEFAULT_FOLDS = 5


@dataclass(frozen=True, eq=False)
class AfterSteps(Training):
    """Training data whose `rows` are the steps' output. `raw` is the data from before the steps."""

    raw: Training

    @lazy
    def copy_groups(self) -> Ints:
        """Find copies among the raw rows, since binning can make different rows alike.

        Any further rows are a sampler's, and each is an applicant of its own.
        """
        groups = self.raw.copy_groups
        return np.append(groups, groups.max() + 1 + np.arange(len(self.rows) - len(groups)))


@dataclass(frozen=True, eq=False)
class OneResample(AfterSteps):
    """Training data that makes the final model's framework fit one replica, on the rows `drawn`."""

    drawn: Ints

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


@dataclass(frozen=True, eq=False)
class PipelineRecipe:
    """How a pipeline was trained, up to its final model.

    `samplers` change the rows, and only in training. Each has the number of `steps` before it.
    `kept` holds the `id` of each step that a replica must not refit.
    """

    steps: Any
    samplers: Sequence[tuple[int, Any]] = ()
    kept: Collection[int] = ()

    def refitted(
        self,
        final: Source,
        encoded: Callable[[Any], Floats],
        inputs: Any,
        training: Training,
        drawn: Ints,
        steps_too: bool,
        rows: Floats | None = None,
    ) -> tuple[Any, Source]:
        """Train the steps and the final model on one resample of the steps' `inputs`.

        `encoded` turns the steps' output into the final model's rows. If the steps are kept, `rows`
        may hold their output already.
        """
        labels, weights, steps = training.labels, training.weights, self.steps
        seed = int(np.random.default_rng(drawn).integers(2**31))
        if rows is None or self.samplers:
            refit = Refit(seed, training.copy_groups[drawn]) if steps_too else None
            steps = unfitted(self.steps, self.kept, refit)
            output, y = self._fit(steps, take(inputs, drawn, axis=0), final, labels, drawn, seed)
            # A target encoder gives its own training rows other values than `transform` would.
            rows, in_training = encoded(transformed(steps, inputs)), encoded(output)
            if self.samplers:
                drawn, weights = len(rows) + np.arange(len(y)), None
                rows = np.vstack((rows, in_training))
                labels = replace(labels, values=np.append(labels.values, y))
            else:
                rows[drawn] = in_training
        bagging = replace(training.bagging, n_bags=2, seed=seed, progress=False)
        frame = partial(library_frame, final, rows)
        one = OneResample(rows, frame, labels, weights, bagging, training, drawn)
        return steps, final.refit(one)[0]

    def _fit(
        self, steps: Any, given: Any, final: Source, labels: Labels, drawn: Ints, seed: int
    ) -> tuple[Any, Floats]:
        """Fit the steps in turn, with the samplers between them, and return the last output."""
        y = labels.values[drawn].astype(np.intp if labels.binary else np.float64)
        for at in range(len(steps.steps) + 1):
            for sampler in (sampler for before, sampler in self.samplers if before == at):
                # A sampler's parameters may name the classes by the user's own labels.
                classes = np.array(final.classes or (0, 1))
                given, named = _seeded(sampler, seed).fit_resample(
                    given, classes[y.astype(np.intp)]
                )
                y = (np.asarray(named) == classes[1]).astype(np.intp)
            if at < len(steps.steps):
                given = steps.steps[at][1].fit_transform(given, y)
        return given, y.astype(np.float64)


def kept_steps(replica: Any) -> list[Any]:
    """List the served steps that a replica's steps hold as they are."""
    return [step.served for _, step in leaves_of(replica) if _is_kept(step)]


def _is_kept(step: Any) -> bool:
    return isinstance(step, ReplicaStep) and step.fitted_step is step.served


def warn_of_unrefitted(has_own_steps: Sequence[bool]) -> None:
    if unrefitted := has_own_steps.count(False):
        notices.warn(
            f"{unrefitted} of {len(has_own_steps)} replicas refit the model alone, as the "
            "pipeline's steps fail once refitted on a resample, often on a rare level that it "
            "lacks. The variance of those steps is then understated"
        )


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
                    output = _fit_transform(step, X, y)
                if _layout(step, X) == _layout(self.served, X):
                    self.fitted_step = step
                    return output
        return transformed(self.served, X)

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
        # Columns go by name where possible, since the step may get more columns than in training.
        labels = list(getattr(step, "feature_names_in_", range(step.n_features_in_)))
        chosen = [(name, inner, [labels[at] for at in own or ()]) for name, inner, own in branches]
        joined.transformers = [branch for branch in chosen if branch[0] != "remainder"]
        joined.remainder = {name: inner for name, inner, _ in branches}.get("remainder", "drop")
        taken = {label for *_, own in chosen for label in own}
        if dropped := [label for label in labels if label not in taken]:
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
    if not hasattr(served, "get_params"):
        return copy.deepcopy(served)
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


def _fit_transform(step: Any, X: Any, y: Any) -> Any:
    """Fit a step on a copy of its input. A user's own class need not have `fit_transform`."""
    if hasattr(step, "fit_transform"):
        return step.fit_transform(copy.deepcopy(X), y)
    step.fit(copy.deepcopy(X), y)
    return transformed(step, X)


def _layout(step: Any, given: Any) -> list[object]:
    """List the input of each output column, or else, where that is unknown, the column's name."""
    if (operations := operations_of(step, given)) is not None:
        return [operation.source for operation in operations]
    output = transformed(step, given)
    return list(getattr(output, "columns", range(output.shape[1])))
