import json
import logging
import os
import signal
import sys
from itertools import takewhile

import grpc
import pytest
from grpc._cython import cygrpc
from opentelemetry.semconv.attributes import error_attributes
from opentelemetry.trace import StatusCode

from tests.service.harness import APPLICANT, Scrape, http_get, messages, request
from tests.support.portfolios import columns_of
from tests.support.processes import Server, wait_until
from triad_server import TriadExplainer
from triad_server.errors import ReconciliationError
from triad_server.service.call import Call
from triad_server.service.grpc.private import is_worth_logging
from triad_server.service.logs import JsonLines
from triad_server.service.tracing import Tracing
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def lines_of(server, request_id):
    return [line for line in server.logged("call") if line["request_id"] == request_id]


def attributes(span):
    return {entry.key: entry.value.string_value for entry in span.attributes}


def test_http_serves_probes_and_metrics_only(server):
    paths = ["/livez", "/readyz?verbose", "/metrics", "/", "/triad.v1.TriadService/Explain"]
    assert [http_get(server, path)[0] for path in paths] == [200, 200, 200, 404, 404]


def test_metrics_count_what_was_answered(server, exact_bundle, portfolio):
    X = portfolio[0][:200].copy()
    X.loc[:9, "late"] = 50
    result = TriadExplainer.load(exact_bundle).explain(X[1:])
    scores = [99, *result.scores["raw_score"]]
    before = Scrape(server)
    server.stub.BatchExplain(
        pb.BatchExplainRequest(model="exact", columns=columns_of(X), expected_raw_scores=scores)
    )
    server.stub.Explain.future(request({"late": "x"})).code()
    after = Scrape(server)

    def rise(name, **labels):
        return after.total(f"triad_{name}", **labels) - before.total(f"triad_{name}", **labels)

    assert rise("calls_total", method="BatchExplain", code="OK") == 1
    assert rise("calls_total", method="Explain", code="INVALID_ARGUMENT") == 1
    assert rise("call_duration_seconds_count", method="BatchExplain") == 1
    assert rise("errors_total", reason="SCORE_MISMATCH") == 1
    assert rise("errors_total", reason="FEATURE_INVALID") == 1
    assert 'triad_errors_total{reason="RECONCILIATION_FAILED"} 0' in after.text
    assert rise("applicants_total", model="exact") == 199
    assert rise("feature_missing_total", feature="income") == X["income"][1:].isna().sum() > 0
    assert rise("feature_oov_total", feature="late") == 9
    groups = result.reasons()["group"].value_counts()
    assert rise("reasons_total", group="derogatory") == groups["A"]
    assert rise("reasons_total", group="insufficient") == groups["B"]
    assert rise("knowledge_ratio_sum") == pytest.approx(result.scores["KR"].sum())
    assert rise("knowledge_ratio_bucket", le="0.5") == (result.scores["KR"] <= 0.5).sum()
    assert rise("knowledge_ratio_count") == 199


def test_no_request_can_add_a_label(server):
    def series_after(word):
        sent = [request(model=word), request({word: 1, "job": word}, request_id=word)]
        assert len(list(server.stub.ExplainStream(messages(sent)))) == 2
        server.channel.unary_unary(f"/triad.v1.TriadService/{word}").future(b"").code()
        http_get(server, f"/{word}")
        return {(sample.name, *sample.labels.items()) for sample in Scrape(server).samples}

    assert series_after("first") == series_after("second")


def test_each_call_has_a_json_line_with_its_id_and_digest(server):
    odd = 'line\n{"message": "forged"}\u2028\x1b'
    digest = server.stub.Explain(request(request_id=odd)).model.digest
    list(server.stub.ExplainStream(messages([request({"late": "x"}, request_id=odd)])))
    server.stub.Explain.future(request(model="other", request_id=odd)).code()
    wait_until(lambda: len(lines_of(server, odd)) == 3)
    assert [(n["method"], n["code"], n["level"], n["digest"]) for n in lines_of(server, odd)] == [
        ("Explain", "OK", "info", digest),
        ("ExplainStream.message", "INVALID_ARGUMENT", "warning", digest),
        ("Explain", "NOT_FOUND", "warning", ""),
    ]
    assert all(
        {"time", "level", "message"} <= json.loads(line).keys() for line in list(server.lines)
    )
    assert not server.logged("forged")


def test_a_span_joins_the_callers_trace(server, collector):
    parent = [("traceparent", f"00-{TRACE}-{PARENT}-01"), ("other-bin", b"\xff")]
    digest = server.stub.Explain(request(request_id="traced"), metadata=parent).model.digest
    list(server.stub.ExplainStream(messages([request(request_id="traced")]), metadata=parent))
    server.stub.Explain.future(request(model="other"), metadata=parent).code()

    def spans():
        return [span for span in list(collector.spans) if span.trace_id.hex() == TRACE]

    wait_until(lambda: len(spans()) == 3 and len(lines_of(server, "traced")) == 2)
    good, stream, bad = spans()
    assert {span.parent_span_id.hex() for span in spans()} == {PARENT}
    assert (good.name, stream.name) == (
        "triad.v1.TriadService/Explain",
        "triad.v1.TriadService/ExplainStream",
    )
    assert {"triad.request_id": "traced", "triad.digest": digest}.items() <= attributes(
        good
    ).items()
    for span, code in ((good, "OK"), (bad, "NOT_FOUND")):
        assert {k: v for k, v in attributes(span).items() if not k.startswith("triad.")} == {
            "rpc.system.name": "grpc",
            "rpc.method": "triad.v1.TriadService/Explain",
            "rpc.status_code": code,
        }
        assert span.status.code == span.status.STATUS_CODE_UNSET
    assert {line["trace_id"] for line in lines_of(server, "traced")} == {TRACE}
    assert server.stub.Explain(request(), metadata=[("traceparent", "junk")]).explanation.reasons


def test_spans_use_the_names_of_the_convention(collector):
    """These are the stable RPC attributes. OpenTelemetry before 1.46 has no constants for them."""
    tracing, call = Tracing(collector.url), Call("Explain")
    span = tracing.start(call, [])
    tracing.end(span, call)
    tracing.close()
    assert {name for name in span.attributes if not name.startswith("triad.")} == {
        "rpc.system.name",
        "rpc.method",
        "rpc.status_code",
    }


def test_a_fault_of_the_servers_own_marks_its_span(collector):
    tracing, call = Tracing(collector.url), Call("Explain")
    span = tracing.start(call, [])
    call.fail(ReconciliationError("the channels do not sum"))
    tracing.end(span, call)
    tracing.close()
    assert span.status.status_code is StatusCode.ERROR
    assert span.attributes[error_attributes.ERROR_TYPE] == "INTERNAL"


def test_no_value_reaches_a_log_metric_trace_or_error(server, collector):
    number, word = 8675309421.0, "Zebrafish"
    values = [number, word, f"{number}e999", [word], {word: number}, word * 40_000]
    sent = [request({name: value}) for name in ("income", "job", word) for value in values]
    sent += [request(expected_raw_score=number), request(expected_model_digest=word)]
    said = [server.stub.Explain.future(each) for each in sent]
    said = [(call.details(), call.trailing_metadata()) for call in said]
    said += [reply.error for reply in server.stub.ExplainStream(messages(sent))]
    columns = [Column(name=name, texts=[word, str(number)]) for name in APPLICANT]
    batch = pb.BatchExplainRequest(
        model="exact", columns=columns, expected_raw_scores=[number] * 2, request_id="last"
    )
    said += [row.error for row in server.stub.BatchExplain(batch).results]
    wait_until(lambda: lines_of(server, "last"))
    wait_until(lambda: any("last" in attributes(s).values() for s in list(collector.spans)))
    everything = f"{said} {server.lines} {Scrape(server).text} {collector.spans[-100:]}"
    assert "ERROR_REASON_FEATURE_INVALID" in everything
    assert word not in everything and "675309421" not in everything


def test_calls_that_expire_during_a_stall_log_no_exception(exact_bundle):
    codes = set()
    with Server(exact_bundle) as server:
        for _ in range(30):
            calls = [server.stub.Explain.future(request(), timeout=0.06) for _ in range(150)]
            server.process.send_signal(signal.SIGSTOP)
            codes.update(call.code() for call in calls)
            server.process.send_signal(signal.SIGCONT)
            wait_until(lambda: server.stub.Explain.future(request()).code() == grpc.StatusCode.OK)
    assert grpc.StatusCode.DEADLINE_EXCEEDED in codes
    assert server.logged("a library raised an exception") == []


@pytest.mark.parametrize(
    ("error", "is_logged"),
    [
        (cygrpc.ExecuteBatchError('Failed "execute_batch": ()'), False),
        (cygrpc.ExecuteBatchError("Failed grpc_call_start_batch: 8"), True),
        (ValueError('Failed "execute_batch": ()'), True),
    ],
)
def test_only_a_send_to_a_caller_who_left_goes_unlogged(error, is_logged):
    record = logging.makeLogRecord({"exc_info": (type(error), error, None)})
    assert is_worth_logging(record) == is_logged


def test_a_stalled_log_reader_loses_lines_and_blocks_nobody(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as reader, os.fdopen(writing, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        handler = JsonLines()
        failed = (ValueError, ValueError("income 5"), None)
        record = logging.makeLogRecord({"levelname": "ERROR", "msg": "income", "exc_info": failed})
        sent = 0
        while not handler.dropped:
            handler.emit(record)
            sent += 1
            assert sent < 100_000
        handler.emit(logging.makeLogRecord({"levelname": "INFO", "msg": "last"}))
        lines = list(takewhile(lambda line: '"last"' not in line, reader))
        handler.close()
    assert len(lines) < sent
    assert json.loads(lines[0])["exception"] == "ValueError" and "income" not in lines[0]
