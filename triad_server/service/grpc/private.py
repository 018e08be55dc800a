"""Every use of grpcio's private parts. An upgrade may remove one, so each has a fallback."""

import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import grpc

from triad_server.service.admission.backlog import Backlog

_CORE = "grpc._cython.cygrpc"


def server_with_backlogs(
    backlog_of: Callable[[str], Backlog], options: Sequence[tuple[str, int]]
) -> grpc.aio.Server | None:
    """Make a server that takes each RPC's calls through its backlog, or return None if unable.

    `grpc.aio` keeps one accept pending for each RPC, and has no setting for more.
    """
    try:
        core: Any = import_module(_CORE)
        plain, accept = core.AioServer, core.AioServer._request_registered_call

        class BackloggedServer(plain):  # type: ignore[misc, valid-type]
            def _request_registered_call(self, path: bytes) -> Awaitable[object]:
                return backlog_of(path.decode()).take(partial(accept, self, path))

    except (ImportError, AttributeError, TypeError):
        return None
    core.AioServer = BackloggedServer
    try:
        server = grpc.aio.server(options=options)
    finally:
        core.AioServer = plain
    return server if isinstance(getattr(server, "_server", None), BackloggedServer) else None


def unsuccessful_calls() -> int | None:
    """Count the calls that have started and not succeeded, or return None if unable.

    The count of failures that channelz keeps leaves out the calls that gRPC itself refuses.
    """
    try:
        # The grpcio-channelz package only wraps this function in a gRPC service.
        servers = json.loads(import_module(_CORE).channelz_get_servers(0))["server"]
        counts = [server.get("data", {}) for server in servers]
        return sum(int(c.get("callsStarted", 0)) - int(c.get("callsSucceeded", 0)) for c in counts)
    except (ImportError, AttributeError, TypeError, ValueError, LookupError):
        return None


def is_worth_logging(record: logging.LogRecord) -> bool:
    """Filter out grpcio's error for a reply to a caller who has just left, which is no fault.

    Only the error's text identifies it. If that text changes, the error is logged again.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not (isinstance(error, grpc.aio.InternalError) and '"execute_batch"' in str(error))
