"""What a report and a comparison must not show of one person, and ages from birth dates."""

import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support.reports import applicants, line_on, measure
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.errors import DataError, InputError

JOBS = pd.DataFrame(
    {
        "job": np.repeat(["clerk", "driver", "pilot", "falconer"], [150, 141, 5, 4]),
        "debt": np.random.default_rng(0).normal(size=300),
    }
)
RISK = JOBS["debt"] + 9.0 * JOBS["job"].isin(["pilot", "falconer"])


def everything_in(made):
    return made.html + json.dumps(made.figures) + repr(made)


def one_hot(X, y, name, last_step=None, **settings):
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, [name]), remainder="passthrough")
    model = make_pipeline(steps, LinearRegression() if last_step is None else last_step).fit(X, y)
    return TriadExplainer(fit_bagged(model, X, y, n_bags=2), X, adverse="high", **settings)


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_a_level_of_under_five_rows_is_never_named(mode):
    stumps = GradientBoostingRegressor(max_depth=1, n_estimators=30, learning_rate=0.5)
    explainer = one_hot(JOBS, RISK, "job", stumps, cutoff=1.0, mode=mode)
    # The model's rare level is common in this file, and so is a level that the model never saw.
    more = pd.DataFrame({"job": ["falconer", "wigmaker"] * 20, "debt": 3.0})
    frame = pd.concat([JOBS, more]).assign(faith=["many", "most"] * 168 + ["druid"] * 4)
    text = everything_in(explainer.report(frame, group="faith"))
    assert "pilot" in text
    assert "(rare)" in text
    text += everything_in(explainer.compare(explainer.with_policy(cutoff=0.5), frame))
    assert not [word for word in ("falconer", "wigmaker", "druid") if word in text]
    if mode == "approximate":  # Its charts count the file's rows.
        assert "pilot" not in everything_in(explainer.report(JOBS.drop(index=291)))


def test_a_heat_map_names_no_rare_level():
    ebm = ExplainableBoostingRegressor(interactions=[(0, 1)], outer_bags=2, max_rounds=9, n_jobs=1)
    page = TriadExplainer(ebm.fit(JOBS, RISK), JOBS, adverse="high").report(JOBS).html
    heat_maps = page.partition("<h3>Interactions</h3>")[2]
    assert "(rare)" in heat_maps
    assert "clerk" in heat_maps
    assert "falconer" not in page


def test_no_bin_edge_gives_away_a_lone_value():
    frame = applicants(300).round()
    X = frame[["debt", "accounts"]]
    fitted = fit_lgbm_gam(X, frame["bad"], n_bags=2, n_rounds=5)
    explainer = TriadExplainer(fitted, X, adverse="high", mode="approximate")
    frame.loc[0, "debt"] = 987_654
    shapes = {shape.feature: shape for shape in measure(explainer, frame)[0].shapes.features}
    assert shapes["debt"].edges.tolist() == [-1.5, -0.5, 0.5, 1.5]
    assert not any(len(shape.edges) for shape in measure(explainer, frame[:9])[0].shapes.features)


def test_a_few_declines_are_not_scored_again():
    frame = applicants(300)
    explainer = line_on(frame[["debt", "accounts"]], frame["bad"])[1]
    few = pd.concat([frame.nsmallest(100, "debt").assign(accounts=0.0), frame[:9].assign(debt=9.0)])
    evidence = measure(explainer, few)[0]
    assert (evidence.declined, evidence.fidelity, evidence.stability) == (9, None, None)


# On 20 June 2020, the first has just turned 62, and the second is a day short of it.
BORN = pd.Series(pd.to_datetime(["1958-06-20"] * 40 + ["1958-06-21"] * 30 + ["1990-01-02"] * 30))


@pytest.fixture(scope="module")
def line():
    frame = applicants(300)
    return line_on(frame[["debt", "accounts"]], frame["bad"])[1]


@pytest.mark.parametrize(
    "born",
    [
        BORN,
        BORN.dt.date,
        BORN.dt.tz_localize("UTC"),
        BORN.dt.strftime("%Y%m%d").astype(int),
        *(BORN.dt.strftime(f) for f in ("%m/%d/%Y", "%d.%m.%Y", "%d%b%Y", "%d %b %Y", "%Y/%m/%d")),
    ],
)
def test_a_birth_date_gives_an_age(line, born, tmp_path):
    frame = applicants(100).assign(dob=born)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    for data in frame, tmp_path / "rows.csv", tmp_path / "rows.parquet":
        made = line.report(data, age="dob", as_of=date(2020, 6, 20))
        assert [group["rows"] for group in made.figures["ages"]["groups"]] == [60, 40]
        assert "ages are as of 2020-06-20" in made.html


def test_a_birth_year_gives_the_age_reached_this_year(line):
    frame = applicants(100).assign(born=date.today().year - np.repeat([62, 61], [40, 60]))
    assert [group.rows for group in measure(line, frame, age="born")[0].ages.groups] == [60, 40]


@pytest.mark.parametrize(
    ("born", "message"),
    [
        ("03/09/1980", "day or the month first"),
        ("20/06/58", "dates of birth"),
        (29_000, "dates of"),
    ],
)
def test_a_birth_date_that_could_be_two_is_refused(line, born, message):
    with pytest.raises(DataError, match=message):
        measure(line, applicants(100).assign(dob=born), age="dob", as_of="2020-06-20")
    with pytest.raises(InputError, match="--as-of takes a date"):
        measure(line, applicants(100).assign(dob=BORN), age="dob", as_of="June")


@pytest.mark.parametrize(
    ("name", "written"),
    [("date_of_birth", lambda y: 10_000 * y + 101), ("birth_year", lambda y: y)],
)
def test_a_model_that_scores_a_birth_date_is_tested_on_age(name, written):
    ages = np.resize([25, 40, 70], 300)
    X = JOBS[["debt"]].assign(**{name: written(2020 - ages)})
    risk = X["debt"] + ages / 10
    fitted = fit_bagged(LinearRegression().fit(X, risk), X, risk, n_bags=2, keep=[name])
    explainer = TriadExplainer(fitted, X, adverse="high", cutoff=6.0)
    assert {"age_untested", "age_cited"} <= measure(explainer, X)[1].keys()
    evidence, findings = measure(explainer, X, age=name, as_of="2020-01-01")
    rule = evidence.age_rule
    assert (rule.favoured_age, rule.worst_age, rule.scored_worse) == (18, 100, 100)
    assert rule.shortfall == pytest.approx(8.2, rel=1e-4)
    assert "elderly_scored_worse" in findings


def test_an_age_that_is_a_rare_level_is_tested_but_not_named():
    X = JOBS[["debt"]].assign(age=np.repeat(["19", "30", "40", "70", "97"], [2, 100, 100, 96, 2]))
    risk = X["debt"] + X["age"].map({"19": -3, "30": 0, "40": 1, "70": 0, "97": 2})
    evidence, findings = measure(one_hot(X, risk, "age", cutoff=1.0), X, age="age")
    rule = evidence.age_rule
    assert (rule.favoured_age, rule.worst_age, rule.shortfall) == (30, None, pytest.approx(2))
    assert "some applicants of 62 and over" in findings["elderly_scored_worse"].headline
