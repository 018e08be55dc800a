import json
import os
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.service.harness import (
    NOT_SERVING,
    SERVING,
    Scrape,
    failure,
    health,
    http_get,
    idle_stream,
    kind,
    request,
)
from tests.support.portfolios import columns_of
from tests.support.processes import Server, run_triad, wait_until
from triad_server.cli.serve import FLAGS, read_settings
from triad_server.errors import InputError
from triad_server.service.settings import Settings
from triad_server.wire.generated.v1 import service_pb2 as pb

# The real command, but warming up and explaining wait while a file exists.
PAUSING = """
import os, time
from triad_server.cli.main import main
from triad_server.service.admission.control import Admission
from triad_server.wire.explanations import ExplanationWriter

# Paused work is not cheap, so it belongs on a worker.
Admission._is_idle = lambda _: False

def write(*arguments, unpaused=ExplanationWriter.write, **options):
    while os.path.exists(os.environ["PAUSE"]):
        open(os.environ["PAUSE"] + ".reached", "w").close()
        time.sleep(0.01)
    return unpaused(*arguments, **options)

ExplanationWriter.write = write
main()
"""
STOPPING = ("UNAVAILABLE", "SHUTTING_DOWN")


@pytest.fixture
def paused(exact_bundle, tmp_path):
    """A server that is stuck warming up its model, and the file that holds it."""
    (pause := tmp_path / "pause").touch()
    flags = ["--http", "127.0.0.1:0", "--shutdown-grace", "3600"]
    command = [sys.executable, "-c", PAUSING]
    server = Server(exact_bundle, *flags, command=command, env={"PAUSE": str(pause)})
    try:
        wait_until(
            lambda: server.logged("http listening") and pause.with_suffix(".reached").exists()
        )
        yield server, pause
    finally:
        pause.unlink(missing_ok=True)
        server.stop()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_until_warm_it_is_alive_unready_closed_and_can_be_stopped(paused, stop):
    server, _ = paused
    assert [http_get(server, path)[0] for path in ("/livez", "/readyz")] == [200, 503]
    sockets = psutil.Process(server.process.pid).net_connections()
    ports = [each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN]
    assert ports == [int(server.http.rpartition(":")[2])]
    server.process.send_signal(stop)
    assert server.process.wait(60) == 0


def test_sigterm_finishes_accepted_work_and_waits_for_nothing_else(paused, portfolio):
    server, pause = paused
    pause.unlink()
    with server, idle_stream(server.stub) as (idle, _), idle_stream(server.stub) as (busy, outbox):
        assert http_get(server, "/readyz")[0] == 200
        watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == SERVING
        pause.with_suffix(".reached").unlink()
        pause.touch()
        outbox.put(request(request_id="accepted"))
        wait_until(pause.with_suffix(".reached").exists)
        batch = pb.BatchExplainRequest(columns=columns_of(portfolio[0]))
        accepted = [server.stub.Explain.future(request()), server.stub.BatchExplain.future(batch)]
        wait_until(lambda: Scrape(server).total("triad_in_flight") == 4)

        server.process.terminate()
        assert next(watch).status == NOT_SERVING
        assert kind(failure(idle)) == STOPPING
        assert health(server.channel, "triad.v1.TriadService") == NOT_SERVING
        assert [http_get(server, path)[0] for path in ("/livez", "/readyz")] == [200, 503]
        assert kind(failure(server.stub.Explain.future(request()))) == STOPPING
        server.process.terminate()
        pause.unlink()

        assert accepted[0].result().explanation.reasons
        assert len(accepted[1].result().results) == len(portfolio[0])
        assert next(busy).response.request_id == "accepted"
        assert kind(failure(busy)) == STOPPING
        # The grace is an hour, and the Watch is still open.
        assert server.process.wait(60) == 0
    assert "".join(line for line in server.lines if not line.startswith("{")) == ""
    assert server.logged("stopped")


def test_it_serves_through_the_shutdown_delay(exact_bundle):
    with Server(exact_bundle, "--shutdown-delay", "3600") as server:
        server.process.terminate()
        wait_until(lambda: health(server.channel) == NOT_SERVING)
        assert server.stub.Explain(request()).explanation.reasons
        server.process.kill()


def test_an_absent_collector_fails_neither_calls_nor_the_exit(exact_bundle):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        flags = ["--otlp-endpoint", f"http://127.0.0.1:{deaf.getsockname()[1]}"]
        with Server(exact_bundle, *flags, env={"no_grpc_proxy": "127.0.0.1"}) as server:
            assert server.stub.Explain(request()).explanation.reasons
            assert server.stop() == 0
    assert all(json.loads(line) for line in server.lines)


def test_serving_imports_only_what_the_bundles_need(exact_bundle, approximate_bundle, tmp_path):
    def imported():
        timed = [line for line in list(server.lines) if line.startswith("import time:")]
        return {line.rpartition("|")[2].strip().partition(".")[0] for line in timed}

    heavy = {
        "pandas",
        "interpret",
        "matplotlib",
        "sklearn",
        "lightgbm",
        "pyarrow",
        "typer",
        "numba",
    }
    shutil.copy(exact_bundle, tmp_path)
    flags = ["--reload-interval", "0.05"]
    with Server(tmp_path, *flags, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        server.stub.Explain(request())
        assert "numpy" in imported() and not imported() & heavy
        (tmp_path / "approximate.triad").symlink_to(approximate_bundle)
        wait_until(lambda: len(server.logged("model loaded")) == 2, 300)
        server.stub.Explain(request(model="approximate"))
        assert imported() & heavy == {"numba"}


@pytest.fixture
def parse(monkeypatch):
    """The settings that the command would serve with, flat."""
    original = os.environ.copy()

    def parse(*arguments, **env):
        monkeypatch.setattr(os, "environ", original | env)
        return flat(read_settings(arguments))

    return parse


def flat(settings):
    fields = asdict(settings)
    return fields.pop("transport") | fields.pop("limits") | fields


def test_every_setting_is_a_flag_and_a_variable(parse):
    defaults = parse("m.triad")
    assert defaults == flat(Settings(defaults["bundles"]))
    assert {"bundles", *FLAGS} == set(defaults)
    texts = {"socket_mode": "600", "log_level": "error", "score_tolerance": "0.5"}
    for name in defaults.keys() - {"bundles"}:
        flag, text = "--" + name.replace("_", "-"), texts.get(name, "7")
        arguments, text = ([flag], "true") if defaults[name] is False else ([flag, text], text)
        changed = parse("m.triad", *arguments)
        assert [key for key in defaults if changed[key] != defaults[key]] == [name]
        assert parse("m.triad", **{f"TRIAD_{name.upper()}": text}) == changed
    listed = parse(TRIAD_BUNDLES="a b:c", TRIAD_LISTEN="unix:s [::1]:1")
    assert listed == parse("a b", "c", "--listen", "unix:s", "--listen", "[::1]:1")
    assert parse("m.triad", "--threads", "3", TRIAD_THREADS="2")["threads"] == 3


@pytest.mark.parametrize(
    "flag",
    [
        "--max-streams=0",
        "--max-nesting=33",
        "--socket-mode=rw",
        "--score-tolerance=nan",
        "--reload-interval=nan",
        "--log-level=loud",
        "--max-stream=1",
    ],
)
def test_a_senseless_setting_is_refused(parse, flag):
    with pytest.raises(InputError, match=flag.partition("=")[0]):
        parse("m.triad", flag)


@pytest.mark.parametrize("name", ["TRIAD_TLS_CLIENTCA", "TRIAD_TLS_CA", "TRIAD_MAX_STREAM"])
def test_a_misspelt_variable_is_refused(parse, name):
    with pytest.raises(InputError, match=f"{name} is no setting"):
        parse("m.triad", **{name: "3"})


def test_other_programs_variables_are_left_alone(parse):
    others = ["DATA_DIR", "PYTHON", "PORT", "TLS_PORT", "HTTP_PORT_80_TCP", "SERVICE_HOST"]
    assert parse("m.triad", **{f"TRIAD_{name}": "x" for name in others}) == parse("m.triad")


def test_callers_that_race_the_exit_can_all_retry(exact_bundle):
    with Server(exact_bundle) as server, ThreadPoolExecutor(8) as pool:

        def keep_calling():
            codes = set()
            while server.process.poll() is None:
                codes.add(server.stub.Explain.future(request(), timeout=60).code())
            return codes

        callers = [pool.submit(keep_calling) for _ in range(8)]
        wait_until(lambda: server.logged("call"))
        server.process.send_signal(signal.SIGHUP)
        assert server.stop() == 0
        codes = set().union(*(caller.result() for caller in callers))
    assert codes == {grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE}


def test_a_malformed_collector_address_is_one_message(exact_bundle):
    run = run_triad("serve", exact_bundle, "--otlp-endpoint", "http://[bad", timeout=120)
    assert (run.returncode, len(run.stderr.splitlines())) == (2, 1)


def test_nothing_to_serve_is_one_message_and_exit_2(tmp_path, exact_bundle):
    def complaint():
        run = run_triad("serve", tmp_path, "--listen", "127.0.0.1:0", timeout=120)
        assert run.returncode == 2
        (line,) = run.stderr.splitlines()
        return line

    assert "no .triad file" in complaint()
    (tmp_path / "m.triad").write_bytes(exact_bundle.read_bytes()[:-1])
    assert "truncated" in complaint()
