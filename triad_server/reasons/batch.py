"""The rules of `rules`, applied to many applicants at once. It adds no rule of its own.

A cell is one feature of one applicant, numbered along the rows of a row-by-feature table. Sums are
taken in the same order as there, so that the two agree to the last bit.
"""

from dataclasses import dataclass

import numpy as np

from triad_server.method.channels import Decomposition
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.reasons.rules import LEAST_SIZE, NEGLIGIBLE, Rulebook, Status, Subtype
from triad_server.reasons.values import VALUE, Values


@dataclass(frozen=True, eq=False)
class Letters:
    """The reasons of many rows, laid end to end, each row's in rank order.

    Reason i belongs to `row[i]`, and owns `cells[cell_starts[i]:cell_starts[i + 1]]`. The last two
    arrays have an entry per row.
    """

    row: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    cell_starts: Ints
    cells: Ints
    status: Ints
    against_cutoff: Bools


def gap_shares(missing: Bools, membership: Membership) -> Floats:
    """Each member's share of its term's gap."""
    if membership.one_to_one:
        return membership.equal_share
    absent = membership.from_features(missing).astype(np.float64)
    count = membership.from_terms(membership.to_terms(np.add, absent))
    return np.where(count > 0, absent / np.maximum(count, 1), membership.equal_share)


class BatchRules:
    def __init__(self, values: Values, membership: Membership) -> None:
        self._membership = membership
        self._of_run = {name: np.ascontiguousarray(values[name]) for name in VALUE.names or ()}
        # Gaps are summed over the codes in use, however many more the catalog lists.
        codes, self._bucket = np.unique(values["code"], return_inverse=True)
        self._n_buckets = len(codes)

    def letters_for(
        self, parts: Decomposition, declined: Bools, book: Rulebook, limits: Ints
    ) -> Letters:
        against_cutoff = np.full(len(declined), book.policy.baseline == "cutoff")
        letters = self._letters(parts, declined, book, limits, against_cutoff)
        without_reason = declined & (np.bincount(letters.row, minlength=len(declined)) == 0)
        if book.policy.baseline == "all" and without_reason.any():
            letters = self._letters(parts, declined, book, limits, without_reason)
        return self._without_doubtful(letters, parts, declined | (book.policy.cutoff is None))

    def _letters(
        self,
        parts: Decomposition,
        declined: Bools,
        book: Rulebook,
        limits: Ints,
        against_cutoff: Bools,
    ) -> Letters:
        runs, shares = parts.states.run, gap_shares(parts.states.missing, self._membership)
        gaps = self._feature_gaps(parts, shares, book, against_cutoff)
        cells, is_lead, gap = self._ranked_codes(gaps, self._bucket[runs])
        lead = cells[is_lead]
        row, run = lead // runs.shape[1], runs.take(lead)
        subtype, code = self._subtypes(parts, shares, lead), self._of_run["code"][run]

        is_top = _starts_group(row)
        least_share = np.array(book.least_shares)[subtype]
        large = (gap >= book.policy.min_gap) | is_top & declined[row]
        material = large & (is_top | (gap >= least_share * np.bincount(row, gap)[row]))
        cited = material & (_place_in_row(material, row) < limits[row])
        late_inquiry = material & ~cited & np.isin(code, list(book.inquiry_codes))
        cited |= late_inquiry & (_place_in_row(late_inquiry, row) == 0)

        worded = np.where(subtype == Subtype.DENSITY, self._of_run["density_code"][run], code)
        found = np.bincount(row[cited], minlength=len(declined)) > 0
        empty = np.where(declined, Status.NEEDS_REVIEW, Status.NO_MATERIAL_FACTOR)
        starts = np.append(np.flatnonzero(is_lead), len(cells))
        status = np.where(found, Status.FOUND, empty)
        every = Letters(row, worded, gap, subtype, starts, cells, status, against_cutoff)
        return _only(every, cited, status)

    def _without_doubtful(self, letters: Letters, parts: Decomposition, mailed: Bools) -> Letters:
        lead_runs = parts.states.run.take(letters.cells[letters.cell_starts[:-1]])
        doubtful = self._of_run["worded_for_other_end"][lead_runs]
        if not doubtful.any():
            return letters
        held = mailed & (np.bincount(letters.row[doubtful], minlength=len(mailed)) > 0)
        return _only(
            letters, ~held[letters.row], np.where(held, Status.NEEDS_REVIEW, letters.status)
        )

    def _feature_gaps(
        self, parts: Decomposition, shares: Floats, book: Rulebook, against_cutoff: Bools
    ) -> Floats:
        def gaps_to(name: str) -> Floats:
            means = getattr(book.baselines[book.policy.baseline], name)
            if book.policy.baseline == "all" and against_cutoff.any():
                near = getattr(book.baselines["cutoff"], name)
                means = np.where(against_cutoff[:, None], near, means)
            adverse = book.policy.sign * (parts.term_contribution - means)
            return self._membership.share_out(adverse, shares)

        gaps = gaps_to("overall")
        is_worse = (gaps_to("where_observed") > NEGLIGIBLE) & ~self._of_run["clean"][
            parts.states.run
        ]
        return np.where(parts.states.missing | is_worse, gaps, np.minimum(gaps, 0))

    def _ranked_codes(self, gaps: Floats, bucket: Ints) -> tuple[Ints, Bools, Floats]:
        """The adverse cells of adverse codes, by row, then their code's summed gap, then their own.

        Also returned: which of them lead their code, and the summed gap of each that does.
        """
        n_rows, n_features = gaps.shape
        row = np.arange(n_rows)[:, None]
        slot = bucket + self._n_buckets * row
        summed = np.bincount(slot.ravel(), gaps.ravel())[slot].astype(np.float64, copy=False)
        order = np.lexsort((np.rint(gaps / -NEGLIGIBLE), bucket, np.rint(summed / -NEGLIGIBLE)))
        cells = (order + n_features * row).ravel()
        cells = cells[(np.minimum(gaps, summed) > NEGLIGIBLE).take(cells)]
        is_lead = _starts_group(slot.take(cells))
        return cells, is_lead, summed.take(cells[is_lead])

    def _subtypes(self, parts: Decomposition, shares: Floats, cells: Ints) -> Ints:
        by_term = (np.abs(parts.term_contribution) + LEAST_SIZE) * (1 - 2 * parts.term_weight)
        mostly_density = self._membership.share_out(by_term, shares).take(cells) > 0
        run = parts.states.run.take(cells)
        is_density = self._of_run["thin"][run] | mostly_density & ~self._of_run["borne_out"][run]
        observed = np.where(is_density, Subtype.DENSITY, Subtype.NONE)
        return np.where(self._of_run["missing"][run], Subtype.MISSING, observed)


def _only(letters: Letters, kept: Bools, status: Ints) -> Letters:
    sizes = np.diff(letters.cell_starts)
    return Letters(
        letters.row[kept],
        letters.code[kept],
        letters.gap[kept],
        letters.subtype[kept],
        np.append(0, sizes[kept].cumsum()),
        letters.cells[kept.repeat(sizes)],
        status,
        letters.against_cutoff,
    )


def _starts_group(values: Ints) -> Bools:
    """Where a sorted array, none of whose values is negative, changes."""
    starts: Bools = np.diff(values, prepend=-1) != 0
    return starts


def _place_in_row(chosen: Bools, row: Ints) -> Ints:
    """How many chosen entries come before each entry, in its own row."""
    before = chosen.cumsum() - chosen
    place: Ints = before - before[row.searchsorted(row)]
    return place
