"""A booster from `fit_lgbm_gam` scores the frame as its explainer does, or the fit is refused."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.support.boosters import assert_scores
from triad_server import TriadError, TriadExplainer, fit_lgbm_gam

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 3, 300)
Y = (RANDOM.logistic(size=300) < 2 * CODES - 2).astype(int)
QUICK = {"n_bags": 2, "n_rounds": 10, "params": {"min_data_per_group": 5}}


def categories(levels, **options):
    return pd.DataFrame({"x": pd.Categorical.from_codes(CODES, levels, **options)})


def with_first(value, levels):
    return pd.DataFrame({"x": pd.Categorical([value, *np.array(levels, object)[CODES[1:]]])})


AGREEING = {
    "text": categories(["c", "a", "b"]),
    "ordered": categories(["low", "mid", "high"], ordered=True),
    "whole numbers": categories([30, 10, 20]),
    "fractions": categories(np.array([0.1, 0.2, 0.3], np.float32)),
    "booleans": pd.DataFrame({"x": pd.Categorical(CODES > 0)}),
    "intervals as text": pd.DataFrame({"x": pd.cut(pd.Series(CODES), 3).map(str, "ignore")}),
    "a rare number": with_first(5, [10, 20, 30]),
    "float32": pd.DataFrame({"x": (CODES / 10).astype(np.float32)}),
    "nullable": pd.DataFrame({"x": pd.array(np.where(CODES, CODES + 2**30, None), "Int64")}),
}
REFUSED = {
    "intervals": (categories(pd.interval_range(0, 3)), (), "'x'.*only text and numbers"),
    "decimals": (categories(list(map(Decimal, ["0.1", "0.2", "0.3"]))), (), "only text and"),
    "a padded level": (with_first("a ", ["a", "b", "c"]), (), "'x'.*spaces or spelling"),
    "an array of levels": (10.0 * CODES[:, None], ["Column_0"], "'Column_0'.*pandas"),
    "an Arrow table of levels": (pa.table({"x": CODES + 1}), ["x"], "'x'.*pandas"),
    "an array of long integers": (2**30 + 1 + CODES[:, None], (), "float64"),
}


@pytest.mark.parametrize("kind", AGREEING)
def test_they_agree(kind):
    frame = AGREEING[kind]
    fitted = fit_lgbm_gam(frame, Y, **QUICK)
    theirs = fitted.booster.predict(frame, raw_score=True)
    assert np.ptp(theirs) > 1
    assert_scores(TriadExplainer(fitted, frame), frame, theirs)


def test_they_agree_on_an_array_of_codes():
    array = CODES[:, None].astype(float)
    fitted = fit_lgbm_gam(array, Y, categorical=["Column_0"], **QUICK)
    assert_scores(
        TriadExplainer(fitted, array), array, fitted.booster.predict(array, raw_score=True)
    )


@pytest.mark.parametrize("kind", REFUSED)
def test_a_column_that_lightgbm_would_misread_is_refused(kind):
    data, categorical, message = REFUSED[kind]
    with pytest.raises(TriadError, match=message):
        fit_lgbm_gam(data, Y, categorical=categorical, **QUICK)
