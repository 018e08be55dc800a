"""LightGBM's parameters count under each of their names."""

import pytest

from tests.support.boosters import train
from tests.support.portfolios import make_portfolio
from triad_server import fit_bagged, fit_lgbm_gam
from triad_server.errors import InputError

X, Y = make_portfolio(300)
ALIASES = {"eta": 0.02, "max_leaves": 3, "random_state": 7, "min_child_samples": 9, "n_jobs": 4}
MEANT = {"learning_rate": 0.02, "num_leaves": 3, "seed": 7, "min_data_in_leaf": 9, "num_threads": 1}


def test_an_alias_beats_a_default_and_a_saved_parameter():
    new = fit_lgbm_gam(X, Y, 2, params=ALIASES, n_rounds=3)
    refitted = fit_bagged(train(X, Y), X, Y, 2, params=ALIASES)
    for booster in (new.booster, *new.replicas, *refitted.replicas):
        text = booster.model_to_string()
        assert all(f"[{name}: {value}]" in text for name, value in MEANT.items())


@pytest.mark.parametrize("name", ["n_estimators", "num_iterations", "num_boost_round", "nrounds"])
def test_a_number_of_rounds_acts_as_n_rounds(name):
    fitted = fit_lgbm_gam(X, Y, 2, params={name: 4, "early_stopping_rounds": 2})
    assert fitted.holdout is None
    assert fitted.booster.dump_model() == fit_lgbm_gam(X, Y, 2, n_rounds=4).booster.dump_model()
    assert fit_bagged(train(X, Y), X, Y, 2, params={name: 4}).replicas[0].num_trees() == 4


def test_early_stopping_takes_the_users_patience():
    quick, patient = (
        fit_lgbm_gam(X, Y, 2, params={"n_iter_no_change": rounds}) for rounds in (1, 50)
    )
    assert quick.holdout and quick.booster.num_trees() < patient.booster.num_trees()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"eta": 0.1, "learning_rate": 0.2}, "'learning_rate' two values"),
        ({"n_estimators": 5}, "different numbers of rounds"),
        ({"n_estimators": 0}, "whole number"),
        ({"cat_feature": [0]}, "categorical"),
    ],
)
def test_parameters_at_odds_are_refused(params, message):
    with pytest.raises(InputError, match=message):
        fit_lgbm_gam(X, Y, 2, params=params, n_rounds=3)


def test_a_misspelt_parameter_is_named(caplog):
    fit_lgbm_gam(X, Y, 2, params={"learning_rte": 0.1, "objective": None}, n_rounds=2)
    assert "no parameter 'learning_rte'" in caplog.text
