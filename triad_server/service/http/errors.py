"""Failures in the form of the Connect protocol: https://connectrpc.com/docs/protocol."""

import base64
import logging

import orjson
from aiohttp import web
from google.protobuf import json_format
from google.rpc import code_pb2, error_details_pb2

from triad_server.errors import TriadError
from triad_server.service.logs import log
from triad_server.wire.errors import status_message

# The protocol's status for each code that TRIAD's errors have.
HTTP_STATUSES = {
    code_pb2.INVALID_ARGUMENT: 400,
    code_pb2.FAILED_PRECONDITION: 400,
    code_pb2.NOT_FOUND: 404,
    code_pb2.RESOURCE_EXHAUSTED: 429,
    code_pb2.INTERNAL: 500,
    code_pb2.UNAVAILABLE: 503,
}


def failure(error: TriadError) -> web.Response:
    """Make the reply to a failed call, with the same code, message and ErrorInfo as over gRPC."""
    status = status_message(error)
    info = error_details_pb2.ErrorInfo.FromString(status.details[0].value)
    detail = {
        "type": info.DESCRIPTOR.full_name,
        "value": base64.b64encode(status.details[0].value).decode().rstrip("="),
        "debug": json_format.MessageToDict(info),
    }
    code = code_pb2.Code.Name(status.code).lower()
    return error_reply(HTTP_STATUSES[status.code], code, status.message, details=[detail])


def refusal(status: int, code: str, message: str, **headers: str) -> web.Response:
    """Log a request that reaches no RPC, and make its reply. The message must quote none of it."""
    log("http request refused", logging.WARNING, status=status, error=message)
    reply = error_reply(status, code, message)
    reply.headers.update({name.replace("_", "-"): value for name, value in headers.items()})
    return reply


def error_reply(status: int, code: str, message: str, **more: object) -> web.Response:
    body = orjson.dumps({"code": code, "message": message, **more})
    return web.Response(status=status, body=body, content_type="application/json")
