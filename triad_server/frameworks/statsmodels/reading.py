"""A user's statsmodels results, checked, and ready to be tied to their data."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Model
from statsmodels.discrete.discrete_model import Logit, Probit
from statsmodels.genmod.families import Binomial, links
from statsmodels.genmod.generalized_linear_model import GLM

from triad_server.data.names import is_unnamed, match_columns
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.frameworks.statsmodels.source import RegressionSource, require_no_blanks

# Under each of these links, the probability rises with the linear predictor.
_RISING_LINKS = (links.Logit, links.Probit, links.CLogLog, links.LogLog, links.Cauchy)
# A column of ones under any other name may be a real field, which an applicant could have as 0.
_INTERCEPT_NAMES = ("const", "constant", "intercept", "ones", "bias")


class TrainedRegression(Trained):
    """Fitted results. The intercept's column is no feature, and the data may have it or not."""

    framework = RegressionSource.framework

    def __init__(self, results: Any) -> None:
        self._results, model = results, results.model
        names = list(map(str, model.exog_names))
        self._intercept = _intercept_of(model, names)
        names = self._without_intercept(names)
        is_array = isinstance(model.data.orig_exog, np.ndarray | list)
        self._is_named = not (is_array or all(map(str.isdigit, names)))
        self.feature_names = names if self._is_named else unnamed_features(len(names))
        self.known_categorical = [False] * len(names)

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        columns, at = list(frame.columns), self._intercept
        by_position = not self._is_named or is_unnamed(columns)
        if by_position and at is not None and len(columns) == len(self.feature_names) + 1:
            if not frame.iloc[:, at].eq(1).all():
                raise DataError(f"column {at} must be the model's constant, all ones")
            names = self._without_intercept(columns)
        else:
            names = match_columns(self.feature_names, columns)
        require_no_blanks(frame[names])
        return RegressionSource(self._results, names, self._intercept)

    def _without_intercept(self, names: list[str]) -> list[str]:
        return [name for at, name in enumerate(names) if at != self._intercept]


def from_object(results: Any) -> Trained:
    if isinstance(results, Model):
        raise ModelError(f"the {type(results).__name__} is not fitted; pass what its fit() returns")
    model = getattr(results, "model", results)
    family = getattr(model, "family", None)
    if type(model) not in (Logit, Probit) and (type(model), type(family)) != (GLM, Binomial):
        kind = type(model).__name__ + (f" of the {type(family).__name__} family" if family else "")
        raise ModelError(
            f"cannot explain statsmodels' {kind}; TRIAD takes a Logit, a Probit or a binomial GLM"
        )
    if family and type(family.link) not in _RISING_LINKS:
        raise ModelError(
            f"the GLM has the link {type(family.link).__name__}; TRIAD takes "
            + ", ".join(link.__name__ for link in _RISING_LINKS)
        )
    for name in "offset", "exposure":
        # After remove_data(), the values are gone, but a GLM still records that it had them.
        values = getattr(model, name, None)
        if getattr(model, f"_has_{name}", False) if values is None else np.any(values):
            raise ModelError(
                f"the model was fitted with an {name}, which is not among its columns, so it alone "
                "does not give the score that decides"
            )
    if not hasattr(model, "formula"):
        return TrainedRegression(results)
    # Learning a design needs scikit-learn, which a user of plain columns need not have.
    from triad_server.frameworks.statsmodels.formulas import TrainedFormula

    return TrainedFormula(results, TrainedRegression(results))


def _intercept_of(model: Any, names: list[str]) -> int | None:
    """Find the position of the column of ones, if there is one."""
    for at, name in enumerate(names):
        are_ones = model.data.const_idx == at if model.exog is None else all(model.exog[:, at] == 1)
        if name.casefold() in _INTERCEPT_NAMES and are_ones:
            return at
    return None
