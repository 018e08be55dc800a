"""scikit-learn's trees, against the library and against the definition of a Shapley value."""

import sys
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as en
from sklearn import tree
from sklearn.base import clone

from tests.frameworks.cases import BAD, COUNTS, X
from tests.support.boosters import contributions_of
from tests.support.portfolios import requests_of
from tests.support.processes import Server
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import InputError, ModelError
from triad_server.frameworks.registry import read_model

NUMBERS = X.drop(columns="job")
COMPLETE = NUMBERS.fillna(0.0)
SMALL = {"n_estimators": 4, "max_depth": 4, "random_state": 0}
Histogram = en.HistGradientBoostingClassifier


def explainer_of(model, rows, y=BAD, **settings):
    return TriadExplainer(fit_bagged(model, rows, y, n_bags=2), rows, adverse="high", **settings)


def library_score(model, rows):
    if hasattr(model, "decision_function"):
        return model.decision_function(rows)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(rows)[:, 1]
    is_log = getattr(model, "loss", None) == "poisson"
    return np.log(model.predict(rows)) if is_log else model.predict(rows)


def thresholds_of(model):
    if hasattr(model, "_predictors"):
        nodes = np.concatenate([each.nodes for (each,) in model._predictors])
        return nodes["feature_idx"], nodes["num_threshold"]
    trees = [each.tree_ for each in np.ravel(getattr(model, "estimators_", model))]
    return np.hstack([t.feature for t in trees]), np.hstack([t.threshold for t in trees])


def rows_beside_thresholds(model, with_blanks):
    random, (features, thresholds) = np.random.default_rng(0), thresholds_of(model)
    columns = {}
    for at, name in enumerate(NUMBERS):
        own = np.append(thresholds[(features == at) & np.isfinite(thresholds)], 0.0)
        rounded = own.astype(np.float32)
        halfway = [(np.nextafter(rounded, np.float32(way)) + own) / 2 for way in (-1e30, 1e30)]
        points = np.concatenate([own, rounded, *halfway])
        points = np.hstack([points, *(np.nextafter(points, way) for way in (-np.inf, np.inf))])
        columns[name] = random.choice(points, 2000)
    return pd.DataFrame(columns).mask(random.random((2000, len(columns))) < 0.1 * with_blanks)


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (en.RandomForestClassifier(class_weight="balanced", **SMALL), NUMBERS, BAD),
        (en.RandomForestRegressor(**SMALL), NUMBERS, COUNTS),
        (en.ExtraTreesClassifier(**SMALL), NUMBERS, BAD),
        (en.ExtraTreesRegressor(**SMALL), NUMBERS, COUNTS),
        (tree.DecisionTreeClassifier(random_state=0), NUMBERS, BAD),
        (tree.DecisionTreeRegressor(max_depth=5, random_state=0), NUMBERS, COUNTS),
        (tree.ExtraTreeClassifier(max_depth=6, random_state=0), NUMBERS, BAD),
        (en.GradientBoostingClassifier(subsample=0.5, **SMALL), COMPLETE, BAD),
        (en.GradientBoostingClassifier(loss="exponential", init="zero", **SMALL), COMPLETE, BAD),
        (en.GradientBoostingRegressor(loss="huber", **SMALL), COMPLETE, COUNTS),
        (Histogram(max_iter=5, class_weight="balanced"), NUMBERS, BAD),
        (en.HistGradientBoostingRegressor(loss="poisson", max_iter=5), NUMBERS, COUNTS),
    ],
)
def test_scores_are_the_librarys_at_and_beside_every_threshold(model, rows, y):
    fitted = fit_bagged(model.fit(rows, y), rows, y, n_bags=2)
    probes = rows_beside_thresholds(model, with_blanks=rows is NUMBERS)
    scores = fitted.raw_scores(probes)
    assert_allclose(scores, library_score(model, probes), rtol=0, atol=1e-12)
    if y is BAD:
        probability, _ = fitted.scorer.link.odds(scores, 1)
        assert_allclose(probability, model.predict_proba(probes)[:, 1], atol=1e-12)


def expected_leaf(nodes, row, known, at=0):
    """A tree's mean answer when only the `known` features are, by the library's own arrays."""
    left, right, feature = nodes.children_left[at], nodes.children_right[at], nodes.feature[at]
    if left < 0:
        return nodes.value[at, 0, -1]
    if feature in known:
        value, blank = float(np.float32(row[feature])), np.isnan(row[feature])
        goes_left = nodes.missing_go_to_left[at] if blank else value <= nodes.threshold[at]
        return expected_leaf(nodes, row, known, left if goes_left else right)
    means = [expected_leaf(nodes, row, known, child) for child in (left, right)]
    return np.average(means, weights=nodes.weighted_n_node_samples[[left, right]])


def shapley_values(worth, n):
    return [
        sum(
            (worth({*others, feature}) - worth(set(others))) / (n * comb(n - 1, size))
            for size in range(n)
            for others in combinations(set(range(n)) - {feature}, size)
        )
        for feature in range(n)
    ]


@pytest.mark.parametrize(
    ("model", "rows", "share"),
    [
        (en.RandomForestClassifier(2, max_depth=3, random_state=0), NUMBERS, 1 / 2),
        (en.GradientBoostingClassifier(n_estimators=2, learning_rate=0.3), COMPLETE, 0.3),
    ],
)
def test_contributions_are_shapley_values(model, rows, share):
    model.fit(rows, BAD)
    applicants = pd.concat([rows.head(2), rows[NUMBERS["income"].isna()].head(1)])
    trees = [each.tree_ for each in np.ravel(model.estimators_)]

    def values_of(row):
        return shapley_values(lambda known: sum(expected_leaf(t, row, known) for t in trees), 4)

    expected = share * np.array([values_of(row) for row in applicants.to_numpy()])
    explained = explainer_of(model, rows).explain(applicants)
    assert_allclose(contributions_of(explained), expected, atol=1e-12)


def test_histogram_contributions_are_shapley_values():
    model = Histogram(max_iter=2, max_depth=3).fit(NUMBERS, BAD)

    def mean_leaf(nodes, row, known, at=0):
        node = nodes[at]
        if node["is_leaf"]:
            return node["value"]
        children, value = [node["left"], node["right"]], row[node["feature_idx"]]
        shares = nodes["count"][children]
        if node["feature_idx"] in known:
            left = node["missing_go_to_left"] if np.isnan(value) else value <= node["num_threshold"]
            shares = [int(left), 1 - int(left)]
        return np.average([mean_leaf(nodes, row, known, c) for c in children], weights=shares)

    row, trees = NUMBERS.iloc[0].to_numpy(), [each.nodes for (each,) in model._predictors]
    expected = shapley_values(lambda known: sum(mean_leaf(t, row, known) for t in trees), 4)
    explained = explainer_of(model, NUMBERS).explain(NUMBERS.head(1))
    assert_allclose(contributions_of(explained)[0], expected, atol=1e-12)


@pytest.mark.parametrize(("adverse", "column"), [("high", 1), ("low", 0)])
def test_votes_that_equal_the_cutoff_are_approved(adverse, column):
    rows, y = NUMBERS.head(200), BAD.head(200)
    model = en.RandomForestClassifier(10, random_state=0).fit(rows, y)
    fitted, theirs = fit_bagged(model, rows, y, n_bags=2), model.predict_proba(rows)[:, column]
    cutoff = 0.3 if adverse == "high" else 0.7
    explainer = TriadExplainer(
        fitted, rows, adverse=adverse, cutoff_probability=cutoff, points=(600, 1, 20)
    )
    decisions = explainer.explain(rows).decisions
    assert (theirs == cutoff).any()
    assert_array_equal(decisions["probability"], theirs)
    assert_array_equal(decisions["declined"], theirs > cutoff)
    # 0.2 is four good outcomes to one: two doublings.
    assert decisions["points"][theirs == 0.2].tolist() == [pytest.approx(640)] * sum(theirs == 0.2)
    assert np.isfinite(decisions["points"]).all()


def test_a_forest_with_rare_defaults_keeps_its_second_reason_and_its_direction():
    # Every mix of two flags, where each adds 0.4 points to a default rate of 0.2%.
    flags = pd.DataFrame([(a, b) for a in (0, 1) for b in (0, 1)] * 500, columns=["late", "liens"])
    y = (np.arange(len(flags)) // 4 < 1 + 2 * flags.sum(axis=1)).astype(int)
    model = en.RandomForestClassifier(2, bootstrap=False, random_state=0).fit(flags, y)
    replicas = [clone(model).fit(flags[at:], y[at:]) for at in (4, 8)]
    explainer = TriadExplainer(model, flags, replicas=replicas, adverse="high")
    reasons = explainer.explain(flags.iloc[[3]]).reasons()
    assert reasons["gap"].tolist() == pytest.approx([0.002, 0.002])
    assert reasons["direction"].tolist() == ["high", "high"]


JOB = X["job"].astype(object)


@pytest.mark.parametrize(
    ("job", "unseen"),
    [
        (JOB.astype("str"), "pilot"),
        (JOB.where(JOB.notna(), None), "pilot"),
        (JOB.map({"office": 30, "sales": -10, "self": 20, "None": 5}), 7),
        (JOB.eq("self"), None),
        (pd.cut(X["job"].cat.codes, [-1, 1, 2, 3]), None),
        (JOB.mask(X.index == 3, "rare").astype("category"), "pilot"),
    ],
    ids=["text", "None for missing", "numbers", "booleans", "intervals", "a level in one row"],
)
def test_histogram_boosting_takes_the_users_own_levels(job, unseen):
    rows = X.assign(job=job)
    model = Histogram(max_iter=8, max_depth=3, categorical_features=["job"]).fit(rows, BAD)
    explainer = explainer_of(model, rows)
    new = pd.concat([rows, rows.head(40).assign(job=unseen) if unseen else None])
    explained = explainer.explain(new)
    assert_allclose(explained.scores["raw_score"], model.decision_function(new), atol=1e-12)
    assert contributions_of(explained)[:, 3].any()


def test_histogram_boosting_on_an_array_knows_its_categories_by_position():
    rows = X.assign(job=X["job"].cat.codes.replace(-1, np.nan) * 10).to_numpy()
    model = Histogram(max_iter=8, max_depth=3, categorical_features=[3]).fit(rows, BAD)
    scores = explainer_of(model, rows).explain(rows).scores["raw_score"]
    assert_allclose(scores, model.decision_function(rows), atol=1e-12)


def test_replicas_have_as_many_trees_as_early_stopping_left_and_the_same_constraints():
    stopping = {"learning_rate": 0.9, "n_iter_no_change": 1, "random_state": 0}
    model = Histogram(early_stopping=True, monotonic_cst={"late": 1}, **stopping).fit(X, BAD)
    fitted = fit_bagged(model, X, BAD, n_bags=2)
    assert [each.n_iter_ for each in fitted.replicas] == [model.n_iter_] * 2 < [100]
    assert fitted.source.monotone == fitted.replica_sources[0].monotone == ["late"]
    model = en.GradientBoostingClassifier(**stopping).fit(COMPLETE, BAD)
    replicas = fit_bagged(model, COMPLETE, BAD, n_bags=2).replicas
    assert [each.n_estimators_ for each in replicas] == [model.n_estimators_] * 2 < [100]


def test_replicas_are_seeded_even_if_the_model_was_not():
    model = en.RandomForestClassifier(3, max_depth=3).fit(NUMBERS, BAD)
    first, second = (fit_bagged(model, NUMBERS, BAD, n_bags=2).replicas[1] for _ in range(2))
    assert_array_equal(first.predict_proba(NUMBERS), second.predict_proba(NUMBERS))


@pytest.mark.parametrize(
    "model",
    [
        en.RandomForestClassifier(monotonic_cst=[0, 1, 1, 0], **SMALL),
        en.RandomForestRegressor(1, criterion="absolute_error", max_depth=2),
        tree.ExtraTreeClassifier(splitter="best", max_depth=2),
    ],
)
def test_a_forest_takes_a_blank_just_where_the_library_does(model):
    fitted = fit_bagged(model.fit(COMPLETE, BAD), COMPLETE, BAD, n_bags=2)
    try:
        expected = library_score(model, NUMBERS)
    except ValueError:
        with pytest.raises(InputError, match="'income'"):
            fitted.raw_scores(NUMBERS)
    else:
        assert_allclose(fitted.raw_scores(NUMBERS), expected, atol=1e-12)


def test_gradient_boosting_refuses_a_blank_as_the_library_does():
    explainer = explainer_of(en.GradientBoostingClassifier(**SMALL).fit(COMPLETE, BAD), COMPLETE)
    with pytest.raises(InputError, match="'income'"):
        explainer.explain(NUMBERS)


def test_what_the_trees_do_not_hold_is_refused():
    start = tree.DecisionTreeClassifier(max_depth=1)
    with pytest.raises(ModelError, match="starts from the scores of a DecisionTreeClassifier"):
        fit_bagged(
            en.GradientBoostingClassifier(init=start, **SMALL).fit(COMPLETE, BAD), COMPLETE, BAD
        )
    with pytest.raises(ModelError, match="has several targets"):
        read_model(en.RandomForestClassifier(**SMALL).fit(NUMBERS, np.c_[BAD, BAD]))
    with pytest.raises(ModelError, match="is multiclass"):
        read_model(Histogram(max_iter=1).fit(X.head(100), np.arange(100) % 3))
    rows = X.assign(job=JOB.where(X.index > 20, None))
    with pytest.raises(ModelError, match="tells None from NaN in 'job'"):
        fit_bagged(Histogram(max_iter=1, categorical_features=["job"]).fit(rows, BAD), rows, BAD)


def test_a_forest_too_large_for_a_bundle_is_refused_before_any_refit():
    model = en.RandomForestClassifier(1, random_state=0).fit(NUMBERS, BAD)
    model.estimators_ *= 20_000
    with pytest.raises(ModelError, match="over the limit of 1,000,000"):
        fit_bagged(model, NUMBERS, BAD)


def test_a_server_without_scikit_learn_gives_the_librarys_probability(tmp_path):
    model = Histogram(max_iter=10, interaction_cst="no_interactions").fit(X, BAD)
    explainer_of(model, X).save(tmp_path / "m.triad")
    blocked = "import sys, runpy; sys.modules['sklearn'] = None; "
    blocked += "runpy.run_module('triad_server', run_name='__main__')"
    with Server(tmp_path / "m.triad", command=[sys.executable, "-c", blocked]) as server:
        answers = [server.stub.Explain(request) for request in requests_of(X.head(20))]
    served = [answer.explanation.probability for answer in answers]
    assert_allclose(served, model.predict_proba(X.head(20))[:, 1], atol=1e-12)
