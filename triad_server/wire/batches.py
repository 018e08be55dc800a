"""A BatchExplainResponse, built up slice by slice."""

from collections.abc import Mapping, Sequence

import numpy as np

from triad_server.engine.prepared import Explained
from triad_server.errors import TriadError
from triad_server.wire.errors import error_message
from triad_server.wire.generated.v1.batch_pb2 import BatchResult, FeatureColumn
from triad_server.wire.generated.v1.service_pb2 import BatchExplainResponse
from triad_server.wire.packing import delimited

_DOUBLE_FIELDS = (
    FeatureColumn.INFORMATION_FIELD_NUMBER,
    FeatureColumn.DENSITY_FIELD_NUMBER,
    FeatureColumn.MISSINGNESS_FIELD_NUMBER,
    FeatureColumn.SUPPORT_WEIGHT_FIELD_NUMBER,
)
_FLAG_FIELDS = (FeatureColumn.MISSING_FIELD_NUMBER, FeatureColumn.OOV_FIELD_NUMBER)


def add_results(response: BatchExplainResponse, results: Sequence[bytes | TriadError]) -> None:
    """Append a serialized Explanation or an error for each row."""
    entries = (
        delimited(BatchResult.EXPLANATION_FIELD_NUMBER, result)
        if isinstance(result, bytes)
        else BatchResult(error=error_message(result)).SerializeToString()
        for result in results
    )
    field = BatchExplainResponse.RESULTS_FIELD_NUMBER
    response.MergeFromString(b"".join([delimited(field, entry) for entry in entries]))


def add_feature_columns(
    response: BatchExplainResponse, explained: Explained, failed: Mapping[int, TriadError]
) -> None:
    """Append to each column. Merging a packed list into a message extends the one that it has."""
    parts = explained.parts
    doubles = np.concatenate((parts.channels, parts.weight[None]), dtype="<f8")
    flags = np.array((parts.states.missing, parts.states.oov))
    doubles[:, list(failed)], flags[:, list(failed)] = np.nan, False
    tables = list(zip(_DOUBLE_FIELDS + _FLAG_FIELDS, (*doubles, *flags), strict=True))
    for at, column in enumerate(response.features):
        column.MergeFromString(
            b"".join(delimited(f, table[:, at].tobytes()) for f, table in tables)
        )
