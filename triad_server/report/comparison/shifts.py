"""How each feature's contribution moves between two bundles, channel by channel."""

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import CHANNELS
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools, Floats
from triad_server.model.link import Link, LinkKind
from triad_server.report.comparison.pairs import Both, Figures, shared_names
from triad_server.report.rates import FEWEST_SHOWN, WeightedCount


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
        self._sums, self._sets = np.zeros((3, *shape)), [WeightedCount.zeros() for _ in range(3)]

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

    def measure(self) -> Figures | None:
        """Measure each feature's shift, the largest first. Everyone shares the intercept's.

        The shares are of each bundle's own summed |I| + |D| + |M|. The means are of the new
        contribution less the old, signed so that positive is adverse; they need a common scale.
        """
        if self._sets[0].rows < FEWEST_SHOWN:
            return None
        sizes = [_with_totals(own[:-1, :-1]) for own in self._sizes]
        shares = [own / (own[-1, -1] or 1) for own in sizes]
        mean, declined, approved = (
            sums / count.weight if self._scale and count.rows >= FEWEST_SHOWN else None
            for sums, count in zip(self._sums, self._sets, strict=True)
        )
        absolute = self._absolute / self._sets[0].weight if self._scale else None

        def shift(name: str | None, at: int) -> Figures:
            in_old, in_new = (name is None or at in places for places in self._places)
            return {
                "feature": name,
                "share_old": _column(shares[0], at) if in_old else None,
                "share_new": _column(shares[1], at) if in_new else None,
                "mean": _column(mean, at),
                "mean_absolute": _column(absolute, at),
                "mean_newly_declined": _column(declined, at),
                "mean_newly_approved": _column(approved, at),
            }

        size = (np.abs(shares[1] - shares[0]) if absolute is None else absolute)[:-1, :-1].sum(0)
        return {
            "scale": self._scale,
            "intercept": self._intercept,
            "overall": shift(None, -1),
            "features": [shift(self._names[at], at) for at in np.argsort(-size, kind="stable")],
        }


def _with_totals(table: Floats) -> Floats:
    for axis in 0, 1:
        table = np.concatenate((table, table.sum(axis=axis, keepdims=True)), axis=axis)
    return table


def _column(table: Floats | None, at: int) -> dict[str, float] | None:
    if table is None:
        return None
    return dict(zip((*CHANNELS.values(), "total"), table[:, at].tolist(), strict=True))
