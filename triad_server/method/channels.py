"""The three channels, and the scores that summarise them."""

from dataclasses import dataclass

import numpy as np

from triad_server.method.shrinkage import support_weight
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.model.states import InputStates


@dataclass(slots=True, eq=False)
class Decomposition:
    """Each contribution, split into Information, Density and Missingness (I, D and M).

    `channels` stacks I, D and M, each as row by feature. `weight` is the support weight w, as row
    by feature. The `term_*` arrays are row by term.
    """

    channels: Floats
    weight: Floats
    states: InputStates
    term_contribution: Floats
    term_weight: Floats

    def of_rows(self, chosen: Bools | Ints | slice) -> "Decomposition":
        states = InputStates._make(each[chosen] for each in self.states)
        by_term = self.term_contribution[chosen], self.term_weight[chosen]
        return Decomposition(self.channels[:, chosen], self.weight[chosen], states, *by_term)


@dataclass(slots=True, eq=False)
class Summary:
    """The scores that summarise each row's channels. `totals` stacks the sums of I, D and M."""

    totals: Floats
    magnitude: Floats
    epistemic: Floats
    signed_epistemic: Floats
    knowledge_ratio: Floats


def split(f: Floats, w: Floats, missing: Bools) -> Floats:
    """Split f into I, D and M, stacked. D is the residual, so the three sum to f."""
    supported = w * f
    channels = np.empty((3, *f.shape))
    information, density, missingness = channels[0], channels[1], channels[2]
    np.multiply(supported, missing, out=missingness)
    np.subtract(supported, missingness, out=information)
    np.subtract(f, supported, out=density)
    missingness += 0.0  # Turns -0.0 into 0.0, which proto JSON would print.
    return channels


def decompose(
    f: Floats, v: Floats, tau2: Floats, states: InputStates, membership: Membership
) -> Decomposition:
    w = support_weight(tau2, v) * membership.over_features(np.multiply, states.trust)
    channels = split(f, w, membership.over_features(np.logical_or, states.missing))
    shares = membership.equal_share
    if not membership.one_to_one:
        channels = np.array([membership.share_out(channel, shares) for channel in channels])
    return Decomposition(channels, membership.mean_weight(w, f, shares), states, f, w)


def summarise(channels: Floats) -> Summary:
    totals, sizes = np.add.reduce(channels, 2), np.add.reduce(np.abs(channels), 2)
    epistemic = sizes[1] + sizes[2]
    magnitude = sizes[0] + epistemic
    nothing = magnitude == 0  # A row with no contribution at all gets a ratio of 1.
    ratio = (sizes[0] + nothing) / (magnitude + nothing)
    return Summary(totals, magnitude, epistemic, totals[1] + totals[2], ratio)
