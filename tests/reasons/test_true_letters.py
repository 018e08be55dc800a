"""Direction, group and policy on real fits, each named for the wrong letter that it prevents."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

from tests.support.boosters import contributions_of, train
from tests.support.portfolios import rows_of_last_bands
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import CatalogError, InputError
from triad_server.model.profile import FeatureProfile
from triad_server.model.schema import Feature
from triad_server.model.terms import Axis
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.reasons.rule_set import RuleSet
from triad_server.reasons.standing import borne_out, borne_out_with_worse_values, directions_of

N = 4000
RANDOM = np.random.default_rng(0)
RISK = RANDOM.normal(size=N)
X = pd.DataFrame(
    {
        "accounts": RANDOM.integers(0, 21, N).astype(float),
        "debt": RISK + 0.5 * RANDOM.normal(size=N),
        "tenure": RANDOM.exponential(5, N) - 6 * RISK,
        "trade": pd.Categorical(
            np.where(np.arange(N) < 12, "diver", RANDOM.choice(["desk", "field"], N))
        ),
    }
)
# Dealt out in order of the other risks, so that they bear out no number of accounts by chance.
X["accounts"] = (X["debt"] - 0.1 * X["tenure"]).rank() % 21
# Too few accounts are as bad as too many.
Y = ((X["accounts"] - 10) / 6) ** 2 + X["debt"] - 0.1 * X["tenure"] + 3 * (X["trade"] == "diver")
Y += 0.5 * (X["trade"] == "field") + 0.3 * RANDOM.normal(size=N)
CUTOFF = 1.5


def fitted_with(additive, seed=0):
    options = {
        "objective": "regression",
        "min_data_per_group": 5,
        "cat_smooth": 1,
        "learning_rate": 0.2,
    }
    model = train(X, Y, 120, additive, monotone_constraints=[0, 1, -1, 0], **options)
    return fit_bagged(model, X, Y, n_bags=3, seed=seed)


@pytest.fixture(scope="module", params=[True, False], ids=["exact", "approximate"])
def additive(request):
    return request.param


@pytest.fixture(scope="module")
def fitted(additive):
    return fitted_with(additive)


def catalog(code="accounts", **accounts):
    entries = {
        "accounts": FeatureCodes(code, "NONE", **accounts),
        "debt": FeatureCodes("debt", "NONE", high_code="MUCH"),
        "tenure": FeatureCodes("tenure", "NONE", low_code="SHORT"),
        "trade": FeatureCodes("trade", "NONE"),
    }
    codes = [*X, "NONE", "MANY", "FEW", "ODD", "MUCH", "SHORT"]
    return Catalog(dict(zip(codes, codes, strict=True)), entries)


def explainer_of(fitted, **options):
    return TriadExplainer(fitted, X, **{"adverse": "high", "cutoff": CUTOFF} | options)


def cited(explainer, name, frame=X):
    reasons = explainer.explain(frame).reasons()
    own = reasons[reasons["features"].str[0] == name]
    return own.assign(value=frame[name].to_numpy()[own["row"]])


def test_no_accounts_is_not_called_too_many(fitted):
    wording = catalog(high_code="MANY", low_code="FEW")
    accounts = cited(explainer_of(fitted, catalog=wording), "accounts")
    assert {"MANY", "FEW"} <= set(accounts["code"])
    assert accounts["value"][accounts["code"] == "MANY"].gt(10).all()
    assert accounts["value"][accounts["code"] == "FEW"].lt(10).all()
    assert (accounts["code"] == "MANY").tolist() == (accounts["direction"] == "high").tolist()


def test_a_feature_with_one_bad_end_is_cited_at_that_end(fitted):
    explainer = explainer_of(fitted)
    assert set(cited(explainer, "debt")["direction"]) == {"high"}
    assert set(cited(explainer, "tenure")["direction"]) == {"low"}
    assert set(cited(explainer, "trade")["direction"]) == {None}


@pytest.mark.parametrize(
    ("harms", "expected"),
    [
        # The second value's middle rank is 0.25, which is still the lowest quarter.
        ([0, 1, 2, 3, 4], [None, None, "high", "high", "high"]),
        # From the middle, the gain is 0.32 below and 0.1 above; and then only 0.28 below.
        # The last value would gain 0.1 on 20 rows below it, and lose 1 on 60: it is not too high.
        ([-0.1, 0, 1, 1, 0], [None, None, "high", "high", None]),
        # Likewise the first would gain 0.1 on 20 rows above it, and lose 0.9 on 60.
        ([0.1, 0, 1, 1, 0], [None] * 5),
        # Here it gains 2 on 20 rows and 1 on 60.
        ([2, 0, 1, 1, 0], ["low", None, None, None, None]),
        ([2, 1, 0, 0, 0], ["low", "low", None, None, None]),
        ([0, 0, 0, 0, 0.005], [None] * 5),
    ],
)
def test_directions_follow_the_gains_worked_out_by_hand(harms, expected):
    rows, cuts = np.array([20, 10, 30, 30, 10]), np.arange(4) + 0.5
    slots = np.array([0, *harms, 0.0])
    profile = FeatureProfile(
        Axis(Feature("x"), cuts),
        *[np.pad(rows, 1)] * 2,
        slots,
        slots,
        slots,
        0,
        cuts,
        rows,
        None,
        cuts,
    )
    found = directions_of(profile, np.arange(5.0), sign=1, score_unit=1, rules=RuleSet())
    assert [(None, "high", "low")[way] for way in found] == expected


def test_a_common_value_is_not_called_insufficient_because_its_bin_is_narrow():
    """Each adverse bin is two errors worse: two together are 2.83, and three are 3.46."""
    harm, rest = np.array([0, 3, 2, 1, -6, 0.0]), np.array([0, 2, 2, 2, -6, 0.0])
    rows, cuts, errors = np.full(6, 200), np.arange(3) + 0.5, np.ones(6)
    profile = FeatureProfile(
        Axis(Feature("x"), cuts), rows, rows, harm, rest, errors, 0, cuts, rows[:4], None, cuts
    )
    bins = np.arange(1, 5)
    assert not borne_out(profile, bins, 1, RuleSet()).any()
    assert borne_out_with_worse_values(profile, bins, 1, RuleSet()).tolist() == [
        False,
        False,
        True,
        False,
    ]


def test_a_low_score_being_the_bad_one_does_not_reverse_the_direction():
    model = train(X, -Y, 60, True, objective="regression")
    explainer = explainer_of(fit_bagged(model, X, -Y, 2), adverse="low", cutoff=-CUTOFF)
    assert set(cited(explainer, "debt")["direction"]) == {"high"}


def mailed_directions(fitted, name):
    """Count the declines whose letters cite a feature, by direction, under placeholder wording."""
    explainer = explainer_of(fitted)
    declined, own = explainer.explain(X).decisions["declined"].to_numpy(), cited(explainer, name)
    return own["direction"][declined[own["row"]]].fillna("neither").value_counts(), declined.sum()


def test_a_code_alone_is_refused_with_the_end_that_the_model_cites(fitted):
    lone = catalog(either_way=True)
    lone = replace(lone, features=lone.features | {"tenure": FeatureCodes("tenure", "NONE")})
    advice = r"""'tenure' is cited as too low on [\d,]+ letters: .*write low_code = "tenure" """
    for build in partial(explainer_of, fitted), explainer_of(fitted).with_catalog:
        with pytest.raises(CatalogError, match=f"{advice}.*either_way") as refusal:
            build(catalog=lone)
        assert not re.search("high_code|'debt'|'trade'", str(refusal.value))
        with pytest.raises(CatalogError, match=r"'accounts' is cited as too high .* as too low"):
            build(catalog=catalog())


def test_rewording_gives_the_bundle_that_a_build_gives(fitted):
    for accepted in catalog(either_way=True), catalog(low_code="FEW"):
        reworded = explainer_of(fitted).with_catalog(accepted)
        assert reworded.digest == explainer_of(fitted, catalog=accepted).digest


@pytest.mark.parametrize("code", [None, "MANY"])
def test_a_catalog_that_would_hold_many_letters_is_refused(fitted, code):
    counts, declines = mailed_directions(fitted, "accounts")
    held = f"{counts.drop('high').sum():,} of {declines:,} letters"
    with pytest.raises(CatalogError, match=f"^{held}.*over 1%: 'accounts' needs a low_code"):
        explainer_of(fitted, catalog=catalog(code, high_code="MANY"))
    with pytest.raises(CatalogError, match=r"estimate.*'accounts' needs a low_code"):
        explainer_of(fitted).with_catalog(catalog(code, high_code="MANY"))


def test_a_missing_value_is_not_worded_as_too_high(fitted):
    with pytest.raises(CatalogError, match="a missing value is neither too high nor too low"):
        explainer_of(fitted).with_catalog(catalog(high_code="NONE", low_code="FEW"))


@pytest.mark.parametrize("n_young", [10, 11])
def test_up_to_one_letter_in_a_hundred_may_be_held(n_young, caplog):
    """Of 1,000 declines, all but the few young applicants are old."""
    frame = pd.DataFrame({"age": np.repeat([20.0, 50, 90], [n_young, 1000, 1000 - n_young])})
    y = 2.0 * (frame["age"] != 50)
    entry = FeatureCodes(None, "NONE", high_code="OLD")
    wording = Catalog({"OLD": "Too old", "NONE": "No age"}, {"age": entry})
    model = train(frame, y, 60, objective="regression", min_data_in_leaf=1)
    build = partial(TriadExplainer, fit_bagged(model, frame, y, 2), frame, adverse="high", cutoff=1)
    if n_young > 10:
        with pytest.raises(CatalogError, match="11 of 1,000 letters"):
            build(catalog=wording)
    else:
        notices = build(catalog=wording).explain(frame).decisions["notice"]
        assert notices.value_counts().to_dict() == {"not_due": 1000, "ready": 990, "hold": 10}
        assert "10 of 1,000 letters to the training rows would be held" in caplog.text
        assert "needs a low_code (cited as too low on 10 letters)" in caplog.text


def test_placeholders_have_both_ends_where_there_are_two(fitted):
    explainer = explainer_of(fitted)
    assert {"accounts_HIGH", "accounts_LOW"} <= set(cited(explainer, "accounts")["code"])
    assert set(cited(explainer, "debt")["code"]) == {"debt"}


def test_wording_that_training_vouched_for_at_one_end_is_not_mailed_at_the_other():
    frame = pd.DataFrame({"age": np.arange(2000) % 100.0})
    y = np.select([frame["age"] < 10, frame["age"] >= 80], [1.0, 3.0], 0.0) + 0.01 * RANDOM.normal(
        size=2000
    )
    entry = FeatureCodes(None, "NONE", high_code="OLD")
    wording = Catalog({"OLD": "Too old", "NONE": "No age"}, {"age": entry})
    fitted = fit_bagged(train(frame, y, 60, objective="regression"), frame, y, 2)
    explainer = TriadExplainer(fitted, frame, adverse="high", cutoff=2.0, catalog=wording)
    stricter = explainer.explain(pd.DataFrame({"age": [3, 90]}), cutoff=0.5)
    assert stricter.decisions["reason_status"].tolist() == ["needs_review", "found"]
    assert stricter.reasons()[["row", "text"]].to_numpy().tolist() == [[1, "Too old"]]


def test_a_trade_of_twelve_rows_is_not_called_derogatory(fitted):
    trade = cited(explainer_of(fitted), "trade").groupby("value")
    assert trade["subtype"].agg(set).to_dict() == {"diver": {"density"}, "field": {None}}
    assert trade["training_rows"].first().to_dict() == {
        "diver": 12,
        "field": (X["trade"] == "field").sum(),
    }


def test_training_rows_counts_the_values_as_extreme(fitted):
    explainer = explainer_of(fitted)
    for name in ("accounts", "debt"):
        reasons, values = cited(explainer, name), X[name].to_numpy()
        true = np.array([min((values <= v).sum(), (values >= v).sum()) for v in reasons["value"]])
        exact = (true < 80) | (name == "accounts")
        assert exact.any() and reasons["training_rows"][exact].tolist() == true[exact].tolist()
        assert (reasons["training_rows"] - true).between(0, N / 100).all()
    beyond = cited(explainer, "debt", X.head(1).assign(debt=99))
    assert beyond[["training_rows", "direction"]].to_numpy().tolist() == [[0, "high"]]


def test_a_common_value_is_not_worded_as_unusual(fitted):
    explainer = explainer_of(fitted, catalog=catalog(either_way=True, density_code="ODD"), decay=50)
    assert "ODD" not in set(cited(explainer, "accounts")["code"])
    odd = cited(explainer, "accounts", X.head(1).assign(accounts=60))
    assert odd[["code", "group", "training_rows"]].to_numpy().tolist() == [["ODD", "B", 0]]


def test_a_value_that_other_features_bear_out_is_not_called_insufficient(fitted):
    """With no signal variance, every contribution is all density. Only the profile is left."""
    explainer = explainer_of(fitted)
    explainer._model.tau2[:] = 0
    debt, accounts = cited(explainer, "debt"), cited(explainer, "accounts")
    assert debt["I"].eq(0).all() and set(debt["group"][debt["value"].between(1.5, 2.2)]) == {"A"}
    assert set(accounts["group"]) == {"B"}


def test_the_replicas_seed_does_not_change_the_codes_or_their_order(fitted, additive):
    wording = catalog(high_code="MANY", low_code="FEW", density_code="ODD")
    first, second = (
        explainer_of(each, catalog=wording).explain(X)
        for each in (fitted, fitted_with(additive, 1))
    )
    assert not first.channels["w"].equals(second.channels["w"])
    columns = ["row", "rank", "code", "gap", "direction", "training_rows"]
    assert_frame_equal(first.reasons()[columns], second.reasons()[columns], check_exact=True)


@pytest.mark.parametrize("cutoff", [0.2, 2.5])
def test_another_cutoff_needs_neither_a_refit_nor_the_data(fitted, cutoff):
    direct, base = explainer_of(fitted, cutoff=cutoff).explain(X), explainer_of(fitted, cutoff=None)
    for result in base.with_policy(cutoff=cutoff).explain(X), base.explain(X, cutoff=cutoff):
        assert_frame_equal(result.reasons(), direct.reasons(), check_exact=True)
        assert_frame_equal(result.decisions, direct.decisions, check_exact=True)
    assert "declined" not in base.explain(X).decisions


def test_no_declined_applicant_is_in_the_cutoff_baseline():
    explainer = explainer_of(fitted_with(True))
    result = explainer.explain(X)
    f, scores = contributions_of(result), result.scores["raw_score"].to_numpy()
    near = rows_of_last_bands(scores, CUTOFF, band_rows=N // 100, wanted=N // 20)
    debt = cited(explainer, "debt")
    assert debt["gap"].to_numpy() == approx(f[debt["row"], 1] - f[near, 1].mean(), abs=1e-12)


def test_a_cutoff_of_thirty_percent_is_not_taken_for_a_raw_score(gam, portfolio, caplog):
    X = portfolio[0]
    base = TriadExplainer(gam, X, adverse="high", points=(600, 50, 20), cutoff_probability=0.3)
    declined = gam.booster.predict(X) > 0.3
    assert base.explain(X).decisions["declined"].tolist() == declined.tolist()
    assert base.cutoff == approx(np.log(0.3 / 0.7))
    # 600 points at odds of 50, less 20 for each halving down to odds of 7 to 3.
    points = 600 - 20 * np.log2(50 / (7 / 3))
    told = f"a probability of 30.0% and {points:.1f} points. It declines {declined.mean():.1%}"
    assert told in caplog.text and f"({declined.sum()} of 1,500)" in caplog.text
    assert base.with_policy(cutoff_points=points).cutoff == approx(base.cutoff)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cutoff": 0, "cutoff_probability": 0.3}, "give the cutoff once"),
        ({"cutoff_probability": 30}, "write 30% as 0.3"),
        ({"cutoff_points": 600}, "--points"),
        ({"cutoff": 620}, "not points"),
        ({"cutoff": -50}, "approves 0 training rows"),
        ({"cutoff": np.nan}, "finite"),
    ],
)
def test_a_cutoff_that_cannot_be_meant_is_refused(approximate_bundle, changes, message):
    with pytest.raises(InputError, match=message):
        TriadExplainer.load(approximate_bundle).with_policy(**changes)
