import numpy as np
import pytest

from triad_server.model.computed_columns import Lookup
from triad_server.model.lookup_reader import LookupReader

HELD = [np.nan, -2.5, 0.0, 1.0, np.nextafter(1, 2), 7.0, np.inf]


@pytest.mark.parametrize("n_rows", [0, 1, 40, 600])
def test_lookups_together_give_what_a_dictionary_gives(n_rows):
    random, lookups, inputs, expected = np.random.default_rng(n_rows), [], [], []
    for width in 1, 3, 2, 2:
        drawn = random.choice(HELD, (3**width, width))
        table = {str(row): (row, random.random()) for row in drawn.tolist()}
        lookups.append(Lookup(*map(np.array, zip(*table.values(), strict=True)), default=-width))
        inputs.append(random.choice([*HELD, 0.5, 1e300], (n_rows, width)))
        expected.append([table.get(str(row), (None, -width))[1] for row in inputs[-1].tolist()])
    assert LookupReader(lookups).evaluate(np.hstack(inputs)).T.tolist() == expected


def test_a_lookup_whose_keys_would_overflow_does_not_fit():
    wide = Lookup(np.arange(200.0).repeat(8).reshape(200, 8), np.zeros(200), 0)
    assert not LookupReader.fits(wide, 1)
