"""docs/models.md on both real files: each kind of model, from training to real grpcurl."""

import json
import re
import shlex

import pytest
from pytest import approx

from tests.support.processes import Server
from tests.system.support.pages import blocks
from tests.system.support.sandbox import output, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

KINDS = {"xgboost", "pipeline", "forest", "logistic", "calibrated", "catboost", "scorecard"}
# The page's lines that are about its file, and what they become for the other one.
FOR_TAIWAN = {
    '"hmeq.csv")': '"taiwan.csv").drop(columns=["ID", "SEX", "MARRIAGE"])',
    '"BAD"': '"default payment next month"',
    'levels = ["REASON", "JOB"]': 'levels = ["EDUCATION"]\n'
    'X["EDUCATION"] = X["EDUCATION"].map({1: "graduate", 2: "university", 3: "school"})',
}


def follow_the_page(replacements):
    """Its variables, and by name each model's own probabilities for the first applicants."""
    (code,) = blocks("models.md", "python")
    for old, new in replacements.items():
        assert old in code
        code = code.replace(old, new)
    code = code.replace("    fitted = ", "    models[name] = model\n    fitted = ")
    exec(code, names := {"models": {}})
    first = names["X"].head(3)
    filled = first.astype(dict.fromkeys(names["levels"], object)).fillna(names["fills"])
    return first, {
        name: model.predict_proba(filled if name == "catboost" else first)[:, 1]
        for name, model in names["models"].items()
    }


@pytest.mark.parametrize("name", ["hmeq.csv", "taiwan.csv"])
def test_each_kind_goes_from_training_to_grpcurl(name, data_dir, tmp_path, monkeypatch):
    (tmp_path / name).symlink_to(data_dir.resolve() / name)
    monkeypatch.chdir(tmp_path)
    applicants, probabilities = follow_the_page(FOR_TAIWAN if name == "taiwan.csv" else {})
    assert set(probabilities) == KINDS
    (command,) = blocks("models.md", "sh")

    with Server(tmp_path) as server:
        call = shlex.split(re.sub(r"127.0.0.1:\d+", server.address, command))
        for model, expected in probabilities.items():
            for features, probability in zip(
                json.loads(applicants.to_json(orient="records")), expected, strict=True
            ):
                request = json.dumps({"model": model, "features": features})
                answer = json.loads(output(run(*call[:3], request, *call[4:])))["explanation"]
                assert answer["probability"] == approx(probability, abs=1e-6)
                assert answer.get("reasons") or not answer["declined"]
        if name == "hmeq.csv":
            answer = json.loads(output(run(*call)))["explanation"]
            assert answer["reasons"][0]["code"] == "DEBTINC_MISSING"
            assert [each["name"] for each in answer["features"]] == list(applicants)
