"""Reports, comparisons and waterfalls of a model whose one feature is derived from two fields."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

from triad_server import TriadExplainer, fit_bagged

random = np.random.default_rng(0)
X = pd.DataFrame({"age": random.integers(20, 80, 600), "years": random.integers(1, 10, 600)})
Y = (X["age"] / X["years"] + random.normal(0, 3, 600) > 15).astype(int)


def explainer_of(expression):
    model = LogisticRegression().fit(X.eval(expression).to_frame("ratio"), Y)
    fitted = fit_bagged(model, X, Y, n_bags=2, derive={"ratio": expression})
    return model, TriadExplainer(fitted, X, adverse="high", cutoff=0.0)


@pytest.fixture(scope="module")
def derived():
    return explainer_of("age / years")


def test_a_field_that_only_feeds_a_ratio_is_tested_for_age(derived, tmp_path):
    model, explainer = derived
    rows = pd.concat([X[:200], pd.DataFrame({"age": [30], "years": [0]})])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    report = explainer.report(tmp_path / "rows.csv", age="age")
    rule = report.figures["age_rule"]
    assert (rule["favoured_age"], rule["worst_age"]) == (18, 100)
    assert rule["shortfall"] == approx(model.coef_[0, 0] * (82 / X["years"][:200]).mean())
    assert report.figures["data"]["unreadable"] == 1
    assert "<code>age / years</code>" in report.html and "Never used" not in report.html


def test_a_comparison_shows_a_changed_expression(derived):
    change = derived[1].compare(explainer_of("age - years")[1], X.to_numpy())
    assert change.figures["changes"]["features"] == [
        {"name": "ratio", "old": "derived as age / years", "new": "derived as age - years"}
    ]


def test_a_waterfall_shows_the_derived_value(derived):
    figure = derived[1].explain(pd.DataFrame({"age": [50], "years": [4]})).waterfall()
    texts = [text.get_text() for text in figure.axes[0].texts]
    assert {"12.5", "derived"} < set(texts) and texts.count("in a derived feature") == 2
