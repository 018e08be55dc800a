"""A prepared model with another catalog, and no refit."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.build.monotone import coded_features
from triad_server.build.preparation import REFERENCE_ROWS, weighted
from triad_server.build.profile import measure_reference, random_sample
from triad_server.build.wording import require_true_wording
from triad_server.data.frames import encode_all, plain_rows
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.provenance import fingerprint_of
from triad_server.engine.verification import verify
from triad_server.errors import CatalogError, DataError
from triad_server.model.arrays import Floats
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.rule_set import RuleSet


def with_catalog(
    model: PreparedModel,
    catalog: Catalog,
    frame: pd.DataFrame | None = None,
    sample_weight: ArrayLike | None = None,
) -> PreparedModel:
    """Swap the catalog. New special values need the training rows, which are measured again."""

    def specials(of: Catalog) -> list[list[tuple[float, bool]]]:
        return [[(s.value, s.missing) for s in of.specials_of(n)] for n in model.schema.names]

    catalog.check_fits(model.schema, model.scorer.scored_features)
    if frame is not None:
        reworded = _measured_again(model, catalog, *weighted(frame, sample_weight))
    elif specials(catalog) == specials(model.catalog):
        reworded = replace(model, catalog=catalog)
    else:
        raise CatalogError(
            "this catalog has other special values, which change the training ranges and the "
            "baselines; give the training data too (--data)"
        )
    require_true_wording(reworded)
    return reworded


def _measured_again(
    model: PreparedModel, catalog: Catalog, frame: pd.DataFrame, weights: Floats
) -> PreparedModel:
    schema, provenance, policy = model.schema, model.provenance, model.policy
    fingerprint = fingerprint_of(plain_rows(frame, schema), weights)
    is_weighted = bool((weights != 1).any())
    if len(frame) != provenance.training_rows or not (
        fingerprint == provenance.fingerprint
        if provenance.fingerprint
        else _give_the_same_baseline(model, frame, weights)
    ):
        lacks_weights = provenance.weighted and not is_weighted
        raise DataError(
            f"these {len(frame)} rows are not the model's {provenance.training_rows} training rows"
            + (", which had weights" if lacks_weights else "")
            + "; give the same data, and the same --target and --weight (sample_weight in Python)"
        )
    rows = encode_all(frame, catalog.encoders(schema))
    scores = model.scorer.raw_scores(rows)
    # A bundle that gains a profile also gains the rules that read one.
    rule_set = model.reference.rule_set if model.reference.profile else RuleSet()
    reference = measure_reference(
        model.scorer, model.attribution, catalog, policy, rule_set, rows, weights, scores
    )
    coded = coded_features(provenance.monotone, schema, rows, catalog)
    provenance = replace(
        provenance, fingerprint=fingerprint, weighted=is_weighted, coded_monotone=coded
    )
    baselines = reference.baselines(policy)
    reworded = replace(
        model, catalog=catalog, reference=reference, baselines=baselines, provenance=provenance
    )
    verify(reworded)
    return reworded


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
