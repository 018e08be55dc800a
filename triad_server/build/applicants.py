"""A lender's applicants, read and checked, to stand in for the training rows in the baselines."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from triad_server import notices
from triad_server.build.training_file import read_weights
from triad_server.data import ReadOptions, open_table
from triad_server.data.frames import Data, as_frame, checked_weights, encode_all
from triad_server.errors import DataError, InputError, name_some
from triad_server.model.arrays import Floats
from triad_server.model.schema import MISSPELT_LEVEL, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.catalog import Catalog

# Fewer applicants would give baselines that are mostly chance.
LEAST_APPLICANT_ROWS = 100
# Any large file has a few typing slips. A greater share of misspelt levels is a broken export.
_MOST_MISSPELT_SHARE = 0.01


class ScoredRows(NamedTuple):
    """Encoded rows, each with a weight above zero and with its raw score."""

    rows: Floats
    weights: Floats
    raw_scores: Floats


@dataclass(frozen=True, eq=False)
class ApplicantData:
    """Applicants as the user gave them: a frame or a file, with any column of weights."""

    data: Data | Path
    weight_column: str | None = None
    options: ReadOptions = field(default_factory=ReadOptions)

    def read(self, schema: Schema) -> "ApplicantData":
        """Read the model's fields from a file. Applicants that are in memory stay as they are."""
        if not isinstance(self.data, Path):
            return self
        fields, weight = Schema(schema.fields), self.weight_column
        table = open_table(self.data, self.options, fields.names)
        frame = table.read(only=[], numeric=[weight] if weight else [], features=fields.features)
        for text in table.notes:
            notices.note(text)
        read_weights(frame, table, weight)  # Refuses bad weights before a fit is spent.
        return replace(self, data=frame, weight_column=weight and table.find(weight))

    def scored(
        self, scorer: ScoringModel, catalog: Catalog, missing_spellings: tuple[str, ...]
    ) -> ScoredRows:
        """Encode and score the applicants, just as the server would."""
        fields = Schema(scorer.schema.fields)
        options = replace(self.options, missing=(*missing_spellings, *self.options.missing))
        given = replace(self, options=options).read(fields)
        assert not isinstance(given.data, Path)
        try:
            encoders = catalog.encoders(fields, missing_spellings, marks_misspelt=True)
            if given.weight_column is None:
                rows = encode_all(given.data, encoders)
                weights = np.ones(len(rows))
            else:
                frame = as_frame(given.data, fields.names)
                if given.weight_column not in frame:
                    raise DataError(f"there is no column '{given.weight_column}'")
                weights = checked_weights(frame[given.weight_column], len(frame))
                rows, weights = encode_all(frame, encoders)[weights > 0], weights[weights > 0]
        except (DataError, InputError) as error:
            raise DataError(f"the applicants cannot be used: {error}") from None
        _require_a_population(rows, fields)
        rows = scorer.schema.with_derived(rows)
        for fault in scorer.schema.errors_of_derived(rows).values():
            raise DataError(f"the applicants cannot be used: for some of them, {fault}")
        if not np.isfinite(raw_scores := scorer.raw_scores(rows)).all():
            raise DataError("some of the applicants have values too large for the model to score")
        return ScoredRows(rows, weights, raw_scores)


def applicant_data(
    data: Data | Path | None, weight_column: str | None, options: ReadOptions | None = None
) -> ApplicantData | None:
    """Combine the two arguments by which a user gives applicants, if any were given."""
    if data is None and weight_column is not None:
        raise InputError("a column of applicants' weights was named, but no applicants were given")
    return None if data is None else ApplicantData(data, weight_column, options or ReadOptions())


def _require_a_population(rows: Floats, fields: Schema) -> None:
    if len(rows) < LEAST_APPLICANT_ROWS:
        raise DataError(
            f"there are {len(rows)} applicants, and the baselines need at least "
            f"{LEAST_APPLICANT_ROWS}; give more, or none to compare with the training rows"
        )
    shares = (rows == MISSPELT_LEVEL).mean(axis=0)
    misspelt = [
        feature.name
        for feature, share in zip(fields.features, shares, strict=True)
        if feature.categorical and share > _MOST_MISSPELT_SHARE
    ]
    if misspelt:
        raise DataError(
            f"the applicants' levels of {name_some(misspelt)} differ from the model's in case or "
            "spacing, so they would be scored as unseen; spell them as in the training data"
        )
