"""Reasons as flat arrays, against the same reasons as plain lists."""

from dataclasses import fields

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from triad_server.model.arrays import starts_of
from triad_server.reasons.letters import Reasons

# A letter is a list of reasons, and a reason is a list of features.
LETTER = st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=3), max_size=3)


def flat(letters):
    """Every other field holds a number that tells the letters, or the reasons, apart."""
    reasons = [reason for letter in letters for reason in letter]
    by_row = np.array([sum(map(sum, letter)) for letter in letters], np.intp)
    by_reason, sizes = np.array(list(map(sum, reasons)), np.intp), list(map(len, letters))
    return Reasons(
        starts_of(sizes),
        *[by_row] * 3,
        starts_of(list(map(len, reasons))),
        np.array([feature for reason in reasons for feature in reason], np.intp),
        np.repeat(np.arange(len(letters)), sizes),
        *[by_reason] * 6,
        np.outer([1, 2, 3], by_reason),
    )


@given(st.lists(st.tuples(LETTER, st.none() | LETTER), min_size=1, max_size=5))
def test_some_rows_are_given_new_reasons(pairs):
    pairs.append(([[1, 2]], [[3], [4, 5]]))
    rows = np.flatnonzero([new is not None for _, new in pairs])
    found = flat([old for old, _ in pairs]).with_rows(rows, flat([pairs[at][1] for at in rows]))
    expected = flat([old if new is None else new for old, new in pairs])
    for field in fields(Reasons):
        assert np.array_equal(getattr(found, field.name), getattr(expected, field.name))
