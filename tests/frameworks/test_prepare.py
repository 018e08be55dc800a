"""A model behind the user's own function, which TRIAD learns by calling it."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline

from tests.support.behind_steps import (
    BAD,
    BOTH,
    JOBS,
    NEW,
    X,
    behind,
    binned,
    logistic,
    own_scores,
    stumps,
    tied,
    trees,
)
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import ModelError, TriadError

pytestmark = pytest.mark.filterwarnings("ignore")
SCALER = pre.StandardScaler().fit(np.log1p(X[["loan", "age"]]))


def in_place(frame):
    frame["job"] = pre.LabelEncoder().fit_transform(frame["job"])
    frame["no pay"], frame["const"] = frame["pay"].isna().astype(int), 1
    frame["pay"] = np.sqrt(frame["pay"].fillna(20_000))
    frame.drop(columns="region", inplace=True)
    return frame.rename(columns=str.upper)


def curved(frame):
    loan, age = frame["loan"], frame["age"]
    columns = np.log(loan + 250.5), 1 / loan, (age - 40) ** 2, -age / 7, age.astype(int), age // 10
    return np.column_stack(columns)


PREPARATIONS = {
    "dummies": lambda f: pd.get_dummies(f.fillna(0), columns=["job", "region"], drop_first=True),
    "in place": in_place,
    "binned": binned,
    "curved": curved,
    "last bits": lambda frame: frame[["loan", "age"]] * 0.1 * 10,
    "scaled": lambda frame: SCALER.transform(np.log1p(frame[["loan", "age"]])),
}


@pytest.mark.parametrize("model", [logistic, trees])
@pytest.mark.parametrize("name", PREPARATIONS)
def test_scores_are_the_users_own_for_new_applicants_and_at_every_edge(name, model):
    prepare = PREPARATIONS[name]
    model, fitted = behind(prepare, model)
    frame = NEW.astype({"loan": float})
    for at, feature in enumerate(fitted.schema.features):
        edges = fitted.scorer.edges(at)[:50]
        edges = [] if feature.categorical else edges[(edges > 1) & (edges < 1e5)]
        values = np.append(edges, np.nextafter(edges, np.inf))
        values = values[~fitted.scorer.is_unscored(at, values)]
        if len(values):
            frame.loc[: len(values) - 1, feature.name] = values
    expected = own_scores(model, prepare(frame.copy()))
    assert fitted.raw_scores(frame) == approx(expected, rel=1e-10, abs=1e-10)


def test_trees_may_be_given_float32():
    def prepare(frame):
        return frame[["loan", "pay", "age"]].astype("float32")

    model, fitted = behind(prepare, trees)
    assert fitted.raw_scores(NEW) == approx(own_scores(model, prepare(NEW)))


def test_fills_caps_bins_and_lookups_keep_a_linear_model_exact():
    _, fitted = behind(binned)
    features = {feature.name: feature for feature in fitted.schema.features}
    assert fitted.scorer.is_additive and list(features) == ["loan", "pay", "age", "job"]
    assert fitted.scorer.edges(2).tolist() == [0, 30.1, 45, 120]
    assert features["job"].levels == tuple(JOBS) and features["job"].takes_unseen


@pytest.mark.parametrize(
    "prepare",
    [
        lambda frame: pd.get_dummies(frame[["job", "age"]]),
        lambda frame: frame[["age"]].assign(job=pd.factorize(frame["job"])[0]),
        lambda frame: frame[["age"]].assign(job=frame["job"].str.lower().str.contains("nurse")),
        lambda frame: frame[["age"]].assign(job=frame["job"].str.contains("pilot|captain")),
        lambda frame: pd.to_numeric(frame["job"], "coerce").fillna(frame["job"] == "nurse") * 1.0,
    ],
    ids=["dummies", "codes", "search", "search for a new word", "parse"],
)
def test_an_unseen_level_is_refused_unless_all_get_one_result(prepare):
    model = logistic().fit(pd.DataFrame(prepare(X)), BAD)
    (job,) = (f for f in tied(model, prepare).schema.features if f.name == "job")
    assert job.levels == ("clerk", "driver", "nurse") and not job.takes_unseen


def test_a_special_value_that_training_lacks_is_found_and_is_missing():
    model, fitted = behind(lambda frame: frame[["pay"]].replace(-999, np.nan).fillna(7000))
    assert fitted.schema.features[0].missing_marker == "-999"
    scores = fitted.raw_scores(pd.DataFrame({"pay": [-999, -998]}))
    assert scores == approx(model.decision_function([[7000], [-998]]))


def test_a_value_that_is_only_flagged_is_not_missing():
    def prepare(frame):
        pay = frame["pay"].fillna(0)
        return pd.DataFrame({"pay": pay, "none": pay == 0})

    assert behind(prepare)[1].schema.features[0].missing_marker is None


def test_a_date_that_training_lacks_is_not_scored_as_an_unreadable_one():
    def prepare(frame):
        days = pd.to_datetime(frame["day"], errors="coerce", format="%Y-%m-%d")
        return days.dt.month.fillna(0).to_frame()

    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300).strftime("%Y-%m-%d")})
    model, new = logistic().fit(prepare(frame), BAD), pd.DataFrame({"day": ["2021-07-04"]})
    fitted = tied(model, prepare, frame=frame)
    assert fitted.raw_scores(new) == pytest.approx(model.decision_function(prepare(new)))


@pytest.mark.parametrize("statistic", ["median", "min", "max"])
def test_a_blank_that_only_the_other_rows_could_fill_is_refused(statistic):
    _, fitted = behind(lambda frame: frame[["age"]].fillna(frame["age"].agg(statistic)))
    assert not fitted.schema.features[0].takes_missing


@pytest.mark.parametrize("model", [logistic, stumps])
def test_an_applicant_whom_the_function_fails_on_gets_an_error_after_saving(model, tmp_path):
    def prepare(frame):
        if (frame["age"] > 150).any():
            raise ValueError
        return pd.DataFrame({"loan": np.log(frame["loan"]), "age": frame["age"]})

    model = model().fit(prepare(X), BAD)
    fitted = fit_bagged(model, X, BAD, n_bags=2, prepare=prepare)
    TriadExplainer(fitted, X, adverse="high").save(tmp_path / "model.triad")
    explainer = TriadExplainer.load(tmp_path / "model.triad")
    edge = pd.DataFrame({"loan": [1e-3], "age": [150.0]})
    scores = explainer.explain(edge).scores["raw_score"].to_numpy()
    assert scores == approx(own_scores(model, prepare(edge)))
    for name, value in ("loan", 0.0), ("age", np.nextafter(150, 151)):
        with pytest.raises(TriadError, match=f"'{name}'.* own preprocessing"):
            explainer.explain(edge.assign(**{name: value}))


def test_a_sum_is_proved_for_an_applicant_who_has_none_of_its_many_inputs():
    frame = pd.DataFrame(np.random.default_rng(0).random((300, 6)), columns=list("abcdef"))

    def prepare(frame):
        return frame.sum(axis=1, min_count=1).fillna(9).to_frame("total")

    model = logistic().fit(prepare(frame), BAD)
    with pytest.raises(ModelError, match="'total' does not reproduce"):
        tied(model, prepare, {"total": "sum(a, b, c, d, e, f)"}, frame)


def test_a_fill_from_other_fields_is_refused_as_such():
    pipeline = make_pipeline(KNNImputer(), logistic()).fit(X[BOTH], BAD)
    with pytest.raises(ModelError, match="fills a blank 'pay' from the others"):
        tied(pipeline, frame=X[BOTH])


def test_a_vote_may_hold_pipelines_that_do_not_record_their_inputs():
    class Logarithm(TransformerMixin, BaseEstimator):
        def fit(self, frame, y=None):
            return self

        def transform(self, frame):
            return np.log(frame[["loan"]])

    members = [(each.__name__, make_pipeline(Logarithm(), each())) for each in (logistic, trees)]
    vote = VotingClassifier(members, voting="soft").fit(X, BAD)
    assert tied(vote).raw_scores(NEW) == approx(vote.predict_proba(NEW)[:, 1])


def test_a_number_too_large_for_an_integer_gets_the_users_own_score():
    def prepare(frame):
        return frame[["age"]].astype(int)

    model, fitted = behind(prepare, trees)
    huge = pd.DataFrame({"age": [9e18, 1e19, -1e19]})
    assert fitted.raw_scores(huge) == approx(own_scores(model, prepare(huge)))


@pytest.mark.parametrize(
    "change",
    [lambda codes: codes.astype(str).str[:2].isin(["11", "13"]), lambda c: c.astype("int16")],
    ids=["leading digits", "wraps around"],
)
def test_a_whole_number_is_scored_only_where_its_step_was_proved(change, caplog):
    def prepare(frame):
        return change(frame["code"]).to_frame()

    frame = pd.DataFrame({"code": 10_000 + X["loan"] // 2})
    model = trees().fit(prepare(frame), BAD)
    fitted, inside = tied(model, prepare, frame=frame), frame.clip(11_500, 14_000) + 1
    assert fitted.raw_scores(inside) == approx(own_scores(model, prepare(inside)))
    assert "'code' could be proved only within the training range" in caplog.text
    with pytest.raises(TriadError, match=r"'code'.* own preprocessing"):
        fitted.raw_scores(pd.DataFrame({"code": [13]}))


def test_a_code_that_is_flagged_and_then_blanked_is_cited_as_missing(tmp_path):
    def prepare(frame):
        pay = frame["pay"]
        return pd.DataFrame({"flag": pay == 365_243, "pay": pay.replace(365_243, np.nan)})

    frame = X[["pay"]].fillna(365_243)
    bad = (X["pay"].isna() | (X["age"] < 25)) * 1
    model = stumps().fit(prepare(frame), bad)
    fitted = fit_bagged(model, frame, bad, n_bags=2, prepare=prepare)
    new = pd.DataFrame({"pay": [365_243, np.nan]})
    result = TriadExplainer(fitted, frame, adverse="high").explain(new)
    assert result.scores["raw_score"].to_numpy() == approx(own_scores(model, prepare(new)))
    assert result.reasons()["code"].iloc[0] == "pay_MISSING"

    catalog = tmp_path / "catalog.toml"
    wording = 'either_way = true\ncodes = { PAY = "Pay", NO_PAY = "No pay on file" }\n'
    wording += '[features.pay]\ncode = "PAY"\nmissing_code = "NO_PAY"\n'
    catalog.write_text(wording)
    with pytest.raises(ValueError, match="takes 365243 in 'pay' for a blank") as refusal:
        TriadExplainer(fitted, frame, adverse="high", catalog=catalog)
    catalog.write_text(wording + str(refusal.value).partition("catalog: ")[2])
    result = TriadExplainer(fitted, frame, adverse="high", catalog=catalog).explain(new)
    assert result.reasons()["code"].iloc[0] == "NO_PAY"


def test_replicas_refit_a_step_that_is_given_more_columns_than_it_was_fitted_on():
    steps = make_column_transformer((pre.StandardScaler(), ["age"])).fit(X[["age"]])
    model = logistic().fit(steps.transform(X), BAD)
    pipeline = make_pipeline(pre.FunctionTransformer(lambda frame: frame), steps, model)
    fitted = fit_bagged(pipeline, X, BAD, n_bags=2)
    assert len({each[:-1].transform(X)[0, 0] for each in (pipeline, *fitted.replicas)}) == 3


RISKS = pd.DataFrame({"job": list(JOBS), "risk": list(JOBS.values())})


class Lookup:
    TABLE = JOBS

    def __call__(self, frame):
        return self.risk_of(frame["job"]).to_frame()

    def risk_of(self, job):
        return job.map(self.TABLE).fillna(0)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda frame: frame.merge(RISKS, how="left")[["risk"]].fillna(0),
        Lookup(),
        lambda f: f["job"].map({"clerk": 1, "driver": 2}).fillna(0).mask(f["job"] == "pilot", 5),
    ],
    ids=["table", "class", "comparison"],
)
def test_a_level_that_only_the_code_knows_gets_its_own_score(prepare):
    model = logistic().fit(pd.DataFrame(prepare(X)), BAD)
    new = pd.DataFrame({"job": ["pilot", "cook"]})
    expected = own_scores(model, pd.DataFrame(prepare(new)))
    assert tied(model, prepare).raw_scores(new) == approx(expected) and np.ptp(expected)


def test_arithmetic_that_overflows_a_small_integer_type_is_refused_with_the_cause():
    frame = X[["age"]].astype("int8")
    with pytest.raises(ModelError, match="small integer types of 'age'"):
        tied(logistic().fit(frame * 4, BAD), lambda frame: frame * 4, frame=frame)


def leaking(frame):
    raise KeyError(frame["job"].iloc[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.fillna({"pay": f["pay"].mode()[0]}), "'pay' depends on the other rows"),
        (lambda f: f.assign(pay=f["pay"].ffill().bfill()), "'pay' depends on the other rows"),
        (lambda f: f.assign(age=f["age"].rank()), "'age' depends on the other rows"),
        (lambda f: f.assign(age=f["age"] / f["age"].max()), "'age' depends on the other rows"),
        (lambda f: f.assign(age=f["age"].where(f["age"] < 70, f["loan"])), "function of 'age'"),
        (lambda f: f.assign(age=np.sin(f["age"] * 1e4)), "function of 'age'"),
        (lambda f: f.assign(age=f["age"].mask(f["region"] > 20, 0)), "fields, 'age', 'region'"),
        (lambda f: f.assign(age=f["age"].mask(f["job"] == "cook", 0)), "fields, 'age', 'job'"),
        (lambda f: f.assign(age=f["age"].mask(f["loan"].isna(), 0)), "fields, 'loan', 'age'"),
        (lambda f: f.assign(age=f["age"].mask(f.eval("age == 99 & pay == 7"), 0)), "of 'age'"),
        (lambda f: f.assign(pay=f["pay"] % 1000 == 0), "'pay'"),
        (lambda f: f.dropna(), "drops, adds or reorders rows"),
        (lambda f: f.sort_values("age"), "drops, adds or reorders rows"),
        (leaking, "raises a KeyError when given X"),
    ],
)
def test_what_cannot_be_proved_is_refused_without_an_applicants_value(change, message):
    def prepare(frame):
        return change(frame)[["pay", "age"]].fillna(0)

    model = logistic().fit(X[["pay", "age"]].fillna(0), BAD)
    with pytest.raises(TriadError, match=message) as raised:
        tied(model, prepare)
    assert X["job"][0] not in str(raised.value) and raised.value.__cause__ is None


def test_a_pipeline_may_stand_behind_the_function_and_the_build_says_what_is_kept(caplog):
    def prepare(frame):
        return frame.assign(job=frame["job"].replace("nurse", "clerk"), loan=frame["loan"] / 1000)

    steps = make_column_transformer((pre.OneHotEncoder(), ["job"]), (SimpleImputer(), ["loan"]))
    pipeline = make_pipeline(steps, logistic()).fit(prepare(X), BAD)
    fitted = fit_bagged(pipeline, X, BAD, n_bags=2, prepare=prepare)
    assert fitted.raw_scores(NEW) == approx(pipeline.decision_function(prepare(NEW)))
    assert "the replicas keep `prepare` as it is" in caplog.text


@pytest.mark.parametrize(
    "step",
    [
        make_pipeline(pre.StandardScaler(), pre.PowerTransformer()),
        pre.QuantileTransformer(n_quantiles=40),
        pre.QuantileTransformer(n_quantiles=40, output_distribution="normal"),
        pre.SplineTransformer(n_knots=3),
    ],
    ids=["power", "quantiles", "normal quantiles", "spline"],
)
def test_a_linear_model_may_stand_behind_a_curved_transformer(step):
    pipeline = make_pipeline(step, logistic()).fit(X[["age"]], BAD)
    scores = tied(pipeline, frame=X[["age"]]).raw_scores(NEW)
    assert scores == approx(pipeline.decision_function(NEW[["age"]]), abs=1e-9)


class CapAtMedian(TransformerMixin, BaseEstimator):
    def fit(self, frame, y=None):
        self.cap_ = np.median(frame)
        return self

    def transform(self, frame):
        return np.minimum(frame, self.cap_)


def test_replicas_refit_the_users_own_class_and_an_imputer_keeps_its_marker(caplog):
    frame = X[["loan"]].mask(X["pay"].isna(), -1, axis=0)
    steps = SimpleImputer(missing_values=-1), CapAtMedian(), pre.FunctionTransformer(np.abs)
    fitted = fit_bagged(make_pipeline(*steps, logistic()).fit(frame, BAD), frame, BAD, n_bags=2)
    assert fitted.schema.features[0].missing_marker == "-1"
    assert (
        len({model[1].transform([[1e9]])[0, 0] for model in (fitted.booster, *fitted.replicas)})
        == 3
    )
    for replica, scorer in zip(fitted.replicas, fitted.replica_scorers, strict=True):
        rows = NEW[["loan"]].mask(NEW["pay"].isna(), axis=0)
        assert scorer.raw_scores(rows.to_numpy()) == approx(
            replica.decision_function(rows.fillna(-1))
        )
    assert "keep the pipeline's 'functiontransformer' as fitted" in caplog.text
