"""scikit-learn's logistic and linear regressions, against the library itself."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from triad_server import TriadExplainer, fit_bagged

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(400, 3)) * [1, 5, 1], columns=["debt", "net income", "age"])
RISK = X["debt"] - 0.2 * X["net income"] + random.logistic(size=len(X))
BAD = np.where(RISK > 0, "late", "good")


@pytest.mark.parametrize(
    "model", [LogisticRegression(class_weight={"late": 2}), LogisticRegressionCV(Cs=2, cv=2)]
)
def test_a_logistic_regression_is_explained_by_its_centred_lines(model):
    model.fit(X, BAD)
    explainer = TriadExplainer(fit_bagged(model, X, BAD, n_bags=3), X, adverse="high")
    explained = explainer.explain(X)
    assert explainer.mode == "exact"
    np.testing.assert_allclose(explained.decisions["probability"], model.predict_proba(X)[:, 1])
    total = explained.channels[["I", "D", "M"]].sum(axis=1).to_numpy().reshape(X.shape)
    np.testing.assert_allclose(total, (X - X.mean()) * model.coef_, atol=1e-12)
