"""Direction, group and policy on real fits, each named for the wrong letter that it prevents."""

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


def catalog(either_way=False, **accounts):
    entries = {name: FeatureCodes(name, "NONE") for name in X} | {
        "accounts": FeatureCodes("accounts", "NONE", **accounts)
    }
    codes = [*X, "NONE", "MANY", "FEW", "ODD"]
    return Catalog(dict(zip(codes, codes, strict=True)), entries, either_way=either_way)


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
        ([-0.1, 0, 1, 1, 0], [None, None, "high", "high", "high"]),
        ([0.1, 0, 1, 1, 0], ["low", None, None, None, None]),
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


def test_one_wording_is_not_accepted_for_both_ends(fitted):
    letters = explainer_of(fitted).explain(X)
    reasons = letters.reasons()
    mailed = reasons[
        letters.decisions["declined"].to_numpy()[reasons["row"]]
        & reasons["features"].str[0].eq("accounts")
    ]
    counts = mailed["direction"].value_counts()
    with pytest.raises(CatalogError, match=r"high_code or a low_code.*either_way") as refusal:
        explainer_of(fitted, catalog=catalog())
    assert f"'accounts' ({counts['high']} as too high, {counts['low']} as too low" in str(
        refusal.value
    )
    assert "'debt'" not in str(refusal.value)
    with pytest.raises(CatalogError, match="'accounts'"):
        explainer_of(fitted).with_catalog(catalog())
    for accepted in catalog(either_way=True), catalog(low_code="FEW"):
        assert (
            explainer_of(fitted).with_catalog(accepted).digest
            == explainer_of(fitted, catalog=accepted).digest
        )


def test_too_many_is_not_said_of_none_because_it_stands_as_both_code_and_high_code(fitted):
    explainer = explainer_of(fitted)
    with pytest.raises(CatalogError, match=r"'accounts' .* another code that is true of any"):
        explainer.with_catalog(catalog(high_code="accounts"))
    with pytest.raises(CatalogError, match="a missing value is neither too high nor too low"):
        explainer.with_catalog(catalog(high_code="NONE", low_code="FEW"))


def test_placeholders_have_both_ends_where_there_are_two(fitted):
    explainer = explainer_of(fitted)
    assert {"accounts_HIGH", "accounts_LOW"} <= set(cited(explainer, "accounts")["code"])
    assert set(cited(explainer, "debt")["code"]) == {"debt"}


def test_wording_that_training_vouched_for_at_one_end_is_not_mailed_at_the_other():
    frame = pd.DataFrame({"age": np.arange(2000) % 100.0})
    y = np.select([frame["age"] < 10, frame["age"] >= 80], [1.0, 3.0], 0.0) + 0.01 * RANDOM.normal(
        size=2000
    )
    wording = Catalog({"OLD": "Too old", "NONE": "No age"}, {"age": FeatureCodes("OLD", "NONE")})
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
