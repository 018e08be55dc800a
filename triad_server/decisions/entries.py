"""What a line of the record says. docs/decision-record.md describes it, and it is kept for ever.

An entry is a line without its salt and its hashes, which `chain` adds.
"""

import random
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from triad_server.decisions.values import spelled
from triad_server.engine.deciding import Decisions
from triad_server.errors import TriadError
from triad_server.wire.errors import error_message, reason_name
from triad_server.wire.generated.v1.changes_pb2 import Counteroffer
from triad_server.wire.generated.v1.model_pb2 import Lever, ModelRef
from triad_server.wire.generated.v1.service_pb2 import (
    BatchExplainRequest,
    ExplainRequest,
    Purpose,
    WhatWouldChangeRequest,
)
from triad_server.wire.json_answers import JsonPrinter

# Raise it only when a member changes its meaning. Readers pass over members that they do not know.
FORMAT = 2
NULL = b"null"
# A caller's text is cut to this length, so that a refused call leaves a short line.
_MOST_CHARACTERS = 256
# Of a refused call's policy codes, levers or levels, at most this many are recorded.
_MOST_REFUSED = 64
# The personal part of a line starts at `options`.
_ENTRY = b'%b,"row":%b,"row_id":%b,"decision_id":"%b","options":%b,%b},"inputs":%b,%b'
PURPOSES: dict[int, str] = {
    number: name.removeprefix("PURPOSE_").lower() if number else "live"
    for name, number in Purpose.items()
}
# The purposes whose answers a caller acts on.
ACTED_ON = ("live", "retry")
# The RPC whose lines have a `counteroffer` in place of an `answer`. They are no letters.
SEARCH_RPC = "WhatWouldChange"
# An id must be unique, and need not be secret. This generator is seeded by the operating system,
# and then makes no system call, for which a busy server would have to win the GIL back.
_RANDOM = random.Random()

ApplicantRequest = ExplainRequest | WhatWouldChangeRequest
Request = ApplicantRequest | BatchExplainRequest


def max_reasons_of(request: Request) -> int:
    """Return a request's limit on reasons. A search gives no reasons, so its request has none."""
    return getattr(request, "max_reasons", 0)


def decision_ids(count: int) -> list[bytes]:
    """Make ids of 128 random bits, in hexadecimal."""
    digits = _RANDOM.randbytes(16 * count).hex().encode()
    return [digits[start : start + 32] for start in range(0, len(digits), 32)]


def purpose_of(members: Mapping[str, Any]) -> Any:
    """Return a line's purpose. A line from before there were purposes is live."""
    return members.get("purpose", "live")


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class CallHeading(NamedTuple):
    """What all the rows of one call share, as two JSON objects without their closing braces."""

    header: bytes
    options: bytes

    def entry(
        self,
        decision_id: bytes,
        options: bytes,
        inputs: bytes,
        outcome: bytes | TriadError,
        row: int | None = None,
        row_id: str = "",
    ) -> bytes:
        """Make one applicant's entry. `outcome` is an error, or its printed members."""
        return _ENTRY % (
            self.header,
            NULL if row is None else b"%d" % row,
            orjson.dumps(row_id) if row_id else NULL,
            decision_id,
            self.options,
            options,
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
        "time": timestamp(),
        "request_id": request_id[:_MOST_CHARACTERS],
        "rpc": rpc,
        "triad_version": ref.triad_version,
        "model": ref.name or None,
        "digest": ref.digest or None,
        "model_digest": ref.model_digest or None,
        "placeholder": ref.placeholder if ref.digest else None,
        "purpose": PURPOSES.get(request.purpose) if request else None,
    }
    options = {
        "model": sent.model[:_MOST_CHARACTERS],
        "expected_digest": if_sent("expected_digest"),
        "expected_model_digest": if_sent("expected_model_digest"),
        "max_reasons": max_reasons_of(sent),
        "cutoff": if_sent("cutoff"),
        "include_features": getattr(sent, "include_features", None),
        "score_tolerance": score_tolerance,
    }
    return CallHeading(orjson.dumps(header)[:-1], orjson.dumps(options)[:-1])


def applicant_options(request: Request | None, is_refused: bool = False) -> bytes:
    """Print the options that are the applicant's own. A batch that fails whole has none."""
    if not isinstance(request, ApplicantRequest):
        return _row_options(None, None, ())
    codes = list(request.policy_codes)
    options = _row_options(
        request.expected_raw_score if request.HasField("expected_raw_score") else None,
        request.expected_declined if request.HasField("expected_declined") else None,
        _shortened(codes) if is_refused else codes,
    )
    if isinstance(request, ExplainRequest):
        return options
    levers = map(_shortened_lever, request.levers[:_MOST_REFUSED]) if is_refused else request.levers
    return b'%b,"levers":%b' % (options, orjson.dumps(list(map(_members_of, levers))))


def batch_options(request: BatchExplainRequest, rows: range, failed: Container[int]) -> list[bytes]:
    """Print the options of some rows of a batch. `failed` counts from the first of those rows."""
    chosen, absent = slice(rows.start, rows.stop), [None] * len(rows)
    codes = [list(each.codes) for each in request.policy_codes[chosen]] or [[]] * len(rows)
    scores, decisions = request.expected_raw_scores[chosen], request.expected_declined[chosen]
    if not (scores or decisions or any(codes)):
        return [_row_options(None, None, ())] * len(rows)
    codes = [_shortened(own) if at in failed else own for at, own in enumerate(codes)]
    return list(map(_row_options, scores or absent, decisions or absent, codes))


def _row_options(score: float | None, declined: bool | None, codes: Sequence[str]) -> bytes:
    members = {"expected_raw_score": spelled(score), "expected_declined": declined}
    return orjson.dumps(members | {"policy_codes": codes})[1:-1]


def _shortened(codes: Sequence[str]) -> list[str]:
    return [code[:_MOST_CHARACTERS] for code in codes[:_MOST_REFUSED]]


def _shortened_lever(lever: Lever) -> Lever:
    (short := Lever()).CopyFrom(lever)
    short.field, short.levels[:] = lever.field[:_MOST_CHARACTERS], _shortened(lever.levels)
    return short


def _members_of(message: Message) -> dict[str, Any]:
    """Convert a message to proto JSON in the record's style, as `JsonPrinter` describes it."""
    return MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def counteroffer_outcome(offer: Counteroffer) -> bytes:
    """Print the outcome of a search. `answer` is null, as that member is always an Explanation."""
    printed = orjson.dumps(_members_of(offer))
    return b'"answer":null,"features":null,"counteroffer":%b,"error":null' % printed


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
