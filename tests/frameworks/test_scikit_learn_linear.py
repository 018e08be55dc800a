"""scikit-learn's logistic and linear regressions, against the library itself."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import linear_model as lm
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from tests.support.boosters import contributions_of
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import InputError, ModelError
from triad_server.frameworks.training import Bagging, Labels, Training

# The cross-validating forms announce changes to their defaults.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(300, 3)) * [1, 2, 1], columns=["debt", "net income", "age"])
RISK = X["debt"] - 0.5 * X["net income"] + random.logistic(size=len(X))
BAD = np.where(RISK > 0, "late", "good")
LOSS = np.exp(RISK / 4)
# scikit-learn 1.8 dropped `penalty`, and began to offer fitted attributes in a new shape.
IS_RECENT = "use_legacy_attributes" in lm.LogisticRegressionCV().get_params()
ELASTIC_NET = {"use_legacy_attributes": False} if IS_RECENT else {"penalty": "elasticnet"}


def explainer_of(model, y=BAD, rows=X, **options):
    return TriadExplainer(fit_bagged(model, rows, y, n_bags=2, **options), rows, adverse="high")


@pytest.mark.parametrize(
    "model",
    [
        lm.LogisticRegression(class_weight={"late": 2}, fit_intercept=False),
        lm.LogisticRegressionCV(Cs=2, cv=2),
        lm.LogisticRegressionCV(Cs=[1], l1_ratios=[0.2, 1], solver="saga", cv=2, **ELASTIC_NET),
        lm.SGDClassifier(loss="log_loss", average=True, random_state=0),
    ],
)
def test_a_logistic_regression_is_explained_by_its_centred_lines(model):
    explained = explainer_of(model.fit(X, BAD)).explain(X)
    assert explained.mode == "exact"
    assert_allclose(explained.decisions["probability"], model.predict_proba(X)[:, 1], atol=1e-12)
    assert_allclose(contributions_of(explained), (X - X.mean()) * model.coef_, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        lm.SGDClassifier(loss="modified_huber", average=True, random_state=0),
        lm.RidgeClassifier(),
        lm.RidgeClassifierCV(),
        LinearSVC(),
    ],
)
def test_other_linear_classifiers_have_a_score_and_no_probability(model):
    explained = explainer_of(model.fit(X, BAD)).explain(X)
    assert_allclose(explained.scores["raw_score"], model.decision_function(X), atol=1e-12)
    assert "probability" not in explained.decisions


@pytest.mark.parametrize(
    ("model", "link"),
    [
        *((model, "identity") for model in (
            lm.LinearRegression(), lm.Ridge(), lm.RidgeCV(), lm.Lasso(0.05), lm.LassoCV(cv=2),
            lm.ElasticNet(0.05), lm.ElasticNetCV(l1_ratio=[0.3, 0.9], cv=2), lm.HuberRegressor(),
            lm.SGDRegressor(random_state=0), lm.QuantileRegressor(alpha=0), lm.BayesianRidge(),
            lm.TweedieRegressor(power=0),
        )),
        *((model, "log") for model in (
            lm.PoissonRegressor(), lm.GammaRegressor(), lm.TweedieRegressor(power=1.5),
        )),
    ],
)  # fmt: skip
def test_a_regression_has_its_own_score_and_link(model, link):
    fitted = fit_bagged(model.fit(X, LOSS), X, LOSS, n_bags=2)
    scores = fitted.raw_scores(X)
    assert fitted.scorer.link.kind == link
    assert_allclose(np.exp(scores) if link == "log" else scores, model.predict(X), atol=1e-12)


def test_a_replica_is_the_same_model_on_its_resample_with_the_same_weights():
    weights = random.uniform(0.5, 2, len(X))
    model = lm.LogisticRegression(C=0.1, class_weight={"late": 3}, warm_start=True)
    before = pickle.dumps(model.fit(X, BAD, sample_weight=weights))
    fitted = fit_bagged(model, X, BAD, n_bags=2, seed=4, sample_weight=weights)
    training = Training(X.to_numpy(), X.copy, Labels(BAD == "late", True), None, Bagging(2, 4))
    for bag, replica in enumerate(fitted.replicas):
        rows = training.resample(bag)
        expected = clone(model).fit(X.iloc[rows], BAD[rows], sample_weight=weights[rows])
        assert_allclose(replica.coef_, expected.coef_)
    assert pickle.dumps(model) == before


def test_a_replica_keeps_the_penalty_that_cross_validation_chose():
    search = lm.ElasticNetCV(l1_ratio=[0.3, 0.9], cv=2).fit(X, LOSS)
    replica = fit_bagged(search, X, LOSS, n_bags=2).replicas[0]
    assert (replica.alpha, replica.l1_ratio) == (search.alpha_, search.l1_ratio_)
    search = lm.LogisticRegressionCV(Cs=[0.03, 0.3], cv=2).fit(X, BAD)
    replica = fit_bagged(search, X, BAD, n_bags=2).replicas[0]
    if hasattr(search, "alpha_"):  # scikit-learn 1.10 replaced C with its inverse, alpha.
        assert replica.alpha == search.alpha_
    else:
        assert search.C_[0] == replica.C


def test_params_reach_the_replicas_and_a_wrong_one_is_named():
    model = lm.LogisticRegression().fit(X, BAD)
    assert fit_bagged(model, X, BAD, n_bags=2, params={"C": 0.5}).replicas[0].C == 0.5
    with pytest.raises(InputError, match="no parameter 'depth'"):
        fit_bagged(model, X, BAD, params={"depth": 3})
    with pytest.raises(ModelError, match="cannot fit a replica: The 'C' parameter"):
        fit_bagged(model, X, BAD, params={"C": -1})


def test_a_sparse_float32_model_from_an_array_is_scored_in_float64():
    model = lm.LogisticRegression().fit(X.to_numpy(np.float32), BAD)
    expected = expit(X.to_numpy() @ model.coef_[0].astype(float) + model.intercept_)
    explainer = explainer_of(model.sparsify(), rows=X.to_numpy())
    assert_allclose(explainer.explain(X.to_numpy()).decisions["probability"], expected)


def test_a_blank_is_refused_as_the_library_refuses_it_unless_it_is_imputed():
    blanked = X.assign(debt=X["debt"].where(X.index % 7 > 0))
    model = lm.LogisticRegression().fit(blanked.fillna(2.0), BAD)
    with pytest.raises(InputError, match="'debt'"):
        explainer_of(model).explain(blanked)
    explained = explainer_of(model, rows=blanked, impute={"debt": 2.0}).explain(blanked)
    assert_allclose(explained.scores["raw_score"], model.decision_function(blanked.fillna(2.0)))
    assert "debt_MISSING" in explained.reasons().query("row == 0")["code"].tolist()


class Shifted(lm.LogisticRegression):
    def decision_function(self, X):
        return super().decision_function(X) + 1


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (lm.LogisticRegression(), None, "LogisticRegression is not fitted"),
        (lm.LogisticRegression(), np.arange(len(X)) % 3, "is multiclass"),
        (lm.LinearRegression(), np.c_[LOSS, RISK], "has several targets"),
        (KNeighborsClassifier(), BAD, "cannot explain a KNeighborsClassifier.*scikit-learn's"),
        (Shifted(), BAD, "cannot explain a Shifted"),
    ],
)
def test_what_cannot_be_explained_is_refused_by_name(model, y, message):
    with pytest.raises(ModelError, match=message):
        fit_bagged(model if y is None else model.fit(X, y), X, BAD)
