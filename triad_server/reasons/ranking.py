"""Totals choose and order the reasons; channels classify them.

Ranking I and D + M as separate candidates would drop a principal factor that is split between
them, and cite others twice.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from triad_server.method.channels import Decomposition
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.model.schema import Schema
from triad_server.reasons.baselines import NEGLIGIBLE, Baseline, feature_gaps, gap_shares
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import ReasonPolicy


class Subtype(IntEnum):
    """NONE is Group A, derogatory. The others are Group B, insufficient."""

    NONE = 0
    MISSING = 1
    DENSITY = 2


class Status(IntEnum):
    FOUND = 1
    NO_MATERIAL_FACTOR = 2
    NEEDS_REVIEW = 3


@dataclass(frozen=True, eq=False)
class Reasons:
    """The reasons of many rows, laid end to end, each row's in rank order.

    Row r owns reasons `row_starts[r]:row_starts[r + 1]`, and reason i owns
    `features[feature_starts[i]:feature_starts[i + 1]]`. `code` is a position in the catalog's
    codes. `channels` stacks I, D and M. The last three arrays have an entry per row.
    """

    row_starts: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    channels: Floats
    feature_starts: Ints
    features: Ints
    declined: Bools
    status: Ints
    against_cutoff: Bools


# NumPy is slow to read an enum, so the rules that give one are tables.
# By 2 * missing + thin, and by 2 * found + declined.
_SUBTYPE = np.array([Subtype.NONE, Subtype.DENSITY, Subtype.MISSING, Subtype.MISSING])
_STATUS = np.array([Status.NO_MATERIAL_FACTOR, Status.NEEDS_REVIEW, Status.FOUND, Status.FOUND])
_NEEDS_REVIEW = int(Status.NEEDS_REVIEW)
_BEFORE_ANY, _END = np.array([-1]), np.array([True])


class Ranker:
    def __init__(
        self,
        schema: Schema,
        membership: Membership,
        catalog: Catalog,
        policy: ReasonPolicy,
        baselines: dict[str, Baseline],
    ) -> None:
        self._membership = membership
        self._policy = policy
        self._baselines = baselines
        self._code = _codes_by_state(schema, catalog)
        # Gaps are summed over the codes in use, however many more the catalog lists.
        self._bucket = np.unique(self._code[Subtype.NONE], return_inverse=True)[1]
        self._n_buckets = int(self._bucket.max()) + 1
        insufficient = max(policy.min_share, policy.min_insufficient_share)
        self._min_share = np.array([policy.min_share, insufficient, insufficient])

    def rank(self, parts: Decomposition, raw_scores: Floats, most: Ints | int = 0) -> Reasons:
        """`most` limits the reasons, for each row or for all; then 0 means the policy's number."""
        policy = self._policy
        limit = most if isinstance(most, np.ndarray) else most or policy.max_reasons
        declined = policy.declined(raw_scores)
        against_cutoff = np.full(len(declined), policy.baseline == "cutoff")
        reasons = self._rank(
            parts, self._baselines[policy.baseline], limit, declined, against_cutoff
        )
        may_fall_back = policy.baseline == "all" and policy.cutoff is not None
        if may_fall_back and (left := reasons.status == _NEEDS_REVIEW).any():
            baseline = self._baselines["all"].where(left, self._baselines["cutoff"])
            return self._rank(parts, baseline, limit, declined, left)
        return reasons

    def _rank(
        self,
        parts: Decomposition,
        baseline: Baseline,
        limit: Ints | int,
        declined: Bools,
        against_cutoff: Bools,
    ) -> Reasons:
        policy, states = self._policy, parts.states
        n_rows, n_features = states.state.shape
        gaps = feature_gaps(
            parts.term_contribution, states, baseline, policy.sign, self._membership
        )
        cells, leads, gap = self._adverse_cells(gaps, self._bucket[states.state])

        lead = cells[leads]
        row, subtype = lead // n_features, self._subtypes(parts, lead)
        top = _starts_run(row)
        large = (gap >= policy.min_gap) | top & declined[row]
        notable = top | (gap >= self._min_share[subtype] * np.bincount(row, gap)[row])
        kept = large & notable
        rows = row[kept]
        place = np.arange(len(rows)) - rows.searchsorted(rows)
        kept[kept.copy()] = place < (limit[rows] if isinstance(limit, np.ndarray) else limit)

        cited = kept[leads.cumsum() - 1]
        cells, subtype = cells[cited], subtype[kept]
        feature_starts = np.concatenate((leads[cited], _END)).nonzero()[0]
        row_starts = row[kept].searchsorted(np.arange(n_rows + 1))
        found = row_starts[1:] > row_starts[:-1]
        return Reasons(
            row_starts=row_starts,
            code=self._code[subtype, states.state.take(lead[kept])],
            gap=gap[kept],
            subtype=subtype,
            channels=np.add.reduceat(
                parts.channels.reshape(3, -1).take(cells, 1), feature_starts[:-1], 1
            ),
            feature_starts=feature_starts,
            features=cells % n_features,
            declined=declined,
            status=_STATUS[2 * found + declined],
            against_cutoff=against_cutoff,
        )

    def _adverse_cells(self, gaps: Floats, bucket: Ints) -> tuple[Ints, Bools, Floats]:
        """The adverse features of adverse codes, as flat positions in a row-by-feature table.

        They are ordered by row, then by their code's summed gap, then by their own. Also returned:
        which of them lead their code, and the summed gap of each that does.
        """
        n_rows, n_features = gaps.shape
        row = np.arange(n_rows)[:, None]
        slot = bucket + self._n_buckets * row
        summed = np.bincount(slot.ravel(), gaps.ravel())[slot].astype(np.float64, copy=False)
        # Rounded, so that the catalog's order breaks a tie and roundoff does not.
        order = np.lexsort((np.rint(gaps / -NEGLIGIBLE), bucket, np.rint(summed / -NEGLIGIBLE)))
        cells = (order + n_features * row).ravel()
        cells = cells[(np.minimum(gaps, summed) > NEGLIGIBLE).take(cells)]
        leads = _starts_run(slot.take(cells))
        return cells, leads, summed.take(cells[leads])

    def _subtypes(self, parts: Decomposition, cells: Ints) -> Ints:
        missing = parts.states.missing
        shares = gap_shares(missing, self._membership)
        weight = self._membership.mean_weight(parts.term_weight, parts.term_contribution, shares)
        return _SUBTYPE[2 * missing.take(cells) + (weight.take(cells) < 0.5)]


def _starts_run(values: Ints) -> Bools:
    starts: Bools = values != np.concatenate((_BEFORE_ANY, values[:-1]))
    return starts


def _codes_by_state(schema: Schema, catalog: Catalog) -> Ints:
    """The code by subtype and input state. Only a density reason's can differ."""
    position = {code: at for at, code in enumerate(catalog.codes)}
    plain: list[int] = []
    thin: list[int] = []
    for name in schema.names:
        # A feature that the model never uses needs no entry: it has no gap to add to any code.
        observed = missing = density = 0
        if entry := catalog.features.get(name):
            observed, missing = position[entry.code], position[entry.missing_code]
            density = position[entry.density_code or entry.code]
        specials = [position[special.code] for special in catalog.specials_of(name)]
        plain += [observed, missing, *specials]
        thin += [density, missing, *specials]
    return np.array([thin if kind is Subtype.DENSITY else plain for kind in Subtype])
