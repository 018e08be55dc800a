"""A prepared model with another catalog, other applicants or today's rules, and no refit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server import notices
from triad_server.build.applicants import ApplicantData, ScoredRows
from triad_server.build.monotone import coded_features
from triad_server.build.preparation import REFERENCE_ROWS, weighted
from triad_server.build.profile import measure_applicants, measure_reference, random_sample
from triad_server.build.wording import require_true_wording
from triad_server.data.frames import encode_all, model_rows, plain_rows
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import fingerprint_of
from triad_server.engine.verification import verify
from triad_server.errors import CatalogError, DataError, InputError
from triad_server.model.arrays import Floats
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.scales import PolicyChanges


def revised(
    model: PreparedModel,
    catalog: Catalog | None = None,
    frame: pd.DataFrame | None = None,
    sample_weight: ArrayLike | None = None,
    applicants: ApplicantData | None = None,
    *,
    upgrades: bool = False,
) -> PreparedModel:
    """Swap the catalog or the applicants, or upgrade the rules. What is not given stays.

    `frame` has the training rows. They are measured again only for new special values or an
    upgrade, and otherwise serve to count the letters that would be held.
    """
    catalog, scorer = catalog or model.catalog, model.scorer
    catalog.check_fits(model.schema, scorer.scored_features)
    has_new_specials = _specials(model, catalog) != _specials(model, model.catalog)
    _require_enough(model, frame is not None, applicants is not None, has_new_specials, upgrades)
    reference, policy, provenance = model.reference, model.policy, model.provenance
    if upgrades:
        reference = replace(reference, rule_set=RuleSet())
        policy = policy and replace(policy, min_insufficient_share=0.0)
    training = population = None
    if frame is not None:
        frame, weights = weighted(frame, sample_weight)
        fingerprint, is_weighted = _fingerprint(model, frame, weights), bool((weights != 1).any())
        provenance = replace(provenance, fingerprint=fingerprint, weighted=is_weighted)
        rows = model_rows(frame, model.schema, catalog.encoders(model.schema))
        training = ScoredRows(rows, weights, scorer.raw_scores(rows))
    if applicants:
        population = applicants.scored(scorer, catalog, model.missing_spellings)

    measured, baselines = (scorer, model.attribution, catalog, policy), model.baselines
    if training and (has_new_specials or upgrades):
        reference = measure_reference(*measured, reference.rule_set, training, population)
        coded = coded_features(provenance.monotone, model.schema, training.rows, catalog)
        baselines, provenance = (
            reference.baselines(policy),
            replace(provenance, coded_monotone=coded),
        )
    elif population:
        reference = measure_applicants(reference, *measured, population)
        baselines = reference.baselines(policy)
    new = replace(
        model,
        catalog=catalog,
        policy=policy,
        reference=reference,
        baselines=baselines,
        provenance=provenance,
    )
    verify(new)
    require_true_wording(new, training, population, model)
    return new


def with_policy(
    model: PreparedModel, changes: PolicyChanges, applicants: ApplicantData | None
) -> PreparedModel:
    """Change the settings. New applicants are measured under the new cutoff alone."""
    if applicants is None:
        return model.with_policy(changes)
    # `revised` measures the baselines, since the old population may not suit the new cutoff.
    return revised(model.with_policy(changes, model.baselines), applicants=applicants)


def _specials(model: PreparedModel, catalog: Catalog) -> list[list[tuple[float, bool]]]:
    return [[(s.value, s.missing) for s in catalog.specials_of(n)] for n in model.schema.names]


def _require_enough(
    model: PreparedModel,
    has_training_rows: bool,
    has_applicants: bool,
    has_new_specials: bool,
    upgrades: bool,
) -> None:
    """Refuse a change that needs rows which were not given, or rules which the bundle lacks."""
    reference = model.reference
    if has_applicants and model.has_older_rules and not upgrades:
        raise InputError("applicants need today's rules; give them to `triad upgrade`")
    if has_new_specials and reference.profile is None and not upgrades:
        raise CatalogError(
            "this catalog has other special values, which a bundle as old as this cannot take; "
            "give the catalog and the training data to `triad upgrade`"
        )
    if has_new_specials and not has_training_rows:
        raise CatalogError(
            "this catalog has other special values, which change the training ranges and the "
            "baselines; give the training data too (--data)"
        )
    measures_again = has_new_specials or (upgrades and has_training_rows)
    if measures_again and reference.applicants and not has_applicants:
        raise InputError(
            "the baselines must be measured again, and this bundle's are of applicants; give the "
            "applicants too (--applicants)"
        )
    if upgrades and not has_training_rows and reference.profile is None:
        raise InputError(
            "today's rules need a profile of the training rows, which this bundle lacks; give the "
            "training data (--data)"
        )
    if upgrades and not has_training_rows and Rule.CONFIRM_WITH_MODEL not in reference.rule_set:
        notices.note(
            "the bundle holds ranges of the training values, but not the common values themselves, "
            "so reasons will be confirmed on the middle of each range; --data gives the letters of "
            "a new build"
        )


def _fingerprint(model: PreparedModel, frame: pd.DataFrame, weights: Floats) -> str:
    """Take the fingerprint of the model's training rows, and refuse any other rows."""
    provenance = model.provenance
    fingerprint = fingerprint_of(plain_rows(frame, model.schema), weights)
    if len(frame) != provenance.training_rows or not (
        fingerprint == provenance.fingerprint
        if provenance.fingerprint
        else _give_the_same_baseline(model, frame, weights)
    ):
        lacks_weights = provenance.weighted and (weights == 1).all()
        raise DataError(
            f"these {len(frame)} rows are not the model's {provenance.training_rows} training rows"
            + (", which had weights" if lacks_weights else "")
            + "; give the same data, and the same --target and --weight (sample_weight in Python)"
        )
    return fingerprint


def _give_the_same_baseline(model: PreparedModel, frame: pd.DataFrame, weights: Floats) -> bool:
    """Recognise the training rows of a bundle without a fingerprint, by their contributions."""
    rows = encode_all(frame, model.encoders)
    if model.attribution.mode == "approximate":
        # The stored means are of a sample. The bundle does not hold its seed, so try the default.
        chosen = random_sample(len(rows), REFERENCE_ROWS)
        rows, weights = rows[chosen], weights[chosen]
    missing = model.attribution.membership.over_features(
        np.logical_or, model.states.read(rows).missing
    )
    found = Baseline.of(model.attribution.served_contributions(rows), missing, weights)
    stored = model.baselines["all"]
    means = [found.overall, found.where_observed], [stored.overall, stored.where_observed]
    return np.allclose(*means, rtol=1e-9, atol=1e-9 * (1 + np.sqrt(model.tau2.max())))
