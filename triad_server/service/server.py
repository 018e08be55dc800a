"""The sidecar's life: load and verify, open the port, serve, drain, exit."""

import asyncio
import gc
import os
import signal
import sys
import threading
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from triad_server.service.grpc.private import is_worth_logging
from triad_server.service.grpc.server import GrpcServer
from triad_server.service.listeners import Listeners
from triad_server.service.logs import JsonLines, log, start_logging
from triad_server.service.metrics import SampleCollector, Samples, model_samples, record_samples
from triad_server.service.probes import serving_http
from triad_server.service.recorder import Recorder
from triad_server.service.registry import Registry
from triad_server.service.rpcs import Rpcs
from triad_server.service.settings import Settings
from triad_server.service.telemetry import Telemetry
from triad_server.service.watcher import Watcher

if TYPE_CHECKING:
    from triad_server.service.http.server import HttpServer

# How long to wait before exiting, so that the last replies leave the socket.
_LINGER_SECONDS = 0.25


def serve(settings: Settings) -> NoReturn:
    """Run until SIGTERM or SIGINT, then end the process."""
    # Reloading a bundle runs Python code in another thread. At the default interval, that thread
    # would keep the GIL from calls for 5 ms at a time.
    sys.setswitchinterval(0.0005)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    with ExitStack() as stack:
        logs = stack.enter_context(closing(start_logging(settings.log_level)))
        logs.addFilter(is_worth_logging)
        listeners = Listeners(settings.transport)
        metrics, ready, loop = CollectorRegistry(), threading.Event(), uvloop.new_event_loop()
        registry = Registry(settings.max_versions, settings.default_model)
        tracing = recorder = None
        if settings.record:
            tolerance = settings.limits.score_tolerance
            recorder = Recorder(
                settings.record,
                settings.record_file_bytes,
                tolerance,
                loop,
                settings.record_group_read,
            )
            stack.enter_context(closing(recorder))
            metrics.register(
                SampleCollector(partial(record_samples, recorder.journal, settings.record))
            )
        if settings.otlp_endpoint:
            from triad_server.service.tracing import Tracing

            tracing = stack.enter_context(closing(Tracing(settings.otlp_endpoint)))
        telemetry = Telemetry(metrics, tracing)
        rpcs = Rpcs(settings, registry, telemetry, recorder)
        stack.enter_context(closing(rpcs.admission))
        http_api = None
        if settings.http_api:
            from triad_server.service.http.server import HttpServer

            http_api = HttpServer(settings.http_api, settings, rpcs)
        watcher = Watcher(
            settings.bundles,
            registry,
            settings.unload_after,
            settings.require_approved,
            settings.record,
        )
        ProcessCollector(registry=metrics)
        metrics.register(SampleCollector(partial(model_samples, registry)))
        metrics.register(SampleCollector(partial(_server_samples, rpcs, watcher, logs)))
        if settings.http:
            stack.enter_context(serving_http(settings.http, metrics, ready))
        watcher.load_all()
        # Exempt everything loaded so far from garbage collection. Otherwise each full collection
        # would stall calls while it walks the libraries' objects, and would come so rarely that
        # failed calls' requests stay in memory for long.
        gc.collect()
        gc.freeze()
        if settings.reload_interval:
            stack.enter_context(watcher.watching(settings.reload_interval))
        # The name keeps the gRPC server from being collected, which would stop it.
        running = _run(settings, rpcs, listeners, http_api, metrics, ready)
        _still_open = loop.run_until_complete(running)
        listeners.remove_sockets()
        telemetry.flush()
        log("stopped")
    # Exit without stopping the gRPC server. Its stop() answers calls that arrive just then with
    # CANCELLED, which clients do not retry. They do retry the UNAVAILABLE of a closed connection.
    os._exit(0)


async def _run(
    settings: Settings,
    rpcs: Rpcs,
    listeners: Listeners,
    http_api: "HttpServer | None",
    metrics: CollectorRegistry,
    ready: threading.Event,
) -> GrpcServer:
    stop = asyncio.Event()
    for stop_signal in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop.set)
    server = GrpcServer(settings, rpcs, metrics)
    if http_api:
        log("http api listening", address=http_api.start())
    addresses = await server.start(listeners)
    ready.set()
    threads, record = settings.worker_threads, settings.record and str(settings.record)
    log("serving", addresses=addresses, tls=settings.transport.tls, threads=threads, record=record)

    await stop.wait()
    ready.clear()
    if http_api:
        http_api.enter_graceful_shutdown()
    await server.health.enter_graceful_shutdown()
    log("stopping")
    await asyncio.sleep(settings.shutdown_delay)
    await rpcs.drain(settings.shutdown_grace)
    await asyncio.sleep(_LINGER_SECONDS)
    return server


def _server_samples(rpcs: Rpcs, watcher: Watcher, logs: JsonLines) -> Samples:
    for kind, limit in rpcs.admission.limits.items():
        yield "in_flight", limit.in_flight, {"kind": kind}
    for result, count in watcher.reloads.items():
        yield "reloads_total", count, {"result": result}
    yield "bundles_rejected", len(watcher.rejected), {}
    yield "log_lines_dropped_total", logs.dropped, {}
