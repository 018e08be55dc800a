"""The build proves a model's probability, or its prediction, against the library."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, PoissonRegressor

from tests.support.boosters import train
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import ModelError
from triad_server.frameworks.predictions import predict

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(300, 2)), columns=["debt", "tenure"])
Y = (X["debt"] + RANDOM.logistic(size=len(X)) > 0.5).astype(int)
COUNTS = RANDOM.poisson(np.exp(X["debt"] / 2))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2, cv=2)], ids=str)
def test_every_kind_of_two_class_regression_has_the_librarys_probability(model):
    # scikit-learn 1.8 removed the choice, and with it the softmax of two classes.
    has_choice = "multi_class" in model.get_params()
    for choice in (
        [{"multi_class": kind} for kind in ("ovr", "multinomial")] if has_choice else [{}]
    ):
        expected = model.set_params(**choice).fit(X, Y).predict_proba(X)[:, 1]
        fitted = fit_bagged(model, X, Y, n_bags=2)
        decisions = (
            TriadExplainer(fitted, X, adverse="high", cutoff_probability=0.3).explain(X).decisions
        )
        assert_allclose(decisions["probability"], expected, atol=1e-12)
        assert decisions["declined"].tolist() == (expected > 0.3).tolist()


@pytest.mark.parametrize(
    ("model", "y", "method", "what"),
    [
        (LogisticRegression(), Y, "predict_proba", "probability"),
        (ensemble.GradientBoostingClassifier(n_estimators=5), Y, "predict_proba", "probability"),
        (PoissonRegressor(), COUNTS, "predict", "prediction"),
    ],
)
def test_a_library_that_applies_another_link_is_refused(model, y, method, what, monkeypatch):
    fitted, usual = fit_bagged(model.fit(X, y), X, y, n_bags=2), getattr(model, method)
    monkeypatch.setattr(model, method, lambda rows: usual(rows) ** 1.01, raising=False)
    with pytest.raises(ModelError, match=f"TRIAD's {what} differs from that of scikit-learn's"):
        TriadExplainer(fitted, X)


@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (Y, {"sigmoid": 0.5}),
        (Y, {"boosting": "rf", "feature_fraction": 0.5}),
        (Y, {"objective": "cross_entropy_lambda"}),
        (COUNTS, {"objective": "poisson"}),
        (X["debt"], {"objective": "regression", "reg_sqrt": True}),
    ],
    ids=["sigmoid", "forest", "softplus", "log", "square root"],
)
def test_each_link_in_a_lightgbm_file_gives_lightgbms_prediction(y, parameters, tmp_path):
    train(X, y, additive=True, **parameters).save_model(path := tmp_path / "model.txt")
    expected = lightgbm.Booster(model_file=path).predict(X)
    fitted = fit_bagged(path, X, y, n_bags=2)
    raw_scores = TriadExplainer(fitted, X).explain(X).scores["raw_score"].to_numpy()
    assert_allclose(predict(fitted.scorer.link, raw_scores), expected, atol=1e-12)
    assert_allclose(fitted.booster.predict(X), expected)


@pytest.mark.parametrize("name", ["_predictors", "_baseline_prediction"])
def test_a_release_that_renames_a_private_part_gets_a_clear_refusal(name):
    model = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, Y)
    setattr(model, f"{name}_renamed", vars(model).pop(name))
    with pytest.raises(ModelError, match=r"cannot read the trees of this Hist.*Upgrade TRIAD"):
        fit_bagged(model, X, Y)
