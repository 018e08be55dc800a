"""Drift, against hand arithmetic and against chance."""

from collections import Counter
from dataclasses import replace
from math import log
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine.deciding import decide
from triad_server.errors import InputError
from triad_server.monitoring.drift import (
    PSI_THRESHOLD,
    FileDrift,
    Window,
    training_decline_rate,
    window_sample,
)
from triad_server.monitoring.tally import Tally
from triad_server.reasons.scales import PolicyChanges

CATALOG = """
either_way = true
codes = {AMOUNT = "a", HOME = "h", NONE = "n", NO_FILE = "f"}
features.home = {code = "HOME", missing_code = "NONE"}
[features.amount]
code = "AMOUNT"
missing_code = "NONE"
special = [{value = -9, code = "NO_FILE", missing = true}]
"""


def frame(amounts, homes):
    """From the number of rows that have each value."""
    amount, home = (list(Counter(counts).elements()) for counts in (amounts, homes))
    return pd.DataFrame({"amount": np.array(amount, dtype=float), "home": pd.Categorical(home)})


TRAINING = frame({1: 400, 2: 300, None: 200, -9: 100}, {"own": 500, "rent": 480, "boat": 20})


def prepared(fitted, X, folder, **options):
    TriadExplainer(fitted, X, adverse="high", **options).save(folder / "model.triad")
    return bundle_file.load(folder / "model.triad").model


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """It scores an amount of 2 as 1 and declines it. Any other training row scores 0."""
    parameters = {"num_leaves": 4, "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    target = (TRAINING["amount"] == 2).astype(float)
    booster = lightgbm.train(parameters, lightgbm.Dataset(TRAINING, target), 1)
    fitted = fit_bagged(booster, TRAINING, target, n_bags=2)
    folder = tmp_path_factory.mktemp("small")
    (folder / "catalog.toml").write_text(CATALOG)
    return prepared(fitted, TRAINING, folder, cutoff=0.5, catalog=folder / "catalog.toml")


def explained_by(model, X):
    return decide(model, encode_all(X, model.encoders))


def measured(model, X):
    (drift := FileDrift(model)).add(explained_by(model, X))
    return drift


def latest(model, X):
    (window := Window(model, model.reference.profile)).add(explained_by(model, X))
    return window.shift(model)


def psi(*shares):
    return pytest.approx(sum((now - then) * log(now / then) for now, then in shares))


def test_the_training_rows_have_not_drifted(small):
    shift = measured(small, TRAINING).shift()
    assert (shift.feature_psi, shift.score_psi) == ({"amount": 0, "home": 0}, 0)
    assert latest(small, TRAINING).decline_rate == training_decline_rate(small) == 0.3


def test_psi_is_the_sum_over_values_missing_special_and_unseen(small):
    amounts = {1: 50, 2: 200, 77: 50, None: 25, -9: 175}
    X = frame(amounts, {"own": 300, "OWN": 90, "boat": 10, None: 100})
    shift = measured(small, X).shift()
    # 77 is outside the range, "boat" is rare enough to count as unseen, and empty means 0.001.
    assert shift.feature_psi == {
        "amount": psi((0.1, 0.4), (0.4, 0.3), (0.1, 0.001), (0.05, 0.2), (0.35, 0.1)),
        "home": psi((0.6, 0.5), (0.001, 0.48), (0.2, 0.02), (0.2, 0.001)),
    }
    assert shift.score_psi == psi((0.5, 0.7), (0.5, 0.3))
    assert shift.drifted_features == ["home", "amount"]
    assert shift.unseen_missing == {}  # The model makes no use of `home`.
    assert latest(small, X) == replace(shift, decline_rate=0.5)


def test_a_continuous_feature_is_measured_in_tenths(tmp_path):
    X = pd.DataFrame({"x": np.arange(2000) / 7})
    model = prepared(fit_lgbm_gam(X, X["x"], n_bags=2, n_rounds=5), X, tmp_path)
    assert measured(model, X.mask(X < 50 / 7)).shift().unseen_missing == {"x": 0.025}
    drift = measured(model, X[:1000])
    assert drift.shift().feature_psi["x"] == psi(*[(0.2, 0.1), (0.001, 0.1)] * 5)
    assert latest(model, X).decline_rate is training_decline_rate(model) is None


def test_too_few_rows_have_counts_but_no_psi(small):
    (tally := Tally(small)).add(explained_by(small, TRAINING[:499]))
    assert (measured(small, TRAINING[:499]).shift(), tally.declines, tally.rows) == (None, 99, 499)
    assert measured(small, TRAINING[:500]).shift()


def test_a_bundle_of_format_1_has_counts_but_no_psi():
    model = bundle_file.load(Path(__file__).parents[1] / "fixtures/format-1-gam.triad").model
    decisions = decide(model, np.full((600, len(model.schema)), np.nan))
    (drift := FileDrift(model)).add(decisions)
    (tally := Tally(model)).add(decisions)
    assert (tally.rows, drift.shift()) == (600, None)
    assert tally.codes.sum() == len(decisions.reasons.code) > 0


def test_the_training_decline_rate_follows_a_new_cutoff(small):
    model = small.with_policy(PolicyChanges(cutoff=0.9))
    assert model.provenance.declined_rows is None
    assert training_decline_rate(model) == pytest.approx(0.3)


@pytest.mark.parametrize("size", [1, 7, 1500])
def test_failed_rows_count_nowhere_however_the_rows_are_split(exact_bundle, portfolio, size):
    model, X = bundle_file.load(exact_bundle).model, portfolio[0]
    rows, failed = encode_all(X, model.encoders), np.arange(1500) % 5 == 0
    drift, window = FileDrift(model), Window(model, model.reference.profile)
    for start in range(0, 1500, size):
        refused = dict.fromkeys(np.flatnonzero(failed[start : start + size]), InputError("no"))
        decisions = decide(model, rows[start : start + size], refused=refused)
        drift.add(decisions)
        window.add(decisions)

    assert drift.shift() == measured(model, X[~failed]).shift()
    assert window.shift(model) == latest(model, X[~failed][-1000:])


def test_a_window_waits_for_enough_applicants_and_takes_the_cutoff_that_it_is_given(small):
    window = Window(small, small.reference.profile)
    window.add(explained_by(small, TRAINING[:499]))
    assert window.shift(small) is None
    window.add(explained_by(small, TRAINING[499:500]))
    assert window.shift(small).decline_rate == 0.2
    lenient = replace(small, policy=small.policy.with_cutoff(2.0))
    assert window.shift(lenient).decline_rate == 0


@pytest.mark.parametrize("n_rows", [1001, 1500, 2000, 3000, 10_000, 60_000])
def test_a_large_batchs_sample_favours_no_part_and_no_period(n_rows):
    kept = np.flatnonzero(window_sample(n_rows))
    assert len(kept) == 1000
    for parts in range(2, 21):
        four_deviations = 4 * np.sqrt(1000 / parts * (1 - 1 / parts))
        for part in kept % parts, kept * parts // n_rows:
            assert np.abs(np.bincount(part, minlength=parts) - 1000 / parts).max() < four_deviations


def awkward(n, random):
    return pd.DataFrame(
        {
            "smooth": random.normal(size=n),
            "thin tail": random.poisson(0.05, n),
            "constant": np.ones(n),
            "rarely there": np.where(random.random(n) < 0.01, random.random(n), np.nan),
            **{
                f"{levels} levels": pd.Categorical(random.integers(0, levels, n).astype(str))
                for levels in (20, 200, 1500, 5000)
            },
            "long tail": pd.Categorical(random.zipf(1.3, n).astype(str)),
        }
    )


@pytest.mark.parametrize("training_rows", [200, 6000])
def test_chance_stays_far_below_the_threshold(tmp_path, training_rows):
    random = np.random.default_rng(0)
    X = awkward(training_rows, random)
    fitted = fit_lgbm_gam(X, X["smooth"] + random.normal(size=len(X)), n_bags=2, n_rounds=10)
    model = prepared(fitted, X, tmp_path, keep=list(X))
    for _ in range(20):
        shift = measured(model, awkward(500, random)).shift()
        assert max(shift.score_psi, *shift.feature_psi.values()) < 0.7 * PSI_THRESHOLD
