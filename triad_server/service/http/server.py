"""The HTTP server: its port, and the TLS of each connection that it accepts."""

import asyncio
import socket
from dataclasses import replace

from aiohttp import web

from triad_server.errors import InputError
from triad_server.service.http.connections import Connection, Connections
from triad_server.service.http.handler import HttpHandler
from triad_server.service.listeners import Listeners, TcpAddress
from triad_server.service.rpcs import Rpcs
from triad_server.service.settings import Settings
from triad_server.service.tls import Certificates

# Room for clients' idle connections, beyond one for each call in flight. With the default limits,
# the process stays within the 1,024 open files that are commonly allowed.
_SPARE_CONNECTIONS = 512
_RETRY_SECONDS = 0.1


class HttpServer:
    """A server whose address and certificates are checked when it is made, before models load."""

    def __init__(self, address: str, settings: Settings, rpcs: Rpcs) -> None:
        self._address, transport = TcpAddress.parse(address), settings.transport
        self._listeners = Listeners(replace(transport, listen=(str(self._address),)))
        # Elsewhere the server has names that it cannot know. With TLS, a rebound name fails the
        # client's check of the certificate.
        local_names_only = self._address.host.is_loopback and transport.tls == "off"
        self._handler = HttpHandler(rpcs, settings.limits, local_names_only)
        maximum = settings.limits.max_in_flight + _SPARE_CONNECTIONS
        self.connections = Connections(maximum, transport.max_connection_age)
        self.tasks: list[asyncio.Task[None]] = []

    def start(self) -> str:
        """Open the port and serve, on the running event loop. Return the address."""
        return self._listeners.open(self._bind)[0]

    def enter_graceful_shutdown(self) -> None:
        """Close each connection after its next reply, so that clients move to other servers."""
        self.connections.is_stopping = True

    def _bind(self, address: str, certificates: Certificates | None) -> int:
        host, port = self._address
        family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        try:
            listener = socket.create_server(
                (str(host), port),
                family=family,
                backlog=self.connections.maximum,
                dualstack_ipv6=host.version == 6 and host.is_unspecified,
            )
        except (OSError, ValueError):
            problem = "it is in use, or not ours to take"
            raise InputError(f"cannot listen on {address}: {problem}") from None
        listener.setblocking(False)
        work = self._accept(listener, certificates), self.connections.close_stalled()
        self.tasks = list(map(asyncio.create_task, work))
        return int(listener.getsockname()[1])

    async def _accept(self, listener: socket.socket, certificates: Certificates | None) -> None:
        """Accept connections. asyncio's own server could neither limit them nor rotate its TLS."""
        server = web.Server(self._handler.handle, handler_cancellation=True)
        with listener:
            while True:
                try:
                    accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # Such as too many open files, which passes as others are closed.
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                if not self.connections.make_room():
                    accepted.close()
                    continue
                connection = Connection(server, self.connections)
                connection.opening = asyncio.create_task(_open(connection, accepted, certificates))


async def _open(
    connection: Connection, accepted: socket.socket, certificates: Certificates | None
) -> None:
    if certificates:
        certificates.rotate()
    context = certificates.context if certificates else None
    try:
        loop = asyncio.get_running_loop()
        await loop.connect_accepted_socket(lambda: connection, accepted, ssl=context)
    except OSError:  # The handshake failed, or the client left.
        connection.abort()
