"""Made-up applicants, placed where a wrong encoding would show. No real record is among them."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd

from triad_server.build.derived_check_rows import Columns, with_derivable_values
from triad_server.build.fitted import FittedModel
from triad_server.engine.check_rows import CheckRows
from triad_server.frameworks.library_frames import unseen_level
from triad_server.frameworks.protocol import Source
from triad_server.method.attribution import Mode
from triad_server.model.arrays import Floats
from triad_server.model.forest import ZERO_BAND
from triad_server.model.schema import Feature
from triad_server.model.text_forms import TextForm

# Fewer in approximate mode, where a row costs a hundred times as much to replay.
_ROWS = {"exact": 256, "approximate": 96}
_CONTRIBUTION_ROWS = 32
# Values for a linear term, which has no bin edges to test.
_PLAIN_NUMBERS = np.array([-3.0, 0.25, 1.0, 40.0, 5000.0])
# Libraries that work in float32 refuse a number near the end of its range.
_LARGEST_EDGE = 1e37

# A feature's values that the check rows must hold, and further values to draw from.
_Candidates = tuple[list[object], list[object]]


def check_rows_of(fitted: FittedModel, mode: Mode, training: Floats) -> CheckRows:
    """Make up the rows, and have the model's own library score them."""
    source, features, random = fitted.source, fitted.schema.fields, np.random.default_rng(0)
    columns, n_rows = [], _ROWS[mode]
    for at, feature in enumerate(features):
        always, others = (
            _levels(feature, source.typed_levels(feature))
            if feature.categorical
            else _numbers(fitted.scorer.edges(at), feature.text_form)
        )
        if not feature.categorical:
            always, others = (_with_a_score(fitted, training[0], at, v) for v in (always, others))
        pool = [None] * feature.takes_missing + always
        pool += [others[place] for place in random.permutation(len(others))[:n_rows]]
        columns.append([pool[place % len(pool)] for place in random.permutation(n_rows)])
    columns, derived = with_derivable_values(fitted.schema, columns, training, random)
    columns, derived = _where_scored(fitted, columns, derived)
    for at, form in enumerate(feature.text_form for feature in features):
        columns[at] = (
            form.write(np.array(columns[at], np.float64)).tolist() if form else columns[at]
        )
    frame = pd.DataFrame(
        {
            f.name: _as_given(source, f, column)
            for f, column in zip(fitted.schema.features, columns + derived, strict=True)
        }
    )
    contributions = None
    if mode == "approximate":
        head, models = frame.head(_CONTRIBUTION_ROWS), (source, *fitted.replica_sources)
        contributions = np.stack([_contributions(model, head) for model in models], axis=1)
    values = list(zip(*columns, strict=True))
    return CheckRows(values, source.library_scores(frame), source.scored_by, contributions)


def _numbers(edges: Floats, form: TextForm | None) -> _Candidates:
    edges = edges[np.abs(edges) < _LARGEST_EDGE]
    around = np.concatenate((edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)))
    always, others = np.array([0.0, ZERO_BAND, -ZERO_BAND]), np.append(around, _PLAIN_NUMBERS)
    if form:
        always, others = form.rounded_down(always[:1]), np.unique(form.rounded_down(others))
    return always.tolist(), others.tolist()


def _with_a_score(fitted: FittedModel, row: Floats, at: int, values: list[object]) -> list[object]:
    """Leave out the numbers that the model has no score for, as one between a scorecard's bins."""
    trials = np.tile(row, (len(values), 1))
    trials[:, at] = np.array(values, np.float64)
    refused = fitted.scorer.errors_of(trials)
    return [value for place, value in enumerate(values) if place not in refused]


def _where_scored(fitted: FittedModel, fields: Columns, derived: Columns) -> list[Columns]:
    """Leave out the rows in which the user's own steps can fail on a derived feature."""
    scored = np.ones(len(fields[0]), np.bool_)
    for (at, expression), column in zip(fitted.schema.expressions.items(), derived, strict=True):
        values = np.array(column, dtype=np.float64)
        inputs = np.array([fields[field] for field in expression.required_inputs], dtype=object)
        is_undefined = np.isnan(values) & ~pd.isna(inputs).any(axis=0)
        scored &= ~(is_undefined | fitted.scorer.is_unscored(at, values))
    return [[list(compress(column, scored)) for column in part] for part in (fields, derived)]


def _levels(feature: Feature, levels: Sequence[object]) -> _Candidates:
    has_unseen = feature.takes_unseen and not any(isinstance(level, bool) for level in levels)
    values = [*[unseen_level(levels)] * has_unseen, *levels]
    # The bundle stores numbers as doubles, which cannot tell larger integers apart.
    exact = [v for v in values if not isinstance(v, int) or abs(v) < 2**53]
    return exact[:1], exact[1:]


def _as_given(source: Source, feature: Feature, column: list[object]) -> "pd.Series[float]":
    """Type the values as the library's model takes them, with any fill in place of a blank."""
    fill: object = feature.fill
    if isinstance(fill, str):
        fill = source.typed_levels(feature)[feature.levels.index(fill)]
    filled = [fill if value is None else value for value in column]
    return pd.Series(
        filled, dtype=object if feature.categorical or feature.text_form else np.float64
    )


def _contributions(source: Source, frame: pd.DataFrame) -> Floats:
    schema = source.model.schema
    values = source.library_contributions(frame[schema.names])
    if values is None:
        return np.full(frame.shape, np.nan)
    return values[:, [schema.positions[name] for name in frame.columns]]
