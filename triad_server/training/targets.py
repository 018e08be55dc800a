"""Labels, and which way a model points with respect to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.errors import DataError
from triad_server.model.arrays import Floats

# Standard errors by which a rank correlation must differ from zero, and its least size.
_SIGNIFICANCE = 4.0
_LEAST_SHARE_OF_PERFECT = 0.1


@dataclass(frozen=True, eq=False)
class Labels:
    values: Floats
    binary: bool


def as_series(y: ArrayLike, n_rows: int) -> "pd.Series[Any]":
    target = pd.Series(np.asarray(y).ravel()).infer_objects()
    if len(target) != n_rows:
        raise DataError(f"y has {len(target)} values for {n_rows} rows")
    if target.isna().any() or target.isin([np.inf, -np.inf]).any():
        raise DataError("y has missing or infinite values; leave those rows out")
    if target.nunique() < 2:
        raise DataError("y has only one value")
    return target


def labels_for_fit(y: ArrayLike, n_rows: int, positive: object = None) -> Labels:
    """Labels of 0 and 1 are binary as they stand; other pairs need `positive`."""
    target = as_series(y, n_rows)
    classes = set(target.unique().tolist())
    if positive is not None:
        if len(classes) != 2 or positive not in classes:
            raise DataError("`positive` must be one of exactly two values of y")
        return Labels(np.where(target == positive, 1.0, 0.0), binary=True)
    if len(classes) == 2 and classes != {0, 1}:
        raise DataError("y has two labels: say which the score rises with, by positive=...")
    if target.dtype.kind not in "fiub":
        raise DataError("y is multiclass; TRIAD explains one score per applicant")
    return Labels(target.to_numpy(dtype=np.float64), binary=len(classes) == 2)


def direction(scores: Floats, outcome: Floats, significance: float = _SIGNIFICANCE) -> int:
    """1 if the scores rise with the outcome, -1 if they fall, 0 if the data leaves doubt."""
    if not (np.ptp(scores) and np.ptp(outcome)):
        return 0
    ranks = np.array([pd.Series(values).rank() for values in (scores, outcome)])
    correlation = float(np.corrcoef(ranks)[0, 1])
    # With a rare outcome even a perfect ranking has a small correlation.
    perfect = float(np.corrcoef(np.sort(ranks))[0, 1])
    needed = max(significance / np.sqrt(len(scores)), _LEAST_SHARE_OF_PERFECT * perfect)
    return int(np.sign(correlation)) if abs(correlation) >= needed else 0


def unrelated() -> DataError:
    return DataError(
        "the model's scores are unrelated to the target, so which way it points is in doubt; "
        "check that this is the data and the target that it was trained on"
    )


def labels_as_trained(
    y: ArrayLike, scores: Floats, binary: bool, classes: Sequence[object] | None
) -> Labels:
    """The labels that an existing model saw, so that its replicas point the same way."""
    target = as_series(y, len(scores))
    distinct = sorted(target.unique().tolist())
    numeric = target.dtype.kind in "fiub"
    if len(distinct) == 2 and (binary or not numeric or distinct == [0, 1]):
        stated = classes[1] if classes and set(classes) == set(distinct) else distinct[1]
        values = np.where(target == stated, 1.0, 0.0)
        sense = direction(scores, values)
        if not sense and distinct != [0, 1] and not (classes and stated in classes):
            raise unrelated()
        _require_related(scores, values)
        return Labels(1.0 - values if sense < 0 else values, binary=True)
    if binary or not numeric:
        raise DataError(f"the model is binary, and the target has {len(distinct)} values")
    values = target.to_numpy(dtype=np.float64)
    _require_related(scores, values)
    if direction(scores, values) < 0:
        raise DataError("the model's scores fall as the target rises, so it was trained on another")
    return Labels(values, binary=False)


def _require_related(scores: Floats, labels: Floats) -> None:
    """Even a weak model leans toward the labels that it saw. Shuffled ones fail this."""
    if np.ptp(scores) and not direction(scores, labels, significance=2):
        raise unrelated()


def holdout_score(
    labels: Floats, scores: Floats, weights: Floats, binary: bool
) -> tuple[str, float]:
    from sklearn.metrics import r2_score, roc_auc_score

    name, metric = ("AUC", roc_auc_score) if binary else ("R2", r2_score)
    return name, float(metric(labels, scores, sample_weight=weights))
