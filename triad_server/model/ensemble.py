"""A predictor that is a weighted sum of members, such as a soft vote or calibration's folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.link import Link, LinkKind
from triad_server.model.predictor import Contributions, Predictor

# Over a shorter interval than this, the secant of a link would be mostly roundoff.
_SHORTEST_SECANT = 1e-8
# The relative error of a probability that is computed in float32: two steps.
_FLOAT32_ERROR = 2.0**-22
# The exponential of anything much larger overflows.
_LARGEST_LOG_ODDS = 700
# Ensembles may nest this deep, as in the calibrated folds of a stack of soft votes.
MAX_NESTING = 8


@dataclass(frozen=True, eq=False)
class Member:
    """A predictor whose raw score goes through `link`, and is then multiplied by `weight`.

    `rounding` bounds how far the library's own raw score for the predictor can be from ours.
    """

    predictor: Predictor
    link: Link
    weight: float
    rounding: float = 0.0

    def __post_init__(self) -> None:
        known = self.link.gives_probability or self.link.kind in (LinkKind.IDENTITY, LinkKind.LOG)
        if not known or not np.isfinite(self.weight):
            raise ModelError(
                "a member needs a finite weight, and a link that is the identity or the logarithm, "
                "or that gives a probability"
            )

    def output(self, raw_scores: Floats) -> Floats:
        """Compute what the member adds to the ensemble's raw score."""
        if self.link.gives_probability:
            return self.weight * self.link.odds(raw_scores, 1)[0]
        scaled = self.link.scale * raw_scores
        return self.weight * (np.exp(scaled) if self.link.kind is LinkKind.LOG else scaled)

    def scaled(self, intercept: float, contributions: Floats) -> Contributions:
        """Scale the predictor's contributions, as row by feature, so that they sum to `output`.

        The factor is the secant of `output`, from the predictor's intercept to each row's score.
        """
        if self.link.calibration and self.link.calibration.knots:
            return self._through_steps(intercept, contributions)
        change = contributions.sum(axis=1)
        change = np.where(np.abs(change) < _SHORTEST_SECANT, _SHORTEST_SECANT, change)
        outputs = self.output(np.concatenate(([intercept], intercept + change)))
        return float(outputs[0]), contributions * ((outputs[1:] - outputs[0]) / change)[:, None]

    def _through_steps(self, intercept: float, contributions: Floats) -> Contributions:
        """Scale the rising and the falling contributions apart, for an isotonic calibration.

        Where the two kinds nearly cancel, one secant would lie on a flat step and erase them all,
        or on a jump and inflate them all. So each kind gets the mean of its effects before and
        after the other kind is added: its Shapley value as one of two players.
        """
        up, down = np.maximum(contributions, 0), np.minimum(contributions, 0)
        rise, fall = up.sum(axis=1), down.sum(axis=1)
        outputs = self.output(intercept + np.concatenate(([0], rise, fall, rise + fall)))
        start, (risen, fallen, both) = outputs[0], outputs[1:].reshape(3, -1)
        of_rise = (risen - start + both - fallen) / (2 * np.where(rise, rise, 1))
        of_fall = (fallen - start + both - risen) / (2 * np.where(fall, fall, 1))
        return float(start), up * of_rise[:, None] + down * of_fall[:, None]

    def rounding_of(self, values: Floats) -> Floats:
        """Bound, for each row, how far the library's own output can be from `output`."""
        inner, scores = self.predictor, self.predictor.score(values)
        slack = inner.rounding_of(values) if isinstance(inner, Ensemble) else self.rounding
        if self.link.kind is LinkKind.LOGIT:
            # The library's probability is in float32 too. Near 1, its steps are wide in log-odds.
            odds = np.exp(np.minimum(self.link.scale * scores, _LARGEST_LOG_ODDS))
            slack = slack + np.log1p(_FLOAT32_ERROR * (1 + odds)) / self.link.scale
        moved = np.array([self.output(scores + slack), self.output(scores - slack)])
        bounds: Floats = np.abs(moved - self.output(scores)).max(axis=0)
        return bounds


@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """A predictor whose raw score is `base_score` plus each member's output.

    Each member has columns of its own. The ensemble's columns are theirs, laid end to end.
    """

    members: tuple[Member, ...]
    base_score: float = 0.0

    def __post_init__(self) -> None:
        if not self.members or not np.isfinite(self.base_score):
            raise ModelError("an ensemble needs at least one member, and a finite base score")

    @property
    def depth(self) -> int:
        inner = (member.predictor for member in self.members)
        return 1 + max((each.depth for each in inner if isinstance(each, Ensemble)), default=0)

    @property
    def n_columns(self) -> int:
        return sum(member.predictor.n_columns for member in self.members)

    def with_columns(self) -> Iterator[tuple[Member, slice]]:
        """Pair each member with the slice of the ensemble's columns that it reads."""
        starts = starts_of([member.predictor.n_columns for member in self.members]).tolist()
        return zip(self.members, (slice(*ends) for ends in pairwise(starts)), strict=True)

    def score(self, values: Floats) -> Floats:
        total = np.full(len(values), float(self.base_score))
        with np.errstate(over="ignore", invalid="ignore"):  # The guard refuses such a score.
            for member, own in self.with_columns():
                total += member.output(member.predictor.score(values[:, own]))
        return total

    def rounding_of(self, values: Floats) -> Floats:
        """Bound, for each row, how far the library's own score can be from `score`."""
        total = np.zeros(len(values))
        with np.errstate(over="ignore", invalid="ignore"):
            for member, own in self.with_columns():
                if member.rounding:
                    total += member.rounding_of(values[:, own])
        return total

    def used_columns(self) -> list[int]:
        weighted = ((member, own) for member, own in self.with_columns() if member.weight)
        return [
            own.start + at for member, own in weighted for at in member.predictor.used_columns()
        ]

    def edges(self, column: int) -> Floats:
        member, own = next(pair for pair in self.with_columns() if column < pair[1].stop)
        return member.predictor.edges(column - own.start)

    def score_bounds(self) -> tuple[float, float]:
        ends = [m.output(np.array(m.predictor.score_bounds())) for m in self.members if m.weight]
        low, high = np.sort(np.reshape(ends, (-1, 2))).sum(axis=0) + self.base_score
        return low, high

    def is_stepwise(self) -> bool:
        return all(member.predictor.is_stepwise() for member in self.members)

    def is_additive(self, feature_of_column: Ints) -> bool:
        return False

    def centred_on(self, values: Floats, weights: Floats) -> Self:
        members = (
            replace(member, predictor=member.predictor.centred_on(values[:, own], weights))
            for member, own in self.with_columns()
        )
        return replace(self, members=tuple(members))
