"""No argument of the public API, however odd, lets out an exception that is not TRIAD's own."""

import inspect
import math
from contextlib import suppress

import lightgbm
import numpy as np
import pandas as pd
import pytest

from tests.support.portfolios import make_portfolio
from triad_server import (
    TriadError,
    TriadExplainer,
    channel_mass,
    fit_bagged,
    fit_lgbm_gam,
    make_missingness,
    reconciliation_error,
)

X, Y = make_portfolio(120)
ODD = [
    *("x", "a\0b", ".", b"x", -1, math.nan, math.inf, 10**400, pd.NA, object()),
    *([None], [[1], [1, 2]], [{}] * 120, [1j, 2] * 60, (1, 2, "x"), np.zeros((120, 2)), X.head(0)),
    *({"income": None}, {"income": [1]}, {"job": 1}, {"late": 10**400}, {"num_leaves": "x"}),
    *({"objective": "multiclass", "num_class": 3}, {"ebm": 1}),
    *(lightgbm.LGBMClassifier(), lightgbm.CVBooster()),
]


@pytest.fixture(scope="module")
def fitted():
    return fit_lgbm_gam(X, Y, 2, n_rounds=3)


@pytest.mark.filterwarnings("ignore")
def test_odd_values_in_every_argument(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explainer = TriadExplainer(fitted, X, adverse="high")
    result = explainer.explain(X.head(3))
    calls = [
        (fit_lgbm_gam, {"X": X, "y": Y, "n_bags": 2, "n_rounds": 2}),
        (fit_bagged, {"model": fitted.booster, "X": X, "y": Y, "n_bags": 2}),
        (TriadExplainer, {"model": fitted, "X": X, "adverse": "high"}),
        (explainer.with_catalog, {"catalog": explainer._model.catalog, "X": X}),
        *((call, {}) for call in (TriadExplainer.load, explainer.save, explainer.with_policy)),
        *((call, {"X": X}) for call in (explainer.explain, explainer.what_would_change)),
        (explainer.compare, {"new": explainer, "data": X.assign(y=Y), "target": "y", "adverse": 1}),
        *((call, {}) for call in (result.reasons, result.waterfall, channel_mass)),
        (reconciliation_error, {"result": result}),
        (make_missingness, {"n": 50}),
    ]
    escaped = []
    for call, usual in calls:
        for name in inspect.signature(call).parameters.keys() - {"progress"}:
            for value in ODD:
                try:
                    with suppress(TriadError):
                        call(**usual | {name: value})
                except Exception as error:
                    escaped.append((call.__name__, name, repr(value)[:30], repr(error)[:80]))
    assert escaped == []


def test_one_name_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TriadError, match="`keep` must be a list of column names"):
        fit_lgbm_gam(X, Y, keep="income")


def test_numpys_scalars_will_do(fitted, tmp_path):
    explainer = TriadExplainer(
        fitted, X, adverse="high", cutoff=np.float32(-0.5), points=np.array([600, 50, 20])
    )
    explainer.with_policy(max_reasons=np.int64(2)).save(tmp_path / "m.triad")
    assert TriadExplainer.load(tmp_path / "m.triad").cutoff == -0.5


@pytest.mark.parametrize("names", [[0, 1], [("a", 1), ("a", 2)]], ids=str)
def test_impute_and_keep_take_names_that_are_not_text(names):
    accounts = 10**9 + np.random.default_rng(0).permutation(10**5)[:120]
    frame = pd.DataFrame(dict(zip(names, (X["income"], accounts), strict=True)))
    filled = frame.fillna(frame.median()).to_numpy()
    booster = lightgbm.train(
        {"objective": "binary", "verbosity": -1}, lightgbm.Dataset(filled, Y), 3
    )
    fills = frame.median().iloc[:1]
    with pytest.raises(TriadError, match="identifier"):
        fit_bagged(booster, frame, Y, 2, impute=fills)
    model = fit_bagged(booster, frame, Y, 2, impute=fills, keep=names[1:])
    scores = TriadExplainer(model, frame, impute=fills.to_dict()).explain(frame).scores["raw_score"]
    assert scores.tolist() == pytest.approx(booster.predict(filled, raw_score=True), abs=1e-12)
