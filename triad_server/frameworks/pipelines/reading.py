"""A user's pipeline, split into its steps and its model, and ready to be tied to its data."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from triad_server.data.frames import plain_rows
from triad_server.data.names import match_columns
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.pipelines.fields import feature_of, field_of
from triad_server.frameworks.pipelines.preprocessing import (
    STEP_ERRORS,
    Preprocessing,
    as_table,
    labelled,
    transformed,
)
from triad_server.frameworks.pipelines.probing import Prober
from triad_server.frameworks.pipelines.source import PipelineSource, framework_name, shapes_into
from triad_server.frameworks.pipelines.steps import kind_of
from triad_server.frameworks.pipelines.tracing import Trace, is_passthrough
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.frameworks.registry import read_model
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema

_DENSE_ROWS = 2000


@dataclass(eq=False)
class TrainedPipeline(Trained):
    """`steps` are all those before the `final` model, which the user gave as `estimator`."""

    pipeline: Any
    steps: Any
    estimator: Any
    final: Trained

    def __post_init__(self) -> None:
        self.framework = framework_name(self.final.framework)
        self._labels, self._width = _inputs_of(self.steps)

    @property
    def feature_names(self) -> list[str]:
        return unnamed_features(self._width) if self._labels is None else list(self._labels)

    @property
    def known_categorical(self) -> list[bool]:
        return [False] * self._width

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        data, outputs = frame[names], self.final.feature_names
        trace, output = self._run(labelled(data, self._labels))
        if len(outputs) != len(trace.strands):
            raise ModelError("the pipeline's model takes other columns than its steps give")
        table = as_table(output, outputs)
        final = self.final.tie(table, list(table.select_dtypes("category").columns))
        if sparse.issparse(output):
            _require_same_when_dense(self.estimator, output, final.absent_is_missing)
        shapes = shapes_into(final, outputs, trace)

        fields = [field_of(name, data[name], trace.markers[at]) for at, name in enumerate(names)]
        used = sorted({shape.feature for shape in shapes})
        found = [feature_of(names[at], data[names[at]], at, trace) for at in used]
        levels = {feature.name: typed for feature, typed in found if feature.categorical}
        preprocessing = Preprocessing(self.steps, fields, self._labels, sklearn.get_config())
        prober = Prober(preprocessing, final, outputs)
        schema = prober.taking_what_it_can(Schema(tuple(feature for feature, _ in found)), levels)
        source = PipelineSource(self.pipeline, prober, trace, shapes, schema, levels)
        _require_same_scores(source, data, final.model.raw_scores(prober.encoded(output)))
        return source

    def _run(self, inputs: Any) -> tuple[Trace, Any]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return Trace(self.steps, inputs[:1]), transformed(self.steps, inputs)
        except ModelError:
            raise
        except NotFittedError:
            raise _unfitted() from None
        except STEP_ERRORS as error:
            # The library's own message may quote applicants' values.
            raise DataError(
                f"the pipeline's own steps fail on this data, with a {type(error).__name__}; give "
                "X as pipeline.predict takes it"
            ) from None


def from_object(pipeline: Any) -> Trained:
    if kind_of(pipeline) != ("sklearn", "Pipeline"):
        raise ModelError(
            f"cannot explain a {type(pipeline).__name__} from {kind_of(pipeline)[0]}, which may "
            "not score as scikit-learn's own does. If it does, pass "
            "sklearn.pipeline.Pipeline(steps), with its fitted steps less any resampler"
        )
    *steps, (name, estimator) = pipeline.steps
    while kind_of(estimator) == ("sklearn", "Pipeline"):
        *more, (last, estimator) = estimator.steps
        steps += [(f"{name}.{inner}", step) for inner, step in more]
        name = f"{name}.{last}"
    try:
        final = read_model(None if isinstance(estimator, str) else estimator)
    except ModelError as error:
        raise ModelError(f"the pipeline's last step, '{name}': {error}") from None
    steps = [(name, step) for name, step in steps if not is_passthrough(step)]
    return TrainedPipeline(pipeline, Pipeline(steps), estimator, final) if steps else final


def _inputs_of(step: Any) -> tuple[list[str] | None, int]:
    """The names, if any, and the number of the columns that a step was fitted on."""
    inner = getattr(step, "steps", None) or getattr(step, "transformer_list", ())
    if first := next((each for _, each in inner if not isinstance(each, str | None)), None):
        return _inputs_of(first)
    names = getattr(step, "feature_names_in_", getattr(step, "variable_names", ()))
    if len(names) and all(isinstance(name, str) for name in names):
        return list(map(str, names)), len(names)
    if not hasattr(step, "n_features_in_"):
        raise _unfitted()
    return None, step.n_features_in_


def _unfitted() -> ModelError:
    return ModelError("the pipeline is not fitted; call its fit first")


def _require_same_when_dense(estimator: Any, output: Any, absent_is_missing: bool) -> None:
    """Every other check gives the model a dense table, so none would see this go wrong."""
    sample = output.tocsr()[:_DENSE_ROWS]
    dense = as_table(sample, unnamed_features(sample.shape[1]), absent_is_missing).to_numpy()
    predict = getattr(estimator, "predict_proba", estimator.predict)
    with warnings.catch_warnings(action="ignore"):
        same = np.allclose(predict(sample), predict(dense), rtol=1e-5, atol=guard.TOLERANCE)
    if not same:
        raise ModelError(
            "the pipeline's model scores a sparse matrix otherwise than the same table in full; "
            "pass one flat Pipeline, with the model itself as its last step"
        )


def _require_same_scores(source: Source, data: pd.DataFrame, theirs: Floats) -> None:
    """The build's own check gives the pipeline TRIAD's types. This one gave it the user's."""
    model = source.model
    ours = model.raw_scores(plain_rows(data, model.schema))
    if (agreed := guard.agrees(theirs, ours, guard.TOLERANCE, model.rounding)).all():
        return
    if narrow := [name for name in model.schema.names if data[name].dtype == np.float32]:
        cause = f"its steps round the float32 columns {name_some(narrow)}; give it float64 ones"
    else:
        cause = (
            "it may tell apart two ways to say missing, such as None and NaN, or NaN and an "
            "imputer's missing_values; give it one way for each column"
        )
    raise ModelError(
        f"TRIAD's score differs from the pipeline's on {np.count_nonzero(~agreed):,} of "
        f"{len(ours):,} training rows: {cause}"
    )
