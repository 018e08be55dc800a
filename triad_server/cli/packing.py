"""The work of `triad pack`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from triad_server.adapters.ebm_source import EbmModel
from triad_server.adapters.lightgbm_source import LightGbmModel
from triad_server.adapters.models import Model, feature_names, read_model, tie_to_data
from triad_server.cli.build import BundleFlags, DataFlags
from triad_server.cli.console import note
from triad_server.cli.flags import ReadFlags
from triad_server.cli.training_data import TrainingData, split_training_data
from triad_server.data.frames import plain_rows
from triad_server.data.names import is_unnamed, match_columns
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError, InputError, name_some
from triad_server.model.arrays import Floats
from triad_server.model.link import LinkKind
from triad_server.model.schema import UNSEEN_LEVEL, Schema
from triad_server.preparation import prepare
from triad_server.progress import progress_bar
from triad_server.reasons.policy import Adverse
from triad_server.scoring.lightgbm_text import LightGbmText
from triad_server.training.bagging import with_replicas
from triad_server.training.targets import direction, unrelated

# So few missing values may have fallen outside the part of the file that trained the model.
_STRAY_MISSING = 0.01


def pack_file(
    model_path: Path,
    replica_paths: list[Path],
    data_path: Path,
    columns: DataFlags,
    flags: BundleFlags,
    reading: ReadFlags,
) -> PreparedModel:
    model = read_model(model_path)
    replicas = list(map(read_model, replica_paths))
    table = reading.open(data_path, [columns.target])
    roles = [table.find(name) for name in (columns.target, columns.weight) if name]
    set_aside = {*roles, *map(table.find, columns.drop or ())}
    names = match_columns(feature_names(model), [c for c in table.columns if c not in set_aside])
    if is_unnamed(feature_names(model)):
        note(f"the model's features have no names, and are taken to be {name_some(names, 100)}")
    declared = [table.find(name) for name in columns.categorical or ()]
    # Read twice: the data says which levels are whose, and then the levels say how to read it.
    first_look = table.read(only=names, categorical=[*declared, *_categorical(model, names)])
    fitted = tie_to_data(model, first_look, declared)
    frame = table.read(only=roles, features=fitted.schema.features)
    data = split_training_data(frame, table, columns)
    rows = plain_rows(data.features, fitted.schema)
    _check_levels(fitted.schema, rows)
    if isinstance(model, LightGbmModel):
        _check_missing(model.text, fitted.schema, rows)
    adverse = _adverse_end(model, fitted.raw_scores(data.features), data)
    settings = flags.preparation(adverse)
    if replicas:
        fitted = replace(fitted, replica_models=replicas, sample_weight=data.weights)
    else:
        labels = data.labels.values
        fitted = with_replicas(
            fitted, data.features, labels, flags.bags, flags.seed, data.weights, True
        )
    with progress_bar("Preparing the bundle", None):
        return prepare(fitted, data.features, None, settings)


def _categorical(model: Model, names: list[str]) -> list[str]:
    if isinstance(model, EbmModel):
        kinds = [feature.categorical for feature in model.json.schema.features]
    else:
        kinds = [info[0] not in "[n" for info in model.text.feature_infos]
    return [name for name, categorical in zip(names, kinds, strict=True) if categorical]


def _check_levels(schema: Schema, rows: Floats) -> None:
    unseen, present = (rows == UNSEEN_LEVEL).sum(axis=0), (~np.isnan(rows)).sum(axis=0)
    for at in np.flatnonzero(unseen):
        problem = (
            f"'{schema.names[at]}' has a level that the model lacks in {unseen[at]} of the rows"
        )
        if 2 * unseen[at] > present[at]:
            raise DataError(f"the data does not belong to the model: {problem}")
        note(problem)


def _check_missing(model: LightGbmText, schema: Schema, rows: Floats) -> None:
    """Notice data from before, or after, a step that filled in missing values."""
    shares, forest = np.isnan(rows).mean(axis=0), model.forest
    for at in np.unique(forest.feature):
        never_saw_one = not forest.knows_missing[forest.feature == at].any()
        surprising = never_saw_one and model.parameters.get("use_missing") == "1"
        if shares[at] == 1 or (surprising and shares[at] > _STRAY_MISSING):
            raise DataError(
                f"the data does not belong to the model: '{schema.names[at]}' is missing in "
                f"{shares[at]:.0%} of the rows, unlike in training. Give the data as the model "
                "saw it, after any imputation"
            )


def _adverse_end(model: Model, scores: Floats, data: TrainingData) -> Adverse:
    link = model.json.link if isinstance(model, EbmModel) else model.text.link
    sense = direction(scores, data.labels.values)
    if not sense:
        raise unrelated()
    if sense < 0 and not data.labels.binary and link.kind is not LinkKind.UNKNOWN:
        raise InputError(
            "the model's scores fall as the target rises, so it was trained on another"
        )
    adverse: Adverse = "high" if (sense > 0) == (data.adverse == "high") else "low"
    note(f"on this data, a {adverse} raw score is the adverse one")
    return adverse
