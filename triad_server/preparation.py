"""From a model and its training rows to a prepared model. This happens once, offline."""

import json
import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.adapters.models import FittedModel
from triad_server.bundle.replay import replay_check_rows
from triad_server.data.frames import checked_weights, encode_all
from triad_server.engine.prepared import CODED_MONOTONE_NOTE, PreparedModel
from triad_server.errors import CatalogError, DataError, InputError, name_some
from triad_server.method.attribution import Mode
from triad_server.method.shrinkage import Tau2Method
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.states import Support
from triad_server.reasons.baselines import Baseline, clean_value, rows_near_cutoff
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import ReasonPolicy
from triad_server.training.monotone import coded_features

_LOGGER = logging.getLogger(__name__)
# TreeSHAP on every row of a large portfolio would take long and add nothing.
REFERENCE_ROWS = 20_000
_ROWS_NOTE = "training rows"
_MONOTONE_NOTE = "monotone features"


@dataclass(frozen=True)
class Preparation:
    policy: ReasonPolicy | None = None
    catalog: Catalog | None = None
    mode: Mode | None = None
    tau2_method: Tau2Method = "mom"
    decay: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        if self.mode not in (None, "exact", "approximate"):
            raise InputError("the mode must be 'exact' or 'approximate'")
        if not 0 <= self.decay < math.inf:
            raise InputError("the decay must be a finite number, 0 or more")


def prepare(
    fitted: FittedModel, frame: pd.DataFrame, sample_weight: ArrayLike | None, settings: Preparation
) -> PreparedModel:
    frame, weights = _weighted(
        frame, fitted.sample_weight if sample_weight is None else sample_weight
    )
    source = fitted.source(frame)
    catalog = settings.catalog or Catalog.from_names(source.schema.names)
    catalog.check_fits(source.schema, source.scorer.scored_features)
    rows = encode_all(frame, catalog.encoders(source.schema))
    attribution = source.attribution(rows, weights, settings.mode, settings.decay)
    notes = {_ROWS_NOTE: str(len(rows))}
    if fitted.holdout:
        notes[f"holdout {fitted.holdout[0]}"] = f"{fitted.holdout[1]:.4f}"
    if source.monotone:
        notes[_MONOTONE_NOTE] = json.dumps(source.monotone, ensure_ascii=False)
    uncalibrated = PreparedModel(
        schema=source.schema,
        scorer=source.scorer,
        link=source.link,
        attribution=attribution,
        tau2=np.empty(0),
        tau2_method=settings.tau2_method,
        support=(),
        catalog=catalog,
        policy=settings.policy,
        baselines={},
        check_rows=source.check_rows(attribution.mode),
        native_model=source.native_model,
        notes=notes,
    )
    model = _calibrated(uncalibrated, rows, weights, settings.seed)
    if noise := [row.term for row in model.shrinkage if row.tau2 == 0]:
        _LOGGER.warning(
            "pure-noise terms (tau2 = 0), whose whole contribution goes to D: %s",
            name_some(noise, 30),
        )
    return model


def with_catalog(
    model: PreparedModel,
    catalog: Catalog,
    frame: pd.DataFrame | None = None,
    sample_weight: ArrayLike | None = None,
) -> PreparedModel:
    """The same model with other codes or wording. New special values need the training rows."""

    def specials(of: Catalog) -> list[list[tuple[float, bool]]]:
        return [[(s.value, s.missing) for s in of.specials_of(n)] for n in model.schema.names]

    reworded = replace(model, catalog=catalog)
    if specials(catalog) == specials(model.catalog):
        return reworded
    if frame is None:
        raise CatalogError(
            "this catalog has other special values, which change the training ranges and the "
            "baselines; give the training data too (--data)"
        )
    frame, weights = _weighted(frame, sample_weight)
    if str(len(frame)) != model.notes.get(_ROWS_NOTE):
        raise DataError(
            f"these {len(frame)} rows are not the model's {model.notes.get(_ROWS_NOTE)} training "
            "rows; if its fit left some out, give the same --target and --weight"
        )
    return _calibrated(reworded, encode_all(frame, reworded.encoders), weights, seed=0)


def _weighted(frame: pd.DataFrame, sample_weight: ArrayLike | None) -> tuple[pd.DataFrame, Floats]:
    if frame.empty:
        raise DataError("there are no training rows")
    weights = checked_weights(sample_weight, len(frame))
    return (frame, weights) if weights.all() else (frame[weights > 0], weights[weights > 0])


def _calibrated(model: PreparedModel, rows: Floats, weights: Floats, seed: int) -> PreparedModel:
    """Add all that comes from the training rows, and prove the result on the check rows."""
    support = [
        Support.of(encoder.feature, values, model.catalog.encoded_specials(encoder))
        for encoder, values in zip(model.encoders, rows.T, strict=True)
    ]
    model = replace(model, support=support, notes=_with_monotone_warning(model, rows))
    attribution, tau2, policy = model.attribution, model.tau2, model.policy
    baselines = {}
    if policy and policy.cutoff is not None:
        near = _sampled(rows_near_cutoff(model.scorer.raw_scores(rows), policy), model, seed)
        f, _ = attribution.contributions(rows[near])
        baselines["cutoff"] = _baseline(
            model, f, model.states.read(rows[near]).missing, weights[near]
        )
    chosen = _sampled(np.arange(len(rows)), model, seed)
    rows, weights = rows[chosen], weights[chosen]
    f, v = attribution.contributions(rows)
    missing = model.states.read(rows).missing
    baselines["all"] = _baseline(model, f, missing, weights)
    if not len(tau2):
        tau2 = attribution.estimate_tau2(f, v, weights, model.tau2_method)
    if policy and attribution.mode == "approximate":
        support = _with_clean_values(support, rows, policy.sign * f, ~missing)
    model = replace(model, support=support, tau2=tau2, baselines=baselines)
    replay_check_rows(model)
    return model


def _sampled(members: Ints, model: PreparedModel, seed: int) -> Ints:
    if model.attribution.mode == "approximate" and len(members) > REFERENCE_ROWS:
        return np.random.default_rng(seed).choice(members, REFERENCE_ROWS, replace=False)
    return members


def _baseline(model: PreparedModel, f: Floats, missing: Bools, weights: Floats) -> Baseline:
    term_missing = model.attribution.membership.over_features(np.logical_or, missing)
    return Baseline.of(f, term_missing, weights)


def _with_clean_values(
    support: list[Support], rows: Floats, adverse: Floats, observed: Bools
) -> list[Support]:
    return [
        replace(each, clean_value=clean_value(values[present], effects[present], each))
        for each, values, effects, present in zip(
            support, rows.T, adverse.T, observed.T, strict=True
        )
    ]


def _with_monotone_warning(model: PreparedModel, rows: Floats) -> dict[str, str]:
    notes = {key: text for key, text in model.notes.items() if key != CODED_MONOTONE_NOTE}
    names = json.loads(notes.get(_MONOTONE_NOTE, "[]"))
    columns = ((name, rows[:, model.schema.positions[name]]) for name in names)
    if coded := coded_features(columns, model.catalog):
        notes[CODED_MONOTONE_NOTE] = json.dumps(coded, ensure_ascii=False)
        _LOGGER.warning(
            "the monotone constraint on %s also orders what look like special codes, such as -9, "
            "as if they were amounts",
            name_some(coded),
        )
    return notes
