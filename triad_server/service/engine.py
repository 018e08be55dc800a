"""Requests in, responses out: the part of the RPCs' work that can run on any thread."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from triad_server.changes.searching import what_would_change
from triad_server.decisions.entries import (
    PURPOSES,
    ApplicantRequest,
    Request,
    decision_ids,
    max_reasons_of,
)
from triad_server.decisions.values import BatchInputs
from triad_server.engine.deciding import Decisions, ScoreCheck, decide
from triad_server.errors import InputError, LimitError, TriadError
from triad_server.model.arrays import Floats
from triad_server.monitoring.drift import window_sample
from triad_server.service.logs import internal_error
from triad_server.service.recorder import Receipt, Recorder
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel
from triad_server.service.settings import MAX_REQUEST_ID, Limits
from triad_server.wire import applicants, batches, responses
from triad_server.wire.by_name import floats_from
from triad_server.wire.catalogs import lever_from
from triad_server.wire.counteroffers import counteroffer_message
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.packing import delimited

ModelRequest = Request | pb.GetModelRequest | pb.ListTermsRequest


class AcceptedRequest(NamedTuple):
    """A request, and the version of the model that was chosen for it when it was accepted."""

    request: ApplicantRequest
    served: ServedModel


class Answer(NamedTuple):
    """A serialized response, and the receipt to wait for before it is sent, if any."""

    response: bytes
    receipt: Receipt | None


Outcome = Answer | TriadError


class _Applicant(NamedTuple):
    """A request that has passed its checks, with its encoded row."""

    request: ApplicantRequest
    row: list[float]
    expected_score: float
    cutoff: float | None


def find_model(registry: Registry, request: ModelRequest) -> ServedModel:
    # A digest that was read from a file or a ConfigMap often ends in a newline.
    model_digest, digest = request.expected_model_digest.strip(), request.expected_digest.strip()
    return registry.find(
        request.model,
        model_digest if request.HasField("expected_model_digest") else None,
        digest if request.HasField("expected_digest") else None,
    )


def explain_applicants(
    accepted: Sequence[AcceptedRequest],
    limits: Limits,
    rpc: str,
    recorder: Recorder | None,
    schedule: Callable[[Callable[[], None]], object] = operator.call,
) -> list[Outcome]:
    """Explain together the requests that share a model, cutoff and purpose. Each fails alone.

    `schedule` is given the function that counts the answers. By default, it runs at once.
    """
    results: dict[int, Outcome] = {}
    groups: dict[tuple[ServedModel, float | None, int], dict[int, _Applicant]] = {}
    for at, (request, served) in enumerate(accepted):
        try:
            applicant = _read_applicant(request, served, limits)
        except TriadError as error:
            results[at] = error.with_traceback(None)
        else:
            groups.setdefault((served, applicant.cutoff, request.purpose), {})[at] = applicant
    for (served, _, purpose), group in groups.items():
        requests = [applicant.request for applicant in group.values()]
        try:
            decisions = _decide(served, group.values(), limits)
            answers = served.answers(decisions, purpose=PURPOSES[purpose], with_features=True)
            schedule(served.count_answers)
            ids = decision_ids(len(group))
            receipt = (
                recorder.applicants(rpc, served, requests, ids, decisions) if recorder else None
            )
            for at, request, answer, id_ in zip(group, requests, answers, ids, strict=True):
                if isinstance(answer, bytes):
                    response = responses.unary(request.request_id, served.ref_bytes, answer)
                    response += delimited(pb.ExplainResponse.DECISION_ID_FIELD_NUMBER, id_)
                    results[at] = Answer(response, receipt)
                else:
                    results[at] = answer
        except Exception as error:  # A fault in one model must not fail another's callers.
            results |= dict.fromkeys(group, internal_error(error))
    return [results[at] for at in range(len(accepted))]


def search_for_changes(
    accepted: Sequence[AcceptedRequest], limits: Limits, recorder: Recorder | None
) -> list[Outcome]:
    """Answer WhatWouldChange requests. Each passes Explain's checks first, and none is counted."""
    outcomes: list[Outcome] = []
    for request, served in accepted:
        assert isinstance(request, pb.WhatWouldChangeRequest)
        try:
            outcomes.append(_search(request, served, limits, recorder))
        except TriadError as error:
            outcomes.append(error.with_traceback(None))
    return outcomes


def _search(
    request: pb.WhatWouldChangeRequest,
    served: ServedModel,
    limits: Limits,
    recorder: Recorder | None,
) -> Outcome:
    applicant = _read_applicant(request, served, limits)
    (offer,) = what_would_change(
        served.model,
        np.array([applicant.row]),
        refused=_decide(served, [applicant], limits).errors,
        levers=list(map(lever_from, request.levers)),
        cutoff=applicant.cutoff,
        policy_codes=[request.policy_codes],
    )
    if isinstance(offer, TriadError):
        return offer
    response = pb.WhatWouldChangeResponse(
        request_id=request.request_id,
        model=served.ref,
        counteroffer=counteroffer_message(served.model, offer),
        decision_id=decision_ids(1)[0].decode(),
    )
    receipt = recorder.counteroffer(served, request, response) if recorder else None
    return Answer(response.SerializeToString(), receipt)


def _read_applicant(request: ApplicantRequest, served: ServedModel, limits: Limits) -> _Applicant:
    _check_options(request)
    score = _expected_score(request)
    row = applicants.row_from_struct(request.features, served.model.encoders, limits.max_nesting)
    return _Applicant(request, row, score, _cutoff(request, served))


def _decide(served: ServedModel, group: Iterable[_Applicant], limits: Limits) -> Decisions:
    """Decide on applicants who share a cutoff."""
    requests, rows, scores, cutoffs = zip(*group, strict=True)
    return decide(
        served.model,
        np.array(rows),
        expected=_score_check(served, scores, limits),
        cutoff=cutoffs[0],
        max_reasons=np.array(list(map(max_reasons_of, requests))),
        policy_codes=[request.policy_codes for request in requests],
        expected_declined=list(map(_expected_declined, requests)),
        may_load_compiler=False,
    )


class BatchJob:
    """A BatchExplain call, explained a slice at a time. Its columns come from `model_columns`."""

    def __init__(
        self,
        request: pb.BatchExplainRequest,
        served: ServedModel,
        limits: Limits,
        recorder: Recorder | None,
    ) -> None:
        _check_options(request)
        model, self._cutoff = served.model, _cutoff(request, served)
        columns = list(request.columns)
        n_rows = applicants.row_count(columns[0])
        self._request, self._served, self._limits = request, served, limits
        self._rows, self._refused = applicants.rows_from_columns(columns, model.encoders)
        self._recorder, self._inputs = recorder, BatchInputs(columns) if recorder else None
        for name in "expected_raw_scores", "policy_codes", "expected_declined", "row_ids":
            if (count := len(getattr(request, name))) not in (0, n_rows):
                raise InputError(f"there are {n_rows} rows and {count} {name}")
        _check_id("a row id", max(request.row_ids, key=len, default=""))
        self._expected = np.empty(0)
        if scores := request.expected_raw_scores:
            self._expected = floats_from(scores)
            unusable = np.flatnonzero(~np.isfinite(self._expected)).tolist()
            self._refused |= dict.fromkeys(unusable, _unusable_score())
        self._sampled = window_sample(n_rows)
        self.slice_starts = range(0, n_rows, served.slice_rows)
        self.failures: list[TriadError] = []
        self.response = pb.BatchExplainResponse(request_id=request.request_id, model=served.ref)
        if request.include_features:
            for name in model.schema.names:
                self.response.features.add(name=name)

    def explain_slice(self, start: int) -> Receipt | None:
        served, end = self._served, start + self._served.slice_rows
        refused = self._refused.keys() & range(start, end) if self._refused else ()
        decisions = decide(
            served.model,
            self._rows[start:end],
            refused={row - start: self._refused[row] for row in refused},
            expected=_score_check(served, self._expected[start:end], self._limits),
            cutoff=self._cutoff,
            max_reasons=self._request.max_reasons,
            policy_codes=[each.codes for each in self._request.policy_codes[start:end]],
            expected_declined=self._request.expected_declined[start:end],
        )
        self.failures += decisions.errors.values()
        sampled = None if self._sampled is None else self._sampled[start:end]
        purpose = PURPOSES[self._request.purpose]
        answers = served.answers(decisions, purpose=purpose, with_features=False, sampled=sampled)
        served.count_answers()
        batches.add_results(self.response, answers)
        ids = decision_ids(len(answers))
        for result, decision_id in zip(self.response.results[start:], ids, strict=True):
            result.decision_id = decision_id.decode()
        if self._request.include_features:
            batches.add_feature_columns(self.response, decisions)
        if not (self._recorder and self._inputs):
            return None
        inputs = self._inputs.rows(start, end)
        return self._recorder.rows(served, self._request, start, ids, inputs, decisions)


def model_columns(
    request: pb.BatchExplainRequest, served: ServedModel, limits: Limits
) -> list[Column]:
    """Return the batch's columns in the order of the model's features, if within the limits."""
    columns = applicants.columns_in_order(request.columns, served.model.encoders)
    n_rows, n_features = applicants.row_count(columns[0]), len(columns)
    if n_rows > limits.max_batch_rows:
        raise LimitError("max_batch_rows", n_rows, limits.max_batch_rows)
    if n_rows * n_features > limits.max_batch_cells:
        raise LimitError("max_batch_cells", n_rows * n_features, limits.max_batch_cells)
    return columns


def _expected_score(request: ApplicantRequest) -> float:
    """Return the raw score that the caller acted on, or NaN if the request has none."""
    if not math.isfinite(request.expected_raw_score):
        raise _unusable_score()
    return request.expected_raw_score if request.HasField("expected_raw_score") else math.nan


def _expected_declined(request: ApplicantRequest) -> bool | None:
    return request.expected_declined if request.HasField("expected_declined") else None


def _check_id(name: str, text: str) -> None:
    if len(text) > MAX_REQUEST_ID:
        raise InputError(f"{name} has {len(text)} characters; the most is {MAX_REQUEST_ID}")


def _check_options(request: Request) -> None:
    _check_id("request_id", request.request_id)
    if request.purpose not in PURPOSES:
        raise InputError(f"purpose {request.purpose} is not one that this server knows")
    if max_reasons_of(request) < 0:
        raise InputError("max_reasons cannot be negative")


def _cutoff(request: Request, served: ServedModel) -> float | None:
    cutoff = request.cutoff if request.HasField("cutoff") else None
    served.model.rulebook_at(cutoff)  # This refuses a cutoff that the model cannot use.
    return cutoff


def _score_check(
    served: ServedModel, scores: Floats | Sequence[float], limits: Limits
) -> ScoreCheck | None:
    if all(map(math.isnan, scores)):
        return None
    metadata = {"model": served.ref.name, "model_digest": served.ref.model_digest}
    return ScoreCheck(np.asarray(scores), limits.score_tolerance, metadata)


def _unusable_score() -> InputError:
    return InputError("the expected raw score is not a finite number")
