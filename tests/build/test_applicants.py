"""Baselines from a file of applicants, where the training rows are booked loans."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from sklearn.linear_model import LinearRegression

from tests.support.boosters import contributions_of
from tests.support.portfolios import make_portfolio, rows_of_last_bands
from triad_server import TriadExplainer, fit_bagged
from triad_server.bundle import container
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine.deciding import decide
from triad_server.errors import TriadError
from triad_server.monitoring.drift import FileDrift, training_decline_rate
from triad_server.reasons.catalog import Catalog, SpecialValue
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.metadata import model_message

# They owe more than the training rows, and some owe more than any of those.
APPLICANTS = make_portfolio(1000, seed=7)[0].assign(**{"debt ratio": np.linspace(0.2, 1.2, 1000)})


@pytest.fixture(scope="module")
def build(gam, portfolio):
    return lambda **options: TriadExplainer(gam, portfolio[0], adverse="high", **options)


@pytest.fixture(scope="module")
def explainer(build):
    return build(cutoff=0.0, applicants=APPLICANTS)


def debt_gaps(result):
    reasons = result.reasons()
    own = reasons[reasons["features"].str[0] == "debt ratio"]
    assert len(own) > 100
    return own["gap"].to_numpy(), own["row"].to_numpy()


def test_the_cutoff_baseline_is_of_the_applicants_just_approved(explainer):
    result = explainer.explain(APPLICANTS)
    debt, (gaps, rows) = contributions_of(result)[:, 1], debt_gaps(result)
    near = rows_of_last_bands(result.scores["raw_score"].to_numpy(), 0.0, band_rows=25, wanted=50)
    assert gaps == approx(debt[rows] - debt[near].mean(), abs=1e-12)


def test_the_baseline_of_all_is_their_weighted_mean(build):
    weights = np.arange(1000) % 4 * APPLICANTS["debt ratio"]
    weighted = build(applicants=APPLICANTS.assign(w=weights), applicants_weight="w")
    result = weighted.explain(APPLICANTS)
    debt, (gaps, rows) = contributions_of(result)[:, 1], debt_gaps(result)
    assert gaps == approx(debt[rows] - np.average(debt, weights=weights), abs=1e-12)
    assert str(weighted._model.population) == "750 applicants, weighted"


@pytest.mark.parametrize("fit", ["gam", "boosted"])
def test_channels_and_support_stay_those_of_training(fit, portfolio, request, tmp_path):
    plain = TriadExplainer(request.getfixturevalue(fit), portfolio[0], adverse="high", cutoff=0.0)
    plain.with_policy(applicants=APPLICANTS).save(tmp_path / "m.triad")
    saved = TriadExplainer.load(tmp_path / "m.triad")
    old, new = plain.explain(APPLICANTS), saved.explain(APPLICANTS)
    assert_frame_equal(old.channels, new.channels, check_exact=True)
    both = old.reasons().merge(new.reasons(), on=["row", "code"])
    assert both["training_rows_x"].equals(both["training_rows_y"])
    assert (both["gap_x"] != both["gap_y"]).any()
    assert saved.model_digest == plain.model_digest and saved.digest != plain.digest
    counts = [model_message(each._model, ModelRef()).applicant_rows for each in (plain, saved)]
    assert counts == [0, 1000]


def test_every_way_of_giving_them_makes_the_same_bundle(build, explainer, tmp_path):
    APPLICANTS.iloc[:, ::-1].assign(id=range(1000)).to_parquet(tmp_path / "a.parquet")
    assert build(cutoff=0.0, applicants=tmp_path / "a.parquet").digest == explainer.digest
    assert build().with_policy(cutoff=0.0, applicants=APPLICANTS).digest == explainer.digest
    assert (
        bundle_file.bundle_of(TriadExplainer._from_bytes(explainer._bundle.data)._model).digest
        == explainer.digest
    )


def test_the_cutoff_need_not_decline_any_booked_loan(build, portfolio):
    booked = build().explain(portfolio[0]).scores["raw_score"]
    worst = APPLICANTS.head(100).assign(income=np.nan, late=9, job="self", **{"debt ratio": 0.97})
    worst["noise"] = portfolio[0]["noise"][booked.idxmax()]
    applicants, cutoff = pd.concat([APPLICANTS, worst]), booked.max()
    with pytest.raises(TriadError, match="approves 1500 training rows of 1500"):
        build(cutoff=cutoff)
    decisions = build(cutoff=cutoff, applicants=applicants).explain(worst).decisions
    assert decisions["declined"].all()


def test_values_that_training_never_saw_are_counted_but_not_stored(build, portfolio):
    odd = APPLICANTS.astype({"job": object})
    odd.loc[:2, ["job", "income"]] = "lighthouse keeper", 987654321.125
    explainer = build(applicants=odd)
    content = bytes(container.unwrap(explainer._bundle.data)[1])
    assert b"keeper" not in content and np.float64(987654321.125).tobytes() not in content
    _, debt, _, job, _ = explainer._model.population.profile.features
    beyond = (odd["debt ratio"] > portfolio[0]["debt ratio"].max()).sum()
    assert (debt.rows[-1], job.rows[-1], job.rows[0]) == (beyond, 3, odd["job"].isna().sum())


@pytest.mark.parametrize("n_observed", [1, 8])
def test_a_line_does_not_give_away_the_value_of_one_applicant(n_observed):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(400, 2)), columns=["rare", "usual"])
    y = 0.001 * X["rare"] + X["usual"]
    fitted = fit_bagged(LinearRegression().fit(X, y), X, y, 2, impute={"rare": 0.0})
    applicants = X.assign(rare=np.nan, usual=np.arange(400) / 100)
    applicants.loc[np.arange(n_observed) * 50, "rare"] = 1 + np.arange(n_observed) ** 2 / 50
    explainer = TriadExplainer(fitted, X, adverse="high", applicants=applicants)
    f, bands = (
        contributions_of(explainer.explain(applicants)),
        explainer._model.population.profile.bands,
    )
    own, blank = f[applicants["rare"].notna(), 0], f[1, 0]
    # Each band has 25 rows, so its mean with the blanks would give the contribution too.
    revealed = np.append(bands.where_observed[:, 0], 25 * bands.overall[:, 0] - 24 * blank)
    assert not np.isclose(revealed[:, None], own, rtol=1e-9, atol=0).any()
    if n_observed >= 5:
        assert explainer._model.baselines["all"].where_observed[0] == approx(own.mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"applicants": APPLICANTS.head(99)}, "99 applicants.*at least 100"),
        ({"applicants": APPLICANTS.head(0)}, "0 applicants"),
        ({"applicants": APPLICANTS.drop(columns="late")}, "applicants.*no column for 'late'"),
        ({"applicants": APPLICANTS.assign(late="often")}, "applicants.*row 0.*late"),
        ({"applicants": APPLICANTS.assign(late=np.nan)}, "no applicant has a value.*'late'"),
        ({"applicants": APPLICANTS.assign(job="OFFICE")}, "'job'.*case or spacing"),
        ({"applicants": APPLICANTS, "applicants_weight": "w"}, "no column 'w'"),
        ({"applicants": APPLICANTS.assign(w=-1), "applicants_weight": "w"}, "not negative"),
        ({"applicants_weight": "w"}, "no applicants were given"),
        ({"applicants": "absent.csv"}, "absent.csv"),
        ({"applicants": APPLICANTS, "cutoff": 50}, "approves 1000 applicants of 1000"),
    ],
)
def test_unusable_applicants_are_refused(explainer, options, message):
    with pytest.raises(TriadError, match=message):
        explainer.with_policy(**options)


def test_rewording_keeps_them_and_new_special_values_need_them(build, explainer, portfolio):
    X = portfolio[0]
    plain = Catalog.from_names(list(X))
    kept = explainer.with_catalog(plain, X)
    assert kept.digest == build(cutoff=0.0, applicants=APPLICANTS, catalog=plain).digest
    special = Catalog(plain.codes, plain.features, (SpecialValue(2, "late_MISSING", True),), True)
    with pytest.raises(TriadError, match="give the applicants too"):
        explainer.with_catalog(special, X)
    direct = build(cutoff=0.0, applicants=APPLICANTS, catalog=special)
    assert explainer.with_catalog(special, X, applicants=APPLICANTS).digest == direct.digest


def test_held_letters_are_counted_on_the_rows_that_were_given(explainer, portfolio, caplog):
    X = portfolio[0]
    catalog = replace(Catalog.from_names(list(X)), placeholder=False, either_way=True)
    explainer.with_catalog(catalog, X)
    explainer.with_catalog(catalog, X, applicants=APPLICANTS)
    for rows, name in (X, "training rows"), (APPLICANTS, "applicants"):
        declines = explainer.explain(rows).decisions["declined"].sum()
        assert f"0 of {declines} letters to the {name} would be held" in caplog.text


def test_drift_is_measured_from_the_applicants(build, explainer):
    psi = []
    for model in build(cutoff=0.0)._model, explainer._model:
        drift = FileDrift(model)
        drift.add(decide(model, encode_all(APPLICANTS, model.encoders)))
        psi.append(drift.shift())
    assert psi[0].drifted_features == ["debt ratio"]
    assert [*psi[1].feature_psi.values(), psi[1].score_psi] == approx([0] * 6, abs=1e-12)
    declined = explainer.explain(APPLICANTS).decisions["declined"].mean()
    # The cutoff divides one band, of 25 of the 1,000 applicants.
    assert training_decline_rate(explainer._model) == approx(declined, abs=0.025)
