"""What a line of the record says. docs/decision-record.md describes it, and it is kept for ever.

An entry is a line without its salt and its hashes, which `chain` adds.
"""

from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from triad_server.decisions.values import spelled
from triad_server.engine.deciding import Decisions
from triad_server.errors import TriadError
from triad_server.wire.errors import error_message, reason_name
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest, ExplainRequest
from triad_server.wire.json_answers import JsonPrinter

# Raise it only when a member changes its meaning. Readers pass over members that they do not know.
FORMAT = 2
NULL = b"null"
# A caller's text is cut to this length, so that a refused call leaves a short line.
_MOST_CHARACTERS = 256
# The personal part of a line starts at `options`.
_ENTRY = b'%b,"row":%b,"options":%b,"expected_raw_score":%b},"inputs":%b,%b'

Request = ExplainRequest | BatchExplainRequest


class CallHeading(NamedTuple):
    """What all the rows of one call share, as two JSON objects without their closing braces."""

    header: bytes
    options: bytes

    def entry(
        self, row: int | None, expected: float | None, inputs: bytes, outcome: bytes | TriadError
    ) -> bytes:
        """Make one applicant's entry. `outcome` is an error, or comes from `outcomes`."""
        return _ENTRY % (
            self.header,
            NULL if row is None else b"%d" % row,
            self.options,
            NULL if expected is None else orjson.dumps(spelled(expected)),
            inputs,
            outcome if isinstance(outcome, bytes) else _failure(outcome),
        )


def heading(
    rpc: str, request_id: str, ref: ModelRef, request: Request | None, score_tolerance: float
) -> CallHeading:
    """Describe a call.

    `ref` has only its triad_version when no model was chosen. `request` is None when the message
    could not be read.
    """
    sent = request or ExplainRequest()

    def if_sent(name: str) -> object:
        value = getattr(sent, name) if sent.HasField(name) else None  # type: ignore[arg-type]
        return value[:_MOST_CHARACTERS] if isinstance(value, str) else spelled(value)

    header = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z"),
        "request_id": request_id[:_MOST_CHARACTERS],
        "rpc": rpc,
        "triad_version": ref.triad_version,
        "model": ref.name or None,
        "digest": ref.digest or None,
        "model_digest": ref.model_digest or None,
        "placeholder": ref.placeholder if ref.digest else None,
    }
    options = {
        "model": sent.model[:_MOST_CHARACTERS],
        "expected_digest": if_sent("expected_digest"),
        "expected_model_digest": if_sent("expected_model_digest"),
        "max_reasons": sent.max_reasons,
        "cutoff": if_sent("cutoff"),
        "include_features": getattr(sent, "include_features", None),
        "score_tolerance": score_tolerance,
    }
    return CallHeading(orjson.dumps(header)[:-1], orjson.dumps(options)[:-1])


def expected_score(request: Request | None) -> float | None:
    if isinstance(request, ExplainRequest) and request.HasField("expected_raw_score"):
        return request.expected_raw_score
    return None


def outcomes(printer: JsonPrinter, decisions: Decisions, with_features: bool) -> list[bytes]:
    """Print the members `answer`, `features` and `error` of each answered row."""
    answers = printer.explanations(decisions, with_features=False)
    features = printer.feature_lists(decisions) if with_features else [NULL] * len(answers)
    pairs = zip(answers, features, strict=True)
    return [b'"answer":%b,"features":%b,"error":null' % pair for pair in pairs]


def _failure(error: TriadError) -> bytes:
    sent = error_message(error)
    members = {
        "code": sent.code,
        "reason": reason_name(error.reason),
        "message": sent.message,
        "metadata": dict(sent.metadata),
    }
    return b'"answer":null,"features":null,"error":%b' % orjson.dumps(members)
