"""WhatWouldChange in the server: its admission, its record, and what it keeps out of the logs.

tests/conformance has its answers and its errors, over gRPC and HTTP.
"""

import asyncio
import threading
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf.json_format import ParseDict

from tests.conformance.model import write_bundle
from tests.service.harness import SERVING, InProcess, Scrape, failure, health, kind
from tests.support.processes import Server, wait_until
from tests.support.records import files_of, records_in, run_replay
from triad_server.bundle.file import bundle_of, load
from triad_server.reasons.levers import Lever, Move
from triad_server.service import engine
from triad_server.service.admission import batching
from triad_server.service.parsing import SERVICE
from triad_server.service.settings import Limits
from triad_server.wire.generated.v1 import changes_pb2
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column

DECLINED = {"debt": 0.5, "année": 1000, "職業": "café"}
OVERLOADED = ("RESOURCE_EXHAUSTED", "OVERLOADED")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    write_bundle(path := tmp_path_factory.mktemp("levers") / "loans.triad")
    return path


def search(server, timeout=60, **fields):
    request = pb.WhatWouldChangeRequest(**{"features": DECLINED} | fields)
    return server.stub.WhatWouldChange.future(request, timeout=timeout)


@contextmanager
def stalled(monkeypatch, stalls=lambda levers: True):
    """Hold each search, on whichever thread runs it. Yield the list of those that have begun."""
    begun, release, real = [], threading.Event(), engine.what_would_change

    def held(*arguments, **options):
        begun.append(threading.current_thread().name)
        if stalls(options["levers"]):
            release.wait()
        return real(*arguments, **options)

    monkeypatch.setattr(engine, "what_would_change", held)
    try:
        yield begun
    finally:
        release.set()


def test_a_flood_of_searches_that_never_end_holds_up_no_other_call(bundle, monkeypatch):
    with InProcess(bundle, max_in_flight=40) as server:
        server.served.is_cheap = True  # Even so, a lone search must stay off the event loop.
        with stalled(monkeypatch) as begun:
            flood = [search(server)]
            wait_until(lambda: begun)
            flood += [search(server) for _ in range(39)]
            wait_until(lambda: server.inside("searches") == 40 and len(begun) == 2)
            error = failure(search(server))
            assert (kind(error), error.metadata["limit"]) == (OVERLOADED, "max_in_flight")

            assert health(server.channel) == SERVING
            request = pb.ExplainRequest(features=DECLINED)
            explained = [server.stub.Explain.future(request, timeout=60) for _ in range(40)]
            assert {call.result().explanation.raw_score for call in explained} == {1.25}
            columns = [Column(name=name, texts=[str(value)]) for name, value in DECLINED.items()]
            assert server.stub.BatchExplain(pb.BatchExplainRequest(columns=columns), 60).results
            assert server.stub.GetModel(pb.GetModelRequest(), 60).model.catalog.levers
            assert len(begun) == 2 and not any(call.done() for call in flood)

            for call in flood[20:]:
                call.cancel()
            wait_until(lambda: server.calls("WhatWouldChange", "CANCELLED") == 20)
        assert all(call.result().counteroffer.plans for call in flood[:20])
        assert len(begun) <= 21, "a search whose caller has left is not begun"


def test_one_long_search_holds_up_no_other_search(bundle, monkeypatch):
    with InProcess(bundle) as server, stalled(monkeypatch, stalls=bool) as begun:
        long = search(server, levers=[{"field": "debt"}])
        wait_until(lambda: begun)
        assert all(search(server).result().counteroffer.plans for _ in range(3))
        assert not long.done()


def test_searches_that_are_not_long_take_one_thread_from_other_calls(bundle, monkeypatch):
    monkeypatch.setattr(batching, "_LONG_SEARCH_SECONDS", 3600)
    with InProcess(bundle) as server:
        with stalled(monkeypatch) as begun:
            flood = [search(server) for _ in range(5)]
            wait_until(lambda: server.inside("searches") == 5 and begun)
            server.stub.Explain(pb.ExplainRequest(features=DECLINED))
            assert len(begun) == 1
        assert all(call.result().counteroffer.plans for call in flood)


def test_the_next_search_waits_for_as_long_as_the_last_one_took(monkeypatch):
    async def scenario():
        work, timers, now = [], [], 10.0
        monkeypatch.setattr(batching, "time", SimpleNamespace(monotonic=lambda: now))
        queue = batching.SearchQueue(list, SimpleNamespace(submit=work.append))
        request = object()
        first, _ = queue.submit(request), queue.submit(request)
        asyncio.get_running_loop().call_later = lambda *timer: timers.append(timer)
        now += 0.03125
        work.pop()()
        assert await first is request and not work
        ((pause, resume, *arguments),) = timers
        resume(*arguments)
        assert (pause, len(work)) == (0.03125, 1)

    asyncio.run(scenario())


def test_a_search_that_would_expire_in_the_queue_is_shed(bundle, monkeypatch):
    with InProcess(bundle) as server, stalled(monkeypatch) as begun:
        running = search(server)
        wait_until(lambda: begun)
        server.admission._searches._mean_seconds = 100
        error = failure(search(server))
        assert (kind(error), error.metadata["limit"]) == (OVERLOADED, "deadline_ms")
        running.cancel()


def test_draining_finishes_an_accepted_search(bundle, monkeypatch):
    with InProcess(bundle) as server:
        with stalled(monkeypatch) as begun:
            accepted = search(server)
            wait_until(lambda: begun)
            drained = server.run(server.rpcs.drain(60))
            assert kind(failure(search(server))) == ("UNAVAILABLE", "SHUTTING_DOWN")
            assert not drained.done()
        assert accepted.result().counteroffer.plans


def test_an_answer_is_on_record_when_it_arrives_and_is_replayed(bundle, tmp_path, capsys):
    levers = [{"field": "debt", "least": 0.02}, {"field": "職業", "levels": ["office"]}]
    with InProcess(bundle, tmp_path) as server:
        answer = search(server, request_id="offer", cutoff=0.5, levers=levers).result()
        (line,) = records_in(tmp_path)
        failure(search(server, expected_raw_score=9, levers=levers))
        many = [{"field": "x" * 999, "levels": ["y" * 999] * 70, "move": 99}] + [{}] * 9999
        failure(search(server, levers=many))
        assert server.explained == 0 and server.served.window.applicants == 0
    assert (line["rpc"], line["decision_id"]) == ("WhatWouldChange", answer.decision_id)
    assert (line["inputs"], line["answer"], line["error"]) == (DECLINED, None, None)
    assert ParseDict(line["counteroffer"], changes_pb2.Counteroffer()) == answer.counteroffer
    assert line["options"]["levers"][0].items() >= levers[0].items()
    assert [each["inputs"] for each in records_in(tmp_path)] == [DECLINED] * 3
    assert files_of(tmp_path)[0].stat().st_size < 30_000
    status, printed = run_replay(capsys, tmp_path)
    assert status == 0 and "3 found: 2 reproduced, 0 different, 1 refused" in printed


def test_a_value_sent_for_a_derived_feature_is_not_recorded(tmp_path, capsys):
    write_bundle(bundle := tmp_path / "m.triad", 'levers = { owed = "down" }\n', derives_debt=True)
    sent = DECLINED | {"owed": 1, "income": 2}
    with InProcess(bundle, record := tmp_path / "record") as server:
        server.stub.Explain(pb.ExplainRequest(features=sent))
        assert search(server, features=sent).result().counteroffer.plans
        failure(search(server, features=sent, expected_raw_score=9))
    del sent["debt"]
    assert [line["inputs"] for line in records_in(record)] == [sent] * 3
    assert "3 found: 3 reproduced" in run_replay(capsys, record)[1]


def test_a_message_past_a_limit_is_refused_under_its_request_id(bundle, tmp_path):
    nested = []
    for _ in range(20):
        nested = [nested]
    with InProcess(bundle, tmp_path) as server:
        for limit, value in ("max_nesting", nested), ("max_applicant_bytes", "x" * 2**18):
            error = failure(search(server, request_id=limit, features=DECLINED | {"x": value}))
            assert error.metadata["limit"] == limit
            assert error.metadata["maximum"] == str(getattr(Limits, limit))
        call = server.channel.unary_unary(f"/{SERVICE.full_name}/WhatWouldChange")
        assert call.future(b"\xff" * 9).code() == grpc.StatusCode.INVALID_ARGUMENT
    ids = [line["request_id"] for line in records_in(tmp_path)]
    assert ids == ["max_nesting", "max_applicant_bytes", ""]


def test_a_search_is_counted_logged_and_traced_without_its_values(bundle, collector):
    flags = "--http", "127.0.0.1:0", "--otlp-endpoint", collector.url
    env = {"OTEL_BSP_SCHEDULE_DELAY": "50", "no_grpc_proxy": "127.0.0.1"}
    secret = {"field": "année", "least": 18675309, "most": 18675309}
    with Server(bundle, *flags, env=env | {"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        (plan,) = search(server, cutoff=0.5, levers=[secret]).result().counteroffer.plans
        assert plan.changes[0].number == 18675309
        wrong = [{"move": "MOVE_DOWN"}, {"most": 0}, {"levels": ["18675309"]}]
        errors = [failure(search(server, levers=[secret | each])) for each in wrong]

        def spans():
            return [each for each in collector.spans if each.name.endswith("/WhatWouldChange")]

        wait_until(lambda: len(server.logged("call")) == 4 and len(spans()) >= 4)
        scrape = Scrape(server)
    assert scrape.total("triad_calls_total", method="WhatWouldChange", code="OK") == 1
    assert scrape.total("triad_errors_total", reason="INVALID_REQUEST") == 3
    for name in "applicants_total", "declines_total", "notices_total", "window_applicants":
        assert f"triad_{name}" in scrape.text and scrape.total(f"triad_{name}") == 0
    assert "675309" not in f"{errors} {server.lines} {scrape.text} {spans()}"
    modules = {line.rpartition("|")[2].strip() for line in server.lines}
    assert "triad_server.changes.searching" in modules and not modules & {"numba", "pandas"}


def test_a_bundle_with_levers_and_no_profile_still_explains(tmp_path, request):
    model = load(request.config.rootpath / "tests/fixtures/format-1-gam.triad").model
    catalog = replace(model.catalog, levers=(Lever("income", Move.UP),))
    (path := tmp_path / "old.triad").write_bytes(bundle_of(replace(model, catalog=catalog)).data)
    blank = dict.fromkeys(model.schema.names)
    with InProcess(path) as server:
        assert server.stub.Explain(pb.ExplainRequest(features=blank)).explanation.features
        error = failure(search(server, features=blank))
    assert kind(error) == ("INVALID_ARGUMENT", "INVALID_REQUEST")
