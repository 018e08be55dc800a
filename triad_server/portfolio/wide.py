"""Scored rows as a table with a line per applicant, whose column types no chunk can change."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools
from triad_server.portfolio.scoring import Scored
from triad_server.reasons.ranking import Reasons, Status, Subtype

_STATUSES = [None, *(status.name.lower() for status in Status)]
_GROUPS = ["B" if subtype else "A" for subtype in Subtype]
_SUBTYPES = [subtype.name.lower() if subtype else None for subtype in Subtype]


def wide_table(
    model: PreparedModel, scored: Scored, max_reasons: int, with_features: bool
) -> pa.Table:
    """A failed row has its row, id and error, and nothing else."""
    explained, reasons, failed = scored.explained, scored.reasons, scored.failed
    summary = explained.summary
    has_cutoff = model.reason_policy.cutoff is not None
    numbers = {
        "raw_score": explained.raw_scores,
        **model.scales(explained.raw_scores),
        **({"declined": reasons.declined} if has_cutoff else {}),
        "intercept": np.full(len(failed), model.attribution.intercept),
        **dict(zip("IDM", summary.totals, strict=True)),
        "ES": summary.epistemic,
        "ES_signed": summary.signed_epistemic,
        "KR": summary.knowledge_ratio,
    }
    errors = (scored.errors.get(at) for at in range(len(failed)))
    return pa.table(
        {
            "row": pa.array(scored.rows, pa.int64()),
            "id": pa.array(scored.ids, pa.string()),
            **{name: pa.array(values, mask=failed) for name, values in numbers.items()},
            "reason_status": pa.array(_STATUSES).take(pa.array(reasons.status, mask=failed)),
            "baseline": pa.array(np.where(reasons.against_cutoff, "cutoff", "all"), mask=failed),
            **dict(_reason_columns(model, reasons, max_reasons, failed)),
            **dict(_feature_columns(model, scored) if with_features else ()),
            "error": pa.array([error and str(error) for error in errors], pa.string()),
        }
    )


def _reason_columns(
    model: PreparedModel, reasons: Reasons, max_reasons: int, failed: Bools
) -> Iterator[tuple[str, pa.Array]]:
    codes, names = model.catalog.codes, pa.array(model.schema.names)
    fields = {
        "code": pa.array(list(codes)).take(reasons.code),
        "text": pa.array(list(codes.values())).take(reasons.code),
        "gap": pa.array(reasons.gap, pa.float64()),
        "group": pa.array(_GROUPS).take(reasons.subtype),
        "subtype": pa.array(_SUBTYPES).take(reasons.subtype),
        "features": pa.ListArray.from_arrays(reasons.feature_starts, names.take(reasons.features)),
    }
    for rank in range(max_reasons):
        at = reasons.row_starts[:-1] + rank
        chosen = pa.array(at, mask=failed | (at >= reasons.row_starts[1:]))
        for field, values in fields.items():
            yield f"reason_{rank + 1}_{field}", values.take(chosen)


def _feature_columns(model: PreparedModel, scored: Scored) -> Iterator[tuple[str, pa.Array]]:
    """The prefix keeps a name from any fixed column, and from starting a formula."""
    parts, failed = scored.explained.parts, scored.failed
    fields = {
        **dict(zip("IDM", parts.channels, strict=True)),
        "w": parts.weight,
        "missing": parts.states.missing,
        "oov": parts.states.oov,
    }
    for at, name in enumerate(model.schema.names):
        for field, values in fields.items():
            yield f"feature_{name}_{field}", pa.array(values[:, at], mask=failed)
