"""Existing LightGBM models: what survives, and what is refused by name."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.boosters import QUIET, assert_scores, explainer_of, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import DataError, ModelError

X, Y = make_portfolio(600)
RANDOM = np.random.default_rng(0)
RESAMPLES = RANDOM.integers(600, size=(3, 600))


def replicas_of(frame=X, y=Y, **options):
    return [train(frame.iloc[rows], y.iloc[rows], **options) for rows in RESAMPLES]


def saved(booster, folder):
    booster.save_model(folder / "model.txt")
    return folder / "model.txt"


def test_levels_are_positions_and_ordered_and_unused_ones_survive_a_file(tmp_path):
    plain = pd.DataFrame({name: RANDOM.choice([10, 20, 30], 600) for name in ("band", "amount")})
    plain["grade"] = RANDOM.choice(["low", "mid", "top"], 600)
    y = (plain["band"] == 20) * 2.0 + (plain["grade"] == "mid") + plain["amount"] / 10
    types = {
        "band": pd.CategoricalDtype([30, 10, 20, 99]),
        "grade": pd.CategoricalDtype(["top", "mid", "low"], ordered=True),
    }
    booster = train(plain.astype(types), y, additive=True, objective="regression")
    explainer = explainer_of(saved(booster, tmp_path), plain, y)
    probes = pd.DataFrame(
        {"band": [20, 99, 1, 10], "amount": 10, "grade": ["mid", "new", None, "top"]}
    )
    expected = booster.predict(probes.astype(dict.fromkeys(types, "category")), raw_score=True)
    result = assert_scores(explainer, probes, expected)
    assert result.channels.query("feature == 'band'")["oov"].tolist() == [False, True, True, False]


def test_a_level_map_that_fits_two_columns_is_refused_until_they_are_named():
    plain = pd.DataFrame({name: RANDOM.choice([2, 0, 1], 600) for name in ("a", "b")})
    typed = plain.astype({"b": pd.CategoricalDtype([2, 0, 1], ordered=True)})
    y = plain["a"] + plain["b"] ** 2.0
    booster = train(typed, y, objective="regression")
    with pytest.raises(DataError, match=r"ambiguous.*'a', 'b'"):
        explainer_of(booster, plain, y)
    assert_scores(explainer_of(booster, typed, y), plain, booster.predict(typed))


def test_naming_the_wrong_column_does_not_move_a_level_map():
    plain = pd.DataFrame(
        {"coded": RANDOM.choice([1, 2, 3], 600), "band": RANDOM.choice([0, 2, 3, 5], 600)}
    )
    typed = plain.astype({"band": "category"})
    y = (plain["coded"] == 2) + 2.0 * (plain["band"] == 3)
    declared = {"categorical_feature": ["coded", "band"]}
    booster = train(typed, y, objective="regression", dataset=declared)
    explainer = explainer_of(booster, plain.astype({"coded": "category"}), y)
    assert_scores(explainer, plain, booster.predict(typed))


def test_swapped_columns_of_an_unnamed_model_are_noticed():
    counts = pd.DataFrame({"a": X["late"], "b": RANDOM.poisson(1, 600)})
    with pytest.raises(DataError, match="'b' seems to belong where 'a' stands"):
        explainer_of(train(counts.to_numpy(), Y), counts[["b", "a"]], Y)


def test_replicas_are_not_fitted_to_shuffled_labels():
    with pytest.raises(DataError, match="unrelated"):
        fit_bagged(train(X, Y), X, Y.sample(frac=1, random_state=0))


def test_a_file_that_lost_its_level_map_is_not_scored_by_guesswork(tmp_path):
    plain = pd.DataFrame({"band": RANDOM.choice([1, 2, 3], 600)})
    y = plain["band"] == 2
    text = train(plain.astype("category"), y).model_to_string()
    (tmp_path / "model.txt").write_text(text.partition("pandas_categorical")[0])
    with pytest.raises(DataError, match="does not belong to the model: column 'band'"):
        explainer_of(tmp_path / "model.txt", plain, y)


def test_users_see_their_own_names_in_any_column_order(tmp_path):
    odd = X.set_axis(["a b", "c\\d", "e\u00a0f", "g\u2028h", "né"], axis=1)
    booster = train(odd, Y)
    shuffled = odd[odd.columns[::-1]].assign(extra=1)
    explainer = explainer_of(saved(booster, tmp_path), shuffled, Y)
    assert explainer.feature_names == list(odd.columns)
    assert_scores(explainer, shuffled, booster.predict(odd, raw_score=True))


def test_an_unnamed_model_takes_a_frames_names_by_position():
    numbers = X.drop(columns="job")
    booster = train(numbers.to_numpy(), Y)
    assert explainer_of(booster, numbers, Y).feature_names == list(numbers.columns)
    assert explainer_of(booster, numbers.to_numpy(), Y).feature_names[0] == "Column_0"
    with pytest.raises(DataError, match="matched by position"):
        explainer_of(booster, numbers[numbers.columns[::-1]], Y)


def test_best_iteration_survives_saving_and_concurrent_calls(tmp_path):
    booster = train(X, Y, rounds=30)
    booster.best_iteration = 7
    fitted = fit_bagged(booster, X, Y, n_bags=2)
    assert [replica.num_trees() for replica in fitted.replicas] == [7, 7]
    TriadExplainer(fitted, X, adverse="high").save(tmp_path / "m.triad")
    loaded = TriadExplainer.load(tmp_path / "m.triad")
    expected = booster.predict(X, raw_score=True, num_iteration=7)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_scores(loaded, X, expected), range(8)))


@pytest.mark.parametrize(
    "y", [Y.map({1: "Bad", 0: "Good"}), Y, 1 - Y], ids=["named", "same", "flipped"]
)
def test_replicas_point_the_way_that_the_model_does(y):
    model = lightgbm.LGBMClassifier(n_estimators=15, **QUIET).fit(X, Y.map({1: "Bad", 0: "Good"}))
    for given in (model, model.booster_):
        replica = fit_bagged(given, X, y, n_bags=2).replicas[0]
        assert np.corrcoef(replica.predict(X), model.predict_proba(X)[:, 1])[0, 1] > 0.5


def test_replicas_take_the_models_own_parameters():
    own = {"learning_rate": 0.3, "lambda_l2": 2, "monotone_constraints": [0, 1, 1, 0, 0]}
    replica = fit_bagged(train(X, Y, additive=True, **own), X, Y, n_bags=2).replicas[0]
    assert own.items() <= replica.params.items()
    assert replica.params["interaction_constraints"] == [[0], [1], [2], [3], [4]]


def test_replicas_keep_the_wrappers_class_weights():
    model = lightgbm.LGBMClassifier(n_estimators=2, class_weight={0: 1, 1: 20}, **QUIET).fit(X, Y)
    replica = fit_bagged(model, X, Y, n_bags=2).replicas[0]
    assert replica.predict(X).mean() == approx(model.predict_proba(X)[:, 1].mean(), abs=0.03)


def test_a_transformed_target_is_noticed():
    amounts = np.exp(X["debt ratio"] * 9)
    with pytest.raises(DataError, match="another scale"):
        fit_bagged(train(X, np.log(amounts), objective="regression"), X, amounts, n_bags=2)


def test_the_trees_decide_the_mode_and_not_the_saved_parameters(tmp_path):
    (tmp_path / "splits.json").write_text(
        json.dumps({"feature": 1, "threshold": 0.5, "left": {"feature": 2, "threshold": 0.5}})
    )
    singletons = {"interaction_constraints": [[at] for at in range(5)], "objective": "binary"}
    start = train(X, Y)
    continued = lightgbm.train(singletons | QUIET, lightgbm.Dataset(X, Y), 5, init_model=start)
    forced = train(X, Y, additive=True, forcedsplits_filename=str(tmp_path / "splits.json"))
    for booster in (continued, forced):
        assert explainer_of(booster, X, Y).mode == "approximate"
        with pytest.raises(ModelError, match="exact mode needs an additive model"):
            explainer_of(booster, X, Y, mode="exact")
    assert explainer_of(train(X, Y, num_leaves=2), X, Y).mode == "exact"


def test_unused_features_and_one_leaf_trees_contribute_nothing():
    partial = train(X, Y, interaction_constraints=[[0], [1]])
    channels = explainer_of(partial, X, Y).explain(X).channels.query("feature == 'late'")
    assert channels[["I", "D", "M", "w"]].eq(0).all(axis=None)
    stump = train(X, Y, min_data_in_leaf=500)
    result = assert_scores(explainer_of(stump, X, Y), X, stump.predict(X, raw_score=True))
    assert result.scores["KR"].eq(1).all() and result.reasons().empty


@pytest.mark.parametrize(
    ("parameters", "link", "scale"),
    [
        ({"sigmoid": 0.5}, "logit", 0.5),
        ({"objective": "poisson"}, "log", 1),
        ({"objective": "regression", "reg_sqrt": True}, "signed_sqrt", 1),
        ({"boosting": "rf", "feature_fraction": 0.5}, "logit", 1 / 15),
    ],
)
def test_the_link_is_reported(parameters, link, scale):
    reported = fit_bagged(train(X, Y, **parameters), X, Y, n_bags=2).scorer.link
    assert (reported.kind, reported.scale) == (link, approx(scale))


@pytest.mark.parametrize(
    ("y", "options", "name"),
    [
        (Y + (X["late"] > 0), {"objective": "multiclass", "num_class": 3}, "multiclass"),
        (Y, {"linear_tree": True}, "linear trees"),
        (Y, {"dataset": {"init_score": X["debt ratio"] - 2}}, "init_score"),
        (Y, {"objective": "poisson", "dataset": {"init_score": X["debt ratio"]}}, "init_score"),
    ],
)
def test_models_that_cannot_be_explained_are_refused_by_name(y, options, name, tmp_path):
    with pytest.raises(ModelError, match=name):
        explainer_of(saved(train(X, y, **options), tmp_path), X, y)


@pytest.mark.parametrize("options", [{}, {"bagging_fraction": 0.5, "bagging_freq": 1}])
def test_exactly_balanced_labels_are_not_mistaken_for_an_offset(options):
    y = X["debt ratio"] > X["debt ratio"].median()
    booster = train(X, y, **options)
    assert_scores(explainer_of(booster, X, y), X, booster.predict(X, raw_score=True))


def test_a_custom_objective_needs_replicas_from_elsewhere():
    def squared_error(scores, data):
        return scores - data.get_label(), np.ones(len(scores))

    booster = train(X, Y, objective=squared_error)
    with pytest.raises(ModelError, match="replicas="):
        fit_bagged(booster, X, Y)
    explainer = TriadExplainer(booster, X, replicas=replicas_of(objective=squared_error))
    assert_scores(explainer, X, booster.predict(X))


def test_replicas_with_interactions_serve_an_additive_model():
    replicas = replicas_of()
    explainer = TriadExplainer(train(X, Y, additive=True), X, replicas=replicas)
    shap = np.array([replica.predict(X, pred_contrib=True)[:, 0] for replica in replicas])
    centred = shap - shap.mean(axis=1, keepdims=True)
    expected = centred[:, X["income"].isna()].mean(axis=1).var(ddof=1)
    assert explainer.mode == "exact" and explainer.terms[0].v[0] == approx(expected)


@pytest.mark.parametrize(
    ("replicas", "message"),
    [
        (lambda: None, "fit_bagged"),
        (lambda: replicas_of()[:1], "at least two"),
        (lambda: replicas_of()[:1] * 2, "same model"),
        (lambda: replicas_of(y=1 - Y), "points the other way"),
        (lambda: replicas_of(X[X.columns[::-1]]), "other features"),
        (lambda: replicas_of(X.assign(job=X["job"].cat.add_categories("x"))), "other category"),
        (lambda: replicas_of(objective="regression"), "another link"),
    ],
)
def test_replicas_that_would_give_a_false_variance_are_refused(replicas, message):
    with pytest.raises(ModelError, match=message):
        TriadExplainer(train(X, Y), X, replicas=replicas())


def test_text_from_before_it_had_an_ending_or_parameters(tmp_path):
    frame = X.drop(columns="job")
    booster = train(frame, Y)
    text = booster.model_to_string()
    old = text[: text.index("\nparameters:")].replace("end of trees\n", "")
    old = re.sub(r"(?m)^(tree_sizes|leaf_weight|internal_weight|is_linear)=.*\n", "", old)
    (path := tmp_path / "old.txt").write_text(
        old.replace("feature_importances", "feature importances")
    )
    with pytest.raises(ModelError, match=r"no saved parameters.*params="):
        fit_bagged(path, frame, Y)
    fitted = fit_bagged(path, frame, Y, 2, params={"num_leaves": 6})
    assert_scores(TriadExplainer(fitted, frame), frame, booster.predict(frame, raw_score=True))
    path.write_text(text[: text.index("Tree=9")])
    with pytest.raises(ModelError, match="cut short"):
        fit_bagged(path, frame, Y)


def test_a_cvbooster_is_told_which_model_to_bring():
    data = lightgbm.Dataset(X, Y)
    folds = lightgbm.cv({"objective": "binary"} | QUIET, data, 2, nfold=2, return_cvbooster=True)
    with pytest.raises(ModelError, match="a model for each fold"):
        fit_bagged(folds["cvbooster"], X, Y)
