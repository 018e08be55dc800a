"""A server whose insides a test can reach, and ways to read what any server says."""

import asyncio
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from queue import SimpleQueue

import grpc
import uvloop
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_status import rpc_status
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from triad_server.bundle import file as bundle_file
from triad_server.service.grpc.server import GrpcServer
from triad_server.service.listeners import Listeners
from triad_server.service.recorder import Recorder
from triad_server.service.registry import Registry
from triad_server.service.rpcs import Rpcs
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits, Settings, Transport
from triad_server.service.telemetry import Telemetry
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.errors_pb2 import Error, ErrorReason
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

APPLICANT = {"income": None, "debt ratio": 0.9, "late": 2, "job": "self", "noise": 0.1}
BODY = {"model": "exact", "features": APPLICANT}
NO_PROXY = [("grpc.enable_http_proxy", 0)]
SERVING = health_pb2.HealthCheckResponse.SERVING
NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING


def request(changes=None, model="exact", **fields):
    return pb.ExplainRequest(model=model, features=APPLICANT | (changes or {}), **fields)


def json_batch(rows):
    return {
        "model": "exact",
        "includeFeatures": True,
        "columns": [
            {"name": name, "texts": [str(value)] * rows, "missing": [value is None] * rows}
            for name, value in APPLICANT.items()
        ],
    }


def messages(requests):
    return (pb.ExplainStreamRequest(request=each) for each in requests)


def without_id(response):
    """All of a response but its decision id, which is new for each call."""
    assert response.decision_id
    response.ClearField("decision_id")
    return response


def failure(call):
    """A failed call's status and ErrorInfo, in the form that streams and batches use."""
    assert call.code() != grpc.StatusCode.OK
    status, info = rpc_status.from_call(call), error_details_pb2.ErrorInfo()
    assert status.details[0].Unpack(info) and info.domain == "triad"
    reason = ErrorReason.Value(info.reason)
    return Error(code=status.code, message=status.message, reason=reason, metadata=info.metadata)


def kind(error):
    status = next(code.name for code in grpc.StatusCode if code.value[0] == error.code)
    return status, ErrorReason.Name(error.reason).removeprefix("ERROR_REASON_")


def health(channel, service=""):
    asked = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Check(asked, timeout=60).status


@contextmanager
def idle_stream(stub):
    """A stream that the server has admitted, and a queue through which to send on it."""
    outbox = SimpleQueue()
    stream = stub.ExplainStream(messages(iter(outbox.get, None)))
    try:
        stream.initial_metadata()
        yield stream, outbox
    finally:
        outbox.put(None)
        stream.cancel()


def http_get(server, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(server.http + path) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, ""


class Scrape:
    def __init__(self, server):
        self.text = http_get(server, "/metrics")[1]
        self.samples = [s for f in text_string_to_metric_families(self.text) for s in f.samples]

    def total(self, name, **labels):
        named = [sample for sample in self.samples if sample.name == name]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


class InProcess:
    """The real server on a real socket, with workers that a test can keep busy."""

    def __init__(self, bundle, record=None, **limits):
        self.served = ServedModel("exact", bundle_file.load(bundle))
        self.served.is_cheap = False  # So that even a lone call waits for the worker.
        self.registry, self.metrics = Registry(max_versions=2), CollectorRegistry()
        self.registry.put(self.served)
        transport = Transport(("127.0.0.1:0",))
        self._settings = Settings((), transport, Limits(**limits), threads=1, record=record)
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.recorder = record and Recorder(record, 2**28, Limits.score_tolerance, self._loop)
        self.rpcs = Rpcs(self._settings, self.registry, Telemetry(self.metrics), self.recorder)
        self.admission = self.rpcs.admission

    def __enter__(self):
        async def start():
            server = GrpcServer(self._settings, self.rpcs, self.metrics)
            (address,) = await server.start(Listeners(self._settings.transport))
            self._server, self.port = server.server, int(address.rpartition(":")[2])

        self._thread.start()
        self.run(start()).result()
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", NO_PROXY)
        self.stub = TriadServiceStub(self.channel)
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.run(self._server.stop(0)).result()
        self.admission.close()
        if self.recorder:
            self.recorder.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def inside(self, kind):
        return self.admission.limits[kind].in_flight

    def calls(self, method, code="OK"):
        labels = {"method": method, "code": code}
        return self.metrics.get_sample_value("triad_calls_total", labels) or 0

    @property
    def explained(self):
        return int(self.served.tally.statuses.sum())

    @contextmanager
    def busy(self):
        """Occupy the worker of the model that is served."""
        release = threading.Event()
        self.admission.workers(self.served).pool.submit(release.wait)
        try:
            yield
        finally:
            release.set()
