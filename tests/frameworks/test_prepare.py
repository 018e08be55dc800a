"""A model behind the user's own function, which TRIAD learns by calling it."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import preprocessing as pre
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from tests.support.boosters import QUIET
from triad_server import TriadExplainer, WeightedAverage, fit_bagged
from triad_server.build.fitted import tie_to_data
from triad_server.errors import InputError, ModelError, TriadError
from triad_server.frameworks.pipelines import with_preparation
from triad_server.frameworks.registry import read_model

pytestmark = pytest.mark.filterwarnings("ignore")


def applicants(n, seed, reach=1.0):
    random = np.random.default_rng(seed)
    loan = random.lognormal(9, 0.5 * reach, n).round().astype(int) + 1
    return pd.DataFrame(
        {
            "loan": loan,
            "pay": np.where(random.random(n) < 0.1, np.nan, random.lognormal(10, 0.5 * reach, n)),
            "age": random.uniform(40 - 20 * reach, 40 + 20 * reach, n).round(1),
            "job": random.choice(["clerk", "driver", "nurse"], n),
            "region": random.choice([3, 5, 8], n),
        }
    )


X, NEW = applicants(300, 0), applicants(300, 1, reach=1.9)
BAD = (np.random.default_rng(2).logistic(size=300) + X["loan"] / 4000 - X["age"] / 15 > 0) * 1
SCALER = pre.StandardScaler().fit(np.log1p(X[["loan", "age"]]))
JOBS = {"clerk": 0.3, "driver": -0.6, "nurse": 0.1, "pilot": 2.0}


def logistic():
    return LogisticRegression(max_iter=8)


def trees():
    return lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=5, **QUIET)


def stumps():
    return trees().set_params(max_depth=1)


def tied(model, prepare=None, derive=None, frame=X):
    trained, _ = with_preparation(read_model(model), prepare, derive or {})
    return tie_to_data(trained, frame)


def behind(prepare, model=logistic, **options):
    fitted = model().fit(prepare(X.copy()), BAD)
    return fitted, tied(fitted, prepare, **options)


def own_scores(model, inputs):
    if isinstance(model, lightgbm.LGBMModel):
        return model.predict(inputs, raw_score=True)
    return model.decision_function(inputs)


def in_place(frame):
    frame["job"] = pre.LabelEncoder().fit_transform(frame["job"])
    frame["no pay"], frame["const"] = frame["pay"].isna().astype(int), 1
    frame["pay"] = np.sqrt(frame["pay"].fillna(20_000))
    frame.drop(columns="region", inplace=True)
    return frame.rename(columns=str.upper)


def binned(frame):
    age = pd.cut(frame["age"], [0, 30.1, 45, 120], labels=["young", "middle", "old"])
    large = np.where(frame["loan"] >= 9000, 1, 0)
    made = pd.DataFrame({"age": age, "large": large, "job": frame["job"].map(JOBS).fillna(0)})
    return pd.get_dummies(made.assign(pay=frame["pay"].fillna(0).clip(9000, 40_000) / 1000))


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


def with_burden(frame):
    burden = frame["loan"] / frame["pay"]
    high = pd.cut(burden, [0, 0.3, np.inf], labels=False)
    return pd.DataFrame({"age": frame["age"], "burden": np.sqrt(burden), "high": high})


def test_a_mixed_column_is_refused_with_the_line_that_gets_it_accepted():
    with pytest.raises(ModelError, match=r'derive=\{"burden": "loan / pay"\}'):
        behind(with_burden, trees)
    model, fitted = behind(with_burden, trees, derive={"burden": "loan / pay"})
    assert fitted.schema.names == ["loan", "pay", "age", "burden"]
    frame = pd.concat([NEW, NEW.head(2).assign(loan=[3000, 3001], pay=10_000.0)])
    assert fitted.raw_scores(frame) == approx(own_scores(model, with_burden(frame)))


@pytest.mark.parametrize(
    ("ratio", "text"),
    [
        (lambda f: f["pay"] / (f["age"] - 10), "pay / (age - 10)"),
        (lambda f: (f["pay"] / (f["age"] - 10)).clip(upper=900), "pay / (age - 10)"),
        (lambda f: (f["pay"] / (f["age"] - 10)).fillna(0), "fill(pay / (age - 10), 0)"),
    ],
    ids=["kept", "capped", "filled"],
)
def test_an_infinity_that_the_steps_do_not_take_for_missing_is_an_error(ratio, text):
    _, fitted = behind(lambda f: ratio(f).to_frame("ratio"), trees, derive={"ratio": text})
    with pytest.raises(TriadError, match="'ratio' has an infinite step"):
        fitted.raw_scores(NEW.head(1).assign(pay=5.0, age=10.0))


def test_an_infinity_that_the_steps_make_missing_is_scored_after_saving(tmp_path):
    def prepare(frame):
        return (frame["loan"] / frame["pay"]).replace(np.inf, np.nan).to_frame("burden")

    model = trees().fit(prepare(X), BAD)
    fitted = fit_bagged(model, X, BAD, n_bags=2, prepare=prepare, derive={"burden": "loan / pay"})
    TriadExplainer(fitted, X, adverse="high").save(tmp_path / "model.triad")
    explainer = TriadExplainer.load(tmp_path / "model.triad")
    unpaid = pd.DataFrame({"loan": [5.0, 0.0], "pay": 0.0})
    scores = explainer.explain(unpaid).scores["raw_score"].to_numpy()
    assert scores == approx(own_scores(model, prepare(unpaid)))
    with pytest.raises(TriadError, match="'burden' has an infinite step"):
        explainer.explain(unpaid.assign(loan=-5.0))


def test_trees_that_were_trained_on_infinity_give_it_their_own_score():
    def prepare(frame):
        extra = frame["region"] - 3
        return pd.DataFrame({"each": frame["loan"] / extra, "log": np.log(extra)})

    with pytest.raises(ModelError, match=r"If that result is infinity, write if\(b == 0, 1e30"):
        behind(prepare, trees, derive={"each": "loan / (region - 3)"})
    each = "if(region == 3, 1e30 * (loan / abs(loan)), loan / (region - 3))"
    model, fitted = behind(prepare, trees, derive={"each": each})
    new = pd.concat([NEW, NEW.assign(loan=-5)])
    assert fitted.raw_scores(new) == approx(own_scores(model, prepare(new)))
    with pytest.raises(TriadError, match=r"infinite or unknown value of .*'region'"):
        tied(logistic().fit(prepare(X).clip(-9, 9), BAD), prepare)


def test_each_of_two_proportional_columns_finds_its_own_derived_feature():
    def prepare(frame):
        both = frame[["loan", "pay"]]
        return np.column_stack((both.sum(axis=1), (both["loan"] + both["pay"]) / 2))

    derive = {"mean": "(loan + pay) / 2", "sum": "sum(loan, pay)"}
    model, fitted = behind(prepare, trees, derive=derive)
    assert fitted.raw_scores(NEW) == approx(own_scores(model, prepare(NEW)))


def test_one_refusal_names_each_failing_feature_and_its_kind_of_rows():
    def prepare(frame):
        each = (frame["loan"] / (frame["region"] - 3)).replace([np.inf, -np.inf], 7)
        return pd.DataFrame({"most": frame[["loan", "pay"]].max(axis=1), "each": each})

    with pytest.raises(
        ModelError,
        match=r"'most' on training rows where an input is blank, so try .largest.*; .*'each'",
    ):
        behind(prepare, trees, derive={"most": "max(loan, pay)", "each": "loan / (region - 3)"})


def test_the_line_to_write_has_the_columns_own_scale():
    def prepare(f):
        return pd.DataFrame(
            {"mean": (f["loan"] + f["age"]) / 2, "share": f["age"] / f["loan"] * 100}
        )

    with pytest.raises(ModelError) as raised:
        behind(prepare)
    assert '{"mean": "(loan + age) / 2", "share": "(age / loan) * 100"}' in str(raised.value)
    assert line_offered(lambda f: (100 * f["age"] / f["loan"]).to_frame("p")) == {
        "p": "100 * age / loan"
    }


def awkward(frame):
    """Give the applicants every mix of a blank, a zero and a negative number in two fields."""
    odd = [np.nan, 0, -2, 5]
    changed = frame.head(16).assign(pay=np.repeat(odd, 4), region=np.tile(odd, 4) + 3)
    return pd.concat([frame, changed], ignore_index=True)


def line_offered(prepare, model=trees):
    with pytest.raises(ModelError, match="from several fields") as raised:
        behind(prepare, model)
    return json.loads(str(raised.value).partition("derive=")[2])


BOTH = ["age", "pay"]
MIXES = {
    "mean and sum": lambda f: {"mean": f[BOTH].mean(axis=1), "sum": f[BOTH].sum(axis=1)},
    "training has no blank": lambda f: {
        "mean": f[["age", "region"]].mean(axis=1),
        "sum": f[["age", "region"]].sum(axis=1),
    },
    "least and blanks": lambda f: {"min": f[BOTH].min(axis=1), "n": f[BOTH].isna().sum(axis=1)},
    "deviation": lambda f: {"std": f[["age", "pay", "loan"]].std(axis=1)},
    "fill first": lambda f: {"ratio": f["loan"] / f["pay"].fillna(21_500)},
    "tiny addend": lambda f: {"ratio": f["loan"] / (f["pay"] + 1e-6)},
    "where": lambda f: {"ratio": np.where(f["pay"] > 0, f["region"] / f["pay"], 0)},
    "guard": lambda f: {"ratio": f["loan"] / f["pay"].where(f["pay"] > 0)},
    "floor and cap": lambda f: {"ratio": (f["loan"] / f["pay"].clip(lower=1)).clip(upper=5)},
    "infinity to 0": lambda f: {"ratio": (f["age"] / f["pay"]).replace([np.inf, -np.inf], 0)},
}


@pytest.mark.parametrize("name", MIXES)
def test_the_line_that_a_refusal_offers_gives_the_users_own_scores(name):
    def prepare(frame):
        return pd.DataFrame(MIXES[name](frame))

    model, fitted = behind(prepare, trees, derive=line_offered(prepare))
    new = awkward(NEW)
    new = new[~np.isinf(prepare(new).astype(float)).any(axis=1)]
    assert fitted.raw_scores(new) == approx(own_scores(model, prepare(new)))


def test_a_flag_for_a_missing_ratio_is_offered_no_formula_of_its_own():
    def prepare(f):
        ratio = f["loan"] / (f["pay"].where(f["pay"] > 0) / 12)
        return pd.DataFrame({"ratio": ratio.fillna(4), "flag": ratio.isna() * 1})

    line = line_offered(prepare)
    assert list(line) == ["ratio"]
    model, fitted = behind(prepare, trees, derive=line)
    assert fitted.raw_scores(awkward(NEW)) == approx(own_scores(model, prepare(awkward(NEW))))


@pytest.mark.parametrize(
    "ratio",
    [
        lambda f: (f["loan"] / f["pay"].where(f["pay"] >= 0).clip(lower=1)).clip(upper=5),
        lambda f: f["loan"] / f["pay"].where(f["pay"] >= 0),
        lambda f: f["loan"].clip(upper=1e6) / f["pay"],
    ],
    ids=["guarded and capped", "infinite at zero", "capped beyond training"],
)
def test_no_formula_is_offered_that_fails_on_made_up_rows(ratio):
    def prepare(frame):
        return ratio(frame).to_frame("ratio")

    assert line_offered(prepare) == {"ratio": "<a formula of loan, pay>"}


def test_a_mean_of_the_values_on_file_is_cited_as_low_and_not_as_missing(tmp_path):
    def prepare(frame):
        return frame.mean(axis=1).to_frame("score")

    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((900, 2)), columns=["a", "b"])
    frame = frame.mask(random.random(frame.shape) < 0.3)
    bad = (prepare(frame)["score"].fillna(0) < 0.2 + 0.3 * random.random(900)) * 1
    model, derive = stumps().fit(prepare(frame), bad), {"score": "mean(a, b)"}
    fitted = fit_bagged(model, frame, bad, n_bags=2, prepare=prepare, derive=derive)
    TriadExplainer(fitted, frame, adverse="high").save(tmp_path / "model.triad")
    new = pd.DataFrame({"a": np.nan, "b": [0.1, np.nan]})
    result = TriadExplainer.load(tmp_path / "model.triad").explain(new)
    assert result.scores["raw_score"].to_numpy() == approx(own_scores(model, prepare(new)))
    assert result.reasons()["code"].tolist() == ["score", "score_MISSING"]
    assert result.reasons()["direction"].iloc[0] == "low"


def test_a_sum_is_proved_for_an_applicant_who_has_none_of_its_many_inputs():
    frame = pd.DataFrame(np.random.default_rng(0).random((300, 6)), columns=list("abcdef"))

    def prepare(frame):
        return frame.sum(axis=1, min_count=1).fillna(9).to_frame("total")

    model = logistic().fit(prepare(frame), BAD)
    with pytest.raises(ModelError, match="'total' does not reproduce"):
        tied(model, prepare, {"total": "sum(a, b, c, d, e, f)"}, frame)


def test_an_offered_ratio_is_the_right_way_up_behind_a_curve_or_unordered_bins():
    def prepare(f):
        bins = pd.cut(
            f["age"] / (f["loan"] + 1), [-np.inf, 0.003, 0.005, 0.008, np.inf], labels=False
        )
        weights = bins.map({0: 0.4, 1: -0.2, 2: 0.9, 3: 0.1})
        return pd.DataFrame({"log": np.log(f["pay"] / f["loan"]), "woe": weights})

    assert line_offered(prepare) == {"log": "pay / loan", "woe": "age / (loan + 1)"}


def test_a_fill_from_other_fields_is_refused_as_such():
    pipeline = make_pipeline(KNNImputer(), logistic()).fit(X[BOTH], BAD)
    with pytest.raises(ModelError, match="fills a blank 'pay' from the others"):
        tied(pipeline, frame=X[BOTH])


def before_a_scaler(function, scaler=pre.StandardScaler):
    steps = pre.FunctionTransformer(function), SimpleImputer(), scaler(), logistic()
    return make_pipeline(*steps).fit(X, BAD)


@pytest.mark.parametrize("scaler", [pre.StandardScaler, pre.KBinsDiscretizer])
def test_a_divisor_is_proved_beyond_the_values_at_which_a_later_step_fails(scaler):
    def guarded(frame):
        return np.where(frame["age"] > 0, frame["pay"] / frame["age"], 0)[:, None]

    # Where the pay is blank and the age is 0, this formula is missing, and the function gives 0.
    with pytest.raises(ModelError, match="'ratio' does not reproduce"):
        tied(before_a_scaler(guarded, scaler), derive={"ratio": "if(age > 0, pay / age, 0)"})


def test_a_scaler_that_fails_on_infinity_leaves_the_other_values_their_scores():
    def mixed(f):
        each = f["pay"] / (f["region"] - 3).replace(0, np.nan)
        return f[["loan", "region"]].assign(
            each=each, left=f["pay"] - f["loan"], share=f["pay"] / f["loan"]
        )

    derive = {"each": "pay / (region - 3)", "left": "pay - loan", "share": "pay / loan"}
    pipeline, new = before_a_scaler(mixed), awkward(NEW)
    fitted = tied(pipeline, derive=derive)
    assert fitted.raw_scores(new) == approx(pipeline.decision_function(new))
    with pytest.raises(TriadError, match="'share'"):
        fitted.raw_scores(new.head(1).assign(loan=0, pay=5.0))


def test_a_vote_may_hold_pipelines_that_do_not_record_their_inputs():
    class Logarithm(TransformerMixin, BaseEstimator):
        def fit(self, frame, y=None):
            return self

        def transform(self, frame):
            return np.log(frame[["loan"]])

    members = [(each.__name__, make_pipeline(Logarithm(), each())) for each in (logistic, trees)]
    vote = VotingClassifier(members, voting="soft").fit(X, BAD)
    assert tied(vote).raw_scores(NEW) == approx(vote.predict_proba(NEW)[:, 1])


def test_members_may_each_derive_features_of_their_own():
    ratios = (
        lambda f: f[["loan"]] / f[["age"]].to_numpy(),
        lambda f: f[["pay"]] - f[["loan"]].to_numpy(),
    )
    members = [make_pipeline(pre.FunctionTransformer(each), trees()).fit(X, BAD) for each in ratios]
    fitted = tied(WeightedAverage(members), derive={"each": "loan / age", "left": "pay - loan"})
    expected = np.mean([member.predict_proba(NEW)[:, 1] for member in members], axis=0)
    assert fitted.raw_scores(NEW) == approx(expected)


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


def test_a_column_that_mixes_fields_only_beyond_training_finds_its_derived_feature():
    def prepare(frame):
        age = frame["age"].mask((frame["loan"] < 0) & (frame["region"] < 0), 0)
        return pd.DataFrame({"age": age, "region": frame["region"]})

    text = "if(fill(loan, 0) < 0 and fill(region, 0) < 0, 0, fill(age, 0 / 0))"
    model, fitted = behind(prepare, trees, derive={"checked": text})
    new = pd.concat([NEW, NEW.assign(loan=-1, region=-1)])
    assert fitted.raw_scores(new) == approx(own_scores(model, prepare(new)))


def test_a_code_is_no_blank_for_a_ratio_that_reads_it_first():
    def prepare(frame):
        ratio = frame["pay"] / frame["loan"]
        return pd.DataFrame({"ratio": ratio, "pay": frame["pay"].replace(99_999, np.nan)})

    model, fitted = behind(prepare, trees, derive={"ratio": "pay / loan"})
    new = NEW.assign(pay=99_999)
    assert fitted.raw_scores(new) == approx(own_scores(model, prepare(new)))


def test_a_code_is_a_blank_for_a_ratio_that_reads_it_afterwards():
    def prepare(frame):
        pay = frame["pay"].replace(99_999, np.nan)
        return pd.DataFrame({"ratio": pay / frame["loan"], "pay": pay})

    model, fitted = behind(prepare, trees, derive={"ratio": "pay / loan"})
    new = pd.concat([NEW.assign(pay=99_999), NEW.assign(pay=2 * 99_999, loan=2)])
    assert fitted.raw_scores(new) == approx(own_scores(model, prepare(new)))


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


def test_the_build_warns_of_ordinary_applicants_who_will_get_an_error(caplog):
    def prepare(frame):
        points = (frame["age"] < 30) * 1 + (frame["loan"] > 9000)
        return pd.DataFrame({"points": points, "root": np.sqrt(abs(frame["region"] - 6.5) - 1)})

    behind(prepare, derive={"points": "(age < 30) + (loan > 9000)"})
    assert "a blank input of 'points' gets an error" in caplog.text
    assert "many values of 'region' within the training range have no score" in caplog.text


def test_replicas_refit_a_step_that_is_given_more_columns_than_it_was_fitted_on():
    steps = make_column_transformer((pre.StandardScaler(), ["age"])).fit(X[["age"]])
    model = logistic().fit(steps.transform(X), BAD)
    pipeline = make_pipeline(pre.FunctionTransformer(lambda frame: frame), steps, model)
    fitted = fit_bagged(pipeline, X, BAD, n_bags=2)
    assert len({each[:-1].transform(X)[0, 0] for each in (pipeline, *fitted.replicas)}) == 3


def test_the_data_may_hold_a_derived_column_that_the_function_reads():
    def prepare(frame):
        return np.sqrt(frame[["age", "each"]])

    def with_column(frame):
        return frame.assign(each=frame["loan"] / frame["age"])

    model, options = logistic().fit(prepare(with_column(X)), BAD), {"n_bags": 2, "prepare": prepare}
    fitted = fit_bagged(model, with_column(X), BAD, derive={"each": "loan / age"}, **options)
    assert fitted.raw_scores(NEW) == approx(own_scores(model, prepare(with_column(NEW))))
    with pytest.raises(TriadError, match="'each' cannot be computed without 'loan'"):
        fitted.raw_scores(NEW.assign(loan=np.nan))
    with pytest.raises(InputError, match="column of that name differs"):
        fit_bagged(model, with_column(X), BAD, derive={"each": "age / loan"}, **options)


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


def test_an_expression_must_reproduce_a_column():
    with pytest.raises(ModelError, match="'burden' does not reproduce"):
        behind(with_burden, trees, derive={"burden": "loan / (pay + 100)"})
    model = logistic().fit(binned(X.copy()), BAD)
    with pytest.raises(InputError, match=r"'other'.* makes no column"):
        fit_bagged(model, X, BAD, prepare=binned, derive={"other": "loan / pay"})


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


def test_a_ratio_of_capped_fields_is_learnt_in_front_of_a_scaler_and_trees():
    random = np.random.default_rng(0)
    rows, new = (
        pd.DataFrame(random.lognormal(13, 0.7, (1500, 2)), columns=["a", "b"]) for _ in "12"
    )
    bad = (np.log(rows["a"] / rows["b"]) + random.logistic(size=1500) > 1) * 1

    def prepare(frame):
        return (frame["a"].clip(9e4, 2e6) / frame["b"].clip(1e5, 3e6)).to_frame("ratio")

    model = make_pipeline(pre.StandardScaler(), trees()).fit(prepare(rows), bad)
    derive = {"ratio": "clip(a, 9e4, 2e6) / clip(b, 1e5, 3e6)"}
    fitted = fit_bagged(model, rows, bad, n_bags=2, prepare=prepare, derive=derive)
    assert fitted.raw_scores(new) == approx(
        model[-1].predict(model[0].transform(prepare(new)), raw_score=True)
    )
