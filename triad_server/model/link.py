"""How a raw score becomes a prediction."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats

# A forest or an isotonic calibration can give a probability of 0 or 1, whose odds have no points.
_LEAST_PROBABILITY = 1e-9
# What temperature scaling adds to a probability before it takes the logarithm.
_TEMPERATURE_FLOOR = 1e-12


class LinkKind(StrEnum):
    UNKNOWN = "unknown"
    IDENTITY = "identity"
    LOGIT = "logit"
    PROBABILITY = "probability"
    LOG = "log"
    SIGNED_SQRT = "signed_sqrt"
    INVERSE_SOFTPLUS = "inverse_softplus"


@dataclass(frozen=True)
class Calibration:
    """A rising map from the model's own output to a calibrated probability.

    The map's input is the uncalibrated probability if `reads_probability`, and otherwise the
    uncalibrated log-odds. With `knots`, the map interpolates between their `probabilities`, and is
    flat beyond them. Without knots, the calibrated log-odds are `slope * input + offset`.
    """

    reads_probability: bool
    slope: float = 1.0
    offset: float = 0.0
    knots: tuple[float, ...] = ()
    probabilities: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        steps = np.concatenate((np.diff(self.knots), np.diff([0, *self.probabilities, 1])))
        rising = 0 < self.slope < math.inf and (steps >= 0).all()
        if not (
            rising and math.isfinite(self.offset) and len(self.knots) == len(self.probabilities)
        ):
            raise ModelError("the calibrated probability does not rise with the model's score")


@dataclass(frozen=True)
class Link:
    """The map from a raw score to a prediction: the inverse link of `scale * raw score`.

    Any `calibration` follows that. The scale stands for a steeper or flatter sigmoid, or for the
    division of a sum of trees by their number. A scorecard's own points are
    `own_points[0] + own_points[1] * raw score`.
    """

    kind: LinkKind
    scale: float = 1.0
    calibration: Calibration | None = None
    own_points: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf or not np.isfinite(self.own_points or 0).all():
            raise ModelError("the model's link has a number out of range")

    @property
    def gives_probability(self) -> bool:
        return self.kind in (LinkKind.LOGIT, LinkKind.PROBABILITY) or self.calibration is not None

    def score_unit(self, raw_scores: Floats, weights: Floats | None = None) -> float:
        """Find the factor that puts a limit, stated in log-odds, on the scale of the raw scores.

        Log-odds have a standard deviation of about 1. Raw scores that are points spread wider, and
        probabilities less, so for both the factor is the scores' standard deviation.
        """
        if self.kind is not LinkKind.PROBABILITY and self.own_points != (0, 1):
            return 1.0
        deviations = raw_scores - np.average(raw_scores, weights=weights)
        return math.sqrt(np.average(deviations**2, weights=weights)) or 1.0

    def odds(self, raw_scores: Floats, sign: float) -> tuple[Floats, Floats]:
        """Find the probability and log-odds of the outcome that `sign * raw score` raises."""
        value, is_log_odds = self.scale * raw_scores, self.kind is not LinkKind.PROBABILITY
        if calibration := self.calibration:
            if calibration.reads_probability and is_log_odds:
                value = _logistic(value)
            elif not (calibration.reads_probability or is_log_odds):
                value = value.clip(0, 1)
                value = np.log((value + _TEMPERATURE_FLOOR) / (1 - value + _TEMPERATURE_FLOOR))
            if is_log_odds := not calibration.knots:
                value = calibration.slope * value + calibration.offset
            else:
                value = np.interp(value, calibration.knots, calibration.probabilities)
        if is_log_odds:
            log_odds = sign * value
            return _logistic(log_odds), log_odds
        # Unrounded, 1 - 0.7 would be just over 0.3, and on the wrong side of a cutoff there.
        probability = value.clip(0, 1) if sign > 0 else (1 - value.clip(0, 1)).round(15)
        bounded = probability.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return probability, np.log(bounded / (1 - bounded))


def _logistic(log_odds: Floats) -> Floats:
    probability: Floats = np.exp(-np.logaddexp(0, -log_odds))
    return probability
