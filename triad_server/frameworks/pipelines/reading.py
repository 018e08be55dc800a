"""A user's pipeline, split into its steps and its model, and ready to be tied to its data."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from triad_server.data.frames import NARROW_FLOATS, WAS_SPARSE, plain_rows
from triad_server.data.names import is_unnamed, match_columns
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.pipelines.checks import (
    require_same_scores,
    require_same_when_dense,
    tie_final,
)
from triad_server.frameworks.pipelines.fields import feature_of, field_of
from triad_server.frameworks.pipelines.preprocessing import (
    STEP_ERRORS,
    Preprocessing,
    first_input,
    transformed,
)
from triad_server.frameworks.pipelines.probed_pipeline import Feeding, probed_pipeline
from triad_server.frameworks.pipelines.probing import Prober
from triad_server.frameworks.pipelines.refitting import PipelineRecipe
from triad_server.frameworks.pipelines.source import PipelineSource, trace_into_model
from triad_server.frameworks.pipelines.steps import is_read, kind_of
from triad_server.frameworks.pipelines.tracing import StepTrace, is_passthrough, leaves_of
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.frameworks.registry import read_model
from triad_server.model.derivation import Derive
from triad_server.model.schema import Schema

_PIPELINES = ("sklearn", "Pipeline"), ("imblearn", "Pipeline")
_UNFITTED = "the pipeline is not fitted; call its fit first"


@dataclass(eq=False)
class TrainedPipeline(Trained):
    """A fitted pipeline: the `recipe` before its last step, and that `estimator`, read as `final`.

    `derive` declares the features that its steps make from several fields.
    """

    pipeline: Any
    recipe: PipelineRecipe
    estimator: Any
    final: Trained
    derive: Derive = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.framework, self.steps = f"{self.final.framework} pipeline", self.recipe.steps
        self._labels, width = _inputs_of(self.steps)
        self.feature_names = self._labels or unnamed_features(width)
        self.known_categorical = [False] * width

    def deriving(self, derive: Derive) -> Trained:
        return replace(self, derive=derive)

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        try:
            leaves = [step for _, step in leaves_of(self.steps)]
        except AttributeError:
            raise ModelError(_UNFITTED) from None
        # A first step that does not record its inputs is given all the columns.
        names = match_columns(self.feature_names or list(frame.columns), list(frame.columns))
        if self.feature_names and not self.derive and all(map(is_read, leaves)):
            return self._read(frame, names)
        takes_names = not (self.feature_names or is_unnamed(names))
        labels = names if takes_names else self._labels
        feeding = Feeding(labels, frame.attrs.get(WAS_SPARSE, False), sklearn.get_config())
        data = frame[names]
        source = probed_pipeline(self.pipeline, self.recipe, self.final, feeding, data, self.derive)
        box = source.study.box
        if sparse.issparse(output := box.steps.output(data.take(box.anchors))):
            require_same_when_dense(self.estimator, output, box.final)
        return source

    def _read(self, frame: pd.DataFrame, names: list[str]) -> Source:
        """Tie a pipeline whose steps are all of well-known kinds."""
        data, outputs = frame[names], self.final.feature_names
        is_sparse = frame.attrs.get(WAS_SPARSE, False)
        narrow = {k: v for k, v in frame.attrs.get(NARROW_FLOATS, {}).items() if k in names}
        trace, output = self._run(data.astype(narrow), is_sparse)
        if len(outputs) != len(trace.columns):
            raise ModelError("the pipeline's model takes other columns than its steps give")
        field_names = (names[column.shape.feature] for column in trace.columns)
        owners = dict(zip(outputs, field_names, strict=True))
        final = tie_final(self.final, output, outputs, frame, owners)
        if sparse.issparse(output):
            require_same_when_dense(self.estimator, output, final)
        shapes = trace_into_model(final, outputs, trace)

        fields = [field_of(name, data[name], trace.markers[at]) for at, name in enumerate(names)]
        used = sorted({shape.feature for shape in shapes})
        found = [feature_of(names[at], data[names[at]], at, trace) for at in used]
        levels = {feature.name: typed for feature, typed in found if feature.categorical}
        settings = sklearn.get_config()
        preprocessing = Preprocessing(self.steps, fields, self._labels, settings, is_sparse)
        prober = Prober(preprocessing, final, outputs)
        schema = prober.with_refusals(Schema(tuple(feature for feature, _ in found)), levels)
        source = PipelineSource(self.pipeline, self.recipe, prober, trace, shapes, schema, levels)
        # Encoded first, so that a bad value is refused under the user's own name for its column.
        ours = source.model.raw_scores(plain_rows(data, schema))
        theirs = final.model.raw_scores(prober.encoded(output))
        require_same_scores(source.model, ours, theirs, narrow)
        return source

    def _run(self, data: pd.DataFrame, is_sparse: bool) -> tuple[StepTrace, Any]:
        """Trace the steps, and run them on the user's data."""
        try:
            with warnings.catch_warnings(action="ignore"):
                inputs = first_input(data, self._labels, is_sparse)
                return StepTrace(self.steps, inputs[:1]), transformed(self.steps, inputs)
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
    if kind_of(pipeline) not in _PIPELINES:
        raise ModelError(
            f"cannot explain a {type(pipeline).__name__} from {kind_of(pipeline)[0]}, which may "
            "not score as scikit-learn's own does. If it does, pass "
            "sklearn.pipeline.Pipeline(steps), with its fitted steps"
        )
    *all_steps, (name, estimator) = pipeline.steps
    while kind_of(estimator) in _PIPELINES:
        *more, (last, estimator) = estimator.steps
        all_steps += [(f"{name}.{inner}", step) for inner, step in more]
        name = f"{name}.{last}"
    try:
        final = read_model(None if isinstance(estimator, str) else estimator)
    except ModelError as error:
        raise ModelError(f"the pipeline's last step, '{name}': {error}") from None
    steps: list[tuple[str, Any]] = []
    samplers = []
    for name, step in all_steps:
        if hasattr(step, "fit_resample"):
            samplers.append((len(steps), step))
        elif not is_passthrough(step):
            steps.append((name, step))
    recipe = PipelineRecipe(Pipeline(steps), samplers)
    return TrainedPipeline(pipeline, recipe, estimator, final) if steps or samplers else final


def _inputs_of(step: Any) -> tuple[list[str] | None, int]:
    """Find the names, if any, and the number of the columns that a step was fitted on.

    The number is 0 if the step does not record it, which a user's own step need not.
    """
    if kind_of(step) == ("sklearn", "FrozenEstimator"):
        return _inputs_of(step.estimator)
    if kind_of(step) in (("sklearn", "Pipeline"), ("sklearn", "FeatureUnion")):
        parts = step.steps if hasattr(step, "steps") else step.transformer_list
        inner = [each for _, each in parts if not isinstance(each, str | None)]
        return _inputs_of(inner[0]) if inner else (None, 0)
    names = getattr(step, "feature_names_in_", getattr(step, "variable_names", ()))
    if len(names) and all(isinstance(name, str) for name in names):
        return list(map(str, names)), len(names)
    is_known = is_read(step) or kind_of(step) == ("sklearn", "ColumnTransformer")
    if is_known and not hasattr(step, "n_features_in_"):
        raise ModelError(_UNFITTED)
    return None, getattr(step, "n_features_in_", 0)
