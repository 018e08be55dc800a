"""Limits on work in flight. A worker that is kept busy stands in for load, so nothing is timed."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest

from tests.service.harness import (
    NO_PROXY,
    SERVING,
    InProcess,
    Scrape,
    failure,
    health,
    idle_stream,
    kind,
    messages,
    request,
    without_id,
)
from tests.support.portfolios import columns_of
from tests.support.processes import Server, wait_until
from triad_server.service.admission import batching
from triad_server.service.admission.batching import AdaptiveBatcher
from triad_server.service.parsing import SERVICE
from triad_server.service.rpcs import STREAM_WINDOW
from triad_server.service.served import ServedModel
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub


@pytest.fixture
def small(exact_bundle):
    with InProcess(exact_bundle, max_in_flight=3, max_batches=2, max_streams=8) as server:
        yield server


@pytest.fixture(scope="module")
def batch(portfolio):
    return pb.BatchExplainRequest(columns=columns_of(portfolio[0]), include_features=True)


@pytest.fixture
def stingy(small):
    """A channel that buffers little of what its caller does not read."""
    options = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024), *NO_PROXY]
    with grpc.insecure_channel(f"127.0.0.1:{small.port}", options) as channel:
        yield channel


def assert_overloaded(call, limit, actual, maximum):
    error = failure(call)
    assert kind(error) == ("RESOURCE_EXHAUSTED", "OVERLOADED")
    assert error.metadata == {"limit": limit, "actual": str(actual), "maximum": str(maximum)}


def settled(count):
    """The value of a count once it has stopped growing."""
    last = None
    while last != (last := count()):
        time.sleep(0.2)
    return last


def test_work_past_a_limit_is_shed_and_health_is_spared(small, batch):
    with small.busy():
        accepted = [small.stub.Explain.future(request()) for _ in range(3)]
        accepted += [small.stub.BatchExplain.future(batch) for _ in range(2)]
        wait_until(lambda: (small.inside("calls"), small.inside("batches")) == (3, 2))
        assert_overloaded(small.stub.Explain.future(request()), "max_in_flight", 4, 3)
        assert_overloaded(small.stub.BatchExplain.future(batch), "max_batches", 3, 2)
        assert health(small.channel) == SERVING
        assert small.stub.ListModels(pb.ListModelsRequest()).models
    assert {call.code() for call in accepted} == {grpc.StatusCode.OK}
    assert small.stub.Explain(request()).explanation.reasons


def test_idle_streams_are_limited_and_starve_nothing(small):
    with ExitStack() as streams:
        for _ in range(8):
            streams.enter_context(idle_stream(small.stub))
        assert_overloaded(small.stub.ExplainStream(iter([])), "max_streams", 9, 8)
        assert health(small.channel) == SERVING
        assert small.stub.Explain(request()).explanation.reasons
    wait_until(lambda: small.inside("streams") == 0)
    assert len(list(small.stub.ExplainStream(messages([request()])))) == 1


def test_a_stream_that_is_never_read_is_not_read_either(small, stingy):
    total = 2000
    stream = TriadServiceStub(stingy).ExplainStream(
        messages(request(request_id=f"{at:0200}") for at in range(total))
    )
    wait_until(lambda: small.explained >= STREAM_WINDOW)
    explained = settled(lambda: small.explained)
    assert explained < total / 2
    assert explained - small.calls("ExplainStream.message") <= STREAM_WINDOW
    assert small.stub.Explain(request()).explanation.reasons
    resumed = range(explained + 50)
    assert [int(next(stream).request_id) for _ in resumed] == list(resumed)
    stream.cancel()


def test_batch_replies_that_are_never_read_do_not_pile_up(small, stingy, batch):
    # Called as if it streamed, the reply stays with the server until the caller asks for it.
    start = stingy.unary_stream(f"/{SERVICE.full_name}/BatchExplain")
    unread = []
    for _ in range(4):
        unread.append(start(batch.SerializeToString()))
        wait_until(lambda: small.calls("BatchExplain") == len(unread))
    assert_overloaded(small.stub.BatchExplain.future(batch), "max_batches", 5, 2)
    for call in unread:
        call.cancel()
    wait_until(lambda: small.stub.BatchExplain.future(batch).code() == grpc.StatusCode.OK)


def test_cancelled_and_expired_work_is_dropped(small, batch):
    with small.busy():
        first = small.stub.Explain.future(request())
        wait_until(lambda: small.inside("calls") == 1)
        cancelled = [small.stub.Explain.future(request()), small.stub.BatchExplain.future(batch)]
        wait_until(lambda: (small.inside("calls"), small.inside("batches")) == (2, 1))
        for call in cancelled:
            call.cancel()
        expired = small.stub.Explain.future(request(), timeout=0.3)
        assert expired.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        wait_until(lambda: (small.inside("calls"), small.inside("batches")) == (1, 0))
    assert without_id(first.result()) == without_id(small.stub.Explain(request()))
    assert small.explained == 2
    assert small.calls("BatchExplain", "CANCELLED") == 1


def test_a_dropped_stream_leaves_no_work_behind(small, monkeypatch):
    find, read = small.registry.find, []
    monkeypatch.setattr(small.registry, "find", lambda *named: read.append(1) or find(*named))
    with small.busy():
        stream = small.stub.ExplainStream(messages([request()] * 20))
        wait_until(lambda: len(read) == 20)
        stream.cancel()
        wait_until(lambda: small.inside("streams") == 0)
    assert len(list(small.stub.ExplainStream(messages([request()])))) == 1
    # Of the twenty, only the first had been handed to the worker.
    assert small.explained == 2


def test_only_a_lone_cheap_call_skips_the_workers(small, batch):
    small.served.is_cheap = True
    with small.busy():
        assert small.stub.Explain(request(), timeout=60).explanation.reasons
        waiting = [small.stub.BatchExplain.future(batch)]
        wait_until(lambda: small.inside("batches") == 1)
        waiting.append(small.stub.Explain.future(request()))
        wait_until(lambda: small.inside("calls") == 1)
        assert small.explained == 1
    assert {call.code() for call in waiting} == {grpc.StatusCode.OK}


def test_a_single_call_goes_ahead_of_waiting_batches(small, batch, monkeypatch):
    answer, sizes = small.served.answers, []

    def counted(decisions, **options):
        sizes.append((len(decisions), health(small.channel)))
        return answer(decisions, **options)

    monkeypatch.setattr(small.served, "answers", counted)
    small.served.slice_rows = 300
    with small.busy():
        calls = [small.stub.BatchExplain.future(batch) for _ in range(2)]
        wait_until(lambda: small.inside("batches") == 2)
        calls.append(small.stub.Explain.future(request()))
        wait_until(lambda: small.inside("calls") == 1)
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}
    assert sizes == [(1, SERVING)] + [(300, SERVING)] * 10


def test_a_batch_under_way_yields_between_slices_and_stops_when_cancelled(
    small, batch, monkeypatch
):
    answer, sizes, single = small.served.answers, [], []

    def interrupted(decisions, **options):
        sizes.append(len(decisions))
        if len(sizes) == 1:
            single.append(small.stub.Explain.future(request()))
            wait_until(lambda: small.inside("calls") == 1)
        if len(sizes) == 3:
            call.cancel()
            wait_until(lambda: small.inside("batches") == 0)
        return answer(decisions, **options)

    monkeypatch.setattr(small.served, "answers", interrupted)
    small.served.slice_rows = 100
    with small.busy():
        call = small.stub.BatchExplain.future(batch)
    wait_until(lambda: small.calls("BatchExplain", "CANCELLED"))
    assert without_id(single[0].result()) == without_id(small.stub.Explain(request()))
    assert sizes == [100, 1, 100, 1]


def test_a_call_that_would_expire_in_the_queue_is_refused_at_once(small):
    # As if a micro-batch took a minute. An idle server tries all the same.
    small.admission.costly.calls._mean_seconds = 60
    assert small.stub.Explain(request(), timeout=30).explanation.reasons
    with small.busy():
        patient = [small.stub.Explain.future(request())]
        wait_until(lambda: small.inside("calls") == 1)
        error = failure(small.stub.Explain.future(request(), timeout=30))
        patient.append(small.stub.Explain.future(request(), timeout=3600))
        wait_until(lambda: small.inside("calls") == 2)
    assert kind(error) == ("RESOURCE_EXHAUSTED", "OVERLOADED")
    assert error.metadata["limit"] == "deadline_ms"
    assert int(error.metadata["actual"]) > int(error.metadata["maximum"])
    assert {call.code() for call in patient} == {grpc.StatusCode.OK}


def test_a_slow_model_holds_up_no_cheap_one(exact_bundle, batch):
    cheap_batch = pb.BatchExplainRequest(model="cheap", columns=batch.columns)
    with InProcess(exact_bundle) as server:
        server.registry.put(ServedModel("cheap", server.served.bundle))
        with server.busy():
            slow = [
                server.stub.Explain.future(request()),
                server.stub.BatchExplain.future(
                    pb.BatchExplainRequest(model="exact", columns=batch.columns)
                ),
            ]
            wait_until(lambda: (server.inside("calls"), server.inside("batches")) == (1, 1))
            cheap = request(model="cheap")
            assert server.stub.Explain(cheap, timeout=60).explanation.reasons
            assert server.stub.BatchExplain(cheap_batch, timeout=60).results
            assert len(list(server.stub.ExplainStream(messages([cheap]), timeout=60))) == 1
            assert server.explained == 0
        assert {call.code() for call in slow} == {grpc.StatusCode.OK}


def test_a_burst_is_held_and_what_grpc_drops_of_a_flood_is_counted(exact_bundle):
    def at_once(count):
        server.process.send_signal(signal.SIGSTOP)
        try:
            calls = [server.stub.Explain.future(request()) for _ in range(count)]
        finally:
            server.process.send_signal(signal.SIGCONT)
        return Counter(call.code().name for call in calls)

    def dropped():
        return Scrape(server).total("triad_dropped_calls_total")

    with Server(exact_bundle, "--http", "127.0.0.1:0") as server:
        assert failure(server.stub.Explain.future(request({"late": "many"})))
        assert at_once(200) == {"OK": 200}
        assert dropped() == dropped() == 0
        statuses = at_once(1500)
        assert statuses.keys() <= {"OK", "CANCELLED", "RESOURCE_EXHAUSTED"}
        assert statuses["OK"] >= 200 and statuses["CANCELLED"] > 0
        wait_until(lambda: dropped() >= statuses["CANCELLED"])
        assert dropped() == statuses["CANCELLED"]


@pytest.mark.parametrize(("crowded", "expected"), [(True, [32, 8]), (False, [1] * 40)])
def test_calls_that_keep_arriving_share_a_micro_batch_and_a_lone_one_does_not_wait(
    crowded, expected
):
    sizes, applicant = [], SimpleNamespace(served=SimpleNamespace(slice_rows=100, holds_gil=False))
    at_once = SimpleNamespace(submit=lambda work, *arguments: work(*arguments))
    batcher = AdaptiveBatcher(
        lambda items: sizes.append(len(items)) or list(items), at_once, threads=1
    )

    async def arrive():
        answers = []
        for _ in range(40):
            answers.append(batcher.submit(applicant, crowded))
            for _ in range(3):
                await asyncio.sleep(0)
        await asyncio.gather(*answers)

    asyncio.run(arrive())
    assert sizes == expected


@pytest.mark.parametrize(
    ("seconds_left", "expected"),
    [(None, [1, 32, 8]), (40, [1, 32, 8]), (20, [1, 32, 4, 4])],
)
def test_micro_batches_are_cut_short_once_one_has_outlasted_the_deadlines(
    seconds_left, expected, monkeypatch
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(batching, "time", clock)
    sizes, applicant = [], SimpleNamespace(served=SimpleNamespace(slice_rows=32, holds_gil=False))

    def a_second_a_row(items):
        sizes.append(len(items))
        clock.now += len(items)
        return list(items)

    async def arrive():
        batcher = AdaptiveBatcher(
            a_second_a_row, SimpleNamespace(submit=lambda work: work()), threads=1
        )
        batcher.check_deadline(seconds_left)
        await asyncio.gather(*(batcher.submit(applicant) for _ in range(41)))

    asyncio.run(arrive())
    assert sizes == expected
