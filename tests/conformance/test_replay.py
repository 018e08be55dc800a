"""The conformance cases, replayed through the generated Python stubs."""

import json
import math
import queue
import re
import select
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from google.protobuf.json_format import ParseDict
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from tests.support.processes import Server, wait_until
from triad_server.wire.generated.v1 import batch_pb2, changes_pb2, errors_pb2, explanation_pb2
from triad_server.wire.generated.v1 import service_pb2 as pb

ROOT = Path(__file__).parents[2]
CASES = json.loads(
    Path(__file__).with_name("cases.json").read_bytes(),
    object_hook=lambda entry: float(entry["double"]) if "double" in entry else entry,
)
APPLICANTS = {case["name"]: case for case in CASES["applicants"]}
# A search has no max_reasons to be wrong.
REFUSED = [n for n, c in APPLICANTS.items() if "error" in c and "max_reasons" not in c["request"]]
BATCH_OPTIONS = ("model", "max_reasons", "cutoff", "expected_digest", "purpose")


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("conformance")
    # Server puts "serve" after the command, where the launcher takes its folder.
    script = 'shift; exec "$0" -m tests.conformance.server "$@"'
    command = ["sh", "-c", script, sys.executable]
    return lambda *flags: Server(folder, *flags, command=command, env={"PYTHONPATH": str(ROOT)})


@pytest.fixture(scope="module")
def server(launch):
    with launch() as running:
        yield running


def request_of(case, server):
    request = pb.ExplainRequest(request_id=case["name"], **case["request"])
    if request.expected_model_digest == "$MODEL_DIGEST":
        request.expected_model_digest = loans(server).model_digest
    if request.expected_digest == "$DIGEST":
        request.expected_digest = loans(server).digest
    return request


def loans(server):
    return server.stub.GetModel(pb.GetModelRequest(model="loans")).model.ref


def column_of(name, values):
    missing = [value is None or value != value for value in values]
    if any(isinstance(value, str) for value in values):
        texts = [value if isinstance(value, str) else str(float(value or 0)) for value in values]
        return batch_pb2.Column(name=name, texts=texts, missing=missing)
    return batch_pb2.Column(name=name, numbers=[value or 0 for value in values], missing=missing)


def check_error(expected, error):
    assert error.code == expected["code"]
    assert errors_pb2.ErrorReason.Name(error.reason) == expected["reason"]
    assert expected["metadata"].items() <= dict(error.metadata).items()


@contextmanager
def failing_with(expected):
    with pytest.raises(grpc.RpcError) as raised:
        yield
    status, info = rpc_status.from_call(raised.value), ErrorInfo()
    assert status.details[0].Unpack(info)
    assert info.domain == "triad"
    error = errors_pb2.Error(code=status.code, reason=info.reason, metadata=info.metadata)
    check_error(expected, error)


def check_answer(expected, response, features=None):
    explanation = response.explanation
    features = features or explanation.features
    assert response.model.placeholder == expected["placeholder"]
    assert re.fullmatch("[0-9a-f]{32}", response.decision_id)
    declined = explanation.declined if explanation.HasField("declined") else None
    assert declined == expected["declined"]
    assert explanation_pb2.Notice.Name(explanation.notice) == expected["notice"]
    assert list(map(explanation_pb2.Caution.Name, explanation.cautions)) == expected["cautions"]
    assert explanation.unseen_missing == expected["unseen_missing"]
    assert explanation.raw_score == expected["raw_score"]
    assert explanation.totals == explanation_pb2.Channels(**expected["totals"])
    for reason, fields in zip(explanation.reasons, expected["reasons"], strict=True):
        wanted = explanation_pb2.Reason(**fields)
        for optional in ("training_rows", "helps_alone"):
            assert reason.HasField(optional) == (optional in fields)
        assert [getattr(reason, key) for key in fields] == [getattr(wanted, key) for key in fields]
    assert [feature.name for feature in features if feature.missing] == expected["missing"]
    assert [feature.name for feature in features if feature.oov] == expected["oov"]


@contextmanager
def answered_stream(server, case):
    """A stream that has had one answer and is still open."""
    messages = queue.SimpleQueue()
    messages.put(pb.ExplainStreamRequest(request=request_of(case, server)))
    replies = server.stub.ExplainStream(iter(messages.get, None))
    try:
        check_answer(case["expect"], next(replies).response)
        yield replies
    finally:
        messages.put(None)


def test_every_error_reason_has_a_case():
    cases = [*CASES["applicants"], *CASES["batches"], *CASES["scenarios"].values()]
    covered = {case["error"]["reason"] for case in cases if "error" in case}
    assert covered == set(errors_pb2.ErrorReason.keys()) - {"ERROR_REASON_UNSPECIFIED"}


@pytest.mark.parametrize("name", APPLICANTS)
def test_explain(server, name):
    case = APPLICANTS[name]
    request = request_of(case, server)
    if "error" in case:
        with failing_with(case["error"]):
            server.stub.Explain(request)
    else:
        check_answer(case["expect"], server.stub.Explain(request))


def test_stream(server):
    cases = list(APPLICANTS.values())
    messages = [pb.ExplainStreamRequest(request=request_of(case, server)) for case in cases]
    replies = server.stub.ExplainStream(iter(messages))
    for case, reply in zip(cases, replies, strict=True):
        assert reply.request_id == case["name"]
        if "error" in case:
            check_error(case["error"], reply.error)
        else:
            assert not reply.HasField("error"), case["name"]
            check_answer(case["expect"], reply.response)


@pytest.mark.parametrize("batch", CASES["batches"], ids=lambda batch: batch["name"])
def test_batch(server, batch):
    cases = [APPLICANTS[name] for name in batch["rows"]] * batch["repeat"]
    rows = [case["request"] for case in cases]
    first = request_of(cases[0], server)
    request = pb.BatchExplainRequest(
        **{field.name: value for field, value in first.ListFields() if field.name in BATCH_OPTIONS},
        columns=[column_of(n, [row["features"][n] for row in rows]) for n in rows[0]["features"]],
        expected_raw_scores=[r["expected_raw_score"] for r in rows if "expected_raw_score" in r],
        expected_declined=[r["expected_declined"] for r in rows if "expected_declined" in r],
        policy_codes=[batch_pb2.PolicyCodes(codes=row.get("policy_codes")) for row in rows],
        row_ids=[case["name"] for case in cases],
        include_features=True,
    )
    if "error" in batch:
        with failing_with(batch["error"]):
            server.stub.BatchExplain(request)
        return
    response = server.stub.BatchExplain(request)
    assert (response.ByteSize() > 4 * 2**20) == (batch["name"] == "a reply over 4 MB")
    assert len({result.decision_id for result in response.results} - {""}) == len(cases)
    for at, (case, result) in enumerate(zip(cases, response.results, strict=True)):
        if "error" in case:
            check_error(case["error"], result.error)
        else:
            features = [
                explanation_pb2.FeatureExplanation(
                    name=c.name, missing=c.missing[at], oov=c.oov[at]
                )
                for c in response.features
            ]
            row = pb.ExplainResponse(
                model=response.model, explanation=result.explanation, decision_id=result.decision_id
            )
            check_answer(case["expect"], row, features)


def search_request_of(name, server):
    """Read an ExplainRequest's bytes as a search's, since the two share their field numbers."""
    sent = request_of(APPLICANTS[name], server).SerializeToString()
    return pb.WhatWouldChangeRequest.FromString(sent)


@pytest.mark.parametrize("search", CASES["searches"], ids=lambda search: search["name"])
def test_search(server, search):
    options = {"levers": search["levers"]} | {
        key: search[key] for key in search.keys() & {"cutoff"}
    }
    request = ParseDict(options, search_request_of(search["applicant"], server))
    if "error" in search:
        with failing_with(search["error"]):
            server.stub.WhatWouldChange(request)
        return
    response = server.stub.WhatWouldChange(request)
    assert (response.request_id, response.model.name) == (search["applicant"], request.model)
    assert re.fullmatch("[0-9a-f]{32}", response.decision_id)
    offer = response.counteroffer
    for scored in offer, *offer.plans:
        assert scored.probability == pytest.approx(1 / (1 + math.exp(-scored.raw_score)))
        scored.ClearField("probability")
    for plan in offer.plans:
        assert 0 <= plan.shift <= 100 * len(plan.changes)
        plan.ClearField("shift")
    assert offer == ParseDict(search["expect"], changes_pb2.Counteroffer())


@pytest.mark.parametrize("name", REFUSED)
def test_a_search_fails_as_explain_does(server, name):
    with failing_with(APPLICANTS[name]["error"]):
        server.stub.WhatWouldChange(search_request_of(name, server))


def test_the_python_example(server):
    def run(case, *flags):
        example, model = ROOT / "clients/python/explain.py", case["request"]["model"]
        command = [sys.executable, example, server.address, model, *flags]
        features = json.dumps(case["request"]["features"])
        return subprocess.run(command, input=features, capture_output=True, text=True, check=False)

    case = APPLICANTS["rules come first, in the order sent"]
    lines = [f"{reason['code']}: {reason['text']}" for reason in case["expect"]["reasons"]]
    pin = "--expected-digest", loans(server).digest
    decision = "--policy-code", "MINOR", "--policy-code", "BANKRUPTCY", "--declined"
    ready = run(case, *pin, *decision, "--request-id", "a-1042", "--purpose", "PURPOSE_LIVE")
    assert ready.stdout.splitlines() == lines
    assert re.fullmatch("decision [0-9a-f]{32}: NOTICE_READY\n", ready.stderr)
    wait_until(lambda: any("a-1042" in str(line) for line in server.lines))
    approved = run(APPLICANTS["zero is not missing"])
    assert (approved.returncode, approved.stdout) == (0, "")
    for name, flags, cause in [
        ("omitted is not missing", (), "ERROR_REASON_FEATURE_OMITTED: "),
        ("placeholder wording", (), "NOTICE_HOLD CAUTION_PLACEHOLDER"),
        ("declined", ("--no-declined",), "ERROR_REASON_DECISION_MISMATCH: "),
        ("declined", ("--expected-digest", "0" * 64), "ERROR_REASON_DIGEST_MISMATCH: "),
        ("declined", ("--cutoff", "620"), "ERROR_REASON_INVALID_REQUEST: "),
    ]:
        refused = run(APPLICANTS[name], *flags)
        assert (refused.returncode, refused.stdout) == (1, "")
        assert cause in refused.stderr


def test_the_python_example_bypasses_the_proxy(server, monkeypatch):
    command = [sys.executable, ROOT / "clients/python/explain.py", server.address, "loans"]
    features = json.dumps(APPLICANTS["declined"]["request"]["features"])
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        result = subprocess.run(
            command, input=features, capture_output=True, text=True, check=False
        )
        connections_waiting, _, _ = select.select([proxy], [], [], 0)
    assert (result.returncode, connections_waiting) == (0, [])


def test_overloaded(launch):
    scenario = CASES["scenarios"]["overloaded"]
    with (
        launch(*scenario["flags"]) as server,
        answered_stream(server, APPLICANTS[scenario["applicant"]]),
        failing_with(scenario["error"]),
    ):
        next(server.stub.ExplainStream(iter([])))


def test_shutting_down(launch):
    scenario = CASES["scenarios"]["shutting_down"]
    with (
        launch(*scenario["flags"]) as server,
        answered_stream(server, APPLICANTS[scenario["applicant"]]) as replies,
    ):
        server.process.terminate()
        with failing_with(scenario["error"]):
            next(replies)


def test_restart(launch):
    scenario = CASES["scenarios"]["restart"]
    case = APPLICANTS[scenario["applicant"]]
    with launch(*scenario["flags"]) as first:
        request = request_of(case, first)
        check_answer(case["expect"], first.stub.Explain(request))
        first.stop()
        with pytest.raises(grpc.RpcError) as raised:
            first.stub.Explain(request)
        assert raised.value.code() == grpc.StatusCode.UNAVAILABLE
        with launch(*scenario["flags"], "--listen", first.address):
            response = first.stub.Explain(request, wait_for_ready=True, timeout=60)
            check_answer(case["expect"], response)
