"""Bootstrap replicas for a model that exists already, and whose score may not change."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.build.fitted import FittedModel, checked_rows
from triad_server.build.imputation import filled_rows
from triad_server.build.targets import labels_as_trained
from triad_server.data.frames import checked_weights
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.training import Bagging, Training
from triad_server.model.arrays import Floats

_MOST_SCALE_RATIO = 3
_COMPARED_ROWS = 2000


def with_refitted_replicas(
    fitted: FittedModel,
    frame: pd.DataFrame,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    bagging: Bagging,
) -> FittedModel:
    """A model that brings its own variance gets none."""
    weights = None if sample_weight is None else checked_weights(sample_weight, len(frame))
    source, rows = fitted.source, checked_rows(fitted, frame)
    scores = fitted.scorer.raw_scores(rows)
    rising = -scores if source.falls_with_target else scores
    labels = labels_as_trained(y, rising, source.binary, source.classes)
    if source.why_replicas() is None:
        return replace(fitted, sample_weight=weights)
    seen = filled_rows(rows, fitted.schema)
    training = Training(seen, partial(library_frame, source, seen), labels, weights, bagging)
    replicas = source.refit(training)
    fitted = replace(fitted, replica_sources=replicas, sample_weight=weights, seed=bagging.seed)
    if not labels.binary:
        _require_same_scale(scores, fitted.replica_scorers[0].raw_scores(rows))
    return fitted


def require_usable_replicas(fitted: FittedModel, rows: Floats) -> None:
    """Copies would turn every weight into 1, and a reversed replica every weight into 0."""
    if len(fitted.replica_sources) < 2:
        raise ModelError(str(fitted.source.why_replicas()))
    sample = rows[:: max(1, len(rows) // _COMPARED_ROWS)]
    served = fitted.scorer.raw_scores(sample)
    if not np.ptp(served):
        return
    replicas = [replica.raw_scores(sample) for replica in fitted.replica_scorers]
    varied = [scores.tobytes() for scores in replicas if np.ptp(scores)]
    if len(set(varied)) < len(varied):
        raise ModelError("two replicas are the same model; each needs its own resample")
    for number, scores in enumerate(replicas, start=1):
        if np.ptp(scores) and np.corrcoef(served, scores)[0, 1] < -0.5:
            raise ModelError(f"replica {number} points the other way: its labels are reversed")


def _require_same_scale(served: Floats, replica: Floats) -> None:
    spreads = sorted((served.std(), replica.std()))
    if spreads[0] and spreads[1] > _MOST_SCALE_RATIO * spreads[0]:
        raise DataError(
            "a model refitted on this target has another scale than the given one; pass the "
            "target as the model saw it, after any log or other transform"
        )
