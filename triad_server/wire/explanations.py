"""Explained rows as serialized Explanation messages."""

from itertools import pairwise

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.pipeline import Explained, PreparedModel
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
        self._head = _head_stamp(model)
        self._features = Stamp([_feature_template(name) for name in model.schema.names])
        self._wording = [
            Reason(code=code, text=text).SerializeToString()
            for code, text in model.catalog.codes.items()
        ]
        self._names = [Reason(features=[name]).SerializeToString() for name in model.schema.names]

    def write(self, explained: Explained, reasons: Reasons, with_features: bool) -> list[bytes]:
        """An Explanation per row. Fields of one message may simply follow each other."""
        sections = [self._heads(explained, reasons), self._reasons(reasons)]
        if with_features:
            sections.append(self._feature_entries(explained))
        return list(map(b"".join, zip(*sections, strict=True)))

    def _heads(self, explained: Explained, reasons: Reasons) -> list[bytes]:
        summary = explained.summary
        doubles: list[Floats] = [
            explained.raw_scores,
            *summary.totals,
            summary.epistemic,
            summary.signed_epistemic,
            summary.knowledge_ratio,
            *self._model.scales(explained.raw_scores).values(),
        ]
        baseline = np.where(reasons.against_cutoff, pb.BASELINE_CUTOFF, pb.BASELINE_ALL)
        smalls = [_STATUS[reasons.status], baseline, *[reasons.declined] * self._has_cutoff]
        return self._head.fill(np.array(doubles).T, np.array(smalls).T)

    def _reasons(self, reasons: Reasons) -> list[bytes]:
        doubles = np.concatenate((reasons.gap[None], reasons.channels)).T
        numbers = _REASON_NUMBERS.fill(doubles, _GROUP_AND_SUBTYPE[reasons.subtype])
        names = [self._names[feature] for feature in reasons.features.tolist()]
        spans = pairwise(reasons.feature_starts.tolist())
        entries = [
            delimited(
                Explanation.REASONS_FIELD_NUMBER,
                b"".join((self._wording[code], *names[start:end], tail)),
            )
            for code, (start, end), tail in zip(reasons.code.tolist(), spans, numbers, strict=True)
        ]
        return [
            b"".join(entries[start:end]) for start, end in pairwise(reasons.row_starts.tolist())
        ]

    def _feature_entries(self, explained: Explained) -> list[bytes]:
        parts = explained.parts
        n_rows, n_features = parts.weight.shape
        doubles = np.concatenate((parts.channels, parts.weight[None])).transpose(1, 2, 0)
        flags = np.array((parts.states.missing, parts.states.oov)).transpose(1, 2, 0)
        return self._features.fill(
            doubles.reshape(n_rows, 4 * n_features), flags.reshape(n_rows, 2 * n_features)
        )


def _head_stamp(model: PreparedModel) -> Stamp:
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
    return Stamp(parts)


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
