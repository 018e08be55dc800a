"""A pipeline from training to a letter: its features, its replicas, its bundle and its refusals."""

import json
import pickle

import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import polars
import pytest
import sklearn
import xgboost
from interpret.glassbox import ExplainableBoostingClassifier
from optbinning import BinningProcess
from pytest import approx
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler, TargetEncoder

from tests.frameworks.cases.pipelines import NUMBERS, imputed_and_one_hot
from tests.support.boosters import QUIET
from tests.support.portfolios import columns_of, make_portfolio, requests_of
from tests.support.processes import Server
from tests.support.scorecards import PDO, fit_card
from triad_server import TriadExplainer, fit_bagged
from triad_server.bundle import file as bundle_file
from triad_server.bundle.export import export
from triad_server.errors import DataError, InputError, ModelError, TriadError
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, BAD = make_portfolio(400)


def logistic(*branches, frame=X):
    return make_pipeline(make_column_transformer(*branches), LogisticRegression()).fit(frame, BAD)


def explainer_of(model, frame=X, y=BAD):
    return TriadExplainer(fit_bagged(model, frame, y, n_bags=2), frame, adverse="high")


def test_a_null_debt_ratio_on_hmeq_is_cited_as_missing_and_job_is_one_feature(data_dir):
    frame = pd.read_csv(data_dir / "hmeq.csv")
    bad, text = frame.pop("BAD"), ["REASON", "JOB"]
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), text), remainder=SimpleImputer(strategy="median")
    )
    model = xgboost.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1)
    pipeline = make_pipeline(steps, model).fit(frame, bad)
    explainer = explainer_of(pipeline, frame, bad)
    assert explainer.feature_names == list(frame)

    blank = frame[frame["DEBTINC"].isna()].head(100)
    result = explainer.explain(blank)
    expected = pipeline.predict_proba(blank)[:, 1]
    assert result.decisions["probability"].to_numpy() == approx(expected, abs=1e-6)
    debt = result.channels.query("feature == 'DEBTINC'")
    assert debt["I"].eq(0).all() and debt["M"].gt(0).all()
    codes = result.reasons()["code"]
    assert {code for code in codes if "DEBTINC" in code} == {"DEBTINC_MISSING"}
    assert codes.eq("DEBTINC_MISSING").sum() == len(blank)


def test_an_imputers_marker_is_missing_in_python_and_over_grpc(tmp_path):
    frame = X.assign(income=X["income"].fillna(-999), job=X["job"].astype(object).fillna("?"))
    numbers = make_pipeline(
        SimpleImputer(missing_values=-999, add_indicator=True), StandardScaler()
    )
    text = make_pipeline(SimpleImputer(missing_values="?", strategy="constant"), OneHotEncoder())
    pipeline = logistic((numbers, NUMBERS), (text, ["job"]), frame=frame)
    explainer = explainer_of(pipeline, frame)
    marked = explainer.explain(frame)
    assert marked.channels["missing"].tolist() == X.isna().to_numpy().ravel().tolist()
    pd.testing.assert_frame_equal(marked.channels, explainer.explain(X).channels)

    explainer.save(tmp_path / "model.triad")
    for name in ("sklearn", "pandas"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    rows = frame[X["income"].isna()].head(3)
    with Server(tmp_path / "model.triad", env={"PYTHONPATH": str(tmp_path)}) as server:
        answers = [server.stub.Explain(request).explanation for request in requests_of(rows)]
        request = BatchExplainRequest(columns=columns_of(rows), include_features=True)
        batch = server.stub.BatchExplain(request)
    assert [answer.raw_score for answer in answers] == approx(pipeline.decision_function(rows))
    assert [answer.features[0].missing for answer in answers] == [True] * 3
    assert list(batch.features[0].missing) == [True] * 3


def test_a_dropped_column_is_no_feature_and_the_export_has_no_model(tmp_path):
    frame = X.assign(email=[f"person{n}@example.com" for n in range(len(X))])
    steps = make_column_transformer((SimpleImputer(), NUMBERS))
    model = lightgbm.LGBMClassifier(n_estimators=3, **QUIET)
    pipeline = make_pipeline(steps, SelectKBest(k=3), model).fit(frame, BAD)
    explainer = explainer_of(pipeline, frame)
    kept = np.compress(pipeline[1].get_support(), NUMBERS).tolist()
    assert explainer.feature_names == kept
    scores = explainer.explain(frame[kept]).scores["raw_score"].to_numpy()
    assert scores == approx(pipeline.predict(frame, raw_score=True))

    explainer.save(tmp_path / "model.triad")
    bundle = bundle_file.load(tmp_path / "model.triad")
    assert "email" not in repr(bundle.model) and "example.com" not in repr(bundle.model)
    files = export(bundle, tmp_path)
    assert [path.name for path in files] == ["encoding.json", "test_vectors.json", "model_digest"]
    assert json.loads(files[0].read_text())["library"] == "lightgbm pipeline"


def test_replicas_refit_the_steps_and_weigh_the_model_alone():
    weights, y = np.random.default_rng(0).uniform(1, 9, len(X)), X["late"] + X["debt ratio"] + BAD
    frame = X[NUMBERS]

    def fit(rows):
        pipeline = make_pipeline(SimpleImputer(), StandardScaler(), LinearRegression())
        weighting = {"linearregression__sample_weight": weights[rows]}
        return pipeline.fit(frame.iloc[rows], y.iloc[rows], **weighting)

    before = pickle.dumps(pipeline := fit(np.arange(len(X))))
    fitted = fit_bagged(pipeline, frame, y, n_bags=2, seed=5, sample_weight=weights)
    for bag, replica in enumerate(fitted.replica_scorers):
        drawn = np.sort(np.random.default_rng([5, 1, bag]).integers(len(X), size=len(X)))
        assert replica.raw_scores(frame.to_numpy()) == approx(fit(drawn).predict(frame))
    assert fitted.booster is pipeline and pickle.dumps(pipeline) == before


@pytest.mark.parametrize(
    "encoder",
    [OneHotEncoder(), TargetEncoder(), category_encoders.WOEEncoder(handle_unknown="error")],
    ids=lambda step: type(step).__name__,
)
def test_replicas_are_seeded_and_survive_without_a_rare_level(encoder, caplog):
    frame = X.assign(job=["astronaut", "baker", "cook", *X["job"].astype(object)[3:]])
    pipeline = logistic((encoder, ["job"]), ("passthrough", ["late"]), frame=frame)
    first, second = (explainer_of(pipeline, frame) for _ in range(2))
    assert first.terms[1].v[1:-1].all() and (first.terms[1].v == second.terms[1].v).all()
    strict = isinstance(encoder, category_encoders.WOEEncoder)
    assert ("replicas refit the model alone" in caplog.text) == strict


@pytest.mark.parametrize(
    ("step", "columns"),
    [
        (TargetEncoder(), ["job"]),
        (category_encoders.WOEEncoder(), ["job"]),
        (
            BinningProcess(
                NUMBERS,
                max_n_prebins=4,
                selection_criteria={"iv": {"strategy": "highest", "top": 2}},
            ),
            NUMBERS,
        ),
    ],
    ids=["target", "woe", "bins"],
)
def test_replicas_learn_their_own_encodings(step, columns):
    pipeline = logistic((step, columns))
    models = pipeline, *fit_bagged(pipeline, X, BAD, n_bags=2).replicas
    assert len({model[0].transform(X)[0, 0] for model in models}) == 3


@pytest.mark.parametrize("outer_bags", [1, 2])
def test_an_ebm_needs_replicas_only_without_its_own_variance(outer_bags):
    ebm = ExplainableBoostingClassifier(
        interactions=0, outer_bags=outer_bags, max_rounds=5, max_bins=8, n_jobs=1
    )
    pipeline = make_pipeline(imputed_and_one_hot(), ebm).fit(X, BAD)
    fitted = fit_bagged(pipeline, X, BAD, n_bags=2)
    explainer = TriadExplainer(fitted, X)
    assert len(fitted.replicas) == (2 if outer_bags == 1 else 0)
    assert [term.name for term in explainer.terms] == [
        "income",
        "debt ratio",
        "late",
        "noise",
        "job",
    ]
    scores = explainer.explain(X).scores["raw_score"].to_numpy()
    assert scores == approx(pipeline.decision_function(X))


def searched(model):
    return GridSearchCV(model, {}, cv=2)


def calibrated(model):
    return CalibratedClassifierCV(model, cv=2, ensemble=False)


@pytest.mark.parametrize("wrap", [searched, calibrated])
@pytest.mark.parametrize("outside", [True, False])
def test_a_wrapper_may_stand_inside_or_outside(wrap, outside):
    steps = imputed_and_one_hot(sparse_threshold=1)
    model = xgboost.XGBClassifier(n_estimators=3, max_depth=2, n_jobs=1)
    whole = wrap(make_pipeline(steps, model)) if outside else make_pipeline(steps, wrap(model))
    result = explainer_of(whole.fit(X, BAD)).explain(X)
    expected = whole.predict_proba(X)[:, 1]
    assert result.decisions["probability"].to_numpy() == approx(expected, abs=1e-6)


def test_categories_may_pass_through_under_the_global_pandas_setting():
    with sklearn.config_context(transform_output="pandas"):
        steps = make_column_transformer((SimpleImputer(), ["income"]), remainder="passthrough")
        pipeline = make_pipeline(steps, lightgbm.LGBMClassifier(n_estimators=5, **QUIET))
        expected = pipeline.fit(X, BAD).predict(X, raw_score=True)
        explainer = explainer_of(pipeline)
    assert explainer.explain(X).scores["raw_score"].to_numpy() == approx(expected)


def test_a_pipeline_fitted_on_an_array_takes_one():
    array = X[NUMBERS].to_numpy()
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()).fit(
        array, BAD
    )
    scores = explainer_of(pipeline, array).explain(array).scores["raw_score"].to_numpy()
    assert scores == approx(pipeline.decision_function(array))


def test_a_column_that_was_always_empty_may_keep_its_indicator():
    frame = X.assign(empty=np.nan)
    pipeline = logistic((SimpleImputer(add_indicator=True), ["income", "empty"]), frame=frame)
    applicants = frame.head(2).assign(empty=[np.nan, 1.0])
    scores = explainer_of(pipeline, frame).explain(applicants).scores["raw_score"].to_numpy()
    assert scores == approx(pipeline.decision_function(applicants))


def test_replicas_may_be_the_users_own_pipelines():
    model = lightgbm.LGBMClassifier(n_estimators=3, **QUIET)
    pipeline = make_pipeline(imputed_and_one_hot(), model).fit(X, BAD)
    rows = X["job"] != "None", X["noise"] < 1
    replicas = [clone(pipeline).fit(X[kept], BAD[kept]) for kept in rows]
    scores = TriadExplainer(pipeline, X, replicas=replicas).explain(X).scores["raw_score"]
    assert scores.to_numpy() == approx(pipeline.predict(X, raw_score=True))


@pytest.mark.parametrize(
    "narrowed",
    [
        lambda frame: frame.astype(np.float32),
        lambda frame: frame.astype(np.float16),
        lambda frame: polars.DataFrame({name: frame[name].to_numpy(np.float32) for name in frame}),
    ],
    ids=["float32", "float16", "polars"],
)
def test_a_scaler_that_rounds_across_thresholds_must_be_refitted_in_float64(narrowed):
    frame = narrowed(X[NUMBERS] / 7)
    pipeline = make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=20, n_jobs=1))
    with pytest.raises(
        ModelError, match=r"round the float32 columns 'income'.* refit the pipeline"
    ):
        fit_bagged(pipeline.fit(frame, BAD), frame, BAD)
    wide = pd.DataFrame(frame.to_numpy().astype(np.float64), columns=NUMBERS)
    scores = fit_bagged(pipeline.fit(wide, BAD), wide, BAD, n_bags=2).raw_scores(wide)
    assert scores == approx(pipeline.predict(wide, output_margin=True), abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [xgboost.XGBClassifier(n_estimators=12, max_depth=1, n_jobs=1), LogisticRegression()],
    ids=lambda model: type(model).__name__,
)
def test_a_pipeline_fitted_on_a_sparse_matrix_takes_one(model):
    matrix = sparse.csr_matrix(X[NUMBERS].fillna(0).to_numpy())
    y = (BAD | (X["late"] == 0) & (X["noise"] > -1)).astype(int)
    pipeline = make_pipeline(MaxAbsScaler(), model).fit(matrix, y)
    decisions = explainer_of(pipeline, matrix, y).explain(matrix.toarray()).decisions
    expected = pipeline.predict_proba(matrix)[:, 1]
    assert decisions["probability"].to_numpy() == approx(expected, abs=1e-6)


def test_a_scorecard_may_stand_behind_an_imputer():
    frame, imputer = X[["income", "debt ratio"]], SimpleImputer().set_output(transform="pandas")
    card = fit_card(imputer.fit_transform(frame), BAD, **PDO)
    fitted = fit_bagged(make_pipeline(imputer, card), frame, BAD, n_bags=2)
    decisions = TriadExplainer(fitted, frame, adverse="low").explain(frame).decisions
    filled = imputer.transform(frame)
    assert decisions["points"].to_numpy() == approx(card.score(filled))
    assert decisions["probability"].to_numpy() == approx(card.predict_proba(filled)[:, 1])
    with pytest.raises(InputError, match="pass adverse='low'"):
        TriadExplainer(fitted, frame, adverse="high")


@pytest.mark.parametrize("step", ["passthrough", StandardScaler()], ids=["passed", "scaled"])
def test_an_infinity_is_refused_under_the_users_name_for_its_column(step):
    steps = make_column_transformer((step, ["late", "noise"]))
    pipeline = make_pipeline(steps, lightgbm.LGBMClassifier(n_estimators=2, **QUIET)).fit(X, BAD)
    with pytest.raises(TriadError, match=r"'noise'.* infinit"):
        fit_bagged(pipeline, X.assign(noise=X["noise"].mask(X.index == 3, np.inf)), BAD)


def test_the_final_models_refusal_names_the_users_column():
    steps = make_column_transformer(("passthrough", ["late", "noise"]))
    pipeline = make_pipeline(steps, xgboost.XGBClassifier(n_estimators=2, n_jobs=1)).fit(X, BAD)
    with pytest.raises(DataError, match="'noise' holds text"):
        fit_bagged(pipeline, X.assign(noise="loud"), BAD)


class AddRatio(TransformerMixin, BaseEstimator):
    def fit(self, frame, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, frame):
        return frame.assign(ratio=frame["late"] / (1 + frame["debt ratio"]))


@pytest.mark.parametrize("nest", [lambda step: step, make_pipeline, make_union])
def test_a_first_step_that_records_no_inputs_may_mix_fields_once_they_are_derived(nest):
    frame, derive = X[["late", "debt ratio"]], {"ratio": "late / (`debt ratio` + 1)"}
    pipeline = make_pipeline(nest(AddRatio()), LogisticRegression()).fit(frame, BAD)
    with pytest.raises(ModelError, match=r"addratio' \(AddRatio\)") as raised:
        fit_bagged(pipeline, frame, BAD)
    assert str(raised.value).endswith(f'": "{derive["ratio"]}"}}')
    fitted = fit_bagged(pipeline, frame, BAD, n_bags=2, derive=derive)
    assert fitted.raw_scores(frame) == approx(pipeline.decision_function(frame))


@pytest.mark.parametrize(
    "encoder",
    [TargetEncoder(), category_encoders.LeaveOneOutEncoder(), category_encoders.CatBoostEncoder()],
    ids=lambda step: type(step).__name__,
)
@pytest.mark.parametrize("output", ["default", "pandas"])
def test_copies_of_a_row_do_not_leak_its_label_into_a_replicas_statistics(encoder, output, caplog):
    """The branch is noise. With the leak, its coefficient in a replica is about 3."""
    random = np.random.default_rng(0)
    branch = [f"b{number}" for number in random.integers(150, size=2000)]
    frame = pd.DataFrame({"branch": branch, "debt": random.normal(size=2000)})
    y = (random.logistic(size=2000) + frame["debt"] > 1.5).astype(int)
    steps = make_column_transformer((encoder, ["branch"]), remainder="passthrough")
    pipeline = make_pipeline(steps.set_output(transform=output), LogisticRegression(C=100))
    replicas = fit_bagged(pipeline.fit(frame, y), frame, y, n_bags=4).replicas
    assert np.mean([replica[-1].coef_[0, 0] for replica in replicas]) < 0.7
    assert len({np.asarray(replica[0].transform(frame))[0, 0] for replica in replicas}) == 4
    assert "refit the model alone" not in caplog.text


def test_a_sparse_matrix_that_reaches_xgboost_unseen_is_refused():
    inner = make_pipeline(MaxAbsScaler(), xgboost.XGBClassifier(n_estimators=5, n_jobs=1))
    pipeline = make_pipeline(imputed_and_one_hot(sparse_threshold=1), searched(inner))
    with pytest.raises(ModelError, match="scores a sparse matrix otherwise"):
        fit_bagged(pipeline.fit(X, BAD), X, BAD)


def test_a_subclass_of_pipeline_is_refused():
    class Resampling(Pipeline):
        pass

    with pytest.raises(ModelError, match="cannot explain a Resampling"):
        fit_bagged(Resampling(logistic(("passthrough", ["late"])).steps), X, BAD)


def test_two_markers_for_one_field_are_refused():
    imputers = make_pipeline(SimpleImputer(missing_values=1), SimpleImputer(missing_values=2))
    with pytest.raises(ModelError, match="several values that mean that 'late' is missing"):
        fit_bagged(logistic((imputers, ["late"])), X, BAD)


def test_two_blanks_that_score_apart_are_refused():
    jobs = X["job"].astype(object).tolist()
    frame = X.assign(job=pd.Series([None] * 20 + jobs[20:], dtype=object))
    with pytest.raises(ModelError, match="such as None and NaN"):
        fit_bagged(logistic((OneHotEncoder(), ["job"]), frame=frame), frame, BAD)


def test_an_unfitted_pipeline_or_an_unknown_model_is_refused():
    for model in LogisticRegression(), LogisticRegression().fit(X[["late"]], BAD):
        with pytest.raises(ModelError, match="not fitted"):
            fit_bagged(make_pipeline(imputed_and_one_hot(), model), X, BAD)
    neighbours = make_pipeline(imputed_and_one_hot(), KNeighborsClassifier()).fit(X, BAD)
    with pytest.raises(ModelError, match="last step, 'kneighborsclassifier': cannot explain"):
        fit_bagged(neighbours, X, BAD)


def test_data_that_the_steps_fail_on_is_refused_without_its_values():
    with pytest.raises(DataError, match="own steps fail") as raised:
        fit_bagged(logistic((OneHotEncoder(), ["job"])), X.assign(job="secret"), BAD)
    assert "secret" not in str(raised.value) and raised.value.__suppress_context__
