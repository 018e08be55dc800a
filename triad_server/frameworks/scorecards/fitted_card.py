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
from triad_server.frameworks.scorecards.card_replicas import Evidence, refit_card
from triad_server.frameworks.scorecards.points import FRAMEWORK, by_bin, points_model
from triad_server.frameworks.training import Labels, Training
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.link import Calibration
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.policy import Adverse

_BIN_NUMBERS = {"metric": "indices", "metric_special": "empirical", "metric_missing": "empirical"}
# In log-odds. Roundoff is far below this, and a rounded point far above.
_ON_THE_LINE = 1e-10
# An outcome that is commoner than this is taken to be the good one.
_MOST_ADVERSE_SHARE = 0.6


class TrainedScorecard(Trained):
    framework = FRAMEWORK

    def __init__(self, card: Any) -> None:
        if not getattr(card, "_is_fitted", False):
            raise ModelError("the Scorecard is not fitted")
        self._card, self._binnings = card, selected_binnings(card.binning_process_)

    @property
    def feature_names(self) -> list[str]:
        return list(self._binnings)

    @property
    def known_categorical(self) -> list[bool]:
        return [binning.dtype == "categorical" for binning in self._binnings.values()]

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        pairs = enumerate(zip(self.feature_names, names, strict=True))
        return ScorecardSource(self._card, [_variable(self._card, at, *pair) for at, pair in pairs])


@dataclass(frozen=True, eq=False)
class _Variable:
    """`points` and `evidence` have the same slots. A categorical one's last is an unseen level."""

    own_name: str
    feature: Feature
    levels: Sequence[object]
    points: Column
    evidence: Evidence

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
    fitting = transform_options(
        process, own_name, metric_special=card._metric_special, metric_missing=card._metric_missing
    )
    scored_bins, bins, values = (
        binned_column(binning, at, feature, levels, options)
        for options in (scoring, _BIN_NUMBERS, fitting)
    )
    table = card.table()
    points = table["Points"][table["Variable"] == own_name].to_numpy(dtype=np.float64)
    if not np.isfinite(points).all() or np.abs(scored_bins.constants).max() >= len(points):
        raise ModelError(f"the Scorecard has no points for some values of '{name}'")
    # The table lists the ordinary bins, then the special ones, and last that of a missing value.
    measured = np.full(len(points), fitting["metric_special"] == "empirical")
    measured[: len(binning.splits) + (not feature.categorical)] = True
    measured[-1] = fitting["metric_missing"] == "empirical"
    # An unseen level has the bin number -1, so `score` gives it the points of a missing value.
    evidence = Evidence(bins, values, measured)
    return _Variable(own_name, feature, levels, by_bin(scored_bins, points), evidence)


class ScorecardSource(Source):
    framework = FRAMEWORK
    packages = ("optbinning", "scikit-learn")
    scored_by = "optbinning's Scorecard.score"

    def __init__(self, card: Any, variables: Sequence[_Variable]) -> None:
        self._card, self._variables = card, variables
        self.binary = card._target_dtype == "binary"
        if self.binary:
            self.classes = card.estimator_.classes_.tolist()
        line = _line_of(card.estimator_, variables, float(card.intercept_))
        self._points_per_unit, self.falls_with_target = line.slope, line.slope < 0
        features = [variable.feature for variable in variables]
        odds = self._odds(line) if self.binary else None
        if odds and (torn := [v.feature.name for v in line.off_when_unseen]):
            notices.note(
                f"an unseen level of {name_some(torn)} will be an error for that applicant: "
                "optbinning's score and predict_proba contradict each other on it"
            )
            features = [replace(f, takes_unseen=f.name not in torn) for f in features]
        columns = [variable.points for variable in variables]
        self.model = points_model(Schema(tuple(features)), columns, float(card.intercept_), odds)

    @property
    def library_object(self) -> Any:
        return self._card

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._variables[self.model.schema.positions[feature.name]].levels

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return False

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        """Where a probability is reported, this proves it too, on the same rows."""
        # The scorecard asks for every variable, though it reads only those that it selected.
        given = frame.set_axis([variable.own_name for variable in self._variables], axis=1)
        given = given.reindex(columns=self._card.binning_process_.variable_names)
        points: Floats = self._card.score(given)
        if self.model.link.gives_probability:
            ours, _ = self.model.link.odds(points, np.sign(self._points_per_unit))
            theirs = self._card.predict_proba(given)[:, 1]
            require_agreement(theirs, ours, 0.0, "optbinning's predict_proba", "rows")
        return points

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        """Points may run either way, and a slip of habit would reverse every letter."""
        if not (self.binary and self._points_per_unit):
            return None
        binning = self._card.binning_process_.get_binned_variable(self._variables[0].own_name)
        events = binning._n_event.sum() / (binning._n_event.sum() + binning._n_nonevent.sum())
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

    def _odds(self, line: "_Line") -> Calibration | None:
        if line.is_exact and _is_logistic(self._card.estimator_):
            # A link gives the odds of whichever outcome the points rise with.
            return Calibration(False, 1 / abs(line.slope), -line.offset / abs(line.slope))
        notices.note(
            "the answers have points and no probability: this scorecard's predict_proba does not "
            "follow from its points, as when they are rounded"
        )
        return None


@dataclass(frozen=True)
class _Line:
    """The points are `offset + slope *` the estimator's linear score, exactly or at best."""

    slope: float
    offset: float
    is_exact: bool
    off_when_unseen: list[_Variable]


def _line_of(estimator: Any, variables: Sequence[_Variable], base: float) -> _Line:
    """Measured from the bins themselves, so that it holds under every method of scaling."""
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
    allowed = _ON_THE_LINE * abs(slope)
    off_when_unseen = [
        variable
        for variable, p, s in zip(variables, points, scores, strict=True)
        if not abs(p[-1] - p[0] - slope * (s[-1] - s[0])) < allowed
    ]
    is_exact = bool((np.abs(rise - slope * run) < allowed).all())
    return _Line(slope, float(offset), is_exact, off_when_unseen)


def _is_logistic(estimator: Any) -> bool:
    if not hasattr(estimator, "predict_proba"):
        return False
    coefficients = np.ravel(estimator.coef_)
    probes = np.outer([-1.0, 0.0, 0.5], np.sign(coefficients))
    theirs = estimator.predict_proba(
        pd.DataFrame(probes, columns=getattr(estimator, "feature_names_in_", None))
    )
    ours = expit(probes @ coefficients + getattr(estimator, "intercept_", 0))
    return bool(np.allclose(theirs[:, 1], ours, rtol=0, atol=_ON_THE_LINE))
