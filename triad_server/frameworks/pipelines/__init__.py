"""Preprocessing around a model that another framework reads: a Pipeline, or a `prepare` function.

Where every step is of a well-known kind, `steps` says what each does to a column, `tracing` follows
the raw fields through them, and `probing` runs them once between each two jumps. Any other
preprocessing is learnt by calling it, in `learning`.
"""

from collections.abc import Callable
from typing import Any

from triad_server.frameworks.protocol import ModelFile, Trained, is_from
from triad_server.model.derivation import Derive

OBJECTS = "a scikit-learn or imbalanced-learn Pipeline around any of these"
FILES = ""
FITS = ()


def read_object(model: object) -> Trained | None:
    if not (is_from(model, "sklearn") and hasattr(model, "named_steps")):
        return None
    from triad_server.frameworks.pipelines.reading import from_object

    return from_object(model)


def with_preparation(
    model: Trained, prepare: Callable[[Any], Any] | None, derive: Derive
) -> tuple[Trained, Derive]:
    """Put a model behind the user's function, and return what is still to be derived for it.

    Where the user's own steps compute the derived features, `derive` only has to reproduce them.
    """
    if prepare is not None:
        from triad_server.frameworks.pipelines.probed import TrainedBehindFunction

        return TrainedBehindFunction(model, prepare, derive), {}
    is_given = not set(derive).isdisjoint(model.feature_names)
    if derive and not is_given and (deriving := model.deriving(derive)):
        return deriving, {}
    return model, derive


def read_file(file: ModelFile) -> Trained | None:
    return None
