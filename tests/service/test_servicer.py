"""The RPCs with no socket: through grpcio-testing, and with no transport at all."""

import asyncio
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import grpc
import grpc_testing
import pytest
from prometheus_client import CollectorRegistry

from tests.service.harness import failure, kind, messages, request, without_id
from tests.support.portfolios import columns_of, requests_of
from triad_server.bundle import file as bundle_file
from triad_server.method.exact import ExactAttribution
from triad_server.service.engine import AcceptedRequest, explain_applicants
from triad_server.service.grpc.handlers import GrpcHandlers
from triad_server.service.metrics import model_samples
from triad_server.service.parsing import SERVICE
from triad_server.service.registry import Registry
from triad_server.service.rpcs import Caller, Rpcs
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits, Settings
from triad_server.service.telemetry import Telemetry
from triad_server.wire.generated.v1 import explanation_pb2
from triad_server.wire.generated.v1 import service_pb2 as pb


class AsyncContext:
    """What the handlers need of grpc.aio's context, on top of grpcio-testing's."""

    def __init__(self, context, message=None):
        self._context, self._message, self.written = context, message, []
        self.peer = lambda: "test"
        self.time_remaining = context.time_remaining
        self.invocation_metadata = context.invocation_metadata
        self.done = self.cancelled = lambda: not context.is_active()

    async def send_initial_metadata(self, metadata):
        self._context.send_initial_metadata(metadata)

    async def read(self):
        return self._message.SerializeToString()

    async def write(self, message):
        self.written.append(pb.ExplainStreamResponse.FromString(message))

    async def abort_with_status(self, status):
        self._context.set_trailing_metadata(status.trailing_metadata)
        self._context.set_code(status.code)
        self._context.set_details(status.details)
        raise grpc.aio.AbortError


class Synchronous:
    """grpcio-testing drives synchronous handlers, so each call gets an event loop."""

    def __init__(self, rpcs):
        GrpcHandlers(rpcs, self)

    def add_registered_method_handlers(self, service, handlers):
        self._handlers = handlers

    def __getattr__(self, name):
        def handle(message, context):
            with suppress(grpc.aio.AbortError):
                reply = self._handlers[name].stream_unary(None, AsyncContext(context, message))
                return getattr(pb, f"{name}Response").FromString(asyncio.run(reply))

        return handle

    def ExplainStream(self, incoming, context):
        async def read():
            for message in incoming:
                yield message.SerializeToString()

        context = AsyncContext(context)
        asyncio.run(self._handlers["ExplainStream"].stream_stream(read(), context))
        return iter(context.written)


class Service:
    def __init__(self, bundle):
        self.served, self.metrics = ServedModel("exact", bundle), CollectorRegistry()
        self.registry = Registry()
        self.registry.put(self.served)
        self.rpcs = Rpcs(Settings((), threads=1), self.registry, Telemetry(self.metrics), None)
        self._server = grpc_testing.server_from_dictionary(
            {SERVICE: Synchronous(self.rpcs)}, grpc_testing.strict_real_time()
        )

    def call(self, method, message):
        rpc = self._server.invoke_unary_unary(SERVICE.methods_by_name[method], (), message, None)
        response, trailers, code, details = rpc.termination()
        if code == grpc.StatusCode.OK:
            return response
        return failure(
            SimpleNamespace(
                code=lambda: code, details=lambda: details, trailing_metadata=lambda: trailers
            )
        )

    def stream(self, requests):
        rpc = self._server.invoke_stream_stream(SERVICE.methods_by_name["ExplainStream"], (), None)
        for message in messages(requests):
            rpc.send_request(message)
        rpc.requests_closed()
        assert rpc.termination()[1] == grpc.StatusCode.OK
        return [rpc.take_response() for _ in requests]


@pytest.fixture(scope="module")
def bundle(exact_bundle):
    return bundle_file.load(exact_bundle)


@pytest.fixture
def service(bundle):
    return Service(bundle)


def test_explain_needs_no_model_name_when_one_is_loaded(service, bundle):
    response = service.call("Explain", request(model="", request_id="r1"))
    assert (response.request_id, response.model.name) == ("r1", "exact")
    assert response.model.digest == bundle.digest
    by_code = {reason.code: reason for reason in response.explanation.reasons}
    assert by_code["income_MISSING"].group == explanation_pb2.REASON_GROUP_INSUFFICIENT
    assert by_code["income_MISSING"].subtype == explanation_pb2.REASON_SUBTYPE_MISSING
    assert by_code["debt ratio"].group == explanation_pb2.REASON_GROUP_DEROGATORY


def test_a_scrape_includes_an_answer_whose_count_is_still_scheduled(service):
    def scraped():
        samples = model_samples(service.registry)
        return sum(value for name, value, _ in samples if name == "applicants_total")

    scheduled, accepted = [], AcceptedRequest(request(), service.served)
    explain_applicants([accepted], Limits(), "Explain", None, scheduled.append)
    assert scraped() == 1
    (count,) = scheduled
    count()
    assert scraped() == 1


def test_a_stream_answers_in_order_and_outlives_a_bad_applicant(service):
    lates = [0, "many", 2]
    replies = service.stream([request({"late": late}, request_id=str(late)) for late in lates])
    assert [reply.request_id for reply in replies] == ["0", "many", "2"]
    assert [reply.WhichOneof("result") for reply in replies] == ["response", "error", "response"]


def test_the_describing_calls_agree(service):
    (ref,) = service.call("ListModels", pb.ListModelsRequest()).models
    model = service.call("GetModel", pb.GetModelRequest()).model
    terms = service.call("ListTerms", pb.ListTermsRequest()).terms
    assert model.ref == ref
    assert [term.name for term in terms] == [row.term for row in model.shrinkage] != []


def test_a_corrupted_tensor_is_refused_for_those_whom_it_touches(bundle, portfolio, caplog):
    model, exact = bundle.model, bundle.model.attribution
    terms = deepcopy(exact.terms)
    next(term for term in terms if term.name == "income").f[0] += 1e-4
    corrupted = ExactAttribution(model.schema, exact.intercept, terms, exact.decay)
    service = Service(replace(bundle, model=replace(model, attribution=corrupted)))
    X = portfolio[0][:20]
    touched = X["income"].isna().tolist()

    error = service.call("Explain", request({"income": None}))
    assert kind(error) == ("INTERNAL", "RECONCILIATION_FAILED")
    assert error.message.startswith("TRIAD reconciliation failed:")
    batch = service.call("BatchExplain", pb.BatchExplainRequest(columns=columns_of(X)))
    assert caplog.records[-1].levelname == "ERROR"
    assert [result.error == error for result in batch.results] == touched
    assert [reply.error == error for reply in service.stream(requests_of(X))] == touched
    counted = {"reason": "RECONCILIATION_FAILED"}
    assert service.metrics.get_sample_value("triad_errors_total", counted) == 1 + 2 * sum(touched)


def test_a_fault_tells_the_log_where_and_nobody_what(service, portfolio, monkeypatch, caplog):
    def fault(*_, **__):
        raise ValueError("income is " + str(31337))

    with monkeypatch.context() as patch:
        patch.setattr(service.served, "answers", fault)
        batch = pb.BatchExplainRequest(columns=columns_of(portfolio[0][:2]))
        errors = [
            service.call("Explain", request()),
            service.call("BatchExplain", batch),
            service.stream([request()])[0].error,
        ]
    assert {kind(error) for error in errors} == {("INTERNAL", "INTERNAL")}
    logged = str([record.fields for record in caplog.records])
    assert "test_servicer.py" in logged
    assert "31337" not in logged + str(errors)
    assert service.call("Explain", request()).explanation.reasons


def test_a_stopping_server_sends_callers_elsewhere(service):
    asyncio.run(service.rpcs.drain(0))
    assert kind(service.call("Explain", request())) == ("UNAVAILABLE", "SHUTTING_DOWN")


def test_any_transport_gets_the_same_answers_errors_and_counts(service):
    def call(message):
        async def read():
            return message.SerializeToString()

        caller = Caller("peer", tuple, lambda: None, lambda: False, read)
        return asyncio.run(service.rpcs.unary("Explain", caller))

    good, bad = request(), request({"late": "many"})
    answer = pb.ExplainResponse.FromString(call(good))
    assert without_id(answer) == without_id(service.call("Explain", good))
    assert str(call(bad)) == service.call("Explain", bad).message
    for code in "OK", "INVALID_ARGUMENT":
        labels = {"method": "Explain", "code": code}
        assert service.metrics.get_sample_value("triad_calls_total", labels) == 2
