"""A training file as features, outcomes and weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.build.targets import labels_for_adverse
from triad_server.data import Table
from triad_server.data.frames import checked_weights
from triad_server.data.source import counted
from triad_server.errors import DataError
from triad_server.frameworks.training import Labels
from triad_server.model.arrays import Floats
from triad_server.model.derivation import Derive
from triad_server.reasons.policy import Adverse


@dataclass(frozen=True)
class Roles:
    """What the user says of a file's columns. `adverse` is the bad outcome, or high or low."""

    target: str
    adverse: str
    weight: str | None = None
    score: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    derive: Derive = field(default_factory=dict)

    @property
    def numeric(self) -> list[str]:
        return [name for name in (self.weight, self.score) if name]


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A training file's columns, by role.

    `adverse` says whether high or low labels are bad. A binary target's bad value is labelled 1.
    """

    features: pd.DataFrame
    labels: Labels
    adverse: Adverse
    weights: Floats | None
    scores: Floats | None


def split_training_data(frame: pd.DataFrame, table: Table, roles: Roles) -> TrainingData:
    for text in table.notes:
        notices.note(text)
    target, *others = map(table.find, [roles.target, *roles.numeric])
    if dropped := [name for name in (target, *others) if name not in frame]:
        role = "target" if dropped[0] == target else "column"
        raise DataError(f"the {role} '{dropped[0]}' is also dropped")
    if target in others:
        raise DataError(f"'{target}' cannot be both the target and the weight or the score")
    frame = labelled_rows(frame, target)
    weights = read_weights(frame, table, roles.weight)
    scores = frame[table.find(roles.score)].to_numpy(np.float64) if roles.score else None
    labels, adverse = labels_for_adverse(frame[target], roles.adverse, table.where_is)
    return TrainingData(frame.drop(columns=[target, *others]), labels, adverse, weights, scores)


def labelled_rows(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    if unlabelled := int(frame[target].isna().sum()):
        notices.note(f"left out {counted(unlabelled, 'row')} whose '{target}' is missing")
    return frame[frame[target].notna()] if unlabelled else frame


def read_weights(frame: pd.DataFrame, table: Table, name: str | None) -> Floats | None:
    return checked_weights(frame[table.find(name)], len(frame)) if name else None
