"""XGBoost's boosters and wrappers, against the library itself."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline

from tests.support.portfolios import applicants_of, requests_of
from tests.support.processes import Server
from tests.support.xgboost_models import (
    BAD,
    X,
    assert_scores,
    bagged,
    classifier,
    explainer_of,
    matrix,
    regressor,
)
from triad_server import TriadExplainer
from triad_server.errors import DataError, InputError, ModelError, TriadError
from triad_server.frameworks.registry import read_model
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest

NUMBERS = X.drop(columns="job")
AMOUNT = 1 + 2 * BAD + X["debt ratio"]


def totals_of(explained, frame):
    return explained.channels[["I", "D", "M"]].sum(axis=1).to_numpy().reshape(frame.shape)


def beside_thresholds(booster, seed):
    """Applicants whose numbers are thresholds, their float32 neighbours, or the ties between."""
    random, splits = np.random.default_rng(seed), booster.trees_to_dataframe()
    frame = X.sample(300, random_state=seed)
    for name in NUMBERS:
        at = np.float32([1, *splits["Split"][splits["Feature"] == name]])
        below = np.nextafter(at, np.float32(-np.inf)).astype(float)
        ties = (at + below) / 2
        pool = [*at, *below, *ties, *np.nextafter(ties, np.inf), *np.nextafter(ties, -np.inf)]
        frame[name] = random.choice([*pool, np.nan, np.nan, 0.0, -1e30], len(frame))
    return frame


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_cat_to_onehot": 1, "max_depth": 5},
        {"max_cat_to_onehot": 9, "tree_method": "approx", "gamma": 2},
        {"booster": "dart", "rate_drop": 0.7, "base_score": 0.9},
        {"grow_policy": "lossguide", "max_depth": 0, "min_child_weight": 0, "n_estimators": 1},
    ],
)
def test_scores_and_contributions_are_xgboosts_at_and_beside_thresholds(parameters):
    booster = classifier(**parameters).fit(X, BAD).get_booster()
    frame = beside_thresholds(booster, seed=len(parameters))
    assert_scores(booster, frame, booster.predict(matrix(frame), output_margin=True), X)
    theirs = booster.predict(matrix(frame), pred_contribs=True)
    ours = totals_of(explainer_of(booster).explain(frame), frame)
    np.testing.assert_allclose(ours, theirs[:, :-1], rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("objective", "link", "more"),
    [
        ("reg:logistic", "logit", {}),
        ("binary:logitraw", "logit", {}),
        ("binary:hinge", "unknown", {}),
        ("reg:squaredlogerror", "identity", {}),
        ("reg:pseudohubererror", "identity", {"huber_slope": 3}),
        ("reg:absoluteerror", "identity", {}),
        ("reg:quantileerror", "identity", {"quantile_alpha": 0.8}),
        ("count:poisson", "log", {}),
        ("reg:gamma", "log", {}),
        ("reg:tweedie", "log", {"tweedie_variance_power": 1.2}),
    ],
)
def test_each_objective_has_its_link_and_its_base_score(objective, link, more):
    y = BAD if link in ("logit", "unknown") else AMOUNT
    model = regressor(objective=objective, **more).fit(X, y)
    assert_scores(model, X, model.predict(X, output_margin=True))
    fitted = bagged(model, y=y)
    assert TriadExplainer(fitted, X).feature_names == list(X)  # The build proves the link.
    assert fitted.scorer.link.kind == link
    served, replica = (
        json.loads(each.save_config())["learner"]["objective"]
        for each in (model.get_booster(), fitted.replicas[0])
    )
    assert replica == served


@pytest.mark.parametrize("objective", ["rank:pairwise", "survival:cox"])
def test_ranking_and_survival_models_are_read_but_not_refitted(objective):
    y = BAD if objective.startswith("rank") else 9 - AMOUNT
    booster = xgboost.train({"objective": objective, "max_depth": 2}, matrix(X, y), 2)
    assert_scores(booster, X, booster.predict(matrix(X), output_margin=True))
    with pytest.raises(ModelError, match="--replica"):
        bagged(booster)


def test_the_bound_on_rounding_holds_where_every_error_leans_one_way():
    """Float32 steps by 1/16 at a million, so each of these 50 leaves of about 0.03 is lost."""
    model = regressor(n_estimators=50, base_score=1e6, learning_rate=3e-4, max_depth=1)
    model.fit(X, 1e6 + 100 + BAD)
    assert (model.predict(X) == 1e6).all()
    assert 1.4 < assert_scores(model, X, model.predict(X)) < 1.6


def test_a_server_without_xgboost_takes_its_float32_scores_and_no_others(tmp_path):
    """Where large leaves sum to nearly zero, no relative tolerance covers the error."""
    y = 1e7 * (AMOUNT - AMOUNT.median())
    model = regressor(n_estimators=30).fit(X, y)
    explainer, margins = explainer_of(model, y=y), model.predict(X).astype(float)
    explainer.save(tmp_path / "large.triad")
    exact = explainer.explain(X).scores["raw_score"].to_numpy()
    worst = np.argsort(np.abs(margins - exact) / np.abs(exact))[-20:]
    assert abs(margins[worst[-1]] / exact[worst[-1]] - 1) > 1e-6
    blocked = "import sys, runpy; sys.modules['xgboost'] = None; runpy.run_module('triad_server')"
    with Server(tmp_path / "large.triad", command=[sys.executable, "-c", blocked]) as server:
        for request, at in zip(requests_of(X.iloc[worst]), worst, strict=True):
            request.expected_raw_score = margins[at]
            assert server.stub.Explain(request).explanation.raw_score == pytest.approx(exact[at])
        with pytest.raises(Exception, match="FAILED_PRECONDITION"):
            server.stub.Explain(
                ExplainRequest(features=applicants_of(X)[0], expected_raw_score=margins[0] + 200)
            )


def test_after_early_stopping_a_wrapper_and_its_booster_each_keep_their_own_score(caplog):
    model = classifier(n_estimators=50, learning_rate=0.9, early_stopping_rounds=3)
    booster = model.fit(
        X[:300], BAD[:300], eval_set=[(X[300:], BAD[300:])], verbose=0
    ).get_booster()
    stopped = model.predict(X, output_margin=True)
    whole = booster.predict(matrix(X), output_margin=True)
    assert np.abs(stopped - whole).max() > 0.5
    assert_scores(model, X, stopped)
    assert bagged(model).replicas[0].num_boosted_rounds() == model.best_iteration + 1
    assert "early stopping" not in caplog.text
    assert_scores(booster, X, whole)
    assert f"pass booster[:{model.best_iteration + 1}]" in caplog.text
    assert booster.best_iteration == model.best_iteration


@pytest.mark.parametrize("missing", [-999.0, 0.0, 0.1])
def test_the_wrappers_missing_number_is_scored_as_missing(missing):
    frame = X.fillna({"income": missing})
    model = classifier(missing=missing).fit(frame, BAD)
    near = [missing, missing * (1 + 1e-9), missing + 1e-3, np.nan, 1e-60]
    applicants = frame.assign(income=np.resize(near, len(X)))
    ours = explainer_of(model, frame).explain(applicants).scores["raw_score"]
    np.testing.assert_allclose(ours, model.predict(applicants, output_margin=True), atol=1e-6)


@pytest.mark.parametrize(
    "levels",
    [
        ["z", "b", "unused", "a", "m"],
        np.int8([30, 10, 99, 20, -4]),
        np.int64([3, 1, 9, 2, 2**40]),
        ["Büro", "Zoo", "unused", "Ärztin", "x"],
    ],
)
def test_levels_keep_their_own_names_and_codes(levels):
    codes = np.array([0, 1, 3, 4, -1])[X["job"].cat.codes]
    frame = X.assign(job=pd.Categorical.from_codes(codes, levels))
    model = classifier(max_depth=4).fit(frame, BAD)
    as_sent = frame.assign(job=frame["job"].astype(object))
    explainer = explainer_of(model, frame)
    ours = explainer.explain(as_sent).scores["raw_score"]
    np.testing.assert_allclose(ours, model.predict(frame, output_margin=True), atol=1e-6)


def test_an_unseen_level_gets_no_score():
    """XGBoost 3.2 scores "pilot" as the next level in the alphabet, and fails past the last."""
    model = classifier().fit(X, BAD)
    with pytest.raises(xgboost.core.XGBoostError, match="not in the training set"):
        model.predict(X.head(1).assign(job=pd.Categorical(["zoologist"])))
    with pytest.raises(TriadError, match="training never saw"):
        explainer_of(model).explain(X.head(1).assign(job="pilot")).reasons()


def test_a_number_that_stands_for_missing_is_explained_as_missing():
    frame = X.fillna({"income": -999})
    marked = explainer_of(classifier(missing=-999).fit(frame, BAD), frame).explain(frame)
    blank = explainer_of(classifier().fit(X, BAD)).explain(X)
    assert blank.channels["M"].any()
    pd.testing.assert_frame_equal(marked.channels[["I", "D", "M"]], blank.channels[["I", "D", "M"]])


def test_an_array_of_codes_takes_unseen_and_negative_ones():
    array = X.assign(job=X["job"].cat.codes.replace(-1, np.nan)).to_numpy(dtype=float)
    model = classifier(feature_types=["q", "q", "q", "c", "q"], max_depth=4).fit(array, BAD)
    applicants = array.copy()
    applicants[:, 3] = np.resize([0, 1, 2, 3, 3.5, 4, 40, -1, np.nan], len(array))
    frame = pd.DataFrame(applicants, columns=explainer_of(model, array).feature_names)
    assert_scores(model, frame, model.predict(applicants, output_margin=True), array)


@pytest.mark.parametrize("columns", [None, ["late"], ["late", "late"]], ids=str)
def test_a_negative_fraction_is_no_category_code_even_in_a_saved_bundle(columns, tmp_path):
    frame, y = X[["late"]], (X["late"] == 0) ^ (X["noise"] > 1)
    width = len(columns or frame.columns)
    model = classifier(feature_types=["c"] * width, max_depth=1, missing=-2, max_cat_to_onehot=9)
    if columns:
        branches = [(str(n), "passthrough", [name]) for n, name in enumerate(columns)]
        model = make_pipeline(ColumnTransformer(branches), model)
    applicants = pd.DataFrame({"late": [-0.5, -1e-9, 0, 0.5, 1.5, -1, -2, -2.5]})
    given = (lambda rows: rows) if columns else pd.DataFrame.to_numpy
    theirs = model.fit(given(frame), y).predict(given(applicants), output_margin=True)
    assert theirs[0] != theirs[2]
    explainer_of(model, frame, y).save(tmp_path / "m.triad")
    ours = TriadExplainer.load(tmp_path / "m.triad").explain(applicants).scores["raw_score"]
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


SPARSE = sparse.csr_matrix(NUMBERS.fillna(0).to_numpy())
# No late payment is riskier than one, so the trees send an absent entry to the side of many.
U_SHAPED = (BAD | (X["late"] == 0) & (X["noise"] > -1)).astype(int)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("is_wrapper", [True, False])
def test_a_model_from_a_sparse_matrix_scores_a_zero_as_absent(container, is_wrapper, tmp_path):
    model = classifier(max_depth=1, n_estimators=12, missing=2).fit(SPARSE, U_SHAPED)
    booster, dense = model.get_booster(), SPARSE.toarray()
    theirs = booster.inplace_predict(
        SPARSE, predict_type="margin", missing=2 if is_wrapper else np.nan
    )
    assert np.abs(model.predict(dense, output_margin=True) - theirs).max() > 0.1
    explainer = explainer_of(model if is_wrapper else booster, container(SPARSE), U_SHAPED)
    explainer.save(tmp_path / "m.triad")
    for applicants in SPARSE, dense:
        explained = TriadExplainer.load(tmp_path / "m.triad").explain(applicants)
        np.testing.assert_allclose(explained.scores["raw_score"], theirs, atol=1e-6)
        assert not explained.channels["missing"][dense.ravel() == 0].any()


def test_a_sparse_matrix_that_stores_zeros_is_refused_with_a_remedy_that_works():
    stored = SPARSE.copy()
    stored.data[::7] = 0
    model = classifier().fit(stored, BAD)
    with pytest.raises(DataError, match=r"stores some zeros.*NaN for each entry"):
        bagged(model, stored)
    entries, dense = stored.tocoo(), np.full(stored.shape, np.nan)
    dense[entries.row, entries.col] = entries.data
    assert_scores(
        model, pd.DataFrame(dense).add_prefix("Column_"), model.predict(stored, output_margin=True)
    )


def test_a_sparse_matrix_too_large_to_make_dense_is_refused():
    with pytest.raises(DataError, match="268,435,456 cells"):
        bagged(classifier().fit(SPARSE, BAD), sparse.coo_array((10**9, 4)))


def test_a_model_without_saved_levels_takes_them_in_the_order_of_the_data():
    frame = X.assign(job=X["job"].cat.reorder_categories(["self", "None", "sales", "office"]))
    filled = frame.fillna({"job": "sales"})
    as_codes = filled.assign(job=filled["job"].cat.codes)
    data = matrix(as_codes.to_numpy(), BAD, feature_names=list(X), feature_types=list("qqqcq"))
    booster = xgboost.train({"objective": "binary:logistic", "max_depth": 4}, data, 4)
    explained = explainer_of(booster, frame, impute={"job": "sales"}).explain(frame)
    theirs = booster.predict(data, output_margin=True)
    np.testing.assert_allclose(explained.scores["raw_score"], theirs, atol=1e-6)


def test_replicas_from_elsewhere_may_lack_a_level():
    def fitted_without(level):
        kept = X["job"] != level
        frame = X[kept].assign(job=X["job"][kept].cat.remove_unused_categories())
        return classifier(max_depth=4).fit(frame, BAD[kept])

    replicas = [fitted_without("None"), fitted_without("sales")]
    model = classifier().fit(X, BAD)
    explained = TriadExplainer(model, X, replicas=replicas, adverse="high").explain(X)
    probability = model.predict_proba(X)[:, 1]
    np.testing.assert_allclose(explained.decisions["probability"], probability, atol=1e-6)


def test_replicas_are_what_the_models_own_parameters_give_on_each_resample():
    weights = 1.0 + X["late"]
    parameters = {
        "learning_rate": 0.11, "reg_lambda": 7, "gamma": 0.1, "scale_pos_weight": 3, "max_bin": 16,
        "monotone_constraints": {"debt ratio": 1}, "subsample": 0.7, "colsample_bynode": 0.8,
        "interaction_constraints": [["income"], ["debt ratio", "late", "noise"]],
    }  # fmt: skip
    model = classifier(**parameters).fit(NUMBERS, BAD, sample_weight=weights)
    before = model.get_booster().save_config()
    fitted = bagged(model, NUMBERS, sample_weight=weights, seed=5)
    assert model.get_booster().save_config() == before
    assert fitted.source.monotone == ["debt ratio"]
    for bag, replica in enumerate(fitted.replicas):
        rows = np.sort(np.random.default_rng([5, 1, bag]).integers(len(X), size=len(X)))
        own = classifier(**parameters, random_state=5)
        own.fit(NUMBERS.iloc[rows], BAD[rows], sample_weight=weights[rows])
        assert (replica.predict(matrix(NUMBERS)) == own.predict_proba(NUMBERS)[:, 1]).all()


def test_a_forests_replicas_are_forests():
    model = xgboost.XGBRFClassifier(n_estimators=5, max_depth=2).fit(NUMBERS, BAD)
    replica = bagged(model, NUMBERS).replicas[0]
    assert (replica.num_boosted_rounds(), len(replica.get_dump())) == (1, 5)


def test_singleton_interaction_constraints_give_exact_mode():
    model = classifier(interaction_constraints=[[name] for name in X]).fit(X, BAD)
    assert explainer_of(model).mode == "exact"


def test_a_loaded_model_is_not_taken_for_one_that_was_trained_with_the_defaults():
    defaults = xgboost.train({"objective": "binary:logistic"}, matrix(X, BAD), 2)
    assert len(bagged(defaults).replicas) == 2
    saved = classifier(learning_rate=0.1).fit(X, BAD).get_booster().save_raw()
    wrapper, evaluated = xgboost.XGBClassifier(), xgboost.Booster(model_file=saved)
    wrapper.load_model(saved)
    evaluated.eval(matrix(X, BAD))
    for loaded in (xgboost.Booster(model_file=saved), wrapper, evaluated):
        with pytest.raises(ModelError, match=r"no training parameters.*--params.*--replica"):
            bagged(loaded)
    original = classifier(learning_rate=0.1, monotone_constraints=(0, 1, 0, 0, 0)).fit(X, BAD)
    as_json = json.loads(json.dumps(original.get_params()))
    loaded = xgboost.Booster(model_file=original.get_booster().save_raw())
    given, own = bagged(loaded, params=as_json), bagged(original)
    assert given.replicas[0].get_dump() == own.replicas[0].get_dump()


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"max_dept": 2}, InputError, "no use for the parameters 'max_dept'"),
        ({"missing": -999}, InputError, "--missing"),
        ({"max_depth": "deep"}, ModelError, "max_depth"),
        ({"monotone_constraints": {"absent": 1}}, ModelError, "feature names"),
        ({"objective": "reg:squarederror"}, InputError, "objective"),
    ],
)
def test_wrong_parameters_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        bagged(classifier().fit(X, BAD), params=params)


OFFSET_KINDS = [
    (classifier, BAD, {}),
    (regressor, AMOUNT, {}),
    (regressor, BAD + X["late"], {"objective": "count:poisson"}),
]


@pytest.mark.parametrize("subsample", [1, 0.6])
@pytest.mark.parametrize(("kind", "y", "parameters"), OFFSET_KINDS)
def test_a_model_that_was_trained_from_an_offset_is_refused(kind, y, parameters, subsample):
    model = kind(subsample=subsample, **parameters).fit(X, y, base_margin=X["debt ratio"] - 1)
    with pytest.raises(ModelError, match="base_margin"):
        TriadExplainer(bagged(model, y=y), X)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("kind", "y", "parameters"), OFFSET_KINDS)
def test_weights_and_subsamples_are_not_taken_for_an_offset(kind, y, parameters, seed):
    weights = [None, 1 + X["late"], 0.1 + X["debt ratio"], np.full(len(X), 2.5)][seed]
    model = kind(subsample=1 - seed % 3 / 4, reg_alpha=seed, random_state=seed, **parameters)
    model.set_params(n_estimators=2).fit(X, y, sample_weight=weights)
    for given in (weights, None):
        fitted = bagged(model, y=y, sample_weight=given)
        assert len(fitted.replicas) == 2 and not fitted.seems_offset


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (xgboost.XGBClassifier, "not fitted"),
        (xgboost.Booster, "not fitted"),
        (lambda: classifier().fit(X, X["late"].clip(0, 2)), "multiclass"),
        (lambda: regressor().fit(X, np.c_[BAD, AMOUNT]), "several targets"),
        (lambda: xgboost.XGBClassifier(booster="gblinear").fit(NUMBERS, BAD), "gblinear"),
        (lambda: matrix(X), "cannot explain a DMatrix"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(make, message):
    with pytest.raises(ModelError, match=message):
        read_model(make())


def test_a_custom_objective_needs_replicas_from_its_user():
    model = regressor(objective=lambda y, score: (score - y, np.ones(len(y)))).fit(X, AMOUNT)
    with pytest.raises(ModelError, match="custom objective"):
        bagged(model, y=AMOUNT)


def test_text_in_a_numeric_column_is_refused():
    with pytest.raises(DataError, match="'late' holds text"):
        bagged(classifier().fit(X, BAD), X.assign(late="often"))
