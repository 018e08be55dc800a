"""The sidecar from a Python client: calls, batches, streams, threads, memory and start time."""

from collections.abc import Callable

from benchmarks.environments import with_version
from benchmarks.machine import Unmeasured
from benchmarks.messages import batch_request, explain_requests
from benchmarks.servers import (
    MLSERVER_SETTINGS,
    EmptyServer,
    MLServer,
    Server,
    Sidecar,
    shared_sidecar,
)
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, Timing, attempt, interleave, time_each, windows
from benchmarks.workloads import Suite, Workload
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

_CALLS_A_TURN = 50
_SIDECAR_NOTE = (
    "The sidecar has only its serving dependencies, `--threads 1`, and a log line a call, to a "
    "file. The client is the generated synchronous stub, with prebuilt messages, on loopback."
)
_MLSERVER_NOTE = (
    f"{with_version('mlserver')} returns `pred_contrib` over gRPC, with "
    + ", ".join(f"`{name}={value}`" for name, value in MLSERVER_SETTINGS.items())
    + ": no worker processes, access log or metrics."
)


def unary(suite: Suite) -> Findings:
    """Explain, against an empty call and against MLServer."""
    turns, empty_call = suite.size(60), "an empty grpc.aio call"
    with EmptyServer(suite.exact) as empty, MLServer(suite.exact) as peer:
        ours, floor, theirs = _calls(turns, shared_sidecar(suite, suite.exact, 1), empty, peer)
    work = "Exact, Explain over gRPC with all features"
    yield Row(f"{work}, p50", ours.p50, empty_call, floor.p50, "seconds", Target(1.6))
    yield Row(f"{work}, p99", ours.p99, "its own p50", ours.p50, "seconds", Target(3.0))
    yield Row(f"{work}, p50", ours.p50, "MLServer", theirs.p50, "seconds", Target(0.95))
    with MLServer(suite.approximate) as peer:
        ours, theirs = _calls(turns // 2, shared_sidecar(suite, suite.approximate, 1), peer)
    work = "Approximate, Explain over gRPC"
    yield Row(f"{work}, p50", ours.p50, "MLServer", theirs.p50, "seconds", Target(0.8))
    yield from (_SIDECAR_NOTE, _MLSERVER_NOTE)


def batch(suite: Suite) -> Findings:
    """BatchExplain, against unary calls."""
    sidecar, rows = shared_sidecar(suite, suite.exact, 1), suite.size(4000)
    batches, calls = interleave(9, batch_timer(sidecar, suite.exact, rows), sidecar.timer(200))
    work, target = f"Exact, BatchExplain of {rows:,} rows with reasons", Target(20, "or more")
    yield Row(work, batches.rate, "unary calls", calls.rate, "rows a second", target)
    yield _SIDECAR_NOTE


def footprint(suite: Suite) -> Findings:
    """Memory and time to ready, against MLServer."""
    calls = suite.size(500)
    for name, workload, starts, memory_target, start_target in (
        ("Exact", suite.exact, 3, Target(0.7), Target(0.35)),
        ("Approximate", suite.approximate, 3, None, Target(1.2)),
    ):
        # Memory goes first, so that no timed start finds a cold disk.
        ours, theirs = (_resident(kind(workload), calls) for kind in (Sidecar, MLServer))
        work = f"{name} sidecar, memory after {calls} calls"
        yield Row(work, ours, "MLServer", theirs, "bytes", memory_target)
        ready = interleave(starts, _starting(Sidecar, workload), _starting(MLServer, workload))
        work = f"{name} sidecar, time to its first answer"
        yield Row(work, ready[0].p50, "MLServer", ready[1].p50, "seconds", start_target)
    yield from (_SIDECAR_NOTE, _MLSERVER_NOTE)


def stream(suite: Suite) -> Findings:
    """ExplainStream, against unary calls."""
    sidecar, requests = shared_sidecar(suite, suite.exact, 1), explain_requests(suite.portfolio)
    messages = [pb.ExplainStreamRequest(request=request) for request in requests]
    timers = _flooding(sidecar, messages, suite.size(500)), sidecar.timer(_CALLS_A_TURN)
    flood, calls = interleave(9, *timers)
    yield Row("Exact, a full stream", flood.rate, "unary calls", calls.rate, "rows a second")
    yield _SIDECAR_NOTE


def threads(suite: Suite) -> Findings:
    """Two server threads against one."""
    workload, rows = suite.approximate, suite.size(512)
    sidecars = (shared_sidecar(suite, workload, count) for count in (2, 1))
    two, one = interleave(5, *(batch_timer(each, workload, rows, at_once=2) for each in sidecars))
    work = f"Approximate, two threads, two batches of {rows:,} at once"
    yield Row(work, two.rate, "one thread", one.rate, "rows a second")


def _calls(turns: int, *servers: Server) -> list[Timing]:
    return interleave(turns, *(server.timer(_CALLS_A_TURN) for server in servers))


def _resident(server: Server, calls: int) -> float | Unmeasured:
    with server:
        return attempt(lambda: server.resident_after(calls))


def _starting(kind: Callable[[Workload], Server], workload: Workload) -> Timer:
    def time_turn(_: int) -> list[float]:
        with kind(workload) as server:
            return [server.start()]

    return time_turn


def batch_timer(sidecar: Sidecar, workload: Workload, rows: int, at_once: int = 1) -> Timer:
    def time_turn(turn: int) -> list[float]:
        call, portfolio = TriadServiceStub(sidecar.channel).BatchExplain, workload.portfolio
        replies: list[pb.BatchExplainResponse] = []

        def send(requests: list[pb.BatchExplainRequest]) -> None:
            futures = [call.future(request) for request in requests]
            replies.extend(future.result() for future in futures)

        chosen = windows(len(portfolio.matrix), rows, at_once, turn)
        seconds = time_each(send, [[batch_request(portfolio, w) for w in chosen]], rows * at_once)
        for reply in replies:
            if sum(result.HasField("explanation") for result in reply.results) != rows:
                raise Unmeasured("some rows of a batch failed")
        return seconds

    return time_turn


def _flooding(sidecar: Sidecar, messages: list[pb.ExplainStreamRequest], count: int) -> Timer:
    def time_turn(turn: int) -> list[float]:
        call = TriadServiceStub(sidecar.channel).ExplainStream
        sent = messages[windows(len(messages), count, 1, turn)[0]]
        return time_each(lambda each: list(map(_answered, call(each))), [iter(sent)], count)

    return time_turn


def _answered(reply: pb.ExplainStreamResponse) -> None:
    if reply.HasField("error"):
        raise Unmeasured("a message of a stream failed")
