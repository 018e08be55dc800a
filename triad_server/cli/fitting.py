"""The work of `triad fit`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from triad_server.cli.build import BundleFlags, DataFlags
from triad_server.cli.console import note
from triad_server.cli.flags import ReadFlags
from triad_server.cli.training_data import split_training_data
from triad_server.data import Table, screen_columns
from triad_server.data.frames import infer_schema
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError
from triad_server.model.encoding import level_text
from triad_server.preparation import prepare
from triad_server.progress import progress_bar
from triad_server.reasons.catalog import Catalog
from triad_server.training.fit import FitOptions, Kind, fit_model
from triad_server.training.monotone import declared_codes

_SENSES = {"up": 1, "+1": 1, "1": 1, "down": -1, "-1": -1}


def fit_file(
    path: Path,
    columns: DataFlags,
    flags: BundleFlags,
    reading: ReadFlags,
    kind: Kind,
    monotone: list[str],
    allow_monotone_special: bool,
) -> PreparedModel:
    table = reading.open(path, [columns.target])
    frame = table.read(categorical=columns.categorical or (), drop=columns.drop or ())
    data = split_training_data(frame, table, columns)
    settings = flags.preparation(data.adverse)
    directions = dict(_constraint(text, table) for text in monotone)
    declared = [*map(table.find, columns.categorical or ()), *directions]
    features = usable_features(data.features, declared).apply(_with_numeric_levels)
    if settings.catalog:
        catalog = _without_unused(settings.catalog, table, features)
        # Before the fit, so that a slip in the catalog costs no wait.
        catalog.check_fits(infer_schema(features, ())[0], set(range(features.shape[1])))
        if not allow_monotone_special:
            _refuse_ordered_specials(features, directions, catalog)
        settings = replace(settings, catalog=catalog)
    options = FitOptions(flags.bags, flags.seed, monotone=directions)
    fitted = fit_model(kind, features, data.labels, data.weights, options)
    with progress_bar("Preparing the bundle", None):
        return prepare(fitted, features, None, settings)


def usable_features(frame: pd.DataFrame, declared: list[str]) -> pd.DataFrame:
    unusable = screen_columns(frame, keep=declared)
    for name, why in unusable.items():
        note(f"left out column '{name}': {why}")
    return frame.drop(columns=list(unusable))


def _with_numeric_levels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """The exported model must know the level 2 as a scorer's own pandas reads it: not as "2"."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column
    levels = column.cat.categories
    numbers = pd.to_numeric(levels.to_series(), errors="coerce").tolist()
    alike = list(map(level_text, numbers)) == list(levels)
    return column.cat.rename_categories(numbers) if alike else column


def _constraint(text: str, table: Table) -> tuple[str, int]:
    name, _, sense = text.rpartition("=")
    if not name or sense.lower() not in _SENSES:
        raise InputError(f"--monotone takes COL=up or COL=down, not '{text}'")
    return table.find(name), _SENSES[sense.lower()]


def _without_unused(catalog: Catalog, table: Table, features: pd.DataFrame) -> Catalog:
    """An entry for a column that was left out is no mistake."""
    left_out = set(table.columns).difference(features.columns)
    kept = {name: entry for name, entry in catalog.features.items() if name not in left_out}
    return replace(catalog, features=kept)


def _refuse_ordered_specials(
    features: pd.DataFrame, directions: dict[str, int], catalog: Catalog
) -> None:
    for name in directions:
        if name in features and declared_codes(name, features[name].to_numpy(), catalog):
            raise InputError(
                f"'{name}' has special values, which its monotone constraint would order as if "
                "they were amounts. Drop the constraint, blank those cells, or accept that order "
                "with --allow-monotone-special"
            )
