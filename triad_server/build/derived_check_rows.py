"""The check rows' values for fields that feed derived features."""

from dataclasses import replace

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Bools, Floats
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Schema

# A ratio of two made-up values can be so large that no library scores it soundly.
_LARGEST_DERIVED = 1e12
_QUANTILES = np.linspace(0.1, 0.9, 17)
_MOST_DRAWS = 20

Columns = list[list[object]]


def with_derivable_values(
    schema: Schema, columns: Columns, training: Floats, random: np.random.Generator
) -> tuple[Columns, Columns]:
    """Mend made-up columns of the fields, and return them with the derived features' columns.

    Values that were chosen for each field alone seldom give a likely ratio. So a numeric input gets
    a usual value in every other row, and in any row for which the model would have no score.
    """
    if not schema.expressions:
        return columns, []
    # The made-up dates and amounts are still numbers here.
    pairs = zip((replace(f, text_form=None) for f in schema.fields), columns, strict=True)
    rows = np.column_stack([FeatureEncoder(f).encode_column(column)[0] for f, column in pairs])
    usual = {at: _usual_values(schema, at, training[:, at]) for at in sorted(schema.inputs)}
    cells, redrawn = np.array(columns, dtype=object).T, np.arange(len(rows)) % 2 == 1
    for _ in range(_MOST_DRAWS):
        for at, values in usual.items():
            if len(values):
                cells[redrawn, at] = rows[redrawn, at] = random.choice(values, redrawn.sum())
        rows = schema.with_derived(rows)
        if not (redrawn := _unscorable(schema, rows)).any():
            break
    if redrawn.all():
        raise ModelError("no check row could be made up for which the derived features have values")
    derived = rows[~redrawn, len(schema.fields) :]
    return cells[~redrawn].T.tolist(), np.where(np.isnan(derived), None, derived).T.tolist()  # type: ignore[call-overload]


def _usual_values(schema: Schema, at: int, values: Floats) -> Floats:
    """Round a numeric field's middle quantiles to two digits, which are no applicant's own."""
    if schema.features[at].categorical or np.isnan(values).all():
        return np.empty(0)
    usual = np.array([float(f"{value:.2g}") for value in np.nanquantile(values, _QUANTILES)])
    return form.rounded_down(usual) if (form := schema.features[at].text_form) else usual


def _unscorable(schema: Schema, rows: Floats) -> Bools:
    unscorable = np.asarray((np.abs(rows[:, len(schema.fields) :]) > _LARGEST_DERIVED).any(axis=1))
    unscorable[list(schema.errors_of_derived(rows))] = True
    return unscorable
