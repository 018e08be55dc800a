"""optbinning's Scorecard, against its own score and predict_proba."""

import copy
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier

from tests.support.portfolios import make_portfolio, requests_of
from tests.support.processes import Server
from tests.support.scorecards import EMPIRICAL, MIN_MAX, PDO, fit_card
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import InputError, ModelError
from triad_server.frameworks.training import Bagging, Labels, Training

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:optbinning")

X, BAD = make_portfolio(600)
X = X[["income", "debt ratio", "job"]]
X.loc[:39, "debt ratio"] = np.tile([-1.0, -2.0], 20)
AMOUNT = 3 * X["debt ratio"].abs() + BAD
NAMED_CODES = {"special_codes": {"no file": -1, "thin file": [-2, 0.5]}}
OTHERS = {"binning_fit_params": {"job": {"cat_cutoff": 0.1}}}

# The end of the points that is adverse, whether there is a probability, and how it is fitted.
KINDS = {
    "unscaled": ("high", True, {"binning": {"special_codes": [-1, -2]}}),
    "pdo, named codes": ("low", True, {**PDO, "binning": NAMED_CODES, "fit": EMPIRICAL}),
    "reversed": ("high", True, {**PDO, "reverse_scorecard": True, "binning": OTHERS}),
    "min max, given metrics": (
        "low",
        True,
        {
            **MIN_MAX,
            "intercept_based": True,
            "binning": NAMED_CODES,
            "fit": {"metric_missing": -0.5, "metric_special": 0.25},
        },
    ),
    "rounded": ("low", False, {**PDO, "rounding": True, "intercept_based": True, "fit": EMPIRICAL}),
    "not logistic": (
        "low",
        False,
        {**PDO, "estimator": SGDClassifier("modified_huber", alpha=0.05, random_state=0)},
    ),
    # `score` takes this 0 for the first bin's number, and `predict_proba` for a weight of evidence.
    "a variable's own metric": (
        "low",
        False,
        {**PDO, "binning": {"binning_transform_params": {"income": {"metric_missing": 0}}}},
    ),
    "continuous": ("low", False, {**MIN_MAX, "estimator": LinearRegression(), "y": AMOUNT}),
}


def explainer_of(card, rows=X, y=BAD, adverse="low", **options):
    return TriadExplainer(fit_bagged(card, rows, y, n_bags=3), rows, adverse=adverse, **options)


@pytest.fixture(scope="module")
def card():
    return fit_card(X, BAD, **PDO)


@pytest.fixture(scope="module")
def explainer(card):
    return explainer_of(card, cutoff_points=530, scores=card.score(X))


def awkward_rows(card, levels):
    """Values at and beside every split and special code, and missing ones."""
    random, columns = np.random.default_rng(0), {}
    for name in ("income", "debt ratio"):
        edges = np.append(card.binning_process_.get_binned_variable(name).splits, [-1, -2, 0.5])
        pool = [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf), np.nan, 1e300]
        columns[name] = random.choice(pool, 300)
    return pd.DataFrame(columns).assign(job=random.choice(np.array([*levels, None]), 300))


@pytest.mark.parametrize("kind", KINDS)
def test_points_and_probability_are_the_scorecards_own(kind):
    adverse, has_probability, options = KINDS[kind]
    card = fit_card(X, **{"y": BAD} | options)
    explainer = explainer_of(card, y=options.get("y", BAD), adverse=adverse)
    rows = awkward_rows(card, [*X["job"].cat.categories, *["pilot"] * (not has_probability)])
    decisions = explainer.explain(rows).decisions
    assert explainer.mode == "exact"
    assert decisions["points"].tolist() == card.score(rows).tolist()
    assert ("probability" in decisions) == has_probability
    if has_probability:
        expected = card.predict_proba(rows)[:, 1]
        assert decisions["probability"].to_numpy() == approx(expected, abs=1e-12)


def test_a_score_equal_to_the_cutoff_is_approved(card, explainer):
    points = card.score(X)
    for cutoff in np.quantile(points, np.linspace(0.1, 0.7, 9), method="lower"):
        decisions = explainer.with_policy(cutoff_points=cutoff).explain(X).decisions
        assert decisions["declined"].tolist() == (points < cutoff).tolist()


def test_a_cutoff_may_be_a_probability(card, explainer):
    decisions = explainer.with_policy(cutoff_probability=0.4).explain(X).decisions
    assert decisions["declined"].tolist() == (card.predict_proba(X)[:, 1] > 0.4).tolist()


def test_the_default_gap_is_on_the_scale_of_the_points(card, explainer):
    assert explainer._model.policy.min_gap == approx(card.score(X).std() / 100, rel=0.05)
    assert explainer_of(card, min_gap=0.01)._model.policy.min_gap == 0.01


def test_an_unseen_level_with_two_answers_is_an_error(card, explainer):
    pair = X.iloc[[0, 0]].assign(job=["pilot", None])
    assert np.ptp(card.score(pair)) == 0 < np.ptp(card.predict_proba(pair)[:, 1])
    with pytest.raises(InputError, match="'job' is a level that training never saw"):
        explainer.explain(pair)


def test_an_unseen_level_with_one_answer_is_scored():
    rows = X[["job"]].fillna("office")
    card, stranger = fit_card(rows, BAD, **PDO), pd.DataFrame({"job": ["pilot"]})
    decision = explainer_of(card, rows).explain(stranger).decisions.iloc[0]
    assert decision["points"] == card.score(stranger)[0]
    assert decision["probability"] == approx(card.predict_proba(stranger)[0, 1])


def test_only_selected_variables_are_features_and_levels_keep_their_type():
    rows = X.assign(grade=BAD * (X.index % 2) + X.index % 3, region=X.index % 2)
    rows = rows[["region", "grade", "income"]]
    binning = {"categorical_variables": ["grade"], "selection_criteria": {"iv": {"min": 0.1}}}
    card = fit_card(rows, BAD, binning=binning, **PDO)
    explainer = explainer_of(card, rows)
    assert explainer.feature_names == ["grade", "income"]
    result = explainer.explain(rows[["income", "grade"]].astype({"grade": str}))
    assert result.decisions["points"].tolist() == card.score(rows).tolist()


def test_a_replica_is_what_optbinning_fits_on_its_resample_with_the_same_bins():
    rows, weights = X[["income", "debt ratio"]], 1.0 + X.index.to_numpy() % 3
    splits = {"income": [15000, 30000], "debt ratio": [0.3, 0.7]}
    fixed = {
        name: {"user_splits": at, "user_splits_fixed": [True, True], "monotonic_trend": None}
        for name, at in splits.items()
    }

    def fit(chosen):
        return fit_card(
            rows.iloc[chosen],
            BAD.iloc[chosen],
            LogisticRegression(C=0.05, class_weight={0: 1, 1: 2}, tol=1e-10),
            {"binning_fit_params": fixed, "special_codes": [-1, -2]},
            {
                "metric_missing": "empirical",
                "metric_special": 0.3,
                "sample_weight": weights[chosen],
            },
            **PDO,
        )

    card = fit(np.arange(len(rows)))
    before = card.estimator_.coef_.copy()
    fitted = fit_bagged(card, rows, BAD, n_bags=2, seed=5, sample_weight=weights)
    training = Training(rows.to_numpy(), None, Labels(BAD.to_numpy(), True), None, Bagging(2, 5))
    ours = fitted.replica_scorers[1].raw_scores(rows.to_numpy())
    theirs = fit(training.resample(1)).score(rows)
    assert ours - ours.mean() == approx(theirs - theirs.mean(), abs=1e-5)
    assert (card.estimator_.coef_ == before).all()


def test_replicas_survive_a_resample_without_a_rare_level():
    rows = X[["job"]].astype(object)
    rows.loc[[BAD.idxmin(), BAD.idxmax()], "job"] = "pilot"
    card = fit_card(rows, BAD, binning={"min_prebin_size": 0.001}, **PDO)
    fitted = fit_bagged(card, rows, BAD, n_bags=24)
    assert TriadExplainer(fitted, rows).explain(rows).channels["w"].between(0, 1).all()


def test_the_good_end_of_the_points_is_refused_as_adverse(card):
    with pytest.raises(InputError, match="pass adverse='low'"):
        explainer_of(card, adverse="high")


def test_a_probability_that_strays_from_the_points_fails_the_build(card):
    odd = copy.copy(card)
    odd.predict_proba = lambda rows: card.predict_proba(rows) + 1e-6
    with pytest.raises(ModelError, match="predict_proba"):
        explainer_of(odd)


def test_what_cannot_be_read_is_refused_by_name(card):
    with pytest.raises(ModelError, match="Scorecard is not fitted"):
        explainer_of(type(card)(card.binning_process, LogisticRegression()))
    with pytest.raises(ModelError, match="cannot explain a BinningProcess"):
        explainer_of(card.binning_process_)
    odd = copy.deepcopy(card)
    odd.binning_process_.binning_transform_params = {"income": {"metric": "event_rate"}}
    with pytest.raises(ModelError, match="sets a metric, as for 'income'"):
        explainer_of(odd)
    odd = copy.deepcopy(card)
    odd.binning_process_.get_binned_variable("job").cat_unknown = 0.5
    with pytest.raises(ModelError, match="'job'; check its cat_unknown"):
        explainer_of(odd)


def test_an_optbinning_without_the_private_attributes_is_refused_plainly(card):
    changed = copy.copy(card)
    del changed._metric_missing
    with pytest.raises(ModelError, match="Install the optbinning that"):
        explainer_of(changed)


def test_its_printed_table_gives_the_same_points(tmp_path):
    rows = X.assign(grade=X.index % 4 + 8.0 * BAD * (X.index % 2))
    binning = {"categorical_variables": ["job", "grade"]}
    card = fit_card(rows, BAD, binning=binning, fit=EMPIRICAL | {"show_digits": 8}, **PDO)
    for style in ("summary", "detailed"):
        card.table(style).to_csv(tmp_path / "card.csv")
        points = explainer_of(tmp_path / "card.csv", rows).explain(rows).decisions["points"]
        assert points.to_numpy() == approx(card.score(rows), abs=1e-9)


def test_a_server_needs_no_optbinning(card, explainer, tmp_path):
    explainer.save(tmp_path / "card.triad")
    without = "import sys; sys.modules['optbinning'] = sys.modules['sklearn'] = None; "
    command = [sys.executable, "-c", without + "from triad_server.cli.main import main; main()"]
    with Server(tmp_path / "card.triad", command=command) as server:
        answers = [server.stub.Explain(each).explanation for each in requests_of(X.head(20))]
    assert [each.points for each in answers] == card.score(X.head(20)).tolist()
    assert [each.probability for each in answers] == approx(card.predict_proba(X.head(20))[:, 1])
