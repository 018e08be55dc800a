"""The reasons of many applicants, as flat arrays."""

from dataclasses import dataclass, fields, replace

import numpy as np

from triad_server.model.arrays import Bools, Floats, Ints, starts_of


@dataclass(slots=True, eq=False)
class Reasons:
    """The reasons of many rows, laid end to end, with each row's reasons in rank order.

    Row r has reasons `row_starts[r]:row_starts[r + 1]`, and reason i cites
    `features[feature_starts[i]:feature_starts[i + 1]]`. `code` is a position in the catalog's
    codes, and `channels` stacks I, D and M. `unworded` is the feature for which a row's reasons are
    withheld, because the catalog has no true wording for it, and is otherwise -1.
    """

    # An entry for each row.
    row_starts: Ints
    status: Ints
    against_cutoff: Bools
    unworded: Ints
    # The features that the reasons cite.
    feature_starts: Ints
    features: Ints
    # An entry for each reason.
    row: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    verdict: Ints
    direction: Ints
    training_rows: Ints
    channels: Floats

    @property
    def rank(self) -> Ints:
        """Return each reason's place in its row's list, from 0."""
        return np.arange(len(self.row)) - self.row_starts[self.row]

    @property
    def largest_feature(self) -> Ints:
        """Return the feature that gives each reason its direction and its group.

        A policy rule cites no feature, so this is only for reasons that come from the model.
        """
        return self.features[self.feature_starts[:-1]]

    def only(self, kept: Bools) -> "Reasons":
        sizes = np.diff(self.feature_starts)
        by_reason = {name: getattr(self, name)[..., kept] for name in _BY_REASON}
        return self._with(by_reason, sizes[kept], self.features[kept.repeat(sizes)])

    def after(self, **first: Ints) -> "Reasons":
        """Put reasons that cite no feature at the front of their rows. Fields not given are 0."""
        places = self.row_starts[first["row"]]
        by_reason = {
            name: np.insert(getattr(self, name), places, first.get(name, 0), axis=-1)
            for name in _BY_REASON
        }
        sizes = np.insert(np.diff(self.feature_starts), places, 0)
        return self._with(by_reason, sizes, self.features)

    def with_rows(self, rows: Ints, new: "Reasons") -> "Reasons":
        """Replace the reasons of some rows with `new`, which has just those rows, in order."""
        is_replaced = np.zeros(len(self.status), np.bool_)
        is_replaced[rows] = True
        kept, moved = self.only(~is_replaced[self.row]), replace(new, row=rows[new.row])
        places, new_sizes = kept.row_starts[moved.row], np.diff(new.feature_starts)
        by_reason = {
            name: np.insert(getattr(kept, name), places, getattr(moved, name), axis=-1)
            for name in _BY_REASON
        }
        feature_places = kept.feature_starts[places].repeat(new_sizes)
        result = self._with(
            by_reason,
            np.insert(np.diff(kept.feature_starts), places, new_sizes),
            np.insert(kept.features, feature_places, new.features),
        )
        for name in _BY_ROW:
            setattr(result, name, by_row := getattr(self, name).copy())
            by_row[rows] = getattr(new, name)
        return result

    def _with(self, by_reason: dict[str, Ints], sizes: Ints, features: Ints) -> "Reasons":
        row_starts = by_reason["row"].searchsorted(np.arange(len(self.row_starts)))
        cited = {"feature_starts": starts_of(sizes), "features": features}
        return replace(self, row_starts=row_starts, **cited, **by_reason)  # type: ignore[arg-type]


_NAMES = [field.name for field in fields(Reasons)]
_BY_ROW = _NAMES[1 : _NAMES.index("feature_starts")]
_BY_REASON = _NAMES[_NAMES.index("row") :]
