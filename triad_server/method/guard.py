"""The checks that a row must pass before its channels are shown. NaN fails each check."""

import numpy as np

from triad_server.method.channels import Summary
from triad_server.model.arrays import Bools, Floats

FAILURE = "the channels and the intercept do not sum to the raw score"
TOLERANCE = 1e-6
# Roundoff grows with the numbers summed, which matters for very large regression scores.
ROUNDOFF = 1e-12


def discrepancy(summary: Summary, intercept: float, raw_scores: Floats) -> Floats:
    gap: Floats = np.abs(np.add.reduce(summary.totals) + intercept - raw_scores)
    return gap


def reconciles(summary: Summary, intercept: float, raw_scores: Floats) -> Bools:
    allowed = TOLERANCE + ROUNDOFF * (summary.magnitude + abs(intercept))
    within: Bools = (discrepancy(summary, intercept, raw_scores) <= allowed) & np.isfinite(allowed)
    return within


def agrees(theirs: Floats, ours: Floats, tolerance: float, rounding: Floats | float = 0.0) -> Bools:
    """Tell whether a score from elsewhere equals ours, to within `tolerance * (1 + |score|)`.

    `rounding` is a further allowance, for a library that adds its trees in float32.
    """
    within: Bools = np.abs(theirs - ours) <= tolerance * (1 + np.abs(ours)) + rounding
    return within
