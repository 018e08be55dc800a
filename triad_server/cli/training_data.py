"""A training file as features, outcomes and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from triad_server.cli.build import DataFlags
from triad_server.cli.console import note
from triad_server.data import Table
from triad_server.data.frames import checked_weights
from triad_server.data.source import counted
from triad_server.errors import DataError, name_some
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import UNSEEN_LEVEL, Feature
from triad_server.reasons.policy import Adverse
from triad_server.training.targets import Labels

# More than this, and the column is no list of class labels: its values stay out of messages.
_MOST_LABELS_SHOWN = 5


@dataclass(frozen=True, eq=False)
class TrainingData:
    """`adverse` is the bad end of `labels`. A binary target's bad value is labelled 1."""

    features: pd.DataFrame
    labels: Labels
    adverse: Adverse
    weights: Floats | None


def split_training_data(frame: pd.DataFrame, table: Table, flags: DataFlags) -> TrainingData:
    for text in table.notes:
        note(text)
    target = table.find(flags.target)
    if target not in frame:
        raise DataError(f"the target '{target}' is also dropped")
    frame = labelled_rows(frame, target)
    if flags.weight and table.find(flags.weight) == target:
        raise DataError(f"'{target}' cannot be both the target and the weight")
    weights = read_weights(frame, table, flags.weight)
    roles = [target, *([table.find(flags.weight)] if flags.weight else [])]
    labels, adverse = _labels(frame[target], flags.adverse)
    return TrainingData(frame.drop(columns=roles), labels, adverse, weights)


def labelled_rows(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    if unlabelled := int(frame[target].isna().sum()):
        note(f"left out {counted(unlabelled, 'row')} whose '{target}' is missing")
    return frame[frame[target].notna()] if unlabelled else frame


def read_weights(frame: pd.DataFrame, table: Table, name: str | None) -> Floats | None:
    if name is None:
        return None
    column = frame.get(table.find(name))
    if column is None or column.dtype.kind != "f":
        raise DataError(f"the weight column '{name}' must be numeric, and not dropped")
    return checked_weights(column, len(frame))


def _labels(target: "pd.Series[Any]", adverse: str) -> tuple[Labels, Adverse]:
    which, distinct = pd.factorize(target)
    levels = list(map(level_text, distinct.tolist()))
    folded = [level.casefold() for level in levels]
    wanted = adverse.strip().casefold()
    if len(levels) < 2:
        raise DataError(f"the target '{target.name}' needs at least two different values")
    if target.dtype.kind == "f" and wanted in ("high", "low"):
        labels = Labels(target.to_numpy(dtype=np.float64), binary=set(levels) == {"0", "1"})
        return labels, "high" if wanted == "high" else "low"
    shown = f" ({name_some(sorted(levels))})" if len(levels) <= _MOST_LABELS_SHOWN else ""
    if len(levels) > 2 or folded[0] == folded[1]:
        raise DataError(
            f"the target '{target.name}' has {len(levels)} values{shown}. A classifier needs two "
            "different ones, as TRIAD does not explain multiclass models; for a regression, give "
            "a numeric target and --adverse high or low"
        )
    bad = FeatureEncoder(Feature.of_levels("--adverse", folded)).encode(wanted)
    if bad == UNSEEN_LEVEL or np.isnan(bad):
        raise DataError(f"--adverse must be a value of the target '{target.name}'{shown}")
    return Labels((which == bad).astype(np.float64), binary=True), "high"
