"""Tying a final model to its steps' output, and comparing the result with the user's own."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from triad_server.data.frames import STORED_ZEROS, WAS_SPARSE
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.pipelines.preprocessing import as_table
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.model.ensemble import Ensemble
from triad_server.model.scoring_model import ScoringModel

_DENSE_ROWS = 2000


def tie_final(
    trained: Trained,
    output: Any,
    names: Sequence[str],
    frame: pd.DataFrame,
    field_of_column: Mapping[str, str] | None = None,
) -> Source:
    """Tie the final model to the steps' output for `frame`. Its refusals name the user's fields."""
    table, fields = as_table(output, names), field_of_column or {}
    if sparse.issparse(output) and frame.attrs.get(STORED_ZEROS):
        table.attrs[STORED_ZEROS] = True
    if sparse.issparse(output) and trained.framework == "ensemble":
        # Each member then decides for itself whether an entry that is left out is missing.
        table.attrs[WAS_SPARSE] = True
    try:
        return trained.tie(table, list(table.select_dtypes("category").columns))
    except DataError as error:
        quoted = re.compile(r"(?<=')[^']+(?=')")
        raise DataError(quoted.sub(lambda name: fields.get(name[0], name[0]), str(error))) from None


def require_same_scores(
    model: ScoringModel,
    ours: Floats,
    theirs: Floats,
    narrow_floats: Collection[str],
    small_integers: Collection[object] = (),
) -> None:
    """Compare TRIAD's scores with those of the steps run on the user's own column types.

    The build's general check runs the steps on float64 columns, and cannot see a difference here.
    """
    if (agreed := guard.agrees(theirs, ours, guard.TOLERANCE, model.rounding)).all():
        return
    if narrow := [name for name in model.schema.names if name in narrow_floats]:
        cause = (
            f"the steps round the float32 columns {name_some(narrow)}, and TRIAD computes in "
            "float64. Convert them to float64 and refit the pipeline, and convert them in "
            "production too. Converting without refitting would change the model's scores"
        )
    elif small := [name for name in model.schema.names if name in small_integers]:
        cause = (
            f"the steps round or overflow in the small integer types of {name_some(small)}. "
            "Convert those columns to int64 and refit, and convert them in production too"
        )
    else:
        cause = (
            "it may tell apart two ways to say missing, such as None and NaN, or NaN and an "
            "imputer's missing_values; give it one way for each column"
        )
    raise ModelError(
        f"TRIAD's score differs from the model's on {np.count_nonzero(~agreed):,} of "
        f"{len(ours):,} training rows: {cause}"
    )


def require_same_when_dense(estimator: Any, output: Any, final: Source) -> None:
    """Refuse a model that scores the steps' sparse output otherwise than its dense form.

    Every other check gives the model a dense table, so no other check would see the difference.
    """
    sample = output.tocsr()[:_DENSE_ROWS]
    dense = as_table(sample, unnamed_features(sample.shape[1]), final.absent_is_missing).to_numpy()
    # An ensemble's members were told that the table stands for a matrix without its zeros.
    full = sparse.csr_matrix(dense) if isinstance(final.model.predictor, Ensemble) else dense
    predict = getattr(estimator, "predict_proba", estimator.predict)
    with warnings.catch_warnings(action="ignore"):
        same = np.allclose(predict(sample), predict(full), rtol=1e-5, atol=guard.TOLERANCE)
    if not same:
        raise ModelError(
            "the pipeline's model scores a sparse matrix otherwise than the same table in full; "
            "pass one flat Pipeline, with the model itself as its last step"
        )
