"""TriadService: each handler admits the work, hands it to the engine, and reports the outcome."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, TypeVar

from grpc_status import rpc_status

from triad_server.errors import Reason, TriadError
from triad_server.service import descriptions, engine
from triad_server.service.backlog import Backlog
from triad_server.service.call import Call
from triad_server.service.engine import Outcome
from triad_server.service.handlers import Unreadable
from triad_server.service.intake import BatchIntake
from triad_server.service.logs import internal_error
from triad_server.service.reading import Context, only_message
from triad_server.service.recorder import Receipt, Recorder
from triad_server.service.registry import Registry
from triad_server.service.scheduling import Gate, Workers
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits
from triad_server.service.telemetry import Telemetry
from triad_server.wire import responses
from triad_server.wire.errors import error_message, status_message
from triad_server.wire.generated.v1 import service_pb2 as pb

Messages = AsyncIterator[pb.ExplainStreamRequest | Unreadable]
Request = TypeVar("Request")
T = TypeVar("T")

# The most messages of one stream that are read and not yet answered. At this many, the server reads
# no more until the client takes some replies.
STREAM_WINDOW = 64


class _Owed(NamedTuple):
    """A message of a stream that has been read and not yet answered."""

    call: Call
    request: pb.ExplainRequest | Unreadable
    outcome: asyncio.Future[Outcome]


class TriadServicer:
    def __init__(
        self,
        registry: Registry,
        limits: Limits,
        telemetry: Telemetry,
        backlog: Backlog,
        pool: Executor,
        threads: int,
        recorder: Recorder | None = None,
        slow_pool: Executor | None = None,
    ) -> None:
        """`slow_pool` works for the models that are not cheap, so that they hold up no other."""
        self._registry, self._limits, self._telemetry = registry, limits, telemetry
        self.backlog = backlog
        self._recorder, self._intake = recorder, BatchIntake(registry, limits)
        explain = partial(engine.explain_applicants, limits=limits, recorder=recorder)
        self._quick = Workers(explain, pool, threads)
        self._slow = Workers(explain, slow_pool, threads) if slow_pool else self._quick
        self.gates = {
            "calls": Gate("max_in_flight", limits.max_in_flight),
            "streams": Gate("max_streams", limits.max_streams),
            "batches": Gate("max_batches", limits.max_batches),
            # A gate of their own, so that an overloaded server can still describe its models.
            "descriptions": Gate("max_in_flight", limits.max_in_flight),
        }
        self._readers: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def drain(self, timeout: float) -> None:
        """Take no more work, and wait until what was accepted has been sent."""
        self._stopping = True
        for reader in self._readers:
            reader.cancel()
        if accepted := [task for gate in self.gates.values() for task in gate.tasks]:
            await asyncio.wait(accepted, timeout=timeout)

    async def Explain(self, request: pb.ExplainRequest | Unreadable, context: Context) -> bytes:
        call = Call("Explain", request.request_id)
        call.request = None if isinstance(request, Unreadable) else request
        self.backlog.explain.note_time_left(context.time_remaining())
        return await self._serve(call, context, "calls", partial(self._explain, context), request)

    async def ExplainStream(self, messages: Messages, context: Context) -> None:
        stream = partial(self._stream, context=context)
        await self._serve(Call("ExplainStream"), context, "streams", stream, messages)

    async def BatchExplain(self, unread: object, context: Context) -> pb.BatchExplainResponse:
        """The message is read from `context`, once the call has been admitted."""
        return await self._serve(Call("BatchExplain"), context, "batches", self._batch, context)

    async def ListModels(
        self, request: pb.ListModelsRequest | Unreadable, context: Context
    ) -> pb.ListModelsResponse:
        return await self._serve(Call("ListModels"), context, "descriptions", self._models, request)

    async def GetModel(
        self, request: pb.GetModelRequest | Unreadable, context: Context
    ) -> pb.GetModelResponse:
        return await self._serve(Call("GetModel"), context, "descriptions", self._model, request)

    async def ListTerms(
        self, request: pb.ListTermsRequest | Unreadable, context: Context
    ) -> pb.ListTermsResponse:
        return await self._serve(Call("ListTerms"), context, "descriptions", self._terms, request)

    async def _serve(
        self,
        call: Call,
        context: Context,
        gate: str,
        handle: Callable[[Request, Call], Awaitable[T]],
        request: Request | Unreadable,
    ) -> T:
        """Admit an RPC, log it, and turn a failure into the contract's status."""
        try:
            self._require_running()
            with self.gates[gate]:
                # The span starts inside the gate, as it would double the cost of refusing a call.
                self._telemetry.begin(call, context.invocation_metadata)
                return await handle(_readable(request), call)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) or context.done() or context.cancelled():
                call.code = "CANCELLED"
                raise asyncio.CancelledError from None
            failure = error if isinstance(error, TriadError) else internal_error(error)
            call.fail(failure)
            if call.method == "Explain" and failure.reason is Reason.OVERLOADED:
                self.backlog.explain.pause()
            if call.method in ("Explain", "BatchExplain"):
                self._record_refusal(call.method, call, call.request, failure)
        finally:
            call.request = None
            self._telemetry.end(call)
        self._telemetry.errors_sent += 1
        return await context.abort_with_status(rpc_status.to_status(status_message(failure)))

    async def _explain(self, context: Context, request: pb.ExplainRequest, call: Call) -> bytes:
        applicant = self._applicant(request, call)
        # Waking a worker costs a good part of what a cheap explanation does. When no other call is
        # under way, explain on the event loop, where it keeps nobody waiting.
        if applicant.served.is_cheap and self._is_idle():
            (outcome,) = engine.explain_applicants(
                [applicant], self._limits, "Explain", self._recorder
            )
        else:
            lane = self._workers(applicant.served).calls
            lane.require_time(context.time_remaining())
            if lane.is_backed_up:
                self.backlog.explain.pause()
            outcome = await lane.submit(applicant, crowded=len(self.gates["calls"].tasks) > 1)
        if isinstance(outcome, TriadError):
            raise outcome
        if outcome.receipt:
            await outcome.receipt.wait()
        return outcome.response

    async def _stream(self, messages: Messages, stream: Call, context: Context) -> None:
        """Read messages in one task, while this one writes their replies in the same order."""
        await context.send_initial_metadata(())
        window = asyncio.Semaphore(STREAM_WINDOW)
        owed: asyncio.Queue[_Owed | None] = asyncio.Queue()

        async def read() -> None:
            async for message in messages:
                owed.put_nowait(self._accept(message, stream))
                await window.acquire()

        reader = asyncio.create_task(read())
        reader.add_done_callback(lambda _: owed.put_nowait(None))
        self._readers.add(reader)
        try:
            self._require_running()
            while entry := await owed.get():
                await context.write(await self._reply(entry))
                window.release()
            if reader.cancelled():
                self._require_running()
            reader.result()
        finally:
            reader.cancel()
            self._readers.discard(reader)
            while not owed.empty():
                if entry := owed.get_nowait():
                    entry.outcome.cancel()

    async def _batch(self, context: Context, call: Call) -> pb.BatchExplainResponse:
        request, served = await self._intake.take(await only_message(context), call)
        work = self._workers(served).run
        batch = await work(engine.Batch, request, served, self._limits, self._recorder)
        # Each slice is explained while the record of the one before is being written.
        writing: Receipt | None = None
        for start in batch.slice_starts:
            receipt = await work(batch.explain_slice, start)
            if writing:
                await writing.wait()
            writing = receipt
        if writing:
            await writing.wait()
        self._telemetry.count_rows(call, len(batch.response.results), batch.failures)
        return batch.response

    async def _models(self, request: pb.ListModelsRequest, call: Call) -> pb.ListModelsResponse:
        return descriptions.list_models(self._registry)

    async def _model(self, request: pb.GetModelRequest, call: Call) -> pb.GetModelResponse:
        served = self._find(request, call)
        return await self._workers(served).run(descriptions.get_model, served, self._limits)

    async def _terms(self, request: pb.ListTermsRequest, call: Call) -> pb.ListTermsResponse:
        served = self._find(request, call)
        return await self._workers(served).run(descriptions.list_terms, served, request)

    def _is_idle(self) -> bool:
        """Whether this is the only call, counting those whose replies are still being sent."""
        return len(self.gates["calls"].tasks) == 1 and not self.gates["batches"].inside

    def _require_running(self) -> None:
        if self._stopping:
            raise TriadError("the server is shutting down", Reason.SHUTTING_DOWN)

    def _workers(self, served: ServedModel) -> Workers:
        return self._quick if served.is_cheap else self._slow

    def _find(self, request: engine.ModelRequest, call: Call) -> ServedModel:
        return call.uses(engine.find_model(self._registry, request))

    def _applicant(self, request: pb.ExplainRequest, call: Call) -> engine.Applicant:
        return engine.Applicant(request, self._find(request, call))

    def _accept(self, message: pb.ExplainStreamRequest | Unreadable, stream: Call) -> _Owed:
        """Start work on a stream's message. A refusal becomes its outcome, and is not raised."""
        request = message if isinstance(message, Unreadable) else message.request
        call = Call("ExplainStream.message", request.request_id)
        call.fields = stream.fields | call.fields
        try:
            applicant = self._applicant(_readable(request), call)
            future = self._workers(applicant.served).messages.submit(applicant)
        except TriadError as error:
            future = asyncio.get_running_loop().create_future()
            future.set_result(error.with_traceback(None))
        return _Owed(call, request, future)

    async def _reply(self, owed: _Owed) -> bytes:
        call, outcome = owed.call, await owed.outcome
        if not isinstance(outcome, TriadError) and outcome.receipt:
            try:
                await outcome.receipt.wait()
            except TriadError as error:
                outcome = error
        if isinstance(outcome, TriadError):
            call.fail(outcome)
            self._record_refusal("ExplainStream", call, owed.request, outcome)
            reply = pb.ExplainStreamResponse(
                request_id=call.request_id, error=error_message(outcome)
            ).SerializeToString()
        else:
            reply = responses.streamed(call.request_id, outcome.response)
        self._telemetry.end(call)
        return reply

    def _record_refusal(self, rpc: str, call: Call, request: object, error: TriadError) -> None:
        if self._recorder:
            read = (
                request if isinstance(request, pb.ExplainRequest | pb.BatchExplainRequest) else None
            )
            self._recorder.refusal(rpc, call.request_id, read, call.served, error)


def _readable(request: T | Unreadable) -> T:
    if isinstance(request, Unreadable):
        raise request.error
    return request
