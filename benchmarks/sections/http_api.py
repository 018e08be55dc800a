"""The server's CPU for a call as JSON over HTTP, against the same call to it over gRPC."""

import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import MessageToDict, Parse

from benchmarks.machine import Unmeasured
from benchmarks.servers import LOOPBACK, Sidecar, free_port
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave, windows
from benchmarks.workloads import Suite, Workload
from triad_server.wire.generated.v1.service_pb2 import ExplainResponse

_CALLERS = 16
_TURNS = 7
# The kernel reports CPU time in steps of 10 ms, so a turn must take many of those.
_CALLS_A_TURN = 1000


class HttpSidecar(Sidecar):
    """A sidecar that serves both transports."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self._http_port = free_port()

    def command(self) -> Sequence[str | Path]:
        return [*super().command(), "--http-api", f"{LOOPBACK}:{self._http_port}"]

    def call_over_grpc(self, requests: Sequence[Any]) -> list[Any]:
        return list(map(self.method(self.channel), requests))

    def call_over_http(self, bodies: Sequence[bytes]) -> list[bytes]:
        replies, headers = [], {"Content-Type": "application/json"}
        with closing(HTTPConnection(LOOPBACK, self._http_port, timeout=60)) as connection:
            for body in bodies:
                connection.request("POST", "/triad.v1.TriadService/Explain", body, headers)
                if (reply := connection.getresponse()).status != 200:
                    raise Unmeasured(f"the HTTP API answered {reply.status}")
                replies.append(reply.read())
        return replies


def http_api(suite: Suite) -> Findings:
    """Server CPU for Explain as JSON over HTTP, against gRPC."""
    with HttpSidecar(suite.exact) as sidecar:
        requests = sidecar.requests()
        bodies = [json.dumps(MessageToDict(request)).encode() for request in requests]
        sidecar.timer(50)(0)  # Starts it.
        sidecar.check([Parse(r, ExplainResponse()) for r in sidecar.call_over_http(bodies[:50])])
        calls = suite.size(_CALLS_A_TURN)
        ours, reference = interleave(
            _TURNS,
            _cpu_timer(sidecar, sidecar.call_over_http, bodies, calls),
            _cpu_timer(sidecar, sidecar.call_over_grpc, requests, calls),
        )
    work = f"Exact, Explain as JSON over HTTP from {_CALLERS} callers, server CPU a call"
    yield Row(work, ours.p50, "the same over gRPC", reference.p50, "seconds", Target(1))
    yield "One sidecar serves both transports, to Python threads that keep their connections."


def _cpu_timer(
    sidecar: Sidecar,
    call: Callable[[Sequence[Any]], object],
    messages: Sequence[Any],
    calls: int,
) -> Timer:
    def time_turn(turn: int) -> list[float]:
        chosen = messages[windows(len(messages), calls, 1, turn)[0]]
        before = sidecar.cpu_seconds()
        try:
            with ThreadPoolExecutor(_CALLERS) as pool:
                list(pool.map(call, [chosen[at::_CALLERS] for at in range(_CALLERS)]))
        except (grpc.RpcError, HTTPException, OSError) as error:
            raise Unmeasured(f"a call failed with {type(error).__name__}") from None
        return [(sidecar.cpu_seconds() - before) / calls]

    return time_turn
