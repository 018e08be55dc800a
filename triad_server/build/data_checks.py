"""Signs that data is not what a model was trained on, or that its scores are not the model's."""

import numpy as np
from numpy.typing import ArrayLike

from triad_server import notices
from triad_server.build.foreign_values import find_foreign_feature
from triad_server.build.hidden_fills import find_filled_feature
from triad_server.data.imputed import has_a_fill, has_blanks_that_were_filled, how_to_declare
from triad_server.errors import DataError, name_some
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Training, spread_sample
from triad_server.method import guard
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.schema import UNSEEN_LEVEL, Schema
from triad_server.model.scoring_model import ScoringModel

# A sample of this size is enough to show a value that an imputer filled in.
_ROWS_FOR_FILLS = 10_000
_NOT_ITS_DATA = "the data does not belong to the model"


def require_own_data(source: Source, model: ScoringModel, rows: Floats) -> None:
    """Refuse data that the model cannot have been trained on, and name the column that shows it.

    `model` is the source's model behind any fills that the user has declared.
    """
    schema = model.schema
    unseen, missing = _unseen_counts(schema, rows), np.isnan(rows).mean(axis=0)
    for first in np.flatnonzero(2 * unseen > (~np.isnan(rows)).sum(axis=0)).tolist():
        raise DataError(f"{_NOT_ITS_DATA}: {_unseen(schema, first, unseen[first])}")
    if (at := _feature_with_new_blanks(source, model, rows, missing)) is not None:
        raise DataError(
            f"{_NOT_ITS_DATA}: '{schema.names[at]}' is missing in {missing[at]:.0%} of the rows, "
            "unlike in training. If imputation filled those in, say with what: "
            + how_to_declare(schema.names[at])
        )
    if (at := find_foreign_feature(model, source.own_statistics(), rows)) is not None:
        raise foreign_column(schema, at)


def require_no_hidden_fill(source: Source, training: Training) -> None:
    """Refuse data from which the model can be trained again only once its blanks are filled."""
    if found := source.fill_in_training(training):
        name, fill = source.model.schema.names[found[0]], found[1]
        raise DataError(
            f"{_NOT_ITS_DATA}: the blanks in '{name}' were filled before training, as with "
            f"{fill}. Say with what: {how_to_declare(name)}"
        )


def foreign_column(schema: Schema, at: int) -> DataError:
    """Make the refusal of a column that is on another scale than it was in training."""
    return DataError(
        f"{_NOT_ITS_DATA}: column '{schema.names[at]}' holds values unlike those that the model "
        "was trained on. If a logarithm, a scaler or a change of unit came before the model, give "
        "the column as the model saw it"
    )


def note_oddities(schema: Schema, rows: Floats) -> None:
    """Tell the user of levels that the model lacks, and of fills for features with no blank."""
    unseen = _unseen_counts(schema, rows)
    for at, feature in enumerate(schema.features):
        if unseen[at]:
            notices.note(_unseen(schema, at, unseen[at]))
        if feature.fill is not None and not np.isnan(rows[:, at]).any():
            notices.note(
                f"'{feature.name}' is imputed, yet never missing in this data. If the data is from "
                "after imputation, give it from before: only then can a blank be weighed"
            )


def warn_of_fills(model: ScoringModel, rows: Floats) -> None:
    """Warn of data from after an imputer, whose letters would call an absent value a bad one."""
    sample = spread_sample(rows, _ROWS_FOR_FILLS)
    filled = [
        feature.name
        for at, feature in enumerate(model.schema.features)
        if at in model.scored_features and not feature.categorical and feature.fill is None
        if not np.isnan(sample[:, at]).any() and has_a_fill(sample[:, at])
    ]
    if filled:
        notices.warn(
            f"{name_some(filled)} may have been imputed: many rows share one central value. If so, "
            "applicants would be told that a value which they never gave is bad. Give the data "
            f"from before imputation, with {how_to_declare(filled[0])}"
        )


def require_scores(model: ScoringModel, rows: Floats, scores: ArrayLike) -> None:
    """Refuse a model that does not give the raw scores that production gave for these rows.

    Only this check is sure to see an offset, encoding or imputation that a model's file lacks.
    """
    try:
        theirs = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise DataError("the scores must be numbers") from None
    if theirs.shape != (len(rows),) or not np.isfinite(theirs).all():
        raise DataError(f"the scores must be a finite number for each of the {len(rows)} rows")
    ours = model.raw_scores(rows)

    def agreed(own: Floats) -> Bools:
        return guard.agrees(theirs, own, guard.TOLERANCE, model.rounding_of(rows))

    if (same := agreed(ours)).all():
        return
    gaps = (theirs - ours)[~same]
    probabilities = [model.link.odds(ours, sign)[0] for sign in (1, -1)]
    if model.link.gives_probability and any(agreed(each).all() for each in probabilities):
        cause = "they are its probabilities; give raw scores, from before the link"
    elif len(gaps) == len(rows) and np.ptp(gaps) <= 10 * (guard.TOLERANCE + model.rounding):
        cause = "all by one constant, so production adds an offset that the model does not hold"
    elif np.abs(gaps).max() <= 0.005:
        cause = "all by little; if they were rounded, give them in full"
    else:
        cause = "production may add an offset, or encode or impute a value in another way"
    raise DataError(
        f"the given scores differ from the model's on {len(gaps):,} of {len(rows):,} rows, "
        f"first on row {same.argmin()}: {cause}"
    )


def _feature_with_new_blanks(
    source: Source, model: ScoringModel, rows: Floats, missing: Floats
) -> int | None:
    """Find a feature that is blank in the data where it cannot have been blank in training."""
    features, scored = model.schema.features, sorted(model.scored_features)
    suspects = [at for at in scored if has_blanks_that_were_filled(features[at], missing[at])]
    never_missing = source.never_saw_missing() if suspects else ()
    for at in scored:
        is_empty = missing[at] == 1 and at not in source.may_be_empty()
        if is_empty or (at in suspects and at in never_missing):
            return at
    return find_filled_feature(model, rows, suspects)


def _unseen_counts(schema: Schema, rows: Floats) -> Ints:
    """Count each feature's unseen levels. A model may list no levels for a feature it ignores."""
    has_levels = [bool(feature.levels) for feature in schema.features]
    return np.where(has_levels, (rows == UNSEEN_LEVEL).sum(axis=0), 0)


def _unseen(schema: Schema, at: int, count: int) -> str:
    return f"'{schema.names[at]}' has a level that the model lacks in {count} of the rows"
