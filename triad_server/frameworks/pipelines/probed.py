"""A model behind steps that TRIAD knows only by calling them: `prepare`, or a Pipeline's own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.data.frames import NARROW_FLOATS, plain_rows
from triad_server.data.names import is_unnamed
from triad_server.errors import DataError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.pipelines.checks import require_same_scores, tie_final
from triad_server.frameworks.pipelines.fields import field_of
from triad_server.frameworks.pipelines.learning.attempts import learnt
from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    DropsRows,
    Steps,
    StepsFail,
    labels_of,
)
from triad_server.frameworks.pipelines.learning.dependence import anchors_of
from triad_server.frameworks.pipelines.learning.learner import behind_steps
from triad_server.frameworks.pipelines.learning.parsed_text import with_parsed_text
from triad_server.frameworks.pipelines.learning.proof import Unproved
from triad_server.frameworks.pipelines.learning.study import Study
from triad_server.frameworks.pipelines.preprocessing import STEP_ERRORS, as_table
from triad_server.frameworks.pipelines.refitting import AfterSteps
from triad_server.frameworks.pipelines.source import StepsSource
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.frameworks.training import Training
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.model.columns import recoding
from triad_server.model.derivation import Derive
from triad_server.model.expressions import NEARLY_INFINITE, made_finite
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

# The steps' output is held as float64, so this many values take 4 GiB.
_MOST_CELLS = 2**29
_SMALL_INTEGERS = "int8", "int16", "int32", "uint8", "uint16", "uint32"

# Given the anchors' rows, it finds by name the values that each field's imputers take for missing.
FindMarkers = Callable[[pd.DataFrame], Mapping[str, Sequence[object]]]


@dataclass(eq=False)
class TrainedBehindFunction(Trained):
    """A model that was trained on what `prepare` makes of the raw fields."""

    final: Trained
    prepare: Callable[[Any], Any]
    derive: Derive

    def __post_init__(self) -> None:
        self.framework = self.final.framework
        self.feature_names, self.known_categorical = [], []

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        def prepared(data: pd.DataFrame) -> Any:
            return self.prepare(data.to_numpy() if is_unnamed(list(data.columns)) else data)

        steps = Steps("`prepare`", self.prepare, prepared)
        study, model = learn(steps, frame, self.final, self.derive)
        return ProbedSource(study.box.final.library_object, study, model)


def learn(
    steps: Steps,
    frame: pd.DataFrame,
    trained: Trained,
    derive: Derive,
    find_markers: FindMarkers = lambda _: {},
) -> tuple[Study, ScoringModel]:
    """Tie the final model to the steps' output, and learn the steps as data in front of it."""
    narrow = {k: v for k, v in frame.attrs.get(NARROW_FLOATS, {}).items() if k in frame}
    # Arithmetic on a small integer type can overflow, and its logarithm is a narrow float.
    small = {k: v for k, v in frame.dtypes.items() if v.name in _SMALL_INTEGERS}
    data = frame.astype(dict.fromkeys(narrow, np.float64) | dict.fromkeys(small, np.int64))
    output = _training_output(steps, data)
    if output.shape[0] * output.shape[1] > _MOST_CELLS:
        raise DataError(
            f"{steps.name} makes {output.shape[1]:,} columns of {output.shape[0]:,} rows, and "
            f"TRIAD can check at most {_MOST_CELLS:,} values; give a sample of the rows"
        )
    names = list(map(str, getattr(output, "columns", ())))
    if len(set(names)) < output.shape[1]:
        is_as_wide = len(trained.feature_names) == output.shape[1]
        names = trained.feature_names if is_as_wide else unnamed_features(output.shape[1])
    table = as_table(output, names)
    infinite = [n for n, own in table.items() if own.dtype.kind == "f" and np.isinf(own).any()]
    finite = table.assign(**{str(name): made_finite(table[name].to_numpy()) for name in infinite})
    final = tie_final(trained, finite if infinite else output, names, frame)
    anchors = anchors_of(data, table)
    markers = find_markers(data.take(anchors))
    blanks = {
        name: field_of(name, data[name], markers.get(name, ())).blank for name in data.columns
    }
    box = BlackBox(steps, data, blanks, final, names, labels_of(output), anchors)
    if infinite and _scores_infinity_as_large(trusting := replace(box, takes_infinity=True)):
        box = trusting
    study, model = _learnt_with_text(box, table, derive)
    if narrow or small:
        output = _training_output(steps, frame.astype(narrow))
    theirs = final.model.raw_scores(study.box.encoded(output))
    require_same_scores(model, model.raw_scores(study.rows), theirs, narrow, small)
    return study, model


def _learnt_with_text(
    box: BlackBox, table: pd.DataFrame, derive: Derive
) -> tuple[Study, ScoringModel]:
    """Learn parsed text as numbers, or as levels where that fails, as for codes in a table."""
    as_levels: list[str] = []
    while True:
        if (trial := with_parsed_text(box, as_levels)).parsed:
            trial = replace(trial, anchors=anchors_of(trial.data, table))
        try:
            return learnt(trial, derive)
        except Unproved as error:
            if error.feature is None or error.feature not in trial.parsed:
                raise
            as_levels.append(error.feature)


class ProbedSource(StepsSource):
    """A tied model whose steps were learnt. Its replicas keep the steps, and refit the model."""

    def __init__(self, library_object: Any, study: Study, model: ScoringModel) -> None:
        pairs = zip(study.schema.field_names, study.domains, strict=True)
        levels = {name: domain.levels for name, domain in pairs}
        # A constant column adds nothing to any feature, so it may count as the first one's.
        owners = [source or 0 for source in study.sources]
        super().__init__(library_object, study.box.final, model, owners, levels)
        self.study = study
        self.scored_by = f"{study.box.steps.name} and {study.box.final.scored_by}"

    def refit(self, training: Training) -> list[Source]:
        notices.note(
            f"the replicas keep {self.study.box.steps.name} as it is, so any fills, bins or "
            "weights of evidence in it add nothing to the variance"
        )
        return self._behind_kept_steps(training)

    def _behind_kept_steps(self, training: Training) -> list[Source]:
        served, rows = self.inner, self._final_rows(training.frame())
        frame = partial(library_frame, served, rows)
        after = AfterSteps(
            rows, frame, training.labels, training.weights, training.bagging, training
        )
        finals = served.refit(after)
        models = behind_steps(self.study, [in_terms_of(served, final) for final in finals])
        return [self._replica_of(*pair, self.study) for pair in zip(finals, models, strict=True)]

    def _replica_of(self, final: Source, model: ScoringModel, study: Study) -> "ProbedSource":
        replica = ProbedSource(final.library_object, study, model)
        replica.inner, replica.framework = final, self.framework
        return replica

    def codes_for_missing(self) -> Mapping[str, float]:
        codes = {each.feature.name: each.code_for_missing for each in self.study.domains}
        return {name: code for name, code in codes.items() if code is not None}

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        self.inner = self.inner.with_parameters(params)
        return self

    def _final_rows(self, frame: pd.DataFrame) -> Floats:
        values = {name: frame[name].to_numpy() for name in self.model.schema.field_names}
        for field in (each for each in self.model.schema.fields if each.text_form):
            values[field.name] = plain_rows(frame, Schema((field,)))[:, 0]
        return self.study.box.rows(values)

    def _inner_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        # The rows have the codes of the served final model, which a replica need not share.
        return library_frame(self.study.box.final, self._final_rows(frame))


def in_terms_of(served: Source, replica: Source) -> ScoringModel:
    """Make a replica of the final model read rows that have the served model's level codes."""
    schema, model = served.model.schema, replica.model
    return model if model.schema == schema else model.behind(schema, recoding(schema, model.schema))


def _scores_infinity_as_large(box: BlackBox) -> bool:
    """Ask the library whether infinity, of either sign, gets the score of a very large number."""
    model, rows = box.final.model, box.training_rows
    rows = rows[(np.abs(rows) == NEARLY_INFINITE).any(axis=1)]
    rows = np.vstack((rows, np.where(np.abs(rows) == NEARLY_INFINITE, -rows, rows)))
    infinite = np.where(np.abs(rows) == NEARLY_INFINITE, np.copysign(np.inf, rows), rows)
    with suppress(*STEP_ERRORS):
        theirs = box.final.library_scores(library_frame(box.final, infinite))
        ours, rounding = model.raw_scores(rows), model.rounding_of(rows)
        return bool(guard.agrees(theirs, ours, guard.TOLERANCE, rounding).all())
    return False


def _training_output(steps: Steps, data: pd.DataFrame) -> Any:
    try:
        return steps.output(data)
    except DropsRows as error:
        raise DataError(
            f"{steps.name} {error}, and must return one row for each applicant, in order. Filter "
            "and sort X and y before fit_bagged"
        ) from None
    except StepsFail as error:
        raise DataError(f"{steps.name} {error} when given X; give X as it takes it") from None
