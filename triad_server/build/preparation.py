"""From a fitted model and its training rows to a prepared model. This happens once, offline."""

import math
from dataclasses import dataclass, field, replace
from importlib.metadata import version

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server import notices
from triad_server.build.applicants import ApplicantData, ScoredRows
from triad_server.build.bundle_size import require_room
from triad_server.build.check_rows import check_rows_of
from triad_server.build.data_checks import note_oddities, require_scores, warn_of_fills
from triad_server.build.doubts import refuse_doubts
from triad_server.build.fitted import FittedModel, checked_rows
from triad_server.build.imputation import filled_rows
from triad_server.build.monotone import coded_features
from triad_server.build.offsets import require_no_offset
from triad_server.build.profile import measure_reference, random_sample
from triad_server.build.replicas import require_usable_replicas
from triad_server.build.screening import warn_of_features
from triad_server.build.stray_codes import warn_of_stray_codes
from triad_server.build.wording import (
    placeholder_catalog,
    require_codes_for_missing,
    require_true_wording,
    with_codes_for_missing,
)
from triad_server.data.frames import checked_weights, model_rows, plain_rows
from triad_server.engine.check_rows import require_agreement
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import Provenance, fingerprint_of
from triad_server.engine.verification import verify
from triad_server.errors import DataError, InputError, ModelError, name_some
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.predictions import require_the_librarys_link
from triad_server.frameworks.training import spread_sample
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.attribution import Attribution, Mode
from triad_server.method.exact_terms import exact_attribution
from triad_server.method.shrinkage import DEFAULT_DECAY, DEFAULT_TAU2_METHOD, Tau2Method
from triad_server.model.arrays import Floats
from triad_server.model.link import Link
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import Adverse, ReasonPolicy
from triad_server.reasons.rule_set import RuleSet
from triad_server.reasons.scales import PolicyChanges

# The replicas' TreeSHAP on every row of a large portfolio would take long, and add nothing to tau2.
REFERENCE_ROWS = 20_000
_BLOCK_ROWS = 65_536
_LINK_ROWS = 10_000


@dataclass(frozen=True)
class Preparation:
    """The user's settings for a bundle. Without `adverse` there are channels, but no reasons."""

    adverse: Adverse | None = None
    policy: PolicyChanges = field(default_factory=PolicyChanges)
    catalog: Catalog | None = None
    mode: Mode | None = None
    tau2_method: Tau2Method = DEFAULT_TAU2_METHOD
    decay: float = DEFAULT_DECAY
    seed: int = 0
    missing_spellings: tuple[str, ...] = ()
    applicants: ApplicantData | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.decay < math.inf:
            raise InputError("the decay must be a finite number, 0 or more")

    def reason_policy(self, link: Link) -> ReasonPolicy | None:
        if self.adverse is not None:
            return self.policy.applied_to(ReasonPolicy(self.adverse), link)
        given = self.policy
        scales = (given.cutoff, given.cutoff_probability, given.cutoff_points, given.points)
        if given.baseline or scales.count(None) < len(scales):
            raise InputError("a cutoff, a baseline and points need adverse='high' or adverse='low'")
        return None


def prepare(
    fitted: FittedModel,
    frame: pd.DataFrame,
    sample_weight: ArrayLike | None,
    settings: Preparation,
    scores: ArrayLike | None = None,
) -> PreparedModel:
    """Check a fitted model against its library and its data, and measure all that a bundle holds.

    `scores` are the user's own raw scores, which every row must match.
    """
    fitted = _with_blanks_for(fitted, settings.adverse)
    if settings.adverse and (objection := fitted.source.why_not_adverse(settings.adverse)):
        raise InputError(objection)
    scorer, schema = fitted.scorer, fitted.schema
    policy = settings.reason_policy(scorer.link)
    keeps_replicas = settings.mode == "approximate" or not scorer.is_additive
    require_room(fitted.source, fitted.replica_scorers if keeps_replicas else [])
    codes = fitted.source.codes_for_missing()
    catalog = settings.catalog or with_codes_for_missing(Catalog.from_names(schema.names), codes)
    catalog.check_fits(schema, scorer.scored_features)
    require_codes_for_missing(catalog, codes)
    if scores is None:
        refuse_doubts(fitted.doubts, fitted.impute)
        require_no_offset(fitted)
    else:
        require_scores(scorer, plain_rows(frame, schema), scores)
    sample_weight = fitted.sample_weight if sample_weight is None else sample_weight
    frame, weights = weighted(frame, sample_weight)
    rows = checked_rows(fitted, frame)
    fingerprint, raw_scores = fingerprint_of(rows, weights), scorer.raw_scores(rows)
    _require_the_librarys_scores(fitted, rows, raw_scores)
    # A sample is enough to prove the link, since a link reads nothing but the score.
    require_the_librarys_link(fitted.source, filled_rows(spread_sample(rows, _LINK_ROWS), schema))
    if policy and settings.policy.min_gap is None:
        min_gap = policy.min_gap * scorer.link.score_unit(raw_scores)
        policy = replace(policy, min_gap=float(f"{min_gap:.2g}"))
    if settings.catalog:  # A catalog gives codes of their own to the special values that it lists.
        del rows  # Free the first encoding before the second is made.
        rows = model_rows(frame, schema, catalog.encoders(schema), order="F")
    note_oddities(schema, rows)
    warn_of_fills(scorer, rows)
    used = schema.with_inputs(scorer.scored_features)
    warn_of_features(schema, rows, used, fitted.keep)
    for at in sorted(used):
        if not (feature := schema.features[at]).categorical:
            declared = [special.value for special in catalog.specials_of(feature.name)]
            warn_of_stray_codes(feature.name, rows[:, at], declared)

    training, applicants = ScoredRows(rows, weights, raw_scores), None
    if settings.applicants:
        applicants = settings.applicants.scored(scorer, catalog, settings.missing_spellings)
    attribution = _attribution(fitted, rows, weights, settings)
    reference = measure_reference(
        scorer, attribution, catalog, policy, RuleSet(), training, applicants
    )
    if policy and not settings.catalog:
        catalog = placeholder_catalog(schema, reference, policy.sign, rows, codes)
    has_cutoff = policy is not None and policy.cutoff is not None
    sample = random_sample(len(rows), REFERENCE_ROWS, settings.seed)
    packages = "triad-server", "numpy", *fitted.source.packages
    model = PreparedModel(
        scorer=scorer,
        attribution=attribution,
        tau2=attribution.estimate_tau2(rows[sample], weights[sample], settings.tau2_method),
        tau2_method=settings.tau2_method,
        reference=reference,
        catalog=catalog,
        policy=policy,
        baselines=reference.baselines(policy),
        missing_spellings=settings.missing_spellings,
        check_rows=check_rows_of(fitted, attribution.mode, rows),
        native=fitted.source.native,
        provenance=Provenance(
            framework=fitted.source.framework,
            training_rows=len(rows),
            fingerprint=fingerprint,
            weighted=bool((weights != 1).any()),
            seed=fitted.seed,
            versions={name: version(name) for name in packages},
            holdout=fitted.holdout,
            declined_rows=int(policy.declined(raw_scores).sum()) if policy and has_cutoff else None,
            monotone=tuple(fitted.source.monotone),
            coded_monotone=coded_features(fitted.source.monotone, schema, rows, catalog),
        ),
    )
    verify(model)
    only_inputs = {schema.names[at] for at in schema.inputs - scorer.scored_features}
    silent = [row.term for row in model.shrinkage if not row.tau2 and row.term not in only_inputs]
    if noise := name_some(silent, 30):
        notices.warn(
            "terms that are noise or are covered by others (tau2 = 0), whose whole contribution "
            f"goes to D: {noise}"
        )
    if settings.catalog:
        require_true_wording(model, training, applicants)
    return model


def weighted(frame: pd.DataFrame, sample_weight: ArrayLike | None) -> tuple[pd.DataFrame, Floats]:
    """Drop the rows of weight 0, and return the others with their weights."""
    if frame.empty:
        raise DataError("there are no training rows")
    weights = checked_weights(sample_weight, len(frame))
    return (frame, weights) if weights.all() else (frame[weights > 0], weights[weights > 0])


def _with_blanks_for(fitted: FittedModel, adverse: Adverse | None) -> FittedModel:
    """Have a new model score unseen blanks as the worst value for this adverse end.

    The model may have been fitted with the other end in mind.
    """
    if adverse is None or fitted.source_for is None:
        return fitted
    if (source := fitted.source_for(adverse)) is not fitted.source:
        notices.warn(
            f"the model was not fitted with adverse='{adverse}', so its `booster` scores a blank "
            "that training never saw in another way than this explainer does. Give the fit the "
            "same `adverse`, or take the model from `triad export`"
        )
    return replace(fitted, source=source)


def _require_the_librarys_scores(fitted: FittedModel, rows: Floats, ours: Floats) -> None:
    source = fitted.source
    blocks = np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)
    frames = (library_frame(source, filled_rows(block, fitted.schema)) for block in blocks)
    theirs = np.concatenate([source.library_scores(frame) for frame in frames])
    rounding = fitted.scorer.rounding_of(rows)
    require_agreement(theirs, ours, rounding, source.scored_by, "training rows")


def _attribution(
    fitted: FittedModel, rows: Floats, weights: Floats, settings: Preparation
) -> Attribution:
    scorer, replicas = fitted.scorer, fitted.replica_scorers
    if fitted.source.why_replicas() is not None:
        require_usable_replicas(fitted, rows)
    elif replicas:
        notices.warn("the replicas are not used: every term has its own standard deviation")
        replicas = []
    # Where trees are averaged, the raw score grows with their number.
    scales = np.array([replica.link.scale / scorer.link.scale for replica in replicas])
    if scorer.is_additive and settings.mode != "approximate":
        own = fitted.source.own_statistics()
        return exact_attribution(scorer, own, replicas, scales, rows, weights, settings.decay)
    if settings.mode == "exact":
        raise ModelError("exact mode needs an additive model, and some trees use two features")
    return ApproximateAttribution(scorer, replicas, scales)
