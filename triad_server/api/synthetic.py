"""A synthetic portfolio with missing values of a known kind and effect."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from triad_server.api.arguments import checked
from triad_server.errors import InputError

_BASE_LOG_ODDS = -1.5
_SLOPES = np.array([0.8, 0.9, -0.6, 0.4, 0.0])
# How strongly the masking follows its driver, in log-odds per standard deviation.
_MASKING_SLOPE = 0.5
_DRIVERS = {"MCAR": None, "MAR": 1, "MNAR": 0}


@checked
def make_missingness(
    n: int = 10_000,
    mechanism: Literal["MCAR", "MAR", "MNAR"] = "MNAR",
    missing_rate: float = 0.3,
    missing_effect: float = 0.0,
    seed: int = 0,
) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """Make standard normal features x0 to x4, with x0 partly masked, and a default flag.

    The log-odds of default are -1.5 + 0.8 x0 + 0.9 x1 - 0.6 x2 + 0.4 x3, plus `missing_effect`
    where x0 is masked; x4 is noise. The chance of masking is even (MCAR), or rises with x1 (MAR)
    or with x0 itself (MNAR).

    Parameters
    ----------
    n : int, default 10000
        The number of applicants.
    mechanism : {"MCAR", "MAR", "MNAR"}, default "MNAR"
        What the masking of x0 depends on.
    missing_rate : float, default 0.3
        The share of applicants whose x0 is masked.
    missing_effect : float, default 0
        What being masked adds to the log-odds of default.
    seed : int, default 0
        The same seed gives the same portfolio.

    Returns
    -------
    X : DataFrame
    y : Series of 0 and 1

    Examples
    --------
    >>> from triad_server import make_missingness
    >>> X, y = make_missingness(500, missing_effect=1.0)
    >>> X.shape
    (500, 5)
    """
    if not 0 < missing_rate < 1:
        raise InputError("`missing_rate` must be between 0 and 1")
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, len(_SLOPES)))
    driver = _DRIVERS[mechanism]
    pull = np.zeros(n) if driver is None else _MASKING_SLOPE * x[:, driver]
    shift = brentq(lambda s: expit(s + pull).mean() - missing_rate, -50, 50)
    masked = random.random(n) < expit(shift + pull)
    log_odds = _BASE_LOG_ODDS + (x * _SLOPES).sum(axis=1) + missing_effect * masked
    defaulted = random.random(n) < expit(log_odds)
    x[masked, 0] = np.nan
    frame = pd.DataFrame(x, columns=[f"x{at}" for at in range(len(_SLOPES))])
    return frame, pd.Series(defaulted.astype(int), name="default")
