"""The numbers that a plan may print for a field, and where each stands among the training values.

A printable number is a whole count of steps. A step is 1 where training was whole, and otherwise a
power of ten that is far finer than the field's spread. It is finer still if no step would lie
between a lever's bounds. Counts of steps are held as floats.
"""

import math
from bisect import bisect_right

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.model.profile import FeatureProfile
from triad_server.model.states import Support

_DIGITS_OF_SPREAD = 6
# A float holds every whole number of this many digits, and every power of ten up to the second.
_MOST_DIGITS, _MOST_DECIMALS = 15, 22
# Rounding may move a value by this share of the training values' interquartile range.
_ROUNDING_SHARE = 1 / 20
# Of two values at one percentile, the nearer gets a shift that is smaller by up to this much.
_TIE_BREAK = 1e-6


class NumberScale:
    """One numeric field's steps. Its training range runs from step `first` to step `last`."""

    def __init__(self, support: Support, profile: FeatureProfile, finer: int = 0) -> None:
        """Give the steps `finer` more decimals than usual, which is at most `spare_decimals`."""
        self._support, usual, most = support, 0, 0
        if not profile.whole_numbers:
            largest = max(abs(support.low), abs(support.high), support.spread)
            most = max(0, min(_MOST_DIGITS - _digits_of(largest), _MOST_DECIMALS))
            usual = max(0, min(_DIGITS_OF_SPREAD - _digits_of(support.spread), most))
        self.spare_decimals = most - usual
        self.steps_in_one = float(10 ** (usual + finer))
        self.first, self.last = self.step_from(support.low), self.step_up_to(support.high)
        self.percentile_cuts = np.array([self.step_up_to(cut) for cut in profile.rank_cuts])
        # The rows between two cuts lie evenly there, unless the profile knows their value.
        ends = np.array(
            [np.append(self.first, self.percentile_cuts + 1), [*self.percentile_cuts, self.last]]
        )
        common = np.rint(profile.common_values * self.steps_in_one)
        ends = np.where(np.isnan(common), ends, common) + np.array([[-0.5], [0.5]])
        self._knots = np.maximum.accumulate(ends.T.ravel())
        shares = np.append(0, profile.rank_rows.cumsum() / max(1, profile.rank_rows.sum()))
        self._shares = shares.repeat(2)[1:-1]
        self._places = 100 * self._shares + np.linspace(0, _TIE_BREAK, len(self._shares))
        self._listed: tuple[list[float], list[float]] = self._knots.tolist(), self._places.tolist()
        self.median = float(np.rint(np.interp(0.5, self._shares, self._knots)))

    def step_up_to(self, value: float) -> float:
        """Find the last step whose number is not above a value."""
        scaled = float(value) * self.steps_in_one
        if not math.isfinite(scaled):
            return scaled
        step = float(round(scaled))
        return step if step / self.steps_in_one <= value else step - 1

    def step_from(self, value: float) -> float:
        """Find the first step whose number is not below a value."""
        return 0 - self.step_up_to(-value)

    def has_a_step(self, least: float, most: float) -> bool:
        return self.step_from(least) <= self.step_up_to(most)

    def percentiles_of(self, steps: Floats) -> Floats:
        """Place steps among the training values. Equal values share the middle of their ranks."""
        places: Floats = np.interp(steps, self._knots, self._places)
        return places

    def percentile_of(self, step: float) -> float:
        """Place one step as `percentiles_of` does, without the cost of a call to NumPy."""
        knots, places = self._listed
        at = bisect_right(knots, step)
        if not 0 < at < len(knots):
            return places[min(at, len(knots) - 1)]
        slope = (places[at] - places[at - 1]) / (knots[at] - knots[at - 1])
        return places[at - 1] + slope * (step - knots[at - 1])

    def shares_of(self, lows: Floats, highs: Floats) -> Floats:
        """Estimate the share of the training values that lies in each of some runs of steps."""
        below, up_to = np.interp([lows - 0.5, highs + 0.5], self._knots, self._shares)
        shares: Floats = up_to - below
        return shares

    def rounded(self, step: float, low: float, high: float) -> float:
        """Pick the roundest step that is close to `step`, and lies from `low` to `high`."""
        seen = self._support
        # Where most rows share one value, the spread is the whole range, which is no guide.
        has_quartiles = seen.spread < seen.high - seen.low
        slack = _ROUNDING_SHARE * (seen.spread * self.steps_in_one if has_quartiles else abs(step))
        low, high = max(low, step - slack), min(high, step + slack)
        for digits in range(_digits_of(abs(step) + slack + 1), 0, -1):
            below: float = step - step % 10**digits
            above: float = below + 10**digits
            if above <= high and (below < low or above - step < step - below):
                return above
            if below >= low:
                return below
        return step


def _digits_of(number: float) -> int:
    """Count the digits before the point. For a number under 0.1 the count is negative."""
    return math.floor(math.log10(number)) + 1
