"""Addresses, sockets, and the defaults of grpcio that would hurt."""

import asyncio
import socket
import stat
import struct
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc._cython import cygrpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.service.harness import SERVING, health, request
from tests.support.processes import run_triad
from triad_server.errors import InputError
from triad_server.service.grpc.server import bind, grpc_options
from triad_server.service.listeners import Listeners
from triad_server.service.settings import Settings, Transport
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column

SETTINGS, PING, GOAWAY = 4, 6, 7


@pytest.fixture
def short_folder():
    """A socket's path has about a hundred bytes at most."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def while_listening(address, check=lambda _: None, **settings):
    async def listen():
        server = grpc.aio.server(options=grpc_options(Settings(()), 32))
        (opened,) = Listeners(Transport((address,), **settings)).open(partial(bind, server))
        await server.start()
        try:
            return await asyncio.to_thread(check, opened)
        finally:
            await server.stop(0)

    return asyncio.run(listen())


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "192.0.2.1:0"])
def test_plaintext_beyond_loopback_must_be_asked_for(address):
    # Making Listeners binds nothing.
    with pytest.raises(InputError, match="--allow-plaintext"):
        Listeners(Transport(("127.0.0.1:0", address)))
    Listeners(Transport((address,), allow_plaintext=True))


def test_loopback_is_the_default_and_needs_no_permission():
    assert Transport().listen == ("127.0.0.1:50051",)
    Listeners(Transport(("localhost:0", "[::1]:0", "127.0.0.2:0", "unix:triad.sock")))


@pytest.mark.parametrize("address", ["", "50051", ":50051", "localhost", "[::1]", "[::1]:65536"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(InputError, match="is not an address"):
        Listeners(Transport((address,)))


def test_a_port_in_use_exits_2(exact_bundle):
    # An ordinary gRPC server offers its port for sharing.
    other = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{other.add_insecure_port('127.0.0.1:0')}"
    other.start()
    try:
        run = run_triad("serve", exact_bundle, "--listen", address, timeout=120)
    finally:
        other.stop(0).wait()
    assert run.returncode == 2
    assert run.stderr.splitlines()[-1].startswith(
        f"error: cannot listen on {address}: it is in use"
    )


@pytest.mark.parametrize("name", ["triad.sock", "100%41 é?.sock"])
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_socket_has_its_mode_and_is_not_taken_over(short_folder, name, mode):
    path = short_folder / name

    def check(opened):
        assert stat.S_IMODE(path.stat().st_mode) == mode
        with pytest.raises(InputError, match="the socket is in use"):
            while_listening(f"unix://{path}")
        with grpc.insecure_channel(opened) as channel:
            grpc.channel_ready_future(channel).result(60)

    while_listening(f"unix://{path}", check, socket_mode=mode)


def test_only_a_dead_socket_is_replaced(short_folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(short_folder / "dead"))
    assert while_listening(f"unix:{short_folder}/dead", str) == f"unix://{short_folder}/dead"
    (short_folder / "file").write_text("kept")
    for name, problem in [
        ("file", "not a socket"),
        ("no/x", "no such folder"),
        ("x" * 200, "long"),
    ]:
        with pytest.raises(InputError, match=problem):
            while_listening(f"unix://{short_folder}/{name}")
    assert (short_folder / "file").read_text() == "kept"


def test_every_option_is_one_that_grpc_knows():
    # It ignores a misspelt one.
    library = Path(cygrpc.__file__).read_bytes()
    options = dict(grpc_options(Settings((), Transport(max_connection_age=1.5)), 32))
    assert options["grpc.max_connection_age_ms"] == 1500
    assert [name for name in options if name.encode() + b"\0" not in library] == []


def survives_pings(port):
    """Ping an idle connection, far more often than Go and Java do."""

    def frame(kind, payload=b"", flags=0):
        return struct.pack(">I", len(payload))[1:] + bytes([kind, flags, 0, 0, 0, 0]) + payload

    with ExitStack() as stack:
        peer = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
        incoming = stack.enter_context(peer.makefile("rb"))
        peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS))
        for _ in range(5):
            peer.sendall(frame(PING, b"triad..."))
            payload = None
            while payload != b"triad...":
                head = incoming.read(9)
                payload = incoming.read(int.from_bytes(head[:3]))
                if head[3] == GOAWAY:
                    assert b"too_many_pings" in payload
                    return False
                if head[3] in (SETTINGS, PING) and not head[4]:
                    peer.sendall(frame(head[3], payload if head[3] == PING else b"", flags=1))
            time.sleep(0.3)
    return True


def test_keepalive_pings_are_accepted_where_grpc_would_hang_up(server):
    plain = grpc.server(ThreadPoolExecutor(1))
    ports = [plain.add_insecure_port("127.0.0.1:0"), int(server.address.rpartition(":")[2])]
    plain.start()
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(survives_pings, ports)) == [False, True]
    finally:
        plain.stop(0).wait()


def test_messages_may_pass_4_mb_both_ways_up_to_the_limit(server, wide):
    columns = [Column(name=name, numbers=[1] * 450) for name in wide.X]
    batch = pb.BatchExplainRequest(model="wide", columns=columns, include_features=True)
    batch.columns.add(name="ignored", texts=["x" * 2**22])
    response = server.stub.BatchExplain(batch)
    assert len(response.results) == 450 and response.ByteSize() > 2**22
    batch.columns.add(name="ignored too", texts=["x" * 2**22])
    call = server.stub.BatchExplain.future(batch)
    assert call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert str(batch.ByteSize()) in call.details() and str(8 * 2**20) in call.details()
    assert server.stub.Explain(request()).explanation.reasons


def test_reflection_and_health_describe_the_service(server):
    database = ProtoReflectionDescriptorDatabase(server.channel)
    names = {"triad.v1.TriadService", "grpc.health.v1.Health"}
    assert names <= set(database.get_services())
    pool = DescriptorPool(database)
    assert all(pool.FindServiceByName(name).methods for name in names)
    # grpcurl looks this up to print an error's details.
    assert pool.FindMessageTypeByName("google.rpc.ErrorInfo").fields
    assert health(server.channel) == health(server.channel, "triad.v1.TriadService") == SERVING
