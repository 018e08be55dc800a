"""Each reason rule, named for the wrong letter that it prevents."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.reasons.letters import DENSITY, MISSING, A, Input, letter, rank
from tests.support.boosters import explainer_of, train
from triad_server import TriadExplainer
from triad_server.errors import InputError
from triad_server.reasons.baselines import rows_near_cutoff
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import RuleSet
from triad_server.reasons.rules import Status

# The rules under which a bundle of format 1 was saved.
FORMAT_1 = {"rules": "format 1", "min_share": 0.02, "min_insufficient_share": 0.05}


def test_the_largest_factor_is_not_left_out_because_half_of_it_is_density():
    inputs = {"a": Input(0.31, 0.29), "b": Input(0.38), "c": Input(0.37)}
    inputs |= {"d": Input(0.36), "e": Input(0.35)}
    assert letter(inputs) == [("a", 0.6, A), ("b", 0.38, A), ("c", 0.37, A), ("d", 0.36, A)]


def test_a_feature_that_helps_on_balance_is_not_cited():
    assert letter({"a": Input(0.25, -0.45), "b": Input(0.3)}) == [("b", 0.3, A)]


def test_a_missing_value_that_training_never_saw_is_not_called_density():
    assert letter({"a": Input(0, 0.9, missing=True)}) == [("a", 0.9, MISSING)]


def test_a_bad_value_is_not_excused_by_a_thin_bin():
    inputs = {"a": Input(0.24, 0.96), "b": Input(0.5, 0.01)}
    assert letter(inputs) == [("a", 1.2, DENSITY), ("b", 0.51, A)]


def test_one_factor_is_not_cited_twice_nor_overstated():
    inputs = {"a": Input(0.2, code="X"), "b": Input(0.25, code="X"), "c": Input(-0.05, code="X")}
    lines, reasons = rank(inputs | {"d": Input(0.3)})
    assert lines == [("X", 0.4, A), ("d", 0.3, A)]
    assert reasons.features[: reasons.feature_starts[1]].tolist() == [1, 0]
    assert reasons.channels[:, 0].tolist() == [0.45, 0, 0]


def test_epistemic_residue_does_not_become_a_reason():
    inputs = {"a": Input(2.0), "b": Input(0, 0.08), "c": Input(0.07), "d": Input(0.02)}
    assert letter(inputs) == [("a", 2.0, A)]
    assert letter(inputs, **FORMAT_1) == [("a", 2.0, A), ("c", 0.07, A)]
    assert len(letter(inputs, min_share=0, min_insufficient_share=0)) == 4
    assert len(letter(inputs, min_share=0, min_insufficient_share=0, min_gap=0.075)) == 2


def test_a_letter_is_not_padded_when_nothing_is_material():
    lines, reasons = rank({"a": Input(-0.5), "b": Input(0, 0.004)})
    assert (lines, reasons.status.item()) == ([], Status.NO_MATERIAL_FACTOR)


def test_a_better_than_average_value_is_not_overlooked_beside_those_just_approved():
    inputs = {"a": Input(-0.197, -0.003, baseline=-0.58, where_observed=-0.7)}
    assert letter(inputs) == [("a", 0.38, A)]


def test_a_clean_record_is_not_cited_because_a_missing_one_would_score_better():
    inputs = {"a": Input(0.016, 0.001, baseline=-0.1, where_observed=0.06), "b": Input(0.3)}
    assert letter(inputs) == [("b", 0.3, A)]


def test_a_value_that_everyone_observed_shares_is_not_cited_through_roundoff():
    assert letter({"a": Input(0.1 + 0.2, baseline=-0.1, where_observed=0.3)}) == []


def test_an_observed_feature_is_not_blamed_for_its_missing_partner():
    inputs = {"income": Input(), "tenure": Input(missing=True)}
    assert letter(inputs, terms={("income", "tenure"): (0.8, 0.75)}) == [("tenure", 0.8, MISSING)]


def test_a_well_supported_value_is_not_called_thin_because_of_its_missing_partner():
    inputs = {"a": Input(), "b": Input(missing=True)}
    terms = {("a",): (0.3, 0.9), ("a", "b"): (2.0, 0.0)}
    assert letter(inputs, terms=terms) == [("b", 2.0, MISSING), ("a", 0.3, A)]


def test_neither_member_of_an_observed_pair_takes_all_the_blame():
    lines = letter({"a": Input(), "b": Input()}, terms={("a", "b"): (0.8, 0.75)})
    assert lines == [("a", 0.4, A), ("b", 0.4, A)]


def test_an_absent_value_is_not_worded_as_a_bad_one():
    inputs = {"a": Input(0, 0.5, missing=True, code="TOO_HIGH", missing_code="NOT_ON_FILE")}
    assert letter(inputs) == [("NOT_ON_FILE", 0.5, MISSING)]


def test_a_thin_value_is_not_worded_as_absent():
    assert letter({"a": Input(0.1, 0.4, code="HIGH", missing_code="NONE")})[0][0] == "HIGH"
    assert letter({"a": Input(0.1, 0.4, code="HIGH", density_code="RARE")})[0][0] == "RARE"
    assert letter({"a": Input(0.4, 0.4, code="HIGH", density_code="RARE")})[0][0] == "HIGH"


def test_a_minor_feature_does_not_set_its_codes_group():
    inputs = {"a": Input(0, 0.1, missing=True, code="X"), "b": Input(0.5, code="X")}
    assert letter(inputs) == [("X", 0.6, A)]


def test_equal_factors_are_not_ordered_by_roundoff():
    inputs = {"a": Input(0.1 + 0.2), "b": Input(0.3)}
    assert [code for code, *_ in letter(inputs, codes=["b", "a"])] == ["b", "a"]


def test_strengths_are_not_cited_when_a_low_score_is_the_bad_one():
    assert letter({"a": Input(0.5), "b": Input(-0.2)}, adverse="low") == [("b", 0.2, A)]


def test_a_narrow_decline_is_not_left_without_a_reason():
    inputs = {"a": Input(0.004), "b": Input(0.003)}
    assert letter(inputs, score=0.1, cutoff=0.0, baseline="cutoff") == [("a", 0.004, A)]


def test_a_score_equal_to_the_cutoff_is_not_treated_as_a_decline():
    lines, reasons = rank({"a": Input(0.004)}, score=0.0, cutoff=0.0, baseline="cutoff")
    assert (lines, reasons.status.item()) == ([], Status.NO_MATERIAL_FACTOR)


def test_many_small_factors_do_not_suppress_the_top_one():
    assert letter({f"f{at}": Input(0.1) for at in range(60)}) == [("f0", 0.1, A)]


def test_a_decline_better_than_average_falls_back_to_those_just_approved():
    inputs = {"a": Input(-0.2, cutoff_baseline=-0.5)}
    lines, reasons = rank(inputs, score=1.0, cutoff=0.0, baseline="all")
    assert (lines, reasons.against_cutoff.item()) == ([("a", 0.3, A)], True)
    assert not rank(inputs, score=-1.0, cutoff=0.0, baseline="all")[1].against_cutoff.item()


def test_a_reason_is_not_invented_for_a_decline_that_has_none():
    lines, reasons = rank({"a": Input(-0.2)}, score=1.0, cutoff=0.0, baseline="cutoff")
    assert (lines, reasons.status.item()) == ([], Status.NEEDS_REVIEW)


def test_a_suppressed_reason_does_not_use_up_a_place():
    inputs = {"a": Input(2.0), "b": Input(0, 0.09), "c": Input(0.08), "d": Input(0.07)}
    assert [code for code, *_ in letter(inputs, most=2, **FORMAT_1)] == ["a", "c"]


@pytest.mark.parametrize("shares", [{}, {"min_share": 0.02}])
def test_a_larger_factor_is_not_dropped_for_a_smaller_because_replicas_disagree_on_it(shares):
    def codes(b):
        inputs = {"a": Input(2.0), "b": b, "c": Input(0.08)}
        return [code for code, *_ in letter(inputs, **shares)]

    assert codes(Input(0, 0.09)) == codes(Input(0.09, 0))


def test_a_common_bad_value_is_not_called_insufficient_information():
    assert letter({"a": Input(0.1, 0.9, borne_out=True)}) == [("a", 1.0, A)]


def test_a_level_of_five_rows_is_not_called_derogatory_because_replicas_agree():
    assert letter({"a": Input(0.9, 0.1, thin=True, borne_out=True)}) == [("a", 1.0, DENSITY)]


FIVE = {name: Input(gap) for name, gap in zip("abcde", (0.9, 0.8, 0.7, 0.6, 0.5), strict=True)}


def test_inquiries_are_not_left_off_a_score_disclosure():
    lines = letter(FIVE | {"asked": Input(0.4), "again": Input(0.3)}, inquiries=["asked", "again"])
    assert [code for code, *_ in lines] == ["a", "b", "c", "d", "asked"]


def test_inquiries_that_hurt_are_not_left_off_for_their_share():
    inputs = FIVE | {"asked": Input(0.1)}
    assert letter(inputs, inquiries=["asked"])[4:] == [("asked", 0.1, A)]
    assert len(letter(inputs, inquiries=["asked"], rules="format 2")) == 4


def test_a_reason_that_the_model_refutes_gives_its_place_to_the_next():
    inputs = FIVE | {"b": Input(0.8, helps=False, unworded=True)}
    assert [code for code, *_ in letter(inputs)] == ["a", "c", "d", "e"]
    inputs = {"a": Input(2.0, helps=False), "b": Input(0.005)}
    assert letter(inputs, score=1.0, cutoff=0.0) == [("b", 0.005, A)]


def test_inquiries_are_not_cited_twice_nor_when_they_are_trivial():
    assert [code for code, *_ in letter(FIVE, inquiries=["b"])] == ["a", "b", "c", "d"]
    assert len(letter(FIVE | {"asked": Input(0.005)}, inquiries=["asked"])) == 4


def test_wording_for_the_other_end_is_not_mailed():
    inputs = {"a": Input(0.5), "b": Input(0.3, unworded=True)}
    for policy in {}, {"cutoff": -1.0, "baseline": "cutoff"}, {"cutoff": 1.0}:
        lines, reasons = rank(inputs, **policy)
        assert (lines, reasons.status.item()) == ([], Status.NEEDS_REVIEW)
    assert letter(inputs, most=1) == [("a", 0.5, A)]


@pytest.mark.parametrize(
    ("adverse", "n", "expected"),
    [("high", 200, range(51, 101)), ("low", 200, range(100, 150)), ("low", 2000, range(100, 200))],
)
def test_declined_applicants_are_not_in_the_cutoff_baseline(adverse, n, expected):
    rows = rows_near_cutoff(np.arange(float(n)), ReasonPolicy(adverse, cutoff=100), RuleSet())
    assert sorted(rows) == list(expected)


def test_a_cutoff_given_in_points_does_not_make_the_worst_applicants_the_baseline():
    with pytest.raises(InputError, match="not points"):
        rows_near_cutoff(np.linspace(-6, 3, 200), ReasonPolicy("high", cutoff=620), RuleSet())


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_a_clean_record_is_not_cited_because_of_an_interaction(adverse, tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"late": random.poisson(0.4, 2000), "thin": random.random(2000) < 0.15})
    # Late payments are bad, except that in a thin file they at least show some history.
    y = (2 * X["late"].clip(0, 1) * np.where(X["thin"], -2, 1)) * (1 if adverse == "high" else -1)
    booster = train(X, y, objective="regression")
    explainer_of(booster, X, y, adverse=adverse).save(tmp_path / "m.triad")
    shap = booster.predict(X, pred_contrib=True)[:, 0] * (1 if adverse == "high" else -1)
    assert (shap[X["late"] == 0] > 0.05).any()
    reasons = TriadExplainer.load(tmp_path / "m.triad").explain(X).reasons()
    assert X["late"][reasons["row"][reasons["code"] == "late"]].min() == 1


def test_a_handful_of_rows_does_not_make_a_baseline():
    with pytest.raises(InputError, match="approves 11 rows of 200"):
        rows_near_cutoff(np.arange(200.0), ReasonPolicy("high", cutoff=10), RuleSet())


eighths = st.integers(-8, 8).map(lambda n: n / 8)
inputs = st.builds(
    Input, eighths, eighths, st.booleans(), st.sampled_from("PQR"), st.sampled_from("RST")
)


@given(st.lists(inputs, min_size=1, max_size=9))
def test_ranking_agrees_with_the_rules_applied_one_code_at_a_time(values):
    sums, leads = dict.fromkeys("PQRST", 0.0), {}
    for value in sorted(values, key=lambda i: -(i.information + i.density)):
        code = value.missing_code if value.missing else value.code
        sums[code] += value.information + value.density
        leads.setdefault(code, value)
    positive = sum(gap for gap in sums.values() if gap > 0)
    expected = []
    for code, gap in sorted(sums.items(), key=lambda item: -item[1]):
        if gap > 0:
            thin = abs(leads[code].density) > abs(leads[code].information)
            kind = MISSING if leads[code].missing else DENSITY if thin else A
            if not expected or gap >= (0.02 if kind == A else 0.05) * positive:
                expected.append((code, gap, kind))
    assert (
        letter({f"f{at}": v for at, v in enumerate(values)}, codes="PQRST", **FORMAT_1)
        == expected[:4]
    )
