"""The search's plain answers, its printed values, and fields whose values are not whole."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import lightgbm
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.bundle.file import load
from triad_server.changes.answers import ChangeStatus
from triad_server.changes.searching import what_would_change
from triad_server.data.frames import encode_all
from triad_server.errors import FeatureError, InputError
from triad_server.reasons.levers import Lever, Move

X, BAD = make_portfolio(800)
LEVERS = Lever("debt ratio", Move.DOWN), Lever("income", Move.UP, or_supply=True)
FIXTURES = sorted(Path(__file__).parents[1].glob("fixtures/format-*.triad"))


def with_levers(model, levers=LEVERS, **settings):
    return replace(model, catalog=replace(model.catalog, levers=levers, **settings))


@pytest.fixture(scope="module")
def gam():
    fitted = fit_lgbm_gam(X, BAD, n_bags=2, n_rounds=40, progress=False)
    return with_levers(TriadExplainer(fitted, X, adverse="high", cutoff=-1.0)._model)


def test_each_plain_answer(gam):
    rows = encode_all(X[:50], gam.encoders)
    scores = gam.scorer.raw_scores(rows)
    rows = rows[[scores.argmax(), scores.argmin()]]

    def statuses(model, **arguments):
        answers = what_would_change(model, rows, **arguments)
        assert not any(answer.plans for answer in answers)
        return [answer.status for answer in answers]

    assert statuses(with_levers(gam, ())) == [ChangeStatus.NO_LEVERS, ChangeStatus.ALREADY_APPROVED]
    assert statuses(gam, cutoff=scores.max()) == [ChangeStatus.ALREADY_APPROVED] * 2
    no_cutoff = replace(gam, policy=replace(gam.policy, cutoff=None, baseline="all"))
    assert statuses(no_cutoff) == [ChangeStatus.NO_CUTOFF] * 2
    codes = {**gam.catalog.codes, "FRAUD": "Suspected fraud"}
    ruled = with_levers(gam, codes=codes, policy_codes=("FRAUD",))
    assert statuses(ruled, policy_codes=[["FRAUD"]] * 2) == [ChangeStatus.DECLINED_BY_POLICY] * 2


def test_a_misspelt_level_gets_neither_a_plan_nor_an_approval(gam):
    known = X[X["job"].notna()][:50]

    def statuses(job):
        answers = what_would_change(gam, encode_all(known.assign(job=job), gam.encoders))
        return {answer.status for answer in answers}

    assert statuses(known["job"].str.swapcase()) == {ChangeStatus.MISSPELT_LEVEL}
    assert statuses("never seen") >= {ChangeStatus.ALREADY_APPROVED, ChangeStatus.PROVED_LEAST}


def test_a_row_fails_alone(gam):
    rows, error = encode_all(X[:3], gam.encoders), FeatureError("late", "is not a number")
    answers = what_would_change(gam, rows, refused={0: error}, policy_codes=[[], ["UNKNOWN"], []])
    assert answers[0] is error
    assert isinstance(answers[1], InputError)
    assert answers[2:] == what_would_change(gam, rows[2:])


@pytest.mark.parametrize("derive", [None, {"burden": "`debt ratio` / income"}])
def test_an_interval_of_fractions_ends_where_the_librarys_verdict_does(derive):
    def inputs(frame):
        return frame.assign(burden=frame["debt ratio"] / frame["income"]) if derive else frame

    library = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(inputs(X), BAD)
    fitted = fit_bagged(library, X, BAD, n_bags=2, derive=derive, progress=False)
    model = with_levers(TriadExplainer(fitted, X, adverse="high", cutoff=-1.0)._model, LEVERS[:1])
    answers = what_would_change(model, encode_all(X[:40], model.encoders))
    planned = [(at, each.plans[0].changes[0]) for at, each in enumerate(answers) if each.plans]
    assert len(planned) > 5
    for at, change in planned:
        # The interquartile range is about 0.5, so a step is a millionth.
        ends = [change.high + 1e-6, change.low - 1e-6]
        values = np.array([*ends, change.value, *np.linspace(change.low, change.high, 50).round(6)])
        tried = inputs(X.iloc[[at] * len(values)].assign(**{"debt ratio": values}))
        is_allowed = (values >= X["debt ratio"].min()) & (values < X["debt ratio"][at])
        approved = is_allowed & (library.predict(tried, raw_score=True) <= -1)
        assert approved.tolist() == [False] * 2 + [True] * 51
        assert change.high - change.value < 0.03
        if change.high - change.low >= 0.01:
            assert change.value == round(change.value, 2)


@pytest.mark.parametrize("own", [90_000.0, 1e300])
def test_a_line_is_crossed_where_algebra_says_even_from_outside_the_range(own):
    loans = np.random.default_rng(0).integers(1000, 100_000, (500, 1)).astype(float)
    repaid = (np.random.default_rng(1).logistic(size=500) > loans[:, 0] / 2e4 - 2).astype(int)
    line = LogisticRegression().fit(loans, repaid)
    line.coef_[:], line.intercept_[:] = -1 / 16384, 2.0  # The score falls to -0.5 at 40,960.
    fitted = fit_bagged(line, loans, repaid, n_bags=2, progress=False)
    model = TriadExplainer(fitted, loans, adverse="low", cutoff=-0.5)._model
    model = with_levers(model, (Lever(model.schema.names[0], Move.DOWN, least=5000),))
    (answer,) = what_would_change(model, np.array([[own]]))
    ((change,),) = (plan.changes for plan in answer.plans)
    assert answer.status == ChangeStatus.PROVED_LEAST
    assert (change.value, change.low, change.high) == (40_000, 5000, 40_960)


@pytest.mark.parametrize("own", [90_000.0, 1e25, 1e300])
def test_a_huge_value_does_not_hide_a_plan_of_two_changes(own):
    amounts = np.random.default_rng(0).integers(1000, 100_000, (500, 2)).astype(float)
    bad = (np.random.default_rng(1).logistic(size=500) < amounts.sum(axis=1) / 2e4 - 5).astype(int)
    line = LogisticRegression().fit(amounts, bad)
    line.coef_[:], line.intercept_[:] = 1 / 16384, -5.0  # The score is -1 at a sum of 65,536.
    fitted = fit_bagged(line, amounts, bad, n_bags=2, progress=False)
    model = TriadExplainer(fitted, amounts, adverse="high", cutoff=-1.0)._model
    model = with_levers(model, tuple(Lever(name, Move.DOWN) for name in model.schema.names))
    (answer,) = what_would_change(model, np.array([[own, 90_000.0]]))
    assert [len(plan.changes) for plan in answer.plans] == [2]


def test_bounds_finer_than_a_step_get_their_number_or_a_refusal(gam):
    rows = encode_all(X.dropna()[:60], gam.encoders)

    def advised(least, most):
        answers = what_would_change(gam, rows, levers=[Lever("debt ratio", None, least, most)])
        return [[plan.changes[0].value for plan in each.plans] for each in answers]

    # A step is a millionth, and no training value lies between these bounds.
    has_plan = [bool(values) for values in advised(0.067531, 0.067531)]
    assert any(has_plan)
    assert advised(0.0675309, 0.0675309) == [[0.0675309] * each for each in has_plan]
    assert advised(0.06753091, 0.06753099) == [[0.06753099] * each for each in has_plan]
    with pytest.raises(InputError, match="'debt ratio' has no number to advise"):
        advised(0.1 + 0.2, 0.1 + 0.2)
    with pytest.raises(InputError, match="whole if every training value was"):
        what_would_change(with_levers(gam, (Lever("late", Move.DOWN, 0.2, 0.8),)), rows)


# This sample alone has other fields than X.
(PARSED_TEXT,) = (path for path in FIXTURES if path.stem == "format-3-parsed-text")


def test_an_amount_that_is_sent_as_text_is_a_lever():
    model = with_levers(load(PARSED_TEXT).model, (Lever("loan", Move.DOWN),))
    applicant = ["Jul-05", "31/12/2013", "$40,000.50", 0.6, 0.6]
    (answer,) = what_would_change(model, encode_all([applicant], model.encoders))
    ((change,),) = (plan.changes for plan in answer.plans)
    offered = [*applicant[:2], f"${change.value:,.2f}", *applicant[3:]]
    decisions = TriadExplainer.load(PARSED_TEXT).explain([applicant, offered]).decisions
    assert decisions["declined"].tolist() == [True, False]


@pytest.mark.parametrize("path", sorted({*FIXTURES} - {PARSED_TEXT}), ids=lambda path: path.stem)
def test_a_saved_bundle_gives_plans_or_says_how_to_upgrade(path):
    model = load(path).model
    rows = encode_all(X.dropna()[:30], model.encoders)
    plain = what_would_change(with_levers(model, ()), rows)
    assert ChangeStatus.NO_LEVERS in {each.status for each in plain}
    if path.stem.startswith("format-3"):
        assert any(each.plans for each in what_would_change(with_levers(model), rows))
    else:
        with pytest.raises(InputError, match="triad upgrade --data"):
            what_would_change(with_levers(model), rows)


def test_an_exact_model_is_searched_without_numba(gam, tmp_path):
    TriadExplainer._of_model(gam).save(tmp_path / "gam.triad")
    program = """
import sys, pathlib, numpy
from triad_server.bundle.file import load
from triad_server.changes.searching import what_would_change
model = load(pathlib.Path(sys.argv[1])).model
(answer,) = what_would_change(model, numpy.array([[numpy.nan, 0.9, 0, 1, 0]]))
print(bool(answer.plans), "numba" in sys.modules)
"""
    command = [sys.executable, "-c", program, tmp_path / "gam.triad"]
    assert subprocess.check_output(command, text=True).split() == ["True", "False"]
