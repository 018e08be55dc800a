"""A BatchExplainResponse, built up slice by slice."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.engine import fields
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import Choice
from triad_server.errors import TriadError
from triad_server.wire.errors import error_message
from triad_server.wire.explanations import enum_numbers
from triad_server.wire.generated.v1.batch_pb2 import BatchResult, FeatureColumn
from triad_server.wire.generated.v1.service_pb2 import BatchExplainResponse
from triad_server.wire.packing import delimited, each_delimited, integer_bytes


def add_results(response: BatchExplainResponse, results: Sequence[bytes | TriadError]) -> None:
    """Append a serialized Explanation or an error for each row."""
    entries = (
        delimited(BatchResult.EXPLANATION_FIELD_NUMBER, result)
        if isinstance(result, bytes)
        else BatchResult(error=error_message(result)).SerializeToString()
        for result in results
    )
    field = BatchExplainResponse.RESULTS_FIELD_NUMBER
    response.MergeFromString(b"".join(each_delimited(field, entries)))


def add_feature_columns(response: BatchExplainResponse, decisions: Decisions) -> None:
    """Append each row to each FeatureColumn. Merging a packed list extends the message's list."""
    tables = list(_packed_tables(decisions))
    for at, column in enumerate(response.features):
        column.MergeFromString(
            b"".join([delimited(number, table[:, at].tobytes()) for number, table in tables])
        )


def _packed_tables(decisions: Decisions) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the field number and the row-by-feature wire values of each list of FeatureColumn."""
    shape = len(decisions) + len(decisions.errors), len(decisions.model.schema)
    declared = FeatureColumn.DESCRIPTOR.fields_by_name
    for name, kind, values in fields.columns(fields.PER_FEATURE, decisions, proto_names=True):
        table = (
            enum_numbers(kind, declared[name]).take(values) if isinstance(kind, Choice) else values
        )
        packed = np.full(shape, np.nan, "<f8") if kind == "number" else np.zeros(shape, table.dtype)
        packed[decisions.positions] = table
        if kind == "integer":
            packed = np.moveaxis(integer_bytes(packed), 0, -1)
        yield declared[name].number, packed
