"""The HTTP API's connections: their limits, timeouts, draining and TLS."""

import asyncio
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest

from tests.service.harness import BODY, InProcess, json_batch, kind, request
from tests.service.test_tls import CLIENT, NEW, OLD, STRANGER
from tests.support.http_api import (
    connect,
    head,
    opened,
    post,
    reply_on,
    whole,
)
from tests.support.processes import Server, wait_until
from triad_server.errors import InputError
from triad_server.service.http import connections
from triad_server.service.http.server import HttpServer
from triad_server.service.settings import Limits, Settings, Transport


@contextmanager
def serving(bundle, transport=None, record=None, **limits):
    """A server in this process, whose `api` is the address of its HTTP API."""

    async def start():
        return service.http.start()

    async def stop():
        for each in [*service.http.connections.open]:
            each.abort()
        for task in service.http.tasks:
            task.cancel()
        await asyncio.sleep(0.01)

    with InProcess(bundle, record, **limits) as service:
        settings = Settings((), transport or Transport(), Limits(**limits))
        service.http = HttpServer("127.0.0.1:0", settings, service.rpcs)
        service.api = service.run(start()).result()
        try:
            yield service
        finally:
            service.run(stop()).result()


def is_closed(raw):
    with raw, suppress(ConnectionError):
        return raw.recv(1) == b""
    return True


def test_an_answer_is_on_record_when_it_arrives(exact_bundle, tmp_path):
    with serving(exact_bundle, record=tmp_path) as service:
        answer = post(service.api, "Explain", BODY | {"requestId": "kept"}).json()
        lines = [line for path in tmp_path.rglob("*.jsonl") for line in path.open()]
    (line,) = [line for line in lines if '"kept"' in line]
    assert repr(answer["explanation"]["rawScore"]) in line


def test_the_limits_on_calls_are_shared_with_grpc(exact_bundle):
    with serving(exact_bundle, max_in_flight=1) as service, service.busy():
        waiting = service.stub.Explain.future(request())
        wait_until(lambda: service.inside("calls"))
        error = post(service.api, "Explain", BODY).error()
        assert kind(error) == ("RESOURCE_EXHAUSTED", "OVERLOADED")
        assert post(service.api, "ListModels", {}).status == 200
        waiting.cancel()


def test_a_call_ends_at_its_timeout_or_when_its_caller_leaves(exact_bundle):
    with serving(exact_bundle) as service, service.busy():
        late = post(service.api, "Explain", BODY, Connect_Timeout_Ms="50")
        assert (late.status, late.json()["code"]) == (504, "deadline_exceeded")
        with opened(service.api, whole(BODY)):
            wait_until(lambda: service.inside("calls"))
        wait_until(lambda: service.calls("Explain", "CANCELLED") == 2)
        assert not service.inside("calls")


def test_slow_and_idle_clients_are_closed_but_not_one_that_awaits_its_answer(
    exact_bundle, monkeypatch
):
    monkeypatch.setattr(connections, "PATIENCE_SECONDS", 0.5)
    with serving(exact_bundle) as service:
        with service.busy():
            answered = opened(service.api, whole(BODY))
            sent = b"", b"POST /", head("Explain", 9), head("BatchExplain", 9) + b"{"
            assert all(map(is_closed, [opened(service.api, each) for each in sent]))
            wait_until(lambda: not service.inside("batches"))
        assert reply_on(answered).status == 200 and is_closed(answered)
        # A reply larger than the sockets can hold, which the client does not take.
        with opened(service.api, whole(json_batch(5000), "BatchExplain")):
            wait_until(lambda: service.calls("BatchExplain"))
            wait_until(lambda: not service.http.connections.open)


def test_a_new_connection_displaces_the_longest_idle_and_never_a_busy_one(exact_bundle):
    with serving(exact_bundle) as service:
        service.http.connections.maximum = 2
        with service.busy():
            first = opened(service.api, whole(BODY))
            wait_until(lambda: service.inside("calls") == 1)
            idle, second = opened(service.api), opened(service.api, whole(BODY))
            assert is_closed(idle)
            wait_until(lambda: service.inside("calls") == 2)
            assert is_closed(opened(service.api))
        with first, second:
            assert reply_on(first).status == reply_on(second).status == 200


def test_an_old_connection_is_closed_after_its_reply(exact_bundle, api):
    assert "Connection" not in post(api, "ListModels", {}).headers
    with serving(exact_bundle, Transport(max_connection_age=1e-9)) as service:
        assert post(service.api, "ListModels", {}).headers["Connection"] == "close"


def test_draining_finishes_accepted_calls(exact_bundle):
    with serving(exact_bundle) as service, ThreadPoolExecutor(1) as caller:
        with service.busy():
            accepted = caller.submit(post, service.api, "Explain", BODY)
            wait_until(lambda: service.inside("calls"))
            drained = service.run(service.rpcs.drain(60))
            refused = post(service.api, "ListModels", {}).error()
            assert kind(refused) == ("UNAVAILABLE", "SHUTTING_DOWN") and not drained.done()
        drained.result()
        assert accepted.result().status == 200


def test_mutual_tls_with_rotating_files(exact_bundle, tmp_path):
    def accepts(trusted, client=None):
        context = ssl.create_default_context(cadata=trusted.cert.decode())
        context.verify_flags = ssl.VERIFY_DEFAULT
        if client:
            (own := tmp_path / "own").write_bytes(client.cert + client.key)
            context.load_cert_chain(own)
        with closing(connect(service.api, context)) as connection, suppress(OSError):
            return post(connection, "ListModels", {}, Host="triad.example").status == 200
        return False

    cert, key, ca = paths = [tmp_path / name for name in ("cert", "key", "ca")]
    for path, content in zip(paths, (OLD.cert, OLD.key, CLIENT.cert), strict=True):
        path.write_bytes(content)
    with serving(exact_bundle, Transport(tls_cert=cert, tls_key=key, tls_client_ca=ca)) as service:
        assert accepts(OLD, CLIENT) and not accepts(OLD) and not accepts(OLD, STRANGER)
        with pytest.raises(OSError):
            post(service.api, "ListModels", {})
        cert.write_bytes(NEW.cert)
        assert accepts(OLD, CLIENT), "half done: the key is still the old one"
        key.write_bytes(NEW.key)
        ca.write_bytes(STRANGER.cert)
        assert accepts(NEW, STRANGER) and not accepts(NEW, CLIENT) and not accepts(OLD, STRANGER)
        wait_until(lambda: not service.http.connections.open)


def test_plaintext_beyond_loopback_is_refused():
    # Making the server binds nothing.
    for address in "0.0.0.0:0", "[::]:0":
        with pytest.raises(InputError, match="plaintext"):
            HttpServer(address, Settings(()), None)
        HttpServer(address, Settings((), Transport(allow_plaintext=True)), None)
    with pytest.raises(InputError, match="not an address"):
        HttpServer("8080", Settings(()), None)


def test_a_port_in_use_is_one_message(api):
    with pytest.raises(InputError, match="in use"):
        HttpServer(api, Settings(()), None).start()


def test_without_the_flag_nothing_of_it_is_imported(exact_bundle):
    with Server(exact_bundle, env={"PYTHONPROFILEIMPORTTIME": "1"}) as plain:
        plain.stub.Explain(request())
        assert not plain.logged("http api listening")
    timed = [line for line in plain.lines if line.startswith("import time:")]
    modules = {line.rpartition("|")[2].strip() for line in timed}
    assert "triad_server.service.rpcs" in modules
    assert not modules & {"triad_server.service.http", "aiohttp", "protobuf"}
