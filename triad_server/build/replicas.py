"""Bootstrap replicas for a model that exists already, and whose score may not change."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server import notices
from triad_server.build.bundle_size import require_room_for_refits
from triad_server.build.data_checks import foreign_column, require_no_hidden_fill
from triad_server.build.fitted import FittedModel, checked_rows
from triad_server.build.foreign_values import find_foreign_line
from triad_server.build.imputation import filled_rows
from triad_server.build.offsets import MeanComparison, balanced, is_like_its_replicas
from triad_server.build.targets import labels_as_trained
from triad_server.data.frames import checked_weights
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Bagging, Training, spread_sample
from triad_server.model.arrays import Floats

_MOST_SCALE_RATIO = 3
_COMPARED_ROWS = 2000
_HOW_TO_CHECK = "rule that out with --score, or scores= in TriadExplainer"


def with_replicas(
    fitted: FittedModel,
    frame: pd.DataFrame,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    bagging: Bagging,
    given: Sequence[Source] = (),
) -> FittedModel:
    """Refit the model on bootstrap resamples, and judge whether it was trained from an offset.

    Nothing is refitted if replicas are `given`, or if the model brings its own variance.
    """
    weights = None if sample_weight is None else checked_weights(sample_weight, len(frame))
    source, rows = fitted.source.with_parameters(bagging.params), checked_rows(fitted, frame)
    scores = fitted.scorer.raw_scores(rows)
    rising = -scores if source.falls_with_target else scores
    labels = labels_as_trained(y, rising, source.binary, source.classes)
    offset = source.started_from_offset(labels, weights)
    fitted = replace(fitted, source=source, sample_weight=weights, seems_offset=bool(offset))
    if given:  # They would share any offset of the model's, so they cannot reveal one.
        return replace(fitted, replica_sources=given)
    means = MeanComparison(rows, labels, weights)
    in_doubt = offset is None and not means.fits_labels(fitted.scorer)
    may_be_balanced = (
        in_doubt
        and labels.binary
        and MeanComparison(rows, labels, balanced(labels, weights)).fits_labels(fitted.scorer)
    )
    if source.why_replicas() is None:
        if in_doubt and not may_be_balanced:
            notices.warn(
                "the model's mean prediction is far from the target's mean. If it was trained from "
                f"an offset, it alone does not give the score that decides: {_HOW_TO_CHECK}"
            )
        return fitted
    require_room_for_refits(source, bagging.n_bags)
    seen = filled_rows(rows, fitted.schema)

    def refitted(row_weights: Floats | None) -> FittedModel:
        data = Training(seen, partial(library_frame, source, seen), labels, row_weights, bagging)
        require_no_hidden_fill(source, data)
        return replace(fitted, replica_sources=source.refit(data), seed=bagging.seed)

    plain = refitted(weights)
    if (at := find_foreign_line(fitted.scorer, plain.replica_scorers, rows)) is not None:
        raise foreign_column(fitted.schema, at)
    if not (labels.binary or offset):
        _require_same_scale(scores, plain.replica_scorers[0].raw_scores(rows))
    if not in_doubt or means.fits_replicas(fitted.scorer, plain.replica_scorers):
        return plain
    if may_be_balanced:
        reweighted = refitted(balanced(labels, weights))
        sample = spread_sample(rows, _COMPARED_ROWS)
        if is_like_its_replicas(fitted.scorer, reweighted.replica_scorers, sample):
            notices.warn(
                "the model seems trained with balanced class weights, and so are its replicas. An "
                f"offset can look the same: {_HOW_TO_CHECK}"
            )
            return reweighted
    return replace(plain, seems_offset=True)


def require_usable_replicas(fitted: FittedModel, rows: Floats) -> None:
    """Refuse too few replicas, identical ones, and any whose labels were reversed.

    Identical replicas would make every shrinkage weight 1, and a reversed replica would make
    every weight 0.
    """
    if len(fitted.replica_sources) < 2:
        raise ModelError(str(fitted.source.why_replicas()))
    sample = spread_sample(rows, _COMPARED_ROWS)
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
