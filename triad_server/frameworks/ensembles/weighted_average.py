"""The public way to say that a score is the average of several models' predictions."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from triad_server.errors import InputError


class WeightedAverage:
    """The weighted mean of fitted models' probabilities, or of regressors' predictions.

    Pass it to `fit_bagged`. The mean is the raw score, so a cutoff and `expected_raw_score` are on
    its scale.

    Parameters
    ----------
    models : list
        Fitted models that `fit_bagged` takes, of any libraries. Each may use its own columns of X.
    weights : list of float, optional
        A weight for each model, none negative. They are divided by their sum, and are equal by
        default.

    Examples
    --------
    >>> from triad_server import WeightedAverage, fit_bagged, fit_lgbm_gam, make_missingness
    >>> X, y = make_missingness(500)
    >>> models = [fit_lgbm_gam(X, y, n_bags=2, n_rounds=n).booster for n in (10, 20)]
    >>> len(fit_bagged(WeightedAverage(models, weights=[0.7, 0.3]), X, y, n_bags=2).replicas)
    2
    """

    def __init__(self, models: Iterable[object], weights: ArrayLike | None = None) -> None:
        if not isinstance(models, list | tuple) or not models:
            raise InputError("a WeightedAverage takes a list of one or more fitted models")
        self.models = list(models)
        try:
            given = np.ones(len(models)) if weights is None else np.asarray(weights, np.float64)
        except (TypeError, ValueError):
            raise InputError("the weights must be a list of numbers") from None
        if given.shape != (len(models),) or given.min() < 0 or not 0 < given.sum() < np.inf:
            raise InputError(
                f"the {len(models)} models need a finite weight each: none negative, and not all 0"
            )
        self.weights: list[float] = (given / given.sum()).tolist()

    def __repr__(self) -> str:
        kinds = ", ".join(type(model).__name__ for model in self.models)
        return f"WeightedAverage([{kinds}], weights={self.weights})"
