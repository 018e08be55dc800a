"""The messages of bundle.proto as a prepared model. Nothing in them is taken on trust."""

import math
from collections.abc import Iterable
from typing import cast

import numpy as np

from triad_server.engine.prepared import CheckRows, PreparedModel
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.attribution import Attribution
from triad_server.method.exact import ExactAttribution
from triad_server.method.shrinkage import Tau2Method
from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest
from triad_server.model.schema import Feature, Schema
from triad_server.model.scorer import Scorer
from triad_server.model.states import Support
from triad_server.reasons.baselines import Baseline
from triad_server.scoring.ebm_json import read_ebm_json
from triad_server.scoring.ebm_scorer import EbmScorer
from triad_server.scoring.lightgbm_scorer import LightGbmScorer
from triad_server.scoring.lightgbm_text import read_lightgbm_text
from triad_server.wire import metadata
from triad_server.wire.applicants import native
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as pb
from triad_server.wire.generated.v1.model_pb2 import FEATURE_KIND_CATEGORICAL
from triad_server.wire.metadata import floats_from


def model_from(bundle: pb.Bundle) -> PreparedModel:
    """Raises ValueError or LookupError where the parts do not fit together."""
    content = pb.Content.FromString(bundle.content)
    schema = Schema(tuple(map(_feature, content.features)))
    scorer, forest = _scorer(content, schema)
    attribution: Attribution
    if content.HasField("exact"):
        attribution, n_terms = _exact(content.exact, schema), len(content.exact.terms)
    else:
        attribution, n_terms = _approximate(content.approximate, schema, forest), len(schema)
    tau2 = _finite(content.tau2, n_terms)
    _require((tau2 >= 0).all() and content.tau2_method in ("mom", "mle"), "tau2")
    baselines = {"all": _baseline(content.all_baseline, n_terms)}
    if content.policy.HasField("cutoff"):
        baselines["cutoff"] = _baseline(content.cutoff_baseline, n_terms)
    return PreparedModel(
        schema=schema,
        scorer=scorer,
        link=metadata.link_from(content.link),
        attribution=attribution,
        tau2=tau2,
        tau2_method=cast(Tau2Method, content.tau2_method),
        support=list(map(_support, content.support)),
        catalog=metadata.catalog_from(content.catalog),
        policy=metadata.policy_from(content.policy) if content.HasField("policy") else None,
        baselines=baselines,
        check_rows=_check_rows(bundle.check_rows, content),
        native_model=bundle.native_model,
        notes=dict(bundle.notes),
    )


def _require(condition: bool | np.bool_, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} does not fit the rest")


def _finite(values: Iterable[float], count: int) -> Floats:
    numbers = floats_from(values)
    _require(len(numbers) == count and np.isfinite(numbers).all(), "list of numbers")
    return numbers


def _feature(message: pb.EncodedFeature) -> Feature:
    feature = message.feature
    categorical = feature.kind == FEATURE_KIND_CATEGORICAL
    levels, codes = tuple(feature.levels), tuple(message.codes)
    return Feature(feature.name, categorical, levels, codes, message.truncates)


def _scorer(content: pb.Content, schema: Schema) -> tuple[Scorer, Forest | None]:
    if content.library == "ebm":
        ebm = read_ebm_json(content.scoring_model)
        _require(ebm.schema == schema, "feature list")
        return EbmScorer(ebm), None
    _require(content.library == "lightgbm", "library")
    booster = read_lightgbm_text(content.scoring_model)
    return LightGbmScorer(booster, schema), booster.forest


def _exact(message: pb.Exact, schema: Schema) -> ExactAttribution:
    _require(0 <= message.decay < math.inf, "decay")
    _require(all(entry.term.axes for entry in message.terms), "list of terms")
    terms = [metadata.term_from(e.term, schema, floats_from(e.replica_f)) for e in message.terms]
    return ExactAttribution(schema, message.intercept, terms, message.decay)


def _approximate(
    message: pb.Approximate, schema: Schema, served: Forest | None
) -> ApproximateAttribution:
    if served is None:
        raise ValueError("it has neither terms nor trees")
    replicas = [read_lightgbm_text(text).forest for text in message.replicas]
    _require(len(replicas) >= 2 and all(r.n_features == len(schema) for r in replicas), "replicas")
    scales = _finite(message.replica_scales, len(replicas)).tolist()
    return ApproximateAttribution(schema, served, replicas, message.replicas, scales)


def _support(message: pb.Support) -> Support:
    _require(message.spread > 0 and not np.isnan([message.low, message.high]).any(), "range")
    seen = tuple(message.values_seen)
    clean = message.clean_value if message.HasField("clean_value") else None
    return Support(message.low, message.high, message.spread, message.missing_seen, seen, clean)


def _baseline(message: pb.BaselineMeans, n_terms: int) -> Baseline:
    return Baseline(_finite(message.overall, n_terms), _finite(message.where_observed, n_terms))


def _check_rows(message: pb.CheckRows, content: pb.Content) -> CheckRows:
    values = [list(map(native, row.values)) for row in message.rows]
    _require(len(values) > 0, "list of check rows")
    contributions = None
    if content.HasField("approximate"):
        shape = (-1, 1 + len(content.approximate.replicas), len(content.features))
        contributions = floats_from(message.contributions).reshape(shape)
        _require(0 < len(contributions) <= len(values), "list of check rows")
    return CheckRows(
        values, _finite(message.raw_scores, len(values)), message.scored_by, contributions
    )
