"""Reasons as arrays: from the plain rules for one applicant, and the array version for a batch."""

from dataclasses import dataclass

import numpy as np

from triad_server.method.channels import Decomposition
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.reasons.batch import BatchRules
from triad_server.reasons.rules import Applicant, Rulebook, letter_for
from triad_server.reasons.values import Value, Values


@dataclass(slots=True, eq=False)
class Reasons:
    """The reasons of many rows, laid end to end, each row's in rank order.

    Row r owns reasons `row_starts[r]:row_starts[r + 1]`, and reason i owns
    `features[feature_starts[i]:feature_starts[i + 1]]`. `code` is a position in the catalog's
    codes. `channels` stacks I, D and M. The last three arrays have an entry per row.

    `training_rows` is None for a bundle without a profile, and `declined` without a cutoff.
    """

    row_starts: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    direction: Ints
    training_rows: Ints | None
    channels: Floats
    feature_starts: Ints
    features: Ints
    declined: Bools | None
    status: Ints
    against_cutoff: Bools


class Ranker:
    """`values` has an entry for each run of each feature, as InputStates numbers them."""

    def __init__(self, values: Values, membership: Membership, has_profile: bool = True) -> None:
        self._values, self._has_profile = values, has_profile
        self._batch = BatchRules(values, membership)
        # Each of `values` as the plain rules read it, from when a lone applicant first has it.
        self._met: list[Value | None] = [None] * len(values)

    def rank(
        self, parts: Decomposition, raw_scores: Floats, book: Rulebook, most: Ints | int = 0
    ) -> Reasons:
        """`most` limits the reasons, for each row or for all; then 0 means the policy's number."""
        limit = most if isinstance(most, np.ndarray) else most or book.policy.max_reasons
        declined = book.policy.declined(raw_scores)
        if len(raw_scores) == 1 and isinstance(limit, int):
            return self._of_one(parts, declined, book, limit)
        return self._of_many(parts, declined, book, np.broadcast_to(limit, len(declined)))

    def _of_one(self, parts: Decomposition, declined: Bools, book: Rulebook, limit: int) -> Reasons:
        values = [self._met[run] or self._meet(run) for run in parts.states.run[0].tolist()]
        f, w = parts.term_contribution[0], parts.term_weight[0]
        reasons, status, against_cutoff = letter_for(
            Applicant(values, f, w, bool(declined[0])), book, limit
        )
        by_feature = parts.channels[:, 0].tolist()
        numbers: list[float] = []
        whole_numbers: list[int] = []
        cited: list[int] = []
        feature_starts = [0]
        for code, gap, subtype, features in reasons:
            numbers.append(gap)
            for channel in by_feature:
                total = 0.0
                for feature in features:
                    total += channel[feature]
                numbers.append(total)
            lead = values[features[0]]
            whole_numbers += code, int(subtype), lead.direction, lead.training_rows
            cited += features
            feature_starts.append(len(cited))
        reals = np.array(numbers).reshape(-1, 4).T
        whole = np.array(whole_numbers, dtype=np.intp)
        return Reasons(
            row_starts=np.array([0, len(reasons)]),
            code=whole[0::4],
            gap=reals[0],
            subtype=whole[1::4],
            direction=whole[2::4],
            training_rows=whole[3::4] if self._has_profile else None,
            channels=reals[1:],
            feature_starts=np.array(feature_starts),
            features=np.array(cited, dtype=np.intp),
            declined=None if book.policy.cutoff is None else declined,
            status=np.array([int(status)]),
            against_cutoff=np.array([against_cutoff]),
        )

    def _meet(self, run: int) -> Value:
        value = self._met[run] = Value(*self._values[run].tolist())
        return value

    def _of_many(
        self, parts: Decomposition, declined: Bools, book: Rulebook, limits: Ints
    ) -> Reasons:
        letters = self._batch.letters_for(parts, declined, book, limits)
        cells, starts, n_reasons = letters.cells, letters.cell_starts, len(letters.row)
        lead = self._values[parts.states.run.take(cells[starts[:-1]])]
        owner = np.arange(n_reasons).repeat(np.diff(starts))
        sums = [np.bincount(owner, channel.take(cells), n_reasons) for channel in parts.channels]
        return Reasons(
            row_starts=letters.row.searchsorted(np.arange(len(declined) + 1)),
            code=letters.code,
            gap=letters.gap,
            subtype=letters.subtype,
            direction=lead["direction"],
            training_rows=lead["training_rows"] if self._has_profile else None,
            channels=np.array(sums, dtype=np.float64),
            feature_starts=starts,
            features=cells % parts.states.run.shape[1],
            declined=None if book.policy.cutoff is None else declined,
            status=letters.status,
            against_cutoff=letters.against_cutoff,
        )
