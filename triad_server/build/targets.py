"""Training labels, and whether a model's scores rise or fall with them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.data.frames import checked_weights
from triad_server.data.targets import adverse_level, require_two_values
from triad_server.engine.provenance import Holdout
from triad_server.errors import DataError
from triad_server.frameworks.training import Labels
from triad_server.model.arrays import Floats
from triad_server.model.encoding import level_text
from triad_server.model.link import Link, LinkKind
from triad_server.reasons.policy import Adverse

# Scores count as rising or falling with the labels only if their rank correlation is this many
# standard errors from zero, and at least this share of the correlation of a perfect ranking.
_SIGNIFICANCE = 4.0
_LEAST_SHARE_OF_PERFECT = 0.1
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 50, 10
_UNRELATED = (
    "the model's scores are unrelated to the target, so which way it points is in doubt; "
    "check that this is the data and the target that it was trained on, with no offset"
)
_REVERSED = (
    "the model's scores fall as the target rises, so it was trained on another, or from an "
    "offset (init_score) that it does not hold"
)


def as_series(y: ArrayLike, n_rows: int) -> "pd.Series[Any]":
    try:
        target = pd.Series(np.asarray(y).ravel()).infer_objects()
        sorted(target.dropna().unique().tolist())
    except (TypeError, ValueError, OverflowError):
        raise DataError("y must hold one label for each row: all numbers, or all text") from None
    if len(target) != n_rows:
        raise DataError(f"y has {len(target)} values for {n_rows} rows")
    if target.isna().any() or target.isin([np.inf, -np.inf]).any():
        raise DataError("y has missing or infinite values; leave those rows out")
    if target.nunique() < 2:
        raise DataError("y has only one value")
    return target


def labels_for_fit(y: ArrayLike, n_rows: int, positive: object = None) -> Labels:
    """Turn y into labels. Two values other than 0 and 1 need `positive`, which is labelled 1."""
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


def labels_for_adverse(
    target: "pd.Series[Any]", adverse: str, where_is: Callable[[int], str]
) -> tuple[Labels, Adverse]:
    """Turn a file's target into labels, and say whether high or low labels are adverse.

    `adverse` is the target's bad value or, for a numeric target, "high" or "low".
    """
    which, distinct = pd.factorize(target)
    levels = list(map(level_text, distinct.tolist()))
    name, wanted = str(target.name), adverse.strip().casefold()
    require_two_values(name, levels)
    if target.dtype.kind == "f" and wanted in ("high", "low"):
        labels = Labels(target.to_numpy(dtype=np.float64), binary=set(levels) == {"0", "1"})
        return labels, "high" if wanted == "high" else "low"
    bad = adverse_level(
        name,
        levels,
        np.bincount(which),
        adverse,
        lambda level: where_is(target.index[int(np.argmax(which == level))]),
        "; for a regression, give a numeric target and --adverse high or low",
    )
    return labels_for_fit(which, len(which), positive=bad), "high"


def direction(scores: Floats, outcome: Floats, significance: float = _SIGNIFICANCE) -> int:
    """Return 1 if the scores rise with the outcome, -1 if they fall, and 0 if it is in doubt."""
    if not (np.ptp(scores) and np.ptp(outcome)):
        return 0
    ranks = np.array([pd.Series(values).rank() for values in (scores, outcome)])
    correlation = float(np.corrcoef(ranks)[0, 1])
    # With a rare outcome even a perfect ranking has a small correlation.
    perfect = float(np.corrcoef(np.sort(ranks))[0, 1])
    needed = max(significance / np.sqrt(len(scores)), _LEAST_SHARE_OF_PERFECT * perfect)
    return int(np.sign(correlation)) if abs(correlation) >= needed else 0


def labels_as_trained(
    y: ArrayLike, scores: Floats, binary: bool, classes: Sequence[object] | None
) -> Labels:
    """Recover the labels that a model was trained on, so that its replicas point the same way."""
    target = as_series(y, len(scores))
    distinct = sorted(target.unique().tolist())
    numeric = target.dtype.kind in "fiub"
    if len(distinct) == 2 and (binary or not numeric or distinct == [0, 1]):
        stated = classes[1] if classes and set(classes) == set(distinct) else distinct[1]
        values = np.where(target == stated, 1.0, 0.0)
        sense = direction(scores, values)
        if not sense and distinct != [0, 1] and not (classes and stated in classes):
            raise DataError(_UNRELATED)
        _require_related(scores, values)
        return Labels(1.0 - values if sense < 0 else values, binary=True)
    if binary or not numeric:
        raise DataError(f"the model is binary, and the target has {len(distinct)} values")
    values = target.to_numpy(dtype=np.float64)
    _require_related(scores, values)
    if direction(scores, values) < 0:
        raise DataError(_REVERSED)
    return Labels(values, binary=False)


def _require_related(scores: Floats, labels: Floats) -> None:
    """Refuse labels, such as shuffled ones, that do not correlate even weakly with the scores."""
    if np.ptp(scores) and not direction(scores, labels, significance=2):
        raise DataError(_UNRELATED)


def adverse_end(scores: Floats, link: Link, labels: Labels, bad_label: Adverse) -> Adverse:
    """Say whether a high or a low raw score is adverse, given which labels are."""
    sense = direction(scores, labels.values)
    if not sense:
        raise DataError(_UNRELATED)
    if sense < 0 and not labels.binary and link.kind is not LinkKind.UNKNOWN:
        raise DataError(_REVERSED)
    return "high" if (sense > 0) == (bad_label == "high") else "low"


def require_enough(labels: Labels) -> None:
    rarer = min(labels.values.sum(), (1 - labels.values).sum()) if labels.binary else np.inf
    if len(labels.values) < _FEWEST_ROWS or rarer < _FEWEST_OF_A_CLASS:
        raise DataError(
            f"a fit needs at least {_FEWEST_ROWS} rows, and {_FEWEST_OF_A_CLASS} of each outcome"
        )


def holdout_of(labels: Labels, scores: Floats | None, weights: Floats | None) -> Holdout | None:
    """Measure the scores of the rows that were held out. The other rows' scores are NaN."""
    if scores is None:
        return None
    from sklearn.metrics import r2_score, roc_auc_score

    held = ~np.isnan(scores)
    name, metric = ("AUC", roc_auc_score) if labels.binary else ("R2", r2_score)
    weights = checked_weights(weights, len(held))[held]
    return Holdout(name, float(metric(labels.values[held], scores[held], sample_weight=weights)))
