"""The messages of a bundle as a prepared model. Nothing in them is taken on trust.

Each function raises ValueError or LookupError where the parts do not fit together.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import numpy as np

from triad_server.bundle.parts import Parts
from triad_server.bundle.scoring_models import scoring_model_from
from triad_server.engine.check_rows import CheckRows
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import NativeFile
from triad_server.engine.reference import Reference
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.attribution import Attribution
from triad_server.method.exact import ExactAttribution
from triad_server.method.shrinkage import Tau2Method
from triad_server.model.arrays import Floats, Ints
from triad_server.model.profile import FeatureProfile, Profile, ScoreBands
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.states import Support
from triad_server.model.terms import Axis
from triad_server.model.text_forms import text_form
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.standing import Direction
from triad_server.wire import metadata
from triad_server.wire.applicants import native
from triad_server.wire.by_name import floats_from, instance_of
from triad_server.wire.catalogs import catalog_from
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as shared
from triad_server.wire.generated.bundle.v2 import bundle_pb2 as profile_pb
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb
from triad_server.wire.generated.bundle.v3 import rules_pb2
from triad_server.wire.generated.v1.model_pb2 import FEATURE_KIND_CATEGORICAL


def model_from(parts: Parts[pb.Bundle], models: Parts[pb.Content]) -> PreparedModel:
    bundle, content = parts.rest, models.rest
    scorer = scoring_model_from(models.one("model"), schema_from(content.features))
    catalog = catalog_from(content.catalog)
    attribution: Attribution
    if content.HasField("exact"):
        _require(not models.each("approximate"), "mode")
        attribution = _exact(content.exact, scorer.schema)
    else:
        attribution = _approximate(models.one("approximate"), scorer)
    exported = NativeFile(bundle.native_name, bytes(parts.one("native_model")))
    n_terms = len(attribution.membership.terms)
    tau2 = _finite(content.tau2, n_terms)
    _require((tau2 >= 0).all() and content.tau2_method in ("mom", "mle"), "tau2")
    baselines = {"all": _baseline(content.all_baseline, n_terms)}
    if content.policy.HasField("cutoff"):
        baselines["cutoff"] = _baseline(content.cutoff_baseline, n_terms)
    # `triad export` writes a file of this name, so the name must not be a path.
    _require(bundle.native_name.replace(".", "", 1).isalnum() or not bundle.native_name, "export")
    return PreparedModel(
        scorer=scorer,
        attribution=attribution,
        tau2=tau2,
        tau2_method=cast(Tau2Method, content.tau2_method),
        reference=_reference(content, scorer, catalog, n_terms),
        catalog=catalog,
        policy=metadata.policy_from(content.policy) if content.HasField("policy") else None,
        baselines=baselines,
        missing_spellings=tuple(content.missing_spellings),
        check_rows=_check_rows(bundle.check_rows, attribution),
        native=exported if bundle.native_name else None,
        provenance=metadata.provenance_from(bundle.provenance),
    )


def schema_from(messages: Iterable[shared.EncodedFeature]) -> Schema:
    def feature_from(message: shared.EncodedFeature) -> Feature:
        feature = message.feature
        fill = native(feature.fill)
        return Feature(
            name=feature.name,
            categorical=feature.kind == FEATURE_KIND_CATEGORICAL,
            levels=tuple(feature.levels),
            codes=tuple(message.codes),
            truncates=message.truncates,
            takes_missing=not feature.refuses_missing,
            takes_unseen=not feature.refuses_unseen,
            fill=fill if isinstance(fill, str | float) else None,
            negative_fractions_unseen=message.negative_fractions_unseen,
            missing_marker=message.missing_marker if message.HasField("missing_marker") else None,
            text_form=text_form(feature.text_form) if feature.text_form else None,
        )

    return Schema(tuple(map(feature_from, messages)))


def _require(condition: bool | np.bool_, part: str) -> None:
    if not condition:
        raise ValueError(f"its {part} does not fit the rest")


def _finite(values: Iterable[float], count: int) -> Floats:
    numbers = floats_from(values)
    _require(len(numbers) == count and np.isfinite(numbers).all(), "list of numbers")
    return numbers


def _counts(values: Iterable[int], count: int) -> Ints:
    counts = np.array(values, dtype=np.intp)
    _require(len(counts) == count and ((counts >= 0) & (counts < 2**32)).all(), "list of counts")
    return counts


def _exact(message: shared.Exact, schema: Schema) -> ExactAttribution:
    _require(0 <= message.decay < math.inf, "decay")
    _require(all(entry.term.axes for entry in message.terms), "list of terms")
    terms = [metadata.term_from(e.term, schema, floats_from(e.replica_f)) for e in message.terms]
    return ExactAttribution(schema, message.intercept, terms, message.decay)


def _approximate(data: memoryview, served: ScoringModel) -> ApproximateAttribution:
    parts = Parts(pb.Approximate, data, "replicas")
    message = parts.known()
    replicas = [scoring_model_from(replica, served.schema) for replica in parts.each("replicas")]
    _require(len(replicas) >= 2, "list of replicas")
    return ApproximateAttribution(served, replicas, _finite(message.replica_scales, len(replicas)))


def _reference(
    content: pb.Content, scorer: ScoringModel, catalog: Catalog, n_terms: int
) -> Reference:
    schema, support = scorer.schema, list(map(_support, content.support))
    rule_set = _rule_set(content.rule_set)
    if not content.HasField("profile"):
        _require(Rule.CONFIRM_WITH_MODEL not in rule_set, "rule set")
        _require(not content.HasField("applicants"), "list of applicants")
        return Reference(rule_set, support, None, np.zeros((len(schema), len(Direction)), np.intp))
    messages = content.profile.features
    features = [
        _feature_profile(message, feature, len(catalog.specials_of(feature.name)))
        for message, feature in zip(messages, schema.features, strict=True)
    ]
    citations = np.array([_counts(message.citations, len(Direction)) for message in messages])
    profile = Profile(features, _bands(content.profile.bands, n_terms))
    unit, applicants = profile.bands.score_unit(scorer.link), None
    if content.HasField("applicants"):
        applicants = _applicants(content.applicants, profile, n_terms)
    _require(content.counted_letters >= 0, "count of letters")
    return Reference(
        rule_set, support, profile, citations, unit, applicants, content.counted_letters
    )


def _applicants(message: pb.Applicants, training: Profile, n_terms: int) -> Profile:
    bands, features = _bands(message.bands, n_terms), []
    for counts, feature in zip(message.features, training.features, strict=True):
        rows = _counts(counts.rows, len(feature.rows))
        weight = _finite(counts.weight or counts.rows, len(rows))
        fits = rows.sum() == bands.n_rows and (np.sign(weight) == np.sign(rows)).all()
        _require(fits, "list of applicants")
        features.append(replace(feature, rows=rows, weight=weight))
    return Profile(features, bands)


def _rule_set(message: rules_pb2.RuleSet) -> RuleSet:
    if not set(message.rules) <= set(Rule):
        raise ValueError("it has a reason rule that this release does not know of; upgrade TRIAD")
    return instance_of(RuleSet, message, rules=frozenset(map(Rule, message.rules)))


def _feature_profile(
    message: profile_pb.FeatureProfile, feature: Feature, n_specials: int
) -> FeatureProfile:
    axis = Axis(feature, floats_from(message.edges))
    size, errors = axis.size + n_specials, floats_from(message.rest_error)
    _require(len(errors) == size and (errors >= 0).all(), "profile")
    n_cells = len(message.rank_cuts) + 1
    common_values = floats_from(message.common_values or [np.nan] * n_cells)
    _require(len(common_values) == n_cells and not np.isinf(common_values).any(), "profile")
    return FeatureProfile(
        common_values=common_values,
        axis=axis,
        rows=_counts(message.rows, size),
        weight=_finite(message.weight or message.rows, size),
        contribution=_finite(message.contribution, size),
        rest=_finite(message.rest, size),
        rest_error=errors,
        observed_rest=message.observed_rest,
        rank_cuts=Axis(feature, floats_from(message.rank_cuts)).edges,
        rank_rows=_counts(message.rank_rows, n_cells),
        whole_numbers=message.whole_numbers if message.HasField("whole_numbers") else None,
    )


def _bands(message: profile_pb.ScoreBands, n_terms: int) -> ScoreBands:
    count = len(message.rows)
    rows, weight = _counts(message.rows, count), _finite(message.weight, count)
    _require(count > 0 and rows.all() and (weight > 0).all(), "list of score bands")
    by_term = (
        _finite(table, count * n_terms).reshape(count, n_terms)
        for table in (message.overall, message.where_observed, message.observed_weight)
    )
    ends = _finite(message.lowest, count), _finite(message.highest, count)
    return ScoreBands(*ends, rows, weight, *by_term)


def _support(message: shared.Support) -> Support:
    _require(message.spread > 0 and not np.isnan([message.low, message.high]).any(), "range")
    return instance_of(Support, message)


def _baseline(message: shared.BaselineMeans, n_terms: int) -> Baseline:
    return Baseline(_finite(message.overall, n_terms), _finite(message.where_observed, n_terms))


def _check_rows(message: shared.CheckRows, attribution: Attribution) -> CheckRows:
    values = [list(map(native, row.values)) for row in message.rows]
    _require(len(values) > 0, "list of check rows")
    contributions = None
    if isinstance(attribution, ApproximateAttribution):
        shape = (-1, 1 + len(attribution.replicas), attribution.membership.n_features)
        contributions = floats_from(message.contributions).reshape(shape)
        _require(0 < len(contributions) <= len(values), "list of check rows")
    return CheckRows(
        values, _finite(message.raw_scores, len(values)), message.scored_by, contributions
    )
