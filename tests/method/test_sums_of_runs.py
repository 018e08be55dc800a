"""The sums of a curve's terms, which must not depend on how many curves are asked for."""

import numpy as np
import pytest

from triad_server.method.what_if import _sums_of_runs


@pytest.mark.parametrize("longest", [1, 3, 8, 9])
def test_many_runs_are_added_up_exactly_as_a_few_are(longest):
    random = np.random.default_rng(longest)
    counts = random.integers(1, longest + 1, 300)
    starts, lines = counts.cumsum() - counts, random.normal(size=(counts.sum(), 20))
    assert _sums_of_runs(lines, starts, counts).tolist() == np.add.reduceat(lines, starts).tolist()
