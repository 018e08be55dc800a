"""The unary calls of the Connect protocol, which are passed to `Rpcs`."""

import asyncio
import ipaddress
import time
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError, HttpVersion11

from triad_server.errors import InputError, LimitError, TriadError
from triad_server.service import parsing, proto_json
from triad_server.service.http.connections import Connection
from triad_server.service.http.errors import error_reply, failure, refusal
from triad_server.service.logs import internal_error
from triad_server.service.parsing import SERVICE
from triad_server.service.rpcs import Caller, Rpcs
from triad_server.service.settings import Limits

_JSON, _PROTO = "application/json", "application/proto"
# A browser sends neither type to another origin without a CORS preflight, which is refused.
_PARSERS = {_JSON: proto_json.parse, _PROTO: parsing.parse}
_RPCS = {f"/{SERVICE.full_name}/{rpc.name}": rpc for rpc in SERVICE.methods}
_LOG_FIELDS = {"protocol": "connectrpc"}


class HttpHandler:
    """The handler of every request. `local_names_only` refuses a Host that DNS could rebind."""

    def __init__(self, rpcs: Rpcs, limits: Limits, local_names_only: bool) -> None:
        self._rpcs, self._limits, self._local_names_only = rpcs, limits, local_names_only

    async def handle(self, request: web.BaseRequest) -> web.Response:
        connection = cast(Connection, request.protocol)
        connection.await_client()
        try:
            media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
            reply = self._refusal(request, media_type)
            if reply is None:
                reply = await self._call(request, connection, media_type)
        except Exception as error:
            reply = failure(internal_error(error))
        # A client that was refused before it sent its body may never send it.
        if connection.should_close or not request.content.is_eof():
            reply.force_close()
        connection.await_client()
        return reply

    def _refusal(self, request: web.BaseRequest, media_type: str) -> web.Response | None:
        """Refuse a request from a web page, or one that is no unary call of the service."""
        # A browser puts Origin on every POST, also on one to the page's own origin, which is how
        # it sees this server after DNS rebinding. Scripts cannot remove that header.
        if "Origin" in request.headers:
            return refusal(403, "permission_denied", "a web page may not call this API")
        if self._local_names_only and not _is_local_name(request.headers.get("Host", "localhost")):
            return refusal(403, "permission_denied", "Host must be localhost or an IP address")
        if (rpc := _RPCS.get(request.path)) is None:
            return refusal(404, "unimplemented", f"the path must be /{SERVICE.full_name}/METHOD")
        if rpc.server_streaming:
            return refusal(501, "unimplemented", f"{rpc.name} is served only over gRPC")
        # Connect allows GET too, but proxies would then log applicants' values with the URL.
        if request.method != "POST":
            return refusal(405, "unimplemented", "the method must be POST", Allow="POST")
        if media_type not in _PARSERS:
            message = f"Content-Type must be {_JSON} or {_PROTO}"
            return refusal(415, "invalid_argument", message, Accept_Post=", ".join(_PARSERS))
        if _encoding(request) not in ("identity", "gzip"):
            message = "Content-Encoding must be gzip or identity"
            return refusal(501, "unimplemented", message, Accept_Encoding="gzip")
        return None

    async def _call(
        self, request: web.BaseRequest, connection: Connection, media_type: str
    ) -> web.Response:
        rpc, timeout = _RPCS[request.path].name, _timeout_seconds(request)
        caller = Caller(
            connection=None,
            headers=lambda: [(name.lower(), value) for name, value in request.headers.items()],
            seconds_left=_countdown(timeout),
            has_left=lambda: request.transport is None,
            read=partial(self._read, request, connection, rpc),
            parse=_PARSERS[media_type],
            log_fields=_LOG_FIELDS,
        )
        try:
            async with asyncio.timeout(timeout):
                reply = await self._rpcs.unary(rpc, caller)
                if isinstance(reply, TriadError):
                    return failure(reply)
                if media_type == _JSON:
                    print_reply = partial(proto_json.print_reply, rpc)
                    reply = await self._rpcs.admission.convert(print_reply, reply)
        except TimeoutError:
            return error_reply(504, "deadline_exceeded", "Connect-Timeout-Ms has passed")
        return web.Response(body=reply, headers={"Content-Type": media_type})

    async def _read(self, request: web.BaseRequest, connection: Connection, rpc: str) -> bytes:
        """Read the call's message. A refusal raised here is counted and recorded as the call's."""
        if request.headers.get("Connect-Protocol-Version", "1") != "1":
            raise InputError("Connect-Protocol-Version must be 1")
        if "Connect-Timeout-Ms" in request.headers and _timeout_seconds(request) is None:
            raise InputError("Connect-Timeout-Ms must be a positive integer of at most 10 digits")
        limit = "max_message_bytes", self._limits.max_message_bytes
        if rpc != "BatchExplain" and self._limits.max_applicant_bytes < limit[1]:
            limit = "max_applicant_bytes", self._limits.max_applicant_bytes
        body = await _read_body(request, *limit)
        connection.stop_awaiting_client()
        return _decompress(body, *limit) if body and _encoding(request) == "gzip" else body


async def _read_body(request: web.BaseRequest, setting: str, maximum: int) -> bytes:
    if (size := request.content_length or 0) > maximum:
        raise LimitError(setting, size, maximum)
    is_waiting = request.headers.get("Expect", "").lower() == "100-continue"
    if is_waiting and request.transport and request.version >= HttpVersion11:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    body = bytearray()
    try:
        while not request.content.at_eof():
            body += await request.content.readany()
            if len(body) > maximum:
                raise LimitError(setting, len(body), maximum)
    except (web.RequestPayloadError, HttpProcessingError):
        raise InputError("the body is cut short, or its chunks are malformed") from None
    return bytes(body)


def _decompress(body: bytes, setting: str, maximum: int) -> bytes:
    gzip = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        message = gzip.decompress(body, maximum + 1)
    except zlib.error:
        message = b""
    if len(message) > maximum:
        raise LimitError(setting, len(message), maximum)
    if not gzip.eof or gzip.unused_data:
        raise InputError("the body is not one whole gzip stream")
    return message


def _encoding(request: web.BaseRequest) -> str:
    return request.headers.get("Content-Encoding", "identity").lower()


def _timeout_seconds(request: web.BaseRequest) -> float | None:
    """Return the caller's timeout, or None if the request has no valid one."""
    text = request.headers.get("Connect-Timeout-Ms", "")
    is_valid = text.isascii() and text.isdigit() and len(text) <= 10 and int(text) > 0
    return int(text) / 1000 if is_valid else None


def _countdown(seconds: float | None) -> Callable[[], float | None]:
    start = time.monotonic()
    return lambda: None if seconds is None else max(0.0, start + seconds - time.monotonic())


@lru_cache(maxsize=16)
def _is_local_name(host: str) -> bool:
    """Say whether a Host header names this machine without the help of DNS."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.lower() == "localhost"
    return True
