"""The HTTP API's requests: their forms, their refusals, and the same answers as gRPC gives."""

import gzip
import json
from contextlib import closing

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict

from tests.service.harness import BODY, Scrape, json_batch, kind, request
from tests.support.http_api import (
    OPENAPI,
    PREFIX,
    connect,
    head,
    opened,
    post,
    reply_on,
    validator,
)
from tests.support.processes import wait_until
from triad_server.errors import Reason
from triad_server.service.http.errors import HTTP_STATUSES
from triad_server.service.parsing import SERVICE
from triad_server.service.settings import Limits
from triad_server.wire.errors import STATUS_CODES
from triad_server.wire.generated.v1 import service_pb2 as pb

SECRET = "078-05-1120"
INVALID = ("INVALID_ARGUMENT", "INVALID_REQUEST")
TOO_LARGE = ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")


def without_ids(node):
    if isinstance(node, dict):
        return {k: without_ids(v) for k, v in node.items() if not k.startswith("decisionId")}
    return list(map(without_ids, node)) if isinstance(node, list) else node


CALLS = {
    "Explain": [BODY, BODY | {"model": "approximate", "requestId": "é🏦", "cutoff": 0.25}],
    "BatchExplain": [json_batch(2), json_batch(2) | {"expectedRawScores": [99, "NaN"]}],
    "WhatWouldChange": [BODY, BODY | {"model": "approximate", "cutoff": 0.25, "levers": []}],
    "ListModels": [{}],
    "GetModel": [{"model": "exact"}, {"model": "approximate"}],
    "ListTerms": [{"model": "exact", "pageSize": 2}],
}


def over_grpc(server, rpc, body):
    message = getattr(pb, SERVICE.methods_by_name[rpc].input_type.name)()
    return without_ids(MessageToDict(getattr(server.stub, rpc)(ParseDict(body, message))))


@pytest.mark.parametrize(
    "rpc", [each.name for each in SERVICE.methods if not each.server_streaming]
)
def test_each_unary_rpc_answers_as_grpc_does_and_as_the_openapi_file_says(server, api, rpc):
    for body in CALLS[rpc]:
        validator(rpc, "request").validate(body)
        answer = post(api, rpc, body, Connect_Protocol_Version="1").json()
        validator(rpc, "200").validate(answer)
        assert without_ids(answer) == over_grpc(server, rpc, body)
    assert not validator(rpc, "200").is_valid(answer | {"unknown": 1})
    assert set(OPENAPI["paths"]) == {PREFIX + name for name in CALLS}


@pytest.mark.parametrize(
    ("rpc", "body"), [("BatchExplain", json_batch(400)), ("GetModel", {"model": "wide"})]
)
def test_a_reply_that_is_printed_in_parts_is_the_same(server, api, rpc, body):
    reply = post(api, rpc, body)
    assert len(reply.body) > 2 * 64 * 2**10
    assert without_ids(reply.json()) == over_grpc(server, rpc, body)


def test_every_form_of_a_request_gets_the_same_answer(server, api):
    body, text = BODY | {"maxReasons": 1}, json.dumps(BODY | {"maxReasons": 1}).encode()
    h2c = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAMAAABk"}
    with closing(connect(api)) as kept:
        replies = [
            post(kept, "Explain", BODY | {"max_reasons": "1", "cutoff": None}),
            post(kept, "Explain", body, Content_Type="Application/JSON; charset=UTF-8"),
            post(kept, "Explain", b"\xef\xbb\xbf" + text),
            post(kept, "Explain", gzip.compress(text), Content_Encoding="gzip"),
            post(kept, "Explain", iter([text[:9], text[9:]])),
            post(kept, "Explain", body, **h2c),  # As Java's own client sends by default.
            post(kept, "Explain", body, Connect_Timeout_Ms="9999999999", Accept_Encoding="br"),
        ]
    with opened(api, head("Explain", len(text), "Expect: 100-continue\r\n")) as raw:
        assert raw.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        raw.sendall(text)
        replies.append(reply_on(raw))
    expected = over_grpc(server, "Explain", body)
    assert [without_ids(reply.json()) for reply in replies] == [expected] * len(replies)
    sent = request(max_reasons=1).SerializeToString()
    binary = post(api, "Explain", sent, Content_Type="application/proto")
    assert binary.headers["Content-Type"] == "application/proto"
    assert without_ids(MessageToDict(pb.ExplainResponse.FromString(binary.body))) == expected


@pytest.mark.parametrize(
    ("rpc", "text", "cause"),
    [
        ("Explain", '{"expectedDigets": "$"}', "did you mean 'expectedDigest'?"),
        ("Explain", '{"expectedDigest": "$", "expectedDigest": null}', "stands twice"),
        ("Explain", '{"expectedDigest": "$", "expected_digest": "$"}', "stands twice"),
        ("Explain", '{"features": {"job": "$", "\\u006aob": 1}}', "'job' stands twice"),
        ("Explain", '{"features": ["$"]}', "must be a JSON object"),
        ("Explain", '{"features": {"job": "$" 1}}', "line 1, column 36"),
        ("Explain", '{"features": {"job": "$", "late": NaN}}', "send null for a missing"),
        ("Explain", '{"features": {"job": "$\\ud800"}}', "not JSON"),
        ("Explain", '{"features": {"job": "$\udce9"}}', "not UTF-8"),
        ("Explain", '{"cutoff": "$"}', "ExplainRequest.cutoff has a value of the wrong type"),
        ("Explain", '{"cutoff": true}', "wrong type"),
        ("Explain", '{"cutoff": " for field $"}', "wrong type"),
        ("Explain", '{"purpose": "$"}', "wrong type"),
        ("Explain", '{"purpose": " for field $"}', "wrong type"),
        ("Explain", '{"maxReasons": 1' + "0" * 5000 + "}", ""),
        ("Explain", '{"requestId": "\\ud800", "$": 1}', "its fields are requestId, "),
        ("Explain", '"$"', "must be a JSON object"),
        ("Explain", "", "not JSON"),
        ("BatchExplain", '{"columns": [{"numbers": ["$"]}]}', "Column.numbers has a value"),
        ("BatchExplain", '{"columns": [{"text": ["$"]}]}', "did you mean 'texts'?"),
        ("BatchExplain", '{"columns": [{"texts": ["$"], "texts": []}]}', "stands twice"),
        ("BatchExplain", '{"columns": {"name": "$"}}', "wrong type"),
        ("WhatWouldChange", '{"levers": [{"least": "$"}]}', "Lever.least has a value of the wrong"),
        ("WhatWouldChange", '{"levers": [{"feild": "$"}]}', "did you mean 'field'?"),
        ("WhatWouldChange", '{"levers": ["$"]}', "Lever must be a JSON object"),
        ("ListModels", '{"model": "$"}', "unknown field; it takes none"),
    ],
    ids=lambda value: ascii(value)[:60],
)
def test_bad_json_is_refused_with_its_cause_and_without_its_values(api, rpc, text, cause):
    reply = post(api, rpc, text.replace("$", SECRET).encode(errors="surrogateescape"))
    assert kind(reply.error()) == INVALID and cause in reply.error().message
    assert SECRET not in reply.body.decode()


def test_malformed_http_is_refused_without_its_bytes(server, api):
    chunked = head("Explain", 0).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
    for sent in b"", chunked, head("Explain", 0, f"A: {'a' * 9000}\r\n"):
        with opened(api, sent + f'{{"job": "{SECRET}"}}\r\n\r\n'.encode()) as raw:
            reply = reply_on(raw)
        assert (reply.status, reply.json()["code"]) == (400, "invalid_argument")
        assert SECRET not in reply.body.decode()
    wait_until(lambda: server.logged("http request refused"))
    assert not any(SECRET in line for line in server.lines)


@pytest.mark.parametrize(
    "headers",
    [
        *({"Connect_Timeout_Ms": text} for text in ("0", "-1", "1.5", "1s", "1" * 11, "")),
        {"Connect_Protocol_Version": "2"},
        {"Content_Encoding": "gzip"},
    ],
    ids=str,
)
def test_a_header_that_cannot_be_honoured_is_refused(api, headers):
    assert kind(post(api, "Explain", BODY, **headers).error()) == INVALID


def test_a_cut_or_padded_gzip_stream_is_refused(api):
    packed = gzip.compress(json.dumps(BODY).encode())
    for body in packed[:-4], packed + packed:
        assert kind(post(api, "Explain", body, Content_Encoding="gzip").error()) == INVALID


@pytest.mark.parametrize(
    ("rpc", "options", "status", "code"),
    [
        ("explain", {}, 404, "unimplemented"),
        ("ExplainStream", {}, 501, "unimplemented"),
        ("Explain", {"Content_Encoding": "br"}, 501, "unimplemented"),
        # What a page can send to another origin without asking, here as if from an old browser.
        ("ListModels?encoding=json&message={}", {"method": "GET"}, 405, "unimplemented"),
        ("Explain", {"Content_Type": None}, 415, "invalid_argument"),
        ("Explain", {"Content_Type": "text/plain; application/json"}, 415, "invalid_argument"),
        ("Explain", {"Content_Type": "application/x-www-form-urlencoded"}, 415, "invalid_argument"),
        ("Explain", {"Content_Type": "multipart/form-data"}, 415, "invalid_argument"),
        # A CORS preflight, and requests that carry a page's origin.
        ("Explain", {"method": "OPTIONS", "Origin": "http://a.example"}, 403, "permission_denied"),
        ("Explain", {"Origin": "null"}, 403, "permission_denied"),
        ("Explain", {"Origin": "http://localhost:3000"}, 403, "permission_denied"),
        # A name that DNS has rebound to loopback.
        ("Explain", {"Host": "a.example:8080"}, 403, "permission_denied"),
        ("Explain", {"Host": "127.0.0.1.a.example"}, 403, "permission_denied"),
        ("Explain", {"Host": "localhost.a.example"}, 403, "permission_denied"),
    ],
    ids=str,
)
def test_what_is_no_unary_call_from_a_program_is_refused(api, rpc, options, status, code):
    reply = post(api, rpc, BODY, **options)
    assert (reply.status, reply.json()["code"]) == (status, code)
    assert not any(name.lower().startswith("access-control") for name in reply.headers)


def test_every_name_of_this_machine_is_served(api):
    for host in "localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9":
        assert post(api, "ListModels", {}, Host=host).status == 200


def test_every_error_has_a_status():
    assert {STATUS_CODES[reason] for reason in Reason} <= HTTP_STATUSES.keys()


@pytest.mark.parametrize(
    ("rpc", "limit"), [("Explain", "max_applicant_bytes"), ("BatchExplain", "max_message_bytes")]
)
def test_a_body_past_the_limit_is_refused_before_it_is_all_in_memory(api, rpc, limit):
    most = getattr(Limits, limit)
    with opened(api, head(rpc, most + 1, "Expect: 100-continue\r\n")) as raw:
        unsent = reply_on(raw)
    assert unsent.headers["Connection"] == "close"
    bomb = post(api, rpc, gzip.compress(b" " * 2 * most, 1), Content_Encoding="gzip")
    chunked = post(api, rpc, iter([b" " * most, b" "]))
    for reply in unsent, bomb, chunked:
        assert kind(reply.error()) == TOO_LARGE
        assert reply.error().metadata == {
            "limit": limit,
            "actual": f"{most + 1}",
            "maximum": f"{most}",
        }


@pytest.mark.parametrize(("depth", "actual"), [(17, "17"), (60, "33"), (100_000, "33")])
def test_deep_nesting_is_refused(api, depth, actual):
    text = json.dumps(BODY).replace('"self"', "[" * (depth - 1) + "]" * (depth - 1))
    error = post(api, "Explain", text).error()
    assert error.metadata == {"limit": "max_nesting", "actual": actual, "maximum": "16"}


def test_a_flood_of_empty_messages_is_refused_before_they_are_made(api):
    error = post(api, "BatchExplain", {"policyCodes": [{}] * 10_001}).error()
    assert (error.metadata["limit"], error.metadata["actual"]) == ("max_batch_rows", "10001")
    error = post(api, "BatchExplain", {"columns": [{}] * 20_001}).error()
    assert error.message == "there are 20001 columns; the most in JSON is 20000"


def test_calls_are_counted_logged_and_traced(server, api, collector):
    trace, before = "5bf92f3577b34da6a3ce929d0e0e4736", Scrape(server)
    parent = f"00-{trace}-00f067aa0ba902b7-01"
    post(api, "Explain", BODY | {"requestId": "by-http"}, TraceParent=parent)
    post(api, "Explain", {"requestId": "by-http", "cutoff": SECRET})
    after = Scrape(server)
    for code in "OK", "INVALID_ARGUMENT":
        counts = [
            s.total("triad_calls_total", method="Explain", code=code) for s in (before, after)
        ]
        assert counts[1] == counts[0] + 1

    def lines():
        return [line for line in server.logged("call") if line["request_id"] == "by-http"]

    def spans():
        return [span for span in collector.spans if span.trace_id.hex() == trace]

    wait_until(lambda: len(lines()) == 2 and spans())
    assert [(line["code"], line["protocol"]) for line in lines()] == [
        ("OK", "connectrpc"),
        ("INVALID_ARGUMENT", "connectrpc"),
    ]
    attributes = {each.key: each.value.string_value for each in spans()[0].attributes}
    assert attributes["rpc.system.name"] == "connectrpc"
    assert not any(SECRET in line for line in server.lines)
