"""Target statistics of combinations of features, against CatBoost's own scores and ShapValues."""

import json
from itertools import product

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.boosters import contributions_of
from tests.support.catboosts import QUIET, shap_values
from triad_server import TriadError, TriadExplainer, fit_bagged
from triad_server.data.frames import plain_rows
from triad_server.frameworks.registry import read_model

RANDOM = np.random.default_rng(8)
LEVELS = {"job": list("abcd"), "branch": [1, 2, 3, 4], "owner": ["no", "yes"]}
X = pd.DataFrame({name: RANDOM.choice(levels, 600) for name, levels in LEVELS.items()})
X["debt"] = np.where(RANDOM.random(600) < 0.1, np.nan, RANDOM.normal(size=600))
X = X[(X["job"] != "d") | (X["branch"] != 4)].reset_index(drop=True)
CLERICAL = X["job"].isin(["a", "b"])
RISK = 1 * CLERICAL + 2 * (CLERICAL ^ (X["branch"] > 2)) + 2 * (CLERICAL & (X["owner"] == "no"))
BAD = (RISK + 3 * (X["debt"] > 0) * (X["job"] != "a") + RANDOM.logistic(size=len(X)) > 3).astype(
    int
)


def trained(data=X, y=BAD, **parameters):
    usual = {"iterations": 15, "depth": 4, "border_count": 6, "learning_rate": 0.3}
    combining = {"max_ctr_complexity": 4, "model_size_reg": 0, "cat_features": list(LEVELS)}
    return catboost.CatBoostClassifier(**usual | combining | QUIET | parameters).fit(data, y)


def everyone(model):
    """Every level and an unseen one, in every combination, on both sides of each border."""
    borders = np.array(model.get_borders()[3][1:-1])
    debts = [np.nan, *borders, *np.nextafter(borders, 9), *(borders + 1e-6)]
    levels = [*LEVELS["job"], "pilot"], [*LEVELS["branch"], 9], [*LEVELS["owner"], "partly"]
    return pd.DataFrame(product(*levels, debts), columns=X.columns)


def assert_scores_alike(given, model, data=X):
    ours, new = read_model(given).tie(data, ()).model, everyone(model)
    assert len(ours.columns) > len(ours.schema)
    assert_allclose(
        ours.raw_scores(plain_rows(new, ours.schema)),
        model.predict(new, "RawFormulaVal"),
        atol=1e-12,
    )


@pytest.fixture(scope="module")
def model():
    return trained()


@pytest.fixture
def content(model, tmp_path):
    model.save_model(tmp_path / "m.json", format="json")
    return json.loads((tmp_path / "m.json").read_text())


def test_the_model_has_every_kind_of_combination(content):
    statistics = content["features_info"]["ctrs"]
    pairs = {
        each["elements"][1]["combination_element"] for each in statistics if each["elements"][1:]
    }
    assert pairs == {"cat_feature_value", "float_feature", "cat_feature_exact_value"}


def contributions(model, data, y, new):
    explainer = TriadExplainer(fit_bagged(model, data, y, n_bags=2), data)
    return contributions_of(explainer.explain(new))


def test_combinations_of_levels_have_catboosts_own_contributions():
    data = X[["job", "branch"]]
    model = trained(data, cat_features=list(data))
    new = pd.DataFrame(product("abcde", range(1, 6)), columns=data.columns)
    assert_allclose(contributions(model, data, BAD, new), shap_values(model, new), atol=1e-12)


def test_a_number_in_a_combination_gets_half_of_what_catboost_gives_the_category():
    data, indebted = X[["job", "debt"]], X["debt"] > 0
    y = indebted ^ (X["job"] == "a")
    model = trained(data, y, cat_features=["job"], iterations=1, depth=2, random_strength=0)
    (statistic,) = read_model(model).export.features_info.ctrs
    assert statistic.tests
    job, debt = shap_values(model, data).T
    expected = np.column_stack((job / 2, debt + job / 2))
    assert_allclose(contributions(model, data, y, data), expected, atol=1e-12)


@pytest.mark.parametrize("form", ["cbm", "json"])
def test_a_file_scores_unseen_levels_and_combinations_as_catboost_does(model, form, tmp_path):
    model.save_model(tmp_path / "model", format=form)
    assert_scores_alike(tmp_path / "model", model)


@pytest.mark.parametrize(
    "parameters", [{"nan_mode": "Max"}, {"combinations_ctr": ["Counter", "Buckets"]}], ids=str
)
def test_other_parameters(parameters):
    model = trained(**parameters)
    assert_scores_alike(model, model)


def test_data_that_lacks_a_combination_is_enough(model):
    assert_scores_alike(model, model, X[(X["job"] != "a") | (X["branch"] != 1)])


def test_the_order_of_the_rows_does_not_show_in_the_model(model):
    first, second = (read_model(model).tie(data, ()).model for data in (X, X[::-1]))
    for one, other in zip(first.columns[4:], second.columns[4:], strict=True):
        assert np.array_equal(one.function.combinations, other.function.combinations)


def test_a_feature_that_is_read_only_in_combination_is_spelt_as_in_training():
    as_text = X.assign(branch=X["branch"].astype(float).astype(str))
    y = CLERICAL & (X["branch"] > 2) | (X["job"] == "a")
    model = trained(as_text, y, iterations=1, depth=2, random_strength=0)
    trained_model = read_model(model)
    read = [each.categories for each in trained_model.export.features_info.ctrs]
    assert (0, 1) in read and (1,) not in read
    source = trained_model.tie(X, ())
    assert source.model.schema.features[1].levels == ("1.0", "2.0", "3.0", "4.0")
    with pytest.raises(TriadError, match="lacks some levels of 'job', 'branch'"):
        trained_model.tie(X[X["branch"] != 2], ())


@pytest.mark.parametrize(
    ("key", "value"), [("border", 123.0), ("value", 5), ("float_feature_index", 7)]
)
def test_a_damaged_combination_is_refused(content, key, value, tmp_path):
    elements = (each for ctr in content["features_info"]["ctrs"] for each in ctr["elements"])
    next(each for each in elements if key in each)[key] = value
    (tmp_path / "damaged.json").write_text(json.dumps(content))
    with pytest.raises(TriadError, match="damaged"):
        read_model(tmp_path / "damaged.json")
