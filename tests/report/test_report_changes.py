"""The report's share of declines with no plan, and the waterfall's curve of a lever."""

import pytest
from pytest import approx

from tests.support.levers import applicants, explainer_with
from tests.support.reports import measure
from triad_server.changes.answers import ChangeStatus, Counteroffer
from triad_server.changes.combinations import WORK_LIMIT
from triad_server.report import plan_shares

PLAN, IF_SUPPLIED, NO_PLAN = {"loan": 900}, {"income": None}, {"late": 1}
GROUPS = {
    "a": [{}] * 50 + [PLAN] * 30 + [NO_PLAN] * 10,
    "b": [{}] * 10 + [IF_SUPPLIED] * 10 + [NO_PLAN] * 30,
}
X = applicants(*(row | {"group": name} for name, rows in GROUPS.items() for row in rows))


def shares(figures):
    names = "plan", "plan_if_supplied", "no_plan", "limit_reached"
    return [figures["searched"], *(figures[name]["value"] for name in names)]


def test_the_shares_are_weighted_and_by_group():
    report = explainer_with().report(X.assign(w=1 + 2 * X["late"]), group="group", weight="w")
    assert shares(report.figures["plans"]) == approx([80, 30 / 160, 10 / 160, 120 / 160, 0])
    a, b = (shares(group["plans"]) for group in report.figures["groups"]["groups"])
    assert (a, b) == (approx([40, 0.5, 0, 0.5, 0]), approx([40, 0, 0.1, 0.9, 0]))
    section = report.html.partition('<section id="changes">')[2].partition("</section>")[0]
    assert "group: b" in section and "90.0%" in section and "loan</span> (down)" in section


def test_a_group_with_few_declines_cannot_be_worked_out_from_the_total():
    evidence, _ = measure(explainer_with(), X[:-11], group="group")
    assert evidence.plan_shares.searched == 69
    assert [group.plans for group in evidence.groups.groups] == [None, None]


def test_the_cost_is_bounded_and_the_limit_is_not_called_no_plan(monkeypatch):
    monkeypatch.setattr(plan_shares, "SEARCHED_DECLINES", 60)
    assert measure(explainer_with(), X)[0].plan_shares.searched == 60
    at_the_limit = [Counteroffer(ChangeStatus.LIMIT_REACHED, 1.0, work=2 * WORK_LIMIT)]
    monkeypatch.setattr(plan_shares, "what_would_change", lambda *_, **__: at_the_limit)
    found = measure(explainer_with(), X)[0].plan_shares
    assert (found.searched, found.limit_reached.value, found.no_plan.value) == (32, 1, 0)


def test_without_levers_nothing_is_measured():
    assert measure(explainer_with(()), X)[0].plan_shares is None


@pytest.mark.parametrize(
    ("row", "lever", "own", "span", "scores"),
    [
        (PLAN, "loan", ([900], [1]), (100, 500), {-1, 1}),
        (IF_SUPPLIED, "income", ([0, 1], [1, 1]), (31, 80), {-1, 1}),
        ({"term": "=long"}, "term", ([0], [1]), (0.7, 1.3), {-1, 1}),
        (NO_PLAN, "loan", ([400], [8]), None, {8, 10}),
    ],
)
def test_the_curve_has_the_cutoff_the_applicant_and_the_plan(row, lever, own, span, scores):
    chart = explainer_with().explain(applicants(row)).waterfall(lever=lever).axes[1]
    curve, cutoff, applicant = chart.lines
    assert set(curve.get_ydata().round(4)) == scores and list(cutoff.get_ydata()) == [0, 0]
    assert (list(applicant.get_xdata()), list(applicant.get_ydata())) == (own[0], approx(own[1]))
    boxes = [each.get_path().get_extents(each.get_patch_transform()) for each in chart.patches]
    assert [tuple(box.intervalx) for box in boxes] == ([approx(span)] if span else [])


def test_the_curve_follows_the_callers_cutoff_and_policy_rules():
    def words(**options):
        figure = explainer_with().explain(applicants(PLAN), **options).waterfall(lever="loan")
        return [text.get_text() for text in figure.texts]

    assert "The applicant is approved as they are." in words(cutoff=1.5)
    assert "A policy rule declines the applicant, whatever the score." in words(
        policy_codes=[["FRAUD"]]
    )
