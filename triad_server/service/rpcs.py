"""What each RPC does, over any transport: admit, find the model, explain, record, count and log.

Replies are serialized protobuf messages. A failure is returned as a TriadError, which
the transport turns into its own kind of status.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from triad_server.errors import TriadError
from triad_server.service import descriptions, engine
from triad_server.service.admission.control import Admission
from triad_server.service.call import Call, Headers
from triad_server.service.engine import AcceptedRequest, Outcome
from triad_server.service.loading import PinnedLoader
from triad_server.service.logs import internal_error
from triad_server.service.parsing import APPLICANT_RPCS, Unreadable, parse
from triad_server.service.recorder import Receipt, Recorder
from triad_server.service.registry import NotLoadedError, Registry
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits, Settings
from triad_server.service.telemetry import Telemetry
from triad_server.wire import responses
from triad_server.wire.errors import error_message
from triad_server.wire.generated.v1 import service_pb2 as pb

T = TypeVar("T")

# When this many of a stream's messages are unanswered, no more are read until the client takes
# some replies.
STREAM_WINDOW = 64


class Caller(NamedTuple):
    """What a transport provides for one call.

    `read` gives the message of a unary call, and `parse` makes a request or an Unreadable of it.
    `connection` is None if it carries one call at a time, as its reads then need no limit.
    """

    connection: str | None
    headers: Callable[[], Headers | None]
    seconds_left: Callable[[], float | None]
    has_left: Callable[[], bool]
    read: Callable[[], Awaitable[bytes]]
    parse: Callable[[str, bytes, Limits], Any] = parse
    log_fields: Mapping[str, str] = {}


class StreamChannel(NamedTuple):
    """What a transport adds for a stream. `begin` tells the client that it was admitted."""

    begin: Callable[[], Awaitable[None]]
    messages: AsyncIterator[bytes]
    write: Callable[[bytes], Awaitable[None]]


class Rpcs:
    """The RPCs of TriadService. All transports share one instance, and so its limits."""

    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        telemetry: Telemetry,
        recorder: Recorder | None,
    ) -> None:
        self._limits, self._registry = settings.limits, registry
        self._telemetry, self._recorder = telemetry, recorder
        explain = partial(engine.explain_applicants, limits=self._limits, recorder=recorder)
        search = partial(engine.search_for_changes, limits=self._limits, recorder=recorder)
        self.admission = Admission(settings, explain, search)
        self._pinned = PinnedLoader(settings, registry)
        self._stream_readers: set[asyncio.Task[None]] = set()

    async def unary(self, rpc: str, caller: Caller) -> bytes | TriadError:
        """Answer a call of any RPC but ExplainStream."""
        # A batch is admitted before it is read, so that shedding it takes no memory.
        if rpc == "BatchExplain":
            return await self._serve(Call(rpc), caller, partial(self._batch, caller))
        try:
            if caller.connection is None:
                read = caller.read()
            else:
                read = self.admission.reads.read((rpc, caller.connection), caller.read)
            request = caller.parse(rpc, await read, self._limits)
        except TriadError as error:
            request = Unreadable(error.with_traceback(None))
        handle = partial(self._applicant, caller) if rpc in APPLICANT_RPCS else self._describe
        return await self._serve(Call(rpc, request), caller, handle)

    async def stream(self, caller: Caller, channel: StreamChannel) -> TriadError | None:
        """Answer the messages of an ExplainStream call."""
        return await self._serve(Call("ExplainStream"), caller, partial(self._stream, channel))

    async def drain(self, timeout: float) -> None:
        """Take no more calls or stream messages, and finish those already accepted."""
        for reader in self._stream_readers:
            reader.cancel()
        await self.admission.drain(timeout)

    async def _serve(
        self, call: Call, caller: Caller, handle: Callable[[Call], Awaitable[T]]
    ) -> T | TriadError:
        call.fields.update(caller.log_fields)
        try:
            with self.admission.admit(call.method, caller.seconds_left()):
                # The span starts after admission, as it would double the cost of shedding a call.
                self._telemetry.begin(call, caller.headers)
                return await handle(call)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) or caller.has_left():
                call.code = "CANCELLED"
                raise asyncio.CancelledError from None
            failure = error if isinstance(error, TriadError) else internal_error(error)
            call.fail(failure)
            if self._recorder and call.method in (*APPLICANT_RPCS, "BatchExplain"):
                self._recorder.refusal(call.method, call, failure)
            return failure
        finally:
            self._telemetry.end(call)

    async def _applicant(self, caller: Caller, call: Call) -> bytes:
        accepted = AcceptedRequest(call.request, await self._loaded_model(call))
        work = self.admission.explain if call.method == "Explain" else self.admission.search
        return await _once_recorded(await work(accepted, caller.seconds_left()))

    async def _describe(self, call: Call) -> bytes:
        if isinstance(call.request, pb.ListModelsRequest):
            return descriptions.list_models(self._registry).SerializeToString()
        served = await self._loaded_model(call)
        run = self.admission.workers(served).run
        if call.method == "GetModel":
            return (await run(descriptions.get_model, served, self._limits)).SerializeToString()
        return (await run(descriptions.list_terms, served, call.request)).SerializeToString()

    async def _batch(self, caller: Caller, call: Call) -> bytes:
        served = await self._read_batch(caller, call)
        run = self.admission.workers(served).run
        job = await run(engine.BatchJob, call.request, served, self._limits, self._recorder)
        # Each slice is explained while the record of the slice before it is being written.
        writing: Receipt | None = None
        for start in job.slice_starts:
            receipt = await run(job.explain_slice, start)
            if writing:
                await writing.wait()
            writing = receipt
        if writing:
            await writing.wait()
        self._telemetry.count_rows(call, len(job.response.results), job.failures)
        return job.response.SerializeToString()

    async def _read_batch(self, caller: Caller, call: Call) -> ServedModel:
        data, parse_batch = await caller.read(), partial(self._parse_batch, caller, call)
        served = await self.admission.convert(parse_batch, data)
        if isinstance(served, NotLoadedError):
            # The batch is parsed again, since the parsed message is too large to keep meanwhile.
            _choose(call, await self._pinned.load(served))
            served = await self.admission.convert(parse_batch, data)
        if isinstance(served, TriadError):
            raise served
        return served

    def _parse_batch(self, caller: Caller, call: Call, data: bytes) -> ServedModel | TriadError:
        """Give the call a copy of its request that has only the model's columns.

        A part of a message, or a traceback, would keep the whole message in memory.
        """
        whole = caller.parse("BatchExplain", data, self._limits)
        if isinstance(whole, Unreadable):
            call.receive(whole)
            return whole.error
        options = {field.name: v for field, v in whole.ListFields() if field.name != "columns"}
        call.receive(request := pb.BatchExplainRequest(**options))
        try:
            served = call.served or self._find_model(call)
            request.columns.extend(engine.model_columns(whole, served, self._limits))
        except TriadError as error:
            return error.with_traceback(None)
        return served

    async def _stream(self, channel: StreamChannel, stream: Call) -> None:
        """Read messages in a second task, while this task writes their replies in order."""
        await channel.begin()
        window = asyncio.Semaphore(STREAM_WINDOW)
        unanswered: asyncio.Queue[tuple[Call, asyncio.Future[Outcome]] | None] = asyncio.Queue()

        async def read() -> None:
            async for data in channel.messages:
                unanswered.put_nowait(await self._start_message(data, stream))
                await window.acquire()

        reader = asyncio.create_task(read())
        reader.add_done_callback(lambda _: unanswered.put_nowait(None))
        self._stream_readers.add(reader)
        try:
            self.admission.require_running()
            while message := await unanswered.get():
                await channel.write(await self._finish_message(*message))
                window.release()
            if reader.cancelled():
                self.admission.require_running()
            reader.result()
        finally:
            reader.cancel()
            self._stream_readers.discard(reader)
            while not unanswered.empty():
                if message := unanswered.get_nowait():
                    message[1].cancel()

    async def _start_message(
        self, data: bytes, stream: Call
    ) -> tuple[Call, asyncio.Future[Outcome]]:
        message = parse("ExplainStream", data, self._limits)
        request = message if isinstance(message, Unreadable) else message.request
        call = Call("ExplainStream.message", request)
        call.fields = stream.fields | call.fields
        try:
            accepted = AcceptedRequest(call.request, await self._loaded_model(call))
            return call, self.admission.workers(accepted.served).messages.submit(accepted)
        except TriadError as error:
            refused = asyncio.get_running_loop().create_future()
            refused.set_result(error.with_traceback(None))
            return call, refused

    async def _finish_message(self, call: Call, outcome: asyncio.Future[Outcome]) -> bytes:
        try:
            reply = responses.streamed(call.request_id, await _once_recorded(await outcome))
        except TriadError as error:
            call.fail(error)
            if self._recorder:
                self._recorder.refusal("ExplainStream", call, error)
            problem = error_message(error)
            failed = pb.ExplainStreamResponse(request_id=call.request_id, error=problem)
            reply = failed.SerializeToString()
        self._telemetry.end(call)
        return reply

    async def _loaded_model(self, call: Call) -> ServedModel:
        """Choose the call's version, and wait for it if it has yet to be loaded."""
        try:
            return self._find_model(call)
        except NotLoadedError as error:
            wanted = error.with_traceback(None)
        return _choose(call, await self._pinned.load(wanted))

    def _find_model(self, call: Call) -> ServedModel:
        """Choose the version that answers the call, or raise the error of an unreadable request."""
        if isinstance(call.request, Unreadable):
            raise call.request.error
        return _choose(call, engine.find_model(self._registry, call.request))


def _choose(call: Call, served: ServedModel) -> ServedModel:
    call.served = served
    call.fields |= {"model": served.ref.name, "digest": served.ref.digest}
    return served


async def _once_recorded(outcome: Outcome) -> bytes:
    """Return an answer once its record is on disk, or raise the failure."""
    if isinstance(outcome, TriadError):
        raise outcome
    if outcome.receipt:
        await outcome.receipt.wait()
    return outcome.response
