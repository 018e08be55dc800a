"""Decides on recorded applicants again, with the kept bundles, and compares the outcomes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from google.protobuf.json_format import ParseDict, ParseError

from triad_server.bundle.file import Bundle
from triad_server.changes.searching import what_would_change
from triad_server.decisions.corrections import causes_of_difference
from triad_server.decisions.entries import SEARCH_RPC, counteroffer_outcome, outcomes
from triad_server.decisions.files import kept_bundle
from triad_server.decisions.reading import MALFORMED, Flaw, Record
from triad_server.decisions.values import struct_of_inputs
from triad_server.engine.deciding import ScoreCheck, decide
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import BundleError, Reason, TriadError
from triad_server.reasons.levers import Lever
from triad_server.wire.applicants import row_from_struct
from triad_server.wire.catalogs import lever_from
from triad_server.wire.counteroffers import counteroffer_message
from triad_server.wire.errors import reason_name
from triad_server.wire.generated.v1 import model_pb2
from triad_server.wire.json_answers import JsonPrinter

_RECORDS_AT_ONCE = 128
_BUNDLES_KEPT = 8
# Another processor, or another size of batch, may round a sum differently.
_TOLERANCE = 1e-9
# A record nests no deeper than its inputs and an empty list or object.
_NESTING = 2
# The errors that follow from the inputs and the bundle alone.
_REPEATABLE = {
    reason_name(reason)
    for reason in (
        Reason.FEATURE_OMITTED,
        Reason.FEATURE_INVALID,
        Reason.SCORE_MISMATCH,
        Reason.DECISION_MISMATCH,
        Reason.RECONCILIATION_FAILED,
    )
}
# These are compared even where a record lacks them.
_ESSENTIALS = {
    "answer": dict.fromkeys(("raw_score", "declined", "reasons")),
    "counteroffer": dict.fromkeys(("raw_score", "status", "plans")),
}


@dataclass
class Replayed:
    """A record, and how today's outcome differs from it.

    `repeated` is false for a call that was refused before its applicant was looked at. `causes`
    name the corrections to TRIAD, made since the record was written, that touch this applicant.
    """

    record: Record
    repeated: bool = True
    differences: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)


class _Question(NamedTuple):
    replayed: Replayed
    row: list[float]
    expected_score: float
    max_reasons: int
    policy_codes: list[str]
    expected_declined: bool | None
    # None unless the record is of a search.
    levers: list[Lever] | None


def replayed(folder: Path, found: Iterable[Record | Flaw]) -> Iterator[Replayed | Flaw]:
    """Yield each record with its differences, in the order given. Flaws pass through."""
    replayer, rest = _Replayer(folder), iter(found)
    while chunk := list(islice(rest, _RECORDS_AT_ONCE)):
        results = [Replayed(each) if isinstance(each, Record) else each for each in chunk]
        replayer.compare([each for each in results if isinstance(each, Replayed)])
        yield from results


class _Replayer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kept = lru_cache(_BUNDLES_KEPT)(self._load)

    def compare(self, chunk: list[Replayed]) -> None:
        """Fill in the differences. Records of one bundle and options are decided together."""
        groups: defaultdict[tuple[str, float | None, float], list[_Question]] = defaultdict(list)
        for each in chunk:
            members = each.record.members
            try:
                if question := self._question(each):
                    cutoff, tolerance = (
                        members["options"][n] for n in ("cutoff", "score_tolerance")
                    )
                    cutoff = None if cutoff is None else float(cutoff)
                    groups[members["digest"], cutoff, float(tolerance)].append(question)
            except TriadError as error:
                each.differences.append(str(error))
            except (*MALFORMED, ParseError):
                each.differences.append("the record is malformed")
        for key, questions in groups.items():
            try:
                self._decide(questions, *key)
            except TriadError as error:
                for question in questions:
                    question.replayed.differences.append(str(error))
        for each in chunk:
            if each.differences and each.record.intact:
                with suppress(*MALFORMED):  # A damaged record or bundle is already reported.
                    model = self._require(each.record.members["digest"]).model
                    each.causes = causes_of_difference(each.record.members, model)

    def _question(self, replayed: Replayed) -> _Question | None:
        """Encode a record's applicant. None if the record is settled without a decision."""
        members = replayed.record.members
        error, options = members["error"], members["options"]
        if error and (members["inputs"] is None or error["reason"] not in _REPEATABLE):
            replayed.repeated = False
            return None
        if not (error or isinstance(members[_answer_member(members)], dict)):
            raise TypeError("neither an answer nor an error")
        kept = self._require(members["digest"])
        now = {"model_digest": kept.model_digest, "placeholder": kept.model.catalog.placeholder}
        replayed.differences += _differences({name: members[name] for name in now}, now)
        try:
            features = struct_of_inputs(members["inputs"])
            row = row_from_struct(features, kept.model.encoders, _NESTING)
        except TriadError as refusal:
            replayed.differences += _compared(members, refusal)
            return None
        expected = options["expected_raw_score"]
        if not 0 <= (most := int(options["max_reasons"])) < 2**31:
            raise ValueError(most)
        codes, declined = options.get("policy_codes", []), options.get("expected_declined")
        if not isinstance(declined, bool | None) or not all(isinstance(c, str) for c in codes):
            raise TypeError("a policy code or a decision of the wrong type")
        score = math.nan if expected is None else float(expected)
        levers = None
        if members["rpc"] == SEARCH_RPC:
            levers = [lever_from(ParseDict(each, model_pb2.Lever())) for each in options["levers"]]
        return _Question(replayed, row, score, most, list(codes), declined, levers)

    def _decide(
        self, questions: list[_Question], digest: str, cutoff: float | None, tolerance: float
    ) -> None:
        model = self._require(digest).model
        _, rows, expected, max_reasons, codes, declined, _ = zip(*questions, strict=True)
        decisions = decide(
            model,
            np.array(rows),
            expected=ScoreCheck(np.array(expected), tolerance, {}),
            cutoff=cutoff,
            max_reasons=np.array(max_reasons),
            policy_codes=codes,
            expected_declined=declined,
        )
        printed = outcomes(JsonPrinter(model, canonical=False), decisions, with_features=True)
        for question, decided in zip(questions, decisions.in_input_order(printed), strict=True):
            is_search = question.levers is not None and isinstance(decided, bytes)
            now = _searched(model, question, cutoff) if is_search else decided
            question.replayed.differences += _compared(question.replayed.record.members, now)

    def _require(self, digest: str) -> Bundle:
        if isinstance(kept := self._kept(digest), str):
            raise BundleError(kept)
        return kept

    def _load(self, digest: str) -> Bundle | str:
        """Load a kept bundle, or say what is wrong with it. Either result is worth caching."""
        try:
            return kept_bundle(self._folder, digest)
        except BundleError as error:
            return str(error)


def _searched(
    model: PreparedModel, question: _Question, cutoff: float | None
) -> TriadError | bytes:
    try:
        (offer,) = what_would_change(
            model,
            np.array([question.row]),
            levers=question.levers or (),
            cutoff=cutoff,
            policy_codes=[question.policy_codes],
        )
    except TriadError as refusal:
        return refusal
    if isinstance(offer, TriadError):
        return offer
    return counteroffer_outcome(counteroffer_message(model, offer))


def _answer_member(members: dict[str, Any]) -> str:
    return "counteroffer" if members["rpc"] == SEARCH_RPC else "answer"


def _compared(members: dict[str, Any], now: TriadError | bytes) -> list[str]:
    """List how a record differs from today's outcome. Errors are compared by reason alone."""
    outcome_then = members["error"]["reason"] if members["error"] else "an answer"
    outcome_now = reason_name(now.reason) if isinstance(now, TriadError) else "an answer"
    if outcome_then != outcome_now:
        return [f"the outcome was {outcome_then}, and is now {outcome_now}"]
    if isinstance(now, TriadError):
        return []
    printed, name = orjson.loads(b"{%b}" % now), _answer_member(members)
    found = list(_differences(_ESSENTIALS[name] | members[name], printed[name], name))
    if members["features"] is not None:
        found += _differences(members["features"], printed["features"], "features")
    return found


def _differences(then: Any, now: Any, where: str = "") -> Iterator[str]:
    """Yield each difference. A member that only `now` has is none: a release may add fields."""
    if then == now:
        return
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            yield from _differences(value, now.get(name), f"{where}.{name}".lstrip("."))
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for at, pair in enumerate(zip(then, now, strict=True)):
            yield from _differences(*pair, f"{where}[{at}]")
    elif not (isinstance(then, float) and isinstance(now, float) and _are_close(then, now)):
        # A plan's values are as personal as the inputs, which are shown only when asked for.
        is_personal = where.startswith("counteroffer") and where != "counteroffer.status"
        change = "differs" if is_personal else f"was {_shown(then)}, and is now {_shown(now)}"
        yield f"{where} {change}"


def _are_close(then: float, now: float) -> bool:
    return math.isclose(then, now, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)


def _shown(value: Any) -> str:
    """Print a value as JSON, and a list of reasons as their codes."""
    if isinstance(value, list):
        value = [each.get("code", each) if isinstance(each, dict) else each for each in value]
    return orjson.dumps(value).decode()
