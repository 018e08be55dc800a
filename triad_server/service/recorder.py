"""The server's side of the decision record. An answer waits for its record; an error does not."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from itertools import repeat
from pathlib import Path

from triad_server.decisions import entries
from triad_server.decisions.entries import NULL, SEARCH_RPC, ApplicantRequest
from triad_server.decisions.folder import RecordFolder
from triad_server.decisions.journal import Journal
from triad_server.decisions.seals import seal_abandoned
from triad_server.decisions.values import inputs_of_struct
from triad_server.engine.deciding import Decisions
from triad_server.errors import Reason, TriadError
from triad_server.service.call import Call
from triad_server.service.logs import log
from triad_server.service.parsing import Unreadable
from triad_server.service.served import TRIAD_VERSION, ServedModel
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.model_pb2 import ModelRef

# These failures say nothing about an applicant, and come in floods when the server is busiest.
_UNRECORDED = (Reason.OVERLOADED, Reason.SHUTTING_DOWN, Reason.RECORD_FAILED)
# A refused call with a longer text is recorded without inputs, so a flood cannot fill the disk.
_LONGEST_REFUSED = 1024
# Sealing reads whole files. A start waits this long for it, and then goes on beside it.
_SEALING_SECONDS = 2
_NO_MODEL = ModelRef(triad_version=TRIAD_VERSION)


class Receipt:
    """A signal that some answers' records are on disk. Several calls may wait on one receipt."""

    def __init__(self) -> None:
        self._settled, self._on_disk = asyncio.Event(), False

    def settle(self, on_disk: bool) -> None:
        self._on_disk = on_disk
        self._settled.set()

    async def wait(self) -> None:
        await self._settled.wait()
        if not self._on_disk:
            raise TriadError(
                "the decision could not be recorded, so it is withheld; the server's log says why",
                Reason.RECORD_FAILED,
            )


class Recorder:
    """The writer of record lines, which any thread may call. It settles receipts on `loop`."""

    def __init__(
        self,
        folder: Path,
        file_bytes: int,
        tolerance: float,
        loop: asyncio.AbstractEventLoop,
        group_read: bool = False,
    ) -> None:
        self._tolerance, self._loop = tolerance, loop
        self._problem: str | None = None
        self.journal = Journal(
            RecordFolder(folder, file_bytes, group_read=group_read), self._report
        )
        sealing = threading.Thread(target=_seal, args=(folder,), name="sealing", daemon=True)
        sealing.start()
        sealing.join(_SEALING_SECONDS)

    def close(self) -> None:
        self.journal.close()

    def applicants(
        self,
        rpc: str,
        served: ServedModel,
        requests: Sequence[ApplicantRequest],
        decision_ids: list[bytes],
        decisions: Decisions,
    ) -> Receipt | None:
        """Record the requests that were answered. `refusal` records each of the others."""
        outcomes = entries.outcomes(served.printer, decisions, with_features=True)
        written = [
            self._entry(rpc, served, requests[at], decision_ids[at], outcome)
            for at, outcome in zip(decisions.positions.tolist(), outcomes, strict=True)
        ]
        return self._awaited(written, served) if written else None

    def counteroffer(
        self,
        served: ServedModel,
        request: pb.WhatWouldChangeRequest,
        response: pb.WhatWouldChangeResponse,
    ) -> Receipt:
        outcome = entries.counteroffer_outcome(response.counteroffer)
        entry = self._entry(SEARCH_RPC, served, request, response.decision_id.encode(), outcome)
        return self._awaited([entry], served)

    def rows(
        self,
        served: ServedModel,
        request: pb.BatchExplainRequest,
        first_row: int,
        decision_ids: list[bytes],
        inputs: list[bytes],
        decisions: Decisions,
    ) -> Receipt | None:
        """Record a slice of a batch, with the rows that failed."""
        rpc, rows = "BatchExplain", range(first_row, first_row + len(inputs))
        call = entries.heading(rpc, request.request_id, served.ref, request, self._tolerance)
        options = entries.batch_options(request, rows, decisions.errors)
        outcomes = entries.outcomes(served.printer, decisions, request.include_features)
        in_order = decisions.in_input_order(outcomes)
        row_ids = request.row_ids[rows.start : rows.stop] or repeat("")
        written = list(map(call.entry, decision_ids, options, inputs, in_order, rows, row_ids))
        if len(decisions):
            return self._awaited(written, served)
        self.journal.add(written, served.bundle)
        return None

    def refusal(self, rpc: str, call: Call, error: TriadError) -> None:
        """Record a call, or a stream's message, that failed."""
        if error.reason in _UNRECORDED:
            return
        served = call.served
        request = None if isinstance(call.request, Unreadable) else call.request
        # Without a model, nothing says which of the fields are features.
        inputs, ref = NULL, served.ref if served else _NO_MODEL
        if served and isinstance(request, ApplicantRequest):
            inputs = inputs_of_struct(
                request.features, served.model.schema.field_names, _LONGEST_REFUSED
            )
        heading = entries.heading(rpc, call.request_id, ref, request, self._tolerance)
        options = entries.applicant_options(request, is_refused=True)
        entry = heading.entry(entries.decision_ids(1)[0], options, inputs, error)
        self.journal.add([entry], served.bundle if served else None)

    def _entry(
        self,
        rpc: str,
        served: ServedModel,
        request: ApplicantRequest,
        decision_id: bytes,
        outcome: bytes,
    ) -> bytes:
        call = entries.heading(rpc, request.request_id, served.ref, request, self._tolerance)
        inputs = inputs_of_struct(request.features, served.model.schema.field_names)
        return call.entry(decision_id, entries.applicant_options(request), inputs, outcome)

    def _awaited(self, written: list[bytes], served: ServedModel) -> Receipt:
        receipt = Receipt()
        self.journal.add(
            written,
            served.bundle,
            lambda on_disk: self._loop.call_soon_threadsafe(receipt.settle, on_disk),
        )
        return receipt

    def _report(self, error: Exception | None) -> None:
        """Log when writing starts to fail, and when it works again."""
        problem = None
        if error:
            known = isinstance(error, OSError | TriadError)
            problem = getattr(error, "strerror", str(error)) if known else type(error).__name__
        if problem and problem != self._problem:
            log("cannot write the record", logging.ERROR, error=problem)
        elif self._problem and not problem:
            log("writing the record again", logging.WARNING)
        self._problem = problem


def _seal(folder: Path) -> None:
    for name in seal_abandoned(folder):
        log("sealed a file that a killed server left", logging.WARNING, file=name)
