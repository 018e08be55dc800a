"""The work of `triad fit`, `triad pack` and `triad catalog`, which start from a data file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from triad_server import notices
from triad_server.build.data_checks import require_scores
from triad_server.build.derived_columns import DerivedColumns
from triad_server.build.dummies import behind_dummies, possible_dummies
from triad_server.build.dummy_factors import factors_of
from triad_server.build.fitted import (
    checked_rows,
    tie_replicas,
    tie_to_data,
    without_disproved_doubts,
)
from triad_server.build.fitting import Design, Kind, fit_model, frame_to_fit, on_fields
from triad_server.build.imputation import filled_frame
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
from triad_server.data.source import loose_name
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import name_some
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.training import Bagging
from triad_server.model.derivation import fields_named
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
    # A dropped column that an expression reads is sent by callers, but is not scored.
    inputs = set(fields_named(roles.derive)).intersection(table.columns)
    unscored = [name for name in inputs if loose_name(name) in map(loose_name, roles.drop)]
    drop = [name for name in roles.drop if loose_name(name) not in map(loose_name, unscored)]
    frame = table.read(categorical=roles.categorical, numeric=roles.numeric, drop=drop)
    data = split_training_data(frame, table, roles)

    def find(name: str) -> str:
        return name if name in roles.derive else table.find(name)

    categorical, keep = (list(map(find, names)) for names in (roles.categorical, roles.keep))
    monotone = {find(name): sense for name, sense in monotone.items()}
    derived = DerivedColumns.of(data.features, roles.derive, categorical)
    features = frame_to_fit(data.features, derived, unscored, keep)
    design = Design(kind, data.adverse, categorical, keep, monotone).for_columns(features, derived)
    features = usable_features(without_padding(features), design.declared, design.keep)
    features = features.apply(_with_numeric_levels)
    features, schema, _ = features_with_common_levels(features, data.weights, ())
    design = replace(
        design,
        categorical=[name for name in design.categorical if name in features],
        keep=[name for name in design.keep if name in features],
    )
    settings = replace(settings, adverse=data.adverse)
    # These checks come before the fit, so that a mistake in the options is reported at once.
    settings.reason_policy(Link(LinkKind.LOGIT if data.labels.binary else LinkKind.IDENTITY))
    fields = {each.name: each for each in (*derived.inputs, *schema.features)}
    if catalog := settings.catalog:
        # A lever may be a field that is not scored itself, and only feeds a derived feature.
        whole = Schema(tuple(fields.values()))
        catalog.check_fits(whole, {whole.positions[name] for name in schema.names})
        if not allow_monotone_special:
            refuse_ordered_specials(features, monotone, catalog)
    sent = tuple(feature for name, feature in fields.items() if name not in roles.derive)
    settings = _with_applicants_read(settings, Schema(sent))
    fitted = fit_model(features, data.labels, data.weights, design, bagging)
    frame = features.join(data.features[[name for name in fields if name not in features]])
    with progress_bar("Preparing the bundle", None):
        return prepare(on_fields(fitted, derived, keep), frame, None, settings)


def pack_file(
    path: Path,
    replica_paths: Sequence[Path],
    impute: Mapping[str, str | None],
    table: Table,
    roles: Roles,
    bagging: Bagging,
    settings: Preparation,
) -> PreparedModel:
    """Prepare the user's own model for a bundle, from the file that it was trained on."""
    model, replicas = read_model(path), list(map(read_model, replica_paths))
    set_aside = set(map(table.find, [roles.target, *roles.numeric, *roles.drop]))
    offered = [name for name in table.columns if name not in set_aside]
    fills = {n if n in roles.derive else table.find(n): text for n, text in impute.items()}
    available = list(dict.fromkeys([*offered, *roles.derive]))
    if owners := [n for n in possible_dummies(model.feature_names, available)[1] if n in offered]:
        levels = table.read(only=owners, categorical=owners, for_model=True)
        levels = filled_frame(levels, {name: fills[name] for name in owners if name in fills})
        model = behind_dummies(model, levels.reindex(columns=available))
    names = match_columns(model.feature_names, available)
    if is_unnamed(model.feature_names):
        notices.note(
            f"the model's features have no names, and are taken to be {name_some(names, 100)}"
        )
    declared = list(map(table.find, roles.categorical))
    known = [name for name, is_one in zip(names, model.known_categorical, strict=True) if is_one]
    # The file is read twice. The first reading shows which column each of the model's lists of
    # levels belongs to. The second reads each column with the type and levels of its feature.
    header = [name for name in table.columns if name != table.find(roles.target)]
    inputs = [name for name in fields_named(roles.derive) if name in header]
    held = [name for name in [*names, *roles.derive] if name in offered]
    as_levels = [*declared, *(name for name in known if name not in roles.derive)]
    first_look = table.read(only=[*held, *inputs], categorical=as_levels, for_model=True)
    typed = {name: _fill_for(first_look.get(name), text) for name, text in fills.items()}
    keep = [*declared, *map(table.find, roles.keep)]
    fitted = tie_to_data(model, first_look, declared, typed, keep, roles.derive, header)
    frame = table.read(only=[roles.target], numeric=roles.numeric, features=fitted.schema.fields)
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
    if data.scores is None:
        fitted = without_disproved_doubts(fitted, data.features, data.labels.values, bagging)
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
    factors = factors_of({name: features[name].to_numpy(float) for name in numeric})
    return Catalog.from_names(list(features.columns), (), factors).with_direction_codes(numeric)


def _fill_for(column: "pd.Series[Any] | None", text: str | None) -> object:
    """Read the value of an --impute option as a number if its column is numeric, else as text."""
    number = None if text is None else parse_number(text.strip())
    is_numeric = column is None or column.dtype.kind == "f"  # A derived feature has no column.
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
