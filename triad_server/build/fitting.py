"""Fit a new model, whichever framework trains it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import compress
from typing import Literal

import pandas as pd
from numpy.typing import ArrayLike

from triad_server import notices
from triad_server.build.blanks import worst_values
from triad_server.build.bundle_size import require_room_for_refits
from triad_server.build.derived_columns import DerivedColumns
from triad_server.build.fitted import FittedModel
from triad_server.build.new_features import features_with_common_levels, require_same_codes
from triad_server.build.own_types import require_reading_alike
from triad_server.build.screening import refuse_prohibited_inputs, usable_features
from triad_server.build.targets import holdout_of, require_enough
from triad_server.data.frames import Data, checked_weights, plain_rows
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS
from triad_server.errors import DataError, InputError, name_some
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.registry import trainer_of
from triad_server.frameworks.training import Bagging, FitOptions, Labels, Training
from triad_server.model.schema import UNSEEN_LEVEL, Schema
from triad_server.reasons.policy import Adverse, ReasonPolicy

Kind = Literal["gam", "ebm", "boosted"]


@dataclass(frozen=True)
class Design:
    """What the user chose for a new model. `monotone` maps a feature to 1 or -1."""

    kind: Kind = "gam"
    adverse: Adverse = "high"
    categorical: Collection[str] = ()
    keep: Collection[str] = ()
    monotone: Mapping[str, int] = field(default_factory=dict)
    n_rounds: int | None = None

    @property
    def declared(self) -> list[str]:
        """List the columns that the user named in an option, and so means to be features."""
        return [*self.categorical, *self.monotone, *self.keep]

    def for_columns(self, frame: pd.DataFrame, derived: DerivedColumns) -> "Design":
        """Pass over what was said of fields that only feed derived features, which `frame` lacks.

        A derived feature is kept, whatever it looks like, since the user asked for it.
        """
        unscored = {field.name for field in derived.inputs}.difference(frame.columns)
        return replace(
            self,
            categorical=[name for name in self.categorical if name not in unscored],
            keep=[name for name in [*self.keep, *derived.derive] if name not in unscored],
        )


def fit_model(
    frame: pd.DataFrame,
    labels: Labels,
    sample_weight: ArrayLike | None,
    design: Design,
    bagging: Bagging,
    original: Data | None = None,
) -> FittedModel:
    """Fit a model and its replicas on the usable columns of `frame`.

    `original` is the user's own object from which `frame` was made. Give it when the user gets
    the library's model back: that model must then score `original` as TRIAD does.
    """
    require_enough(labels)
    weights = None if sample_weight is None else checked_weights(sample_weight, len(frame))
    usable = usable_features(frame, design.declared, design.keep)
    categorical = [name for name in design.categorical if name in usable or name not in frame]
    features, schema, levels = features_with_common_levels(usable, weights, categorical)
    left_out = set(frame.columns).difference(features.columns)
    rows = plain_rows(features, schema)
    if original is not None:
        require_same_codes(original, features, schema, levels, rows)
    if with_rare_levels := list(compress(schema.names, (rows == UNSEEN_LEVEL).any(axis=0))):
        notices.note(
            f"the model stores no level that under {FEWEST_LEVEL_ROWS} rows have, since that could "
            f"identify someone. Such levels of {name_some(with_rare_levels)} are scored as unseen"
        )
    monotone = {name: sense for name, sense in design.monotone.items() if name not in left_out}
    options = FitOptions(design.kind, _directions(schema, monotone), design.n_rounds)
    trainer = trainer_of(design.kind)
    vet = partial(require_room_for_refits, n_bags=bagging.n_bags)
    training = Training(rows, features.copy, labels, weights, bagging, vet=vet)
    fit = trainer.fit(schema, levels, training, options)

    rows = plain_rows(features, fit.source.model.schema)
    # A blank that training never saw is scored as the feature's worst value. Which value is the
    # worst depends on the adverse end of the score, which an explainer may be given later.
    worst = {
        adverse: worst_values(fit.source.model, rows, ReasonPolicy(adverse).sign)
        for adverse in ("high", "low")
    }
    source = fit.source

    @cache
    def source_for(adverse: Adverse) -> Source:
        return trainer.with_blanks_as(source, worst[adverse]) if worst[adverse] else source

    fitted = FittedModel(
        source_for(design.adverse),
        fit.replicas,
        keep=design.declared,
        sample_weight=weights,
        seed=bagging.seed,
        holdout=holdout_of(labels, fit.holdout_scores, weights),
        seems_offset=False,
        source_for=source_for,
    )
    if original is not None:
        require_reading_alike(fitted, original, frame)
    return fitted


def frame_to_fit(
    frame: pd.DataFrame, derived: DerivedColumns, drop: Collection[str], keep: Collection[str]
) -> pd.DataFrame:
    """Add the derived features to a new model's columns, and leave out those not to be scored."""
    refuse_prohibited_inputs(derived.derive, keep)
    if unknown := [name for name in drop if name not in frame]:
        raise DataError(f"the data has no column {name_some(unknown)} to drop")
    return derived.added_to(frame.drop(columns=list(drop))) if drop else derived.added_to(frame)


def on_fields(fitted: FittedModel, derived: DerivedColumns, keep: Collection[str]) -> FittedModel:
    """Have a new model, which was fitted on the derived columns, compute them from the fields."""
    if not derived.derive:
        return fitted
    plain_source_for, around = fitted.source_for, cache(derived.around)
    assert plain_source_for
    return replace(
        fitted,
        source=around(fitted.source),
        keep=[*fitted.keep, *keep],
        replica_sources=list(map(around, fitted.replica_sources)),
        source_for=lambda adverse: around(plain_source_for(adverse)),
    )


def _directions(schema: Schema, monotone: Mapping[str, int]) -> list[int] | None:
    """List each feature's monotone direction, with 0 for none, or return None if none has one."""
    for name in monotone:
        if name not in schema.positions or schema.features[schema.positions[name]].categorical:
            raise InputError(f"a monotone constraint needs a numeric feature, and '{name}' is none")
    return [monotone.get(name, 0) for name in schema.names] if monotone else None
