"""How the scores and the reasons stand up to what really happened, in bounded memory."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

from triad_server.data.targets import adverse_level, require_two_values
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError
from triad_server.model.arrays import Bools, Ints
from triad_server.model.number_grammar import BOOLEANS, parse_number
from triad_server.reasons.letters import Reasons
from triad_server.report.applicants import NOT_GIVEN, ApplicantReader, Applicants
from triad_server.report.rates import (
    FEWEST_SHOWN,
    Estimate,
    WeightedCount,
    rate_and_sample_size,
    rate_of,
    too_few,
    z_score,
)

BANDS = 10
_LEAST_BAND_ROWS = 30
_CURVE_STEPS = 200
# Many bands and codes are tested at once, so a verdict against one needs a wider interval.
_STRICT_CONFIDENCE = 0.999
# With many rows every error is significant, so a finding also needs this share of the real rate.
_MATERIAL_ERROR = 0.15

Verdict = Literal["worse", "no worse", "unclear"]


@dataclass(frozen=True)
class Band:
    """Some applicants' real bad rate, beside the rate that the model predicts, if it predicts one.

    `miscalibrated` is None where the model was fitted with weights and the rows have none.
    """

    rows: int
    mean_score: float
    bad_rate: Estimate
    predicted: float | None
    miscalibrated: bool | None


@dataclass(frozen=True)
class CodeOutcome:
    """The declines that cite a code, and what this file's bad rate by score expects of them.

    `expected_with` is that rate at their own scores. `expected_without` is the rate at the scores
    that they would have without the reason's gap: that of like applicants who lack the reason.
    """

    code: str
    rows: int
    bad_rate: Estimate
    expected_with: float
    expected_without: float
    verdict: Verdict


@dataclass(frozen=True)
class OutcomeFigures:
    """How the score ranks and predicts outcomes. `bands` run from the best scores to the worst.

    `approved` and `declined` are None where either has too few rows to show.
    """

    target: str
    adverse: str
    unlabelled: int
    auc: Estimate
    gini: Estimate
    ks: Estimate
    overall: Band
    approved: Band | None
    declined: Band | None
    bands: list[Band]
    codes: list[CodeOutcome]


def bad_outcome(reader: ApplicantReader) -> int:
    """Find the position of the target's bad value. As in a fit, "high" or "low" can name it."""
    target, adverse, labels = str(reader.target), str(reader.adverse), reader.outcomes
    require_two_values(target, labels.names)
    numbers = [BOOLEANS.get(name, parse_number(name)) for name in labels.names]
    if (end := adverse.strip().casefold()) in ("high", "low") and None not in numbers:
        order = np.argsort(np.array(numbers, dtype=np.float64))
        adverse = labels.names[order[-1 if end == "high" else 0]]
    rows = np.array([reader.outcome_rows[level] for level in range(len(labels.names))])
    places = [f"row {row} (the first is 0)" for row in labels.first_rows]
    bad = adverse_level(target, labels.names, rows, adverse, places.__getitem__)
    if rows.min() < FEWEST_SHOWN:
        raise DataError(f"the target '{target}' needs at least {FEWEST_SHOWN} rows of each outcome")
    return bad


class OutcomeTally:
    """Sums by cell of the score. Each sampled score is a cell, and so is each gap between two.

    So the AUC and KS are exact for a file that fits in the sample. For a longer file, only the
    order of two scores within one gap is lost. Scores are signed here so that higher is worse.
    """

    def __init__(self, model: PreparedModel, reader: ApplicantReader, sample: Applicants) -> None:
        self._model, self._sign = model, model.reason_policy.sign
        self.bad, self._lacks_weights = bad_outcome(reader), reader.lacks_weights
        self._target, self._adverse = str(reader.target), reader.outcomes.names[self.bad]
        scores = self._sign * sample.raw_scores
        self._edges = np.unique(scores[np.isfinite(scores)])
        # Quantiles of the sorted scores, between which the curve of bad rates counts as straight.
        self._steps = self._edges[:: max(1, len(self._edges) // _CURVE_STEPS)]
        self._unlabelled = 0
        self._cells, self._sides = _BandSums(2 * len(self._edges) + 1), _BandSums(2)
        # By code: the good and the bad declines that cite it.
        n_codes = len(model.catalog.codes)
        self._cited = WeightedCount.zeros(n_codes, 2)
        # By code and step of the score: those declines' weight and their weighted scores. The
        # first axis is for their own scores, and then their scores without the reason's gap.
        self._cited_weight, self._cited_scores = np.zeros((2, 2, n_codes, len(self._steps) + 1))

    def add_scores(self, applicants: Applicants, declined: Bools) -> None:
        self._unlabelled += int((applicants.outcome == NOT_GIVEN).sum())
        is_known = (applicants.outcome != NOT_GIVEN) & np.isfinite(applicants.raw_scores)
        known = applicants[is_known]
        scores = self._sign * known.raw_scores
        probability = self._model.scales(known.raw_scores).get("probability", np.ones(len(known)))
        cell = self._edges.searchsorted(scores) + self._edges.searchsorted(scores, "right")
        for sums, at in (self._cells, cell), (self._sides, declined[is_known].astype(np.intp)):
            known.count_outcomes(sums.outcomes, at, self.bad)
            np.add.at(sums.scores, at, known.weights * scores)
            np.add.at(sums.probabilities, at, known.weights * probability)

    def add_reasons(self, applicants: Applicants, reasons: Reasons) -> None:
        """Count the reasons of some declined applicants."""
        is_known = applicants.outcome[reasons.row] != NOT_GIVEN
        row, code, gap = reasons.row[is_known], reasons.code[is_known], reasons.gap[is_known]
        weights, own = applicants.weights[row], self._sign * applicants.raw_scores[row]
        self._cited.add(weights, code, applicants.outcome[row] == self.bad)
        for without_gap, scores in enumerate((own, own - gap)):
            at = without_gap, code, self._steps.searchsorted(scores)
            np.add.at(self._cited_weight, at, weights)
            np.add.at(self._cited_scores, at, weights * scores)

    def measure(self) -> OutcomeFigures:
        occupied = np.flatnonzero(self._cells.outcomes.total(axis=1).rows)
        cells = self._cells.outcomes[occupied]
        auc = _auc(cells)
        hidden = too_few(self._sides.outcomes.total(axis=1).rows)
        approved, declined = (
            None if hidden[at] else self._band(self._sides, np.array([at])) for at in (0, 1)
        )
        bands = np.split(occupied, _band_borders(cells.total(axis=1)))
        return OutcomeFigures(
            target=self._target,
            adverse=self._adverse,
            unlabelled=self._unlabelled,
            auc=auc,
            gini=Estimate(2 * auc.value - 1, 2 * auc.low - 1, 2 * auc.high - 1),
            ks=_ks(cells),
            overall=self._band(self._cells, occupied),
            approved=approved,
            declined=declined,
            bands=[self._band(self._cells, band) for band in bands],
            codes=self._codes(occupied),
        )

    def _bad_rates(self, outcomes: WeightedCount) -> tuple[Estimate, Estimate]:
        """Estimate a bad rate with the usual interval, and with the strict one."""
        # Where one good row in twenty was sampled, a band can lack good rows by chance. Its
        # interval must then allow for rows as heavy as those of the heavier outcome.
        everyone = self._sides.outcomes.total()
        heavier = float((everyone.squares / everyone.weight).max())
        rate = rate_of(outcomes, unseen_weight=heavier)
        strict = rate_of(outcomes, _STRICT_CONFIDENCE, heavier)
        assert rate and strict
        return rate, strict

    def _band(self, sums: "_BandSums", chosen: Ints) -> Band:
        outcomes = sums.outcomes[chosen].total()
        (rate, strict), size = self._bad_rates(outcomes), outcomes.total()
        mean_score = self._sign * float(sums.scores[chosen].sum() / size.weight)
        if not self._model.link.gives_probability:
            return Band(size.rows, mean_score, rate, None, False)
        predicted = float(sums.probabilities[chosen].sum() / size.weight)
        is_material = abs(predicted - rate.value) > _MATERIAL_ERROR * rate.value
        is_certain = not strict.low <= predicted <= strict.high
        miscalibrated = None if self._lacks_weights else is_material and is_certain
        return Band(size.rows, mean_score, rate, predicted, miscalibrated)

    def _codes(self, occupied: Ints) -> list[CodeOutcome]:
        good, bad = self._cells.outcomes[occupied].weight.T
        weight = good + bad
        curve = IsotonicRegression().fit(
            self._cells.scores[occupied] / weight, bad / weight, weight
        )
        mean_scores = self._cited_scores / np.where(self._cited_weight, self._cited_weight, 1)
        rates = np.interp(mean_scores, curve.X_thresholds_, curve.y_thresholds_)
        expected_bad = (self._cited_weight * rates).sum(axis=2)
        found = []
        for at, code in enumerate(self._model.catalog.codes):
            if (cited := self._cited[at].total()).rows >= FEWEST_SHOWN:
                rate, strict = self._bad_rates(self._cited[at])
                with_gap, without = (expected_bad[:, at] / cited.weight).tolist()
                verdict = _verdict(rate, strict, with_gap, without)
                found.append(CodeOutcome(code, cited.rows, rate, with_gap, without, verdict))
        return sorted(found, key=lambda each: -each.rows)


class _BandSums:
    """For each of some sets of applicants: its good and bad rows, and two weighted sums."""

    def __init__(self, size: int) -> None:
        self.outcomes = WeightedCount.zeros(size, 2)
        self.scores, self.probabilities = np.zeros((2, size))


def _verdict(rate: Estimate, strict: Estimate, with_gap: float, without: float) -> Verdict:
    """Judge whether the cited did worse than like applicants. Too little evidence is "unclear"."""
    if rate.low > without:
        return "worse"
    is_nearer_without = rate.value < (with_gap + without) / 2
    falls_short = with_gap > max(strict.high, (1 + _MATERIAL_ERROR) * rate.value)
    return "no worse" if is_nearer_without and falls_short else "unclear"


def _auc(cells: WeightedCount) -> Estimate:
    """Estimate the AUC, with DeLong's interval, from good and bad rows in cells of rising score."""
    good, bad = cells.weight.T
    cell, labels = np.tile(np.arange(len(good)), 2), np.repeat([0, 1], len(good))
    auc = float(roc_auc_score(labels, cell, sample_weight=np.concatenate((good, bad))))
    bads_above = 1 - (bad.cumsum() - bad / 2) / bad.sum()
    goods_below = (good.cumsum() - good / 2) / good.sum()
    variance = 0.0
    for outcome, placement in enumerate((bads_above, goods_below)):
        size = cells[:, outcome].total()
        squared_errors = cells[:, outcome].squares @ (placement - auc) ** 2
        variance += squared_errors / size.weight**2 * size.rows / (size.rows - 1)
    return _around(auc, variance)


def _ks(cells: WeightedCount) -> Estimate:
    """Find the widest gap between good and bad rows' cumulative shares, with its interval there."""
    shares = cells.weight.cumsum(axis=0) / cells.total().weight
    end = np.argmax(np.abs(shares[:, 0] - shares[:, 1])) + 1
    above_below = WeightedCount(np.stack((cells[end:].total().sums, cells[:end].total().sums)))
    samples = [rate_and_sample_size(above_below[:, outcome]) for outcome in (0, 1)]
    variance = sum(share * (1 - share) / size for share, size in samples)
    return _around(abs(samples[0][0] - samples[1][0]), variance)


def _around(value: float, variance: float) -> Estimate:
    reach = z_score() * float(np.sqrt(variance))
    return Estimate(value, max(0.0, value - reach), min(1.0, value + reach))


def _band_borders(cells: WeightedCount) -> list[int]:
    """Find the cell that starts each band after the first, for bands of about equal weight."""
    weight, rows_before, total = cells.weight, cells.rows.cumsum() - cells.rows, cells.total()
    starts = [0]
    for at in np.flatnonzero(np.diff((weight.cumsum() - weight / 2) * BANDS // total.weight)) + 1:
        in_band, after = rows_before[at] - rows_before[starts[-1]], total.rows - rows_before[at]
        if min(in_band, after) >= _LEAST_BAND_ROWS:
            starts.append(int(at))
    return starts[1:]
