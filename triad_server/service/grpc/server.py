"""The gRPC server: its options and ports, with TriadService, health checks and reflection."""

import logging
from functools import partial

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from prometheus_client import CollectorRegistry

from triad_server.errors import InputError
from triad_server.service.grpc import private
from triad_server.service.grpc.handlers import GrpcHandlers
from triad_server.service.listeners import Listeners
from triad_server.service.logs import log
from triad_server.service.metrics import SampleCollector
from triad_server.service.parsing import SERVICE
from triad_server.service.rpcs import Rpcs
from triad_server.service.settings import Settings
from triad_server.service.tls import Certificates


class GrpcServer:
    """A server that must be made on its running event loop."""

    def __init__(self, settings: Settings, rpcs: Rpcs, metrics: CollectorRegistry) -> None:
        backlogs, prefix = rpcs.admission.backlogs, f"/{SERVICE.full_name}/"
        server = private.server_with_backlogs(
            lambda path: backlogs[path.removeprefix(prefix)],
            grpc_options(settings, rpcs.admission.transport_queue),
        )
        if server is None:
            _warn("the backlog has a fixed length, so fewer calls of a flood are answered in time")
            server = grpc.aio.server(options=grpc_options(settings, settings.max_waiting))
        self.server, self.health = server, health.aio.HealthServicer()
        handlers = GrpcHandlers(rpcs, server)
        health_pb2_grpc.add_HealthServicer_to_server(self.health, server)
        services = [SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(services, server)
        if private.unsuccessful_calls() is None:
            _warn("triad_dropped_calls_total stays at 0")
        metrics.register(SampleCollector(partial(handlers.dropped_samples, settings.max_waiting)))

    async def start(self, listeners: Listeners) -> list[str]:
        """Open the ports and serve. Return the addresses."""
        await self.health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        addresses = listeners.open(partial(bind, self.server))
        await self.server.start()
        return addresses


def grpc_options(settings: Settings, max_pending: int) -> list[tuple[str, int]]:
    options = [
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", settings.limits.max_message_bytes),
        ("grpc.server.max_pending_requests", max_pending),
        ("grpc.server.max_pending_requests_hard_limit", max_pending),
        # With this probe, gRPC widens every call's flow-control window to megabytes, and so takes
        # in whole messages that no handler has asked for.
        ("grpc.http2.bdp_probe", 0),
        # Go and Java clients ping as often as every 10 s, and would be disconnected for it.
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.min_ping_interval_without_data_ms", 250),
        # A peer that vanished must not hold one of the streams for hours.
        ("grpc.keepalive_time_ms", 60_000),
    ]
    if age := settings.transport.max_connection_age:
        options.append(("grpc.max_connection_age_ms", round(1000 * age)))
    return options


def bind(server: grpc.aio.Server, address: str, certificates: Certificates | None) -> int:
    """Add an address to the server, and return its port."""
    try:
        if certificates:
            return server.add_secure_port(address, _credentials(certificates))
        return server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}: it is in use, or not ours to take") from None


def _credentials(certificates: Certificates) -> grpc.ServerCredentials:
    def configuration() -> grpc.ServerCertificateConfiguration:
        cert, key, client_ca = certificates.current
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca)

    def before_handshake() -> grpc.ServerCertificateConfiguration | None:
        return configuration() if certificates.rotate() else None

    is_mutual = certificates.current[2] is not None
    return grpc.dynamic_ssl_server_credentials(configuration(), before_handshake, is_mutual)  # type: ignore[arg-type]


def _warn(effect: str) -> None:
    log("grpcio lacks a private part", logging.WARNING, grpcio=grpc.__version__, effect=effect)
