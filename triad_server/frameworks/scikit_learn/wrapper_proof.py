"""Proof that TRIAD's reading of a wrapper gives the wrapper's own answers on the user's data."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from triad_server.data.frames import WAS_SPARSE, plain_rows
from triad_server.data.names import is_unnamed, match_columns
from triad_server.engine.check_rows import TOLERANCE
from triad_server.errors import DataError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.predictions import FLOAT32_TOLERANCE, require_same_predictions
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.scikit_learn.source import EstimatorSource


def require_its_predictions(
    wrapper: Any, source: Source, names: Sequence[str], frame: pd.DataFrame
) -> None:
    """Refuse a source that does not predict as its wrapper does. `names` are the inner models'."""
    model, rows = source.model, plain_rows(frame, source.model.schema)
    if not source.binary:
        method = "predict"
    else:
        method = "predict_proba" if model.link.gives_probability else "decision_function"
    inputs = None
    if isinstance(source, EstimatorSource):
        inputs = source.inputs_of(library_frame(source, rows))
    theirs = answers_of(wrapper, method, names, frame, inputs)
    theirs = theirs[:, 1] if method == "predict_proba" else np.ravel(theirs)
    # Around a model that works in float32, scikit-learn calibrates in float32 too.
    curves = [
        c for fold in getattr(wrapper, "calibrated_classifiers_", ()) for c in fold.calibrators
    ]
    in_float32 = any(
        getattr(v, "dtype", None) == np.float32 for c in curves for v in vars(c).values()
    )
    tolerance = FLOAT32_TOLERANCE if in_float32 or model.rounding else TOLERANCE
    library = f"the {type(wrapper).__name__}"
    require_same_predictions(model, model.link, rows, theirs, library, tolerance)


def answers_of(
    wrapper: Any, method: str, names: Sequence[str], frame: pd.DataFrame, inputs: Any = None
) -> Any:
    """Call a method of the wrapper on `inputs`, or else on the user's own columns."""
    inputs = _own_columns(wrapper, names, frame) if inputs is None else inputs
    try:
        with warnings.catch_warnings(action="ignore"):
            return getattr(wrapper, method)(inputs)
    except (ValueError, TypeError, LookupError) as error:  # Its text may quote a value.
        raise DataError(
            f"the {type(wrapper).__name__}'s {method} fails on this data, with a "
            f"{type(error).__name__}; give X as that takes it"
        ) from None


def _own_columns(wrapper: Any, needed: Sequence[str], frame: pd.DataFrame) -> Any:
    """Select the user's own columns for the wrapper, in float64 as TRIAD scores them."""
    # `needed` is empty if a pipeline's first step does not record its inputs. Pass every column.
    needed = needed or list(frame.columns)
    known = list(getattr(wrapper, "feature_names_in_", needed))
    # A wrapper may take its names from one member, which may have changed their spelling.
    if len(known) <= len(needed):
        known = known if set(known) == set(needed) else list(needed)
    names = [name for name in known if name in needed or name in frame.columns]
    inputs = frame[match_columns(names, list(frame.columns))].set_axis(names, axis=1)
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(np.float32), np.float64))
    if frame.attrs.get(WAS_SPARSE):  # XGBoost takes an entry that is left out as missing.
        return sparse.csr_matrix(inputs.to_numpy())
    return inputs.to_numpy() if is_unnamed(names) else inputs
