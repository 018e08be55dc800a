"""Scored rows as Explanation messages in proto JSON.

The text is built a column at a time, as protobuf's own printer takes about a millisecond a row.
A column here holds a JSON value for each row, or null where proto JSON leaves a default out.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.json_format import MessageToDict
from numpy.typing import NDArray

from triad_server.engine.prepared import PreparedModel
from triad_server.errors import TriadError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.portfolio.scoring import Scored
from triad_server.reasons.ranking import Reasons, Status, Subtype
from triad_server.wire.errors import error_message

_STATUSES = [None, *(f"REASON_STATUS_{status.name}" for status in Status)]
_GROUPS = [f"REASON_GROUP_{'INSUFFICIENT' if kind else 'DEROGATORY'}" for kind in Subtype]
_SUBTYPES = [f"REASON_SUBTYPE_{kind.name}" if kind else None for kind in Subtype]
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def json_lines(model: PreparedModel, scored: Scored) -> bytes:
    explained, reasons, summary = scored.explained, scored.reasons, scored.explained.summary
    source = {"row": _always(scored.rows), "id": pa.array(map(_dumps, scored.ids), pa.string())}
    members = {
        "rawScore": _doubles(explained.raw_scores),
        "intercept": _doubles(np.full(len(scored.rows), model.attribution.intercept)),
        "totals": _channels(summary.totals),
        "epistemicScore": _doubles(summary.epistemic),
        "signedEpistemicScore": _doubles(summary.signed_epistemic),
        "knowledgeRatio": _doubles(summary.knowledge_ratio),
        "reasons": _reasons(model, reasons),
        "reasonStatus": _chosen(_STATUSES, reasons.status),
        "baseline": _chosen(["BASELINE_ALL", "BASELINE_CUTOFF"], reasons.against_cutoff * 1),
        "features": _features(model, scored),
        **{name: _always(values) for name, values in model.scales(explained.raw_scores).items()},
    }
    if model.reason_policy.cutoff is not None:
        members["declined"] = _always(reasons.declined)
    lines = _objects(source | members)
    if scored.errors:
        errors = [_error(scored.errors.get(at)) for at in range(len(lines))]
        lines = pc.if_else(scored.failed, _objects(source | {"error": pa.array(errors)}), lines)
    return b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""])


def _error(error: TriadError | None) -> str | None:
    return None if error is None else _dumps(MessageToDict(error_message(error)))


def _reasons(model: PreparedModel, reasons: Reasons) -> pa.Array:
    members = {
        "code": _chosen(model.catalog.codes, reasons.code),
        "text": _chosen(model.catalog.codes.values(), reasons.code),
        "gap": _doubles(reasons.gap),
        "features": _lists(_chosen(model.schema.names, reasons.features), reasons.feature_starts),
        "channels": _channels(reasons.channels),
        "group": _chosen(_GROUPS, reasons.subtype),
        "subtype": _chosen(_SUBTYPES, reasons.subtype),
    }
    return _lists(_objects(members), reasons.row_starts)


def _features(model: PreparedModel, scored: Scored) -> pa.Array:
    parts = scored.explained.parts
    n_rows, n_features = parts.weight.shape
    members = {
        "name": _chosen(model.schema.names, np.tile(np.arange(n_features), n_rows)),
        "channels": _channels(parts.channels.reshape(3, -1)),
        "supportWeight": _doubles(parts.weight.ravel()),
        "missing": _flags(parts.states.missing.ravel()),
        "oov": _flags(parts.states.oov.ravel()),
    }
    return _lists(_objects(members), np.arange(n_rows + 1) * n_features)


def _channels(stacked: Floats) -> pa.Array:
    names = ("information", "density", "missingness")
    return _objects(dict(zip(names, map(_doubles, stacked), strict=True)))


def _always(values: NDArray[Any]) -> pa.Array:
    return pa.array(values).cast(pa.string())


def _doubles(values: Floats) -> pa.Array:
    """Arrow prints the shortest text that reads back as the same double."""
    return pa.array(values, mask=values == 0).cast(pa.string())


def _flags(values: Bools) -> pa.Array:
    return pa.array(values, mask=~values).cast(pa.string())


def _chosen(texts: Iterable[str | None], which: Ints) -> pa.Array:
    return pa.array([_dumps(text) if text else None for text in texts], pa.string()).take(which)


def _objects(members: Mapping[str, pa.Array]) -> pa.Array:
    entries = [_concat(f',"{key}":', values) for key, values in members.items()]
    joined = pc.binary_join_element_wise(*entries, "}", "", null_handling="replace")
    return _concat("{", pc.ascii_ltrim(joined, ","))


def _lists(items: pa.Array, starts: Ints) -> pa.Array:
    lists = pa.ListArray.from_arrays(starts, items, mask=pa.array(np.diff(starts) == 0))
    return _concat("[", pc.binary_join(lists, ","), "]")


def _concat(*pieces: pa.Array | str) -> pa.Array:
    """Null where any piece is."""
    return pc.binary_join_element_wise(*pieces, "")
