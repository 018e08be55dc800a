"""The optional HTTP listener for probes and metrics.

Kubernetes dials a gRPC probe at the Pod's address in plaintext, so it reaches neither a loopback
nor a TLS listener.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from triad_server.errors import InputError
from triad_server.service.listeners import TcpAddress
from triad_server.service.logs import log


@contextmanager
def serving_http(listen: str, metrics: CollectorRegistry, ready: threading.Event) -> Iterator[None]:
    address = TcpAddress.parse(listen)

    class ProbeHandler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, body = _answer(self.path.partition("?")[0], metrics, ready.is_set())
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing: probes come every few seconds."""

    class ProbeServer(ThreadingTCPServer):
        address_family = socket.AF_INET6 if address.host.version == 6 else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def handle_error(self, request: object, client_address: object) -> None:
            """Ignore a client that hangs up, since a traceback would break the JSON log."""

    try:
        server = ProbeServer((str(address.host), address.port), ProbeHandler)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=(0.1,), name="http", daemon=True).start()
    log("http listening", address=str(TcpAddress(address.host, server.server_address[1])))
    with server:
        try:
            yield
        finally:
            server.shutdown()


def _answer(path: str, metrics: CollectorRegistry, ready: bool) -> tuple[HTTPStatus, bytes]:
    if path == "/metrics":
        return HTTPStatus.OK, generate_latest(metrics)
    if path == "/livez" or (path == "/readyz" and ready):
        return HTTPStatus.OK, b"ok\n"
    if path == "/readyz":
        return HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n"
    return HTTPStatus.NOT_FOUND, b"try /livez, /readyz or /metrics\n"
