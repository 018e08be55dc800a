"""Train EBMs on bootstrap bags.

InterpretML's own outer bags share 85% of their rows, and understate variance 1.5 to 7 times.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.adapters.ebm_source import EbmModel
from triad_server.adapters.models import FittedModel, read_model
from triad_server.cpu import usable_cores
from triad_server.data.frames import checked_weights, plain_rows
from triad_server.errors import ModelError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.progress import progress_bar
from triad_server.training.resampling import bootstrap
from triad_server.training.targets import Labels, holdout_score

_PAIRS = 10
_LEFT_OUT = -1


def fit_new_ebm(
    frame: pd.DataFrame,
    schema: Schema,
    labels: Labels,
    weights: Floats | None,
    directions: list[int] | None,
    n_bags: int,
    seed: int,
    progress: bool,
) -> FittedModel:
    parameters = {"interactions": _PAIRS * (len(schema) > 1), "monotone_constraints": directions}
    model = _fit(parameters, frame, schema, labels, weights, n_bags, seed, progress)
    left_out = _bags(len(frame), n_bags, seed).T == _LEFT_OUT
    scores = np.array([bag.raw_scores(frame) for bag in _each_bag(model)])
    held = left_out.any(axis=0)
    predicted = (scores * left_out).sum(axis=0)[held] / left_out.sum(axis=0)[held]
    held_weights = checked_weights(weights, len(frame))[held]
    holdout = holdout_score(labels.values[held], predicted, held_weights, labels.binary)
    return FittedModel(model, (), model.json.schema, weights, holdout)


def refit_ebm(
    model: EbmModel,
    frame: pd.DataFrame,
    labels: Labels,
    weights: Floats | None,
    n_bags: int,
    seed: int,
    progress: bool,
) -> list[EbmModel]:
    """Replicas with the model's own parameters and terms."""
    parameters = model.live.get_params() if model.live is not None else model.json.parameters
    if not parameters:
        names = [" & ".join(term.features) for term in model.terms_without_variance()]
        raise ModelError(
            f"the EBM's term '{names[0]}' has no usable standard deviation, and the export lacks "
            'the parameters to fit bootstrap replicas: export it with detail="all", or pass '
            "--replica"
        )
    schema = model.json.schema
    terms = [tuple(schema.positions[name] for name in term.features) for term in model.json.terms]
    own = {
        "interactions": [term for term in terms if len(term) > 1] or 0,
        "exclude": [(at,) for at in range(len(schema)) if (at,) not in terms] or None,
        "validation_size": 0.15,  # Unused beside explicit bags, but 0 would mark them as alike.
    }
    labels = replace(labels, binary=model.json.classes is not None)
    return _each_bag(_fit(parameters | own, frame, schema, labels, weights, n_bags, seed, progress))


def _bags(n_rows: int, n_bags: int, seed: int) -> np.typing.NDArray[np.int8]:
    """How often each bag drew each row. The rows that it left out stop its boosting."""
    counts = [np.bincount(bootstrap(n_rows, seed, bag), minlength=n_rows) for bag in range(n_bags)]
    return np.where(counts, counts, _LEFT_OUT).astype(np.int8).T


def _fit(
    parameters: dict[str, Any],
    frame: pd.DataFrame,
    schema: Schema,
    labels: Labels,
    weights: Floats | None,
    n_bags: int,
    seed: int,
    progress: bool,
) -> EbmModel:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if labels.binary else ExplainableBoostingRegressor
    fixed = {
        "feature_names": schema.names,
        "feature_types": ["nominal" if f.categorical else "continuous" for f in schema.features],
        "outer_bags": n_bags,
        "random_state": seed,
    }
    target = labels.values.astype(int) if labels.binary else labels.values
    with progress_bar("Fitting the EBM's bags", None, progress), warnings.catch_warnings():
        # These are about its dashboard, which TRIAD does not use.
        warnings.filterwarnings("ignore", "Missing values detected|Interactions with 3 or more")
        try:
            ebm = kind(**parameters | fixed | {"n_jobs": usable_cores()})
            ebm.fit(
                _as_text_and_floats(frame, schema), target, weights, _bags(len(frame), n_bags, seed)
            )
        except (TypeError, ValueError) as error:
            raise ModelError(f"InterpretML cannot fit these bags: {error}") from None
    model = read_model(ebm.set_params(n_jobs=1))  # The export must not depend on this machine.
    assert isinstance(model, EbmModel)
    return model


def _as_text_and_floats(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for feature, values in zip(schema.features, plain_rows(frame, schema).T, strict=True):
        if feature.categorical:
            codes = np.where(np.isfinite(values), values, -1).astype(int)
            columns[feature.name] = pd.Categorical.from_codes(codes, pd.Index(feature.levels))
        else:
            columns[feature.name] = values
    return pd.DataFrame(columns)


def _each_bag(model: EbmModel) -> list[EbmModel]:
    def bag(number: int) -> EbmModel:
        terms = [
            replace(term, scores=term.bagged_scores[number])
            for term in model.json.terms
            if term.bagged_scores is not None
        ]
        intercept = float(model.live.bagged_intercept_[number])
        return EbmModel(replace(model.json, terms=terms, intercept=intercept))

    return [bag(number) for number in range(model.live.outer_bags)]
