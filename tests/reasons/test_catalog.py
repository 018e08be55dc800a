import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.errors import CatalogError, DataError
from triad_server.model.expression_text import parse_expression
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.catalog_file import catalog_toml, read_catalog

CATALOG = """
special = [{ value = -9, code = "NO_FILE", missing = true }]

[codes]
LATE = "Number of delinquent accounts"
MANY_LATE = "Too many delinquent accounts"
NO_HISTORY = "No payment history on file"
NO_FILE = "No credit file"
NO_INQUIRY = "No inquiries on file"
OTHER = "Other"

[features.late]
code = "LATE"
missing_code = "NO_HISTORY"
high_code = "MANY_LATE"

[features.inquiries]
code = "OTHER"
either_way = true
missing_code = "NO_HISTORY"
special = [{ value = -7, code = "NO_INQUIRY" }]

[features.home]
code = "OTHER"
missing_code = "NO_HISTORY"
"""


@pytest.fixture(scope="module")
def bureau():
    random = np.random.default_rng(0)
    late, inquiries = random.poisson(1, (2, 3000)).astype(float)
    no_file, no_inquiry = random.random((2, 3000)) < 0.1
    log_odds = np.where(no_file, 1.5, late - 2.5 + 2 * no_inquiry)
    inquiries[no_inquiry] = -7
    late[no_file] = inquiries[no_file] = -9
    X = pd.DataFrame({"late": late, "inquiries": inquiries})
    X["home"] = random.choice(["own", "rent"], 3000)
    return X, fit_lgbm_gam(X, random.logistic(size=3000) < log_odds, n_rounds=100)


@pytest.fixture
def explainer_with(bureau, tmp_path):
    def build(text=CATALOG):
        (tmp_path / "catalog.toml").write_text(text)
        X, fitted = bureau
        return TriadExplainer(fitted, X, adverse="high", catalog=tmp_path / "catalog.toml")

    return build


def applicant(late, inquiries, home):
    return pd.DataFrame({"late": [late], "inquiries": [inquiries], "home": [home]})


def test_an_applicant_with_no_file_is_not_given_an_invented_factor(explainer_with, bureau):
    result = explainer_with().explain(applicant(-9, -9, -9))
    (reason,) = result.reasons().itertuples()
    assert (reason.text, reason.group, reason.subtype) == ("No credit file", "B", "missing")
    assert result.channels["missing"].all() and not result.channels["oov"].any()
    assert result.channels["I"].eq(0).all() and result.channels["M"].sum() > 1
    unchanged = applicant(-9, -9, "-9").astype({"home": "category"})
    assert result.scores["raw_score"][0] == bureau[1].booster.predict(unchanged, raw_score=True)[0]


def test_no_inquiries_is_not_worded_as_too_many_nor_as_missing(explainer_with):
    top = explainer_with().explain(applicant(0, -7, "own")).reasons().iloc[0]
    assert (top.code, top.group, top.M) == ("NO_INQUIRY", "A", 0)


def test_wording_changes_without_refitting(explainer_with, tmp_path):
    before = explainer_with()
    (tmp_path / "new.toml").write_text(CATALOG.replace("No credit file", "No bureau file"))
    after = before.with_catalog(tmp_path / "new.toml")
    assert after.explain(applicant(-9, -9, None)).reasons()["text"][0] == "No bureau file"
    assert after.model_digest == before.model_digest and after.digest != before.digest


def test_new_special_values_need_the_training_rows(explainer_with, bureau, tmp_path):
    X, fitted = bureau
    direct, plain = explainer_with(), TriadExplainer(fitted, X, adverse="high")
    with pytest.raises(CatalogError, match="training data"):
        plain.with_catalog(tmp_path / "catalog.toml")
    with pytest.raises(DataError, match="not the model's 3000 training rows"):
        plain.with_catalog(tmp_path / "catalog.toml", X.head(300))
    assert plain.with_catalog(tmp_path / "catalog.toml", X).digest == direct.digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('code = "LATE"', 'code = "LAET"', r"features\.late\.code: 'LAET'"),
        ('code = "LATE"\nmissing_code = "NO_HISTORY"', 'code = "LATE"', r"late\.missing_code"),
        ('code = "LATE"', 'code = "LATE"\ncolour = 1', r"features\.late\.colour"),
        ('code = "LATE"', 'code = "LATE"\ndensity_code = "OTHER"', r"late\.density_code"),
        ("[features.home]", "[features.hme]", "no entry .* 'home'"),
        ('high_code = "MANY_LATE"', "", "'late' is cited as too high"),
        ('"Other"', '" "', r"codes\.OTHER"),
        ("value = -7", 'value = "-7"', r"inquiries\.special\.0\.value"),
        ("value = -7", "value = nan", r"inquiries\.special"),
        ("true }]", 'true }, { value = -9.0, code = "LATE" }]', "entry special"),
        ("[codes]", "[codes", "not valid TOML.*line 4"),
    ],
)
def test_errors_name_the_entry(explainer_with, old, new, message):
    with pytest.raises(CatalogError, match=message):
        explainer_with(CATALOG.replace(old, new))


def test_one_catalog_serves_a_model_that_lacks_some_of_its_features(explainer_with, caplog):
    other = '[features.age]\ncode = "OTHER"\nmissing_code = "NO_HISTORY"\n'
    row = applicant(4, 1, "own")
    reasons = explainer_with(CATALOG + other).explain(row).reasons()
    assert "the model has no feature for the catalog's 'age'" in caplog.text
    assert reasons["text"][0] == "Too many delinquent accounts"


def test_a_catalog_saved_by_notepad_reads_the_same(tmp_path):
    (tmp_path / "a").write_text(CATALOG)
    (tmp_path / "b").write_text(CATALOG, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "c").write_text(CATALOG.replace("Other", "Autre é"), encoding="cp1252")
    assert read_catalog(tmp_path / "a") == read_catalog(tmp_path / "b")
    with pytest.raises(CatalogError, match="save it as UTF-8"):
        read_catalog(tmp_path / "c")


@given(
    st.lists(
        st.text('a é."\\\n\x00\x7f#=[😀', min_size=1).filter(str.strip),
        min_size=1,
        max_size=4,
        unique=True,
    )
)
def test_a_starter_file_reads_back_whatever_the_names(tmp_path, names):
    names = list(dict.fromkeys([*names, f"{names[0]}_MISSING"]))
    starter = Catalog.from_names(names)
    (tmp_path / "starter").write_bytes(catalog_toml(starter).encode())
    assert read_catalog(tmp_path / "starter") == starter
    assert len(starter.codes) == 2 * len(names)


@pytest.mark.parametrize(
    ("line", "advice"),
    [('inquiries = ["A"]', r"above \[codes\]"), ("high_code = \u201cA\u201d", "curly quotes")],
)
def test_a_slip_in_editing_is_named(line, advice, tmp_path):
    entry = '[codes]\nA = "a"\nB = "b"\n[features.x]\ncode = "A"\nmissing_code = "B"\n'
    (tmp_path / "c.toml").write_text(entry + line, encoding="utf-8")
    with pytest.raises(CatalogError, match=advice):
        read_catalog(tmp_path / "c.toml")


def test_a_starter_says_how_a_feature_is_derived_and_never_that_it_is_not_on_file(tmp_path):
    fields = Feature("debt"), Feature("pay")
    schema = Schema((*fields, Feature("share", expression=parse_expression("debt / pay", fields))))
    text = catalog_toml(Catalog.from_names(schema.names, ["share"]), schema)
    assert "[features.share] # Derived: debt / pay" in text
    (tmp_path / "starter.toml").write_text(text)
    wording = read_catalog(tmp_path / "starter.toml").codes["share_MISSING"]
    assert wording == "share cannot be computed from the values on file"
