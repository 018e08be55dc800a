"""What `triad explain` says of a file as a whole."""

import re

import pandas as pd
import pytest

from triad_server import TriadExplainer


@pytest.fixture
def notes_on(triad, exact_bundle, tmp_path):
    def run(X, bundle=exact_bundle):
        X.to_csv(tmp_path / "in.csv", index=False)
        result = triad("explain", bundle, tmp_path / "in.csv", "--out", tmp_path / "out.csv")
        return re.findall(r"^note: (.*)$", result.stderr, re.MULTILINE)

    return run


def test_the_training_file_has_its_own_decline_rate_and_no_drift(notes_on, exact_bundle, portfolio):
    result = TriadExplainer.load(exact_bundle).explain(portfolio[0])
    declined, reasons = result.decisions["declined"], result.reasons()
    n, codes = declined.sum(), reasons["code"][declined[reasons["row"]].to_numpy()].value_counts()
    declines, notices, by_code, score, features, *_ = notes_on(portfolio[0])
    # The bundle's wording is a placeholder, so every decline is held.
    assert notices == f"notices: 0 ready, {1500 - n:,} not due, {n} hold"
    rate, usual = f"{n / 1500:.1%}", "the training rows in the bundle"
    assert declines == f"declined {n} of 1,500 rows ({rate}), against {rate} of {usual}"
    listed = by_code.removeprefix("reasons of the declines by code: ").split(", ")
    assert set(listed) == {f"{code} {count:,}" for code, count in codes.items()}
    assert listed[0].startswith(codes.index[0])
    assert score == f"the score's PSI against {usual} is 0.00"
    assert features == "no feature has a PSI over 0.25"


def test_drifted_features_are_named_worst_first_and_no_value_is(notes_on, portfolio):
    X = portfolio[0].assign(job="SECRET", **{"debt ratio": portfolio[0]["debt ratio"] / 100})
    notes = notes_on(X)
    assert notes[3].endswith("so it has drifted")
    assert re.findall(r"'(.*?)' \d", notes[4]) == ["job", "debt ratio"]
    assert "SECRET" not in str(notes)


def test_rows_that_failed_do_not_make_a_file_long_enough_for_psi(notes_on, portfolio):
    notes = notes_on(pd.concat([portfolio[0][:499], portfolio[0][:9].assign(late="many")]))
    assert "of 499 rows" in notes[0]
    assert "PSI" not in str(notes)


def test_without_a_cutoff_there_is_no_decline_rate(notes_on, approximate_bundle, portfolio):
    notices, by_code, *rest = notes_on(portfolio[0][:20], approximate_bundle)
    assert notices == "notices: 0 ready, 0 not due, 20 hold"
    assert by_code.startswith("reasons by code: ")
    assert "20 rows on hold, with no_decision: there is no cutoff" in rest
