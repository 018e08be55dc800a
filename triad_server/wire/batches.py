"""A BatchExplainResponse, built up slice by slice."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.engine import fields
from triad_server.engine.fields import CHANNELS, Choice, Results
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


def add_feature_columns(
    response: BatchExplainResponse, results: Results, failed: Mapping[int, TriadError]
) -> None:
    """Append to each column. Merging a packed list into a message extends the one that it has."""
    tables = list(_packed_tables(results, list(failed)))
    for at, column in enumerate(response.features):
        column.MergeFromString(
            b"".join([delimited(number, table[:, at].tobytes()) for number, table in tables])
        )


def _packed_tables(results: Results, failed: list[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Each list of FeatureColumn: its number, and its values' wire bytes, as row by feature."""
    declared = FeatureColumn.DESCRIPTOR.fields_by_name
    for field, values in fields.present(fields.PER_FEATURE, results):
        kind, tables = field.kind, {field.name: values}
        if kind == "channels":
            kind, tables = "number", dict(zip(CHANNELS, values, strict=True))
        for name, table in tables.items():
            if isinstance(kind, Choice):
                packed: NDArray[Any] = enum_numbers(kind, declared[name]).take(table)
            else:
                packed = table.astype("<f8" if kind == "number" else table.dtype)
            packed[failed] = np.nan if kind == "number" else 0
            if kind == "integer":
                packed = np.moveaxis(integer_bytes(packed), 0, -1)
            yield declared[name].number, packed
