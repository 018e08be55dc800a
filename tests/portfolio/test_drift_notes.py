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
    n, codes = result.decisions["declined"].sum(), result.reasons()["code"].value_counts()
    declines, by_code, score, features, *_ = notes_on(portfolio[0])
    assert (
        declines
        == f"declined {n} of 1,500 rows ({n / 1500:.1%}), against {n / 1500:.1%} in training"
    )
    listed = by_code.removeprefix("reasons by code: ").split(", ")
    assert set(listed) == {f"{code} {count:,}" for code, count in codes.items()}
    assert listed[0].startswith(codes.index[0])
    assert score == "the score's PSI against training is 0.00"
    assert features == "no feature has a PSI over 0.25"


def test_drifted_features_are_named_worst_first_and_no_value_is(notes_on, portfolio):
    X = portfolio[0].assign(job="SECRET", **{"debt ratio": portfolio[0]["debt ratio"] / 100})
    notes = notes_on(X)
    assert notes[2].endswith("so it has drifted")
    assert re.findall(r"'(.*?)' \d", notes[3]) == ["job", "debt ratio"]
    assert "SECRET" not in str(notes)


def test_rows_that_failed_do_not_make_a_file_long_enough_for_psi(notes_on, portfolio):
    notes = notes_on(pd.concat([portfolio[0][:499], portfolio[0][:9].assign(late="many")]))
    assert "of 499 rows" in notes[0]
    assert "PSI" not in str(notes)


def test_without_a_cutoff_there_is_no_decline_rate(notes_on, approximate_bundle, portfolio):
    assert notes_on(portfolio[0][:20], approximate_bundle)[0].startswith("reasons by code: ")
