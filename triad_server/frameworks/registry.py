"""The frameworks by name. None imports its library until one of its models is brought."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import cast

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Framework, ModelFile, Trained, Trainer

# Each is a folder beside this file. The first that recognises a model reads it.
NAMES = (
    "lightgbm",
    "catboost",
    "ebm",
    "xgboost",
    "scikit_learn",
    "statsmodels",
    "pipelines",
    "ensembles",
    "scorecards",  # Last, since it opens any file as a table.
)

MAX_MODEL_BYTES = 256 * 2**20


def read_model(model: object) -> Trained:
    """Read a fitted object of any framework, or the model file at a path."""
    if isinstance(model, Trained):
        return model
    if isinstance(model, str | PathLike):
        return _read_file(Path(model))
    for framework in map(_framework, NAMES):
        if (trained := framework.read_object(model)) is not None:
            return trained
    kinds = "; ".join(_framework(name).OBJECTS for name in NAMES)
    raise ModelError(f"cannot explain a {type(model).__name__}. TRIAD takes, once fitted: {kinds}")


def trainer_of(kind: str) -> Trainer:
    """Find the trainer for a kind of model that `triad fit` offers."""
    (name,) = (name for name in NAMES if kind in _framework(name).FITS)
    return cast(Trainer, import_module(f"{__package__}.{name}.training"))


def _framework(name: str) -> Framework:
    return cast(Framework, import_module(f"{__package__}.{name}"))


def _read_file(path: Path) -> Trained:
    try:
        with path.open("rb") as opened:
            file = ModelFile(path, opened.read(MAX_MODEL_BYTES + 1))
        if len(file.content) > MAX_MODEL_BYTES:
            raise ModelError(f"it is over the limit of {MAX_MODEL_BYTES} bytes")
        for framework in map(_framework, NAMES):
            if (trained := framework.read_file(file)) is not None:
                return trained
        kinds = "; ".join(filter(None, (_framework(name).FILES for name in NAMES)))
        problem = (
            f"it is not a kind of file that TRIAD reads: {kinds}. A pickle is never loaded: load "
            "it yourself, and pass the object to fit_bagged in Python"
        )
    except OSError as error:
        problem = str(error.strerror)
    except ValueError as error:  # A ModelError, or a path that no file can have.
        problem = str(error)
    raise ModelError(f"cannot use the model {str(path)[:200]}: {problem}")
