"""optbinning's Scorecard, which has two scores: its points, and its estimator's prediction.

The points decide, so they are the raw score. The probability is reported only where the points
give it exactly.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from triad_server import notices
from triad_server.data.names import match_columns
from triad_server.engine.check_rows import require_agreement
from triad_server.errors import ModelError, name_some
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.scorecards.binning import (
    binned_column,
    feature_of,
    selected_binnings,
    transform_options,
)
from triad_server.frameworks.scorecards.card_replicas import BinEvidence, refit_card
from triad_server.frameworks.scorecards.optbinning_private import fit_metrics
from triad_server.frameworks.scorecards.points import PointsSource, by_bin, points_model
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.link import Calibration
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.policy import Adverse

_BIN_NUMBERS = {"metric": "indices", "metric_special": "empirical", "metric_missing": "empirical"}
# How far a bin may be from the line, in log-odds. Roundoff is far less, and rounded points more.
_LINE_TOLERANCE = 1e-10
# An outcome that is commoner than this is taken to be the good one.
_MOST_ADVERSE_SHARE = 0.6


class TrainedScorecard(Trained):
    framework = PointsSource.framework

    def __init__(self, card: Any) -> None:
        if getattr(card, "estimator_", None) is None:
            raise ModelError("the Scorecard is not fitted")
        self._card, binnings = card, selected_binnings(card.binning_process_)
        self.feature_names = list(binnings)
        self.known_categorical = [each.dtype == "categorical" for each in binnings.values()]

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        pairs = enumerate(zip(self.feature_names, names, strict=True))
        return ScorecardSource(self._card, [_variable(self._card, at, *pair) for at, pair in pairs])


@dataclass(frozen=True, eq=False)
class _Variable:
    """One variable of a scorecard.

    `points` and `evidence` have the same slots. If the variable is categorical, the last slot is
    for an unseen level.
    """

    own_name: str
    feature: Feature
    levels: Sequence[object]
    points: Column
    evidence: BinEvidence

    @property
    def known_slots(self) -> slice:
        return slice(-1 if self.feature.categorical else None)


def _variable(card: Any, at: int, own_name: str, name: str) -> _Variable:
    process = card.binning_process_
    binning = process.get_binned_variable(own_name)
    feature, levels = feature_of(name, binning)
    scoring = transform_options(process, own_name, **_BIN_NUMBERS)
    if scoring.get("metric") != "indices":
        raise ModelError(
            f"Scorecard.score fails where binning_transform_params sets a metric, as for '{name}'; "
            "remove it, or use a Pipeline of the BinningProcess and the estimator"
        )
    fitting = transform_options(process, own_name, **fit_metrics(card))
    scored_bins, bins, values = (
        binned_column(binning, at, feature, levels, options)
        for options in (scoring, _BIN_NUMBERS, fitting)
    )
    table = card.table()
    points = table["Points"][table["Variable"] == own_name].to_numpy(dtype=np.float64)
    if not np.isfinite(points).all() or np.abs(scored_bins.constants).max() >= len(points):
        raise ModelError(f"the Scorecard has no points for some values of '{name}'")
    # The table lists the ordinary bins, then the special ones, and last that of a missing value.
    is_estimated = np.full(len(points), fitting["metric_special"] == "empirical")
    is_estimated[: len(binning.splits) + (not feature.categorical)] = True
    is_estimated[-1] = fitting["metric_missing"] == "empirical"
    # An unseen level has the bin number -1, so `score` gives it the points of a missing value.
    evidence = BinEvidence(bins, values, is_estimated)
    return _Variable(own_name, feature, levels, by_bin(scored_bins, points), evidence)


class ScorecardSource(PointsSource):
    packages = ("optbinning", "scikit-learn")
    scored_by = "optbinning's Scorecard.score"

    def __init__(self, card: Any, variables: Sequence[_Variable]) -> None:
        self._card, self._variables = card, variables
        self.binary = "Event" in card.table("detailed")
        if self.binary:
            self.classes = card.estimator_.classes_.tolist()
        line = _line_of(card.estimator_, variables, float(card.intercept_))
        self._points_per_unit, self.falls_with_target = line.slope, line.slope < 0
        features = [variable.feature for variable in variables]
        odds = self._odds(line) if self.binary else None
        if odds and (refused := [v.feature.name for v in line.off_when_unseen]):
            notices.note(
                f"an unseen level of {name_some(refused)} will be an error for that applicant: "
                "optbinning's score and predict_proba contradict each other on it"
            )
            features = [replace(f, takes_unseen=f.name not in refused) for f in features]
        columns = [variable.points for variable in variables]
        model = points_model(Schema(tuple(features)), columns, float(card.intercept_), odds)
        super().__init__(model, card)

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._variables[self.model.schema.positions[feature.name]].levels

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        """Get the points, and prove that the link gives predict_proba on the same rows.

        optbinning looks points and probabilities up apart, so they can disagree in a single bin.
        The build's proof of the link, on a sample of rows, could miss that bin.
        """
        points: Floats = self._card.score(self._library_input(frame))
        if (theirs := self.library_predictions(frame)) is not None:
            ours, _ = self.model.link.odds(points, np.sign(self._points_per_unit))
            require_agreement(theirs, ours, 0.0, "optbinning's predict_proba", "rows")
        return points

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        if not self.model.link.gives_probability:
            return None
        return np.asarray(self._card.predict_proba(self._library_input(frame)))[:, 1]

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        """Object if the end named as adverse stands for the outcome that most training rows had.

        Points may run either way, and naming the wrong end would reverse every letter.
        """
        if not (self.binary and self._points_per_unit):
            return None
        table = self._card.table("detailed")
        events = table["Event"].sum() / table["Count"].sum()
        share = events if (adverse == "low") == self.falls_with_target else 1 - events
        if share <= _MOST_ADVERSE_SHARE:
            return None
        return (
            f"a scorecard's raw score is its points, and here {adverse} points stand for the "
            f"outcome that {share:.0%} of the training rows had: pass "
            f"adverse='{'low' if adverse == 'high' else 'high'}'. If that outcome is the bad one, "
            "give TRIAD the scorecard's table instead"
        )

    def refit(self, training: Training) -> list[Source]:
        evidence = [variable.evidence for variable in self._variables]
        return refit_card(self, self._card.estimator_, evidence, self._points_per_unit, training)

    def _library_input(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Add the variables that the scorecard did not select: it asks for them, and reads none."""
        given = frame.set_axis([variable.own_name for variable in self._variables], axis=1)
        return given.reindex(columns=self._card.binning_process_.variable_names)

    def _odds(self, line: "_PointsLine") -> Calibration | None:
        if line.is_exact and _is_logistic(self._card.estimator_):
            # A link gives the odds of whichever outcome the points rise with.
            return Calibration(False, 1 / abs(line.slope), -line.offset / abs(line.slope))
        notices.note(
            "the answers have points and no probability: this scorecard's predict_proba does not "
            "follow from its points, as when they are rounded"
        )
        return None


@dataclass(frozen=True)
class _PointsLine:
    """The best straight line from the estimator's linear score to the points.

    `is_exact` says that every bin lies on the line. `off_when_unseen` lists the variables for which
    an unseen level does not.
    """

    slope: float
    offset: float
    is_exact: bool
    off_when_unseen: list[_Variable]


def _line_of(estimator: Any, variables: Sequence[_Variable], base: float) -> _PointsLine:
    """Fit the line to the bins themselves, so that it holds under every method of scaling."""
    coefficients = np.ravel(estimator.coef_).astype(np.float64)
    scores = [c * v.evidence.values.constants for c, v in zip(coefficients, variables, strict=True)]
    points = [variable.points.constants for variable in variables]

    def steps(each: list[Floats]) -> Floats:
        pairs = zip(each, variables, strict=True)
        return np.concatenate([(values - values[0])[v.known_slots] for values, v in pairs])

    run, rise = steps(scores), steps(points)
    slope = float(run @ rise / (run @ run)) if run.any() else 0.0
    first_score = np.sum(getattr(estimator, "intercept_", 0)) + sum(each[0] for each in scores)
    offset = base + sum(each[0] for each in points) - slope * first_score
    allowed = _LINE_TOLERANCE * abs(slope)
    off_when_unseen = [
        variable
        for variable, p, s in zip(variables, points, scores, strict=True)
        if not abs(p[-1] - p[0] - slope * (s[-1] - s[0])) < allowed
    ]
    is_exact = bool((np.abs(rise - slope * run) < allowed).all())
    return _PointsLine(slope, float(offset), is_exact, off_when_unseen)


def _is_logistic(estimator: Any) -> bool:
    if not hasattr(estimator, "predict_proba"):
        return False
    coefficients = np.ravel(estimator.coef_)
    probes = np.outer([-1.0, 0.0, 0.5], np.sign(coefficients))
    theirs = estimator.predict_proba(
        pd.DataFrame(probes, columns=getattr(estimator, "feature_names_in_", None))
    )
    ours = expit(probes @ coefficients + getattr(estimator, "intercept_", 0))
    return bool(np.allclose(theirs[:, 1], ours, rtol=0, atol=_LINE_TOLERANCE))
