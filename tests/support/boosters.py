"""Small real boosters."""

import lightgbm
import numpy as np

from triad_server import TriadExplainer, fit_bagged

QUIET = {"verbosity": -1, "num_threads": 1}


def train(X, y, rounds=15, additive=False, dataset=None, **parameters):
    defaults = {"objective": "binary", "num_leaves": 6, "min_data_in_leaf": 5} | QUIET
    if additive:
        defaults["interaction_constraints"] = [[at] for at in range(X.shape[1])]
    return lightgbm.train(defaults | parameters, lightgbm.Dataset(X, y, **dataset or {}), rounds)


def explainer_of(model, X, y, **options):
    return TriadExplainer(fit_bagged(model, X, y, n_bags=3), X, **{"adverse": "high"} | options)


def contributions_of(result):
    return result.channels[["I", "D", "M"]].sum(axis=1).to_numpy().reshape(len(result), -1)


def assert_scores(explainer, X, expected, tolerance=1e-9):
    """Both the reported score and the sum of the channels are the library's."""
    result = explainer.explain(X)
    np.testing.assert_allclose(result.scores["raw_score"], expected, rtol=0, atol=tolerance)
    total = contributions_of(result).sum(axis=1) + result.intercept
    np.testing.assert_allclose(total, expected, rtol=0, atol=tolerance)
    return result
