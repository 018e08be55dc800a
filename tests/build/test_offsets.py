"""A model trained from an offset is refused, and one that only looks like it is not."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.boosters import QUIET, assert_scores, explainer_of, train
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import ModelError

ROWS = 512
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(ROWS, 2)), columns=["debt", "tenure"])
RISK = 1.5 * X["debt"] - X["tenure"] + RANDOM.logistic(size=ROWS)
Y = (RISK.rank() > 0.8 * ROWS + 0.5).astype(int)
LOG_ODDS = np.log(Y.mean() / (1 - Y.mean()))
QUARTER = (RISK.rank() > 0.75 * ROWS).astype(int)
OFFSETS = {
    "noise": RANDOM.normal(-1.5, 0.5, ROWS),
    "earlier model": LOG_ODDS + 0.8 * X["debt"],
    "base rate": np.full(ROWS, LOG_ODDS),
}
SETTINGS = [
    {},
    {"num_leaves": 2},
    {"scale_pos_weight": 2},
    {"is_unbalance": True},
    {"boost_from_average": False},
    {"boost_from_average": False, "learning_rate": 0.001},
    {"lambda_l2": 200},
    {"lambda_l1": 2},
    {"bagging_fraction": 0.5, "bagging_freq": 1},
    {"objective": "cross_entropy"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_an_offset_is_told_from_none(settings):
    assert not fit_bagged(train(X, Y, **settings), X, Y, 2).seems_offset
    for name, offset in OFFSETS.items():
        booster = train(X, Y, dataset={"init_score": offset}, **settings)
        assert fit_bagged(booster, X, Y, 2).seems_offset, name


@pytest.mark.parametrize("options", [{}, {"reg_lambda": 50}, {"reg_alpha": 1}], ids=str)
@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 3}, {0: 1, 1: 7}], ids=str)
def test_class_weights_are_no_offset_even_once_forgotten(class_weight, options):
    model = lightgbm.LGBMClassifier(n_estimators=10, class_weight=class_weight, **options, **QUIET)
    expected = model.fit(X, QUARTER).predict(X, raw_score=True)
    for given in (model, model.booster_):
        assert_scores(explainer_of(given, X, QUARTER), X, expected)


def test_replicas_take_the_balanced_weights_that_a_booster_forgot(caplog):
    booster = train(X, QUARTER, dataset={"weight": np.where(QUARTER, 3, 1)})
    for replica in fit_bagged(booster, X, QUARTER, 2).replicas:
        mean = np.average(replica.predict(X), weights=np.where(QUARTER, 3, 1))
        assert mean == pytest.approx(0.5, abs=0.05)
    assert "balanced class weights" in caplog.text


def test_matching_scores_overrule_the_suspicion():
    booster = train(X, Y, dataset={"init_score": OFFSETS["noise"]})
    fitted, own = fit_bagged(booster, X, Y, 2), booster.predict(X, raw_score=True)
    with pytest.raises(ModelError, match=r"offset.*scores="):
        TriadExplainer(fitted, X)
    assert_scores(TriadExplainer(fitted, X, scores=own), X, own)
    with pytest.raises(ValueError, match="production may add an offset"):
        TriadExplainer(fitted, X, scores=own + OFFSETS["noise"])


def test_the_trees_alone_tell_where_the_replicas_come_from_elsewhere():
    booster = train(X, Y, dataset={"init_score": OFFSETS["noise"]})
    with pytest.raises(ModelError, match="offset"):
        TriadExplainer(booster, X, replicas=[train(X[at::2], Y[at::2]) for at in (0, 1)])


@pytest.mark.parametrize("offset", [None, np.full(ROWS, -3.0)], ids=["none", "offset"])
def test_replicas_tell_for_any_library(offset):
    model = xgboost.XGBClassifier(n_estimators=15, max_depth=2, scale_pos_weight=2, n_jobs=1)
    model.fit(X, Y, base_margin=offset)
    assert fit_bagged(model, X, Y, 2).seems_offset is (offset is not None)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_ebm_is_refused_if_it_is_refitted_and_otherwise_warned_of(caplog):
    def ebm(bags):
        quick = {"interactions": 0, "max_rounds": 30, "learning_rate": 0.1, "n_jobs": 1}
        model = ExplainableBoostingClassifier(outer_bags=bags, **quick)
        return model.fit(X, Y, init_score=np.full(ROWS, 1.5))

    assert fit_bagged(ebm(1), X, Y, 2).seems_offset
    assert not fit_bagged(ebm(2), X, Y, 2).seems_offset and "from an offset" in caplog.text
