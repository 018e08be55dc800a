"""Plain tables of points. Expected values are worked out by hand."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.linear_model import LogisticRegression

from tests.support.portfolios import make_portfolio
from tests.support.processes import run_triad
from tests.support.scorecards import TABLE, table_points
from triad_server import TriadExplainer, fit_bagged
from triad_server.build.fitted import tie_to_data
from triad_server.errors import DataError, InputError, ModelError
from triad_server.frameworks.registry import read_model

X, BAD = make_portfolio(800)
POINTS = (500 + table_points(X).sum(axis=1)).round(1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "points.csv"

    def save(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.fixture(scope="module")
def bins_of(saved):
    """Which of some bins, counted from 1, each value falls in. Bin n is on line n + 1."""

    def numbers(bins, values, seen=None, delimiter=","):
        table = pd.DataFrame({"feature": "age", "bin": bins, "points": range(1, len(bins) + 1)})
        model = read_model(saved(table.to_csv(index=False, sep=delimiter)))
        fitted = tie_to_data(model, pd.DataFrame({"age": seen or values}))
        return fitted.raw_scores(pd.DataFrame({"age": values})).tolist()

    return numbers


@pytest.mark.parametrize(
    ("bins", "values", "expected"),
    [
        (["(-inf, 1.50)", "[1.50, 3.00)", "[3.00, inf)", "Special"], [1.49, 1.5, 3], [1, 2, 3]),
        (["(-∞, 2]", "(2, +Inf)"], [2, 2.01], [1, 2]),
        (["≤ -2", "-2 < x < 5", "5 <= age <= 7", ">7"], [-2, 4.9, 5, 7, 8], [1, 2, 3, 3, 4]),
        (["age < 2", ">= 2 and < 5", "5+"], [1, 2, 5], [1, 2, 3]),
        (["<$10,000", "[10,000, 1e6)", ">= 1,000,000"], [9999, 1e4, 1e6], [1, 2, 3]),
        (["< 0", "0", "> 0", "-9, -8", "Missing"], [-1, 0, 1, -8, None], [1, 2, 3, 4, 5]),
        (["[18, 25]", "[26, 35]", "Other"], [18, 25, 25.5, 35, 99], [1, 1, 3, 2, 3]),
        (["< 5, Missing", ">= 5; -1"], [None, 0, -1], [1, 1, 2]),
        (["-9.0%,%missing", "[-inf,26.0)", "[26.0,inf)"], [-9, None, 25, 26], [1, 1, 2, 3]),
        (["a, b%,%... < 0 DM", "c%,%missing"], ["a, b", "... < 0 DM", "c", None], [1, 1, 2, 2]),
        (["yes, registered", "no, never"], ["yes, registered", "no", "never"], [1, 2, 2]),
        (["Master's, car (new, big)", "'a, b'"], ["Master's", "car (new, big)", "a, b"], [1, 1, 2]),
        (["['a' 'b c']", "[np.str_('d'), np.str_(\"e's\")]"], ["b c", "d", "e's"], [1, 2, 2]),
        (["['a', 'b']\nCategories (3, str): ['a', 'b', 'c']", "['c']"], ["b", "c"], [1, 2]),
        (["[ 0. 11.]", "[1, 2]", "[np.int64(3)]"], [11, 1, 2, 3], [1, 2, 2, 3]),
        (["[ True]", "[False]"], [True, False], [1, 2]),
        (["<25", "25+"], ["25+", "<25"], [2, 1]),
        (["NA", "None", "Missing"], ["NA", "None", None], [1, 2, 3]),
        (["a", "Missing"], ["a", "missing", None], [1, 2, 2]),
        (["< 5", ">= 5", "NA"], [1, None], [1, 3]),
        (["a,nan", "b,c", "else"], ["a", None, "c", "d"], [1, 1, 2, 3]),
        (["[-inf ~ -0.5)", "[-0.5 ~ inf)", "nan"], [-1, -0.5, None], [1, 2, 3]),
        (["age< 25", "25<= age< 30", "30<= age, _MISSING_"], [24, 25, 30, None], [1, 2, 3, 3]),
        (["0", "1-2", "3 \u2013 5", "6 or more"], [0, 1, 2, 3, 5, 6], [1, 2, 2, 3, 3, 4]),
        (["Under -5", "-5--1", "-1 to 1e-1", "0.1+"], [-6, -5, -1, 0.1], [1, 2, 3, 4]),
        (["up to 1", "1 to 6,386", "over 6,386"], [1, 1.1, 6386, 6387], [1, 2, 2, 3]),
        (["18-25", "26-35", "over 35"], ["26-35", "18-25"], [2, 1]),
    ],
)
def test_bins_as_people_and_libraries_write_them(bins_of, bins, values, expected):
    assert bins_of(bins, values) == expected


def test_decimal_commas_in_bins(bins_of):
    bins = ["< 1,5", "[1,5; 2,125)", "[2,125; 10.000)", ">= 10.000", "0,5"]
    assert bins_of(bins, [1.4, 1.5, 2.125, 9999, 1e4, 0.5], delimiter=";") == [1, 2, 3, 3, 4, 5]
    with pytest.raises(ModelError, match=r"line 2: .* a fraction or thousands"):
        bins_of(["< 1.500", ">= 1.500"], [1], delimiter=";")


@settings(max_examples=25)
@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5, unique=True), st.booleans())
def test_intervals_agree_with_pandas(bins_of, edges, right):
    edges = np.unique(np.array(edges) + 0.0)
    values = [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf)]
    intervals = pd.IntervalIndex.from_breaks(
        [-np.inf, *edges, np.inf], "right" if right else "left"
    )
    expected = intervals.get_indexer(values) + 1
    assert bins_of(list(map(str, intervals)), values) == expected.tolist()


@pytest.mark.parametrize(
    ("bins", "message"),
    [
        (["< 1", "> 1"], "line 2: the bin of 'age' has a gap above it, and the data has values"),
        (["[2, 5)", ">= 5"], "line 2: .* gap below"),
        (["< 0", "[0, 1)"], "line 3: .* gap above"),
        (["0-1", "1-2", "Other"], "line 2: .* shares an edge with the next, and neither claims"),
        (["< 0", "0 to 1", "1 to 2", "> 2"], "line 3: .* shares an edge"),
        (["0-3", "2-5"], "line 3: .* overlaps the one on line 2"),
        (["< 5", ">= 5", "NA", "Missing"], "line 4: .* cannot be read"),
        (["<= 5", ">= 5"], "line 3: .* overlaps the one on line 2"),
        (["< 5", ">= 5", "-9", "-9.0"], "line 5: .* overlaps the one on line 4"),
        (["1, 2", "3, 02"], "line 3: .* overlaps the one on line 2"),
        (["1", "Missing", "missing"], "line 4: .* overlaps the one on line 3"),
        (["< 5", "5 or so"], "line 3: .* cannot be read"),
        (["few", "many", "Other"], "line 2: .* cannot be read"),
        (["< 5", "[5.00, 5.00)", ">= 5"], "line 3: .* holds no number"),
        (["< 35%", ">= 35%"], "line 2: .* percent sign"),
        (["< 5", ">= 5", "998,999"], "line 4: .* one number or several"),
        (["[1 2 ... 9]"], "line 2: .* cut short"),
        (["< 5", ""], "line 3 has no bin"),
        (["Missing"], "line 2: .* no level and no range"),
    ],
)
def test_a_faulty_bin_is_refused_with_its_line(bins_of, bins, message):
    with pytest.raises(ModelError, match=message):
        bins_of(bins, [1.0])


@settings(max_examples=60)
@given(
    st.lists(st.text("[]()<>=,;+-. '\"\\015xe%", min_size=1, max_size=9), min_size=1, max_size=3)
)
def test_any_text_is_read_or_refused(bins_of, bins):
    try:
        assert set(bins_of(bins, [1.0, 5.0])) <= {1, 2, 3}
    except (ModelError, InputError) as error:
        assert "line" in str(error) or "'age'" in str(error)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace(",10.1", ","), "line 4 has no points"),
        (TABLE.replace(",10.1", ",ten"), "line 4: .* is not a number$"),
        (TABLE.replace('"[15000, 30000)"', "[15000, 30000)"), "line 4, has 4 cells"),
        (TABLE + "Intercept,,1\n", "line 22 gives the base points a second time"),
        (TABLE.replace("self", "indépendant"), r"\(line 16\); save it as CSV UTF-8"),
        ("feature,bin,points\n" + "a,b,1\n" * 10_001, "limit of 10,000 bins"),
        ("feature,bin,points\n" + f"a,{'b; ' * 40_000},1\n" * 5, "500,000 characters"),
        ("Variable,Bin,Count,Points\nlate,Special,12,3\nlate,1,5,3\n", "line 2: .* which values"),
        (TABLE + "late,Special,40\nnoise,Special,55\n", "line 23: .* which values"),
    ],
    ids=lambda each: each[-20:],
)
def test_a_faulty_table_is_refused(saved, text, message):
    with pytest.raises(ModelError, match=message):
        tie_to_data(read_model(saved(text, "cp1252")), X)


def test_what_has_no_points_is_an_error_and_never_zero(bins_of):
    with pytest.raises(InputError, match="no score for a missing value"):
        bins_of(["< 5", ">= 5", "Other"], [None], seen=[1.0])
    with pytest.raises(InputError, match="never saw"):
        bins_of(["a", "b", "Missing"], ["c"], seen=["a"])


def test_other_is_a_level_where_the_data_has_one_of_that_name(bins_of):
    assert bins_of(["a", "Other"], ["b", "pilot"], seen=["a", "b"]) == [2, 2]
    assert bins_of(["a", "Other", "Else"], ["Other", "pilot"], seen=["a", "Other"]) == [2, 3]
    with pytest.raises(InputError, match="never saw"):
        bins_of(["a", "Other"], ["pilot"], seen=["a", "Other"])
    with pytest.raises(InputError, match="never saw"):
        bins_of(["a%,%Other"], ["pilot"], seen=["a"])


def test_a_level_of_the_data_that_has_no_points_is_refused_with_the_cause(bins_of):
    with pytest.raises(ModelError, match=r"line 3: .* read as the level 'Other'.* bin named Else"):
        bins_of(["a", "Other"], ["a"], seen=["a", "b", "Other"])
    with pytest.raises(ModelError, match="no points for 2 of the data's levels") as caught:
        bins_of(["a", "b"], ["a"], seen=["a", "secret", "c"])
    assert "secret" not in str(caught.value)


WITHOUT_BASE = TABLE.replace("base points,,500\n", "")


@pytest.mark.parametrize(
    "titles",
    [
        "Base points,,500",
        "Scorecard 2024\nIntercept,500\n",
        "BASE_POINTS: 500",
        ",constant = 500.0",
    ],
)
def test_base_points_may_stand_above_the_header(saved, tmp_path, titles):
    text = f"{titles}\n{WITHOUT_BASE}"
    book = openpyxl.Workbook()
    for row in csv.reader(text.splitlines()):
        book.active.append(row)
    book.save(tmp_path / "points.xlsx")
    for path in saved(text, "utf-8-sig"), tmp_path / "points.xlsx":
        assert tie_to_data(read_model(path), X).raw_scores(X).tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    "titles",
    [
        "Base score,600\nPDO,20",
        "Base points 600 at odds of 50",
        "Start with,,500",
        'Base points,,"1,500"',
        "Intercept,,1\nBase points,,2",
    ],
)
def test_a_title_that_may_hold_base_points_is_refused_until_a_row_settles_it(saved, titles):
    with pytest.raises(ModelError, match=r"line 1, above the header, .* row named 'base points'"):
        read_model(saved(f"{titles}\n{WITHOUT_BASE}"))
    settled = read_model(saved(f"{titles}\n{TABLE}"))
    assert tie_to_data(settled, X).raw_scores(X).tolist() == POINTS.tolist()


def test_a_misspelt_level_beside_other_gets_a_warning(bins_of, caplog):
    bins_of(["ofice", "Other"], ["office"])
    assert "line 2 of the table lists a level of 'age' that the data lacks" in caplog.text


def test_what_optbinning_leaves_out_of_its_table_gets_a_warning(saved, caplog):
    tie_to_data(
        read_model(saved("Variable,Bin,Points\nlate,Special,0\nlate,Else,3\nlate,1,3\n")), X
    )
    assert "Special of 'late' names no value" in caplog.text and "intercept_" in caplog.text


def test_a_spreadsheets_habits_change_nothing(saved, tmp_path):
    table = pd.read_csv(saved(TABLE), keep_default_na=False)
    table["feature"] = table["feature"].mask(table["feature"].duplicated(), "")
    table.columns = ["Characteristic", "Attribute", "Score"]
    text = table.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    table.to_excel(tmp_path / "points.xlsx")
    for path in saved("Our scorecard;;\r\n" + text + ";;\r\n", "utf-16"), tmp_path / "points.xlsx":
        assert tie_to_data(read_model(path), X).raw_scores(X).tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "Features,Bins,Score\nage,< 2,10\nage,2+,20\n",
        "VAR_NAME,Bin Range,WoE,Score - Final\nage,< 2,0.1,10\nage,2+,0.2,20\n",
        ",name,value,score\n0,age,[-inf ~ 2),10\n1,age,[2 ~ inf),20\n",
        '{"age": {"[-inf ~ 2)": 10, "[2 ~ inf)": 20.0}}',
        "feature,bin,attribute,points\n(Intercept),,,5\nage,0,< 2,5\n,1,>= 2,15\n",
        "feature,lower inclusive,upper,points\nage,,2,10\nage,2,inf,20\n",
        "feature,From,To (excl.),points\nage,-inf,2,10\nage,2,NA,20\n",
        "feature,bin,min >,max <=,points\nage,young,0,1,10\nage,old,1,3,20\n",
        "variable,MIN_VALUE,MAX_VALUE,score\nage,1,1,10\nage,2,3,20\n",
        'feature,bin,lower,upper,points\nage,"[0, 2)",0,2,10\nage,"[2, 9)",2,9,20\n',
    ],
)
def test_headings_and_bounds_as_people_and_libraries_write_them(saved, text):
    ages = pd.DataFrame({"age": [1, 2, 3]})
    assert tie_to_data(read_model(saved(text)), ages).raw_scores(ages).tolist() == [10, 20, 20]


def test_levels_and_blanks_may_stand_in_the_columns_of_bounds(saved):
    text = "feature,min,max,points\njob,a,a,1\njob,b,,2\njob,Missing,,3\nage,,5,10\nage,NA,NA,20\n"
    rows = pd.DataFrame({"job": ["a", "b", None], "age": [5, 4, None]})
    assert tie_to_data(read_model(saved(text)), rows).raw_scores(rows).tolist() == [11, 12, 23]


def test_a_number_that_no_bin_plainly_holds_is_an_error_for_that_applicant(saved, caplog):
    text = "feature,lower,upper,points\nage,0,2.5,30\nage,2.5,5,20\nage,6,9,10\n"
    ages = pd.DataFrame({"age": np.arange(200) % 10})
    fitted = fit_bagged(saved(text), ages, ages["age"] + ages.index % 7 > 8, n_bags=2)
    assert "no points for some numbers of 'age'" in caplog.text
    explainer = TriadExplainer(fitted, ages, adverse="low")
    scores = explainer.explain(pd.DataFrame({"age": [0, 2.4, 2.6, 5, 6, 9]})).scores
    assert scores["raw_score"].tolist() == [30, 30, 20, 20, 10, 10]
    assert explainer.score_range.loc[("possible", "raw_score")].tolist() == [10, 30]
    for age in -1, 2.5, 5.5, 10:
        with pytest.raises(InputError, match="'age' has a value that"):
            explainer.explain(pd.DataFrame({"age": [age]}))


@pytest.mark.parametrize(
    ("header", "lacking"),
    [
        ("feature,coefficient,points", "the bins"),
        ("feature,lower,points", "the upper bounds"),
        ("variable,bin,woe", "the points"),
        ("dummy,beta,score", r"the features \('feature'\) or the bins"),
    ],
)
def test_a_table_is_told_which_column_it_lacks(saved, header, lacking):
    with pytest.raises(ModelError, match=f"as a table of points, it has no column for {lacking}"):
        read_model(saved(f"{header}\nage,1,2\nage,3,4\n"))


def test_a_data_file_is_refused_without_its_cells(saved):
    for text in ("name,score,age\nJo Secret,1,2\n", "Jo Secret,1\nAl Secret,2\n", '"Secret\n'):
        with pytest.raises(ModelError, match=r"cannot use the model") as caught:
            read_model(saved(text))
        assert "Secret" not in str(caught.value)


def test_decimal_points_equal_to_the_cutoff_are_approved(saved):
    assert 10.1 + 20.2 < 30.3
    fitted = fit_bagged(saved(WITHOUT_BASE), X, BAD, n_bags=2)
    explainer, points = TriadExplainer(fitted, X, adverse="low"), (POINTS - 500).round(1)
    for cutoff in np.unique(points[table_points(X)[:, :2].sum(axis=1) == 10.1 + 20.2]):
        decisions = explainer.with_policy(cutoff_points=cutoff).explain(X).decisions
        assert decisions["points"].tolist() == points.tolist()
        assert decisions["declined"].tolist() == (points < cutoff).tolist()


def test_replicas_have_a_bins_sampling_error_on_the_tables_scale(saved):
    rows = pd.DataFrame({"job": np.repeat(["a", "b"], [1500, 500])})
    bad = np.concatenate([np.arange(1500) < 150, np.arange(500) < 200]).astype(int)
    fitted = fit_bagged(saved("feature,bin,points\njob,a,50\njob,b,10\n"), rows, bad, n_bags=60)
    gaps = [-np.diff(each.raw_scores(np.array([[0.0], [1.0]]))) for each in fitted.replica_scorers]
    # The odds ratio is 6, and Woolf's formula gives the standard error of its logarithm.
    error = np.sqrt(1 / 150 + 1 / 1350 + 1 / 200 + 1 / 300) * 40 / np.log(6)
    assert np.mean(gaps) == approx(40, abs=1)
    assert np.std(gaps) == approx(error, rel=0.25)
    assert isinstance(fitted.replicas[0], LogisticRegression)


def test_a_table_needs_two_outcomes(saved):
    with pytest.raises(DataError, match="the model is binary"):
        fit_bagged(saved(TABLE), X, X["debt ratio"])


def test_own_scores_show_up_a_rounded_edge(saved):
    fitted = fit_bagged(saved(TABLE.replace("0.7", "0.71")), X, BAD, n_bags=2)
    with pytest.raises(DataError, match="the given scores differ"):
        TriadExplainer(fitted, X, adverse="low", scores=POINTS)


def test_pack_takes_a_table(saved, tmp_path):
    data, bundle = tmp_path / "data.csv", tmp_path / "points.triad"
    rows = X.assign(job=X["job"].cat.rename_categories({"None": "retired"}))
    rows.assign(outcome=np.where(BAD, "bad", "good"), own=POINTS).to_csv(data, index=False)
    options = [
        "--target",
        "outcome",
        "--adverse",
        "bad",
        "--score",
        "own",
        "--cutoff-points",
        "490",
    ]
    done = run_triad("pack", saved(TABLE), "--data", data, *options, "--out", bundle)
    assert done.returncode == 0, done.stderr
    decisions = TriadExplainer.load(bundle).explain(rows).decisions
    assert decisions["points"].tolist() == POINTS.tolist()
    assert decisions["declined"].tolist() == (POINTS < 490).tolist()


STACKED = "age,\n< 30,1\n30+,2\njob,\nclerk,10\nnurse,20\n"


@pytest.mark.parametrize(
    "text",
    [
        f"Characteristic / Attribute,Points\nBase points,100\n{STACKED}",
        f"Variable,Score\n{STACKED}Intercept,100\n",
        f"Base points: 100\nAttribute,Points\n{STACKED}",
        "feature,bin,points\nbase,,100\nage,,\n,< 30,1\n,30+,2\njob,,\n,clerk,10\n,nurse,20\n",
    ],
)
def test_a_feature_may_have_a_row_of_its_own_above_its_bins(saved, text):
    rows = pd.DataFrame({"age": [29, 30], "job": ["nurse", "clerk"]})
    assert tie_to_data(read_model(saved(text)), rows).raw_scores(rows).tolist() == [121, 112]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("pilot,\n", "line 8 has no points, and no bins beneath it"),
        ("constant,5\n", "line 8 could be a bin or the base points"),
    ],
)
def test_an_unclear_row_beneath_a_feature_is_refused(saved, ending, message):
    with pytest.raises(ModelError, match=message):
        read_model(saved(f"Variable,Points\n{STACKED}{ending}"))


def test_a_saved_table_gives_no_score_in_a_gap(saved, tmp_path):
    table = saved("feature,bin,points\nage,18-25,1\nage,26-35,5\nage,36-40,7\nage,40-50,9\n")
    rows = pd.DataFrame({"age": np.resize([18, 25, 26, 35, 36, 41, 50], 350)})
    bad = np.arange(350) % 50 > rows["age"]
    fitted = fit_bagged(table, rows, bad, n_bags=2)
    TriadExplainer(fitted, rows, adverse="low").save(tmp_path / "gaps.triad")
    explainer = TriadExplainer.load(tmp_path / "gaps.triad")
    assert explainer.explain(rows[:7]).scores["raw_score"].tolist() == [1, 1, 5, 5, 7, 9, 9]
    for age in 17.9, 25.5, 40, 50.1, 1e300:
        for ages in [age], [30, age]:
            with pytest.raises(InputError, match="'age'"):
                explainer.explain(pd.DataFrame({"age": ages}))
