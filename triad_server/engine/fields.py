"""The fields of a result, listed once. The wire, the frames and the result files all follow.

To add a field, give it a line in one of the three tables below and a line in its message in
explanation.proto. A field per feature also needs one in FeatureColumn, in batch.proto.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Rulebook, Status, Subtype
from triad_server.reasons.standing import Direction

# Each channel's name in the proto, and its column in frames and files.
CHANNELS = {"information": "I", "density": "D", "missingness": "M"}


class Digests(NamedTuple):
    """The fields of ModelRef that say which bundle answered. Every line of a file ends in them."""

    digest: str
    model_digest: str


class Results:
    """What fields are read from. Unless `reasons` are given, they are ranked when first read.

    That is under `book`, or else under the model's own rules.
    """

    def __init__(
        self,
        model: PreparedModel,
        explained: Explained,
        reasons: Reasons | None = None,
        book: Rulebook | None = None,
    ) -> None:
        self.model, self.explained, self._book = model, explained, book
        self.n_rows = len(explained.raw_scores)
        self.scales = model.scales(explained.raw_scores)
        if reasons is not None:
            self.reasons = reasons

    @cached_property
    def reasons(self) -> Reasons:
        return self.model.reasons(self.explained, book=self._book)


class Choice:
    """An enum. The field's array holds small numbers, or booleans, and `names` names each.

    A name is the proto's without its prefix, in lower case; None is its UNSPECIFIED. Frames and
    files show that name, unless `labels` gives another for it.
    """

    def __init__(
        self, names: Mapping[Any, str | None], labels: Mapping[str | None, str] | None = None
    ) -> None:
        if min(names) < 0:
            raise ValueError("a choice's numbers are positions in a list, so none is negative")
        self.names = [names.get(number) for number in range(max(names) + 1)]
        self.labels = [(labels or {}).get(name, name) for name in self.names]
        self.may_be_none = None in names.values()


@dataclass(frozen=True, eq=False)
class Text:
    """One of the model's texts. The field's array holds positions in `among(model)`."""

    among: Callable[[PreparedModel], Collection[str]]


@dataclass(frozen=True, eq=False)
class TextList:
    """A list of the model's texts. The field gives two arrays, `starts` and `positions`.

    Entry i lists `positions[starts[i]:starts[i + 1]]`, which are positions in `among(model)`.
    """

    among: Callable[[PreparedModel], Collection[str]]


# An "integer" runs from 0 to 2**32 - 1. "channels" are three arrays of numbers, stacked.
Kind = Literal["number", "integer", "flag", "channels"] | Choice | Text | TextList


@dataclass(frozen=True, eq=False)
class Field:
    """`name` is the proto's, and also the column's unless `column` gives a shorter one.

    `read` gives the values, or None where these results lack the field, which is then `optional`
    in the proto and left out of every output. `frame` chooses the frame of TriadExplanation that
    shows a field per applicant. `in_wide` says whether CSV and Parquet files have the field.
    """

    name: str
    kind: Kind
    read: Callable[[Results], Any]
    column: str = ""
    frame: Literal["scores", "decisions"] | None = "decisions"
    in_wide: bool = True


def _intercepts(results: Results) -> Any:
    return np.array([results.model.attribution.intercept]).repeat(results.n_rows)


def _unseen_missing(results: Results) -> Any:
    if not np.count_nonzero(results.explained.parts.states.oov):  # As for most lone applicants.
        return np.zeros(results.n_rows, np.bool_)
    return np.logical_or.reduce(results.model.unseen_missing(results.explained), 1)


_STATUS = Choice({status: status.name.lower() for status in Status})
_BASELINE = Choice({False: "all", True: "cutoff"})
_SUBTYPE = Choice({Subtype.NONE: None, Subtype.MISSING: "missing", Subtype.DENSITY: "density"})
_DIRECTION = Choice({Direction.NONE: None, Direction.HIGH: "high", Direction.LOW: "low"})
_GROUP = Choice(
    {Subtype.NONE: "derogatory", Subtype.MISSING: "insufficient", Subtype.DENSITY: "insufficient"},
    labels={"derogatory": "A", "insufficient": "B"},
)

# Each table is in the order of the columns of a CSV file.

# The message Explanation. An array has an entry per row.
PER_APPLICANT = (
    Field("raw_score", "number", lambda r: r.explained.raw_scores, frame="scores"),
    Field("probability", "number", lambda r: r.scales.get("probability")),
    Field("points", "number", lambda r: r.scales.get("points")),
    Field("declined", "flag", lambda r: r.reasons.declined),
    Field("intercept", "number", _intercepts, frame=None),
    Field("totals", "channels", lambda r: r.explained.summary.totals, frame=None),
    Field("epistemic_score", "number", lambda r: r.explained.summary.epistemic, "ES", "scores"),
    Field(
        "signed_epistemic_score",
        "number",
        lambda r: r.explained.summary.signed_epistemic,
        "ES_signed",
        "scores",
    ),
    Field(
        "knowledge_ratio", "number", lambda r: r.explained.summary.knowledge_ratio, "KR", "scores"
    ),
    Field("reason_status", _STATUS, lambda r: r.reasons.status),
    Field("baseline", _BASELINE, lambda r: r.reasons.against_cutoff),
    Field("unseen_missing", "flag", _unseen_missing),
)

# The message Reason. An array has an entry per reason, with all rows' reasons laid end to end.
PER_REASON = (
    Field("code", Text(lambda model: model.catalog.codes.keys()), lambda r: r.reasons.code),
    Field("text", Text(lambda model: model.catalog.codes.values()), lambda r: r.reasons.code),
    Field("gap", "number", lambda r: r.reasons.gap),
    Field("group", _GROUP, lambda r: r.reasons.subtype),
    Field("subtype", _SUBTYPE, lambda r: r.reasons.subtype),
    Field(
        "features",
        TextList(lambda model: model.schema.names),
        lambda r: (r.reasons.feature_starts, r.reasons.features),
    ),
    Field("channels", "channels", lambda r: r.reasons.channels, in_wide=False),
    Field("direction", _DIRECTION, lambda r: r.reasons.direction),
    Field("training_rows", "integer", lambda r: r.reasons.training_rows),
)

# The messages FeatureExplanation and FeatureColumn. An array is row by feature, and holds no text.
PER_FEATURE = (
    Field("channels", "channels", lambda r: r.explained.parts.channels),
    Field("support_weight", "number", lambda r: r.explained.parts.weight, "w"),
    Field("missing", "flag", lambda r: r.explained.parts.states.missing),
    Field("oov", "flag", lambda r: r.explained.parts.states.oov),
)


def present(fields: Iterable[Field], results: Results) -> Iterator[tuple[Field, Any]]:
    """The fields that these results have, each with its values."""
    return ((field, values) for field in fields if (values := field.read(results)) is not None)


def columns(fields: Iterable[Field], results: Results) -> Iterator[tuple[str, Kind, Any]]:
    """The name, kind and values of each column that the fields make. Channels make three."""
    for field, values in present(fields, results):
        if field.kind == "channels":
            for column, channel in zip(CHANNELS.values(), values, strict=True):
                yield column, "number", channel
        else:
            yield field.column or field.name, field.kind, values
