"""Large messages do not stay in memory, or come into it all at once."""

import gc
import tracemalloc
from queue import SimpleQueue

import grpc
import pytest

from tests.service.harness import InProcess, failure, kind, request
from tests.support.portfolios import columns_of
from tests.support.processes import wait_until
from triad_server.service import engine
from triad_server.service.admission import limits
from triad_server.service.parsing import SERVICE
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column

BATCH_EXPLAIN = f"/{SERVICE.full_name}/BatchExplain"
PADDING = Column(name="ignored", numbers=[0.5] * 25_000)


@pytest.fixture
def sidecar(exact_bundle):
    with InProcess(exact_bundle, max_batches=1) as server:
        yield server


@pytest.fixture
def no_collections():
    gc.collect()
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


def test_refused_requests_are_freed_without_a_collection(sidecar, portfolio, no_collections):
    def live_requests():
        # Messages are not tracked by the collector, so look at what refers to them.
        held = (each for holder in gc.get_objects() for each in gc.get_referents(holder))
        kinds = (pb.ExplainRequest, pb.BatchExplainRequest)
        return sum(type(each) in kinds and each.request_id == "refused" for each in held)

    columns, named = [*columns_of(portfolio[0][:2]), PADDING], {"request_id": "refused"}
    refused = {
        BATCH_EXPLAIN: [
            pb.BatchExplainRequest(columns=columns[1:], **named).SerializeToString(),
            pb.BatchExplainRequest(columns=columns, max_reasons=-1, **named).SerializeToString(),
            pb.BatchExplainRequest(columns=columns, **named).SerializeToString()[:-1],
        ],
        f"/{SERVICE.full_name}/Explain": [
            request({"late": "x" * 200_000}, **named).SerializeToString(),
            request({"late": "x" * 300_000}, **named).SerializeToString(),
            request(model="unknown", **named).SerializeToString(),
        ],
    }
    before = tracemalloc.get_traced_memory()[0]
    for method, bodies in refused.items():
        for body in bodies * 10:
            assert sidecar.channel.unary_unary(method).future(body).code() != grpc.StatusCode.OK
    # Any one kind of body, kept ten times, would take 2 MB.
    wait_until(lambda: tracemalloc.get_traced_memory()[0] - before < 1.5e6, 10)
    wait_until(lambda: live_requests() <= 1, 10)


def test_a_batch_past_the_limit_is_refused_before_it_is_sent(sidecar):
    unsent = SimpleQueue()
    start = sidecar.channel.stream_unary(BATCH_EXPLAIN).future
    admitted = start(iter(unsent.get, None))
    wait_until(lambda: sidecar.inside("batches") == 1)
    assert kind(failure(start(iter(unsent.get, None)))) == ("RESOURCE_EXHAUSTED", "OVERLOADED")
    unsent.put(None)
    unsent.put(None)
    assert kind(failure(admitted)) == ("INVALID_ARGUMENT", "INVALID_REQUEST")


@pytest.fixture
def stalled_calls(sidecar):
    """Starts calls that send no message until the test ends."""
    unsent, calls = SimpleQueue(), []

    def start(rpc, count):
        method = sidecar.channel.stream_unary(f"/{SERVICE.full_name}/{rpc}")
        calls.extend(method.future(iter(unsent.get, None)) for _ in range(count))

    yield start
    for _ in calls:
        unsent.put(None)
    assert {kind(failure(call)) for call in calls} == {("INVALID_ARGUMENT", "INVALID_REQUEST")}


def test_a_connections_messages_are_read_a_few_at_once(sidecar, stalled_calls, monkeypatch):
    monkeypatch.setattr(limits, "_STALLED_SECONDS", 3600)
    stalled_calls("Explain", 16)
    wait_until(lambda: sidecar.stub.Explain.future(request(), timeout=0.5).exception())
    answered = sidecar.explained
    late = sidecar.stub.Explain.future(request(), timeout=0.5)
    assert (late.code(), sidecar.explained) == (grpc.StatusCode.DEADLINE_EXCEEDED, answered)
    assert sidecar.stub.ListModels(pb.ListModelsRequest(), timeout=60).models


def test_a_frozen_client_holds_up_no_other_and_only_so_many_of_its_calls_wait(
    exact_bundle, monkeypatch
):
    monkeypatch.setattr(limits, "_STALLED_SECONDS", 3600)
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with (
        InProcess(exact_bundle, max_in_flight=4) as server,
        grpc.insecure_channel(f"127.0.0.1:{server.port}", options) as frozen,
    ):
        unsent, start = SimpleQueue(), frozen.stream_unary(f"/{SERVICE.full_name}/Explain").future
        calls = [start(iter(unsent.get, None)) for _ in range(16 + 4 + 3)]
        wait_until(lambda: sum(call.done() for call in calls) == 3)
        assert server.stub.Explain(request(), timeout=60).explanation.reasons
        reasons = [kind(failure(call))[1] for call in calls if call.done()]
        for _ in calls:
            unsent.put(None)
        assert reasons == ["OVERLOADED"] * 3


@pytest.mark.parametrize(
    ("rpc", "message"), [("Explain", request()), ("ListModels", pb.ListModelsRequest())]
)
def test_stalled_callers_block_no_other_for_long(sidecar, stalled_calls, monkeypatch, rpc, message):
    monkeypatch.setattr(limits, "_STALLED_SECONDS", 0.05)
    stalled_calls(rpc, 50)
    for _ in range(3):
        assert getattr(sidecar.stub, rpc).future(message, timeout=60).code() == grpc.StatusCode.OK


def test_a_describing_call_has_the_size_limit_of_one_applicant(sidecar):
    error = failure(sidecar.stub.GetModel.future(pb.GetModelRequest(model="x" * 2**18)))
    assert kind(error) == ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")
    assert error.metadata["limit"] == "max_applicant_bytes"


@pytest.mark.parametrize("ignored", [[Column()], [Column()] * 50_000], ids=["small", "large"])
def test_a_batch_keeps_its_options_and_only_the_models_columns(
    sidecar, portfolio, ignored, monkeypatch
):
    columns = columns_of(portfolio[0][:2])
    options = {"request_id": "r", "cutoff": 0.0, "expected_raw_scores": [1, 2], "max_reasons": 3}
    job, kept = engine.BatchJob, []
    monkeypatch.setattr(engine, "BatchJob", lambda *given: kept.append(given[:2]) or job(*given))
    sent = pb.BatchExplainRequest(columns=[*ignored, *columns], **options)
    assert sidecar.stub.BatchExplain(sent).request_id == "r"
    assert kept == [(pb.BatchExplainRequest(columns=columns, **options), sidecar.served)]
