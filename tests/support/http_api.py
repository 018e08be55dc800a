"""A client of the HTTP API, which checks every reply against the OpenAPI file."""

import base64
import json
import socket
from contextlib import closing
from functools import cache
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from pathlib import Path

from google.rpc import code_pb2
from google.rpc.error_details_pb2 import ErrorInfo
from jsonschema import Draft202012Validator

from triad_server.wire.generated.v1.errors_pb2 import Error

PREFIX = "/triad.v1.TriadService/"
# From the table of error codes in the Connect protocol.
STATUSES = {
    "invalid_argument": 400,
    "failed_precondition": 400,
    "not_found": 404,
    "resource_exhausted": 429,
    "internal": 500,
    "unavailable": 503,
}
# The file allows fields that a later server adds, but today's server must send only those it names.
OPENAPI = json.loads(
    (Path(__file__).parents[2] / "docs/openapi.json").read_bytes(),
    object_hook=lambda s: s | {"additionalProperties": False} if "properties" in s else s,
)


@cache
def validator(rpc, part):
    """Check a "request", or the reply of the status "200" or "default"."""
    operation = OPENAPI["paths"][PREFIX + rpc]["post"]
    body = operation["requestBody"] if part == "request" else operation["responses"][part]
    schema = body["content"]["application/json"]["schema"]
    return Draft202012Validator(schema | {"components": OPENAPI["components"]})


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)

    def error(self):
        """The failure, in the form that streams and batches use."""
        body = self.json()
        validator("Explain", "default").validate(body)
        assert self.status == STATUSES[body["code"]]
        (detail,) = body["details"]
        assert detail["type"] == "google.rpc.ErrorInfo" and "=" not in detail["value"]
        info = ErrorInfo.FromString(base64.b64decode(detail["value"] + "=="))
        assert (info.domain, info.reason) == ("triad", detail["debug"]["reason"])
        code = code_pb2.Code.Value(body["code"].upper())
        return Error(code=code, message=body["message"], reason=info.reason, metadata=info.metadata)


def address_of(server):
    return server.logged("http api listening")[0]["address"]


def connect(address, context=None):
    if context:
        return HTTPSConnection(address, timeout=60, context=context)
    return HTTPConnection(address, timeout=60)


def post(target, rpc, body, method="POST", **headers):
    """Call on a connection, or on a new one to an address. A dict is sent as JSON."""
    if isinstance(target, str):
        with closing(connect(target)) as connection:
            return post(connection, rpc, body, method, **headers)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    sent = {
        k: v for k, v in ({"Content-Type": "application/json"} | named).items() if v is not None
    }
    target.request(method, PREFIX + rpc, json.dumps(body) if isinstance(body, dict) else body, sent)
    return Reply(target.getresponse())


def opened(address, sent=b""):
    host, _, port = address.rpartition(":")
    raw = socket.create_connection((host, int(port)), timeout=60)
    raw.sendall(sent)
    return raw


def head(rpc, length, more=""):
    lines = f"POST {PREFIX}{rpc} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{lines}Content-Length: {length}\r\n{more}\r\n".encode()


def whole(body, rpc="Explain", more=""):
    return head(rpc, len(text := json.dumps(body).encode()), more) + text


def reply_on(raw):
    response = HTTPResponse(raw)
    response.begin()
    return Reply(response)
