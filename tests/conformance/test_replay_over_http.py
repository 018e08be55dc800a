"""The conformance cases, replayed as JSON over HTTP, with the very checks of test_replay.py."""

import math
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status
from grpc_status import rpc_status

from tests.conformance import test_replay as replay
from tests.conformance.test_replay import APPLICANTS, CASES, REFUSED, launch  # noqa: F401
from tests.support.http_api import address_of, connect, post, validator
from tests.support.processes import wait_until
from triad_server.service.parsing import SERVICE
from triad_server.wire.applicants import native
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.errors_pb2 import ErrorReason


class HttpFailure(grpc.RpcError):
    """A failure over HTTP, in the form in which the checks expect one."""

    def __init__(self, error):
        status = Status(code=error.code, message=error.message)
        reason = ErrorReason.Name(error.reason)
        status.details.add().Pack(ErrorInfo(reason=reason, domain="triad", metadata=error.metadata))
        self._status = rpc_status.to_status(status)

    def code(self):
        return self._status.code

    def details(self):
        return self._status.details

    def trailing_metadata(self):
        return self._status.trailing_metadata


def call(target, rpc, request):
    if isinstance(request, pb.ExplainRequest | pb.WhatWouldChangeRequest):
        # JSON has no number for NaN or infinity, so a caller sends their names.
        for value in request.features.fields.values():
            if isinstance(number := native(value), float) and not math.isfinite(number):
                value.string_value = "NaN" if math.isnan(number) else "Infinity"
    reply = post(target, rpc.name, MessageToDict(request))
    if reply.status != 200:
        raise HttpFailure(reply.error())
    # The validator would take many seconds over the one reply of 10,000 rows, which are all alike.
    if len(reply.body) < 2**20:
        validator(rpc.name, "200").validate(reply.json())
    return ParseDict(reply.json(), getattr(pb, rpc.output_type.name)())


def client_of(target):
    stub = SimpleNamespace(**{rpc.name: partial(call, target, rpc) for rpc in SERVICE.methods})
    return SimpleNamespace(stub=stub)


@pytest.fixture(scope="module")
def client(launch):  # noqa: F811
    with launch("--http-api", "127.0.0.1:0") as server:
        yield client_of(address_of(server))


@pytest.mark.parametrize("name", APPLICANTS)
def test_explain(client, name):
    replay.test_explain(client, name)


@pytest.mark.parametrize("batch", CASES["batches"], ids=lambda batch: batch["name"])
def test_batch(client, batch):
    replay.test_batch(client, batch)


@pytest.mark.parametrize("search", CASES["searches"], ids=lambda search: search["name"])
def test_search(client, search):
    replay.test_search(client, search)


@pytest.mark.parametrize("name", REFUSED)
def test_a_search_fails_as_explain_does(client, name):
    replay.test_a_search_fails_as_explain_does(client, name)


def test_shutting_down_and_restart(launch):  # noqa: F811
    """A stopping server sends its clients elsewhere, and its successor can take its port at once.

    tests/service/test_http_connections.py has the errors of the scenarios that need a stream.
    """
    name = CASES["scenarios"]["restart"]["applicant"]
    with launch("--http-api", "127.0.0.1:0", "--shutdown-delay", "2") as first:
        address = address_of(first)
        with closing(connect(address)) as kept:
            replay.test_explain(client_of(kept), name)
            first.process.terminate()
            wait_until(lambda: first.logged("stopping"))
            last = post(kept, "ListModels", {})
        assert (last.status, last.headers["Connection"]) == (200, "close")
        assert first.process.wait(30) == 0
    with pytest.raises(ConnectionRefusedError):
        post(address, "ListModels", {})
    with launch("--http-api", address):
        replay.test_explain(client_of(address), name)
