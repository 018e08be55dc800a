"""What TRIAD asks of a model library.

A `Framework` recognises an object or a file, and reads it as a `Trained` model. Tying that model to
its training data, which gives the columns their names and levels, makes a `Source`. A source holds
the neutral model, and the library's own model with which to check and refit it. Everything else,
from variance to letters, is the same for every library.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.training import FitOptions, Labels, Training
from triad_server.lazy import lazy
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats
from triad_server.model.derivation import Derive
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.policy import Adverse

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ModelFile:
    path: Path
    content: bytes

    @lazy
    def text(self) -> str:
        """Decode the content, giving an empty string if the file is not Unicode text."""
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
    # The model as its library's own object, or None if there is only a file.
    library_object: Any
    # The name, for messages, of the library's function behind `library_scores`.
    scored_by: str
    # The file that `triad export` gives the scorer. None where the library has only pickles.
    native: NativeFile | None = None
    # Whether the model is a classifier, and its labels if known. The second label is the target 1.
    binary: bool
    classes: Sequence[object] | None = None
    # True if the score falls as the target rises, as a scorecard's points usually do.
    falls_with_target: bool = False
    # The features under a monotone constraint.
    monotone: Sequence[str] = ()
    # Whether the library takes an entry that a sparse matrix leaves out for missing, and not zero.
    absent_is_missing = False

    @abstractmethod
    def library_scores(self, frame: "pd.DataFrame") -> Floats:
        """Compute raw scores with the library's own public API. `model` must reproduce them."""

    @abstractmethod
    def library_predictions(self, frame: "pd.DataFrame") -> Floats | None:
        """Predict with the library's own public API, which proves `model.link`.

        The result is a classifier's probability of its second class, or a regressor's prediction.
        It is None where no library stands behind the model, or the library gives only raw scores.
        """

    @abstractmethod
    def refit(self, training: Training) -> Sequence["Source"]:
        """Fit a replica on each bootstrap resample, with this model's own parameters."""

    def library_contributions(self, frame: "pd.DataFrame") -> Floats | None:
        """Compute the library's own TreeSHAP values as row by feature, if it has any.

        The build does not check an entry that is NaN.
        """
        return None

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        """List a feature's levels in the types that the library expects, such as 2 and not "2"."""
        return feature.levels

    def own_statistics(self) -> Sequence[OwnStatistics]:
        """List the counts and variances of each table, if the model brings its own."""
        return ()

    def why_replicas(self) -> str | None:
        """Explain to a user why the model needs replicas, or return None if it needs none."""
        return (
            "a variance needs at least two replicas: refit them with fit_bagged(model, X, y), or "
            "pass them, by replicas=[...] or --replica"
        )

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        """Explain why this end of the score is plainly the good one, or return None."""
        return None

    def never_saw_missing(self) -> Collection[int]:
        """Find the features for which the model itself shows that training had no blank."""
        return ()

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        """Find a feature whose blanks were provably filled before training, and name the fill."""
        return None

    def codes_for_missing(self) -> Mapping[str, float]:
        """Find each field's code, such as -999, that only some of the model's columns make blank.

        Another column, such as a flag, reads the code as a number. So the code and a real blank may
        get different scores, and the code cannot be encoded as a blank.
        """
        return {}

    def may_be_empty(self) -> Collection[int]:
        """Find the features that the model can score even if training had only blanks in them."""
        return ()

    def scores_as_typed(self, data: Any) -> Floats | None:
        """Have the library score the user's own frame or array, in the user's own types.

        `data` has exactly the model's features, in order. The result is None if the library does
        not take data of this kind.
        """
        return None

    def with_parameters(self, params: Mapping[str, Any]) -> "Source":
        """Return the same model, with training parameters that its file lacks."""
        return self

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        """Tell whether training began from an offset: a score for each row that is not saved.

        The answer is None if the model does not show it, and the build then compares the model with
        its replicas. It is always False for a library that takes no offset.
        """
        return None


class Trained(ABC):
    """A model as its library saved it, which may not know its columns' names or levels."""

    framework: str
    # The names as the model spells them, or `unnamed_features` if it has none.
    feature_names: list[str]
    # For each feature, whether a file's column must be read as levels, and not as numbers.
    known_categorical: list[bool]

    @abstractmethod
    def tie(self, frame: "pd.DataFrame", categorical: Collection[str]) -> Source:
        """Match the model's features to the columns of the user's training data.

        `frame` may have other columns too, and any column types. `categorical` names the columns
        that the user says were categories in training.
        """

    def deriving(self, derive: Derive) -> "Trained | None":
        """Declare the derived features that the model's own steps compute. None if it has none."""
        return None

    def tie_as_replica(self, served: Source, frame: "pd.DataFrame") -> Source:
        """Tie a replica that was trained elsewhere, or raise a ModelError that says why not."""
        return self.tie(frame, [f.name for f in served.model.schema.features if f.categorical])


class Framework(Protocol):
    """One library's package under `frameworks`.

    Neither importing the package nor showing it another library's model may import the library.
    """

    # The objects and files that the package reads, for the message that refuses any other model.
    OBJECTS: str
    FILES: str
    # The kinds of model that `triad fit` can fit with the package's `training` module, a Trainer.
    FITS: tuple[str, ...]

    def read_object(self, model: object) -> Trained | None:
        """Read a fitted object, or return None if it is not this library's."""

    def read_file(self, file: ModelFile) -> Trained | None:
        """Read a model's file, or return None if its content is not this library's."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A newly fitted model and its replicas.

    `holdout_scores` gives each row its mean prediction from the bags that left the row out, or NaN.
    """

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
        """Fit a model and its replicas. `typed_levels` has a list for each categorical feature."""

    def with_blanks_as(self, source: Source, values: Mapping[int, float]) -> Source:
        """Edit a fitted model to score a blank in each of these features as the given value."""


def is_from(model: object, package: str) -> bool:
    """Tell whether an object's class, or one that it inherits from, belongs to a package."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(model).__mro__)


def unnamed_features(count: int) -> list[str]:
    return [f"Column_{at}" for at in range(count)]
