"""Copies of one training row, as oversampling makes them, and folds that keep them together.

A model that is tested on a copy of a row that it was trained on looks better than it is.
"""

import numpy as np

from triad_server.model.arrays import Floats, Ints

# Identical rows are different applicants if they outnumber the usual set of copies this many times.
_MOST_TIMES_THE_USUAL = 10
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def group_copies(rows: Floats, labels: Floats) -> Ints:
    """Number the applicants from 0 in order of appearance, giving copies of a row one number.

    Different applicants can have identical rows too, as where every feature is categorical. Each
    of those keeps a number of its own, or a split would take away all the rows of their kind.
    """
    _, first, group, size = np.unique(
        _hash_rows(rows), return_index=True, return_inverse=True, return_counts=True
    )
    are_copies = (size > 1) & (size <= _most_copies(group, first, size, labels))
    are_copies[are_copies] = _expected_by_chance(rows, first[are_copies]) < 1
    original = np.where(are_copies[group], first[group], np.arange(len(rows)))
    return np.unique(original, return_inverse=True)[1]


def assign_folds(groups: Ints, labels: Floats, n_folds: int, seed: int) -> Ints:
    """Give each row a fold, with a group's rows in one fold and the labels spread evenly.

    For a bootstrap resample, pass `groups[drawn]` and `labels[drawn]`.
    """
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng([seed, 0]).permutation(len(first))
    by_label = shuffled[np.argsort(labels[first[shuffled]], kind="stable")]
    folds = np.empty(len(first), dtype=np.intp)
    folds[by_label] = np.arange(len(first)) % n_folds
    return folds[group]


def _hash_rows(rows: Floats) -> np.typing.NDArray[np.uint64]:
    """Hash each row, since sorting a large table's whole rows would take much time and memory."""
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for column in rows.T:
        # NaN and zero each have several bit patterns.
        bits = np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
        hashes = (hashes ^ bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _most_copies(group: Ints, first: Ints, size: Ints, labels: Floats) -> Floats:
    """Find, for each set of identical rows, the largest size at which it can be one applicant.

    Oversampling copies the rows of one outcome about equally often, and never changes a label. A
    set that is far larger, or large with mixed labels, is a common case such as an empty file.
    """
    is_positive = labels[first] > 0
    usual = max(np.median(size[side]) for side in (is_positive, ~is_positive) if side.any())
    has_mixed_labels = np.bincount(group, labels != labels[first][group]) > 0
    return _MOST_TIMES_THE_USUAL * np.where(has_mixed_labels, 1.0, usual)


def _expected_by_chance(rows: Floats, chosen: Ints) -> Floats:
    """Count the rows that would equal each chosen row if the features were independent."""
    expected = np.full(len(chosen), float(len(rows)))
    for column in rows.T if len(chosen) else ():
        ordered, values = np.sort(column), column[chosen]
        n_equal = ordered.searchsorted(values, "right") - ordered.searchsorted(values)
        expected *= n_equal / len(rows)
    return expected
