"""The work of `triad fit`, `triad pack` and `triad catalog`, which start from a data file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from triad_server import notices
from triad_server.build.data_checks import require_scores
from triad_server.build.fitted import checked_rows, tie_replicas, tie_to_data
from triad_server.build.fitting import Design, Kind, fit_model
from triad_server.build.monotone import refuse_ordered_specials
from triad_server.build.new_features import features_with_common_levels
from triad_server.build.preparation import Preparation, prepare
from triad_server.build.replicas import with_replicas
from triad_server.build.screening import usable_features, without_padding
from triad_server.build.stray_codes import warn_of_stray_codes
from triad_server.build.targets import adverse_end
from triad_server.build.training_file import Roles, split_training_data
from triad_server.data import Table
from triad_server.data.names import is_unnamed, match_columns
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import name_some
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.training import Bagging
from triad_server.model.encoding import level_text
from triad_server.model.link import Link, LinkKind
from triad_server.model.number_grammar import parse_number
from triad_server.model.schema import Schema
from triad_server.progress import progress_bar
from triad_server.reasons.catalog import Catalog


def fit_file(
    table: Table,
    roles: Roles,
    kind: Kind,
    monotone: Mapping[str, int],
    bagging: Bagging,
    settings: Preparation,
    allow_monotone_special: bool = False,
) -> PreparedModel:
    """Fit a new model to a data file, and prepare it for a bundle."""
    frame = table.read(categorical=roles.categorical, numeric=roles.numeric, drop=roles.drop)
    data = split_training_data(frame, table, roles)
    categorical, keep = (list(map(table.find, names)) for names in (roles.categorical, roles.keep))
    monotone = {table.find(name): sense for name, sense in monotone.items()}
    declared = [*categorical, *monotone, *keep]
    features = usable_features(without_padding(data.features), declared, keep)
    features = features.apply(_with_numeric_levels)
    features, schema, _ = features_with_common_levels(features, data.weights, ())
    categorical = [name for name in categorical if name in features]
    keep = [name for name in keep if name in features]
    design = Design(kind, data.adverse, categorical, keep, monotone)
    settings = replace(settings, adverse=data.adverse)
    # These checks come before the fit, so that a mistake in the options is reported at once.
    settings.reason_policy(Link(LinkKind.LOGIT if data.labels.binary else LinkKind.IDENTITY))
    if catalog := settings.catalog:
        catalog.check_fits(schema, set(range(features.shape[1])))
        if not allow_monotone_special:
            refuse_ordered_specials(features, monotone, catalog)
    settings = _with_applicants_read(settings, schema)
    fitted = fit_model(features, data.labels, data.weights, design, bagging)
    with progress_bar("Preparing the bundle", None):
        return prepare(fitted, features, None, settings)


def pack_file(
    path: Path,
    replica_paths: Sequence[Path],
    impute: Mapping[str, str],
    table: Table,
    roles: Roles,
    bagging: Bagging,
    settings: Preparation,
) -> PreparedModel:
    """Prepare the user's own model for a bundle, from the file that it was trained on."""
    model, replicas = read_model(path), list(map(read_model, replica_paths))
    set_aside = set(map(table.find, [roles.target, *roles.numeric, *roles.drop]))
    names = match_columns(model.feature_names, [c for c in table.columns if c not in set_aside])
    if is_unnamed(model.feature_names):
        notices.note(
            f"the model's features have no names, and are taken to be {name_some(names, 100)}"
        )
    declared = list(map(table.find, roles.categorical))
    known = [name for name, is_one in zip(names, model.known_categorical, strict=True) if is_one]
    # The file is read twice. The first reading shows which column each of the model's lists of
    # levels belongs to. The second reads each column with the type and levels of its feature.
    first_look = table.read(only=names, categorical=[*declared, *known], for_model=True)
    fills = {table.find(name): text for name, text in impute.items()}
    typed = {name: _fill_for(first_look.get(name), text) for name, text in fills.items()}
    keep = [*declared, *map(table.find, roles.keep)]
    fitted = tie_to_data(model, first_look, declared, typed, keep)
    frame = table.read(only=[roles.target], numeric=roles.numeric, features=fitted.schema.features)
    data = split_training_data(frame, table, roles)

    scorer, rows = fitted.scorer, checked_rows(fitted, data.features)
    if data.scores is not None:
        require_scores(scorer, rows, data.scores)
    adverse = adverse_end(scorer.raw_scores(rows), scorer.link, data.labels, data.adverse)
    notices.note(f"on this data, a {adverse} raw score is the adverse one")
    settings = replace(settings, adverse=adverse)
    # This refuses a mistake in the options now, before the slow refitting of the replicas.
    settings.reason_policy(scorer.link)
    settings = _with_applicants_read(settings, fitted.schema)
    given = tie_replicas(fitted, replicas, first_look)
    fitted = with_replicas(fitted, data.features, data.labels.values, data.weights, bagging, given)
    with progress_bar("Preparing the bundle", None):
        return prepare(fitted, data.features, None, settings, data.scores)


def starter_for_file(table: Table, drop: Sequence[str], keep: Sequence[str]) -> Catalog:
    """Make a starter catalog for a data file.

    No model yet says which way a number counts, so each gets codes for too high and for too low.
    """
    frame = table.read(drop=drop)
    for text in table.notes:
        notices.note(text)
    kept = list(map(table.find, keep))
    features = usable_features(without_padding(frame), kept, kept)
    numeric = list(features.select_dtypes("number").columns)
    for name in numeric:
        warn_of_stray_codes(name, features[name].to_numpy(float))
    return Catalog.from_names(list(features.columns)).with_direction_codes(numeric)


def _fill_for(column: "pd.Series[Any] | None", text: str) -> object:
    """Read the value of an --impute option as a number if its column is numeric, else as text."""
    number = parse_number(text.strip())
    is_numeric = column is not None and column.dtype.kind == "f"
    return number if is_numeric and number is not None else text


def _with_numeric_levels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Turn levels that all spell numbers into numbers.

    A scorer's pandas reads such a column as numbers, and a booster does not match 2 with "2".
    """
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    levels = column.cat.categories
    numbers = pd.to_numeric(levels.to_series(), errors="coerce").tolist()
    alike = list(map(level_text, numbers)) == list(levels)
    return column.cat.rename_categories(numbers) if alike else column


def _with_applicants_read(settings: Preparation, schema: Schema) -> Preparation:
    """Read any file of applicants now, so that a fault in it is reported before the slow fit."""
    return replace(settings, applicants=settings.applicants and settings.applicants.read(schema))
