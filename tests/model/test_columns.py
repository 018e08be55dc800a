"""Preprocessing as data, against the same steps written out with NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triad_server.errors import ModelError
from triad_server.model.columns import Column, ColumnReader, Scaling

numbers = st.floats(-100, 100)
positive = st.floats(0.01, 100)


def filling(fill):
    return Column.filling(0, fill), lambda x: np.where(np.isnan(x), fill, x)


def scaling(shift, multiplier, divisor, offset):
    column = Column(0, scalings=(Scaling(shift, multiplier, divisor, offset),))
    return column, lambda x: (x + shift) * multiplier / divisor + offset


def sentinel(value):
    return Column.replacing(0, value, value, np.nan), lambda x: np.where(x == value, np.nan, x)


def binning(tops):
    tops = np.sort(tops)
    column = Column.of_bins(0, tops, np.arange(len(tops) + 1.0), -1)
    return column, lambda x: np.where(np.isnan(x), -1, (x[:, None] > tops).sum(axis=1))


steps = st.one_of(
    st.builds(filling, numbers),
    st.builds(scaling, numbers, positive, positive, numbers),
    st.builds(sentinel, numbers),
    st.builds(binning, st.lists(numbers, min_size=1, max_size=4, unique=True)),
)


@given(st.lists(steps, min_size=1, max_size=4), st.lists(numbers, max_size=5))
def test_steps_composed_into_one_column_give_the_same_bits_as_one_after_another(chain, others):
    column = Column(0)
    for step, _ in chain:
        column = column.then(step)
    edges = column.edges(np.empty(0))
    values = np.concatenate(([np.nan], others, edges, np.nextafter(edges, np.inf)))
    expected = values
    for _, function in chain:
        expected = function(expected)
    np.testing.assert_array_equal(column.of(values), expected)
    read = ColumnReader([Column(0), column], 1).read(values[:, None])
    np.testing.assert_array_equal(read, np.column_stack((values, expected)))


@given(st.builds(scaling, numbers, positive, positive, numbers), numbers)
def test_an_edge_is_the_last_value_that_stays_within_a_threshold(step, threshold):
    column, function = step
    (edge,) = column.edges(np.array([threshold]))
    assert function(edge) <= threshold < function(np.nextafter(edge, np.inf))


def test_a_scaling_that_reverses_the_order_is_refused():
    with pytest.raises(ModelError, match="keep the order"):
        Column(0, scalings=(Scaling(multiplier=-1),))
