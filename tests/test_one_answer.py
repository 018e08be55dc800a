"""An applicant gets one answer through every interface, or an error that names the feature."""

import gzip
import json
import random
import unicodedata

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from google.protobuf.json_format import MessageToJson
from grpc import RpcError

from tests.support.processes import Server, run_triad
from triad_server import TriadError, TriadExplainer, fit_bagged
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.generated.v1.service_pb2 import (
    BatchExplainRequest,
    ExplainRequest,
    ExplainStreamRequest,
)

JOBS = ["café", "clerk", "NA", "1000", "2.5", "true", unicodedata.normalize("NFD", "señor")]
UNSEEN = "astronaut"
# What is written, and the value that it means. A file and a caller must both understand these.
JOB_SPELLINGS = {
    **{job: job for job in JOBS},
    **dict.fromkeys(["N/A", " n/a ", "None", "NULL", "?", ".", "nan", "#N/A", "na", None]),
    unicodedata.normalize("NFD", "café"): "café",
    "señor": JOBS[-1],
    " clerk\t": "clerk",
    "\u00a0NA": "NA",
    "1e3": "1000",
    "01000.0": "1000",
    "2.50": "2.5",
    "TRUE": "true",
    "none": UNSEEN,
    "Clerk": UNSEEN,
    "-": UNSEEN,
}
DEBT_SPELLINGS = {
    **dict.fromkeys(["NA", "n/a", "None", "none", " NULL", "?", "NaN", "\\N", None], np.nan),
    **{"0.25": 0.25, " 1.5 ": 1.5, "+2": 2, "-5e-1": -0.5, ".75": 0.75, "True": 1, "3.": 3},
}
# Only a file has these notations. Elsewhere they are errors, and never another answer.
JOB_NOTATIONS = {"": None, "  ": None, "1,000": "1000"}
DEBT_NOTATIONS = {"": np.nan, "(1.5)": -1.5, "1,000.5": 1000.5}


@pytest.fixture(scope="module")
def booster_and_bundle(tmp_path_factory):
    rng = np.random.default_rng(0)
    job = pd.Categorical.from_codes(rng.integers(-1, len(JOBS), 1600), JOBS)
    debt = np.where(rng.random(1600) < 0.2, np.nan, rng.normal(1, 1.5, 1600))
    X, y = pd.DataFrame({"debt": debt, "job": job}), np.nan_to_num(debt, nan=6) + job.codes
    parameters = {"verbosity": -1, "interaction_constraints": [[0], [1]], "max_cat_to_onehot": 9}
    booster = lightgbm.train(parameters, lightgbm.Dataset(X, y), 60)
    path = tmp_path_factory.mktemp("bundle") / "jobs.triad"
    TriadExplainer(fit_bagged(booster, X, y, n_bags=2), X, adverse="high").save(path)
    return booster, path


@pytest.fixture(scope="module")
def server(booster_and_bundle):
    with Server(booster_and_bundle[1]) as running:
        yield running


@pytest.fixture(scope="module")
def applicants(booster_and_bundle):
    """Each spelling at least once, with LightGBM's score for its meaning."""
    rng = random.Random(0)
    jobs, debts = JOB_SPELLINGS | JOB_NOTATIONS, DEBT_SPELLINGS | DEBT_NOTATIONS
    pairs = [(rng.choice(list(DEBT_SPELLINGS)), job) for job in jobs]
    pairs += [(debt, rng.choice(list(JOB_SPELLINGS))) for debt in debts]
    pairs += [(rng.choice(list(debts)), rng.choice(list(jobs))) for _ in range(30)]
    meant = pd.DataFrame([(debts[debt], jobs[job]) for debt, job in pairs], columns=["debt", "job"])
    codes = [JOBS.index(job) if job in JOBS else np.nan for job in meant["job"]]
    scores = booster_and_bundle[0].predict(np.column_stack([meant["debt"], codes]))
    outcomes = [
        (pytest.approx(score, abs=1e-12), missing)
        for score, missing in zip(scores, meant.isna().to_numpy().tolist(), strict=True)
    ]
    return pairs, outcomes


def expected_of_a_caller(applicants):
    """An outcome is the score and each feature's missing flag, or the feature that is refused."""
    return [
        "debt" if debt in DEBT_NOTATIONS else "job" if job in JOB_NOTATIONS else outcome
        for (debt, job), outcome in zip(*applicants, strict=True)
    ]


def requests_for(pairs):
    return [ExplainRequest(features={"debt": debt, "job": job}) for debt, job in pairs]


def outcome_of(explanation):
    return explanation.raw_score, [feature.missing for feature in explanation.features]


FORMATS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "gzip": lambda frame, path: path.write_bytes(
        gzip.compress(frame.to_csv(index=False, sep="|").encode("utf-16"))
    ),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dictionary": lambda frame, path: frame.astype("category").to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file(kind, applicants, booster_and_bundle, tmp_path):
    pairs, outcomes = applicants
    frame = pd.DataFrame(pairs, columns=["debt", "job"]).assign(branch="north")
    FORMATS[kind](frame, path := tmp_path / f"applicants.{kind}")
    out = tmp_path / "answers.jsonl"
    done = run_triad("explain", booster_and_bundle[1], path, "--out", out)
    assert done.returncode == 0, done.stderr
    lines = map(json.loads, out.read_text().splitlines())
    found = [
        (line["rawScore"], [each.get("missing", False) for each in line["features"]])
        for line in lines
    ]
    assert found == outcomes


def outcome_of_line(line):
    answer = json.loads(line)
    if "error" in answer:
        return answer["error"]["metadata"]["feature"]
    features = answer["explanation"]["features"]
    return answer["explanation"]["rawScore"], [each.get("missing", False) for each in features]


def test_stored_requests(applicants, booster_and_bundle, tmp_path):
    stored, out = tmp_path / "requests.jsonl", tmp_path / "answers.jsonl"
    stored.write_text("\n".join(map(MessageToJson, requests_for(applicants[0]))))
    run_triad("explain", booster_and_bundle[1], stored, "--out", out)
    found = list(map(outcome_of_line, out.read_text().splitlines()))
    assert found == expected_of_a_caller(applicants)


CONTAINERS = {
    "list": lambda debt, job: [[debt, job]],
    "pandas": lambda debt, job: pd.DataFrame({"debt": [debt], "job": pd.Categorical([job])}),
    "polars": lambda debt, job: pl.DataFrame({"debt": [debt], "job": [job]}),
    "arrow": lambda debt, job: pa.table({"debt": [debt], "job": [job]}),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_python(kind, applicants, booster_and_bundle):
    explainer = TriadExplainer.load(booster_and_bundle[1])

    def outcome(pair):
        try:
            result = explainer.explain(CONTAINERS[kind](*pair))
        except TriadError as error:
            return error.metadata["feature"]
        return result.scores["raw_score"].item(), result.channels["missing"].tolist()

    assert list(map(outcome, applicants[0])) == expected_of_a_caller(applicants)


def test_explain(applicants, server):
    def outcome(request):
        try:
            return outcome_of(server.stub.Explain(request).explanation)
        except RpcError as error:
            return error.details().split("'")[1]

    assert list(map(outcome, requests_for(applicants[0]))) == expected_of_a_caller(applicants)


def test_a_stream(applicants, server):
    messages = (ExplainStreamRequest(request=each) for each in requests_for(applicants[0]))
    found = [
        reply.error.metadata["feature"]
        if reply.HasField("error")
        else outcome_of(reply.response.explanation)
        for reply in server.stub.ExplainStream(messages)
    ]
    assert found == expected_of_a_caller(applicants)


def test_a_batch(applicants, server):
    columns = [
        Column(name=name, texts=[t or "" for t in texts], missing=[t is None for t in texts])
        for name, texts in zip(("debt", "job"), zip(*applicants[0], strict=True), strict=True)
    ]
    reply = server.stub.BatchExplain(BatchExplainRequest(columns=columns, include_features=True))
    found = [
        row.error.metadata["feature"]
        if row.HasField("error")
        else (row.explanation.raw_score, [feature.missing[at] for feature in reply.features])
        for at, row in enumerate(reply.results)
    ]
    assert found == expected_of_a_caller(applicants)
