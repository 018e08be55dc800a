"""A judge of letters that imports nothing of TRIAD's.

It reads a letter as an applicant would, beside the applicant's own values, and has the training
library score what-if rows that are made from real training values. A high raw score is adverse.
A code that ends in _HIGH, _LOW or _BLANK claims just that, and its stem names the factor.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Scores = NDArray[np.float64]

# The declines whose what-if rows are scored. The other measures read every decline.
SAMPLED_DECLINES = 1000
VALUES_TRIED = 100
# A reset copies the cited features from each of this many real, narrowly approved rows.
DONORS = 40
NARROWLY_APPROVED_SHARE = 0.05


class Findings(NamedTuple):
    """`false_helps_alone` is a share of the reasons that claim it, and the rest are of declines."""

    false_helps_alone: float
    at_odds: float
    held: float
    helps_neither_way: float
    approved_after_reset: float


@dataclass(frozen=True, eq=False)
class Judge:
    """`score` gives the training library's raw scores for a frame with the columns of `X`."""

    score: Callable[[pd.DataFrame], Scores]
    X: pd.DataFrame
    cutoff: float

    def findings(self, reasons: pd.DataFrame, notices: "pd.Series[str]") -> Findings:
        """Judge the reasons and the notices that were given for the rows of `X`."""
        scores, random = self.score(self.X), np.random.default_rng(0)
        declines, approvals = np.flatnonzero(scores > self.cutoff), scores <= self.cutoff
        nearest_first = np.flatnonzero(approvals)[np.argsort(-scores[approvals], kind="stable")]
        narrowly_approved = nearest_first[: round(NARROWLY_APPROVED_SHARE * len(scores))]
        donors = random.choice(narrowly_approved, DONORS, replace=False)
        sample = np.sort(random.permutation(declines)[:SAMPLED_DECLINES])

        letters = reasons[reasons["row"].isin(declines)]
        sampled = letters[letters["row"].isin(sample)].reset_index(drop=True)
        helps_alone = self.gains_alone(sampled, scores) > 0
        claims = np.asarray(sampled.get("helps_alone", False))  # Older rules claim nothing.
        useless = ~helps_alone & (self.gains_with_others(sampled, donors) <= 0)
        reset = self._reset(sample, self._cited(sampled, sample), donors)
        return Findings(
            false_helps_alone=(claims & ~helps_alone).sum() / max(claims.sum(), 1),
            at_odds=letters["row"][self.at_odds(letters)].nunique() / len(declines),
            held=(notices.iloc[declines] != "ready").to_numpy().mean(),
            helps_neither_way=sampled["row"][useless].nunique() / len(sample),
            approved_after_reset=(reset <= self.cutoff).mean(),
        )

    def at_odds(self, letters: pd.DataFrame) -> "pd.Series[bool]":
        """Mark the reasons that repeat a factor, or that the applicant's own value belies."""
        factor = letters["code"].str.replace("_(HIGH|LOW)$", "", regex=True)
        ranks = self.X.select_dtypes("number").rank(pct=True).reindex(columns=self.X.columns)
        cells = letters["row"], self.X.columns.get_indexer(pd.Index(letters["features"].str[0]))
        rank, says = ranks.to_numpy()[cells], letters["code"].str.endswith
        return (
            letters.assign(factor=factor).duplicated(["row", "factor"])
            | (says("_HIGH") & ~(rank >= 0.25))
            | (says("_LOW") & ~(rank <= 0.75))
            | (says("_BLANK") != self.X.isna().to_numpy()[cells])
        )

    def gains_alone(self, reasons: pd.DataFrame, scores: Scores) -> Scores:
        """Find what each reason's first feature gains, on average, from the advised values."""
        gains = np.zeros(len(reasons))
        for name, own in reasons.groupby(reasons["features"].str[0]):
            column, rows = self.X[str(name)], own["row"].to_numpy()
            observed = column.dropna().sort_values()
            sources = [
                _rows_to_try(observed, column.iloc[row], code)
                for row, code in zip(rows, own["code"], strict=True)
            ]
            trials = self.X.take(rows.repeat(VALUES_TRIED))
            trials[name] = column.array.take(np.concatenate(sources))
            changes = self.score(trials).reshape(len(own), -1) - scores[rows, None]
            gains[own.index] = -changes.mean(axis=1)
        return gains

    def gains_with_others(self, reasons: pd.DataFrame, donors: Any) -> Scores:
        """Find what resetting each reason gains, once the rest of its letter is reset."""
        rows = reasons["row"].to_numpy()
        whole = self._cited(reasons, rows)
        own = np.array([self.X.columns.isin(names) for names in reasons["features"]])
        gains = self._reset(rows, whole & ~own, donors) - self._reset(rows, whole, donors)
        return np.asarray(gains.mean(axis=1))

    def _cited(self, reasons: pd.DataFrame, rows: Any) -> NDArray[np.bool_]:
        """Mark, as row by feature, the features that each row's letter cites."""
        cited, pairs = np.zeros(self.X.shape, np.bool_), reasons.explode("features")
        cited[pairs["row"], self.X.columns.get_indexer(pd.Index(pairs["features"]))] = True
        return np.asarray(cited[rows])

    def _reset(self, rows: Any, chosen: NDArray[np.bool_], donors: Any) -> Scores:
        """Score each row with each donor's values of the chosen features, as row by donor."""
        trials = {
            name: self.X[name].array.take(
                np.where(is_reset[:, None], donors, rows[:, None]).ravel()
            )
            for name, is_reset in zip(self.X.columns, chosen.T, strict=True)
        }
        return self.score(pd.DataFrame(trials)).reshape(len(rows), -1)


def _rows_to_try(observed: "pd.Series[Any]", own: Any, code: str) -> Any:
    """Choose training rows at even steps through the sorted values that a code advises."""
    if code.endswith("_HIGH"):
        advised = observed.index[: observed.searchsorted(own, "left")]
    elif code.endswith("_LOW"):
        advised = observed.index[observed.searchsorted(own, "right") :]
    else:
        advised = observed.index[observed != own]
    if advised.empty:  # Nothing can be gained, so the applicant's own value stands in.
        advised = observed.index[observed == own]
    return advised[((np.arange(VALUES_TRIED) + 0.5) * len(advised) / VALUES_TRIED).astype(int)]
