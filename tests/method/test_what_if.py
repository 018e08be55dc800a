"""One walk of the trees gives the changes that the library gives by scoring each changed row."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression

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


def test_a_field_moves_its_ratio_in_each_member_of_an_ensemble():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(1, 2, (400, 3)), columns=["loan", "value", "years"])
    y = X["loan"] / X["value"] + random.normal(0, 0.2, len(X)) > X["years"] - 0.5

    def with_ratio(frame):
        return frame.assign(ratio=frame["loan"] / frame["value"])

    trees = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1)
    vote = VotingClassifier([("trees", trees), ("line", LogisticRegression())], voting="soft")
    vote.fit(with_ratio(X), y)
    fitted = fit_bagged(vote, X, y, 2, derive={"ratio": "loan / value"}, progress=False)
    model, rows = TriadExplainer(fitted, X)._model, with_ratio(X).to_numpy()
    trials = np.ascontiguousarray(rows[:N_TRIAL_VALUES].T)
    row, feature = np.array([100, 100, 101, 102]), np.array([0, 1, 1, 0])

    changes = curves_of(model.scorer, model.attribution, trials).changes(rows, row, feature)
    for at, field, change in zip(row, feature, changes, strict=True):
        changed = X.iloc[[at] * (N_TRIAL_VALUES + 1)].copy()
        changed.iloc[:-1, field] = trials[field]
        *tried, own = vote.predict_proba(with_ratio(changed))[:, 1]
        np.testing.assert_allclose(change, np.array(tried) - own, atol=1e-12)


def with_log_of_spare(frame):
    return frame.assign(spare=np.log(frame["income"] - frame["debt"]))


@pytest.mark.filterwarnings("ignore:invalid value encountered in log")
@pytest.mark.parametrize(
    "options",
    [
        {"derive": {"spare": "log(income - debt)"}},
        {"derive": {"spare": "income - debt"}, "prepare": with_log_of_spare},
    ],
    ids=["derived", "prepared"],
)
def test_a_trial_that_the_model_cannot_score_counts_as_no_change(options):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"debt": random.integers(1, 9, 200).astype(float)})
    X["income"] = X["debt"] + random.integers(1, 9, len(X))
    y = random.logistic(size=len(X)) < X["debt"] / 3 - np.log(X["income"] - X["debt"])
    line = LogisticRegression().fit(with_log_of_spare(X), y)
    model = TriadExplainer(fit_bagged(line, X, y, 2, progress=False, **options), X)._model
    rows = model.schema.with_derived(X.to_numpy())
    trials = np.ascontiguousarray(rows[:N_TRIAL_VALUES].T)
    row = X["debt"].argmax()

    curves = curves_of(model.scorer, model.attribution, trials)
    (changes,) = curves.changes(rows, np.array([row]), np.array([1]))
    has_score = trials[1] > X["debt"][row]
    changed = pd.DataFrame({"debt": 8.0, "income": [*trials[1, has_score], X["income"][row]]})
    *tried, own = line.decision_function(with_log_of_spare(changed))
    np.testing.assert_allclose(changes[has_score], np.array(tried) - own, atol=1e-9)
    assert set(changes[~has_score]) == {0}
