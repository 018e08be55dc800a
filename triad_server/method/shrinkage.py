"""Empirical-Bayes shrinkage: how much signal a term holds, and how far to believe each bin."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import Floats
from triad_server.model.terms import TermData

Tau2Method = Literal["mom", "mle"]

DEFAULT_TAU2_METHOD: Tau2Method = "mom"
# Lambda in exp(-lambda * distance / spread), by which support fades outside the training range.
DEFAULT_DECAY = 1.0


@dataclass(frozen=True)
class Shrinkage:
    """A row of the audit table. Approximate mode has no bins, so no sigma2 or k."""

    term: str
    tau2: float
    sigma2: float | None = None

    @property
    def k(self) -> float | None:
        if self.sigma2 is None:
            return None
        return self.sigma2 / self.tau2 if self.tau2 else np.inf


def estimate_tau2(term: TermData, method: Tau2Method = DEFAULT_TAU2_METHOD) -> float:
    """Estimate the variance of a term's signal between bins. Zero marks noise or redundancy.

    Parameters
    ----------
    term : TermData
        One of an explainer's `terms`, or a `TermData(f, v, n)` of your own.
    method : {"mom", "mle"}, default "mom"
        The method of moments, or maximum likelihood, which is steadier with many levels.

    Examples
    --------
    >>> from triad_server import TermData, estimate_tau2
    >>> estimate_tau2(TermData(f=[-1, 1], v=[0.25, 0.25], n=[50, 50]))
    0.75
    """
    occupied = term.n > 0
    f, v, share = term.f[occupied], term.v[occupied], term.n[occupied] / term.n.sum()
    if method == "mom":
        return max(0.0, float(np.sum(share * f**2) - np.sum(share * v)))
    if method == "mle":
        return _most_likely_tau2(f**2, v, share)
    raise InputError(f"the tau2 method must be 'mom' or 'mle', not {method!r}")


def sigma2_of(term: TermData) -> float:
    return float(np.average(term.n * term.v, weights=term.n))


def support_weight(tau2: Floats, v: Floats) -> Floats:
    """Compute w = tau2 / (tau2 + v). The weight is 0 where tau2 is 0, even if v is 0 too."""
    weight: Floats = tau2 / (tau2 + (tau2 == 0) + v)
    return weight


def _most_likely_tau2(f2: Floats, v: Floats, share: Floats) -> float:
    from scipy.optimize import brentq  # SciPy is slow to import, and the server never needs it.

    def slope(tau2: float) -> float:
        return float(np.sum(share * (f2 / (tau2 + v) - 1) / (tau2 + v)))

    def log_likelihood(tau2: float) -> float:
        return -float(np.sum(share * (np.log(tau2 + v) + f2 / (tau2 + v))))

    if not f2.any():
        return 0.0
    # Unequal variances can give several peaks. All lie below the largest f squared.
    grid = 2 * f2.max() * np.logspace(-14, 0, 141)
    slopes = np.array([slope(tau2) for tau2 in grid])
    crossings = np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] <= 0))
    peaks = [
        float(brentq(slope, grid[at], grid[at + 1], xtol=1e-15 * grid[at])) for at in crossings
    ]
    if v.all() or not peaks:
        peaks.append(0.0)
    return max(peaks, key=log_likelihood) if len(peaks) > 1 else peaks[0]
