"""The soak test's counteroffers, each checked against LightGBM's own scores."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.soak_models import Portfolio, Version
from triad_server.bundle.file import bundle_of, from_bytes
from triad_server.reasons.levers import Lever, Move
from triad_server.wire.applicants import native
from triad_server.wire.generated.v1 import changes_pb2 as pb
from triad_server.wire.generated.v1.service_pb2 import (
    WhatWouldChangeRequest,
    WhatWouldChangeResponse,
)

_CUTOFF = -0.1
_LOWERED = ("x0", "x1", "x2", "x3")
_LEVERS = (
    *(Lever(name, Move.DOWN, or_supply=True) for name in _LOWERED),
    Lever("job", Move.EITHER),
)
_EXHAUSTIVE = (pb.CHANGE_STATUS_PROVED_LEAST, pb.CHANGE_STATUS_NONE_WITHIN_THREE)


class Searches:
    def __init__(self, portfolio: Portfolio) -> None:
        self._portfolio = portfolio
        self._verdicts: dict[tuple[str, int, bytes], bool] = {}

    def with_levers(self, version: Version) -> Version:
        model = from_bytes(version.data).model
        catalog = replace(model.catalog, levers=_LEVERS)
        return self._portfolio.variant(version, bundle_of(replace(model, catalog=catalog)))

    def request(self, applicant: int) -> WhatWouldChangeRequest:
        features = self._portfolio.applicants[applicant]
        return WhatWouldChangeRequest(features=features, cutoff=_CUTOFF)

    def is_right(self, response: WhatWouldChangeResponse, applicant: int) -> bool:
        """Check an answer. LightGBM is slow on a frame, so a repeated answer is checked once."""
        digest, offer = response.model.digest, response.counteroffer
        key = digest, applicant, offer.SerializeToString()
        if key not in self._verdicts:
            self._portfolio.watch_for(str(offer))
            self._verdicts[key] = self._is_right(digest, applicant, offer)
        return self._verdicts[key]

    def _is_right(self, digest: str, applicant: int, offer: pb.Counteroffer) -> bool:
        own = self._portfolio.applicants[applicant]
        plans = [{each.field: _scored_value(each) for each in plan.changes} for plan in offer.plans]
        scores = self._scores(digest, own, [{}, *plans])
        stated = [offer.raw_score, *(plan.raw_score for plan in offer.plans)]
        is_approved = offer.status == pb.CHANGE_STATUS_ALREADY_APPROVED
        has_plans = offer.status in (pb.CHANGE_STATUS_PROVED_LEAST, pb.CHANGE_STATUS_VALID)
        alone = {field for plan in plans if len(plan) == 1 for field in plan}
        return (
            np.allclose(scores, stated, rtol=0, atol=1e-9)
            and is_approved == (scores[0] <= _CUTOFF)
            and has_plans == bool(plans)
            and all(score <= _CUTOFF for score in scores[1:])
            and all(_is_allowed(own, *change) for plan in plans for change in plan.items())
            and (offer.status not in _EXHAUSTIVE or self._sufficient_alone(digest, own) <= alone)
        )

    def _sufficient_alone(self, digest: str, own: dict[str, Any]) -> set[str]:
        """Find by brute force the levers for which some training value is approved."""
        trials = [
            (lever.field, value)
            for lever in _LEVERS
            for value in self._portfolio.frame[lever.field].dropna().unique()
            if _is_allowed(own, lever.field, value)
        ]
        scores = self._scores(digest, own, [dict([trial]) for trial in trials])
        return {field for (field, _), score in zip(trials, scores, strict=True) if score <= _CUTOFF}

    def _scores(self, digest: str, own: dict[str, Any], plans: list[dict[str, Any]]) -> list[float]:
        rows = pd.DataFrame([own | plan for plan in plans]).astype(self._portfolio.frame.dtypes)
        return list(self._portfolio.boosters[digest].predict(rows, raw_score=True))


def _scored_value(change: pb.Change) -> Any:
    if change.HasField("supply"):
        return native(change.supply.example)
    return change.level if change.HasField("level") else change.number


def _is_allowed(own: dict[str, Any], field: str, value: Any) -> bool:
    if field in _LOWERED:
        return own[field] is None or bool(value < own[field])
    return field == "job" and value != own[field]
