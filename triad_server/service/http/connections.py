"""The open HTTP connections, whose number and idle time are bounded.

One rule covers idle clients, slow headers, slow bodies and replies that are not taken: a connection
is closed once the server has waited too long for its client.
"""

import asyncio
import logging
import math
import time
from typing import cast

from aiohttp import web

from triad_server.service.http.errors import refusal

# Longer than the 60 s for which load balancers commonly keep a connection, so that they close it
# first. Otherwise a balancer could send a request on a connection that is just being closed.
PATIENCE_SECONDS = 65


class Connections:
    """The connections, with the time since which each has kept the server waiting, if it has."""

    def __init__(self, maximum: int, max_age: float) -> None:
        self.maximum, self.max_age = maximum, max_age or math.inf
        self.is_stopping = False
        self.open: set[Connection] = set()
        # In the order of insertion, so the connection that has waited longest is the first.
        self.waiting_since: dict[Connection, float] = {}

    def make_room(self) -> bool:
        """Make room for one more, at the cost of the longest wait. Return whether there is room."""
        if len(self.open) >= self.maximum and self.waiting_since:
            next(iter(self.waiting_since)).abort()
        return len(self.open) < self.maximum

    async def close_stalled(self) -> None:
        """Close the connections that have waited too long, until cancelled."""
        while True:
            await asyncio.sleep(PATIENCE_SECONDS / 20)
            oldest_allowed = time.monotonic() - PATIENCE_SECONDS
            for connection, since in list(self.waiting_since.items()):
                if since < oldest_allowed:
                    connection.abort()


class Connection(web.RequestHandler):
    """One client's connection. It counts as open from before its TLS handshake."""

    opening: asyncio.Task[None]

    def __init__(self, server: web.Server, connections: Connections) -> None:
        # aiohttp logs a client's mistakes as errors, so `handle_error` logs them in its place.
        quiet = logging.Logger(__name__, logging.CRITICAL)
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, logger=quiet, access_log=None, auto_decompress=False)  # type: ignore[arg-type]
        self._all, self._retires_at = connections, time.monotonic() + connections.max_age
        self._socket: asyncio.Transport | None = None
        connections.open.add(self)
        self.await_client()

    @property
    def should_close(self) -> bool:
        """Whether the next reply should send the client to connect anew, perhaps elsewhere."""
        return self._all.is_stopping or time.monotonic() > self._retires_at

    def await_client(self) -> None:
        """Start timing a wait for the client to send a request, or to take a reply."""
        self.stop_awaiting_client()
        if self in self._all.open:
            self._all.waiting_since[self] = time.monotonic()

    def stop_awaiting_client(self) -> None:
        self._all.waiting_since.pop(self, None)

    def abort(self) -> None:
        """Close at once. A plain close would wait for the client to take what is still unsent."""
        self._forget()
        self.opening.cancel()
        if self._socket:
            self._socket.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def handle_error(self, *_: object, **__: object) -> web.StreamResponse:
        """Refuse malformed HTTP. aiohttp's own reply quotes the bytes, which may be a body's."""
        reply = refusal(400, "invalid_argument", "the request is not valid HTTP/1.1")
        reply.force_close()
        return reply

    def _forget(self) -> None:
        self._all.open.discard(self)
        self.stop_awaiting_client()
