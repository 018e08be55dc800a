"""Regulation B's rule on age, 12 CFR 1002.6(b)(2)(ii), tested by scoring applicants again.

A scoring system may use age, provided that the age of an elderly applicant, one of 62 or over, "is
not assigned a negative factor or value". So no such age may score worse than the best younger one.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.engine.rare_levels import shown_levels
from triad_server.errors import DataError
from triad_server.method import guard
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.policy import ReasonPolicy
from triad_server.report.age_column import AgeColumn
from triad_server.report.applicants import NOT_GIVEN, Applicants
from triad_server.report.groups import FEWEST_IN_GROUP

ELDERLY = 62
AGE_GROUPS = f"under {ELDERLY}", f"{ELDERLY} and over"
PROBED_ROWS = 200
_BAND_STARTS = 18, 25, 35, 45, 55, ELDERLY, 70, 101


@dataclass(frozen=True)
class AgeBand:
    """The least and the most by which these ages score worse than the most favoured one."""

    youngest: int
    oldest: int
    least: float
    most: float


@dataclass(frozen=True)
class AgeRule:
    """The mean raw score of the same applicants at each age. Positive is adverse.

    `favoured_age` is the best-scoring age under 62, and `worst_age` the worst-scoring age from 62
    on, or None if that age is a rare level. `shortfall` is how much worse the second scores than
    the first, or 0. Of this file's elderly applicants, `scored_worse` would score better at the
    favoured age, and `would_be_approved` are declined but would be approved at that age. Both
    counts are None where there are too few elderly applicants to show.
    """

    favoured_age: int
    worst_age: int | None
    shortfall: float
    bands: list[AgeBand]
    scored_worse: int | None
    would_be_approved: int | None


def age_groups(applicants: Applicants) -> Ints:
    """Return each applicant's position in AGE_GROUPS, or NOT_GIVEN."""
    return np.where(np.isnan(applicants.age), NOT_GIVEN, applicants.age >= ELDERLY)


class AgeProbe:
    """A test that scores applicants again at other ages, for a model that scores the age column."""

    def __init__(
        self, model: PreparedModel, column: AgeColumn, sample: Applicants, deciding: ReasonPolicy
    ) -> None:
        self._model, self._at, self._deciding = model, model.schema.positions[column.name], deciding
        if self._at in model.schema.expressions:
            raise DataError(f"the model derives '{column.name}'; give --age the field behind it")
        self._ages, self._encoded, self._is_rare = _scorable_ages(model, column)
        self._is_elderly = self._ages >= ELDERLY
        cannot_be_favoured = self._is_elderly | self._is_rare
        if cannot_be_favoured.all() or not self._is_elderly.any():
            raise DataError(
                f"the model's '{column.name}' lacks ages on one side of {ELDERLY}, so "
                "the rule cannot be tested; if it holds bands of age, use --group"
            )
        probed = sample[:PROBED_ROWS]
        scores = [self._scores_at(probed.rows, age) for age in self._encoded]
        self._harm = deciding.sign * np.average(scores, axis=1, weights=probed.weights)
        self._favoured = int(np.argmin(np.where(cannot_be_favoured, np.inf, self._harm)))
        self._harm -= self._harm[self._favoured]
        self._elderly = self._scored_worse = self._would_be_approved = 0

    def add_scores(self, applicants: Applicants, declined: Bools) -> None:
        if not (is_elderly := applicants.age >= ELDERLY).any():
            return
        elderly = applicants[is_elderly]
        younger = self._scores_at(elderly.rows, self._encoded[self._favoured])
        harm = self._deciding.sign * (elderly.raw_scores - younger)
        self._elderly += len(elderly)
        self._scored_worse += int((harm > guard.TOLERANCE).sum())
        rescued = declined[is_elderly] & ~self._deciding.declined(younger)
        self._would_be_approved += int(rescued.sum())

    def measure(self) -> AgeRule:
        ages, harm = self._ages, self._harm
        worst = int(np.argmax(np.where(self._is_elderly, harm, -np.inf)))
        bands = [
            AgeBand(start, end - 1, float(own.min()), float(own.max()))
            for start, end in pairwise(_BAND_STARTS)
            if len(own := harm[(ages >= start) & (ages < end)])
        ]
        enough = self._elderly >= FEWEST_IN_GROUP
        return AgeRule(
            favoured_age=int(ages[self._favoured]),
            worst_age=None if self._is_rare[worst] else int(ages[worst]),
            shortfall=float(harm[worst]) if harm[worst] > guard.TOLERANCE else 0.0,
            bands=bands,
            scored_worse=self._scored_worse if enough else None,
            would_be_approved=self._would_be_approved if enough else None,
        )

    def _scores_at(self, rows: Floats, encoded_age: float) -> Floats:
        aged = rows.copy()
        aged[:, self._at] = encoded_age
        return self._model.scorer.raw_scores(self._model.schema.with_derived(aged))


def _scorable_ages(model: PreparedModel, column: AgeColumn) -> tuple[Floats, Floats, Bools]:
    """List the adult ages that the model can score, their encodings, and which are rare levels."""
    at = model.schema.positions[column.name]
    feature, first, end = model.schema.features[at], _BAND_STARTS[0], _BAND_STARTS[-1]
    if feature.categorical:
        ages, encoded = column.ages_of(feature.levels), np.array(feature.codes, dtype=np.float64)
        is_rare = np.array([level is None for level in shown_levels(model)[feature.name]])
    else:
        ages = np.arange(first, end, dtype=np.float64)
        encoded = model.encoders[at].with_blanks(column.numbers_for(ages))
        is_rare = np.zeros(len(ages), dtype=np.bool_)
    real = (ages >= first) & (ages < end) & np.isfinite(encoded)
    real &= ~np.isin(encoded, model.facts[at].specials)
    return ages[real], encoded[real], is_rare[real]
