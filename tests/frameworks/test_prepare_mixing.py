"""A user's function that mixes fields, and the derived features that reproduce it."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import preprocessing as pre
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from tests.support.behind_steps import (
    BAD,
    BOTH,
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
from triad_server import TriadExplainer, WeightedAverage, fit_bagged
from triad_server.errors import InputError, ModelError, TriadError

pytestmark = pytest.mark.filterwarnings("ignore")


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


def test_an_offered_ratio_is_the_right_way_up_behind_a_curve_or_unordered_bins():
    def prepare(f):
        bins = pd.cut(
            f["age"] / (f["loan"] + 1), [-np.inf, 0.003, 0.005, 0.008, np.inf], labels=False
        )
        weights = bins.map({0: 0.4, 1: -0.2, 2: 0.9, 3: 0.1})
        return pd.DataFrame({"log": np.log(f["pay"] / f["loan"]), "woe": weights})

    assert line_offered(prepare) == {"log": "pay / loan", "woe": "age / (loan + 1)"}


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


def test_members_may_each_derive_features_of_their_own():
    ratios = (
        lambda f: f[["loan"]] / f[["age"]].to_numpy(),
        lambda f: f[["pay"]] - f[["loan"]].to_numpy(),
    )
    members = [make_pipeline(pre.FunctionTransformer(each), trees()).fit(X, BAD) for each in ratios]
    fitted = tied(WeightedAverage(members), derive={"each": "loan / age", "left": "pay - loan"})
    expected = np.mean([member.predict_proba(NEW)[:, 1] for member in members], axis=0)
    assert fitted.raw_scores(NEW) == approx(expected)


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


def test_the_build_warns_of_ordinary_applicants_who_will_get_an_error(caplog):
    def prepare(frame):
        points = (frame["age"] < 30) * 1 + (frame["loan"] > 9000)
        return pd.DataFrame({"points": points, "root": np.sqrt(abs(frame["region"] - 6.5) - 1)})

    behind(prepare, derive={"points": "(age < 30) + (loan > 9000)"})
    assert "a blank input of 'points' gets an error" in caplog.text
    assert "many values of 'region' within the training range have no score" in caplog.text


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


def test_an_expression_must_reproduce_a_column():
    with pytest.raises(ModelError, match="'burden' does not reproduce"):
        behind(with_burden, trees, derive={"burden": "loan / (pay + 100)"})
    model = logistic().fit(binned(X.copy()), BAD)
    with pytest.raises(InputError, match=r"'other'.* makes no column"):
        fit_bagged(model, X, BAD, prepare=binned, derive={"other": "loan / pay"})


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
