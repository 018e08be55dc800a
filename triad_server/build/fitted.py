"""A model tied to its training data, with its replicas."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from triad_server.build.data_checks import require_own_data
from triad_server.build.derived_columns import DerivedColumns
from triad_server.build.doubts import Doubt, open_doubts, trains_again_alike
from triad_server.build.dummies import behind_dummies
from triad_server.build.dummy_models import DummySource
from triad_server.build.imputation import Impute, behind_fills, filled_frame, filled_rows
from triad_server.build.screening import refuse_identifiers
from triad_server.build.targets import labels_as_trained
from triad_server.data.frames import Data, as_frame, plain_rows
from triad_server.engine.provenance import Holdout
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.derived import DerivedSource
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.training import Bagging
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats
from triad_server.model.columns import recoding
from triad_server.model.derivation import Derive
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.policy import Adverse


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model with its bootstrap replicas, as `fit_lgbm_gam` and `fit_bagged` return it.

    Attributes
    ----------
    booster
        The served model, as its library's own object.
    replicas : list
        The replicas, likewise.
    holdout : (str, float) or None
        "AUC" or "R2" and its out-of-bag value, for a new model whose number of trees TRIAD chose.
    """

    source: Source
    replica_sources: Sequence[Source] = ()
    impute: Impute = field(default_factory=dict)
    keep: Collection[str] = ()
    sample_weight: Floats | None = None
    seed: int | None = None
    holdout: Holdout | None = None
    # Whether the model seems trained from an offset. None until it is compared with its labels.
    seems_offset: bool | None = None
    # For a new model. Given the adverse end, it scores unseen blanks as each feature's worst value.
    source_for: Callable[[Adverse], Source] | None = None
    doubts: Sequence[Doubt] = ()

    @property
    def booster(self) -> Any:
        return self.source.library_object

    @property
    def replicas(self) -> list[Any]:
        return [replica.library_object for replica in self.replica_sources]

    @lazy
    def scorer(self) -> ScoringModel:
        """Put the served model behind its fills, so that callers can send null for a blank."""
        return behind_fills(self.source.model, self.impute)

    @property
    def schema(self) -> Schema:
        return self.scorer.schema

    @lazy
    def replica_scorers(self) -> list[ScoringModel]:
        """Give each replica the served model's features, level codes and fills."""
        schema, models = self.source.model.schema, [each.model for each in self.replica_sources]
        aligned = (
            each if each.schema == schema else each.behind(schema, recoding(schema, each.schema))
            for each in models
        )
        return [behind_fills(model, self.impute) for model in aligned]

    def raw_scores(self, frame: pd.DataFrame) -> Floats:
        rows = plain_rows(frame, self.schema)
        if errors := self.scorer.errors_of(rows):
            raise errors[min(errors)]
        return self.scorer.raw_scores(rows)

    def __repr__(self) -> str:
        sizes = f"{len(self.schema)} features, {len(self.replica_sources)} replicas"
        return f"FittedModel({self.source.framework}, {sizes})"


def tie_to_data(
    model: Trained,
    data: Data,
    categorical: Collection[str] | None = None,
    impute: Mapping[str, object] | None = None,
    keep: Collection[str] = (),
    derive: Derive | None = None,
    header: Sequence[str] = (),
) -> FittedModel:
    """Match a model's features to the data's columns. The result has no replicas yet.

    `header` names all the columns of a file, of which `data` has only those that are needed.
    """
    frame = as_frame(data, model.feature_names)
    if frame.columns.has_duplicates or frame.empty:
        raise DataError("the data has no rows, or two columns of one name")
    if categorical is None:
        categorical = list(frame.select_dtypes("category").columns)
    derived = DerivedColumns.of(frame, derive or {}, categorical, impute, header)
    as_trained = filled_frame(derived.added_to(frame), impute or {})
    source = behind_dummies(model, as_trained).tie(as_trained, categorical)
    doubts = [*derived.doubts, *(source.doubts if isinstance(source, DummySource) else ())]
    return FittedModel(derived.around(source), impute=dict(impute or {}), keep=keep, doubts=doubts)


def without_disproved_doubts(
    fitted: FittedModel, frame: pd.DataFrame, y: ArrayLike, bagging: Bagging
) -> FittedModel:
    """Drop the doubts of a model that TRIAD can train again from the frame, score for score."""
    if not open_doubts(fitted.doubts, fitted.impute):
        return fitted
    source, rows = fitted.source, filled_rows(plain_rows(frame, fitted.schema), fitted.schema)
    rising = source.model.raw_scores(rows) * (-1 if source.falls_with_target else 1)
    labels = labels_as_trained(y, rising, source.binary, source.classes)
    is_proved = trains_again_alike(source, rows, labels, fitted.sample_weight, bagging)
    return replace(fitted, doubts=()) if is_proved else fitted


def checked_rows(fitted: FittedModel, frame: pd.DataFrame) -> Floats:
    """Encode the training rows, refusing identifiers and data that is not the model's."""
    rows = plain_rows(frame, fitted.schema, order="F")
    refuse_identifiers(fitted.schema, rows, fitted.keep)
    require_own_data(fitted.source, fitted.scorer, rows)
    return rows


def tie_replicas(
    fitted: FittedModel, replicas: Sequence[Trained], frame: pd.DataFrame
) -> list[Source]:
    """Tie replicas that were trained elsewhere, which need the model's features and its link."""
    served, schema, sources = fitted.source, fitted.schema, []
    if isinstance(served, DerivedSource):
        rows, served = plain_rows(frame, schema), served.inner
        frame = frame.assign(**{schema.names[at]: rows[:, at] for at in schema.expressions})
    frame = filled_frame(frame, fitted.impute)

    def kinds(model: ScoringModel) -> dict[str, bool]:
        return {feature.name: feature.categorical for feature in model.schema.features}

    for number, replica in enumerate(replicas, start=1):
        try:
            source = behind_dummies(replica, frame).tie_as_replica(served, frame)
            if source.framework != served.framework:
                raise ModelError("it must come from the same library as the model")
            if kinds(source.model) != kinds(served.model):
                raise ModelError("it has other features, or other kinds of them, than the model")
            if source.model.link.kind != served.model.link.kind:
                raise ModelError("it has another link than the model")
        except ModelError as error:
            raise ModelError(f"cannot use replica {number}: {error}") from None
        sources.append(source)
    outer = fitted.source
    return list(map(outer.around, sources)) if isinstance(outer, DerivedSource) else sources
