"""The backlog of unread calls. Its clock is the test's own, so nothing is timed."""

import asyncio
import signal
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.service.harness import InProcess, failure, kind, request
from tests.support.processes import Server, wait_until
from triad_server.service.admission import backlog
from triad_server.service.admission.backlog import Backlog
from triad_server.wire.generated.v1 import service_pb2 as pb


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(backlog, "time", clock)
    return clock


class Flood:
    """A call is always there to be asked for. Calls are numbered from 1."""

    def __init__(self):
        self.asked = 0

    async def __call__(self):
        self.asked += 1
        return self.asked


# The calls below have waited for 1 s, which is a third of the time of one that has 2 s left.
@pytest.mark.parametrize(("seconds_left", "length"), [(None, 20), (2.1, 20), (1.9, 15)])
def test_only_calls_that_are_late_shorten_the_queue(clock, monkeypatch, seconds_left, length):
    monkeypatch.setattr(backlog, "_GROWTH_SECONDS", 3600)

    async def read():
        queue, flood = Backlog(20), Flood()
        taken = [await queue.take(flood)]
        clock.now = 1
        for _ in range(5):
            taken.append(await queue.take(flood))
            queue.shrink_if_late(seconds_left)
        taken += [await queue.take(flood) for _ in range(30)]
        await asyncio.sleep(0)
        assert taken == list(range(1, 37))
        # The last call that was taken is replaced at the next take.
        assert flood.asked - len(taken) == length - 1

    asyncio.run(read())


def test_a_queue_keeps_room_for_one_call_and_grows_back_with_no_calls(clock):
    async def read():
        queue, flood = Backlog(5), Flood()
        await queue.take(flood)
        clock.now = 1
        await queue.take(flood)
        for _ in range(50):
            queue.shrink_if_late(0)
        assert queue.capacity == 1
        while flood.asked < 2 + 5:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        assert (queue.capacity, flood.asked) == (5, 2 + 5)

    asyncio.run(asyncio.wait_for(read(), 60))


def test_an_idle_queue_is_whole_again_at_once(clock):
    async def read():
        queue, flood = Backlog(1000), Flood()
        await queue.take(flood)
        clock.now = 1
        await queue.take(flood)
        for _ in range(500):
            queue.shrink_if_late(0)
        clock.now = 1.06
        while queue.capacity == 500:
            await asyncio.sleep(0.01)
        assert queue.capacity == 1000

    asyncio.run(asyncio.wait_for(read(), 60))


def test_pauses_add_up_and_end(clock, monkeypatch):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)
        clock.now += seconds

    async def read():
        queue, flood = Backlog(5), Flood()
        for pauses in 0, 6, 0, 2:
            for _ in range(pauses):
                queue.pause()
            await queue.take(flood)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(read())
    assert slept == pytest.approx([0.006, 0.002])


def test_a_late_timer_does_not_add_to_the_pauses(clock, monkeypatch):
    async def sleep(seconds):
        clock.now += seconds + 0.002

    async def read():
        queue, flood = Backlog(5), Flood()
        for _ in range(2000):
            queue.pause()
            await queue.take(flood)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(read())
    assert clock.now == pytest.approx(2, abs=0.003)


def test_a_quiet_hour_pays_for_only_ten_pauses(clock, monkeypatch):
    async def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(asyncio, "sleep", sleep)
    queue, clock.now = Backlog(5), 3600
    for _ in range(16):
        queue.pause()
    asyncio.run(queue.take(Flood()))
    assert clock.now - 3600 == pytest.approx(0.006)


def test_only_a_shed_call_pauses_the_backlog_that_the_server_reads(exact_bundle, monkeypatch):
    taken_from, paused, take = [], [], Backlog.take
    monkeypatch.setattr(Backlog, "take", lambda *given: taken_from.append(given[0]) or take(*given))
    monkeypatch.setattr(Backlog, "pause", lambda *given: paused.extend(given))
    with InProcess(exact_bundle, max_in_flight=1) as server:
        with server.busy():
            accepted = server.stub.Explain.future(request())
            wait_until(lambda: server.inside("calls") == 1)
            assert paused == []
            assert kind(failure(server.stub.Explain.future(request())))[1] == "OVERLOADED"
        assert accepted.result().explanation.reasons
        (queue,) = paused
        assert taken_from.count(queue) == 3 and queue.capacity == 200 - 32


def test_every_rpc_holds_a_burst_of_max_waiting(exact_bundle):
    with Server(exact_bundle, "--max-waiting", "100") as server:
        assert server.stub.Explain(request()).explanation.reasons
        for rpc, message in ("Explain", request()), ("ListModels", pb.ListModelsRequest()):
            server.process.send_signal(signal.SIGSTOP)
            try:
                calls = [getattr(server.stub, rpc).future(message) for _ in range(100)]
            finally:
                server.process.send_signal(signal.SIGCONT)
            assert Counter(call.code().name for call in calls) == {"OK": 100}
