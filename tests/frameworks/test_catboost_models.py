"""CatBoost's objects, against the real library."""

import json

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.boosters import assert_scores, contributions_of
from tests.support.catboosts import IMPUTE, QUIET, filled, shap_values, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged
from triad_server.data.frames import plain_rows
from triad_server.errors import DataError, InputError, ModelError
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.training import Training
from triad_server.method.approximate import FeatureShap
from triad_server.report.shapes import measure_shapes

RAW, BAD = make_portfolio(600)
X = filled(RAW)
AMOUNT = 2 * BAD + X["late"] + X["debt ratio"] + 2 * (X["job"] == "self")


def explainer_of(model, X=X, y=BAD, **options):
    return TriadExplainer(fit_bagged(model, X, y, n_bags=2, **options), X, adverse="high")


def probes(model, seed=0):
    """Values at and beside each border, in both precisions, with blanks and an unseen level."""
    random, columns = np.random.default_rng(seed), {}
    for at, name in enumerate(X):
        if name == "job":
            columns[name] = random.choice([*X["job"].unique(), "pilot"], 400)
            continue
        borders = np.array([b for b in model.get_borders()[at] if abs(b) < 1e38], np.float32)
        halfway = (borders.astype(float) + np.nextafter(borders, np.float32(np.inf))) / 2
        beside = [np.nextafter(halfway, end) for end in (-np.inf, np.inf)]
        others = [np.nan, np.nan, 0, -1e39, 1e39, 3e38, -3e38]
        columns[name] = random.choice(np.concatenate((borders, halfway, *beside, others)), 400)
    return pd.DataFrame(columns)


def ours(model, frame):
    """Raw scores and contributions, with no replicas to wait for."""
    scorer = read_model(model).tie(X, ()).model
    rows = plain_rows(frame, scorer.schema)
    shap = FeatureShap([scorer])
    scores, values = scorer.raw_scores(rows), shap.of_first(rows)
    assert_allclose(values.sum(axis=1) + shap.kernel.expected_values[0], scores, atol=1e-12)
    return scores, values


def raw(model, frame):
    with np.errstate(over="ignore"):
        return model.predict(frame, "RawFormulaVal")


def reloaded(model, folder):
    model.save_model(str(folder / "model.json"), format="json")
    return catboost.CatBoost().load_model(str(folder / "model.json"), format="json")


def statistic(kind):
    return {"loss_function": "RMSE", "simple_ctr": [kind], "combinations_ctr": ["Counter"]}


SYMMETRIC = {
    "defaults": {},
    "deep": {"depth": 7},
    "one-hot": {"one_hot_max_size": 9},
    "blanks high": {"nan_mode": "Max"},
    "ordered": {"boosting_type": "Ordered"},
    "balanced": {"auto_class_weights": "Balanced"},
    "several borders": statistic("Borders:TargetBorderCount=3"),
    "buckets": statistic("Buckets:TargetBorderCount=3:Prior=0.3"),
    "mean": statistic("BinarizedTargetMeanValue:TargetBorderCount=3"),
    "counter": statistic("Counter"),
}


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize(("seed", "name"), list(enumerate(SYMMETRIC)))
def test_scores_and_contributions_are_catboosts(seed, name):
    parameters = SYMMETRIC[name]
    model = train(X, AMOUNT if "simple_ctr" in parameters else BAD, random_seed=seed, **parameters)
    frame = probes(model, seed)
    scores, values = ours(model, frame)
    assert_allclose(scores, raw(model, frame), rtol=0, atol=1e-12)
    assert_allclose(values, shap_values(model, frame), rtol=0, atol=1e-12)
    assert values[:, 3].any()


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
def test_uneven_trees_have_the_shap_values_of_their_json(policy, tmp_path):
    """The object's own ShapValues do not add up to its score, in CatBoost 1.2.10."""
    model = train(X, BAD, grow_policy=policy, min_data_in_leaf=40)
    frame = probes(model)
    scores, values = ours(model, frame)
    assert_allclose(scores, raw(model, frame), rtol=0, atol=1e-12)
    assert_allclose(values, shap_values(reloaded(model, tmp_path), frame), rtol=0, atol=1e-12)
    assert_scores(explainer_of(model), X, raw(model, X))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_where_an_empty_leaf_has_a_value_shap_values_count_the_explained_rows(tmp_path):
    """That is the whole difference. TRIAD does not, so a letter depends on no other applicant."""
    model = train(X, BAD, monotone_constraints={"late": 1, "debt ratio": 1}, depth=5)
    frame, path = probes(model), tmp_path / "model.json"
    assert model.get_leaf_values()[model.get_leaf_weights() == 0].any()
    assert_scores(explainer_of(model), frame, raw(model, frame))
    model.save_model(str(path), format="json")
    content = json.loads(path.read_text())
    for tree, leaves in zip(
        content["oblivious_trees"], model.calc_leaf_indexes(frame).T, strict=True
    ):
        for leaf in leaves:
            tree["leaf_weights"][leaf] += 1
    path.write_text(json.dumps(content))
    assert_allclose(ours(path, frame)[1], shap_values(model, frame), rtol=0, atol=1e-12)


def test_scale_and_bias_reach_the_scores_and_the_replicas():
    model = train(X, BAD)
    unscaled = explainer_of(model).explain(X)
    model.set_scale_and_bias(0.5, 2.0)
    scaled = assert_scores(explainer_of(model), X, raw(model, X))
    assert_allclose(contributions_of(scaled), contributions_of(unscaled) / 2, atol=1e-12)
    assert_allclose(scaled.channels["w"], unscaled.channels["w"], atol=1e-9)


@pytest.mark.parametrize("best", [True, False])
def test_early_stopping(best):
    stop = {"eval_set": (X[400:], BAD[400:]), "early_stopping_rounds": 3, "use_best_model": best}
    model = train(X[:400], BAD[:400], stop, iterations=200, learning_rate=0.5)
    fitted = fit_bagged(model, X, BAD, n_bags=2)
    assert model.tree_count_ == model.get_best_iteration() + (1 if best else 4)
    assert [replica.tree_count_ for replica in fitted.replicas] == [model.tree_count_] * 2
    assert_allclose(fitted.raw_scores(X), raw(model, X), atol=1e-12)


@pytest.mark.parametrize(
    ("loss", "kind"),
    [("Quantile:alpha=0.3", "identity"), ("Tweedie:variance_power=1.5", "log"), ("Cox", "unknown")],
)
def test_links(loss, kind):
    model = train(X, AMOUNT, loss_function=loss)
    assert read_model(model).tie(X, ()).model.link.kind == kind
    if kind == "unknown":
        with pytest.raises(ModelError, match="--replica"):
            fit_bagged(model, X, -AMOUNT)
    else:
        assert_allclose(model.predict(X), (np.exp if kind == "log" else np.array)(raw(model, X)))
        assert_scores(explainer_of(model, y=AMOUNT), X, raw(model, X))  # The build proves the link.


@pytest.mark.parametrize(
    "parameters",
    [
        {"learning_rate": None},
        {"class_weights": {"good": 1, "risky": 4}},
        {"auto_class_weights": "Balanced", "grow_policy": "Lossguide", "max_leaves": 5},
        {"monotone_constraints": {"noise": -1}},
        {"posterior_sampling": True, "per_float_feature_quantization": ["1:border_count=3"]},
        {"ignored_features": ["income"], "bootstrap_type": "Bayesian"},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_a_replica_on_the_same_rows_is_the_model(parameters, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Training, "resample", lambda self, bag: np.arange(len(X)))
    y, weights = BAD.map({0: "good", 1: "risky"}), 1.0 + np.arange(len(X)) % 3
    model = train(X, y, {"sample_weight": weights}, **parameters)
    before = model.get_params()
    fitted = fit_bagged(model, X, y, n_bags=2, sample_weight=weights)
    assert_allclose(raw(fitted.replicas[0], X), raw(model, X), rtol=0, atol=1e-12)
    assert fitted.source.monotone == list(parameters.get("monotone_constraints", ()))
    assert fitted.replicas[0].get_param("thread_count") == 1
    assert (model.get_params(), list(tmp_path.iterdir())) == (before, [])


def test_copies_of_a_row_do_not_leak_its_label_into_a_replicas_statistics():
    """The branch is noise. With the leak, it moves a replica's scores by about 0.7."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"job": random.integers(500, size=2500), "debt": random.normal(size=2500)})
    y = (random.logistic(size=2500) + frame["debt"] > 1.5).astype(int)
    model = train(frame, y, iterations=40, depth=3, feature_weights=None)
    for replica in fit_bagged(model, frame, y, n_bags=2, keep=["job"]).replicas:
        assert raw(replica, frame.assign(debt=0.0)).std() < 0.35


def test_params_reach_the_replicas_and_a_bad_one_is_named():
    model = train(X, BAD)
    assert fit_bagged(model, X, BAD, 2, params={"iterations": 3}).replicas[0].tree_count_ == 3
    with pytest.raises(ModelError, match="dept"):
        fit_bagged(model, X, BAD, 2, params={"dept": 3})


def test_a_blank_level_is_missing_once_its_word_is_named():
    model = train(X, BAD)
    with pytest.raises(DataError, match="--impute 'job=WORD'"):
        fit_bagged(model, RAW, BAD)
    with pytest.raises(DataError, match="lacks 1 of the levels of 'job'"):
        fit_bagged(model, RAW, BAD, impute={"job": "unknown"})
    result = assert_scores(explainer_of(model, RAW, impute=IMPUTE), RAW, raw(model, X))
    assert result.channels.query("feature == 'job'")["missing"].sum() == RAW["job"].isna().sum()
    with pytest.raises(InputError, match="no score for a missing value"):
        explainer_of(model).explain(RAW)


@pytest.mark.parametrize("one_hot_max_size", [2, 9])
def test_a_known_level_that_the_data_lacks_is_never_unseen(one_hot_max_size):
    model, kept = train(X, BAD, one_hot_max_size=one_hot_max_size), X["job"] != "self"
    with pytest.raises(DataError, match="lacks 1 of the levels of 'job'"):
        fit_bagged(model, X[kept], BAD[kept])
    listed = X.astype({"job": "category"})[kept]
    assert_scores(explainer_of(model, listed, BAD[kept]), X, raw(model, X))


def test_replicas_survive_a_resample_without_a_rare_level():
    rare = X.assign(job=["a", "b", "c", "d", "e", *X["job"][5:]])
    model = train(rare, BAD)
    assert_scores(explainer_of(model, rare), rare, raw(model, rare))


def test_two_levels_with_one_hash_share_a_score():
    twins = X.assign(job=X["job"].replace({"self": "job 142288", "sales": "job 50525"}))
    model = train(twins, BAD)
    assert (
        raw(model, X.assign(job="job 142288")).tolist()
        == raw(model, X.assign(job="job 50525")).tolist()
    )
    assert_scores(explainer_of(model, twins), twins, raw(model, twins))


@pytest.mark.parametrize("spell", [int, bool, lambda code: str(float(code)), "{:03}".format])
def test_a_level_is_found_however_training_spelt_it(spell):
    codes = X.assign(job=(X["job"] == "self").astype(int))
    trained = codes.assign(job=codes["job"].map(spell))
    model = train(trained, BAD, one_hot_max_size=1)
    for frame in trained, codes:
        fitted = fit_bagged(model, frame, BAD, n_bags=2)
        assert_allclose(fitted.raw_scores(frame), raw(model, trained), atol=1e-12)


def test_a_model_trained_on_an_array():
    array = X.to_numpy()
    model = catboost.CatBoostClassifier(iterations=5, cat_features=[3], **QUIET).fit(array, BAD)
    assert_scores(explainer_of(model, array), array, raw(model, array))
    assert explainer_of(model).feature_names == list(X)


@pytest.mark.parametrize(("loss", "y"), [("Logloss", BAD), ("RMSE", AMOUNT)], ids=["log", "square"])
def test_a_baseline_is_refused_and_its_lookalikes_are_not(loss, y):
    slow = {"loss_function": loss, "learning_rate": 0.03}
    with pytest.raises(ModelError, match="baseline"):
        shifted = train(X, y, {"baseline": np.full(len(X), -1.0)}, **slow)
        TriadExplainer(fit_bagged(shifted, X, y, n_bags=2), X)
    first = train(X, y, loss_function=loss, boost_from_average=False)
    started = train(X, y, **slow)
    for model in first, train(X, y, {"init_model": started}, **slow | {"learning_rate": 0.3}):
        assert not fit_bagged(model, X, y, n_bags=2).seems_offset
        assert_allclose(ours(model, X)[0], raw(model, X), atol=1e-12)


def test_other_models_are_refused_by_name():
    with pytest.raises(ModelError, match="not fitted"):
        read_model(catboost.CatBoostClassifier())
    for policy in "SymmetricTree", "Depthwise":
        with pytest.raises(ModelError, match="multiclass"):
            read_model(train(X, X["late"], loss_function="MultiClass", grow_policy=policy))
    notes = X.assign(note=X["job"] + " paid late")
    with pytest.raises(ModelError, match=r"text or embedding.*'note'"):
        read_model(train(notes, BAD, text_features=["note"], iterations=2))
    vectors = X.assign(vector=list(X[["late", "noise"]].to_numpy()))
    with pytest.raises(ModelError, match=r"text or embedding.*'vector'"):
        read_model(train(vectors, BAD, embedding_features=["vector"], iterations=2))


def test_data_with_blanks_that_training_never_had_is_refused():
    with pytest.raises(DataError, match="--impute 'income=VALUE'"):
        fit_bagged(train(X.fillna({"income": 0}), BAD), X, BAD)


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_the_report_draws_no_bin_for_the_border_that_sets_blanks_apart(nan_mode):
    y = X["income"].isna() | (X["income"] < 15_000 if nan_mode == "Max" else X["income"] > 30_000)
    model = train(X, y, depth=1, nan_mode=nan_mode)
    real = [border for border in model.get_borders()[0] if abs(border) < 1e38]
    assert len(real) == len(model.get_borders()[0]) - 1
    income = measure_shapes(explainer_of(model, y=y)._model, np.empty((0, 5))).features[0]
    assert_allclose(income.edges, real, rtol=1e-6)
    assert (len(income.numeric.n), income.numeric.n.sum()) == (len(real) + 1, X["income"].count())
