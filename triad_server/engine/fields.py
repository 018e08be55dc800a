"""The fields of a result, listed once. The wire, the frames and the result files all follow.

To add a field, give it a line in one of the three tables below and a line in its message in
explanation.proto. A field per feature also needs a line in FeatureColumn, in batch.proto.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.reasons.notice import ALL_CAUTIONS, Caution, Decision, Notice
from triad_server.reasons.rule_set import Rule
from triad_server.reasons.rules import Status, Subtype
from triad_server.reasons.standing import Direction

# Each channel's name in the proto, and its column in frames and files.
CHANNELS = {"information": "I", "density": "D", "missingness": "M"}


class Digests(NamedTuple):
    """The fields of ModelRef that say which bundle answered. Each line of a file has them."""

    digest: str
    model_digest: str


class Choice:
    """An enum. The field's array holds small numbers, or booleans, and `names` maps them to names.

    A name is the proto's enum value in lower case, without its prefix, and None is UNSPECIFIED.
    Frames and files show the name, unless `labels` has a replacement for it.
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


@dataclass(frozen=True, eq=False)
class OneOf:
    """One of a few fixed values. The field's array holds positions in `values`.

    The values are either booleans, with None for a field that is not set, or lists of the names of
    an enum, spelled as for a Choice.
    """

    values: Sequence[bool | None] | Sequence[list[str]]


# An "integer" is a uint32. "channels" are three arrays of numbers, stacked.
Kind = Literal["number", "integer", "flag", "channels"] | Choice | OneOf | Text | TextList


@dataclass(frozen=True, eq=False)
class Field:
    """One field of a result. `name` is the proto's, and the column's unless `column` is given.

    `read` returns the values, or None where these decisions lack the field. Such a field is
    `optional` in the proto, and is left out of every output. `frame` names the frame of
    TriadExplanation that shows a per-applicant field. `in_wide` is False for a field that CSV and
    Parquet files leave out.
    """

    name: str
    kind: Kind
    read: Callable[[Decisions], Any]
    column: str = ""
    frame: Literal["scores", "decisions"] | None = "decisions"
    in_wide: bool = True


def _declined(decisions: Decisions) -> Any:
    has_cutoff = decisions.policy and decisions.policy.cutoff is not None
    return decisions.decision if has_cutoff or decisions.callers else None


def _helps_alone(decisions: Decisions) -> Any:
    is_confirmed = Rule.CONFIRM_WITH_MODEL in decisions.model.reference.rule_set
    return decisions.reasons.verdict if is_confirmed else None


def _training_rows(decisions: Decisions) -> Any:
    return decisions.reasons.training_rows if decisions.model.reference.profile else None


_NOTICE = Choice({notice: notice.name.lower() for notice in Notice})
_CAUTIONS = OneOf([[str(caution.name).lower() for caution in each] for each in ALL_CAUTIONS])
_DECLINED = OneOf([None if each is Decision.UNDECIDED else bool(each) for each in Decision])
# By the model's verdict: UNCHECKED, as a policy rule is, HELPS_ALONE and HELPS_WITH_OTHERS.
_HELPS_ALONE = OneOf([None, True, False])
_STATUS = Choice({status: status.name.lower() for status in Status})
_BASELINE = Choice({False: "all", True: "cutoff"})
SUBTYPE = Choice(
    {
        Subtype.NONE: None,
        Subtype.MISSING: "missing",
        Subtype.DENSITY: "density",
        Subtype.POLICY: None,
    }
)
_DIRECTION = Choice({Direction.NONE: None, Direction.HIGH: "high", Direction.LOW: "low"})
GROUP = Choice(
    {
        Subtype.NONE: "derogatory",
        Subtype.MISSING: "insufficient",
        Subtype.DENSITY: "insufficient",
        Subtype.POLICY: "policy",
    },
    labels={"derogatory": "A", "insufficient": "B"},
)

# Each table is in the order of the columns of a CSV file.

# The message Explanation. An array has an entry per row.
PER_APPLICANT = (
    Field("notice", _NOTICE, lambda d: d.notice),
    Field("cautions", _CAUTIONS, lambda d: d.cautions),
    Field("raw_score", "number", lambda d: d.raw_scores, frame="scores"),
    Field("probability", "number", lambda d: d.scales.get("probability")),
    Field("points", "number", lambda d: d.scales.get("points")),
    Field("declined", _DECLINED, _declined),
    Field(
        "intercept",
        "number",
        lambda d: np.array([d.model.attribution.intercept]).repeat(len(d)),
        frame=None,
    ),
    Field("totals", "channels", lambda d: d.summary.totals, frame=None),
    Field("epistemic_score", "number", lambda d: d.summary.epistemic, "ES", "scores"),
    Field(
        "signed_epistemic_score",
        "number",
        lambda d: d.summary.signed_epistemic,
        "ES_signed",
        "scores",
    ),
    Field("knowledge_ratio", "number", lambda d: d.summary.knowledge_ratio, "KR", "scores"),
    Field("reason_status", _STATUS, lambda d: d.reasons.status),
    Field("baseline", _BASELINE, lambda d: d.reasons.against_cutoff),
    Field("unseen_missing", "flag", lambda d: d.cautions & Caution.UNSEEN_MISSING.value != 0),
)

# The message Reason. An array has an entry per reason, with all rows' reasons laid end to end.
PER_REASON = (
    Field("code", Text(lambda model: model.catalog.codes.keys()), lambda d: d.reasons.code),
    Field("text", Text(lambda model: model.catalog.codes.values()), lambda d: d.reasons.code),
    Field("gap", "number", lambda d: d.reasons.gap),
    Field("group", GROUP, lambda d: d.reasons.subtype),
    Field("subtype", SUBTYPE, lambda d: d.reasons.subtype),
    Field(
        "features",
        TextList(lambda model: model.schema.names),
        lambda d: (d.reasons.feature_starts, d.reasons.features),
    ),
    Field("channels", "channels", lambda d: d.reasons.channels, in_wide=False),
    Field("direction", _DIRECTION, lambda d: d.reasons.direction),
    Field("training_rows", "integer", _training_rows),
    Field("helps_alone", _HELPS_ALONE, _helps_alone),
)

# The messages FeatureExplanation and FeatureColumn. An array is row by feature, and holds no text.
PER_FEATURE = (
    Field("channels", "channels", lambda d: d.parts.channels),
    Field("support_weight", "number", lambda d: d.parts.weight, "w"),
    Field("missing", "flag", lambda d: d.parts.states.missing),
    Field("oov", "flag", lambda d: d.parts.states.oov),
)


def present(fields: Iterable[Field], decisions: Decisions) -> Iterator[tuple[Field, Any]]:
    """Yield the fields that these decisions have, each with its values."""
    return ((field, values) for field in fields if (values := field.read(decisions)) is not None)


def columns(
    fields: Iterable[Field], decisions: Decisions, proto_names: bool = False
) -> Iterator[tuple[str, Kind, Any]]:
    """Yield the name, kind and values of each column. A field of channels makes three columns."""
    for field, values in present(fields, decisions):
        if field.kind == "channels":
            for (name, column), channel in zip(CHANNELS.items(), values, strict=True):
                yield name if proto_names else column, "number", channel
        else:
            yield field.name if proto_names else field.column or field.name, field.kind, values
