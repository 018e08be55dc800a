"""The shortcuts for large tables give what the long way gives, and too large a model is refused."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest

from triad_server import TriadExplainer, fit_bagged
from triad_server.build.fitting import Design, fit_model
from triad_server.bundle import container
from triad_server.errors import ModelError
from triad_server.frameworks.training import Bagging, Labels, Training
from triad_server.model.grid import slots_of

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 3)), columns=["a", "b", "c"])
Y = (X.a * X.b + X.c + RANDOM.normal(size=600) > 0).to_numpy(float)


@pytest.fixture(scope="module")
def booster():
    return lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(X, Y), 60)


def test_many_values_get_the_slots_that_a_binary_search_gives():
    keys = np.array([-np.inf, -1, 0, 2.5, np.finfo(float).max, np.inf])
    values = np.random.default_rng(0).choice([*keys, np.nan, -0.0, -3, 1, 2.6], (20_000, 2))[:, 0]
    expected = np.where(np.isnan(values), 0, keys.searchsorted(values))
    np.testing.assert_array_equal(slots_of(keys, values), expected)


def test_too_large_a_model_is_refused_before_any_refit(booster, tmp_path, monkeypatch):
    TriadExplainer(fit_bagged(booster, X, Y), X, adverse="high").save(tmp_path / "m.triad")
    size = len(container.unwrap((tmp_path / "m.triad").read_bytes())[1])
    monkeypatch.setattr(container, "MAX_BYTES", int(0.8 * size))
    with monkeypatch.context() as patch:
        patch.setattr(Training, "fit_each", lambda *_: pytest.fail("a replica was fitted"))
        with pytest.raises(ModelError, match=r"at most \d replicas") as refusal:
            fit_bagged(booster, X, Y)
    fewer = int(re.search(r"at most (\d)", str(refusal.value))[1])
    fitted = fit_bagged(booster, X, Y, n_bags=fewer)
    TriadExplainer(fitted, X, adverse="high").save(tmp_path / "fewer.triad")
    with pytest.raises(ModelError, match="with 12 replicas"):
        TriadExplainer(booster, X, replicas=[booster] * 12, adverse="high")


def test_too_large_a_new_model_stops_its_fit(monkeypatch):
    resample, drawn = Training.resample, []
    monkeypatch.setattr(Training, "resample", lambda *to: drawn.append(1) or resample(*to))
    monkeypatch.setattr(Training, "cores", 1)
    monkeypatch.setattr(container, "MAX_BYTES", 10_000)
    with pytest.raises(ModelError, match="fewer trees or leaves"):
        fit_model(X, Labels(Y, True), None, Design("boosted", n_rounds=20), Bagging(64))
    assert len(drawn) < 32
