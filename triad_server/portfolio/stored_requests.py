"""Stored ExplainRequests in proto JSON, answered by the server's own engine."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from triad_server.atomic import replacing
from triad_server.errors import DataError, LimitError, TriadError
from triad_server.service import proto_json
from triad_server.service.engine import AcceptedRequest, explain_applicants, find_model
from triad_server.service.parsing import Unreadable
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits
from triad_server.wire.errors import error_message
from triad_server.wire.generated.v1.service_pb2 import ExplainResponse

MAX_BYTES = 256 * 2**20
_NOT_SPACE = re.compile(r"\S")


@dataclass
class RequestCounts:
    """How many stored requests were explained and how many failed, and the first failure."""

    explained: int = 0
    failed: int = 0
    first_failure: str = ""


def answer_requests(served: ServedModel, path: Path, out: Path, max_reasons: int) -> RequestCounts:
    """Write a line for each request: its ExplainResponse, or its `requestId`, `model` and `error`.

    `max_reasons` is for the requests that have none of their own.
    """
    registry, counts, texts = Registry(), RequestCounts(), _json_values(path)
    registry.put(served)
    model = MessageToDict(served.ref)
    with replacing(out) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
        while some := list(islice(texts, served.slice_rows)):
            for request_id, answer in _answers(registry, some, max_reasons):
                if isinstance(answer, TriadError):
                    counts.failed += 1
                    number = counts.explained + counts.failed
                    counts.first_failure = counts.first_failure or f"request {number}: {answer}"
                    error = MessageToDict(error_message(answer))
                    line = {"requestId": request_id, "model": model, "error": error}
                else:
                    counts.explained += 1
                    line = MessageToDict(answer)
                print(json.dumps(line, ensure_ascii=False, separators=(",", ":")), file=file)
    return counts


def _answers(
    registry: Registry, texts: list[str], max_reasons: int
) -> list[tuple[str, ExplainResponse | TriadError]]:
    requests = [proto_json.parse("Explain", text.encode(), Limits()) for text in texts]
    accepted: dict[int, AcceptedRequest] = {}
    answers: dict[int, ExplainResponse | TriadError] = {}
    for at, request in enumerate(requests):
        if isinstance(request, Unreadable):
            answers[at] = request.error
            continue
        try:
            request.max_reasons = request.max_reasons or max_reasons
            accepted[at] = AcceptedRequest(request, find_model(registry, request))
        except TriadError as error:
            answers[at] = error
    outcomes = explain_applicants(list(accepted.values()), Limits(), "Explain", recorder=None)
    for at, outcome in zip(accepted, outcomes, strict=True):
        if isinstance(outcome, TriadError):
            answers[at] = outcome
        else:
            answers[at] = response = ExplainResponse.FromString(outcome.response)
            # No record has this answer, and the same files should give the same output.
            response.ClearField("decision_id")
    return [(request.request_id, answers[at]) for at, request in enumerate(requests)]


def _json_values(path: Path) -> Iterator[str]:
    """Yield the text of each JSON value in a file. As for grpcurl, line breaks do not matter."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise LimitError("a file of stored requests", path.stat().st_size, MAX_BYTES)
        text, end, decoder = content.decode(json.detect_encoding(content)), 0, json.JSONDecoder()
        while start := _NOT_SPACE.search(text, end):
            _, end = decoder.raw_decode(text, start.start())
            yield text[start.start() : end]
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise DataError(f"{path} is not JSON at line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise DataError(f"{path} is not Unicode text, or its JSON is too deep or long") from None
    if not end:
        raise DataError(f"{path} holds no request")
