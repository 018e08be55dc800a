"""A bundle states its rules, so its letters follow the file and not the release's defaults."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from xgboost import XGBRegressor

from triad_server import TriadExplainer, fit_bagged
from triad_server.bundle import container, encode
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.decisions.corrections import causes_of_difference
from triad_server.engine.deciding import decide
from triad_server.errors import BundleError
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb

FIXTURES = Path(__file__).parents[1] / "fixtures"


def saved_with(model, **changes):
    reference = replace(model.reference, rule_set=replace(model.reference.rule_set, **changes))
    return bundle_file.from_bytes(bundle_file.bundle_of(replace(model, reference=reference)).data)


def test_a_saved_threshold_changes_the_digest_and_the_letters(exact_bundle, portfolio):
    usual = bundle_file.load(exact_bundle)
    other = saved_with(usual.model, least_gain=1e6)
    rows = encode_all(portfolio[0], usual.model.encoders)
    assert other.digest != usual.digest and other.model_digest == usual.model_digest
    assert decide(usual.model, rows).reasons.direction.any()
    assert not decide(other.model, rows).reasons.direction.any()


def test_a_saved_rule_changes_the_answer(exact_bundle):
    usual = bundle_file.load(exact_bundle).model
    other = saved_with(usual, rules=usual.reference.rule_set.rules - {Rule.FLAG_UNSEEN_BLANK}).model
    blank = np.full((1, len(usual.schema)), np.nan)
    assert decide(usual, blank).unseen_missing.any()
    assert not decide(other, blank).unseen_missing.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content.rule_set.rules.append("of_a_later_release"), "upgrade TRIAD"),
        (lambda content: content.ClearField("rule_set"), "threshold of the reason rules"),
    ],
)
def test_unknown_or_absent_rules_are_refused(exact_bundle, change, message):
    bundle = pb.Bundle.FromString(bytes(container.unwrap(exact_bundle.read_bytes())[1]))
    change(content := pb.Content.FromString(bundle.content))
    bundle.content = content.SerializeToString()
    with pytest.raises(BundleError, match=message):
        bundle_file.from_bytes(container.wrap(bundle.SerializeToString()))


@pytest.mark.parametrize("name", ["format-1-gam.triad", "format-2-gam.triad"])
def test_an_older_bundle_keeps_its_rules_when_it_is_saved_in_todays_format(name):
    named = ["flag_unseen_blank", "density_code_by_rarity", "density_needs_usual_share"]
    rules = frozenset(map(Rule, named if "format-2" in name else []))
    again = saved_with(bundle_file.load(FIXTURES / name).model).model
    assert again.reference.rule_set == RuleSet(rules, 0.005, 3, 3, 30, 100, 0.02, 50, 0.05)


def test_an_older_xgboost_bundle_no_longer_takes_a_negative_fraction_for_code_0(monkeypatch):
    codes = np.arange(300.0)[:, None] % 3
    options = {"enable_categorical": True, "feature_types": ["c"], "n_jobs": 1}
    model = XGBRegressor(n_estimators=5, max_depth=1, **options).fit(codes, y := codes[:, 0] == 0)
    fitted = fit_bagged(model, codes, 1.0 * y, n_bags=2, progress=False)
    bundle = encode.bundle_message(TriadExplainer(fitted, codes, adverse="high")._model)
    content = pb.Content.FromString(bundle.content)
    content.ClearField("rule_set")
    content.features[0].negative_fractions_unseen = False
    bundle.content = content.SerializeToString()
    monkeypatch.setattr(container, "FORMAT_VERSION", 2)
    older = bundle_file.from_bytes(container.wrap(bundle.SerializeToString())).model

    decisions = decide(older, np.array([[older.encoders[0].encode(-0.5)]]))
    assert decisions.raw_scores == pytest.approx(model.predict([[-0.5]]), abs=1e-6)
    (cause,) = causes_of_difference({"format": 1, "inputs": {older.schema.names[0]: -0.5}}, older)
    assert "negative fraction" in cause
