"""A model's description, to protobuf and back. GetModel and the bundle share these messages."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import Holdout, Provenance
from triad_server.engine.rare_levels import RARE_LABEL, shown_levels
from triad_server.engine.score_range import Ranges, possible_range, training_range
from triad_server.model.arrays import Floats
from triad_server.model.link import Calibration, Link, LinkKind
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
    """Describe a model to callers, without its rare levels."""
    shown = shown_levels(model)
    return pb.Model(
        ref=ref,
        features=(
            _feature_message(feature, [level for level in shown[feature.name] if level is not None])
            for feature in model.schema.features
        ),
        library=model.provenance.framework,
        link=link_message(model.link),
        intercept=model.attribution.intercept,
        policy=policy_message(model.reason_policy),
        catalog=catalog_message(model.catalog),
        shrinkage=(
            pb.Shrinkage(term=row.term, tau2=row.tau2, sigma2=row.sigma2, k=row.k)
            for row in model.shrinkage
        ),
        tau2_method=model.tau2_method,
        possible_scores=_range_message(possible_range(model)),
        training_scores=_range_message(training_range(model)),
        provenance=provenance_message(model.provenance),
    )


def _range_message(ranges: Ranges) -> pb.ScoreRange | None:
    intervals = {scale: pb.Interval(low=low, high=high) for scale, (low, high) in ranges.items()}
    return pb.ScoreRange(**intervals) if intervals else None


def provenance_message(provenance: Provenance) -> pb.Provenance:
    metric, value = provenance.holdout or ("", 0.0)
    plain = {name: each for name, each in vars(provenance).items() if name != "holdout"}
    return pb.Provenance(**plain, holdout_metric=metric, holdout_value=value)


def provenance_from(message: pb.Provenance) -> Provenance:
    holdout = Holdout(message.holdout_metric, message.holdout_value)
    return Provenance(
        framework=message.framework,
        training_rows=message.training_rows,
        fingerprint=message.fingerprint,
        weighted=message.weighted,
        seed=message.seed if message.HasField("seed") else None,
        versions=dict(message.versions),
        holdout=holdout if holdout.metric else None,
        declined_rows=message.declined_rows if message.HasField("declined_rows") else None,
        monotone=tuple(message.monotone),
        coded_monotone=tuple(message.coded_monotone),
    )


def feature_message(feature: Feature) -> pb.Feature:
    """Write a feature for a bundle, with all its levels."""
    return _feature_message(feature, feature.levels)


def _feature_message(feature: Feature, levels: Sequence[str]) -> pb.Feature:
    kind = pb.FEATURE_KIND_CATEGORICAL if feature.categorical else pb.FEATURE_KIND_NUMERIC
    message = pb.Feature(name=feature.name, kind=kind, levels=levels)
    message.refuses_missing, message.refuses_unseen = (
        not feature.takes_missing,
        not feature.takes_unseen,
    )
    if isinstance(feature.fill, str):
        message.fill.string_value = feature.fill
    elif feature.fill is not None:
        message.fill.number_value = feature.fill
    return message


def link_message(link: Link) -> pb.Link:
    calibration = pb.Calibration(**vars(link.calibration)) if link.calibration else None
    return pb.Link(
        kind=link.kind.value, scale=link.scale, calibration=calibration, own_points=link.own_points
    )


def link_from(message: pb.Link) -> Link:
    calibration = own_points = None
    if message.HasField("calibration"):
        given = message.calibration
        curve = tuple(given.knots), tuple(given.probabilities)
        calibration = Calibration(given.reads_probability, given.slope, given.offset, *curve)
    if message.own_points:
        offset, factor = message.own_points
        own_points = offset, factor
    return Link(LinkKind(message.kind), message.scale, calibration, own_points)


def shown_term_message(term: TermData, shown: Mapping[str, Sequence[str | None]]) -> pb.Term:
    """Describe a term to callers. A rare level keeps its slot in the tensors, but not its name."""
    message = term_message(term)
    for axis in message.axes:
        axis.levels[:] = [RARE_LABEL if level is None else level for level in shown[axis.feature]]
    return message


def term_message(term: TermData) -> pb.Term:
    """Write a term for a bundle, with all its levels."""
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
    slope, pivot = (None if each is None else each.tolist() for each in (term.slope, term.pivot))
    return pb.Term(name=term.name, axes=axes, f=f, v=v, n=n, slope=slope, pivot=pivot)


def term_from(message: pb.Term, schema: Schema, replica_f: Floats) -> TermData:
    """Read a term. `replica_f` holds each replica's tensor, flattened, and may be empty."""
    axes = tuple(
        Axis(
            schema.features[schema.positions[a.feature]], floats_from(a.edges), a.edge_in_upper_bin
        )
        for a in message.axes
    )
    shape = shape_of(axes)
    f, v, n = (floats_from(tensor).reshape(shape) for tensor in (message.f, message.v, message.n))
    replicas = replica_f.reshape(-1, *shape) if len(replica_f) else None
    line = (floats_from(message.slope), floats_from(message.pivot)) if message.slope else ()
    return TermData(f, v, n, axes, replicas, *line)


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
                high_code=entry.high_code or "",
                low_code=entry.low_code or "",
                either_way=entry.either_way,
            )
            for name, entry in catalog.features.items()
        ),
        special=specials(catalog.special),
        either_way=catalog.either_way,
        inquiries=catalog.inquiries,
    )


def catalog_from(message: pb.Catalog) -> Catalog:
    def specials(values: Iterable[pb.SpecialValue]) -> tuple[SpecialValue, ...]:
        return tuple(SpecialValue(s.value, s.code, s.missing) for s in values)

    features = {
        f.feature: FeatureCodes(
            f.code,
            f.missing_code,
            f.density_code or None,
            specials(f.special),
            f.high_code or None,
            f.low_code or None,
            f.either_way,
        )
        for f in message.features
    }
    codes = {entry.code: entry.text for entry in message.codes}
    return Catalog(
        codes,
        features,
        specials(message.special),
        message.placeholder,
        message.either_way,
        tuple(message.inquiries),
    )
