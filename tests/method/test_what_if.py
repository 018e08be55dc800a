"""One walk of the trees gives the changes that the library gives by scoring each changed row."""

import lightgbm
import numpy as np
import pytest

from triad_server import TriadExplainer, fit_bagged
from triad_server.method.trial_values import N_TRIAL_VALUES
from triad_server.method.what_if import curves_of
from triad_server.method.what_if_approximate import RescoredCurves
from triad_server.method.what_if_trees import ForestCurves


@pytest.mark.parametrize("zero_as_missing", [False, True])
def test_curves_are_the_librarys_with_levels_blanks_and_zeros(zero_as_missing):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(2000, 2)).round(1), random.integers(40, size=2000)])
    y = X[:, 0] * X[:, 1] + X[:, 2] % 3 * (X[:, 0] == 0) + X[:, 2] % 2
    X[random.random(X.shape) < 0.1] = np.nan
    options = {"verbose": -1, "zero_as_missing": zero_as_missing, "min_data_per_group": 5}
    booster = lightgbm.train(options, lightgbm.Dataset(X, y, categorical_feature=[2]), 15)
    model = TriadExplainer(fit_bagged(booster, X, y, 2, progress=False), X)._model
    trials, rows = np.ascontiguousarray(X[:N_TRIAL_VALUES].T), X[-40:]
    row, feature = (random.random(rows.shape) < 0.6).nonzero()

    changed = rows[row, None].repeat(N_TRIAL_VALUES, axis=1)
    changed[np.arange(len(row)), :, feature] = trials[feature]
    scores = booster.predict(changed.reshape(-1, 3)).reshape(len(row), -1)
    expected = scores - booster.predict(rows)[row, None]
    walked = curves_of(model.scorer, model.attribution, trials)
    assert isinstance(walked, ForestCurves)
    for curves in walked, RescoredCurves(model.scorer, trials):
        np.testing.assert_allclose(curves.changes(rows, row, feature), expected, atol=1e-12)
