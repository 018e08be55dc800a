"""`--derive`, and what the other commands and the sidecar make of a derived feature."""

import json
import math

import grpc
import lightgbm
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.http_api import address_of, post
from tests.support.loans import BAD, LTV, RATIO, X, ratio_booster, scores_of, trained
from tests.support.portfolios import applicants_of, columns_of, requests_of
from tests.support.processes import Server
from triad_server import TriadExplainer
from triad_server.wire.generated.v1.service_pb2 import (
    BatchExplainRequest,
    ExplainStreamRequest,
    GetModelRequest,
)

OPTIONS = f"--target bad --adverse 1 --bags 2 --derive 'LTV = {LTV['LTV']}' --out ltv.triad"


@pytest.fixture
def booster(triad):
    """Pack the booster from a file that lacks its ratio."""
    (booster := ratio_booster()).save_model("model.txt")
    X.assign(bad=BAD).to_csv("loans.csv", index=False)
    assert triad(f"pack model.txt --data loans.csv {OPTIONS}").status == 0
    return booster


def test_a_mistaken_option_is_refused(triad):
    X.assign(bad=BAD).to_csv("loans.csv", index=False)
    for option, phrase in [
        ("'loan >= 5'", "takes NAME=EXPRESSION"),
        ("LTV=loan", "gives 'LTV' twice"),
        ("leak=bad*2", "there is no field 'bad'"),
        ("'twice=2 * house value'", "as `house value`"),
    ]:
        triad(f"fit loans.csv {OPTIONS} --derive {option}").refused(phrase)


def test_fit_reads_a_dropped_column_for_its_expression(triad):
    X.assign(bad=BAD).to_csv("loans.csv", index=False)
    triad(f"fit loans.csv {OPTIONS} --drop 'House Value' --applicants loans.csv")
    explainer = TriadExplainer.load("ltv.triad")
    channels = explainer.explain(X).channels.groupby("feature")[["I", "D", "M"]].std().sum(axis=1)
    assert channels["house value"] == 0 < channels["LTV"]
    assert "loan / `house value`" in triad("inspect ltv.triad").out


def test_an_imputed_ratio_is_scored_as_its_fill_and_upgrades_from_the_fields(triad):
    filled = pd.DataFrame({"LTV": RATIO.fillna(0.5), "loan": X["loan"]})
    (booster := trained(filled, num_leaves=2)).save_model("model.txt")
    X.assign(bad=BAD, LTV=filled["LTV"]).to_csv("loans.csv", index=False)
    X.assign(bad=BAD).to_csv("fields.csv", index=False)
    assert triad(f"pack model.txt --data loans.csv {OPTIONS} --impute LTV=0.5").status == 0
    assert triad("upgrade ltv.triad --data fields.csv --target bad --out new.triad").status == 0
    assert triad("explain new.triad fields.csv --out scores.csv").status == 0
    expected = booster.predict(filled, raw_score=True)
    assert pd.read_csv("scores.csv")["raw_score"].tolist() == approx(expected)


def test_an_empty_fill_says_that_a_division_by_zero_was_missing_in_training(triad):
    ratio_booster().save_model("model.txt")
    values = X["house value"].mask(X.index == 1, 0)
    X.assign(bad=BAD, **{"house value": values}).to_csv("loans.csv", index=False)
    pack = f"pack model.txt --data loans.csv {OPTIONS}"
    triad(pack).refused("say so: --impute 'LTV='")
    assert triad(f"{pack} --impute LTV=").status == 0


def evaluated(tree, features):
    """Follow the exported rule, as a scorer in another language would."""
    if isinstance(tree, str):
        return math.nan if features[tree] is None else features[tree]
    operation, top, bottom = tree[0], *(evaluated(each, features) for each in tree[1:])
    assert operation == "/"
    return top / bottom if bottom else math.nan


def test_a_scorer_can_reproduce_the_test_vectors_from_the_export_alone(triad, booster, tmp_path):
    assert "let the sidecar score" in triad("export ltv.triad --out .").err
    encoding = json.loads((tmp_path / "encoding.json").read_text())
    vectors = json.loads((tmp_path / "test_vectors.json").read_text())["applicants"]
    trees = {name: each["tree"] for name, each in encoding["derived"].items()}
    rows = [
        [evaluated(trees.get(name, name), each["features"]) for name in encoding["model_inputs"]]
        for each in vectors
    ]
    scores = lightgbm.Booster(model_file=tmp_path / "model.txt").predict(rows, raw_score=True)
    assert scores == approx([each["raw_score"] for each in vectors], abs=1e-12)
    assert len(set(scores)) > 10


def test_the_sidecar_takes_fields_and_its_record_replays(triad, booster, tmp_path):
    applicants = pd.DataFrame({"house value": [100, 0, np.nan], "loan": [80.0, 80, 80]})
    expected = approx(scores_of(booster, applicants))
    with Server("ltv.triad", "--record", "record", "--http-api", "127.0.0.1:0") as server:
        stub, requests = server.stub, requests_of(applicants)
        assert [stub.Explain(each).explanation.raw_score for each in requests] == expected
        batch = stub.BatchExplain(BatchExplainRequest(columns=columns_of(applicants)))
        assert [each.explanation.raw_score for each in batch.results] == expected
        stream = stub.ExplainStream(ExplainStreamRequest(request=each) for each in requests)
        assert [each.response.explanation.raw_score for each in stream] == expected
        replies = (
            post(address_of(server), "Explain", {"features": each})
            for each in applicants_of(applicants)
        )
        assert [each.json()["explanation"]["rawScore"] for each in replies] == expected
        with pytest.raises(grpc.RpcError, match="house value"):
            stub.Explain(requests_of(pd.DataFrame({"loan": [1.0], "LTV": [0.5]}))[0])
        features = stub.GetModel(GetModelRequest()).model.features
    assert [each.expression for each in features] == ["", "", LTV["LTV"]]
    assert triad("replay record").status == 0
