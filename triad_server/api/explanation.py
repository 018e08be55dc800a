"""The result of `TriadExplainer.explain`, as frames that are built on first use."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.api.arguments import checked
from triad_server.api.result_frames import columns_of, frame_of, text_column
from triad_server.engine import fields
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import Digests
from triad_server.errors import InputError
from triad_server.lazy import lazy
from triad_server.model.encoding import level_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHANNELS = tuple(fields.CHANNELS.values())
# These two frames have another order of columns than files have. Other columns follow these.
_CHANNELS_ORDER = (*CHANNELS, "w", "oov", "missing")
_DECISIONS_ORDER = (
    "notice",
    "cautions",
    "reason_status",
    "baseline",
    "declined",
    "probability",
    "points",
)


class TriadExplanation:
    """Channels, scores and reasons for some applicants, from `TriadExplainer.explain`.

    Each frame is built when first used. In all of them, a row's number is its position in the
    data that was explained, from 0, whatever that data's index was.

    Attributes
    ----------
    intercept : float
        The raw score of an average applicant. A row's channels and the intercept sum to its score.
    mode : {"exact", "approximate"}
        Whether contributions are the model's own terms, or TreeSHAP values.

    Examples
    --------
    >>> from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
    >>> X, y = make_missingness(2000)
    >>> model = fit_lgbm_gam(X, y, progress=False)
    >>> result = TriadExplainer(model, X, adverse="high", cutoff=0.0).explain(X.head(10))
    >>> len(result), result.mode
    (10, 'exact')
    """

    def __init__(
        self, decisions: Decisions, given: pd.DataFrame, digests: Callable[[], Digests]
    ) -> None:
        self._decisions, self._model = decisions, decisions.model
        # Digests take a pass over the whole model, so they are worked out only for a waterfall.
        self._given, self._digests = given, digests
        self.intercept = self._model.attribution.intercept
        self.mode = self._model.attribution.mode

    def __len__(self) -> int:
        return len(self._decisions)

    def __repr__(self) -> str:
        return (
            f"TriadExplanation({len(self)} rows, {len(self._model.schema)} features, {self.mode})"
        )

    @lazy
    def channels(self) -> pd.DataFrame:
        """Each feature's contribution to each row's raw score, split into three channels.

        Returns
        -------
        pandas.DataFrame
            A line per row and feature, with these columns:

            - ``row``, ``feature``: which applicant, and which feature.
            - ``I``: Information, the well-supported part of what an observed value adds.
            - ``D``: Density, the part that is not well supported by training.
            - ``M``: Missingness, the well-supported part of what a missing value adds.
            - ``w``: the share of the contribution that the training data supports, from 0 to 1.
            - ``oov``: the value is outside the training range, or a level or blank new to training.
            - ``missing``: the value is missing, or a special value that means missing.

        Examples
        --------
        >>> first = result.channels.query("row == 0").set_index("feature")
        >>> contributions = first[["I", "D", "M"]].sum(axis=1)
        """
        names = self._model.schema.names
        row, feature = np.indices((len(self), len(names))).reshape(2, -1)
        columns = columns_of(fields.PER_FEATURE, self._decisions, _CHANNELS_ORDER)
        return frame_of({"row": row, "feature": text_column(names, feature), **columns})

    @lazy
    def scores(self) -> pd.DataFrame:
        """Each row's raw score, and how much of it rests on weak support.

        Returns
        -------
        pandas.DataFrame
            A line per row, with these columns:

            - ``raw_score``: the model's score before its link; log-odds for a binary model.
            - ``ES``: the epistemic score, the sum over features of ``|D| + |M|``.
            - ``ES_signed``: the sum over features of ``D + M``.
            - ``KR``: the knowledge ratio, Information's share of all channel sizes, from 0 to 1.

        Examples
        --------
        >>> least_supported = result.scores.nsmallest(3, "KR")
        """
        table = (field for field in fields.PER_APPLICANT if field.frame == "scores")
        return frame_of(columns_of(table, self._decisions))

    @lazy
    def decisions(self) -> pd.DataFrame:
        """Whether each row is declined, and whether reasons were found for it.

        Returns
        -------
        pandas.DataFrame
            A line per row, with these columns:

            - ``notice``: "ready", if an adverse-action notice may be sent with these reasons;
              "not_due", for an approval; or "hold", when a person must look first.
            - ``cautions``: a list of "placeholder", "no_decision", "no_reason", "no_wording",
              "unseen_missing", "unseen_level" and "misspelt_level".
            - ``reason_status``: "found"; "no_material_factor", when nothing counts against an
              applicant who is not declined; or "needs_review", with no true reason or wording.
            - ``baseline``: whom the applicant was compared with: "all" training rows, or those
              just on the approved side of the "cutoff".
            - ``declined``: only if there is a cutoff, or the caller gave decisions.
            - ``probability``: of the adverse outcome; only if the model gives one.
            - ``points``: only if the explainer, or the scorecard, has a points scale.
            - ``unseen_missing``: a feature is missing that never was in training.

        Raises
        ------
        TriadError
            If the explainer was built without `adverse`.

        Examples
        --------
        >>> to_send = result.decisions.query("notice == 'ready'")
        """
        table = (field for field in fields.PER_APPLICANT if field.frame == "decisions")
        return frame_of(columns_of(table, self._decisions, _DECISIONS_ORDER))

    @checked
    def reasons(self, max_reasons: int = 0) -> pd.DataFrame:
        """Each row's principal adverse reasons, largest first.

        Parameters
        ----------
        max_reasons : int, default 0
            The most reasons for one row. 0 means the explainer's own `max_reasons`.

        Returns
        -------
        pandas.DataFrame
            A line per reason. A row without a reason has no line, and `decisions` says why.

            - ``row``, ``rank``: which applicant, and the reason's place in their list, from 1.
            - ``code``, ``text``: from the catalog.
            - ``gap``: how much worse than the baseline this factor makes the raw score.
            - ``group``: "A" for derogatory information, "B" for missing or ill-supported, or
              "policy".
            - ``subtype``: "missing" or "density" in Group B, and None in Group A.
            - ``features``: those under this code that count against the applicant.
            - ``I``, ``D``, ``M``: the channels of those features, summed.
            - ``direction``: "high" or "low" if the first feature's number is too much so, or None.
            - ``training_rows``: the training rows that have its level, or a number as extreme.
            - ``helps_alone``: other values of that feature would improve the score with nothing
              else changed. If False, they would once the letter's other factors are put right.

        Raises
        ------
        TriadError
            If `max_reasons` is negative, or the explainer was built without `adverse`.

        Examples
        --------
        >>> letters = result.reasons(max_reasons=2).groupby("row")["text"].agg(list)
        """
        decisions = self._decisions
        if max_reasons:
            decisions = replace(decisions, max_reasons=max_reasons)
        row, rank = decisions.reasons.row.copy(), decisions.reasons.rank + 1
        return frame_of({"row": row, "rank": rank, **columns_of(fields.PER_REASON, decisions)})

    @checked
    def waterfall(
        self, row: int = 0, max_features: int = 20, max_reasons: int = 0, lever: str | None = None
    ) -> "Figure":
        """Draw one applicant's values and channels, from the intercept to the raw score.

        Information is solid, Density hatched and Missingness gray. Each feature that a reason
        cites is marked with that reason's rank. The reasons and the digests stand below.

        Parameters
        ----------
        row : int, default 0
            The applicant's position in the data that was explained.
        max_features : int, default 20
            The most bars. If the model has more features, the last bar holds the smallest. A cited
            feature always has a bar of its own, even if that makes more.
        max_reasons : int, default 0
            As for `reasons`.
        lever : str, optional
            One of the catalog's levers. A chart below then shows the score over that field's
            values, with the cutoff, the applicant's own value, and what would be approved.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> result.waterfall(row=3).savefig("waterfall.png")
        """
        from triad_server.report.waterfall import Case, draw_waterfall

        if not 0 <= row < len(self):
            raise InputError(f"there is no row {row}: the rows run from 0 to {len(self) - 1}")
        cells = [column.iloc[row] for _, column in self._given.items()]
        # A float32 is shown by its own shortest digits: 0.1, and not 0.10000000149011612.
        cells = [float(str(cell)) if isinstance(cell, np.floating) else cell for cell in cells]
        values = [None if pd.isna(cell) else level_text(cell) for cell in cells]
        case = Case(self._decisions[row : row + 1], self._digests(), values, row)
        return draw_waterfall(
            case, max_features, max_reasons, None if lever is None else str(lever)
        )


@checked
def reconciliation_error(result: TriadExplanation, raw_scores: ArrayLike | None = None) -> float:
    """The largest distance between a row's channels plus the intercept, and its raw score.

    It is worked out from the public frames, so it checks the numbers that you see.

    Parameters
    ----------
    result : TriadExplanation
        From `TriadExplainer.explain`.
    raw_scores : array-like of float, optional
        Your own raw score for each row. By default, those in `result.scores`.

    Returns
    -------
    float
        On the scale of the raw score. Anything above roundoff means that the scores differ.

    Examples
    --------
    >>> reconciliation_error(result) < 1e-9
    True
    """
    _require_explanation(result)
    scores = np.asarray(result.scores["raw_score"] if raw_scores is None else raw_scores)
    if scores.shape != (len(result),):
        raise InputError(f"there are {scores.size} raw scores for {len(result)} rows")
    channels = result.channels
    contributions = channels[list(CHANNELS)].to_numpy().sum(axis=1)
    totals = np.bincount(channels["row"], contributions, minlength=len(result))
    return float(np.abs(totals + result.intercept - scores).max(initial=0))


def channel_mass(result: TriadExplanation) -> "pd.Series[float]":
    """Each channel's share of ``|I| + |D| + |M|``, summed over all rows and features.

    Parameters
    ----------
    result : TriadExplanation
        From `TriadExplainer.explain`.

    Returns
    -------
    pandas.Series
        Indexed by "I", "D" and "M". The shares sum to 1, or are all 0 if every channel is.

    Examples
    --------
    >>> channel_mass(result).idxmax()
    'I'
    """
    _require_explanation(result)
    sizes = result.channels[list(CHANNELS)].abs().sum()
    return sizes / (sizes.sum() or 1.0)


def _require_explanation(result: object) -> None:
    if not isinstance(result, TriadExplanation):
        raise InputError("`result` must be what TriadExplainer.explain returned")
