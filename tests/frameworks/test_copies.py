"""Copies of a row stay together in every split, and identical but different applicants do not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import SGDClassifier

from triad_server import fit_bagged
from triad_server.build.fitting import Design, fit_model
from triad_server.frameworks.copies import assign_folds, group_copies
from triad_server.frameworks.training import Bagging, Labels, Training

ROWS = 1000
RANDOM = np.random.default_rng(0)
NUMBERS = np.where(RANDOM.random((ROWS, 8)) < 0.05, np.nan, RANDOM.normal(size=(ROWS, 8)))
NOISE = (RANDOM.random(ROWS) < 0.3).astype(float)


def oversampled(times):
    """The original of each row, where every bad row stands that many times, in no order."""
    return np.random.default_rng(1).permutation(
        np.repeat(np.arange(ROWS), 1 + (times - 1) * (NOISE > 0))
    )


def training_of(rows, labels):
    return Training(rows, None, Labels(labels, True), None, Bagging(2))


@pytest.mark.parametrize("times", [1, 4, 50])
def test_the_holdout_and_the_resamples_treat_all_copies_of_a_row_alike(times):
    original = oversampled(times)
    training = training_of(NUMBERS[original], NOISE[original])
    draws = np.bincount(training.resample(0), minlength=len(original))
    for treatment in training.holdout(), draws, training.copy_groups:
        assert pd.Series(treatment).groupby(original).nunique().eq(1).all()
    assert len(set(training.copy_groups)) == ROWS
    for label in 0, 1:
        assert training.holdout()[NOISE[original] == label].mean() == pytest.approx(0.2, abs=0.01)


def test_folds_keep_together_the_copies_that_a_resample_makes():
    training = training_of(NUMBERS, NOISE)
    drawn = training.resample(0)
    folds = assign_folds(training.copy_groups[drawn], NOISE[drawn], 3, seed=0)
    assert pd.Series(folds).groupby(drawn).nunique().eq(1).all() and set(folds) == {0, 1, 2}


@pytest.mark.parametrize(
    "rows",
    [
        RANDOM.integers(3, size=(ROWS, 3)),
        np.tile(RANDOM.integers(20, size=(ROWS, 1)), 5),
        np.where(np.arange(ROWS)[:, None] < 60, np.nan, NUMBERS),
    ],
    ids=["a few levels", "features that follow one grade", "empty files"],
)
def test_different_applicants_with_identical_rows_stay_apart(rows):
    assert group_copies(rows.astype(float), NOISE).tolist() == list(range(ROWS))


@pytest.mark.parametrize("kind", ["boosted", "ebm"])
def test_an_oversampled_file_of_noise_gets_the_auc_of_noise(kind):
    original = oversampled(4)
    frame = pd.DataFrame(NUMBERS[original]).add_prefix("x")
    params = {"interactions": 0, "max_rounds": 150, "learning_rate": 0.2} if kind == "ebm" else {}
    labels = Labels(NOISE[original], True)
    fitted = fit_model(frame, labels, None, Design(kind), Bagging(2, params=params))
    assert fitted.holdout.value == pytest.approx(0.5, abs=0.07)


def test_a_replica_runs_the_models_epochs_and_holds_out_no_rows_of_its_own():
    frame = pd.DataFrame(np.nan_to_num(NUMBERS)).add_prefix("x")
    y = frame["x0"] + NOISE > 0.5
    model = SGDClassifier(early_stopping=True, average=True, random_state=0).fit(frame, y)
    for replica in fit_bagged(model, frame, y, n_bags=2).replicas:
        assert (replica.early_stopping, replica.n_iter_) == (False, model.n_iter_)
