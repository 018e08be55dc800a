"""Searches, frozen models, thresholds and calibrations, around models of several libraries."""

import lightgbm
import numpy as np
import polars
import pytest
import sklearn
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from tests.frameworks.cases import BAD, X
from triad_server import TriadExplainer, fit_bagged
from triad_server.bundle.scoring_models import model_digest
from triad_server.errors import ModelError

ROWS = X[["debt ratio", "late", "noise"]]
GRID = {"C": [0.001, 1.0]}
BOOSTER = {"n_estimators": 8, "num_leaves": 4, "verbose": -1, "n_jobs": 1}
METHODS = ["sigmoid", "isotonic"]
if tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 8):  # The release that added it.
    METHODS.append("temperature")
INNER = {
    "a margin alone": (LinearSVC(), ROWS),
    "a scaled link": (GradientBoostingClassifier(loss="exponential", n_estimators=4), ROWS),
    "a forest": (RandomForestClassifier(5, max_depth=6, random_state=0), ROWS.to_numpy()),
    "lightgbm": (lightgbm.LGBMClassifier(sigmoid=0.7, **BOOSTER), X),
}


def bagged(model, rows=ROWS):
    return fit_bagged(model, rows, BAD, n_bags=2)


def calibrated(inner, method="sigmoid", rows=ROWS):
    return CalibratedClassifierCV(inner, method=method, cv=2, ensemble=False).fit(rows, BAD)


@pytest.mark.parametrize(
    "wrapper",
    [
        ms.GridSearchCV(LogisticRegression(), GRID, cv=2),
        ms.RandomizedSearchCV(LogisticRegression(), GRID, n_iter=2, cv=2),
        ms.HalvingGridSearchCV(LogisticRegression(), GRID, cv=2, random_state=0),
        ms.FixedThresholdClassifier(LogisticRegression(), threshold=0.2),
        ms.TunedThresholdClassifierCV(LogisticRegression(), cv=2, thresholds=3),
        FrozenEstimator(LogisticRegression().fit(ROWS, BAD)),
    ],
)
def test_a_wrapper_is_explained_as_the_model_inside_it(wrapper):
    fitted = bagged(wrapper.fit(ROWS, BAD))
    assert_allclose(fitted.raw_scores(ROWS), wrapper.decision_function(ROWS), atol=1e-12)
    assert [type(each) for each in fitted.replicas] == [LogisticRegression] * 2
    assert not np.array_equal(*(each.coef_ for each in fitted.replicas))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", INNER)
def test_the_probability_is_the_calibrated_one_and_the_score_the_inner_models(kind, method):
    inner, rows = INNER[kind]
    model = calibrated(inner, method, rows)
    inner = model.calibrated_classifiers_[0].estimator
    fitted = bagged(model, rows)
    explainer = TriadExplainer(
        fitted, rows, adverse="high", cutoff_probability=0.41, points=(600, 1, 20)
    )
    explained, theirs = explainer.explain(rows), model.predict_proba(rows)[:, 1]
    decisions, uncertain = explained.decisions, (theirs > 1e-6) & (theirs < 1 - 1e-6)
    assert_allclose(decisions["probability"], theirs, atol=1e-9)
    assert_array_equal(decisions["declined"], theirs > 0.41)
    points = 600 + 20 * np.log2(1 / theirs[uncertain] - 1)
    assert_allclose(decisions["points"][uncertain], points, atol=1e-6)
    if isinstance(inner, lightgbm.LGBMClassifier):  # It has no decision_function in LightGBM 4.6.
        raw = inner.predict(rows, raw_score=True)
    else:
        raw = (
            inner.predict_proba(rows)[:, 1] if kind == "a forest" else inner.decision_function(rows)
        )
    assert_allclose(explained.scores["raw_score"], raw, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("inner", "rows"),
    [
        (LogisticRegression(), ROWS.astype(np.float32)),
        (xgboost.XGBClassifier(n_estimators=5, max_depth=2, enable_categorical=True, n_jobs=1), X),
        (
            HistGradientBoostingClassifier(max_iter=5, max_depth=3),
            polars.from_pandas(X.drop(columns="job")),
        ),
    ],
    ids=["float32 rows", "float32 probabilities and no decision_function", "nulls from polars"],
)
def test_a_calibration_holds_to_the_librarys_own_precision(inner, rows, method):
    model = calibrated(inner, method, rows)
    fitted = bagged(model, rows)
    probability, _ = fitted.scorer.link.odds(fitted.raw_scores(rows), 1)
    # An isotonic curve's steps magnify the rounding of a score.
    tolerance = 1e-4 if method == "isotonic" else 1e-6
    assert_allclose(probability, model.predict_proba(rows)[:, 1], atol=tolerance)


def test_a_calibrated_xgboost_model_keeps_the_meaning_of_a_sparse_matrix():
    dense = np.where(np.arange(len(ROWS))[:, None] % 3, ROWS.to_numpy(float), 0)
    matrix = sparse.csr_matrix(dense)
    model = calibrated(xgboost.XGBClassifier(n_estimators=5, n_jobs=1), "sigmoid", matrix)
    fitted = bagged(model, matrix)
    probability, _ = fitted.scorer.link.odds(fitted.scorer.raw_scores(dense), 1)
    assert_allclose(probability, model.predict_proba(matrix)[:, 1], atol=1e-6)


def test_the_digest_covers_the_calibration_of_a_frozen_model():
    inner = lightgbm.LGBMClassifier(**BOOSTER).fit(X, BAD)
    wrappers = [
        CalibratedClassifierCV(FrozenEstimator(inner)).fit(X.head(n), BAD.head(n))
        for n in (200, 300)
    ]
    assert len({model_digest(bagged(model, X).scorer) for model in (inner, *wrappers)}) == 3


def test_a_calibrated_model_takes_replicas_that_are_not():
    replicas = [LogisticRegression().fit(ROWS[at::2], BAD[at::2]) for at in (0, 1)]
    model = calibrated(ms.GridSearchCV(LogisticRegression(), GRID, cv=2))
    explained = TriadExplainer(model, ROWS, replicas=replicas, adverse="low").explain(ROWS)
    assert_allclose(explained.decisions["probability"], model.predict_proba(ROWS)[:, 0])


def test_wrappers_go_around_a_pipeline_and_inside_one():
    rows, steps = X.drop(columns="job"), (SimpleImputer(), StandardScaler())
    around = calibrated(make_pipeline(*steps, LogisticRegression()), rows=rows)
    inside = make_pipeline(*steps, CalibratedClassifierCV(LinearSVC(), cv=2, ensemble=False))
    for model in around, inside.fit(rows, BAD):
        explained = TriadExplainer(bagged(model, rows), rows, adverse="high").explain(rows)
        assert_allclose(explained.decisions["probability"], model.predict_proba(rows)[:, 1])


def test_a_probability_that_triad_cannot_reproduce_is_refused():
    model = calibrated(LogisticRegression())
    model.calibrated_classifiers_[0].calibrators[0].predict = lambda scores: scores * 0 + 0.5
    with pytest.raises(ModelError, match=r"probability differs .* on 800 of 800 training rows"):
        bagged(model)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (CalibratedClassifierCV(), None, "CalibratedClassifierCV is not fitted"),
        (CalibratedClassifierCV(GaussianNB(), ensemble=False), BAD, "cannot explain a GaussianNB"),
        (
            CalibratedClassifierCV(FrozenEstimator(calibrated(LogisticRegression()))),
            BAD,
            "not yet calibrated",
        ),
        (
            CalibratedClassifierCV(FrozenEstimator(LogisticRegression().fit(ROWS, 1 - BAD))),
            BAD,
            "does not rise",
        ),
        (ms.GridSearchCV(LogisticRegression(), GRID, cv=2, refit=False), BAD, "refit=False"),
        (ms.GridSearchCV(LogisticRegression(), GRID), None, "GridSearchCV is not fitted"),
    ],
)
def test_a_wrapper_without_one_model_and_one_rising_curve_is_refused(model, y, message):
    with pytest.raises(ModelError, match=message):
        bagged(model if y is None else model.fit(ROWS, y))
