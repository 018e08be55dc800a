"""Decisions as JSON, with the fields of `engine.fields` under their names in the proto.

The text is built a column at a time, as protobuf's own printer takes about a millisecond a row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from triad_server.decisions.deciding import Decisions
from triad_server.decisions.values import object_template, printed
from triad_server.engine import fields
from triad_server.engine.fields import CHANNELS, Choice, Field, Results, Text, TextList
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Ints
from triad_server.wire.explanations import enum_values
from triad_server.wire.generated.v1 import explanation_pb2 as pb

# A piece of JSON text for each row.
Cells = list[bytes]


class AnswerPrinter:
    """Prints one model's answers. Several threads may use it at once."""

    def __init__(self, model: PreparedModel) -> None:
        self._model = model
        self._applicants = _Objects(fields.PER_APPLICANT, pb.Explanation.DESCRIPTOR, model)
        self._reasons = _Objects(fields.PER_REASON, pb.Reason.DESCRIPTOR, model)
        self._names = orjson.Fragment(orjson.dumps(model.schema.names))

    def print(self, decisions: Decisions, with_features: bool) -> tuple[Cells, Cells]:
        """For each row, its Explanation without the features; and those features, or null."""
        results = Results(self._model, decisions.explained, decisions.reasons)
        reasons = _lists(self._reasons.print(results), decisions.reasons.row_starts)
        features = self._features(results) if with_features else [b"null"] * results.n_rows
        return self._applicants.print(results, reasons=reasons), features

    def _features(self, results: Results) -> Cells:
        """An object of lists, with an entry per feature. A list of objects is twice the size."""
        tables: dict[str, Any] = {}
        for field, values in fields.present(fields.PER_FEATURE, results):
            parts = values if field.kind == "channels" else [values]
            names = CHANNELS if field.kind == "channels" else [field.name]
            tables.update(zip(names, map(np.ascontiguousarray, parts), strict=True))
        return [
            orjson.dumps(
                {"name": self._names} | {name: table[row] for name, table in tables.items()},
                option=orjson.OPT_SERIALIZE_NUMPY,
            )
            for row in range(results.n_rows)
        ]


class _Objects:
    """Prints a table of fields as an object for each entry of their arrays."""

    def __init__(self, table: Sequence[Field], message: Any, model: PreparedModel) -> None:
        declared = message.fields_by_name
        self._printers = {field: _printer(field, declared[field.name], model) for field in table}
        # Which optional fields are present can differ from one call to the next.
        self._templates: dict[tuple[str, ...], bytes] = {}

    def print(self, results: Results, **others: Cells) -> Cells:
        gaps: dict[str, bytes] = {}
        columns: list[Cells] = []
        for field, values in fields.present(self._printers, results):
            if field.kind == "channels":
                gaps[field.name] = _CHANNELS
                columns += map(printed, values)
            else:
                gaps[field.name] = b"%b"
                columns.append(self._printers[field](values))
        if (key := tuple(gaps)) not in self._templates:
            self._templates[key] = object_template(gaps | dict.fromkeys(others, b"%b"))
        rows = zip(*columns, *others.values(), strict=True)
        return list(map(self._templates[key].__mod__, rows))


_CHANNELS = object_template(dict.fromkeys(CHANNELS, b"%b"))


def _printer(field: Field, declared: Any, model: PreparedModel) -> Callable[[Any], Cells]:
    kind = field.kind
    if isinstance(kind, Choice):
        return partial(_chosen, [orjson.dumps(v.name) for v in enum_values(kind, declared)])
    if isinstance(kind, Text | TextList):
        texts = list(map(orjson.dumps, kind.among(model)))
        return partial(_chosen if isinstance(kind, Text) else _chosen_lists, texts)
    return printed


def _chosen(texts: Cells, positions: Ints) -> Cells:
    return [texts[at] for at in positions.tolist()]


def _chosen_lists(texts: Cells, values: tuple[Ints, Ints]) -> Cells:
    starts, positions = values
    return _lists(_chosen(texts, positions), starts)


def _lists(items: Cells, starts: Ints) -> Cells:
    """A list of the items from each start up to the next."""
    return [b"[%b]" % b",".join(items[start:end]) for start, end in pairwise(starts.tolist())]
