"""What a line of the record says. docs/decision-record.md describes it, and it is kept for ever.

An entry is a line without its end, which `chain` adds.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

import orjson

from triad_server.decisions.values import spelled
from triad_server.errors import TriadError
from triad_server.wire.errors import error_message, reason_name
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest, ExplainRequest

# Raise it only when a member changes its meaning. Readers pass over members that they do not know.
FORMAT = 1
NULL = b"null"
# A caller's text is cut to this, so that a refused call leaves a short line.
_MOST_CHARACTERS = 256
_ENTRY = b'%b,"expected_raw_score":%b},"row":%b,"inputs":%b,"answer":%b,"features":%b,"error":%b'

Request = ExplainRequest | BatchExplainRequest


def heading(
    rpc: str, request_id: str, ref: ModelRef, request: Request | None, score_tolerance: float
) -> bytes:
    """The start of an entry, which all rows of a batch share.

    `ref` has only its triad_version when no model was chosen. There is no `request` when the
    message could not be read.
    """
    sent = request or ExplainRequest()

    def if_sent(name: str) -> object:
        value = getattr(sent, name) if sent.HasField(name) else None  # type: ignore[arg-type]
        return value[:_MOST_CHARACTERS] if isinstance(value, str) else spelled(value)

    members = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z"),
        "request_id": request_id[:_MOST_CHARACTERS],
        "rpc": rpc,
        "triad_version": ref.triad_version,
        "model": ref.name or None,
        "digest": ref.digest or None,
        "model_digest": ref.model_digest or None,
        "placeholder": ref.placeholder if ref.digest else None,
        "options": {
            "model": sent.model[:_MOST_CHARACTERS],
            "expected_digest": if_sent("expected_digest"),
            "expected_model_digest": if_sent("expected_model_digest"),
            "max_reasons": sent.max_reasons,
            "cutoff": if_sent("cutoff"),
            "include_features": getattr(sent, "include_features", None),
            "score_tolerance": score_tolerance,
        },
    }
    # The options stay open, as the last of them differs from row to row.
    return orjson.dumps(members).removesuffix(b"}}")


def expected_score(request: Request | None) -> bytes:
    if isinstance(request, ExplainRequest) and request.HasField("expected_raw_score"):
        return orjson.dumps(spelled(request.expected_raw_score))
    return NULL


def expected_scores(scores: Sequence[float]) -> list[bytes]:
    return [orjson.dumps(spelled(score)) for score in scores]


def answered(*columns: Sequence[bytes]) -> list[bytes]:
    """From each row's heading, expected score, row number, inputs, answer and features."""
    errors = [NULL] * len(columns[0])
    return list(map(_ENTRY.__mod__, zip(*columns, errors, strict=True)))


def failed(start: bytes, expected: bytes, row: bytes, inputs: bytes, error: TriadError) -> bytes:
    sent = error_message(error)
    members = {
        "code": sent.code,
        "reason": reason_name(error.reason),
        "message": sent.message,
        "metadata": dict(sent.metadata),
    }
    return _ENTRY % (start, expected, row, inputs, NULL, NULL, orjson.dumps(members))
