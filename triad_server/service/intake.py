"""Reads a batch that has been admitted, and keeps only what its model needs.

A message can take thirty times its size once parsed: an empty column is two bytes on the wire. So
large ones are parsed one at a time, and nothing bulky outlives the parsing.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from triad_server.errors import TriadError
from triad_server.service import handlers
from triad_server.service.call import Call
from triad_server.service.engine import check_size, find_model
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits
from triad_server.wire import applicants
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest

# A message up to this size is parsed at once, so that it does not wait behind large ones.
_SMALL_BYTES = 64 * 2**10


class BatchIntake:
    def __init__(self, registry: Registry, limits: Limits) -> None:
        self._registry, self._limits = registry, limits
        self._parse = handlers.parser(handlers.BATCH, limits)
        self._thread = ThreadPoolExecutor(1, "intake")

    async def take(self, data: bytes, call: Call) -> tuple[BatchExplainRequest, ServedModel]:
        if len(data) <= _SMALL_BYTES:
            taken = self._take(data, call)
        else:
            taken = await asyncio.wrap_future(self._thread.submit(self._take, data, call))
        if isinstance(taken, TriadError):
            raise taken
        return taken

    def _take(
        self, data: bytes, call: Call
    ) -> tuple[BatchExplainRequest, ServedModel] | TriadError:
        """A refusal is returned, since a traceback would keep the whole message in memory."""
        whole = self._parse(data)
        call.identify(whole.request_id)
        if isinstance(whole, handlers.Unreadable):
            return whole.error
        call.request = request = _without_columns(whole)
        try:
            served = call.uses(find_model(self._registry, request))
            columns = applicants.columns_in_order(whole.columns, served.model.encoders)
            check_size(applicants.row_count(columns[0]), len(columns), self._limits)
        except TriadError as error:
            return error.with_traceback(None)
        # A copy, because a part of a message keeps the whole of it in memory.
        request.columns.extend(columns)
        return request, served


def _without_columns(whole: BatchExplainRequest) -> BatchExplainRequest:
    fields = {field.name: value for field, value in whole.ListFields() if field.name != "columns"}
    return BatchExplainRequest(**fields)
