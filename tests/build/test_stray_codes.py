"""Which extreme numbers are taken for undeclared codes."""

import numpy as np
import pytest

from triad_server.build.stray_codes import stray_codes


@pytest.mark.parametrize(
    ("extra", "codes"),
    [
        ([99999999] * 5, [99999999]),
        ([99999999] * 4, []),
        ([-999] * 5 + [999] * 5, [-999, 999]),
        ([96] * 5 + [97] + [98] * 9, [96, 98]),
        ([np.nan, np.inf] * 5, []),
        ([20] * 50, []),
    ],
)
def test_a_code_is_shared_and_far_from_the_rest(extra, codes):
    assert stray_codes(np.array([*range(14), *extra], float)) == codes


def test_honest_columns_have_no_code():
    random = np.random.default_rng(0)
    amounts, flags = random.lognormal(9, 1, 5000), random.random(5000) < 0.3
    honest = amounts.round(-3), amounts * flags, amounts.clip(0, 8000), 1000.0 * flags, amounts[:0]
    assert not any(map(stray_codes, honest))
