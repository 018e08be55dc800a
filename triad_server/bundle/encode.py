"""A prepared model as the messages of a bundle."""

from google.protobuf.struct_pb2 import ListValue

from triad_server.bundle.scoring_models import identity_of, model_digest, scoring_message
from triad_server.engine.check_rows import CheckRows
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.reference import Reference
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.exact import ExactAttribution
from triad_server.reasons.baselines import Baseline
from triad_server.wire import metadata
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
    attribution, rule_set = model.attribution, model.reference.rule_set
    return pb.Content(
        features=(
            shared.EncodedFeature(
                feature=metadata.feature_message(f),
                codes=f.codes,
                truncates=f.truncates,
                negative_fractions_unseen=f.negative_fractions_unseen,
                missing_marker=f.missing_marker,
            )
            for f in model.schema.features
        ),
        model=scoring_message(model.scorer, identity_of(model.scorer)),
        exact=_exact(attribution) if isinstance(attribution, ExactAttribution) else None,
        approximate=pb.Approximate(
            replicas=map(scoring_message, attribution.replicas),
            replica_scales=attribution.replica_scales.tolist(),
        )
        if isinstance(attribution, ApproximateAttribution)
        else None,
        tau2=model.tau2.tolist(),
        tau2_method=model.tau2_method,
        support=(shared.Support(**vars(support)) for support in model.reference.support),
        catalog=metadata.catalog_message(model.catalog),
        policy=metadata.policy_message(model.policy) if model.policy else None,
        all_baseline=_baseline(model.baselines["all"]),
        cutoff_baseline=_baseline(model.baselines.get("cutoff")),
        profile=_profile(model.reference),
        missing_spellings=model.missing_spellings,
        rule_set=RuleSet(**{**vars(rule_set), "rules": sorted(rule_set.rules)}),
    )


def _exact(attribution: ExactAttribution) -> shared.Exact:
    terms = (
        shared.ExactTerm(
            term=metadata.term_message(term),
            replica_f=None if term.replica_f is None else term.replica_f.ravel().tolist(),
        )
        for term in attribution.terms
    )
    return shared.Exact(intercept=attribution.intercept, terms=terms, decay=attribution.decay)


def _baseline(baseline: Baseline | None) -> shared.BaselineMeans | None:
    if baseline is None:
        return None
    return shared.BaselineMeans(
        overall=baseline.overall.tolist(), where_observed=baseline.where_observed.tolist()
    )


def _profile(reference: Reference) -> profile_pb.Profile | None:
    if (profile := reference.profile) is None:
        return None
    features = (
        profile_pb.FeatureProfile(
            edges=each.axis.edges.tolist(),
            rows=each.rows.tolist(),
            weight=None if (each.weight == each.rows).all() else each.weight.tolist(),
            contribution=each.contribution.tolist(),
            rest=each.rest.tolist(),
            rest_error=each.rest_error.tolist(),
            observed_rest=each.observed_rest,
            rank_cuts=each.rank_cuts.tolist(),
            rank_rows=each.rank_rows.tolist(),
            whole_numbers=each.whole_numbers,
            citations=citations.tolist(),
        )
        for each, citations in zip(profile.features, reference.citations, strict=True)
    )
    bands = {name: values.ravel().tolist() for name, values in vars(profile.bands).items()}
    return profile_pb.Profile(features=features, bands=profile_pb.ScoreBands(**bands))


def _check_rows(check: CheckRows) -> shared.CheckRows:
    rows = [ListValue() for _ in check.values]
    for row, values in zip(rows, check.values, strict=True):
        row.extend(values)
    return shared.CheckRows(
        rows=rows,
        raw_scores=check.raw_scores.tolist(),
        scored_by=check.scored_by,
        contributions=None if check.contributions is None else check.contributions.ravel().tolist(),
    )
