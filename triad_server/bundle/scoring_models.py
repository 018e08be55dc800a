"""The neutral model as messages of a bundle, and back."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from triad_server.bundle.parts import Parts
from triad_server.model.additive import Linear, ScoreTable, Tables
from triad_server.model.columns import NO_SCORE, AnyColumn, Column, Scaling
from triad_server.model.computed_columns import ComputedColumn, Lookup
from triad_server.model.curves import N_PARAMETERS, Curve
from triad_server.model.ensemble import MAX_NESTING, Ensemble
from triad_server.model.expressions import Expression
from triad_server.model.forest import Forest
from triad_server.model.link import Link
from triad_server.model.predictor import Predictor
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.wire.by_name import floats_from, instance_of, message_of
from triad_server.wire.generated.bundle.v2 import bundle_pb2 as predictor_pb
from triad_server.wire.generated.bundle.v3 import scoring_model_pb2 as pb
from triad_server.wire.generated.v1 import model_pb2
from triad_server.wire.metadata import link_from
from triad_server.wire.packing import delimited

# Numbers to convert in one go, which takes well under a millisecond.
_PIECE = 4096
# The same for the characters of a text that is hashed.
_TEXT_PIECE = 2**18
# The type of each of a forest's arrays, which the message has under the same names.
_FOREST_ARRAYS: dict[str, type[np.generic]] = {
    **dict.fromkeys(("roots", "column", "word_start", "word_count", "left", "right"), np.intp),
    **dict.fromkeys(("threshold", "split_cover", "leaf_value", "leaf_cover"), np.float64),
    **dict.fromkeys(("nan_left", "zero_is_missing", "is_categorical"), np.bool_),
    "category_words": np.uint32,
}


def model_digest(model: ScoringModel) -> str:
    """Compute the name by which scorers know their model. The recipe can never change."""
    encoding = [
        [f.name, f.categorical, f.levels, f.codes, f.truncates] for f in model.schema.features
    ]
    rest: list[object] = [model.link.kind.value, model.link.scale, encoding]
    rest += map(_as_list, model.schema.expressions.values())
    rest += ([f.name, f.text_form.example] for f in model.schema.features if f.text_form)
    # Hash the identity and the rest as one JSON list. A long identity goes in pieces, so that other
    # threads can take the GIL meanwhile.
    identity, hashed = identity_of(model), hashlib.sha256(b'["')
    for start in range(0, len(identity), _TEXT_PIECE):
        hashed.update(json.dumps(identity[start : start + _TEXT_PIECE])[1:-1].encode())
    hashed.update(f'", {json.dumps(rest)[1:]}'.encode())
    return hashed.hexdigest()


def identity_of(model: ScoringModel) -> str:
    """Return the library's own text of the model, or else a hash of all that its score reads."""
    if model.identity:
        return model.identity
    message = _message(model.columns, model.predictor, model.link, with_means=False)
    message.rounding = model.rounding
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()


def scoring_message(model: ScoringModel, identity: str = "") -> pb.ScoringModel:
    """Write the served model, given its `identity`, or else a replica."""
    message = _message(model.columns, model.predictor, model.link, with_means=True)
    message.rounding, message.identity = model.rounding, identity
    if identity:
        expressions = model.schema.expressions.values()
        message.derived_features.extend(message_of(pb.Expression, each) for each in expressions)
    return message


def scoring_model_from(data: memoryview, schema: Schema, nesting: int = 0) -> ScoringModel:
    """Read a serialized ScoringModel. Its schema is `schema`, with any expressions filled in."""
    parts = Parts(pb.ScoringModel, data, "forest", "ensemble", "identity")
    message, identity = parts.known(), str(parts.one("identity"), "utf-8")
    if len(parts.each("forest") + parts.each("ensemble")) + message.HasField("predictor") > 1:
        raise ValueError("its model is of two kinds")
    if expressions := list(map(_expression_from, message.derived_features)):
        pairs = zip(schema.features[-len(expressions) :], expressions, strict=True)
        derived = (replace(feature, expression=expression) for feature, expression in pairs)
        schema = Schema((*schema.features[: -len(expressions)], *derived))
    link = link_from(message.link)
    if not parts.each("ensemble"):
        columns = tuple(map(_column_from, message.columns))
        return ScoringModel(
            schema, columns, _predictor_from(parts), link, message.rounding, identity
        )
    if nesting == MAX_NESTING or message.columns:
        raise ValueError("its ensemble nests too deeply, or has columns outside its members")
    ensemble = Parts(pb.Ensemble, parts.one("ensemble"), "members")
    members = [scoring_model_from(each, schema, nesting + 1) for each in ensemble.each("members")]
    if members and members[0].schema != schema:
        raise ValueError("a member of its ensemble derives features of its own")
    model = ScoringModel.sum_of(members, ensemble.known().weights, link, ensemble.rest.base_score)
    return replace(model, rounding=message.rounding, identity=identity)


def _message(
    columns: Sequence[AnyColumn], predictor: Predictor, link: Link, with_means: bool
) -> pb.ScoringModel:
    message = pb.ScoringModel(link=message_of(model_pb2.Link, link))
    if not isinstance(predictor, Ensemble):
        message.columns.extend(map(_column_message, columns))
    if with_means and isinstance(predictor, Tables | Linear) and predictor.means is not None:
        message.means.extend(predictor.means.tolist())
    match predictor:
        case Forest():
            message.forest.CopyFrom(message_of(predictor_pb.Forest, predictor))
        case Tables():
            tables = map(_table_message, predictor.tables)
            message.tables.CopyFrom(message_of(predictor_pb.Tables, predictor, tables=tables))
        case Linear():
            message.linear.CopyFrom(message_of(predictor_pb.Linear, predictor))
        case Ensemble(base_score=base):
            message.ensemble.base_score = base
            for member, own in predictor.with_columns():
                written = _message(columns[own], member.predictor, member.link, with_means)
                written.rounding = member.rounding
                message.ensemble.members.append(written)
                message.ensemble.weights.append(member.weight)
    return message


def _predictor_from(parts: Parts[pb.ScoringModel]) -> Predictor:
    message, n_columns = parts.rest, len(parts.rest.columns)
    means = floats_from(message.means) if message.means else None
    if message.HasField("tables"):
        tables = tuple(map(_table_from, message.tables.tables))
        return Tables(n_columns, message.tables.base_score, tables, means=means)
    if message.HasField("linear"):
        return instance_of(Linear, message.linear, means=means)
    lists = Parts(predictor_pb.Forest, parts.one("forest"), *_FOREST_ARRAYS)
    arrays = {name: _array(name, lists.one(name), kind) for name, kind in _FOREST_ARRAYS.items()}
    return instance_of(Forest, lists.known(), n_columns=n_columns, **arrays)


def _column_message(column: AnyColumn) -> pb.Column:
    if isinstance(column, Column):
        unused = dict.fromkeys(("inputs", "expression", "lookup", "curve"))
        unscored = column.constants == NO_SCORE
        return message_of(
            pb.Column,
            column,
            constants=np.where(unscored, np.nan, column.constants),
            scalings=np.ravel(column.scalings),
            unscored_slots=np.flatnonzero(unscored),
            **unused,
        )
    inputs, function = map(_column_message, column.inputs), column.function
    if isinstance(function, Expression):
        return pb.Column(inputs=inputs, expression=message_of(pb.Expression, function))
    if isinstance(function, Curve):
        return pb.Column(inputs=inputs, curve=message_of(pb.Curve, function))
    lookup = message_of(pb.Lookup, function, default_value=function.default)
    return pb.Column(inputs=inputs, lookup=lookup)


def _column_from(message: pb.Column) -> AnyColumn:
    if not message.inputs:
        return _plain_column_from(message)
    inputs, lookup = tuple(map(_plain_column_from, message.inputs)), message.lookup
    if message.HasField("expression"):
        return ComputedColumn(inputs, _expression_from(message.expression))
    if message.HasField("curve"):
        forms = np.array(message.curve.forms, dtype=np.intp)
        parameters = floats_from(message.curve.parameters).reshape(-1, N_PARAMETERS)
        curve = instance_of(Curve, message.curve, forms=forms, parameters=parameters)
        return ComputedColumn(inputs, curve)
    combinations = floats_from(lookup.combinations).reshape(-1, len(inputs))
    function = Lookup(combinations, floats_from(lookup.values), lookup.default_value)
    return ComputedColumn(inputs, function)


def _plain_column_from(message: pb.Column) -> Column:
    steps = floats_from(message.scalings).reshape(-1, 4).tolist()
    passes, scalings = np.array(message.passes, dtype=np.bool_), tuple(map(Scaling._make, steps))
    if max(message.unscored_slots, default=-1) >= len(message.constants):
        raise ValueError("a column marks a slot that it does not have")
    constants = np.array(message.constants, dtype=np.float64)
    constants[list(message.unscored_slots)] = NO_SCORE
    return instance_of(Column, message, constants=constants, passes=passes, scalings=scalings)


def _expression_from(message: pb.Expression) -> Expression:
    return instance_of(Expression, message, operands=tuple(map(_expression_from, message.operands)))


def _as_list(node: Expression) -> list[object]:
    return [node.operation, float(node.number), node.position, *map(_as_list, node.operands)]


def _table_message(table: ScoreTable) -> predictor_pb.Table:
    axes = (predictor_pb.TableAxis(column=at, cuts=cuts.tolist()) for at, cuts in table.axes)
    return message_of(predictor_pb.Table, table, axes=axes)


def _table_from(message: predictor_pb.Table) -> ScoreTable:
    cuts = tuple(floats_from(axis.cuts) for axis in message.axes)
    scores = floats_from(message.scores).reshape([len(each) + 2 for each in cuts])
    return ScoreTable(tuple(axis.column for axis in message.axes), cuts, scores)


def _array(name: str, packed: memoryview, kind: DTypeLike) -> NDArray[Any]:
    """Convert one of a forest's lists, a piece at a time, so as not to hold the GIL for long."""
    if kind is np.float64:
        return np.frombuffer(packed, "<f8").astype(kind)
    field = delimited(predictor_pb.Forest.DESCRIPTOR.fields_by_name[name].number, bytes(packed))
    values = getattr(predictor_pb.Forest.FromString(field), name)
    array = np.empty(len(values), kind)
    for start in range(0, len(values), _PIECE):
        array[start : start + _PIECE] = values[start : start + _PIECE]
    return array
