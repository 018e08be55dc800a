"""A pipeline tied to its data: the final model's own source, behind the pipeline's steps."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.pipelines.preprocessing import STEP_ERRORS, running_under
from triad_server.frameworks.pipelines.probing import Prober
from triad_server.frameworks.pipelines.refitting import PipelineRecipe, warn_of_unrefitted
from triad_server.frameworks.pipelines.steps import all_passing_except, kind_of, lookup
from triad_server.frameworks.pipelines.tracing import StepTrace, leaves_of
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.frameworks.wrapped import WrappedSource
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel

# The libraries of steps whose versions go into the provenance, by the name that imports each.
_DISTRIBUTIONS = {
    "category_encoders": "category_encoders",
    "feature_engine": "feature-engine",
    "imblearn": "imbalanced-learn",
    "optbinning": "optbinning",
}


def trace_into_model(final: Source, names: Sequence[str], trace: StepTrace) -> list[Column]:
    """Extend the trace through the final model, and return the shape of each of its features."""
    shapes, places = [], {name: at for at, name in enumerate(names)}
    for feature in final.model.schema.features:
        column = trace.columns[places[feature.name]]
        if final.absent_is_missing and sparse.issparse(trace.output):
            # A sparse matrix leaves zeros out. A raw zero gets a slot too, apart from the tiny
            # numbers that a scaler rounds to zero, which stay in the matrix.
            zero = replace(all_passing_except(0.0), feature=column.shape.feature)
            column = replace(column, shape=zero.then(column.shape).then(zero))
        field, passes = column.shape.feature, column.shape.passes.any()
        if passes and feature.truncates:
            # Another column may tell 2.5 from 2, and then the field has to stay a number.
            if sum(other.shape.feature == field for other in trace.columns) == 1:
                trace.taken_as_codes[field] = feature
            else:
                trace.used_as_numbers.add(field)
        if feature.categorical:
            column = trace.apply(lookup(0, final.typed_levels(feature), feature.truncates), column)
        elif passes:
            trace.used_as_numbers.add(field)
        shapes.append(column.shape)
    return shapes


class StepsSource(WrappedSource):
    """A `final` model behind some steps. It has no native file: that would not take raw fields."""

    def __init__(
        self,
        library_object: Any,
        final: Source,
        model: ScoringModel,
        owners: Sequence[int],
        levels: Mapping[str, Sequence[object]],
    ) -> None:
        super().__init__(final, model, owners, library_object)
        self._levels, self._is_sampled = levels, False

    def _name_as_pipeline(self, recipe: PipelineRecipe) -> None:
        self.framework, self._is_sampled = f"{self.framework} pipeline", bool(recipe.samplers)
        steps = (step for _, step in (*leaves_of(recipe.steps), *recipe.samplers))
        used = {_DISTRIBUTIONS.get(kind_of(step)[0]) for step in steps}
        others = (name for name in _DISTRIBUTIONS.values() if name in used)
        self.packages = tuple(dict.fromkeys((*self.packages, "scikit-learn", *others)))

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        # A sampler changes the share of each outcome, so these labels are not the model's own.
        return self.inner.started_from_offset(None if self._is_sampled else labels, weights)

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._levels[feature.name]


class PipelineSource(StepsSource):
    """A tied pipeline whose steps are all of well-known kinds."""

    def __init__(
        self,
        pipeline: Any,
        recipe: PipelineRecipe,
        prober: Prober,
        trace: StepTrace,
        shapes: Sequence[Column],
        schema: Schema,
        levels: Mapping[str, Sequence[object]],
    ) -> None:
        fields, final = prober.preprocessing.fields, prober.final
        owners = [schema.positions[fields[shape.feature].name] for shape in shapes]
        owned = [replace(s, feature=at) for s, at in zip(shapes, owners, strict=True)]
        model = final.model.behind(schema, prober.columns(schema, levels, owned))
        super().__init__(pipeline, final, model, owners, levels)
        self._recipe, self._prober = replace(recipe, kept=trace.steps_that_make_levels), prober
        self._empty = {fields[at].name for at in trace.may_be_empty}
        self.scored_by = f"the pipeline's steps and {final.scored_by}"
        self._name_as_pipeline(recipe)

    def may_be_empty(self) -> list[int]:
        return [at for at, name in enumerate(self.model.schema.names) if name in self._empty]

    def refit(self, training: Training) -> list[Source]:
        served = self._prober.preprocessing
        # Warning filters and BLAS threads are process-wide, so they are set here, not per thread.
        with running_under(served.settings), threadpool_limits(1, "blas"):
            inputs = served.inputs(training.frame())
            replicas = training.fit_each(partial(self._replica, training, inputs))
        warn_of_unrefitted([steps_too for _, steps_too in replicas])
        return [replica for replica, _ in replicas]

    def _replica(self, training: Training, inputs: Any, drawn: Ints) -> tuple[Source, bool]:
        """Fit one replica, and say whether its steps could be refitted too."""
        with suppress(*STEP_ERRORS):
            return self._refitted(training, inputs, drawn, steps_too=True), True
        return self._refitted(training, inputs, drawn, steps_too=False), False

    def _refitted(self, training: Training, inputs: Any, drawn: Ints, steps_too: bool) -> Source:
        served, encoded = self._prober.preprocessing, self._prober.encoded
        with running_under(served.settings):
            steps, final = self._recipe.refitted(
                self.inner, encoded, inputs, training, drawn, steps_too
            )
            trace = StepTrace(steps, inputs[:1])
        prober = replace(self._prober, preprocessing=replace(served, steps=steps), final=final)
        return PipelineSource(
            Pipeline([*steps.steps, (self.library_object.steps[-1][0], final.library_object)]),
            self._recipe,
            prober,
            trace,
            trace_into_model(final, prober.names, trace),
            self.model.schema,
            self._levels,
        )

    def _inner_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        output = self._prober.preprocessing.transform(frame)
        return library_frame(self.inner, self._prober.encoded(output))
