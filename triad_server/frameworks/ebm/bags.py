"""Fit an EBM with InterpretML on bootstrap bags, and export it.

InterpretML's default outer bags share 85% of their rows, and understate variance 1.5 to 7 times.
"""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.errors import ModelError
from triad_server.frameworks.ebm.export import Export, read_export
from triad_server.frameworks.ebm.parameters import estimator_for
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Floats, Ints
from triad_server.model.schema import Schema
from triad_server.progress import progress_bar

_LEFT_OUT = -1


def export_of(model: Any) -> Export:
    """Read the export of a fitted EBM, or the dict that its `to_jsonable` gave."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JSON formats are in beta")
        document = model if isinstance(model, dict) else model.to_jsonable(detail="all")
    return read_export(json.dumps(document, default=_plain))


def _draw_counts(training: Training) -> np.typing.NDArray[np.int8]:
    """Count, as row by bag, how often a bag drew a row. Rows left out serve for early stopping."""
    bags = range(training.bagging.n_bags)
    counts = [np.bincount(training.resample(bag), minlength=len(training.rows)) for bag in bags]
    return np.where(counts, counts, _LEFT_OUT).astype(np.int8).T


def fit_on_bags(
    parameters: Mapping[str, Any], schema: Schema, training: Training, binary: bool
) -> Any:
    bagging = training.bagging
    fixed = {"outer_bags": bagging.n_bags, "random_state": bagging.seed, "n_jobs": training.cores}
    with progress_bar("Fitting the EBM's bags", None, bagging.progress):
        ebm = _fit({**parameters, **fixed}, schema, training, binary, bags=_draw_counts(training))
    return ebm.set_params(n_jobs=1)  # The export must not depend on this machine.


def fit_privately(
    parameters: Mapping[str, Any], schema: Schema, training: Training, binary: bool
) -> list[Export]:
    """Fit a differentially private EBM on each resample.

    As outer bags of one EBM, the fits would share one privacy budget and so be noisier.
    """
    exports = []
    for bag in range(training.bagging.n_bags):
        fixed = {"random_state": (training.bagging.seed + bag) % 2**31, "n_jobs": 1}
        ebm = _fit({**parameters, **fixed}, schema, training, binary, training.resample(bag))
        exports.append(export_of(ebm))
    return exports


def each_bag(ebm: Any) -> list[Export]:
    """Export each outer bag as a model of its own."""
    export = export_of(ebm)

    def bag(number: int) -> Export:
        terms = [
            replace(term, scores=term.bagged_scores[number])
            for term in export.terms
            if term.bagged_scores is not None
        ]
        return replace(export, terms=terms, intercept=float(ebm.bagged_intercept_[number]))

    return [bag(number) for number in range(ebm.outer_bags)]


def _fit(
    parameters: Mapping[str, Any],
    schema: Schema,
    training: Training,
    binary: bool,
    chosen: Ints | slice = slice(None),
    **options: Any,
) -> Any:
    kinds = ["nominal" if feature.categorical else "continuous" for feature in schema.features]
    features = {"feature_names": schema.names, "feature_types": kinds}
    frame = _as_text_and_floats(training.rows[chosen], schema)
    target = training.labels.values[chosen].astype(int if binary else float)
    weights = None if training.weights is None else training.weights[chosen]
    with warnings.catch_warnings():
        # These warnings are about InterpretML's dashboard, which TRIAD does not use.
        warnings.filterwarnings("ignore", "Missing values detected|Interactions with 3 or more")
        warnings.filterwarnings("ignore", "(?i).*privacy")  # The caller gives one plain warning.
        try:
            ebm = estimator_for(parameters, binary)(**{**parameters, **features})
            return ebm.fit(frame, target, weights, **options)
        except (TypeError, ValueError, AttributeError) as error:
            raise ModelError(f"InterpretML cannot fit these bags: {error}") from None


def _as_text_and_floats(rows: Floats, schema: Schema) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for feature, values in zip(schema.features, rows.T, strict=True):
        if feature.categorical:
            codes = np.where(np.isfinite(values), values, -1).astype(int)
            columns[feature.name] = pd.Categorical.from_codes(codes, pd.Index(feature.levels))
        else:
            columns[feature.name] = values
    return pd.DataFrame(columns)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic | pd.Index) else str(value)
