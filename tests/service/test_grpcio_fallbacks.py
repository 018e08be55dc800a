"""The real server, on a grpcio that has lost the private parts that TRIAD uses."""

import signal
import sys
from collections import Counter

import pytest

from tests.service.harness import SERVING, Scrape, health, request
from tests.support.processes import Server

COMMAND = """
import grpc
from grpc._cython import cygrpc
from triad_server.cli.main import main

real = cygrpc.AioServer
{}
main()
"""
# A compiled class cannot lose a method, so a class without the method stands in for it.
WITHOUT_THE_METHOD = """
class AioServer:
    def __new__(cls, *arguments):
        return real(*arguments)

cygrpc.AioServer = AioServer
"""
# The method exists, but grpc.aio no longer finds its server's class under that name.
WITHOUT_THE_LOOKUP = """
import types
grpc.aio._server.cygrpc = types.SimpleNamespace(**vars(cygrpc))
"""


@pytest.mark.parametrize(
    ("change", "effects"),
    [
        ("", []),
        (WITHOUT_THE_METHOD, ["the backlog has a fixed length"]),
        (WITHOUT_THE_LOOKUP, ["the backlog has a fixed length"]),
        ("del cygrpc.channelz_get_servers", ["triad_dropped_calls_total stays at 0"]),
    ],
    ids=["whole", "method", "lookup", "channelz"],
)
def test_it_says_what_is_lost_and_still_answers_a_burst(exact_bundle, change, effects):
    command = [sys.executable, "-c", COMMAND.format(change)]
    with Server(exact_bundle, "--http", "127.0.0.1:0", command=command) as server:
        warnings = server.logged("grpcio lacks a private part")
        assert [line["effect"].partition(",")[0] for line in warnings] == effects
        assert health(server.channel) == SERVING
        server.process.send_signal(signal.SIGSTOP)
        try:
            calls = [server.stub.Explain.future(request()) for _ in range(200)]
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert Counter(call.code().name for call in calls) == {"OK": 200}
        scrape = Scrape(server)
        assert scrape.total("triad_calls_total", method="Explain", code="OK") == 200
        assert "triad_dropped_calls_total 0.0" in scrape.text
