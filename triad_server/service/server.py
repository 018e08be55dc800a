"""The sidecar's life: load and verify, open the port, serve, drain, exit."""

import asyncio
import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NoReturn

import grpc
import uvloop
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics

from triad_server.cpu import usable_cores
from triad_server.service import handlers
from triad_server.service.backlog import Backlog
from triad_server.service.dropped import DroppedCollector
from triad_server.service.listeners import Listeners
from triad_server.service.logs import log, start_logging
from triad_server.service.metrics import ModelCollector, RecordCollector, ServerCollector
from triad_server.service.probes import serving_http
from triad_server.service.recorder import Recorder
from triad_server.service.registry import Registry
from triad_server.service.servicer import TriadServicer
from triad_server.service.settings import Settings
from triad_server.service.telemetry import Telemetry
from triad_server.service.watcher import Watcher

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Only NumPy and the TreeSHAP kernel release the GIL, so more threads would just wait.
_MOST_THREADS = 4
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
        listeners = Listeners(settings.transport)
        metrics, ready, loop = CollectorRegistry(), threading.Event(), uvloop.new_event_loop()
        registry = Registry(settings.max_versions)
        tracing = recorder = None
        if settings.record:
            tolerance = settings.limits.score_tolerance
            recorder = Recorder(settings.record, settings.record_file_bytes, tolerance, loop)
            stack.enter_context(closing(recorder))
            metrics.register(RecordCollector(recorder.journal, settings.record))
        if settings.otlp_endpoint:
            from triad_server.service.tracing import Tracing

            tracing = stack.enter_context(closing(Tracing(settings.otlp_endpoint)))
        threads = settings.threads or min(usable_cores(), _MOST_THREADS)
        pool = stack.enter_context(ThreadPoolExecutor(threads, "worker"))
        slow_pool = stack.enter_context(ThreadPoolExecutor(threads, "slow-worker"))
        telemetry, backlog = Telemetry(metrics, tracing), Backlog(settings.max_waiting)
        servicer = TriadServicer(
            registry, settings.limits, telemetry, backlog, pool, threads, recorder, slow_pool
        )
        watcher = Watcher(
            settings.bundles, registry, settings.unload_after, settings.require_approved
        )
        ProcessCollector(registry=metrics)
        metrics.register(DroppedCollector(telemetry, servicer.gates.values(), settings.max_waiting))
        metrics.register(ModelCollector(registry))
        metrics.register(ServerCollector(watcher, servicer.gates, logs))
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
        _still_open = loop.run_until_complete(_run(settings, servicer, listeners, ready, threads))
        listeners.remove_sockets()
        telemetry.flush()
        log("stopped")
    # Exit without stopping the gRPC server. Its stop() answers calls that arrive just then with
    # CANCELLED, which clients do not retry. A closed connection gives them UNAVAILABLE, which they
    # do.
    os._exit(0)


async def _run(
    settings: Settings,
    servicer: TriadServicer,
    listeners: Listeners,
    ready: threading.Event,
    threads: int,
) -> grpc.aio.Server:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for stop_signal in _STOP_SIGNALS:
        loop.add_signal_handler(stop_signal, stop.set)
    server, checks = await build_server(settings, servicer)
    addresses = listeners.open(server)
    await server.start()
    ready.set()
    record = settings.record and str(settings.record)
    log("serving", addresses=addresses, tls=settings.transport.tls, threads=threads, record=record)

    await stop.wait()
    ready.clear()
    await checks.enter_graceful_shutdown()
    log("stopping")
    await asyncio.sleep(settings.shutdown_delay)
    await servicer.drain(settings.shutdown_grace)
    await asyncio.sleep(_LINGER_SECONDS)
    return server


async def build_server(
    settings: Settings, servicer: TriadServicer
) -> tuple[grpc.aio.Server, health.aio.HealthServicer]:
    server = servicer.backlog.server(grpc_options(settings))
    handlers.bind(servicer, server, settings.limits)
    checks = health.aio.HealthServicer()
    await checks.set(handlers.SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    services = [handlers.SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(services, server)
    return server, checks


def grpc_options(settings: Settings) -> list[tuple[str, int]]:
    options = [
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", settings.limits.max_message_bytes),
        # Otherwise gRPC widens every call's window to megabytes, and so takes in whole messages
        # that no handler has asked for.
        ("grpc.http2.bdp_probe", 0),
        # Go and Java clients ping as often as every 10 s, and would be dropped for it.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 250),
        # A peer that vanished must not hold one of the streams for hours.
        ("grpc.keepalive_time_ms", 60_000),
    ]
    if age := settings.transport.max_connection_age:
        options.append(("grpc.max_connection_age_ms", round(1000 * age)))
    return options
