"""A model's description, to protobuf and back. GetModel and the bundle share these messages."""

from collections.abc import Iterable

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Floats
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.terms import Axis, TermData, shape_of
from triad_server.reasons.catalog import Catalog, FeatureCodes, SpecialValue
from triad_server.reasons.policy import Adverse, BaselineName, PointsScale, ReasonPolicy
from triad_server.wire.generated.v1 import explanation_pb2
from triad_server.wire.generated.v1 import model_pb2 as pb

MODES = {"exact": pb.MODE_EXACT, "approximate": pb.MODE_APPROXIMATE}
BASELINES: dict[BaselineName, explanation_pb2.Baseline.ValueType] = {
    "all": explanation_pb2.BASELINE_ALL,
    "cutoff": explanation_pb2.BASELINE_CUTOFF,
}
_ADVERSE: dict[Adverse, pb.Adverse.ValueType] = {"high": pb.ADVERSE_HIGH, "low": pb.ADVERSE_LOW}


def floats_from(values: Iterable[float]) -> Floats:
    return np.array(values, dtype=np.float64)


def model_message(model: PreparedModel, ref: pb.ModelRef) -> pb.Model:
    return pb.Model(
        ref=ref,
        features=map(feature_message, model.schema.features),
        library=model.scorer.library,
        link=link_message(model.link),
        intercept=model.attribution.intercept,
        policy=policy_message(model.reason_policy),
        catalog=catalog_message(model.catalog),
        shrinkage=(
            pb.Shrinkage(term=row.term, tau2=row.tau2, sigma2=row.sigma2, k=row.k)
            for row in model.shrinkage
        ),
        tau2_method=model.tau2_method,
    )


def feature_message(feature: Feature) -> pb.Feature:
    kind = pb.FEATURE_KIND_CATEGORICAL if feature.categorical else pb.FEATURE_KIND_NUMERIC
    return pb.Feature(name=feature.name, kind=kind, levels=feature.levels)


def link_message(link: Link) -> pb.Link:
    return pb.Link(kind=link.kind.value, scale=link.scale)


def link_from(message: pb.Link) -> Link:
    return Link(LinkKind(message.kind), message.scale)


def term_message(term: TermData) -> pb.Term:
    axes = (
        pb.Axis(
            feature=axis.feature.name,
            size=axis.size,
            edges=axis.edges.tolist(),
            edge_in_upper_bin=axis.edge_in_upper_bin,
            levels=axis.feature.levels,
        )
        for axis in term.axes
    )
    f, v, n = (tensor.ravel().tolist() for tensor in (term.f, term.v, term.n))
    return pb.Term(name=term.name, axes=axes, f=f, v=v, n=n)


def term_from(message: pb.Term, schema: Schema, replica_f: Floats) -> TermData:
    axes = tuple(
        Axis(
            schema.features[schema.positions[a.feature]], floats_from(a.edges), a.edge_in_upper_bin
        )
        for a in message.axes
    )
    shape = shape_of(axes)
    f, v, n = (floats_from(tensor).reshape(shape) for tensor in (message.f, message.v, message.n))
    return TermData(f, v, n, axes, replica_f.reshape(-1, *shape) if len(replica_f) else None)


def policy_message(policy: ReasonPolicy) -> pb.ReasonPolicy:
    return pb.ReasonPolicy(
        adverse=_ADVERSE[policy.adverse],
        cutoff=policy.cutoff,
        baseline=BASELINES[policy.baseline],
        max_reasons=policy.max_reasons,
        min_gap=policy.min_gap,
        min_share=policy.min_share,
        min_insufficient_share=policy.min_insufficient_share,
        points=pb.PointsScale(**vars(policy.points)) if policy.points else None,
    )


def policy_from(message: pb.ReasonPolicy) -> ReasonPolicy:
    scale = message.points
    return ReasonPolicy(
        adverse={number: name for name, number in _ADVERSE.items()}[message.adverse],
        cutoff=message.cutoff if message.HasField("cutoff") else None,
        baseline={number: name for name, number in BASELINES.items()}[message.baseline],
        max_reasons=message.max_reasons,
        min_gap=message.min_gap,
        min_share=message.min_share,
        min_insufficient_share=message.min_insufficient_share,
        points=PointsScale(scale.base_score, scale.base_odds, scale.points_to_double)
        if message.HasField("points")
        else None,
    )


def catalog_message(catalog: Catalog) -> pb.Catalog:
    def specials(values: Iterable[SpecialValue]) -> list[pb.SpecialValue]:
        return [pb.SpecialValue(**vars(special)) for special in values]

    return pb.Catalog(
        placeholder=catalog.placeholder,
        codes=(pb.ReasonCode(code=code, text=text) for code, text in catalog.codes.items()),
        features=(
            pb.FeatureCodes(
                feature=name,
                code=entry.code,
                missing_code=entry.missing_code,
                density_code=entry.density_code or "",
                special=specials(entry.special),
            )
            for name, entry in catalog.features.items()
        ),
        special=specials(catalog.special),
    )


def catalog_from(message: pb.Catalog) -> Catalog:
    def specials(values: Iterable[pb.SpecialValue]) -> tuple[SpecialValue, ...]:
        return tuple(SpecialValue(s.value, s.code, s.missing) for s in values)

    features = {
        f.feature: FeatureCodes(f.code, f.missing_code, f.density_code or None, specials(f.special))
        for f in message.features
    }
    codes = {entry.code: entry.text for entry in message.codes}
    return Catalog(codes, features, specials(message.special), message.placeholder)
