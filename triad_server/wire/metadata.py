"""A model's description, to protobuf and back. GetModel and the bundle share these messages."""

from collections.abc import Mapping, Sequence

from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import Holdout, Provenance
from triad_server.engine.rare_levels import RARE_LABEL, shown_levels
from triad_server.engine.score_range import Ranges, possible_range, training_range
from triad_server.model.arrays import Floats
from triad_server.model.expression_text import expression_text
from triad_server.model.link import Calibration, Link, LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.terms import Axis, TermData, shape_of
from triad_server.reasons.policy import Adverse, BaselineName, PointsScale, ReasonPolicy
from triad_server.wire.by_name import floats_from, instance_of, message_of
from triad_server.wire.catalogs import catalog_message
from triad_server.wire.generated.v1 import explanation_pb2
from triad_server.wire.generated.v1 import model_pb2 as pb

MODES = {"exact": pb.MODE_EXACT, "approximate": pb.MODE_APPROXIMATE}
BASELINES: dict[BaselineName, explanation_pb2.Baseline.ValueType] = {
    "all": explanation_pb2.BASELINE_ALL,
    "cutoff": explanation_pb2.BASELINE_CUTOFF,
}
_ADVERSE: dict[Adverse, pb.Adverse.ValueType] = {"high": pb.ADVERSE_HIGH, "low": pb.ADVERSE_LOW}


def model_message(model: PreparedModel, ref: pb.ModelRef) -> pb.Model:
    """Describe a model to callers, without its rare levels."""
    shown, applicants = shown_levels(model), model.reference.applicants
    return pb.Model(
        ref=ref,
        features=(_shown_feature(each, model.schema, shown) for each in model.schema.features),
        library=model.provenance.framework,
        link=message_of(pb.Link, model.link),
        intercept=model.attribution.intercept,
        policy=policy_message(model.reason_policy),
        catalog=catalog_message(model.catalog),
        shrinkage=(message_of(pb.Shrinkage, row) for row in model.shrinkage),
        tau2_method=model.tau2_method,
        possible_scores=_range_message(possible_range(model)),
        training_scores=_range_message(training_range(model)),
        provenance=provenance_message(model.provenance),
        older_rules=model.has_older_rules,
        applicant_rows=applicants.bands.n_rows if applicants else 0,
    )


def _shown_feature(
    feature: Feature, schema: Schema, shown: Mapping[str, Sequence[str | None]]
) -> pb.Feature:
    message = feature_message(feature, [each for each in shown[feature.name] if each is not None])
    if feature.expression:
        message.expression = expression_text(feature.expression, schema.fields)
    return message


def _range_message(ranges: Ranges) -> pb.ScoreRange | None:
    intervals = {scale: pb.Interval(low=low, high=high) for scale, (low, high) in ranges.items()}
    return pb.ScoreRange(**intervals) if intervals else None


def provenance_message(provenance: Provenance) -> pb.Provenance:
    metric, value = provenance.holdout or ("", 0.0)
    plain = {name: each for name, each in vars(provenance).items() if name != "holdout"}
    return pb.Provenance(**plain, holdout_metric=metric, holdout_value=value)


def provenance_from(message: pb.Provenance) -> Provenance:
    holdout = Holdout(message.holdout_metric, message.holdout_value)
    return instance_of(
        Provenance,
        message,
        versions=dict(message.versions),
        holdout=holdout if holdout.metric else None,
    )


def feature_message(feature: Feature, levels: Sequence[str]) -> pb.Feature:
    """Write a feature with these of its levels: all for a bundle, but no rare one for a caller."""
    kind = pb.FEATURE_KIND_CATEGORICAL if feature.categorical else pb.FEATURE_KIND_NUMERIC
    message = pb.Feature(name=feature.name, kind=kind, levels=levels)
    message.text_form = feature.text_form.example if feature.text_form else ""
    message.refuses_missing = not feature.takes_missing
    message.refuses_unseen = not feature.takes_unseen
    if isinstance(feature.fill, str):
        message.fill.string_value = feature.fill
    elif feature.fill is not None:
        message.fill.number_value = feature.fill
    return message


def link_from(message: pb.Link) -> Link:
    calibration = own_points = None
    if message.HasField("calibration"):
        calibration = instance_of(Calibration, message.calibration)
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
        message_of(pb.Axis, a, feature=a.feature.name, levels=a.feature.levels) for a in term.axes
    )
    return message_of(pb.Term, term, axes=axes)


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
    adverse, baseline = _ADVERSE[policy.adverse], BASELINES[policy.baseline]
    return message_of(pb.ReasonPolicy, policy, adverse=adverse, baseline=baseline)


def policy_from(message: pb.ReasonPolicy) -> ReasonPolicy:
    return instance_of(
        ReasonPolicy,
        message,
        adverse={number: name for name, number in _ADVERSE.items()}[message.adverse],
        baseline={number: name for name, number in BASELINES.items()}[message.baseline],
        points=instance_of(PointsScale, message.points) if message.HasField("points") else None,
    )
