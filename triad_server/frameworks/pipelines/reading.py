"""A user's pipeline, split into its steps and its model, and ready to be tied to its data."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from triad_server.data.frames import NARROW_FLOATS, STORED_ZEROS, WAS_SPARSE, plain_rows
from triad_server.data.names import match_columns
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.pipelines.fields import feature_of, field_of
from triad_server.frameworks.pipelines.preprocessing import (
    STEP_ERRORS,
    Preprocessing,
    as_table,
    first_input,
    transformed,
)
from triad_server.frameworks.pipelines.probing import Prober
from triad_server.frameworks.pipelines.source import PipelineSource, trace_into_model
from triad_server.frameworks.pipelines.steps import kind_of, reader_of
from triad_server.frameworks.pipelines.tracing import Trace, blaming_step, is_passthrough
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.frameworks.registry import read_model
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

_DENSE_ROWS = 2000
_UNFITTED = "the pipeline is not fitted; call its fit first"


@dataclass(eq=False)
class TrainedPipeline(Trained):
    """A fitted pipeline: the `steps` before its last, and that `estimator`, read as `final`."""

    pipeline: Any
    steps: Any
    estimator: Any
    final: Trained

    def __post_init__(self) -> None:
        self.framework = f"{self.final.framework} pipeline"
        self._labels, width = _inputs_of(self.steps)
        self.feature_names = self._labels or unnamed_features(width)
        self.known_categorical = [False] * width

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        data, outputs = frame[names], self.final.feature_names
        is_sparse = frame.attrs.get(WAS_SPARSE, False)
        narrow = {k: v for k, v in frame.attrs.get(NARROW_FLOATS, {}).items() if k in names}
        trace, output = self._run(data.astype(narrow), is_sparse)
        if len(outputs) != len(trace.columns):
            raise ModelError("the pipeline's model takes other columns than its steps give")
        table = as_table(output, outputs)
        if sparse.issparse(output) and frame.attrs.get(STORED_ZEROS):
            table.attrs[STORED_ZEROS] = True
        field_names = [names[column.shape.feature] for column in trace.columns]
        try:
            final = self.final.tie(table, list(table.select_dtypes("category").columns))
        except DataError as error:
            raise _naming_fields(error, dict(zip(outputs, field_names, strict=True))) from None
        if sparse.issparse(output):
            _require_same_when_dense(self.estimator, output, final.absent_is_missing)
        shapes = trace_into_model(final, outputs, trace)

        fields = [field_of(name, data[name], trace.markers[at]) for at, name in enumerate(names)]
        used = sorted({shape.feature for shape in shapes})
        found = [feature_of(names[at], data[names[at]], at, trace) for at in used]
        levels = {feature.name: typed for feature, typed in found if feature.categorical}
        settings = sklearn.get_config()
        preprocessing = Preprocessing(self.steps, fields, self._labels, settings, is_sparse)
        prober = Prober(preprocessing, final, outputs)
        schema = prober.with_refusals(Schema(tuple(feature for feature, _ in found)), levels)
        source = PipelineSource(self.pipeline, prober, trace, shapes, schema, levels)
        # Encoded first, so that a bad value is refused under the user's own name for its column.
        ours = source.model.raw_scores(plain_rows(data, schema))
        theirs = final.model.raw_scores(prober.encoded(output))
        _require_same_scores(source.model, ours, theirs, narrow)
        return source

    def _run(self, data: pd.DataFrame, is_sparse: bool) -> tuple[Trace, Any]:
        """Trace the steps, and run them on the user's data."""
        try:
            with warnings.catch_warnings(action="ignore"):
                inputs = first_input(data, self._labels, is_sparse)
                return Trace(self.steps, inputs[:1]), transformed(self.steps, inputs)
        except ModelError:
            raise
        except NotFittedError:
            raise ModelError(_UNFITTED) from None
        except STEP_ERRORS as error:
            floats = [str(name) for name, dtype in data.dtypes.items() if dtype.kind == "f"]
            infinite = [name for name in floats if np.isinf(data[name]).any()]
            hint = f", and {name_some(infinite)} holds an infinite value" if infinite else ""
            # The library's own message is left out, since it may quote applicants' values.
            raise DataError(
                f"the pipeline's own steps fail on this data, with a {type(error).__name__}{hint}; "
                "give X as pipeline.predict takes it"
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


def _inputs_of(step: Any, path: str = "") -> tuple[list[str] | None, int]:
    """Find the names, if any, and the number of the columns that a step was fitted on."""
    if kind_of(step) == ("sklearn", "FrozenEstimator"):
        return _inputs_of(step.estimator, path)
    if kind_of(step) in (("sklearn", "Pipeline"), ("sklearn", "FeatureUnion")):
        for name, inner in getattr(step, "steps", None) or step.transformer_list:
            if not isinstance(inner, str | None):
                return _inputs_of(inner, f"{path}__{name}")
    elif kind_of(step) != ("sklearn", "ColumnTransformer"):
        # A user's own step need not record its inputs, and would then be taken for unfitted.
        with blaming_step(path, step):
            reader_of(step)
    names = getattr(step, "feature_names_in_", getattr(step, "variable_names", ()))
    if len(names) and all(isinstance(name, str) for name in names):
        return list(map(str, names)), len(names)
    if not hasattr(step, "n_features_in_"):
        raise ModelError(_UNFITTED)
    return None, step.n_features_in_


def _naming_fields(error: DataError, field_of_column: Mapping[str, str]) -> DataError:
    """Put the user's names for fields in place of the final model's, in that model's refusal."""
    quoted = re.compile(r"(?<=')[^']+(?=')")
    return DataError(quoted.sub(lambda name: field_of_column.get(name[0], name[0]), str(error)))


def _require_same_when_dense(estimator: Any, output: Any, absent_is_missing: bool) -> None:
    """Refuse a model that scores the steps' sparse output otherwise than its dense form.

    Every other check gives the model a dense table, so no other check would see the difference.
    """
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


def _require_same_scores(
    model: ScoringModel, ours: Floats, theirs: Floats, narrow_floats: Collection[str]
) -> None:
    """Compare TRIAD's scores with those of the steps run on the user's own column types.

    The build's general check runs the steps on float64 columns, and cannot see a difference here.
    """
    if (agreed := guard.agrees(theirs, ours, guard.TOLERANCE, model.rounding)).all():
        return
    if narrow := [name for name in model.schema.names if name in narrow_floats]:
        cause = (
            f"its steps round the float32 columns {name_some(narrow)}, and TRIAD computes in "
            "float64. Convert them to float64 and refit the pipeline, and convert them in "
            "production too. Converting without refitting would change the model's scores"
        )
    else:
        cause = (
            "it may tell apart two ways to say missing, such as None and NaN, or NaN and an "
            "imputer's missing_values; give it one way for each column"
        )
    raise ModelError(
        f"TRIAD's score differs from the pipeline's on {np.count_nonzero(~agreed):,} of "
        f"{len(ours):,} training rows: {cause}"
    )
