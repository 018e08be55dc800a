"""The frame of counteroffers, on a model whose plans are known by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.levers import applicants, explainer_with, score_by_hand
from triad_server import TriadError
from triad_server.changes.answers import Change, Interval, Plan
from triad_server.changes.sentences import plan_sentence

X = applicants({}, {"loan": 900}, {"income": None}, {"loan": 600, "term": "=long"}, {"late": 1})


def test_a_line_for_each_change_and_one_for_each_row_without_a_plan():
    frame = explainer_with().what_would_change(X.set_axis(list("abcde")))
    shown = frame[["row", "plan", "field", "current", "status"]].astype(object)
    assert shown.where(shown.notna(), None).to_numpy().tolist() == [
        [0, None, None, None, "already_approved"],
        [1, 1, "loan", 900, "proved_least"],
        [2, 1, "income", None, "proved_least"],
        [3, 1, "loan", 600, "proved_least"],
        [3, 1, "term", "=long", "proved_least"],
        [4, None, None, None, "none_within_three"],
    ]
    assert frame.loc[1, ["value", "low", "high"]].tolist() == [500, 100, 500]
    assert frame.loc[2, "approved_share"] == approx(3 / 4)
    assert frame.loc[2, "intervals"] == [(31, 80)]
    assert frame.loc[4, ["value", "levels"]].tolist() == ["short", ["short"]]
    assert frame["text"][3] == "Would be approved with loan at 500 and term at 'short'."
    assert frame["raw_score"].tolist() == approx(score_by_hand(X)[frame["row"]].tolist())
    assert frame["plan_raw_score"].tolist() == approx([np.nan, *[-1] * 4, np.nan], nan_ok=True)


def test_the_frame_is_an_ordinary_one_whose_types_do_not_depend_on_the_rows():
    frame = explainer_with().what_would_change(X)
    for rows in (X.head(0), X.head(1)):
        assert explainer_with().what_would_change(rows).dtypes.equals(frame.dtypes)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(dict(frame.items())))
    frame.loc[1, "low"], frame["new"], frame.columns.name = 7, 1, "renamed"
    again = explainer_with().what_would_change(X)
    assert (again.loc[1, "low"], again.columns.name, "new" in again) == (100, None, False)


def test_levers_cutoff_and_policy_codes_are_the_callers():
    def first(row, *levers, **options):
        return explainer_with().what_would_change(X[row : row + 1], *levers, **options).iloc[0]

    assert first(1, {"loan": {"least": 300, "most": 400}})[["low", "high"]].tolist() == [300, 400]
    assert first(1, ["term"])["status"] == "none_within_three"
    assert first(1, cutoff=1.5)["status"] == "already_approved"
    assert first(1, policy_codes=[["FRAUD"]])["status"] == "declined_by_policy"
    for levers, words in (["late"], "not a lever"), ({"loan": "up"}, "wider"), ([], "at least one"):
        with pytest.raises(TriadError, match=words):
            first(1, levers)
    with pytest.raises(TriadError, match=r"policy code.*the first being row 0"):
        first(1, policy_codes=[["OTHER"]])


def supplied(field, share, *intervals):
    return Change(field, 1.0, approved_share=share, intervals=tuple(map(Interval._make, intervals)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([Change("a", 9000.0, 1100.0, 19401.0)], "a at 9,000, or anywhere from 1,100 to 19,401"),
        ([Change("a", 0.0, -3.59871, 0.15639)], "a at 0, or anywhere from -3.598 to 0.1563"),
        (
            [Change("a", 1.00002, 1.00001, 1.00003)],
            "a at 1.00002, or anywhere from 1.00001 to 1.00003",
        ),
        ([Change("a", 2.0, 2.0, 2.0)], "a at 2"),
        ([Change("a", 0.1, 0.07, 0.29)], "a at 0.1, or anywhere from 0.07 to 0.29"),
        (
            [Change("a", 0.0, 0.0, 9.99999999999999e-05)],
            "a at 0, or anywhere from 0 to 9.999e-05",
        ),
        ([Change("a", "x", levels=("w", "x", "y"))], "a at 'x', or at 'w' or 'y'"),
        (
            [supplied("a", 0.999, (0, 2), (5, 5)), Change("b", 3.0, 1.0, 3.0)],
            "b at 3 and a supplied, if it is from 0 to 2 or 5, as 99% of training values are",
        ),
        (
            [supplied("a", 0.5, (0, 2)), supplied("b", 0.001, *((n, n) for n in range(1, 10, 2)))],
            "a supplied, if it is 1, and b supplied, if it is 1 or 3 or 5 or in 2 other intervals, "
            "as under 1% of training values are",
        ),
    ],
)
def test_a_sentence_names_only_values_that_are_approved_together(changes, words):
    assert plan_sentence(Plan(tuple(changes), 0, 0)) == f"Would be approved with {words}."
