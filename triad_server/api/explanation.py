"""The result of `TriadExplainer.explain`, as frames that are built on first use."""

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.errors import InputError
from triad_server.reasons.ranking import Status, Subtype

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHANNELS = ("I", "D", "M")


class TriadExplanation:
    """Channels, scores and reasons for some applicants. `row` is a position in X, from 0."""

    def __init__(self, model: PreparedModel, explained: Explained) -> None:
        self._model, self._explained = model, explained
        self.intercept = model.attribution.intercept
        self.mode = model.attribution.mode

    def __len__(self) -> int:
        return len(self._explained.raw_scores)

    def __repr__(self) -> str:
        return (
            f"TriadExplanation({len(self)} rows, {len(self._model.schema)} features, {self.mode})"
        )

    @cached_property
    def channels(self) -> pd.DataFrame:
        """A line per row and feature: row, feature, I, D, M, w, oov, missing."""
        parts, names = self._explained.parts, pd.array(self._model.schema.names, dtype="str")
        return pd.DataFrame(
            {
                "row": np.repeat(np.arange(len(self)), len(names)),
                "feature": names.take(np.tile(np.arange(len(names)), len(self))),
                **{
                    name: values.ravel()
                    for name, values in zip(CHANNELS, parts.channels, strict=True)
                },
                "w": parts.weight.ravel(),
                "oov": parts.states.oov.ravel(),
                "missing": parts.states.missing.ravel(),
            }
        )

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A line per row: raw_score, ES, ES_signed, KR."""
        summary = self._explained.summary
        columns = {
            "raw_score": self._explained.raw_scores,
            "ES": summary.epistemic,
            "ES_signed": summary.signed_epistemic,
            "KR": summary.knowledge_ratio,
        }
        return pd.DataFrame(columns)

    @cached_property
    def decisions(self) -> pd.DataFrame:
        """A line per row: reason_status, baseline, and any of declined, probability and points."""
        reasons = self._model.reasons(self._explained)
        columns = {
            "reason_status": [Status(status).name.lower() for status in reasons.status.tolist()],
            "baseline": np.where(reasons.against_cutoff, "cutoff", "all"),
        }
        if self._model.reason_policy.cutoff is not None:
            columns["declined"] = reasons.declined
        return pd.DataFrame(columns | self._model.scales(self._explained.raw_scores))

    def reasons(self, max_reasons: int = 0) -> pd.DataFrame:
        """A line per reason: row, rank, code, text, gap, group, subtype, features, I, D, M.

        A row without a reason has no line; `decisions` says why. 0 means the explainer's number.
        """
        if max_reasons < 0:
            raise InputError("max_reasons cannot be negative")
        reasons = self._model.reasons(self._explained, max_reasons)
        wording = np.array(list(self._model.catalog.codes.items()), dtype=object)[reasons.code]
        row = np.repeat(np.arange(len(self)), np.diff(reasons.row_starts))
        names = [self._model.schema.names[at] for at in reasons.features.tolist()]
        subtypes = np.array([kind.name.lower() if kind else None for kind in Subtype], dtype=object)
        return pd.DataFrame(
            {
                "row": row,
                "rank": np.arange(len(row)) - reasons.row_starts[row] + 1,
                "code": wording[:, 0],
                "text": wording[:, 1],
                "gap": reasons.gap,
                "group": np.where(reasons.subtype == Subtype.NONE, "A", "B"),
                "subtype": pd.Series(subtypes[reasons.subtype], dtype=object),
                "features": [names[start:end] for start, end in pairwise(reasons.feature_starts)],
                **dict(zip(CHANNELS, reasons.channels, strict=True)),
            }
        )

    def waterfall(self, row: int = 0, max_features: int = 20) -> "Figure":
        """One applicant's channels, from the intercept to the score: I solid, D hatched, M gray."""
        from triad_server.report.waterfall import draw_waterfall

        if not 0 <= row < len(self):
            raise InputError(f"there is no row {row}: the rows run from 0 to {len(self) - 1}")
        return draw_waterfall(self._model, self._explained, row, max_features)


def reconciliation_error(result: TriadExplanation, raw_scores: ArrayLike | None = None) -> float:
    """The largest distance between a row's channels plus the intercept, and its raw score.

    It is worked out from the public frames. Pass `raw_scores` to check against your own.
    """
    scores = np.asarray(result.scores["raw_score"] if raw_scores is None else raw_scores)
    if scores.shape != (len(result),):
        raise InputError(f"there are {scores.size} raw scores for {len(result)} rows")
    totals = result.channels.groupby("row")[list(CHANNELS)].sum(skipna=False).to_numpy().sum(axis=1)
    return float(np.abs(totals + result.intercept - scores).max(initial=0))


def channel_mass(result: TriadExplanation) -> "pd.Series[float]":
    """Each channel's share of the portfolio's mean |I| + |D| + |M|. All zero if that is."""
    sizes = result.channels[list(CHANNELS)].abs().sum()
    return sizes / (sizes.sum() or 1.0)
