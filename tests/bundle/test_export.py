"""An export holds all that a scorer needs, and docs/scoring.md tells the truth about it."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from textwrap import indent

import pytest

from triad_server.bundle import file as bundle_file
from triad_server.bundle.export import LEVEL_RULE, export

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "scoring.md").read_text()


def example(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)[1]


def exported(bundle, folder):
    export(bundle, folder)
    return [json.loads((folder / f"{n}.json").read_bytes()) for n in ("encoding", "test_vectors")]


@pytest.mark.parametrize("bundle", ["exact_bundle", "approximate_bundle"])
def test_lightgbm_replays_the_test_vectors(bundle, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, vectors = exported(bundle_file.load(request.getfixturevalue(bundle)), tmp_path / "scorer")
    jobs = {applicant["features"]["job"] for applicant in vectors["applicants"]}
    assert {None, "office", "None", "sales", "self"} < jobs
    exec(example("python"), {})


def test_the_pages_formulas_give_the_vectors_points_and_decisions(exact_bundle, tmp_path):
    encoding, vectors = exported(bundle_file.load(exact_bundle), tmp_path)
    assert encoding["points"] == {"base_score": 600, "base_odds": 50, "points_to_double": 20}
    for applicant in vectors["applicants"]:
        z = encoding["link"]["scale"] * applicant["raw_score"]
        assert applicant["probability"] == pytest.approx(1 / (1 + math.exp(-z)))
        assert applicant["points"] == pytest.approx(600 - 20 * (z + math.log(50)) / math.log(2))
        assert applicant["declined"] is (applicant["raw_score"] > encoding["cutoff"])


def test_a_model_without_a_file_of_its_own(exact_bundle, tmp_path):
    bundle = bundle_file.load(exact_bundle)
    encoding, vectors = exported(
        replace(bundle, model=replace(bundle.model, native=None)), tmp_path
    )
    assert encoding["model_file"] is None and vectors["applicants"]
    assert not (tmp_path / "model.txt").exists()


def test_the_page_has_the_exported_rule_and_the_examples_that_the_clients_run():
    assert all(step in " ".join(PAGE.split()) for step in LEVEL_RULE)
    assert example("go") in (ROOT / "clients/go/scoring_test.go").read_text()
    java = ROOT / "clients/java/src/test/java/example/ScoringTest.java"
    assert indent(example("java"), "  ") in java.read_text()
