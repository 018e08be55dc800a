from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pandas as pd
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.support.http_api import address_of
from tests.support.processes import Server, wait_until
from triad_server import TriadExplainer, fit_lgbm_gam


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        scopes = [scope for each in request.resource_spans for scope in each.scope_spans]
        self.spans += [span for scope in scopes for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture(scope="session")
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(0).wait()


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """A model of 300 features, with names that are long and take three bytes a character."""
    names = ["延" * 3000, *(f"{'延滞' * 60}{at}" for at in range(299))]
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 3, (200, 300)), columns=names)
    fitted = fit_lgbm_gam(X, X.sum(axis=1), n_bags=2, n_rounds=150, progress=False)
    explainer = TriadExplainer(fitted, X, adverse="high")
    explainer.save(path := tmp_path_factory.mktemp("wide") / "wide.triad")
    return SimpleNamespace(X=X, path=path, explainer=explainer)


@pytest.fixture(scope="session")
def server(exact_bundle, approximate_bundle, wide, collector):
    """One `triad serve` with default limits, for every test that leaves it as it was."""
    observed = ["--http", "127.0.0.1:0", "--otlp-endpoint", collector.url]
    observed += ["--http-api", "127.0.0.1:0"]
    env = {"OTEL_BSP_SCHEDULE_DELAY": "50", "no_grpc_proxy": "127.0.0.1"}
    server = Server(exact_bundle, approximate_bundle, wide.path, *observed, env=env)
    # On a busy machine, Numba's first compilation can outlast the usual wait.
    wait_until(lambda: server.logged("serving") or server.process.poll() is not None, 600)
    with server:
        yield server


@pytest.fixture(scope="session")
def api(server):
    """The address of that server's HTTP API."""
    return address_of(server)
