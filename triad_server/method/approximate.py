"""Approximate mode: each feature's contribution, and its variance over replicas, row by row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.method.attribution import Mode
from triad_server.method.shrinkage import Shrinkage, Tau2Method, estimate_tau2
from triad_server.model.arrays import Floats
from triad_server.model.columns import ColumnReader
from triad_server.model.ensemble import Ensemble
from triad_server.model.forest import Forest
from triad_server.model.membership import Membership
from triad_server.model.predictor import Contributions
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.terms import TermData

if TYPE_CHECKING:
    from triad_server.method.treeshap import TreeShap

# Rows go in blocks of this many, to bound the array of row by model by column.
_BLOCK_ROWS = 1024
# Models that each have hundreds of columns of their own need smaller blocks, of this many values.
_MOST_VALUES = 2**22


class FeatureContributions(ABC):
    """The contributions of several models over the same features. `intercept` is the first's."""

    intercept: float
    kernels: list["TreeShap"]

    @abstractmethod
    def of(self, rows: Floats) -> Floats:
        """Compute the contributions, as row by model by feature."""

    def of_first(self, rows: Floats) -> Floats:
        """Compute the first model's contributions, as row by feature, in bounded scratch memory."""
        values = np.empty(rows.shape)
        for block in _blocks(rows):
            values[block] = self.of(rows[block])[:, 0]
        return values


class FeatureShap(FeatureContributions):
    """The TreeSHAP values of several models that are each one forest, from one kernel call."""

    def __init__(self, models: Sequence[ScoringModel]) -> None:
        # A replica may prepare its columns in its own way, so the kernel reads every model's.
        distinct = {column.signature: column for model in models for column in model.columns}
        positions = {signature: at for at, signature in enumerate(distinct)}
        forests = []
        for model in models:
            forest = model.predictor
            assert isinstance(forest, Forest)
            moved = np.array([positions[column.signature] for column in model.columns])
            forests.append(replace(forest, n_columns=len(distinct), column=moved[forest.column]))
        n_features = len(models[0].schema)
        self._reader = ColumnReader(list(distinct.values()), n_features)
        self._owners = Membership([column.features for column in distinct.values()], n_features)
        self.kernel = _tree_shap(forests)
        self.kernels = [self.kernel]
        self._most_rows = max(64, _MOST_VALUES // (len(models) * len(distinct)) // 64 * 64)
        self.intercept = float(self.kernel.expected_values[0])

    def of(self, rows: Floats) -> Floats:
        if len(rows) > self._most_rows:
            starts = range(0, len(rows), self._most_rows)
            return np.concatenate([self.of(rows[at : at + self._most_rows]) for at in starts])
        values = self.kernel.contributions(self._reader.read(rows))
        n_rows, n_models, n_columns = values.shape
        summed = self._owners.share_out(values.reshape(-1, n_columns), self._owners.equal_share)
        return summed.reshape(n_rows, n_models, self._owners.n_features)


class ModelByModel(FeatureContributions):
    """The contributions of several models of any kind, as each model's predictor gives them."""

    def __init__(self, models: Sequence[ScoringModel]) -> None:
        self._models, no_rows = models, np.empty((0, len(models[0].schema)))
        self._owners_of: dict[ScoringModel, Membership] = {}
        self._kernel_of: dict[Forest, TreeShap] = {}
        # Explaining no rows gives the intercept, and lays out each forest before the first call.
        intercepts = [self._by_feature(model, no_rows)[0] for model in models]
        self.intercept, self.kernels = intercepts[0], list(self._kernel_of.values())

    def of(self, rows: Floats) -> Floats:
        return np.stack([self._by_feature(model, rows)[1] for model in self._models], axis=1)

    def _by_feature(self, model: ScoringModel, rows: Floats) -> Contributions:
        predictor = model.predictor
        if isinstance(predictor, Ensemble):
            # A feature's columns are added before they are scaled. Otherwise its rising and its
            # falling columns could take different factors, and their sum could change its sign.
            pairs = zip(predictor.members, model.members, strict=True)
            with np.errstate(over="ignore", invalid="ignore"):  # The guard refuses such a score.
                parts = [member.scaled(*self._by_feature(alone, rows)) for member, alone in pairs]
                intercepts, contributions = zip(*parts, strict=True)
                return predictor.base_score + sum(intercepts), np.sum(contributions, axis=0)
        if model not in self._owners_of:
            self._owners_of[model] = Membership([c.features for c in model.columns], rows.shape[1])
        intercept, by_column = predictor.contributions(model.reader.read(rows), self._explain_trees)
        owners = self._owners_of[model]
        return intercept, owners.share_out(by_column, owners.equal_share)

    def _explain_trees(self, forest: Forest, values: Floats) -> Contributions:
        if forest not in self._kernel_of:
            self._kernel_of[forest] = _tree_shap([forest])
        kernel = self._kernel_of[forest]
        return float(kernel.expected_values[0]), kernel.contributions(values)[:, 0]


def contributions_of(models: Sequence[ScoringModel]) -> FeatureContributions:
    if all(isinstance(model.predictor, Forest) for model in models):
        return FeatureShap(models)
    if all(model.is_additive for model in models):
        raise ModelError("approximate mode is for trees; this model is always exact")
    return ModelByModel(models)


class ApproximateAttribution:
    """The attribution of approximate mode, in which each feature is one term.

    `replica_scales` puts each replica's contributions on the served model's scale.
    """

    mode: Mode = "approximate"
    decay = 0.0

    def __init__(
        self, served: ScoringModel, replicas: Sequence[ScoringModel], replica_scales: Floats
    ) -> None:
        self._served = served
        self.replicas, self.replica_scales = tuple(replicas), replica_scales
        self.shap = contributions_of([served, *replicas])
        self.n_splits = sum(kernel.n_splits for kernel in self.shap.kernels)
        self.intercept = self.shap.intercept
        n_features = len(served.schema)
        self.membership = Membership([[at] for at in range(n_features)], n_features)

    def warm_up(self) -> None:
        for kernel in self.shap.kernels:
            kernel.warm_up()

    def contributions(self, rows: Floats) -> tuple[Floats, Floats]:
        f, v = np.empty(rows.shape), np.empty(rows.shape)
        for block in _blocks(rows):
            values = self.shap.of(rows[block])
            f[block], v[block] = values[:, 0], self._replicas_in(values).var(axis=1, ddof=1)
        return f, v

    def served_contributions(self, rows: Floats) -> Floats:
        return self._served_alone.of_first(rows)

    def replica_contributions(self, rows: Floats) -> Floats | None:
        return self._replicas_in(self.shap.of(rows))

    def estimate_tau2(self, rows: Floats, weights: Floats, method: Tau2Method) -> Floats:
        f, v = self.contributions(rows)
        # Each reference row is a bin of its own.
        columns = zip(f.T, v.T, strict=True)
        return np.array([estimate_tau2(TermData(*each, weights), method) for each in columns])

    def shrinkage(self, tau2: Floats) -> list[Shrinkage]:
        names = self._served.schema.names
        return [Shrinkage(*each) for each in zip(names, tau2.tolist(), strict=True)]

    @lazy
    def _served_alone(self) -> FeatureContributions:
        return contributions_of([self._served])

    def _replicas_in(self, values: Floats) -> Floats:
        return values[:, 1:] * self.replica_scales[:, None]


def _tree_shap(forests: Sequence[Forest]) -> "TreeShap":
    # Imported late, so that an exact sidecar never pays for Numba's import.
    from triad_server.method.treeshap import TreeShap

    return TreeShap(forests)


def _blocks(rows: Floats) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, len(rows), _BLOCK_ROWS)]
