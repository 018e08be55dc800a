"""A CalibratedClassifierCV, read as its inner model's raw score with a calibrated link."""

import copy
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse

from triad_server.data.frames import WAS_SPARSE, plain_rows
from triad_server.data.names import is_unnamed, match_columns
from triad_server.engine.check_rows import TOLERANCE
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.predictions import FLOAT32_TOLERANCE, require_same_predictions
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.scikit_learn.source import EstimatorSource
from triad_server.model.link import Calibration, Link

_FROM_VERSION_1_10 = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


class Calibrated(Trained):
    def __init__(self, wrapper: Any, inner: Trained) -> None:
        self.wrapper, self.inner, self.framework = wrapper, inner, inner.framework
        self.feature_names, self.known_categorical = inner.feature_names, inner.known_categorical

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        """Tie the inner model, and calibrate its link. The replicas are not calibrated."""
        source = copy.copy(self.inner.tie(frame, categorical))
        link = source.model.link
        if link.calibration or not source.binary:
            raise ModelError(
                "a CalibratedClassifierCV must hold a binary classifier that is not yet calibrated"
            )
        # The library's text lacks the calibration, so the model_digest must not be taken from it.
        link = replace(link, calibration=_calibration_of(self.wrapper, link))
        source.model = replace(source.model, link=link, identity="")
        source.packages = tuple(dict.fromkeys([*source.packages, "scikit-learn"]))
        self._require_its_probabilities(source, frame)
        return source

    def tie_as_replica(self, served: Source, frame: pd.DataFrame) -> Source:
        return self.inner.tie_as_replica(served, frame)

    def _require_its_probabilities(self, source: Source, frame: pd.DataFrame) -> None:
        """Prove the calibration against the wrapper. The build proves the inner model's link."""
        model, rows = source.model, plain_rows(frame, source.model.schema)
        if isinstance(source, EstimatorSource):
            inputs = source.inputs_of(library_frame(source, rows))
        else:
            inputs = self._inputs_of(frame)
        try:
            theirs = self.wrapper.predict_proba(inputs)[:, 1]
        except (ValueError, TypeError, LookupError) as error:  # Its text may quote a value.
            raise DataError(
                "the CalibratedClassifierCV's predict_proba fails on this data, with a "
                f"{type(error).__name__}; give X as that takes it"
            ) from None
        (curve,) = self.wrapper.calibrated_classifiers_[0].calibrators
        # Around a model that works in float32, scikit-learn calibrates in float32 too.
        in_float32 = any(getattr(v, "dtype", None) == np.float32 for v in vars(curve).values())
        tolerance = FLOAT32_TOLERANCE if in_float32 or model.rounding else TOLERANCE
        library = "the CalibratedClassifierCV"
        require_same_predictions(model, model.link, rows, theirs, library, tolerance)

    def _inputs_of(self, frame: pd.DataFrame) -> Any:
        """Select the user's own columns for the wrapper, in float64 as TRIAD scores them."""
        needed = self.feature_names
        known = getattr(self.wrapper, "feature_names_in_", needed)
        names = [name for name in known if name in needed or name in frame.columns]
        inputs = frame[match_columns(names, list(frame.columns))].set_axis(names, axis=1)
        inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(np.float32), np.float64))
        if frame.attrs.get(WAS_SPARSE):  # XGBoost takes an entry that is left out as missing.
            return sparse.csr_matrix(inputs.to_numpy())
        return inputs.to_numpy() if is_unnamed(names) else inputs


def _calibration_of(wrapper: Any, link: Link) -> Calibration:
    """Read the curve, whose input is the inner model's decision_function or its predict_proba.

    Up to scikit-learn 1.9, decision_function is preferred. From 1.10, predict_proba is preferred,
    and a sigmoid takes that probability's log-odds.
    """
    (fold,) = wrapper.calibrated_classifiers_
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
