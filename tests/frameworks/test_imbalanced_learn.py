"""imbalanced-learn's Pipeline, whose samplers act only in training."""

import lightgbm
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from tests.support.boosters import QUIET
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged

X, BAD = make_portfolio(600)
X = X[["debt ratio", "late", "noise"]]
LABELS = np.where((BAD == 1) & (np.arange(600) % 2 == 0), "yes", "no")


@pytest.mark.parametrize(
    "steps",
    [
        (StandardScaler(), SMOTE(random_state=0), LogisticRegression()),
        (RandomUnderSampler(random_state=0), StandardScaler(), LogisticRegression()),
        (SMOTE(random_state=0), lightgbm.LGBMClassifier(n_estimators=4, max_depth=1, **QUIET)),
    ],
    ids=["sampler last", "sampler first", "sampler alone"],
)
def test_scores_skip_the_sampler_and_replicas_are_trained_with_it(steps):
    pipeline = make_pipeline(*steps).fit(X, LABELS)
    fitted = fit_bagged(pipeline, X, LABELS, n_bags=2)
    expected = pipeline.predict_proba(X)[:, 1]
    decisions = TriadExplainer(fitted, X, adverse="high").explain(X).decisions
    assert decisions["probability"].to_numpy() == approx(expected)
    assert expected.mean() > 2 * (LABELS == "yes").mean()
    for replica in fitted.replica_scorers:
        probabilities = 1 / (1 + np.exp(-replica.raw_scores(X.to_numpy())))
        assert probabilities.mean() == approx(expected.mean(), abs=0.08)
