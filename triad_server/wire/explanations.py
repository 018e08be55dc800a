"""Explained rows as serialized Explanation messages."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.reasons.ranking import Reasons, Status, Subtype
from triad_server.wire.generated.v1 import explanation_pb2 as pb
from triad_server.wire.generated.v1.explanation_pb2 import (
    Channels,
    Explanation,
    FeatureExplanation,
    Reason,
)
from triad_server.wire.packing import Stamp, Template, delimited

_GROUP_AND_SUBTYPE = np.zeros((len(Subtype), 2), dtype=np.uint8)
_GROUP_AND_SUBTYPE[Subtype.NONE] = pb.REASON_GROUP_DEROGATORY, pb.REASON_SUBTYPE_UNSPECIFIED
_GROUP_AND_SUBTYPE[Subtype.MISSING] = pb.REASON_GROUP_INSUFFICIENT, pb.REASON_SUBTYPE_MISSING
_GROUP_AND_SUBTYPE[Subtype.DENSITY] = pb.REASON_GROUP_INSUFFICIENT, pb.REASON_SUBTYPE_DENSITY
_STATUS = np.zeros(max(Status) + 1, dtype=np.uint8)
_STATUS[list(Status)] = [pb.ReasonStatus.Value(f"REASON_STATUS_{each.name}") for each in Status]
_BASELINE = np.array([pb.BASELINE_ALL, pb.BASELINE_CUTOFF], dtype=np.uint8)
_SCALE_FIELDS = {
    "probability": Explanation.PROBABILITY_FIELD_NUMBER,
    "points": Explanation.POINTS_FIELD_NUMBER,
}

_CHANNELS = [
    Template.double(Channels.INFORMATION_FIELD_NUMBER),
    Template.double(Channels.DENSITY_FIELD_NUMBER),
    Template.double(Channels.MISSINGNESS_FIELD_NUMBER),
]
_REASON_NUMBERS = Stamp(
    [
        Template.double(Reason.GAP_FIELD_NUMBER),
        Template.message(Reason.CHANNELS_FIELD_NUMBER, _CHANNELS),
        Template.small(Reason.GROUP_FIELD_NUMBER),
        Template.small(Reason.SUBTYPE_FIELD_NUMBER),
    ]
)


class ExplanationWriter:
    def __init__(self, model: PreparedModel) -> None:
        self._model = model
        self._has_cutoff = model.reason_policy.cutoff is not None
        head, features = _head_templates(model), list(map(_feature_template, model.schema.names))
        self._stamps = {False: Stamp(head), True: Stamp(head + features)}
        self._wording = [
            Reason(code=code, text=text).SerializeToString()
            for code, text in model.catalog.codes.items()
        ]
        self._names = [Reason(features=[name]).SerializeToString() for name in model.schema.names]

    def write(self, explained: Explained, reasons: Reasons, with_features: bool) -> list[bytes]:
        """An Explanation per row. Fields of one message may simply follow each other."""
        fixed = self._fixed_parts(explained, reasons, with_features)
        entries, spans = self._reasons(reasons), pairwise(reasons.row_starts.tolist())
        return [b"".join((part, *entries[a:b])) for part, (a, b) in zip(fixed, spans, strict=True)]

    def _fixed_parts(
        self, explained: Explained, reasons: Reasons, with_features: bool
    ) -> list[bytes]:
        """The numbers here follow the order of the templates' gaps."""
        summary, parts = explained.summary, explained.parts
        doubles = np.array(
            [
                explained.raw_scores,
                *summary.totals,
                summary.epistemic,
                summary.signed_epistemic,
                summary.knowledge_ratio,
                *self._model.scales(explained.raw_scores).values(),
            ]
        ).T
        baseline = _BASELINE.take(reasons.against_cutoff)
        smalls = np.array(
            [_STATUS[reasons.status], baseline, *[reasons.declined] * self._has_cutoff]
        ).T
        if with_features:
            doubles = np.concatenate((doubles, _interleaved(*parts.channels, parts.weight)), axis=1)
            flags = _interleaved(parts.states.missing, parts.states.oov)
            smalls = np.concatenate((smalls, flags), axis=1)
        return self._stamps[with_features].fill(doubles, smalls)

    def _reasons(self, reasons: Reasons) -> list[bytes]:
        doubles = np.concatenate((reasons.gap[None], reasons.channels)).T
        numbers = _REASON_NUMBERS.fill(doubles, _GROUP_AND_SUBTYPE[reasons.subtype])
        names = [self._names[feature] for feature in reasons.features.tolist()]
        spans, field = pairwise(reasons.feature_starts.tolist()), Explanation.REASONS_FIELD_NUMBER
        return [
            delimited(field, b"".join((self._wording[code], *names[a:b], tail)))
            for code, (a, b), tail in zip(reasons.code.tolist(), spans, numbers, strict=True)
        ]


def _interleaved(*tables: NDArray[Any]) -> NDArray[Any]:
    n_rows, n_features = tables[0].shape
    return np.array(tables).transpose(1, 2, 0).reshape(n_rows, n_features * len(tables))


def _head_templates(model: PreparedModel) -> list[Template]:
    parts = [
        Template.double(Explanation.RAW_SCORE_FIELD_NUMBER),
        Template(Explanation(intercept=model.attribution.intercept).SerializeToString()),
        Template.message(Explanation.TOTALS_FIELD_NUMBER, _CHANNELS),
        Template.double(Explanation.EPISTEMIC_SCORE_FIELD_NUMBER),
        Template.double(Explanation.SIGNED_EPISTEMIC_SCORE_FIELD_NUMBER),
        Template.double(Explanation.KNOWLEDGE_RATIO_FIELD_NUMBER),
        *(Template.double(_SCALE_FIELDS[name]) for name in model.scales(np.empty(0))),
        Template.small(Explanation.REASON_STATUS_FIELD_NUMBER),
        Template.small(Explanation.BASELINE_FIELD_NUMBER),
    ]
    if model.reason_policy.cutoff is not None:
        parts.append(Template.small(Explanation.DECLINED_FIELD_NUMBER))
    return parts


def _feature_template(name: str) -> Template:
    return Template.message(
        Explanation.FEATURES_FIELD_NUMBER,
        [
            Template(FeatureExplanation(name=name).SerializeToString()),
            Template.message(FeatureExplanation.CHANNELS_FIELD_NUMBER, _CHANNELS),
            Template.double(FeatureExplanation.SUPPORT_WEIGHT_FIELD_NUMBER),
            Template.small(FeatureExplanation.MISSING_FIELD_NUMBER),
            Template.small(FeatureExplanation.OOV_FIELD_NUMBER),
        ],
    )
