"""Dates and amounts that the user's own steps parse from text."""

import json
import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from tests.support.processes import run_triad
from triad_server import TriadExplainer, WeightedAverage, fit_bagged
from triad_server.errors import CatalogError, DataError, InputError, ModelError
from triad_server.model.text_forms import DATE_EXAMPLES, text_form


def applicants(n, seed, last_year):
    random = np.random.default_rng(seed)

    def days(first, last):
        return pd.Series(random.choice(pd.date_range(f"{first}-01-01", f"{last}-12-31"), n))

    opened, issued = days(1975, 2010), days(2012, last_year)
    loan, rate = random.lognormal(9, 0.7, n).round(2), random.uniform(5, 25, n).round(2)
    frame = pd.DataFrame(
        {
            "opened": opened.dt.strftime("%b-%Y").mask(random.random(n) < 0.05),
            "issued": issued.dt.strftime("%b-%Y"),
            "opened_on": opened.dt.strftime("%d/%m/%Y"),
            "issued_on": issued.dt.strftime("%d-%b-%y"),
            "stamp": issued,
            "loan": [f"${each:,.2f} " for each in loan],
            "pay": [f"{each:,}" for each in random.integers(900, 90_000, n)],
            "rate": pd.Series([f"{each}%" for each in rate]).mask(random.random(n) < 0.05),
        }
    )
    risk = (opened.dt.year - 1993) / 10 + (rate - 15) / 6 + np.log(loan) - 9 + issued.dt.month / 6
    return frame, (risk + random.logistic(size=n) > 2).astype(int)


X, BAD = applicants(700, 0, 2016)
NEW, _ = applicants(500, 1, 2030)


def month(column):
    return pd.to_datetime(column, format="%b-%Y")


def day(column):
    return pd.to_datetime(column, format="%d/%m/%Y" if column.name == "opened_on" else "%d-%b-%y")


def money(column):
    return column.str.replace(r"[$,]", "", regex=True).astype(float)


def amounts(frame):
    return pd.DataFrame(
        {
            "loan": np.log(money(frame["loan"])),
            "pay": frame["pay"].map(lambda text: int(text.replace(",", ""))) / 1e4,
            "rate": pd.to_numeric(frame["rate"].str.rstrip("%")).fillna(15),
        }
    )


def parts_of_dates(frame):
    return pd.DataFrame(
        {
            "year": frame["opened"].str[-4:].astype(float).fillna(1990) - 1990,
            "month": day(frame["issued_on"]).dt.month,
            "age": (pd.Timestamp("2020-01-01") - day(frame["opened_on"])).dt.days / 365,
            "weekend": frame["stamp"].dt.day_of_week >= 5,
        }
    )


def differences(frame):
    return pd.DataFrame(
        {
            "history": ((month(frame["issued"]) - month(frame["opened"])).dt.days / 30).fillna(200),
            "days": (day(frame["issued_on"]) - day(frame["opened_on"])).dt.days,
            "burden": money(frame["loan"]) / money(frame["pay"]),
        }
    )


FIELDS = {
    amounts: ["loan", "pay", "rate"],
    parts_of_dates: ["opened", "issued_on", "opened_on", "stamp"],
    differences: ["opened", "issued", "opened_on", "issued_on", "loan", "pay"],
}
DERIVE = {
    "history": "(issued - opened) / 30",
    "days": "issued_on - opened_on",
    "burden": "loan / pay",
}
FINALS = {
    "trees": lambda: lightgbm.LGBMClassifier(n_estimators=20, num_leaves=6, verbosity=-1),
    "linear": LogisticRegression,
}


@pytest.mark.parametrize("final", FINALS)
@pytest.mark.parametrize("parse", [amounts, parts_of_dates, differences])
def test_new_dates_and_amounts_get_the_librarys_score(parse, final, tmp_path):
    rows, derive = X[FIELDS[parse]], DERIVE if parse is differences else None
    model = make_pipeline(FunctionTransformer(parse), StandardScaler(), FINALS[final]())
    fitted = fit_bagged(model.fit(rows, BAD), rows, BAD, n_bags=2, derive=derive)
    TriadExplainer(fitted, rows, adverse="high").save(tmp_path / "model.triad")
    result = TriadExplainer.load(tmp_path / "model.triad").explain(NEW)
    expected = model.predict_proba(NEW[FIELDS[parse]])[:, 1]
    assert result.decisions["probability"].to_numpy() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "between",
    [
        lambda a, b: (a - b).dt.days / 365.25,
        lambda a, b: a.dt.year - b.dt.year,
        lambda a, b: (a.dt.year - b.dt.year) * 12 + a.dt.month - b.dt.month,
    ],
)
def test_the_formula_that_a_refusal_offers_for_two_dates_is_right(between):
    def prepare(frame):
        return between(month(frame["issued"]), month(frame["opened"])).fillna(0).to_frame("age")

    rows = X[["issued", "opened"]]
    model = LogisticRegression().fit(prepare(rows), BAD)
    with pytest.raises(ModelError, match="derive=") as refusal:
        fit_bagged(model, rows, BAD, n_bags=2, prepare=prepare)
    derive = json.loads(str(refusal.value).partition("derive=")[2])
    fitted = fit_bagged(model, rows, BAD, n_bags=2, prepare=prepare, derive=derive)
    assert fitted.raw_scores(NEW) == pytest.approx(model.decision_function(prepare(NEW)))


def both(frame):
    return amounts(frame).assign(year=month(frame["opened"]).dt.year)


@pytest.fixture(scope="module")
def built():
    model = FINALS["trees"]().fit(both(X), BAD)
    fitted = fit_bagged(model, X, BAD, n_bags=2, prepare=both)
    return model, fitted, TriadExplainer(fitted, X, adverse="high", cutoff_probability=0.4)


@pytest.mark.parametrize(
    ("field", "usual", "other"),
    [
        ("opened", "Mar-2009", " mar-2009"),
        ("opened", "Mar-2009", "2009-03-01"),
        ("opened", "Mar-2009", pd.Timestamp("2009-03-01")),
        ("opened", "Mar-2009", "2009-03-01 00:00:00.000000000"),  # A Parquet file's timestamp.
        ("opened", None, "N/A"),
        ("loan", "$41,200.50 ", 41200.5),
        ("loan", "$41,200.50 ", "41200.5"),
        ("rate", "23.5%", "23.50 %"),
    ],
)
def test_another_spelling_of_a_value_gets_its_score(built, field, usual, other):
    model, _, explainer = built
    rows = NEW.head(20)
    expected = model.predict(both(rows.assign(**{field: usual})), raw_score=True)
    scores = explainer.explain(rows.assign(**{field: other})).scores["raw_score"]
    assert scores.to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("n_rows", [1, 3])
@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        *(
            ("opened", each, "a date such as Dec-2001, in the years 1920 to 2079")
            for each in (14304, "14304", "2009-03-17", "Mar-09", "Mar-1890", "", True)
        ),
        *(("rate", each, "such as 1234.5%") for each in (0.135, "13.5", "-1%", "013%", "1,350%")),
        *(("pay", each, "a whole amount such as 1,234") for each in (1200.5, "1,2", "€900")),
    ],
)
def test_a_value_that_could_be_misread_is_refused(built, field, value, expected, n_rows):
    with pytest.raises(InputError, match=f"'{field}' must be .*{expected}"):
        built[2].explain(NEW.head(n_rows).assign(**{field: value}))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_of_raw_text_is_explained_and_reported(built, tmp_path, suffix):
    model, _, explainer = built
    bundle, data, out = (tmp_path / name for name in ("m.triad", f"new.{suffix}", "out.csv"))
    explainer.save(bundle)
    getattr(NEW, f"to_{suffix}")(data, index=False)
    assert run_triad("explain", bundle, data, "--out", out).returncode == 0
    expected = model.predict(both(NEW), raw_score=True)
    assert pd.read_csv(out)["raw_score"].to_numpy() == pytest.approx(expected)
    page = explainer.report(data).html
    assert "In days since 1970" in page
    assert re.search(r'class="range">[A-Z][a-z]{2}-(19|20)\d\d to', page)


NUMBERS = pd.Series(np.random.default_rng(0).integers(10_000, 12_000, len(X)))
INCOME_BY_CODE = {str(code): code * 7 % 11 for code in range(10_000, 12_000) if code % 3}


@pytest.mark.parametrize(
    ("column", "parse", "odd"),
    [
        pytest.param(
            NUMBERS.astype(str).mask(X["rate"].isna(), " ").mask(X["opened"].isna(), "N/A"),
            lambda text: pd.to_numeric(text, errors="coerce").fillna(0),
            [" ", "N/A", None, "12.5"],
            id="text for a blank",
        ),
        pytest.param(
            NUMBERS.astype(str),
            lambda text: text.replace("12999", "0").astype(float),
            ["12999", "12998"],
            id="a code that training lacks",
        ),
        pytest.param(
            X["loan"],
            lambda text: money(text.replace("$7,777.00 ", "$0")),
            ["$7,777.00 ", "$7,777.01 "],
            id="an amount that training lacks",
        ),
        pytest.param(
            (NUMBERS // 50 * 50).astype(str),
            lambda text: text.map(INCOME_BY_CODE).fillna(5),
            ["10001", "10002"],
            id="codes in a table",
        ),
        pytest.param(
            X["stamp"].dt.date,
            lambda dates: pd.to_datetime(dates).dt.year - 2014,
            NEW["stamp"].dt.date[:3],
            id="date objects",
        ),
    ],
)
def test_odd_values_get_the_librarys_score(column, parse, odd):
    def prepare(frame):
        return parse(frame["field"]).to_frame()

    rows, new = column.to_frame("field"), pd.DataFrame({"field": odd})
    bad = (prepare(rows)["field"].rank(pct=True) + BAD / 2 > 0.75).astype(int)
    model = LogisticRegression().fit(prepare(rows), bad)
    fitted = fit_bagged(model, rows, bad, n_bags=2, prepare=prepare)
    assert fitted.raw_scores(new) == pytest.approx(model.decision_function(prepare(new)))


def test_first_days_of_months_are_not_taken_for_days_in_january():
    def prepare(frame):
        return pd.to_datetime(frame["on"], format="%d/%m/%Y", errors="coerce").dt.month.to_frame()

    rows = X["stamp"].dt.strftime("01/%m/%Y").to_frame("on")
    model = FINALS["trees"]().fit(prepare(rows), BAD)
    fitted = fit_bagged(model, rows, BAD, n_bags=2, prepare=prepare)
    scores = fitted.raw_scores(pd.DataFrame({"on": ["2015-11-01", "20/11/2015"]}))
    assert scores == pytest.approx(model.predict(pd.DataFrame({"on": [11, 11]}), raw_score=True))


def test_two_digit_years_on_both_sides_of_1969_keep_their_order():
    def prepare(frame):
        year = frame["opened"].str[-2:].astype(int)
        return (year + np.where(year > 30, 1900, 2000) - 1970).to_frame("year")

    opened = pd.date_range("1950-01-01", "2005-12-01", freq="MS")
    rows = pd.DataFrame({"opened": opened.strftime("%b-%y")})
    bad = (opened.year + np.random.default_rng(0).logistic(0, 8, len(rows)) < 1972) * 1
    model = LogisticRegression().fit(prepare(rows), bad)
    fitted = fit_bagged(model, rows, bad, n_bags=2, prepare=prepare)
    result = TriadExplainer(fitted, rows, adverse="high").explain([["Mar-55"], ["1955-03-01"]])
    expected = model.decision_function(pd.DataFrame({"year": [-15, -15]}))
    assert result.scores["raw_score"].to_numpy() == pytest.approx(expected)
    assert result.reasons()["direction"].tolist() == ["low", "low"]


def test_a_time_of_day_is_refused():
    def prepare(frame):
        return frame["stamp"].dt.month.to_frame()

    rows = X[["stamp"]] + pd.Timedelta(hours=3)
    with pytest.raises(DataError, match="no time of day"):
        fit_bagged(LogisticRegression().fit(prepare(rows), BAD), rows, BAD, prepare=prepare)


def test_members_may_parse_one_field():
    rows = X[FIELDS[amounts]]
    members = [
        make_pipeline(FunctionTransformer(amounts), f()).fit(rows, BAD) for f in FINALS.values()
    ]
    fitted = fit_bagged(WeightedAverage(members, [0.5, 0.5]), rows, BAD, n_bags=2)
    expected = np.mean([each.predict_proba(NEW[rows.columns])[:, 1] for each in members], axis=0)
    scores = TriadExplainer(fitted, rows, adverse="high").explain(NEW).scores["raw_score"]
    assert scores.to_numpy() == pytest.approx(expected)


def test_dates_that_are_only_looked_up_stay_levels():
    shares = BAD.groupby(X["issued"]).mean()

    def looked_up(frame):
        return frame["issued"].map(shares).fillna(0.3).to_frame()

    model = LogisticRegression().fit(looked_up(X), BAD)
    fitted = fit_bagged(model, X[["issued"]], BAD, n_bags=2, prepare=looked_up)
    rows = pd.DataFrame({"issued": ["Mar-2013", "Mar-2090", "soon"]})
    assert fitted.raw_scores(rows) == pytest.approx(model.decision_function(looked_up(rows)))


@pytest.mark.parametrize(
    ("top", "end", "message"),
    [
        ("", '[levers]\nopened = "down"', "is a date, which a plan cannot advise"),
        ('special = [{ value = -9, code = "A" }]', "", "is a date, and can have no special"),
    ],
)
def test_a_date_is_no_lever_and_no_special_number(built, tmp_path, top, end, message):
    entries = (f'features.{n} = {{ code = "A", missing_code = "B" }}' for n in X)
    codes = 'either_way = true\ncodes = { A = "A", B = "B" }'
    (catalog := tmp_path / "catalog.toml").write_text("\n".join((top, codes, *entries, end)))
    with pytest.raises(CatalogError, match=message):
        TriadExplainer(built[1], X, adverse="high", catalog=catalog)


@pytest.mark.parametrize("example", [*DATE_EXAMPLES, "$-1,234.55 ", "1234.5%", "1,234 km"])
def test_a_form_reads_what_it_writes(example):
    form, random = text_form(example), np.random.default_rng(0)
    numbers = form.rounded_down(random.standard_cauchy(200) * 20_000)
    assert list(map(form.read, form.write(numbers))) == numbers.tolist()
    # 31 years, with 8 leap days, and then the days of 2001 before the date.
    if example in DATE_EXAMPLES:
        assert form.read(example) == 31 * 365 + 8 + (364 if "31" in example else 334)
