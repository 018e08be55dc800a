"""Stacks: members whose outputs are the columns of a linear final estimator."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.data.frames import plain_rows
from triad_server.data.source import counted
from triad_server.engine.check_rows import TOLERANCE
from triad_server.errors import ModelError
from triad_server.frameworks.ensembles.linear_stack import LinearStack
from triad_server.frameworks.ensembles.reading import TrainedEnsemble, blaming_member
from triad_server.frameworks.ensembles.source import Addend, EnsembleSource
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.predictions import require_same_predictions, require_the_librarys_link
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.registry import read_model
from triad_server.model.additive import Linear
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.link import Link, LinkKind


class FinalEstimator:
    """A stack's final estimator, read as a `line` in the `stacked` columns, through any scaler."""

    def __init__(self, stack: object, estimator: object, stacked: Floats) -> None:
        self._kind = type(stack).__name__
        self._name = f"the final estimator of the {self._kind}"
        refusal = (
            f"{self._name} is a {type(estimator).__name__}, and TRIAD can share a score among the "
            "members only if that is linear, as a LogisticRegression is"
        )
        try:
            trained = read_model(estimator)
        except ModelError as error:
            raise ModelError(f"{refusal}: {error}") from None
        if len(names := trained.feature_names) != stacked.shape[1]:
            raise ModelError(
                f"{self._name} was fitted on {counted(len(names), 'column')}, and its members give "
                f"{stacked.shape[1]}"
            )
        self._table = pd.DataFrame(stacked, columns=names)
        self.source = trained.tie(self._table, ())
        final = self.source.model
        is_straight = all(isinstance(c, Column) and c.passes[1:].all() for c in final.columns)
        if not (is_straight and isinstance(final.predictor, Linear)):
            raise ModelError(refusal)
        coefficients = np.zeros(len(names))
        for column, coefficient in zip(final.columns, final.predictor.coefficients, strict=True):
            (own,) = column.inputs
            coefficients[names.index(final.schema.names[own.feature])] += coefficient * own.slope
        base = float(final.raw_scores(np.zeros((1, len(final.schema))))[0])
        self.line, self.link = Linear(base, coefficients), final.link
        notices.note(
            f"the replicas of a {self._kind} refit its members, and keep the coefficients of its "
            "final estimator"
        )

    def prove(self, whole: Source, frame: pd.DataFrame) -> None:
        """Refuse a stack that does not score the data as this estimator scores its columns."""
        stacked = plain_rows(self._table, self.source.model.schema)
        require_the_librarys_link(self.source, stacked)
        theirs = self.source.library_scores(library_frame(self.source, stacked))
        rows, unlinked = plain_rows(frame, whole.model.schema), Link(LinkKind.IDENTITY)
        require_same_predictions(whole.model, unlinked, rows, theirs, self._name, TOLERANCE)


class TrainedLinearStack(TrainedEnsemble):
    whole: LinearStack

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        members, inputs = self.tied_members(frame, categorical), []
        for name, member in members.items():
            with blaming_member(self.whole, name):
                inputs.append(self._input(member))
        stacked = np.column_stack([each.by_library(frame) for each in inputs])
        final = FinalEstimator(self.whole, self.whole.final, stacked)
        addends = [
            replace(each, weight=weight * each.weight, offset=weight * each.offset)
            for each, weight in zip(inputs, final.line.coefficients.tolist(), strict=True)
        ]
        base = final.line.base_score
        source = EnsembleSource(self.whole, addends, final.link, frame, self.derive, base)
        source.classes = self.shared_classes([*members.values(), final.source])
        source.binary |= final.source.binary
        source.packages = tuple(dict.fromkeys([*source.packages, *final.source.packages]))
        final.prove(source, frame)
        return source

    def _input(self, member: Source) -> Addend:
        if self.whole.reads == "probability":
            return Addend.of_prediction(member, 1.0)
        # The user would have taken the log-odds of such a probability, which is not its raw score.
        if (link := member.model.link).kind is LinkKind.PROBABILITY or link.calibration:
            raise ModelError(
                "its probability is an average or is calibrated, so it has no raw score for the "
                'final estimator to read; fit that on the probability, and say reads="probability"'
            )
        return Addend(member, Link(LinkKind.IDENTITY), 1.0)
