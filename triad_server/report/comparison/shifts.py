"""How each feature's contribution moves between two bundles, channel by channel."""

from dataclasses import dataclass

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import CHANNELS
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools, Floats
from triad_server.model.link import Link, LinkKind
from triad_server.report.comparison.pairs import Both, shared_names
from triad_server.report.rates import FEWEST_SHOWN, WeightedCount

# By "I", "D" and "M", and under "total" for the whole contribution.
ByChannel = dict[str, float]


@dataclass(frozen=True)
class ContributionShift:
    """How one feature's contribution moves, or all features' together where `feature` is None.

    The shares are of each bundle's own summed |I| + |D| + |M|. The means are of the new
    contribution less the old, signed so that positive is adverse; they need a common scale.
    """

    feature: str | None
    share_old: ByChannel | None
    share_new: ByChannel | None
    mean: ByChannel | None
    mean_absolute: ByChannel | None
    mean_newly_declined: ByChannel | None
    mean_newly_approved: ByChannel | None


@dataclass(frozen=True)
class Shifts:
    """Every feature's shift, the largest first. `intercept` is the shift that everyone shares."""

    scale: str | None
    intercept: float | None
    overall: ContributionShift
    features: list[ContributionShift]


def common_scale(bundles: Both[Bundle]) -> tuple[str | None, Both[float]]:
    """Find a unit that both raw scores convert to, if any, and each score's factor to it."""
    (old_unit, old_factor), (new_unit, new_factor) = (_unit_of(b.model.link) for b in bundles)
    old_sign, new_sign = (bundle.model.reason_policy.sign for bundle in bundles)
    if old_unit and old_unit == new_unit:
        return old_unit, Both(old_sign * old_factor, new_sign * new_factor)
    same_model = bundles.old.model_digest == bundles.new.model_digest
    return "raw score" if same_model else None, Both(old_sign, new_sign)


def _unit_of(link: Link) -> tuple[str | None, float]:
    """Return the raw score's unit and its factor. A regression or bare points have no unit."""
    calibration, is_probability = link.calibration, link.kind is LinkKind.PROBABILITY
    if calibration is None:
        units = {LinkKind.LOGIT: "log-odds", LinkKind.PROBABILITY: "probability"}
        return units.get(link.kind), link.scale
    if is_probability and calibration.reads_probability and not calibration.knots:
        return "log-odds", link.scale * calibration.slope
    is_curved = is_probability or calibration.reads_probability or calibration.knots
    return None if is_curved else "log-odds", link.scale * calibration.slope


def _intercept_in(scale: str | None, model: PreparedModel) -> float:
    raw, sign = model.attribution.intercept, model.reason_policy.sign
    if scale not in ("log-odds", "probability"):
        return sign * raw
    probability, log_odds = model.link.odds(np.array([raw]), sign)
    return float((log_odds if scale == "log-odds" else probability)[0])


class ShiftTally:
    """Weighted sums, channel by feature, with a last row and a last column for their totals."""

    def __init__(self, bundles: Both[Bundle]) -> None:
        self._scale, self._factors = common_scale(bundles)
        old, new = (_intercept_in(self._scale, bundle.model) for bundle in bundles)
        self._intercept = new - old if self._scale else None
        names = shared_names(bundles.old.model.schema, bundles.new.model.schema)
        self._names = list(dict.fromkeys(names.old + names.new))
        places = {name: at for at, name in enumerate(self._names)}
        self._places = [[places[name] for name in own] for own in names]
        shape = len(CHANNELS) + 1, len(self._names) + 1
        self._sizes, self._absolute = np.zeros((2, *shape)), np.zeros(shape)
        # Over all rows, the newly declined and the newly approved.
        self._sums, self._sets = np.zeros((3, *shape)), WeightedCount.zeros(3)

    def add(self, decisions: Both[Decisions], declined: Both[Bools], weights: Floats) -> None:
        change = np.zeros((len(CHANNELS), len(self._names), len(declined.old)))
        for side, way in enumerate((-1, 1)):
            channels = decisions[side].parts.channels.swapaxes(1, 2) * weights
            self._sizes[side][:-1, self._places[side]] += np.abs(channels).sum(axis=2)
            change[:, self._places[side]] += way * self._factors[side] * channels
        change = _with_totals(change)
        self._absolute += np.abs(change).sum(axis=2)
        everyone = np.ones_like(declined.old)
        sets = np.array([everyone, declined.new & ~declined.old, declined.old & ~declined.new])
        self._sums += np.einsum("cfr,sr->scf", change, sets)
        for at, members in enumerate(sets):
            self._sets[at].add(weights[members])

    def measure(self) -> Shifts | None:
        if self._sets[0].rows < FEWEST_SHOWN:
            return None
        sizes = [_with_totals(own[:-1, :-1]) for own in self._sizes]
        shares = [own / (own[-1, -1] or 1) for own in sizes]
        mean, *among_swapped = (
            sums / weight if self._scale and rows >= FEWEST_SHOWN else None
            for sums, rows, weight in zip(
                self._sums, self._sets.rows, self._sets.weight, strict=True
            )
        )
        absolute = self._absolute / self._sets[0].weight if self._scale else None

        def shift(name: str | None, at: int) -> ContributionShift:
            own = (
                share if name is None or at in places else None
                for share, places in zip(shares, self._places, strict=True)
            )
            return ContributionShift(
                name, *(_column(t, at) for t in (*own, mean, absolute, *among_swapped))
            )

        size = (np.abs(shares[1] - shares[0]) if absolute is None else absolute)[:-1, :-1].sum(0)
        order = np.argsort(-size, kind="stable").tolist()
        features = [shift(self._names[at], at) for at in order]
        return Shifts(self._scale, self._intercept, shift(None, -1), features)


def _with_totals(table: Floats) -> Floats:
    for axis in 0, 1:
        table = np.concatenate((table, table.sum(axis=axis, keepdims=True)), axis=axis)
    return table


def _column(table: Floats | None, at: int) -> ByChannel | None:
    if table is None:
        return None
    return dict(zip((*CHANNELS.values(), "total"), table[:, at].tolist(), strict=True))
