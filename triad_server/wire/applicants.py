"""Applicants as protobuf carries them, turned into encoded rows."""

import math
from collections.abc import Container, Iterable, Sequence

import numpy as np
from google.protobuf.struct_pb2 import Struct, Value

from triad_server.errors import FeatureError, InputError, LimitError, Reason, name_some
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, RowErrors, stack_columns
from triad_server.wire.by_name import floats_from
from triad_server.wire.generated.v1.batch_pb2 import Column


def native(value: Value) -> object:
    """Convert a protobuf scalar to Python. Pass anything else on, for the encoder to refuse."""
    kind = value.WhichOneof("kind")
    if kind == "number_value":
        return value.number_value
    if kind == "null_value":
        return None
    return getattr(value, kind) if kind else value


def row_from_struct(
    features: Struct, encoders: Sequence[FeatureEncoder], max_nesting: int
) -> list[float]:
    """Encode one applicant's values, in the model's order. Ignore names that the model lacks."""
    fields, row = features.fields, []
    try:
        for encoder in encoders:
            if (value := fields.get(encoder.feature.name)) is None:
                raise _omission(encoders, fields)
            # Ordinary numbers skip the encoder, which would add a tenth to a call in a busy server.
            # number_value is 0 for every other kind of value, so those and a true 0 are encoded.
            number = value.number_value
            is_ordinary = number and encoder.takes_numbers and math.isfinite(number)
            row.append(number if is_ordinary else encoder.encode(native(value)))
    finally:
        # A request that nests too deeply is refused for that, whatever else is wrong with it. The
        # check is skipped when every field was encoded, as all of them are then scalars.
        if len(row) < len(fields):
            _check_nesting(features, max_nesting)
    return row


def _check_nesting(features: Struct, maximum: int) -> None:
    depth = 1
    level: list[Value] = list(features.fields.values())
    while inner := [v for v in level if v.HasField("struct_value") or v.HasField("list_value")]:
        depth += 1
        level = [v for c in inner for v in (*c.struct_value.fields.values(), *c.list_value.values)]
    if depth > maximum:
        raise LimitError("max_nesting", depth, maximum)


def columns_in_order(columns: Iterable[Column], encoders: Sequence[FeatureEncoder]) -> list[Column]:
    """Pick a batch's columns in the model's order, and check that they have one length."""
    wanted = {encoder.feature.name for encoder in encoders}
    by_name: dict[str, Column] = {}
    for column in columns:
        if column.name in wanted and by_name.setdefault(column.name, column) is not column:
            raise InputError(f"column '{column.name}' stands twice", feature=column.name)
    if len(by_name) < len(wanted):
        raise _omission(encoders, by_name)
    ordered = [by_name[encoder.feature.name] for encoder in encoders]
    for column in ordered:
        _check_shape(column, row_count(ordered[0]))
    return ordered


def row_count(column: Column) -> int:
    return len(column.numbers) or len(column.texts) or len(column.missing)


def rows_from_columns(
    columns: Sequence[Column], encoders: Sequence[FeatureEncoder]
) -> tuple[Floats, RowErrors]:
    return stack_columns(map(_encode_column, columns, encoders))


def _encode_column(column: Column, encoder: FeatureEncoder) -> tuple[Floats, RowErrors]:
    encoded, errors = _encode_values(column, encoder)
    if any(column.unscorable):
        error = FeatureError(column.name, "must be a finite number, text, a boolean or null")
        errors |= dict.fromkeys(np.flatnonzero(list(column.unscorable)).tolist(), error)
    return encoded, errors


def _encode_values(column: Column, encoder: FeatureEncoder) -> tuple[Floats, RowErrors]:
    n_rows = row_count(column)
    missing = np.array(column.missing, dtype=np.bool_) if column.missing else np.zeros(n_rows, bool)
    if column.texts:
        distinct: dict[str, int] = {}
        which = np.array([distinct.setdefault(text, len(distinct)) for text in column.texts])
        which[missing] = len(distinct)
        return encoder.encode_repeats([*distinct, None], which)
    numbers = floats_from(column.numbers) if column.numbers else np.empty(n_rows)
    numbers[missing] = np.nan
    return encoder.encode_numbers(numbers)


def _check_shape(column: Column, n_rows: int) -> None:
    if column.numbers and column.texts:
        problem = "has both numbers and texts"
    elif row_count(column) != n_rows:
        problem = f"has {row_count(column)} rows, and the first feature's has {n_rows}"
    elif len(column.missing) not in (0, n_rows):
        problem = f"has {n_rows} rows, and its missing mask has {len(column.missing)}"
    elif len(column.unscorable) not in (0, n_rows):
        problem = f"has {n_rows} rows, and its unscorable mask has {len(column.unscorable)}"
    elif not (column.numbers or column.texts or all(column.missing)):
        problem = "has no values, yet its mask does not mark every row missing"
    else:
        return
    raise InputError(f"column '{column.name}' {problem}", feature=column.name)


def _omission(encoders: Sequence[FeatureEncoder], sent: Container[str]) -> InputError:
    omitted = [e.feature.name for e in encoders if e.feature.name not in sent]
    return InputError(
        f"the request omits {name_some(omitted)}; send every feature, with null where missing",
        Reason.FEATURE_OMITTED,
        feature=omitted[0],
        count=str(len(omitted)),
    )
