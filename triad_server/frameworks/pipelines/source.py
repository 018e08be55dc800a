"""A pipeline tied to its data: the final model's own source, behind the pipeline's steps."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from triad_server import notices
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.pipelines.preprocessing import STEP_ERRORS, take, transformed
from triad_server.frameworks.pipelines.probing import Prober
from triad_server.frameworks.pipelines.refitting import OneResample, Refit, unfitted
from triad_server.frameworks.pipelines.steps import all_passing_except, lookup
from triad_server.frameworks.pipelines.tracing import Trace
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.policy import Adverse


def trace_into_model(final: Source, names: Sequence[str], trace: Trace) -> list[Column]:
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


class PipelineSource(Source):
    """A tied pipeline. It has no native file: the final model's would not take the raw fields."""

    def __init__(
        self,
        pipeline: Any,
        prober: Prober,
        trace: Trace,
        shapes: Sequence[Column],
        schema: Schema,
        levels: Mapping[str, Sequence[object]],
    ) -> None:
        self.library_object, self._prober, self._levels = pipeline, prober, levels
        self._steps_to_keep, self._final = trace.steps_that_make_levels, (final := prober.final)
        fields = prober.preprocessing.fields
        self._owners = [schema.positions[fields[shape.feature].name] for shape in shapes]
        owned = [replace(s, feature=at) for s, at in zip(shapes, self._owners, strict=True)]
        self.model = final.model.behind(schema, prober.columns(schema, levels, owned))
        self._empty = {fields[at].name for at in trace.may_be_empty}
        self.framework = f"{final.framework} pipeline"
        encoders = sorted(trace.packages - {"sklearn"})
        self.packages = tuple(dict.fromkeys((*final.packages, "scikit-learn", *encoders)))
        self.scored_by = f"the pipeline's steps and {final.scored_by}"
        self.binary, self.classes = final.binary, final.classes
        self.falls_with_target = final.falls_with_target
        constrained = (self._owners[final.model.schema.positions[n]] for n in final.monotone)
        self.monotone = [schema.names[at] for at in sorted(set(constrained))]

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return self._final.started_from_offset(labels, weights)

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self._final.library_scores(self._transformed(frame))

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return self._final.library_predictions(self._transformed(frame))

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        if (by_column := self._final.library_contributions(self._transformed(frame))) is None:
            return None
        summed = np.zeros(frame.shape)
        np.add.at(summed.T, self._owners, by_column.T)
        return summed

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._levels[feature.name]

    def own_statistics(self) -> Sequence[OwnStatistics]:
        return self._final.own_statistics()

    def why_replicas(self) -> str | None:
        return self._final.why_replicas()

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        return self._final.why_not_adverse(adverse)

    def may_be_empty(self) -> list[int]:
        return [at for at, name in enumerate(self.model.schema.names) if name in self._empty]

    def refit(self, training: Training) -> list[Source]:
        served = self._prober.preprocessing
        # Warning filters and BLAS threads are process-wide, so they are set here, not per thread.
        with served.running(), threadpool_limits(1, "blas"):
            inputs = served.inputs(training.frame())
            replicas = training.fit_each(partial(self._replica, training, inputs))
        if unrefitted := sum(not steps_too for _, steps_too in replicas):
            notices.warn(
                f"{unrefitted} of {len(replicas)} replicas refit the model alone, as the "
                "pipeline's steps fail once refitted on a resample, often on a rare level that it "
                "lacks. The variance of those steps is then understated"
            )
        return [replica for replica, _ in replicas]

    def _replica(self, training: Training, inputs: Any, drawn: Ints) -> tuple[Source, bool]:
        """Fit one replica, and say whether its steps could be refitted too."""
        with suppress(*STEP_ERRORS):
            return self._refitted(training, inputs, drawn, steps_too=True), True
        return self._refitted(training, inputs, drawn, steps_too=False), False

    def _refitted(self, training: Training, inputs: Any, drawn: Ints, steps_too: bool) -> Source:
        served, labels = self._prober.preprocessing, training.labels
        targets = labels.values.astype(np.intp) if labels.binary else labels.values
        seed = int(np.random.default_rng(drawn).integers(2**31))
        groups = training.copy_groups[drawn]
        refit = Refit(seed, groups) if steps_too else None
        steps = unfitted(served.steps, self._steps_to_keep, refit)
        prober = replace(self._prober, preprocessing=replace(served, steps=steps))
        with served.running():
            # A target encoder gives its own training rows other values than `transform` would.
            in_training = steps.fit_transform(take(inputs, drawn, axis=0), targets[drawn])
            rows = prober.encoded(transformed(steps, inputs))
            rows[drawn] = prober.encoded(in_training)
            trace = Trace(steps, inputs[:1])
        bagging = replace(training.bagging, n_bags=2, seed=seed, progress=False)
        frame = partial(library_frame, self._final, rows)
        one = OneResample(rows, frame, labels, training.weights, bagging, drawn, training)
        final = self._final.refit(one)[0]
        return PipelineSource(
            Pipeline([*steps.steps, (self.library_object.steps[-1][0], final.library_object)]),
            replace(prober, final=final),
            trace,
            trace_into_model(final, prober.names, trace),
            self.model.schema,
            self._levels,
        )

    def _transformed(self, frame: pd.DataFrame) -> pd.DataFrame:
        output = self._prober.preprocessing.transform(frame)
        return library_frame(self._final, self._prober.encoded(output))
