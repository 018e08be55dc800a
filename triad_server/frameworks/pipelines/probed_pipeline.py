"""A Pipeline that has a step which TRIAD knows only by calling it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from triad_server import notices
from triad_server.errors import ModelError, name_some
from triad_server.frameworks.pipelines.learning.black_box import Steps, StepsFail
from triad_server.frameworks.pipelines.learning.learner import behind_steps
from triad_server.frameworks.pipelines.learning.study import Study
from triad_server.frameworks.pipelines.preprocessing import (
    STEP_ERRORS,
    first_input,
    running_under,
    transformed,
)
from triad_server.frameworks.pipelines.probed import ProbedSource, in_terms_of, learn
from triad_server.frameworks.pipelines.refitting import (
    PipelineRecipe,
    kept_steps,
    warn_of_unrefitted,
)
from triad_server.frameworks.pipelines.steps import is_read, learns_numbers
from triad_server.frameworks.pipelines.tracing import StepTrace, leaves_of
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Ints
from triad_server.model.derivation import Derive
from triad_server.model.scoring_model import ScoringModel


@dataclass(frozen=True, eq=False)
class Feeding:
    """How a pipeline's steps take the raw fields. The attributes are as a Preprocessing's."""

    labels: Sequence[object] | None
    takes_sparse: bool
    settings: Mapping[str, Any]

    def inputs(self, frame: pd.DataFrame) -> Any:
        return first_input(frame, self.labels, self.takes_sparse)

    def steps(self, fitted: Any) -> Steps:
        def run(frame: pd.DataFrame) -> Any:
            return transformed(fitted, self.inputs(frame))

        unread = [
            f"'{path}' ({type(s).__name__})" for path, s in leaves_of(fitted) if not is_read(s)
        ]
        name = f"the pipeline's step {' or '.join(unread[:5])}" if unread else "the pipeline"
        return Steps(name, fitted, run, self.settings)


def probed_pipeline(
    pipeline: Any,
    recipe: PipelineRecipe,
    final: Trained,
    feeding: Feeding,
    data: pd.DataFrame,
    derive: Derive,
) -> ProbedSource:
    """Learn all the steps together. Those that can be read still say which values mean missing."""
    kept = set[int]()

    def find_markers(anchors: pd.DataFrame) -> dict[str, Sequence[object]]:
        with suppress(*STEP_ERRORS), running_under(feeding.settings):
            trace = StepTrace(recipe.steps, feeding.inputs(anchors))
            kept.update(trace.steps_that_make_levels)
            return {name: trace.markers[at] for at, name in enumerate(anchors.columns)}
        return {}

    study, model = learn(feeding.steps(recipe.steps), data, final, derive, find_markers)
    return _ProbedPipelineSource(pipeline, study, model, replace(recipe, kept=kept), feeding)


class _ProbedPipelineSource(ProbedSource):
    def __init__(
        self,
        pipeline: Any,
        study: Study,
        model: ScoringModel,
        recipe: PipelineRecipe,
        feeding: Feeding,
    ) -> None:
        super().__init__(pipeline, study, model)
        self._recipe, self._feeding = recipe, feeding
        self._name_as_pipeline(recipe)

    def refit(self, training: Training) -> list[Source]:
        leaves = dict(leaves_of(self._recipe.steps))
        if not (self._recipe.samplers or any(map(learns_numbers, leaves.values()))):
            return super().refit(training)
        with running_under(self._feeding.settings), threadpool_limits(1, "blas"):
            found = training.fit_each(partial(self._replica, training))
        warn_of_unrefitted([steps is not None for _, steps in found])
        kept = {id(step) for _, steps in found if steps is not None for step in kept_steps(steps)}
        if named := [
            path for path, step in leaves.items() if id(step) in kept and not is_read(step)
        ]:
            notices.note(
                f"the replicas keep the pipeline's {name_some(named)} as fitted, so any fills, "
                "bins or weights of evidence there add nothing to the variance"
            )
        return [replica for replica, _ in found]

    def _replica(self, training: Training, drawn: Ints) -> tuple[Source, Any]:
        """Fit one replica, and return its steps too, or None if they could not be refitted."""
        box = self.study.box
        inputs = self._feeding.inputs(box.as_given(box.data))
        refitted = partial(self._recipe.refitted, self.inner, box.encoded, inputs, training, drawn)
        with suppress(Exception):  # The user's own step may raise anything on a resample.
            steps, final = refitted(steps_too=True)
            study = replace(self.study, box=replace(box, steps=self._feeding.steps(steps)))
            return self._proved(steps, final, study), steps
        try:
            steps, final = refitted(steps_too=False, rows=box.training_rows)
        except StepsFail as error:
            raise ModelError(f"{box.steps.name} {error} when given a resample") from None
        return self._proved(self._recipe.steps, final, self.study), None

    def _proved(self, steps: Any, final: Source, study: Study) -> Source:
        (model,) = behind_steps(study, [in_terms_of(self.inner, final)])
        replica = self._replica_of(final, model, study)
        last = self.library_object.steps[-1][0], final.library_object
        replica.library_object = Pipeline([*steps.steps, last])
        return replica
