"""A prepared model as the messages of a bundle."""

import numpy as np
from google.protobuf.struct_pb2 import ListValue

from triad_server.bundle.scoring_models import identity_of, model_digest, scoring_message
from triad_server.engine.check_rows import CheckRows
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.reference import Reference
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats
from triad_server.model.profile import FeatureProfile, Profile
from triad_server.reasons.baselines import Baseline
from triad_server.wire import metadata
from triad_server.wire.by_name import message_of
from triad_server.wire.catalogs import catalog_message
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as shared
from triad_server.wire.generated.bundle.v2 import bundle_pb2 as profile_pb
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb
from triad_server.wire.generated.bundle.v3.rules_pb2 import RuleSet


def bundle_message(model: PreparedModel) -> pb.Bundle:
    native_name, native_model = model.native or ("", b"")
    return pb.Bundle(
        content=_content(model).SerializeToString(deterministic=True),
        model_digest=model_digest(model.scorer),
        check_rows=_check_rows(model.check_rows),
        native_name=native_name,
        native_model=native_model,
        provenance=metadata.provenance_message(model.provenance),
    )


def _content(model: PreparedModel) -> pb.Content:
    attribution, reference = model.attribution, model.reference
    return message_of(
        pb.Content,
        model,
        features=(
            message_of(
                shared.EncodedFeature, each, feature=metadata.feature_message(each, each.levels)
            )
            for each in model.schema.features
        ),
        model=scoring_message(model.scorer, identity_of(model.scorer)),
        exact=_exact(attribution) if isinstance(attribution, ExactAttribution) else None,
        approximate=_approximate(attribution)
        if isinstance(attribution, ApproximateAttribution)
        else None,
        support=(message_of(shared.Support, each) for each in reference.support),
        catalog=catalog_message(model.catalog),
        policy=metadata.policy_message(model.policy) if model.policy else None,
        all_baseline=_baseline(model.baselines["all"]),
        cutoff_baseline=_baseline(model.baselines.get("cutoff")),
        profile=_profile(reference),
        rule_set=message_of(RuleSet, reference.rule_set, rules=sorted(reference.rule_set.rules)),
        applicants=_applicants(reference.applicants) if reference.applicants else None,
        counted_letters=reference.counted_letters,
    )


def _exact(attribution: ExactAttribution) -> shared.Exact:
    terms = (
        message_of(shared.ExactTerm, term, term=metadata.term_message(term))
        for term in attribution.terms
    )
    return message_of(shared.Exact, attribution, terms=terms)


def _approximate(attribution: ApproximateAttribution) -> pb.Approximate:
    return message_of(
        pb.Approximate, attribution, replicas=map(scoring_message, attribution.replicas)
    )


def _baseline(baseline: Baseline | None) -> shared.BaselineMeans | None:
    return message_of(shared.BaselineMeans, baseline) if baseline else None


def _profile(reference: Reference) -> profile_pb.Profile | None:
    if (profile := reference.profile) is None:
        return None
    features = (
        message_of(
            profile_pb.FeatureProfile,
            each,
            edges=each.axis.edges,
            weight=_weight_unless_rows(each),
            common_values=None if np.isnan(each.common_values).all() else each.common_values,
            citations=citations,
        )
        for each, citations in zip(profile.features, reference.citations, strict=True)
    )
    return message_of(profile_pb.Profile, profile, features=features)


def _applicants(applicants: Profile) -> pb.Applicants:
    features = (
        message_of(pb.SlotCounts, each, weight=_weight_unless_rows(each))
        for each in applicants.features
    )
    return message_of(pb.Applicants, applicants, features=features)


def _weight_unless_rows(feature: FeatureProfile) -> Floats | None:
    return None if (feature.weight == feature.rows).all() else feature.weight


def _check_rows(check: CheckRows) -> shared.CheckRows:
    rows = [ListValue() for _ in check.values]
    for row, values in zip(rows, check.values, strict=True):
        row.extend(values)
    return message_of(shared.CheckRows, check, rows=rows)
