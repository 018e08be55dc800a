"""Data that is not the model's is refused by its column's name, and the model's own data is not."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn import ensemble
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from triad_server import fit_bagged
from triad_server.build.fitted import checked_rows, tie_to_data
from triad_server.errors import DataError
from triad_server.frameworks.registry import read_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:interpret")

ROWS = 1500
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(ROWS, 2)), columns=["debt", "income"])
NOISE = RANDOM.logistic(size=ROWS)
RISK = 1.5 * X["debt"] - X["income"] + NOISE
Y = (RISK > 1).astype(int)
IS_BLANK = RANDOM.random(ROWS) < 0.2
WITH_BLANKS = X.assign(income=X["income"].mask(IS_BLANK))

TREES = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=20, max_depth=3, verbosity=-1),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1),
    "catboost": lambda: CatBoostClassifier(
        30, depth=3, learning_rate=0.3, verbose=0, thread_count=1, allow_writing_files=False
    ),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=20, max_depth=3),
    "forest": lambda: ensemble.RandomForestClassifier(60, max_depth=6, random_state=0),
    "ebm": lambda: ExplainableBoostingClassifier(
        outer_bags=1, max_rounds=10, interactions=0, n_jobs=1
    ),
    "pipeline": lambda: make_pipeline(
        StandardScaler(), xgboost.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1)
    ),
}
# Each turns the column that the model saw back into the raw one.
UNDONE = {
    "logarithm": lambda seen: np.exp(10 + seen),
    "wide scaler": lambda seen: 30 + 8 * seen,
    "narrow scaler": lambda seen: 0.9 + 0.05 * seen,
}


def check(model, frame):
    return checked_rows(tie_to_data(read_model(model), frame), frame)


@pytest.mark.parametrize("kind", [*TREES, "logistic"])
def test_a_column_from_before_a_transform_is_named_and_no_offset_is_blamed(kind):
    model = TREES.get(kind, LogisticRegression)().fit(X, Y)
    # A line has no thresholds, so it shows only an error that moves its scores far.
    for undo in (
        [UNDONE["logarithm"], UNDONE["wide scaler"]] if kind == "logistic" else UNDONE.values()
    ):
        with pytest.raises(DataError, match="does not belong to the model: column 'income'"):
            fit_bagged(model, X.assign(income=undo(X["income"])), Y, n_bags=2)


def test_one_outlier_among_the_thresholds_does_not_hide_a_scaler():
    model = xgboost.XGBClassifier(n_estimators=10, max_depth=1, n_jobs=1).fit(X, Y)
    raw = X.assign(debt=np.append(-3, 50 + 8 * X["debt"][1:]))
    with pytest.raises(DataError, match="column 'debt'"):
        check(model, raw)


def test_a_linear_regression_tells_a_scaled_column_from_a_scaled_target():
    model = LinearRegression().fit(X, RISK)
    with pytest.raises(DataError, match="column 'income'"):
        fit_bagged(model, X.assign(income=30 + 8 * X["income"]), RISK, n_bags=2)
    with pytest.raises(DataError, match="pass the target as the model saw it"):
        fit_bagged(model, X, RISK / 100, n_bags=2)


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "histogram"])
def test_a_logarithm_is_seen_although_it_leaves_the_zeros_alone(kind):
    raw = X.assign(income=np.where(X["income"] < 0, 0, np.exp(7 + 2 * X["income"])))
    model = TREES[kind]().fit(raw.assign(income=np.log1p(raw["income"])), Y)
    with pytest.raises(DataError, match="column 'income'"):
        check(model, raw)


@pytest.mark.parametrize("kind", TREES)
def test_blanks_that_training_saw_filled_are_named(kind):
    filled = WITH_BLANKS.fillna(-1.0)
    model = TREES[kind]().fit(filled, Y)
    with pytest.raises(DataError, match=f"'income' is missing in {IS_BLANK.mean():.0%} .*impute="):
        check(model, WITH_BLANKS)


@pytest.mark.parametrize("fill", ["0", "the median", "the mean"])
@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(10, max_depth=2, random_state=0),
        ensemble.HistGradientBoostingClassifier(max_iter=20, max_depth=1),
    ],
)
def test_a_central_fill_is_named_though_it_lies_on_each_splits_default_side(model, fill):
    income = WITH_BLANKS["income"]
    value = {"0": 0, "the median": income.median(), "the mean": income.mean()}[fill]
    filled = WITH_BLANKS.fillna(value)
    y = (1.5 * X["debt"] - filled["income"] + NOISE > 1).astype(int)
    quick = {"n_bags": 2, "progress": False}
    with pytest.raises(DataError, match=f"'income' were filled .*{fill}.*impute="):
        fit_bagged(model.fit(filled, y), WITH_BLANKS, y, **quick)
    assert fit_bagged(model, WITH_BLANKS, y, impute={"income": value}, **quick).replica_sources
    assert fit_bagged(model.fit(WITH_BLANKS, y), WITH_BLANKS, y, **quick).replica_sources


@pytest.mark.parametrize("effect_of_a_blank", [-3, 0, 3])
@pytest.mark.parametrize("kind", TREES)
def test_the_models_own_data_passes_whole_sampled_or_held_out(kind, effect_of_a_blank):
    random = np.random.default_rng(1)
    frame = WITH_BLANKS.assign(
        arrears=random.lognormal(7, 2, ROWS) * (random.random(ROWS) < 0.1),
        age=np.where(random.random(ROWS) < 0.05, -99999, random.normal(40, 10, ROWS)),
    )
    risk = X["debt"] + np.where(IS_BLANK, effect_of_a_blank, -X["income"]) + NOISE
    y = (risk + 2 * (frame["arrears"] > 0) + 2 * (frame["age"] < 0) > 3).astype(int)
    model = TREES[kind]()
    weighting = {} if kind == "pipeline" else {"sample_weight": 1 + 9 * y[:1000]}
    model.fit(frame[:1000], y[:1000], **weighting)
    for part in frame[:1000], frame, frame[1000:], frame[1000:1100]:
        assert len(check(model, part)) == len(part)


def test_a_logistic_regression_that_separates_its_data_is_not_refused():
    y = (X["debt"] > X["income"]).astype(int)
    model = LogisticRegression(C=1e6, max_iter=1000).fit(X[:1000], y[:1000])
    for rows in slice(1000), slice(1000, None):
        assert len(fit_bagged(model, X[rows], y[rows], n_bags=2).replicas) == 2
