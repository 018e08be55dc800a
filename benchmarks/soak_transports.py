"""The ways to make a unary call to the sidecar: gRPC, and HTTP with JSON or with protobuf."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Protocol, TypeVar

import aiohttp
import grpc
import orjson
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

DEADLINE = 60
JSON, PROTO = "application/json", "application/proto"
_SERVICE = "/triad.v1.TriadService"
# The server refuses a larger body unread and closes the connection, so the client asks first.
_ASK_FIRST_BYTES = 64 * 2**10


class Encoded(NamedTuple):
    """A request in both encodings, made once so that the client does not slow the soak."""

    binary: bytes
    json: bytes

    @classmethod
    def of(cls, request: Message) -> "Encoded":
        return cls(request.SerializeToString(), orjson.dumps(MessageToDict(request)))


class CallFailedError(Exception):
    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(f"{code.name} {details}")
        self.code = code


class UnaryTransport(Protocol):
    name: str

    async def call(self, rpc: str, request: Encoded, response: type[M]) -> M:
        """Return the response, or raise a CallFailedError."""


class OverGrpc:
    name = "gRPC"

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._method: Callable[[str], grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]]
        self._method = cache(lambda rpc: channel.unary_unary(f"{_SERVICE}/{rpc}"))

    async def call(self, rpc: str, request: Encoded, response: type[M]) -> M:
        try:
            return response.FromString(await self._method(rpc)(request.binary, timeout=DEADLINE))
        except grpc.aio.AioRpcError as error:
            raise CallFailedError(error.code(), error.details() or "") from None


class OverHttp:
    def __init__(self, session: aiohttp.ClientSession, address: str, media_type: str) -> None:
        self._session, self._url = session, f"http://{address}{_SERVICE}"
        self._is_json, self._headers = media_type == JSON, {"Content-Type": media_type}
        self.name = "HTTP JSON" if self._is_json else "HTTP protobuf"

    async def call(self, rpc: str, request: Encoded, response: type[M]) -> M:
        sent = request.json if self._is_json else request.binary
        url, asks_first = f"{self._url}/{rpc}", len(sent) > _ASK_FIRST_BYTES
        try:
            async with self._session.post(
                url, data=sent, headers=self._headers, expect100=asks_first
            ) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise CallFailedError(grpc.StatusCode.UNAVAILABLE, repr(error)) from None
        if reply.status != 200:
            code = grpc.StatusCode[orjson.loads(body)["code"].upper()]
            raise CallFailedError(code, body.decode())
        if self._is_json:
            return ParseDict(orjson.loads(body), response(), ignore_unknown_fields=True)
        return response.FromString(body)


async def drop_http_call(address: str, rpc: str, request: Encoded, share: float) -> None:
    """Cut a connection once this share of a request is sent, as a killed process would."""
    host, _, port = address.rpartition(":")
    _, writer = await asyncio.open_connection(host, port)
    body, head = request.binary, f"POST {_SERVICE}/{rpc} HTTP/1.1\r\nHost: {host}\r\n"
    head += f"Content-Type: {PROTO}\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write(head.encode() + body[: int(share * len(body))])
    await writer.drain()
    writer.transport.abort()
