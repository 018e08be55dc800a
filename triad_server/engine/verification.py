"""Proves a prepared model on its check rows, when it is built and whenever it is loaded."""

import numpy as np

from triad_server.engine.check_rows import TOLERANCE, require_agreement
from triad_server.engine.deciding import decide
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ModelError
from triad_server.method import guard
from triad_server.method.approximate import ApproximateAttribution
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema

# How far TreeSHAP that is computed in float32 may be off, as a share of the largest row's values.
_FLOAT32_TREESHAP = 1e-4


def verify(model: PreparedModel) -> None:
    """Take the check rows through the serving path, and compare with the library's results."""
    check = model.check_rows
    # The library scored each value as it stands, even a value that a caller would mean as missing.
    rows, refused = check.encoded(model.catalog.encoders(Schema(model.schema.fields)))
    for error in refused.values():
        raise ModelError(f"a check row cannot be encoded: {error}")
    rows = model.schema.with_derived(rows)
    scores, rounding = model.scorer.raw_scores(rows), model.scorer.rounding_of(rows)
    require_agreement(check.raw_scores, scores, rounding, check.scored_by, "check rows")
    for error in decide(model, rows).errors.values():
        raise error
    if isinstance(model.attribution, ApproximateAttribution) and check.contributions is not None:
        _verify_treeshap(model.attribution, rows, check.contributions, model.scorer.rounding)


def _verify_treeshap(
    attribution: ApproximateAttribution, rows: Floats, expected: Floats, rounding: float
) -> None:
    roundings = np.array([rounding, *(replica.rounding for replica in attribution.replicas)])
    sizes = np.abs(np.nan_to_num(expected)).sum(axis=2, keepdims=True)
    roundings += np.where(roundings > 0, _FLOAT32_TREESHAP * sizes.max(axis=(0, 2)), 0)
    # A single row and a batch take different paths through the kernel.
    for count in (1, len(expected)):
        error = np.abs(attribution.shap.of(rows[:count]) - expected[:count])
        allowed = TOLERANCE + guard.ROUNDOFF * sizes[:count] + roundings[:, None]
        if not ((error <= allowed) | np.isnan(expected[:count])).all():
            raise ModelError("TRIAD's TreeSHAP differs from the library's own on the check rows")
