"""No route stores an applicant's identifier, and no new model is fitted on a prohibited basis."""

import zlib

import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.boosters import explainer_of, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.errors import DataError
from triad_server.reasons.protected import prohibited_basis

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = make_portfolio(600)
QUICK = {"n_bags": 2, "n_rounds": 10}
IDENTIFIERS = {
    "addresses": [f"applicant{at}@example.test" for at in range(600)],
    "addresses that recur": [f"applicant{at % 15}@example.test" for at in range(600)],
    "names": [f"Applicant Number{at}" for at in range(600)],
    "codes": list(range(10**6, 10**6 + 600)),
}


def payload(explainer, folder):
    explainer.save(folder / "m.triad")
    return zlib.decompress((folder / "m.triad").read_bytes()[52:])


@pytest.mark.parametrize("kind", IDENTIFIERS)
def test_a_users_own_model_with_identifiers_for_levels_is_refused(kind):
    frame = X.assign(contact=pd.Categorical(IDENTIFIERS[kind]))
    booster = train(frame, Y)
    ebm = ExplainableBoostingClassifier(outer_bags=2, max_rounds=5, interactions=0, n_jobs=1)
    for build in (
        lambda: fit_bagged(booster, frame, Y, keep=["contact"]),
        lambda: TriadExplainer(booster, frame, replicas=[booster, booster]),
        lambda: TriadExplainer(ebm.fit(frame, Y), frame),
    ):
        with pytest.raises(DataError, match="'contact' looks like") as refusal:
            build()
        assert str(IDENTIFIERS[kind][0]) not in str(refusal.value)


@pytest.mark.parametrize("kind", ["addresses", "addresses that recur", "names"])
def test_a_new_model_leaves_them_out_and_says_so(kind, tmp_path, caplog):
    frame = X.assign(contact=IDENTIFIERS[kind])
    fitted = fit_lgbm_gam(frame, Y, keep=["contact"], **QUICK)
    assert "left out column 'contact'" in caplog.text
    stored = payload(TriadExplainer(fitted, frame, adverse="high"), tmp_path)
    assert IDENTIFIERS[kind][0].encode() not in stored


def test_an_array_cannot_lose_a_column_so_it_is_refused():
    array = X.assign(contact=IDENTIFIERS["addresses"]).to_numpy(object)
    with pytest.raises(DataError, match="'Column_5' looks like an identifier"):
        TriadExplainer(fit_lgbm_gam(array, Y, **QUICK), array)


def test_account_numbers_are_refused_as_a_numeric_feature_unless_kept():
    frame = X.assign(number=10**8 + 7919 * np.random.default_rng(0).permutation(600))
    booster = train(frame, Y)
    with pytest.raises(DataError, match="--keep 'number'"):
        fit_bagged(booster, frame, Y)
    assert (
        "number"
        in TriadExplainer(fit_bagged(booster, frame, Y, 2, keep=["number"]), frame).feature_names
    )


@pytest.mark.parametrize(
    ("name", "lowest", "content"),
    [
        ("phone", 2_025_550_100, "a phone number"),
        ("date_of_birth", 19_700_101, "a date of birth"),
        ("zip", 94_101, "a postcode"),
    ],
)
def test_a_personal_detail_is_in_no_bundle_unless_kept(name, lowest, content, caplog):
    frame = X.assign(**{name: lowest + np.arange(600) % 25})
    assert fit_lgbm_gam(frame, Y, **QUICK).schema.names == list(X)
    assert f"left out column '{name}': {content}" in caplog.text
    kept = fit_lgbm_gam(frame, Y, keep=[name], **QUICK)
    assert name in TriadExplainer(kept, frame).feature_names
    with pytest.raises(DataError, match=f"looks like {content}.*--keep '{name}'"):
        fit_bagged(kept.booster, frame, Y)


def test_a_bundle_holds_no_amount_but_the_ends_of_each_range(gam, portfolio, tmp_path):
    stored = payload(TriadExplainer(gam, portfolio[0], adverse="high"), tmp_path)
    for name in ("debt ratio", "noise"):
        inner = np.sort(portfolio[0][name])[1:-1]
        assert not [value for value in inner if value.tobytes() in stored]


@pytest.mark.parametrize(
    ("name", "basis"),
    [
        *dict.fromkeys(["SEX", "CODE_GENDER", "applicantSex", "is_female", "sex2"], "sex").items(),
        ("derived_race", "race"),
        *dict.fromkeys(["COLOR", "skin_colour", "applicantColor"], "colour").items(),
        *dict.fromkeys(
            ["public_assistance_income", "onWelfare", "SNAP", "ssi_amount", "housing benefit"],
            "income from public assistance",
        ).items(),
        *dict.fromkeys(["car_colour", "snap_date", "roadside_assistance", "commission"]).items(),
        ("Ethnicity", "ethnicity"),
        ("religious affiliation", "religion"),
        *dict.fromkeys(
            ["nationality", "native-country", "CountryOfBirth"], "national origin"
        ).items(),
        *dict.fromkeys(
            ["MARRIAGE", "marital_status", "NAME_FAMILY_STATUS"], "marital status"
        ).items(),
        *dict.fromkeys(
            ["Essex", "grace_period", "trace", "origination_fee", "AGE", "state"]
        ).items(),
    ],
)
def test_which_names_say_a_prohibited_basis(name, basis):
    assert prohibited_basis(name) == basis


def test_sex_is_not_mailed_as_a_reason(caplog):
    frame = X.assign(Gender=np.where(Y, "f", "m"))
    fitted = fit_lgbm_gam(frame, Y, categorical=["Gender"], **QUICK)
    assert TriadExplainer(fitted, frame).feature_names == list(X)
    assert "left out column 'Gender': its name says sex" in caplog.text
    kept = TriadExplainer(fit_lgbm_gam(frame, Y, keep=["Gender"], **QUICK), frame)
    assert "Gender" in kept.feature_names


def test_a_users_own_model_that_scores_sex_is_flagged(caplog):
    frame = X.assign(SEX=Y ^ (X["noise"] > 1))
    explainer_of(train(frame, Y), frame, Y)
    assert "the model scores 'SEX', whose name says sex" in caplog.text
