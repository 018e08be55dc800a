"""Replay a model's check rows through the serving path.

The guard cannot see a wrongly encoded input, since both of its sides read the same row. These
rows were scored by the training library, from values as the modeller's data had them.
"""

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ModelError
from triad_server.method import guard
from triad_server.method.approximate import ApproximateAttribution
from triad_server.model.encoding import stack_columns

TOLERANCE = 1e-9


def replay_check_rows(model: PreparedModel) -> None:
    check = model.check_rows
    columns = zip(model.encoders, zip(*check.values, strict=True), strict=True)
    rows, errors = stack_columns(encoder.encode_column(column) for encoder, column in columns)
    if errors:
        raise ModelError(f"a check row cannot be encoded: {next(iter(errors.values()))}")
    explained = model.explain(rows)
    if wrong := np.count_nonzero(~guard.agrees(check.raw_scores, explained.raw_scores, TOLERANCE)):
        raise ModelError(
            f"TRIAD's score differs from that of {check.scored_by} on {wrong} of {len(rows)} check "
            "rows, so the two read some input differently"
        )
    if failures := explained.failures():
        raise next(iter(failures.values()))
    if isinstance(model.attribution, ApproximateAttribution) and check.contributions is not None:
        theirs = check.contributions
        # A lone row and a batch take different paths through the kernel.
        for count in (1, len(theirs)):
            error = np.abs(model.attribution.shap_values(rows[:count]) - theirs[:count])
            allowed = TOLERANCE + guard.ROUNDOFF * np.abs(theirs[:count]).sum(axis=2, keepdims=True)
            if not ((error <= allowed) | np.isnan(theirs[:count])).all():
                raise ModelError("TRIAD's TreeSHAP differs from pred_contrib on the check rows")
