"""A prepared model as the messages of bundle.proto."""

import hashlib
import json

from google.protobuf.struct_pb2 import ListValue

from triad_server.engine.prepared import CheckRows, PreparedModel
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.exact import ExactAttribution
from triad_server.reasons.baselines import Baseline
from triad_server.wire import metadata
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as pb


def bundle_message(model: PreparedModel) -> pb.Bundle:
    return pb.Bundle(
        content=_content(model).SerializeToString(deterministic=True),
        model_digest=model_digest(model),
        check_rows=_check_rows(model.check_rows),
        native_model=model.native_model,
        notes=model.notes,
    )


def model_digest(model: PreparedModel) -> str:
    """Scorers send this to name their model, so its recipe can never change within a format."""
    encoding = [
        [f.name, f.categorical, f.levels, f.codes, f.truncates] for f in model.schema.features
    ]
    parts = [model.scorer.scoring_model, model.link.kind.value, model.link.scale, encoding]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _content(model: PreparedModel) -> pb.Content:
    attribution = model.attribution
    return pb.Content(
        library=model.scorer.library,
        scoring_model=model.scorer.scoring_model,
        link=metadata.link_message(model.link),
        features=(
            pb.EncodedFeature(
                feature=metadata.feature_message(f), codes=f.codes, truncates=f.truncates
            )
            for f in model.schema.features
        ),
        exact=_exact(attribution) if isinstance(attribution, ExactAttribution) else None,
        approximate=pb.Approximate(
            replicas=attribution.replica_texts, replica_scales=attribution.replica_scales.tolist()
        )
        if isinstance(attribution, ApproximateAttribution)
        else None,
        tau2=model.tau2.tolist(),
        tau2_method=model.tau2_method,
        support=(pb.Support(**vars(support)) for support in model.support),
        catalog=metadata.catalog_message(model.catalog),
        policy=metadata.policy_message(model.policy) if model.policy else None,
        all_baseline=_baseline(model.baselines["all"]),
        cutoff_baseline=_baseline(model.baselines.get("cutoff")),
    )


def _exact(attribution: ExactAttribution) -> pb.Exact:
    terms = (
        pb.ExactTerm(
            term=metadata.term_message(term),
            replica_f=None if term.replica_f is None else term.replica_f.ravel().tolist(),
        )
        for term in attribution.terms
    )
    return pb.Exact(intercept=attribution.intercept, terms=terms, decay=attribution.decay)


def _baseline(baseline: Baseline | None) -> pb.BaselineMeans | None:
    if baseline is None:
        return None
    return pb.BaselineMeans(
        overall=baseline.overall.tolist(), where_observed=baseline.where_observed.tolist()
    )


def _check_rows(check: CheckRows) -> pb.CheckRows:
    rows = [ListValue() for _ in check.values]
    for row, values in zip(rows, check.values, strict=True):
        row.extend(values)
    return pb.CheckRows(
        rows=rows,
        raw_scores=check.raw_scores.tolist(),
        scored_by=check.scored_by,
        contributions=None if check.contributions is None else check.contributions.ravel().tolist(),
    )
