"""A calibrated model, read as its inner model's raw score with a calibrated link."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.scikit_learn.wrapper_proof import require_its_predictions
from triad_server.model.derivation import Derive
from triad_server.model.link import Calibration, Link

_FROM_VERSION_1_10 = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


class Calibrated(Trained):
    """One `fold` of a CalibratedClassifierCV, whose model was read as `inner`."""

    def __init__(self, wrapper: Any, fold: Any, inner: Trained) -> None:
        self.fold = fold
        self.wrapper, self.inner, self.framework = wrapper, inner, inner.framework
        self.feature_names, self.known_categorical = inner.feature_names, inner.known_categorical

    def deriving(self, derive: Derive) -> Trained | None:
        inner = self.inner.deriving(derive)
        return inner and Calibrated(self.wrapper, self.fold, inner)

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        """Tie the inner model, and calibrate its link. The replicas are not calibrated."""
        source = copy.copy(self.inner.tie(frame, categorical))
        link = source.model.link
        if link.calibration or not source.binary:
            raise ModelError(
                "a CalibratedClassifierCV must hold a binary classifier that is not yet calibrated"
            )
        # The library's text lacks the calibration, so the model_digest must not be taken from it.
        link = replace(link, calibration=_calibration_of(self.fold, link))
        source.model = replace(source.model, link=link, identity="")
        source.packages = tuple(dict.fromkeys([*source.packages, "scikit-learn"]))
        if len(self.wrapper.calibrated_classifiers_) == 1:  # Several folds are proved together.
            require_its_predictions(self.wrapper, source, self.feature_names, frame)
        return source

    def tie_as_replica(self, served: Source, frame: pd.DataFrame) -> Source:
        return self.inner.tie_as_replica(served, frame)


def mean_calibration(curves: Sequence[Calibration]) -> Calibration:
    """Average curves of one kind: their slopes and offsets, or their probabilities at each knot."""
    slope, offset = np.mean([(curve.slope, curve.offset) for curve in curves], axis=0).tolist()
    mean = Calibration(curves[0].reads_probability, slope, offset)
    if not curves[0].knots:
        return mean
    knots = np.unique(np.concatenate([curve.knots for curve in curves]))
    heights = np.mean([np.interp(knots, c.knots, c.probabilities) for c in curves], axis=0)
    rising = np.maximum.accumulate(heights).clip(0, 1)  # Interpolation can round downward.
    return replace(mean, knots=tuple(knots.tolist()), probabilities=tuple(rising.tolist()))


def _calibration_of(fold: Any, link: Link) -> Calibration:
    """Read the curve, whose input is the inner model's decision_function or its predict_proba.

    Up to scikit-learn 1.9, decision_function is preferred. From 1.10, predict_proba is preferred,
    and a sigmoid takes that probability's log-odds.
    """
    (curve,) = fold.calibrators
    if _FROM_VERSION_1_10:
        reads_probability = hasattr(fold.estimator, "predict_proba")
    else:
        reads_probability = not hasattr(fold.estimator, "decision_function")
    # decision_function gives the raw score, and a Calibration reads that times the link's scale.
    scale = 1.0 if reads_probability else link.scale
    if fold.method == "temperature":
        # Temperature scaling takes the softmax of both log-probabilities, or of -score and +score.
        return Calibration(False, float(curve.beta_) * (1 if reads_probability else 2 / scale))
    if fold.method == "sigmoid":
        slope, offset = -float(curve.a_) / scale, -float(curve.b_)
        return Calibration(reads_probability and not _FROM_VERSION_1_10, slope, offset)
    if fold.method == "isotonic":
        knots = tuple(scale * knot for knot in curve.X_thresholds_.tolist())
        probabilities = tuple(curve.y_thresholds_.clip(0, 1).tolist())
        return Calibration(reads_probability, knots=knots, probabilities=probabilities)
    raise ModelError(
        f"TRIAD knows sigmoid, isotonic and temperature calibration, not {fold.method}"
    )
