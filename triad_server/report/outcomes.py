"""How the scores and the reasons stand up to what really happened, in bounded memory."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.stats import norm
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

from triad_server.data.targets import adverse_level, require_two_values
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError
from triad_server.model.arrays import Bools, Floats
from triad_server.model.number_grammar import BOOLEANS, parse_number
from triad_server.reasons.ranking import Reasons
from triad_server.report.applicants import NOT_GIVEN, ApplicantReader, Applicants
from triad_server.report.rates import CONFIDENCE, FEWEST_SHOWN, Estimate, rate_of, too_few
from triad_server.report.sampling import Sample
from triad_server.report.totals import rows_and_ranks

BANDS = 10
_LEAST_BAND_ROWS = 30
_CURVE_STEPS = 200
# Many bands and codes are tested at once, so a verdict against any one of them needs more.
_STRICT_CONFIDENCE = 0.999
# With many rows any error is significant. A smaller one than this share of the rate is no finding.
_MATERIAL_ERROR = 0.15
_Z = float(norm.ppf((1 + CONFIDENCE) / 2))

Verdict = Literal["worse", "no worse", "unclear"]


@dataclass(frozen=True)
class Band:
    """Some applicants' real bad rate, beside the model's `predicted` one where it gives any."""

    rows: int
    mean_score: float
    bad_rate: Estimate
    predicted: float | None
    miscalibrated: bool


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
class Outcomes:
    """`bands` run from the best scores to the worst. A side of the cutoff is None if too small."""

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


def bad_outcome(reader: ApplicantReader, sample: Sample) -> int:
    """The position of the target's bad value. As for a fit, "high" or "low" can name a number."""
    target, labels = str(reader.target), reader.outcomes
    adverse = str(reader.roles.adverse)
    require_two_values(target, labels.names)
    numbers = [BOOLEANS.get(name, parse_number(name)) for name in labels.names]
    if (end := adverse.strip().casefold()) in ("high", "low") and None not in numbers:
        order = np.argsort(np.array(numbers, dtype=np.float64))
        adverse = labels.names[order[-1 if end == "high" else 0]]
    bad = adverse_level(
        target,
        labels.names,
        sample.outcome_rows,
        adverse,
        lambda level: f"row {labels.first_rows[level]} (the first is 0)",
    )
    if sample.outcome_rows.min() < FEWEST_SHOWN:
        raise DataError(f"the target '{target}' needs at least {FEWEST_SHOWN} rows of each outcome")
    return bad


class OutcomeTally:
    """Sums by cell of the score. Each of the sample's scores is a cell, and so is each gap between.

    So the AUC and KS are exact for a file that fits in the sample. For a longer one, only the
    order of two scores within one gap is lost. Scores are signed here so that higher is worse.
    """

    def __init__(self, model: PreparedModel, reader: ApplicantReader, sample: Sample) -> None:
        self._model, self._sign = model, model.reason_policy.sign
        self.bad = bad_outcome(reader, sample)
        self._target, self._adverse = str(reader.target), reader.outcomes.names[self.bad]
        scores = self._sign * sample.raw_scores
        self._edges = np.unique(scores[np.isfinite(scores)])
        self._steps = self._edges[:: max(1, len(self._edges) // _CURVE_STEPS)]
        self._unlabelled = 0
        # Rows, bad rows, summed scores and summed probabilities: by cell, and by decision.
        self._cells = np.zeros((4, 2 * len(self._edges) + 1))
        self._sides = np.zeros((4, 2))
        # By code: the bad rows that cite it. Then, with its gap and without it, the citing rows
        # and their summed scores in each step of the score.
        n_codes = len(model.catalog.codes)
        self._cited_bad = np.zeros(n_codes, dtype=np.intp)
        self._cited = np.zeros((2, 2, n_codes, len(self._steps) + 1))

    def add_scores(self, applicants: Applicants, declined: Bools) -> None:
        known = (applicants.outcome != NOT_GIVEN) & np.isfinite(applicants.raw_scores)
        self._unlabelled += int((applicants.outcome == NOT_GIVEN).sum())
        raw_scores = applicants.raw_scores[known]
        scores, ones = self._sign * raw_scores, np.ones(len(raw_scores))
        probability = self._model.scales(raw_scores).get("probability", ones)
        cell = self._edges.searchsorted(scores) + self._edges.searchsorted(scores, "right")
        values = ones, applicants.outcome[known] == self.bad, scores, probability
        for sums, at in (self._cells, cell), (self._sides, declined[known].astype(np.intp)):
            sums[:] += np.array([np.bincount(at, each, sums.shape[1]) for each in values])

    def add_reasons(self, applicants: Applicants, reasons: Reasons, declined: Bools) -> None:
        row = rows_and_ranks(reasons)[0]
        counted = (declined & (applicants.outcome != NOT_GIVEN))[row]
        row, code, gap = row[counted], reasons.code[counted], reasons.gap[counted]
        np.add.at(self._cited_bad, code[applicants.outcome[row] == self.bad], 1)
        own = self._sign * applicants.raw_scores[row]
        for (rows, sums), scores in zip(self._cited, (own, own - gap), strict=True):
            at = code, self._steps.searchsorted(scores)
            np.add.at(rows, at, 1)
            np.add.at(sums, at, scores)

    def measure(self) -> Outcomes:
        cells = self._cells[:, self._cells[0] > 0]
        rows, bad = cells[:2]
        auc = _auc(rows - bad, bad)
        hidden = too_few(self._sides[0].astype(np.intp))
        approved, declined = (
            None if hidden[at] else self._band(self._sides[:, at]) for at in (0, 1)
        )
        return Outcomes(
            target=self._target,
            adverse=self._adverse,
            unlabelled=self._unlabelled,
            auc=auc,
            gini=Estimate(2 * auc.value - 1, 2 * auc.low - 1, 2 * auc.high - 1),
            ks=_ks(rows - bad, bad),
            overall=self._band(cells.sum(axis=1)),
            approved=approved,
            declined=declined,
            bands=list(map(self._band, np.add.reduceat(cells, _band_starts(rows), axis=1).T)),
            codes=self._codes(cells),
        )

    def _band(self, sums: Floats) -> Band:
        rows, bad = int(sums[0]), int(sums[1])
        rate, strict = rate_of(bad, rows), rate_of(bad, rows, _STRICT_CONFIDENCE)
        assert rate and strict
        mean_score = self._sign * float(sums[2]) / rows
        if not self._model.link.gives_probability:
            return Band(rows, mean_score, rate, None, False)
        predicted = float(sums[3]) / rows
        is_material = abs(predicted - rate.value) > _MATERIAL_ERROR * rate.value
        is_certain = not strict.low <= predicted <= strict.high
        return Band(rows, mean_score, rate, predicted, is_material and is_certain)

    def _codes(self, cells: Floats) -> list[CodeOutcome]:
        rows, bad, scores = cells[:3]
        curve = IsotonicRegression().fit(scores / rows, bad / rows, sample_weight=rows)
        citing, sums = self._cited[:, 0], self._cited[:, 1]
        rates = np.interp(sums / np.maximum(citing, 1), curve.X_thresholds_, curve.y_thresholds_)
        cited = citing[0].sum(axis=1).astype(np.intp)
        expected = (citing * rates).sum(axis=2) / np.maximum(cited, 1)
        found = []
        for at, code in enumerate(self._model.catalog.codes):
            if (rate := rate_of(self._cited_bad[at], cited[at])) is None:
                continue
            with_gap, without = expected[:, at].tolist()
            verdict = _verdict(self._cited_bad[at], cited[at], with_gap, without)
            found.append(CodeOutcome(code, int(cited[at]), rate, with_gap, without, verdict))
        return sorted(found, key=lambda each: -each.rows)


def _verdict(bad: int, cited: int, with_gap: float, without: float) -> Verdict:
    """Too few rows to show that they did worse is no evidence that they did not."""
    rate, strict = rate_of(bad, cited), rate_of(bad, cited, _STRICT_CONFIDENCE)
    assert rate and strict
    if rate.low > without:
        return "worse"
    is_nearer_without = rate.value < (with_gap + without) / 2
    falls_short = with_gap > max(strict.high, (1 + _MATERIAL_ERROR) * rate.value)
    return "no worse" if is_nearer_without and falls_short else "unclear"


def _auc(good: Floats, bad: Floats) -> Estimate:
    """From the counts in cells of rising score, with DeLong's interval."""
    cell = np.tile(np.arange(len(good)), 2)
    labels, weights = np.repeat([0, 1], len(good)), np.concatenate((good, bad))
    auc = float(roc_auc_score(labels, cell, sample_weight=weights))
    goods_below = (good.cumsum() - good / 2) / good.sum()
    bads_above = 1 - (bad.cumsum() - bad / 2) / bad.sum()
    variance = sum(
        rows @ (share - auc) ** 2 / (rows.sum() * (rows.sum() - 1))
        for rows, share in ((bad, goods_below), (good, bads_above))
    )
    return _around(auc, variance)


def _ks(good: Floats, bad: Floats) -> Estimate:
    """The widest gap between the two cumulative shares, with its binomial interval there."""
    totals = np.array([good.sum(), bad.sum()])
    shares = np.array([good.cumsum(), bad.cumsum()]).T / totals
    widest = shares[np.argmax(np.abs(shares[:, 0] - shares[:, 1]))]
    return _around(float(np.ptp(widest)), (widest * (1 - widest) / totals).sum())


def _around(value: float, variance: float) -> Estimate:
    reach = _Z * float(np.sqrt(variance))
    return Estimate(value, max(0.0, value - reach), min(1.0, value + reach))


def _band_starts(rows: Floats) -> list[int]:
    """The first cell of each band. Bands are about equal, none is small, and ties stay together."""
    before, total = rows.cumsum() - rows, rows.sum()
    starts = [0]
    for at in np.flatnonzero(np.diff((before + rows / 2) * BANDS // total)) + 1:
        if min(before[at] - before[starts[-1]], total - before[at]) >= _LEAST_BAND_ROWS:
            starts.append(int(at))
    return starts
