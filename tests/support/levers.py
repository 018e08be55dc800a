"""A small tree model with levers, whose every plan is known by hand.

Its raw score is 0 or less, and so approved, unless something counts against the applicant:
a `loan` over 500 adds 2, a `term` of "=long" adds 2, a missing `income` or one under 30 adds 2, and
being `late` adds 9. It starts at -1, so each of those must be put right.
"""

import itertools
from dataclasses import replace
from functools import cache

import lightgbm
import numpy as np
import pandas as pd

from triad_server import TriadExplainer
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.levers import Lever, Move

GOOD = {"loan": 400.0, "term": "short", "income": 60.0, "late": 0.0}
LEVERS = Lever("loan", Move.DOWN), Lever("term", Move.EITHER), Lever("income", Move.SUPPLY)


def applicants(*differences):
    return pd.DataFrame([GOOD | each for each in differences])


def score_by_hand(X):
    faults = (X["loan"] > 500) * 1 + (X["term"] == "=long") + ~(X["income"] >= 30)
    return -1.0 + 2 * faults + 9 * X["late"]


@cache
def explainer_with(levers=LEVERS, cutoff=0.0):
    """Three quarters of the incomes are approved. The trees split halfway between two values."""
    values = [100, 400, 600, 900], ["short", "=long"], [np.nan, 20, 40, 60, 80], [0, 1]
    X = pd.DataFrame(list(itertools.product(*values)) * 12, columns=list(GOOD))
    X = X.astype({"term": "category"})
    settings = {"objective": "l2", "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    settings |= {"min_data_in_leaf": 1, "num_leaves": 64}
    booster, *replicas = (
        lightgbm.train(settings, lightgbm.Dataset(X, scale * score_by_hand(X)), 1)
        for scale in (1, 0.99, 1.01)
    )
    np.testing.assert_allclose(booster.predict(X), score_by_hand(X), atol=1e-6)
    named = Catalog.from_names(list(GOOD))
    codes = {**named.codes, "FRAUD": "Fraud"}
    catalog = replace(named, codes=codes, levers=levers, policy_codes=("FRAUD",))
    return TriadExplainer(
        booster, X, replicas=replicas, adverse="high", cutoff=cutoff, catalog=catalog
    )
