"""An ensemble tied to its data: each member's own source, behind features that they share."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from triad_server.data.frames import plain_rows
from triad_server.errors import InputError, ModelError
from triad_server.frameworks.ensembles.joining import JointFeatures
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.predictions import predict, require_the_librarys_link
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training, spread_sample
from triad_server.model.arrays import Floats
from triad_server.model.columns import ColumnReader
from triad_server.model.derivation import Derive
from triad_server.model.ensemble import MAX_NESTING, Ensemble
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature
from triad_server.model.scoring_model import ScoringModel

_PROVED_ROWS = 2000
# A linear member's contributions are measured from its means over a sample of this size.
_CENTRING_ROWS = 20_000
# How many scores are tried, to find where a member's link is steepest.
_TRIED_SCORES, _FARTHEST_SCORE = 4096, 40


@dataclass(frozen=True, eq=False)
class Addend:
    """What a member adds to the raw score: `offset + weight * prediction`, under this `link`."""

    source: Source
    link: Link
    weight: float
    offset: float = 0.0

    @classmethod
    def of_prediction(cls, source: Source, weight: float) -> "Addend":
        """Add the member's probability of the target, or a regressor's prediction."""
        link = source.model.link
        # The exponential of a line overflows for a large value, and that of trees is bounded.
        is_bounded_log = link.kind is LinkKind.LOG and source.model.predictor.is_stepwise()
        is_regression = not source.binary and (link.kind is LinkKind.IDENTITY or is_bounded_log)
        if not (link.gives_probability or is_regression):
            raise ModelError(
                "a member must give a probability, or be a regressor with no link, or trees with "
                "a log link"
            )
        if source.falls_with_target:
            return cls(source, link, -weight, weight)
        return cls(source, link, weight)

    def of(self, raw_scores: Floats) -> Floats:
        return self.offset + self.weight * predict(self.link, raw_scores)

    def by_library(self, frame: pd.DataFrame) -> Floats:
        """Compute the addend from the scores that the member's own library gives."""
        # The member's own encoder reads the values, so that the joint features are proved too.
        own = library_frame(self.source, plain_rows(frame, self.source.model.schema))
        return self.of(self.source.library_scores(own).astype(np.float64))

    def rounding(self) -> float:
        """Bound how far the rounding of the member's own score can move this addend."""
        model = self.source.model
        if not model.rounding:
            return 0.0
        low, high = np.clip(model.predictor.score_bounds(), -_FARTHEST_SCORE, _FARTHEST_SCORE)
        scores = np.linspace(low, high, _TRIED_SCORES)
        if (curve := self.link.calibration) and curve.knots:  # A steep part can be very short.
            knots = np.array(curve.knots)
            if curve.reads_probability and self.link.kind is not LinkKind.PROBABILITY:
                knots = -np.log(1 / knots.clip(1e-15, 1 - 1e-15) - 1)
            scores = np.append(scores, knots / self.link.scale)
        moved = self.of(scores + model.rounding), self.of(scores - model.rounding)
        return float(np.abs(moved - self.of(scores)).max())


class EnsembleSource(Source):
    """An ensemble whose raw score is `base` plus its addends. `frame` is its training data.

    It has no native file, since no library's file holds such a model.
    """

    framework = "ensemble"

    def __init__(
        self,
        whole: object,
        addends: Sequence[Addend],
        link: Link,
        frame: pd.DataFrame,
        derive: Derive,
        base: float = 0.0,
    ) -> None:
        self.library_object, self.addends, self._link, self._base = whole, addends, link, base
        # The members of each replica before they are refitted, if not the served ones.
        self.refitted_addends: Sequence[Addend] | None = None
        members = [addend.source for addend in addends]
        self._joint = JointFeatures(members, list(frame.columns), derive)
        self.binary = any(member.binary for member in members)
        self.packages = tuple(dict.fromkeys(name for each in members for name in each.packages))
        self.scored_by = f"the members of the {type(whole).__name__}"
        rows = plain_rows(frame, self._joint.schema)
        for member in members:
            sample = spread_sample(rows, _PROVED_ROWS)
            require_the_librarys_link(member, self._rows_of(member, sample))
        self.model = self._sum(rows)
        if isinstance(summed := self.model.predictor, Ensemble) and summed.depth > MAX_NESTING:
            raise ModelError(f"ensembles may be nested at most {MAX_NESTING} deep")

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        total = np.full(len(frame), self._base)
        for addend in self.addends:
            total += addend.by_library(frame)
        return total

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return None  # Each member's link, and that of any wrapper, was proved on the user's data.

    def scores_as_typed(self, data: Any) -> Floats | None:
        if not isinstance(data, pd.DataFrame) or self._joint.schema.expressions:
            return None
        total, positions = np.full(len(data), self._base), self._joint.schema.positions
        for addend in self.addends:
            own = data.iloc[:, [positions[name] for name in addend.source.model.schema.names]]
            if (scores := addend.source.scores_as_typed(own)) is None:
                return None
            total += addend.of(scores.astype(np.float64))
        return total

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._joint.typed_levels[feature.name]

    def never_saw_missing(self) -> set[int]:
        return {
            self._position(each.source, at)
            for each in self.addends
            for at in each.source.never_saw_missing()
        }

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        for member in (addend.source for addend in self.refitted_addends or self.addends):
            if found := member.fill_in_training(self._training_of(member, training)):
                return self._position(member, found[0]), found[1]
        return None

    def codes_for_missing(self) -> Mapping[str, float]:
        return dict(
            pair for each in self.addends for pair in each.source.codes_for_missing().items()
        )

    def may_be_empty(self) -> set[int]:
        return {
            self._position(each.source, at)
            for each in self.addends
            for at in each.source.may_be_empty()
        }

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        if not params:
            return self
        if len({addend.source.framework for addend in self.addends}) > 1:
            raise InputError("params= would go to every member, and they are of several libraries")
        changed = copy.copy(self)
        changed.addends = [
            replace(a, source=a.source.with_parameters(params)) for a in self.addends
        ]
        return changed

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        # A member may have been trained on some of the rows, so the labels tell nothing of it.
        answers = {addend.source.started_from_offset(None, None) for addend in self.addends}
        return True if True in answers else None if None in answers else False

    def refit(self, training: Training) -> list[Source]:
        """Refit all the members on each resample. Their weights and links are kept."""
        addends = self.refitted_addends or self.addends
        by_member = [a.source.refit(self._training_of(a.source, training)) for a in addends]
        return [
            self._replica(
                [replace(a, source=s) for a, s in zip(addends, each, strict=True)], training
            )
            for each in zip(*by_member, strict=True)
        ]

    def _replica(self, addends: Sequence[Addend], training: Training) -> Self:
        replica = copy.copy(self)
        replica.addends, replica.refitted_addends = addends, None
        replica.library_object = [addend.source.library_object for addend in addends]
        replica.model = replica._sum(training.rows)
        return replica

    def _sum(self, rows: Floats) -> ScoringModel:
        sample, models = spread_sample(rows, _CENTRING_ROWS), []
        for addend in self.addends:
            model = self._joint.in_front_of(addend.source.model)
            models.append(replace(model, link=addend.link).centred_on(sample, np.ones(len(sample))))
        weights = [addend.weight for addend in self.addends]
        base = self._base + sum(addend.offset for addend in self.addends)
        whole = ScoringModel.sum_of(models, weights, self._link, base)
        return replace(whole, rounding=sum(addend.rounding() for addend in self.addends))

    def _rows_of(self, member: Source, rows: Floats) -> Floats:
        inputs = self._joint.inputs_of(member.model.schema)
        return ColumnReader(inputs, rows.shape[1]).read(rows)

    def _training_of(self, member: Source, training: Training) -> Training:
        rows = self._rows_of(member, training.rows)
        return training.with_columns(rows, partial(library_frame, member, rows))

    def _position(self, member: Source, at: int) -> int:
        return self._joint.schema.positions[member.model.schema.names[at]]
