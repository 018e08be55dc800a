"""A bundle that a release saved opens, whole, in every later one. Never rewrite these files."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from tests.support.boosters import assert_scores
from triad_server import TriadExplainer
from triad_server.bundle import file as bundle_file
from triad_server.bundle.container import FORMAT_VERSION
from triad_server.bundle.export import export

FIXTURES = Path(__file__).parents[1] / "fixtures"
# The scores are the training library's. The rest is what the release that saved them answered.
ANSWERS = {
    name: then | {"applicants": answers["applicants"]}
    for answers in (json.loads(path.read_text()) for path in sorted(FIXTURES.glob("answers*.json")))
    for name, then in answers["bundles"].items()
}


def test_every_format_version_has_a_sample():
    assert {int(name.split("-")[1]) for name in ANSWERS} == set(range(1, FORMAT_VERSION + 1))
    assert set(ANSWERS) == {path.name for path in FIXTURES.glob("*.triad")}


@pytest.mark.parametrize("name", ANSWERS)
def test_it_gives_the_answers_that_it_gave_when_saved(name, tmp_path):
    then, explainer = ANSWERS[name], TriadExplainer.load(FIXTURES / name)
    applicants, tolerance = pd.DataFrame(then["applicants"]), then.get("tolerance", 1e-9)
    result = assert_scores(explainer, applicants, then["library_scores"], tolerance)
    assert (explainer.digest, explainer.model_digest) == (then["digest"], then["model_digest"])
    assert result.scores["KR"].tolist() == approx(then["knowledge_ratios"], abs=1e-12)
    assert result.decisions["points"].tolist() == approx(then["points"], abs=1e-9)
    assert [f"{r.row} {r.group} {r.text}" for r in result.reasons().itertuples()] == then["reasons"]
    if "directions" in then:
        reasons = result.reasons()
        assert [d if isinstance(d, str) else None for d in reasons["direction"]] == then[
            "directions"
        ]
        assert reasons["training_rows"].tolist() == then["training_rows"]
    # A bundle from before `notice` gains one, and still sends each letter that it sent.
    decisions = result.decisions
    sent = decisions["reason_status"].eq("found").map({True: "ready", False: "hold"})
    expected = then.get("notices", sent.where(decisions["declined"], "not_due").tolist())
    assert decisions["notice"].tolist() == expected and "ready" in expected
    if "policy_codes" in then:
        assert reasons["gap"].tolist() == approx(then["gaps"], abs=1e-12)
        assert reasons["helps_alone"].tolist() == then["helps_alone"]
        ruled = explainer.explain(applicants, policy_codes=then["policy_codes"]).reasons()
        assert [f"{r.row} {r.code}" for r in ruled.itertuples()] == then["codes_with_policy"]
    assert all(path.stat().st_size for path in export(bundle_file.load(FIXTURES / name), tmp_path))
