"""Tiny XGBoost models, and TRIAD's reading of them."""

import numpy as np
import xgboost

from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged
from triad_server.build.fitted import tie_to_data
from triad_server.frameworks.registry import read_model

X, BAD = make_portfolio(500)
SMALL = {"n_estimators": 4, "max_depth": 3, "enable_categorical": True, "n_jobs": 1}


def classifier(**parameters):
    return xgboost.XGBClassifier(**SMALL | parameters)


def regressor(**parameters):
    return xgboost.XGBRegressor(**SMALL | parameters)


def matrix(frame, y=None, **more):
    return xgboost.DMatrix(frame, y, enable_categorical=True, nthread=1, **more)


def bagged(model, frame=X, y=BAD, **options):
    return fit_bagged(model, frame, y, n_bags=2, progress=False, **options)


def explainer_of(model, frame=X, y=BAD, **options):
    return TriadExplainer(bagged(model, frame, y, **options), frame, adverse="high")


def assert_scores(model, frame, expected, data=None):
    """To within the model's own bound on its rounding, and no more."""
    fitted = tie_to_data(read_model(model), frame if data is None else data)
    bound = fitted.scorer.rounding
    np.testing.assert_allclose(fitted.raw_scores(frame), expected, rtol=0, atol=bound)
    return bound
