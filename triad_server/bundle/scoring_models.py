"""The neutral model as messages of a bundle, and back."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from triad_server.bundle.parts import Parts
from triad_server.model.additive import Linear, Table, Tables
from triad_server.model.columns import Column, Scaling
from triad_server.model.evaluators import Predictor
from triad_server.model.forest import Forest
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.wire.generated.bundle.v2 import bundle_pb2 as predictor_pb
from triad_server.wire.generated.bundle.v3 import scoring_model_pb2 as pb
from triad_server.wire.metadata import floats_from, link_from, link_message
from triad_server.wire.packing import delimited

# Numbers to convert in one go, which takes well under a millisecond.
_PIECE = 4096
# The type of each of a forest's arrays, which the message has under the same names.
_FOREST_ARRAYS: dict[str, type[np.generic]] = {
    **dict.fromkeys(("roots", "column", "word_start", "word_count", "left", "right"), np.intp),
    **dict.fromkeys(("threshold", "split_cover", "leaf_value", "leaf_cover"), np.float64),
    **dict.fromkeys(("nan_left", "zero_is_missing", "is_categorical"), np.bool_),
    "category_words": np.uint32,
}


def scoring_message(model: ScoringModel, identity: str = "") -> pb.ScoringModel:
    message = pb.ScoringModel(
        link=link_message(model.link), rounding=model.rounding, identity=identity
    )
    for column in model.columns:
        message.columns.add(
            feature=column.feature,
            keys=column.keys.tolist(),
            constants=column.constants.tolist(),
            passes=column.passes.tolist(),
            scalings=np.ravel(column.scalings).tolist(),
        )
    match predictor := model.predictor:
        case Forest(base_score=base, comparison=comparison, precision=precision):
            arrays = {name: getattr(predictor, name).tolist() for name in _FOREST_ARRAYS}
            forest = predictor_pb.Forest(
                base_score=base, comparison=comparison, precision=precision, **arrays
            )
            forest.averaged = predictor.averaged
            message.forest.CopyFrom(forest)
        case Tables(base_score=base, tables=tables):
            message.tables.CopyFrom(
                predictor_pb.Tables(base_score=base, tables=map(_table_message, tables))
            )
        case Linear(base_score=base, coefficients=coefficients, decimals=decimals):
            message.linear.CopyFrom(
                predictor_pb.Linear(
                    base_score=base, coefficients=coefficients.tolist(), decimals=decimals
                )
            )
    return message


def scoring_model_from(data: memoryview, schema: Schema) -> ScoringModel:
    """From a serialized ScoringModel."""
    parts = Parts(pb.ScoringModel, data, "forest", "identity")
    message, identity = parts.known(), str(parts.one("identity"), "utf-8")
    columns = tuple(
        Column(
            each.feature,
            floats_from(each.keys),
            floats_from(each.constants),
            np.array(each.passes, dtype=np.bool_),
            tuple(Scaling(*step) for step in floats_from(each.scalings).reshape(-1, 4).tolist()),
        )
        for each in message.columns
    )
    predictor, link = _predictor_from(parts), link_from(message.link)
    return ScoringModel(schema, columns, predictor, link, message.rounding, identity)


def _predictor_from(parts: Parts[pb.ScoringModel]) -> Predictor:
    message, n_columns = parts.rest, len(parts.rest.columns)
    if message.WhichOneof("predictor") and parts.each("forest"):
        raise ValueError("its model is of two kinds")
    if message.HasField("tables"):
        tables = tuple(map(_table_from, message.tables.tables))
        return Tables(n_columns, message.tables.base_score, tables)
    if message.HasField("linear"):
        linear = message.linear
        return Linear(linear.base_score, floats_from(linear.coefficients), linear.decimals)
    lists = Parts(predictor_pb.Forest, parts.one("forest"), *_FOREST_ARRAYS)
    forest = lists.known()
    arrays = {name: _array(name, lists.one(name), kind) for name, kind in _FOREST_ARRAYS.items()}
    scalars = {name: getattr(forest, name) for name in ("base_score", "comparison", "precision")}
    return Forest(n_columns, **arrays, **scalars, averaged=forest.averaged)  # type: ignore[arg-type]


def _table_message(table: Table) -> predictor_pb.Table:
    pairs = zip(table.columns, table.cuts, strict=True)
    axes = (predictor_pb.TableAxis(column=column, cuts=cuts.tolist()) for column, cuts in pairs)
    return predictor_pb.Table(axes=axes, scores=table.scores.ravel().tolist())


def _table_from(message: predictor_pb.Table) -> Table:
    cuts = tuple(floats_from(axis.cuts) for axis in message.axes)
    scores = floats_from(message.scores).reshape([len(each) + 2 for each in cuts])
    return Table(tuple(axis.column for axis in message.axes), cuts, scores)


def _array(name: str, packed: memoryview, kind: DTypeLike) -> NDArray[Any]:
    """One of a forest's lists. It is converted a piece at a time, so as not to hold the GIL."""
    if kind is np.float64:
        return np.frombuffer(packed, "<f8").astype(kind)
    field = delimited(predictor_pb.Forest.DESCRIPTOR.fields_by_name[name].number, bytes(packed))
    values = getattr(predictor_pb.Forest.FromString(field), name)
    array = np.empty(len(values), kind)
    for start in range(0, len(values), _PIECE):
        array[start : start + _PIECE] = values[start : start + _PIECE]
    return array
