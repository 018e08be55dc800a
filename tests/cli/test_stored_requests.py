"""`triad explain` answers stored requests as the server does."""

import json
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict, MessageToJson

from tests.support.portfolios import requests_of
from tests.support.processes import Server
from triad_server import TriadExplainer
from triad_server.wire.generated.v1.service_pb2 import ExplainStreamRequest


def answers():
    return list(map(json.loads, Path("o.jsonl").read_text().splitlines()))


def test_every_option_is_answered_as_by_the_server(triad, exact_bundle, portfolio):
    options = [
        {},
        {"max_reasons": 1, "model": "exact"},
        {"cutoff": -2.0, "expected_model_digest": TriadExplainer.load(exact_bundle).model_digest},
        {"expected_raw_score": 99.0},
        {"expected_model_digest": "0" * 64},
        {"model": "another"},
        {"max_reasons": -1},
    ]
    requests = [
        request
        for at, fields in enumerate(options)
        for request in requests_of(portfolio[0][at : at + 2], request_id=f"é{at}", **fields)
    ]
    del requests[0].features.fields["late"]
    Path("r.jsonl").write_text("".join(MessageToJson(r, indent=None) + "\n" for r in requests))
    done = triad(f"explain {exact_bundle} r.jsonl --out o.jsonl")
    assert done.status == 1 and "9 of 14 requests" in done.err and "first request 1: " in done.err
    with Server(exact_bundle) as server:
        replies = server.stub.ExplainStream(ExplainStreamRequest(request=r) for r in requests)
        expected = [
            MessageToDict(reply.response)
            if reply.HasField("response")
            else {"requestId": request.request_id, "error": MessageToDict(reply.error)}
            for request, reply in zip(requests, replies, strict=True)
        ]
    # Only a server makes decision ids, as no record has the command's answers.
    assert sum(bool(line.pop("decisionId", None)) for line in expected) == 5
    model = expected[1]["model"]
    expected = [{"model": model} | line for line in expected]
    assert f"digest {model['digest']}\n  model_digest {model['modelDigest']}" in done.out
    assert answers() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requests_over_several_lines(triad, exact_bundle, gam, portfolio, encoding):
    X = portfolio[0][:2]
    texts = (MessageToJson(r, preserving_proto_field_name=True) for r in requests_of(X))
    Path("r.json").write_text("\n".join(texts), encoding, newline="\r\n")
    assert triad(f"explain {exact_bundle} r.json --max-reasons 1 --out o.jsonl").status == 0
    explanations = [answer["explanation"] for answer in answers()]
    scores = [each["rawScore"] for each in explanations]
    assert scores == pytest.approx(gam.booster.predict(X, raw_score=True))
    assert max(len(each.get("reasons", ())) for each in explanations) == 1


def test_what_is_no_request_fails_without_its_values(triad, exact_bundle):
    wrong = ['{"expectedRawScore": "Zebra"}', '{"Zebra": 1}', '["Zebra"]', '"Zebra"', "{} null"]
    wrong += ['{"cutoff": true}', '{"expectedDigest": "Zebra", "expected_digest": null}']
    Path("r.json").write_text("\n".join(wrong))
    done = triad(f"explain {exact_bundle} r.json --out o.jsonl")
    assert (
        done.status == 1 and "8 of 8" in done.err and "expected_raw_score has a value" in done.err
    )
    assert "cutoff has a value of the wrong type" in answers()[-2]["error"]["message"]
    assert "'expectedDigest' stands twice" in answers()[-1]["error"]["message"]
    assert "Zebra" not in done.err + Path("o.jsonl").read_text()
    for text, cause in (('{}\n{"features": ', "not JSON at line 2"), (" ", "holds no request")):
        Path("r.json").write_text(text)
        triad(f"explain {exact_bundle} r.json --out new.jsonl").refused(cause)
    assert not Path("new.jsonl").exists()
