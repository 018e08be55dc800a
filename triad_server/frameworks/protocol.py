"""What TRIAD asks of a model library.

A `Framework` recognises an object or a file, and reads it as a `Trained` model. Tied to its
training data, that becomes a `Source`: the neutral model, with the library behind it to check and
refit it. Everything else, from variance to letters, is the same for every library.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.training import FitOptions, Labels, Training
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.policy import Adverse

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ModelFile:
    path: Path
    content: bytes

    @cached_property
    def text(self) -> str:
        """Empty if the file is not Unicode text."""
        try:
            return self.content.decode(json.detect_encoding(self.content))
        except UnicodeDecodeError:
            return ""


class Source(ABC):
    """A model under its data's own column names.

    Each `frame` below has exactly the model's features, in order. A numeric one is float64. A
    categorical one holds objects: its `typed_levels`, an unseen level, or None where missing.
    """

    # The framework's name, and the installed packages whose versions go into the provenance.
    framework: str
    packages: Sequence[str] = ()
    model: ScoringModel
    # What gives `library_scores`, for people: the name of the library's function.
    scored_by: str
    # The file that `triad export` gives the scorer. None where the library has only pickles.
    native: NativeFile | None = None
    # Whether it is a classifier, and its two labels if it knows them. Scores rise with the second.
    binary: bool
    classes: Sequence[object] | None = None
    # True where scores fall as the target, or that second label, rises: as most points do.
    falls_with_target: bool = False
    # The features under a monotone constraint.
    monotone: Sequence[str] = ()
    # Whether the library takes an entry that a sparse matrix leaves out for missing, and not zero.
    absent_is_missing = False

    @property
    @abstractmethod
    def library_object(self) -> Any:
        """The model as its library holds it, or None if only its file can be read."""

    @abstractmethod
    def library_scores(self, frame: "pd.DataFrame") -> Floats:
        """Raw scores from the library's own public API, which `model` must reproduce."""

    def library_predictions(self, frame: "pd.DataFrame") -> Floats | None:
        """Predict with the library's own public API, which proves `model.link`.

        The result is a classifier's probability of its second class, or a regressor's prediction.
        It is None where no library stands behind the model, or the library gives only raw scores.
        """
        return None

    @abstractmethod
    def refit(self, training: Training) -> Sequence["Source"]:
        """A replica for each bootstrap resample, with this model's own parameters."""

    def library_contributions(self, frame: "pd.DataFrame") -> Floats | None:
        """The library's own TreeSHAP values as row by feature, if any. NaN goes unchecked."""
        return None

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        """Each level as the library expects to be given it: 2 or True, say, and not "2"."""
        return feature.levels

    def own_statistics(self) -> Sequence[OwnStatistics]:
        """An entry for each table, if the model brings its own counts and variances."""
        return ()

    def why_replicas(self) -> str | None:
        """What to tell a user who brought no replicas, or None if the model needs none."""
        return (
            "a variance needs at least two replicas: refit them with fit_bagged(model, X, y), or "
            "pass them, by replicas=[...] or --replica"
        )

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        """What to tell a user who named this end of the score, if it is plainly the good one."""
        return None

    def never_saw_missing(self) -> Collection[int]:
        """The features for which the model itself shows that training had no missing value."""
        return ()

    def may_be_empty(self) -> Collection[int]:
        """The features that the model scores even if training had no value of them at all."""
        return ()

    def scores_as_typed(self, data: Any) -> Floats | None:
        """The library's raw scores for the user's own frame or array, in the user's own types.

        It has exactly the model's features, in order. None if the library does not take it.
        """
        return None

    def with_parameters(self, params: Mapping[str, Any]) -> "Source":
        """The same model, told of training parameters that its file lacks."""
        return self

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        """Whether training began from scores that the model does not hold, if the model shows it.

        None leaves it to be judged from the replicas. A library without offsets may say False.
        """
        return None


class Trained(ABC):
    """A model as its library saved it, which may not know its columns' names or levels."""

    framework: str

    @property
    @abstractmethod
    def feature_names(self) -> list[str]:
        """As the model spells them, or `unnamed_features` if it was trained on an array."""

    @property
    @abstractmethod
    def known_categorical(self) -> list[bool]:
        """For each feature, whether a file's column must be read as levels and not as numbers."""

    @abstractmethod
    def tie(self, frame: "pd.DataFrame", categorical: Collection[str]) -> Source:
        """`frame` is the user's training data, with any other columns and in any types.

        `categorical` names the columns that the user says were categories.
        """

    def tie_as_replica(self, served: Source, frame: "pd.DataFrame") -> Source:
        """Tie a replica that was trained elsewhere. A ModelError says how it differs."""
        return self.tie(frame, [f.name for f in served.model.schema.features if f.categorical])


class Framework(Protocol):
    """A framework's package. Importing it, and asking it of another's model, loads no library."""

    # What it takes, for the message that refuses all else. Either may be empty.
    OBJECTS: str
    FILES: str
    # The kinds of `triad fit` that its module `training` fits, as a Trainer.
    FITS: tuple[str, ...]

    def read_object(self, model: object) -> Trained | None:
        """None if the object is not this framework's."""

    def read_file(self, file: ModelFile) -> Trained | None:
        """None if the content is not this framework's."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A new model. `holdout_scores` has a score from a fit that left the row out, or NaN."""

    source: Source
    replicas: Sequence[Source]
    holdout_scores: Floats | None


class Trainer(Protocol):
    def fit(
        self,
        schema: Schema,
        typed_levels: Sequence[Sequence[Any]],
        training: Training,
        options: FitOptions,
    ) -> Fit:
        """`typed_levels` has a list for each categorical feature."""

    def with_blanks_as(self, source: Source, values: Mapping[int, float]) -> Source:
        """A fitted model, edited to score a blank in each of these features as the given value."""


def is_from(model: object, package: str) -> bool:
    """Whether an object's class, or one that it inherits from, is of a top-level package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(model).__mro__)


def unnamed_features(count: int) -> list[str]:
    return [f"Column_{at}" for at in range(count)]
