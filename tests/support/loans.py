"""Made-up loans, and a booster of their loan-to-value ratio."""

import lightgbm
import numpy as np
import pandas as pd

LTV = {"LTV": "loan / `house value`"}


def make_loans(n=600):
    """The risk rises with the loan-to-value ratio, and some houses have no value."""
    random = np.random.default_rng(0)
    loan, value = random.uniform(10, 90, n).round(1), random.uniform(60, 200, n).round(1)
    bad = (random.logistic(size=n) < 5 * loan / value - 3).astype(int)
    job = random.choice(["clerk", "nurse"], n)
    value[::10] = np.nan
    return pd.DataFrame({"house value": value, "loan": loan, "job": job}), bad


X, BAD = make_loans()
RATIO = X["loan"] / X["house value"]


def trained(frame, **parameters):
    settings = {"objective": "binary", "verbose": -1, "num_leaves": 4, "num_threads": 1}
    return lightgbm.train(settings | parameters, lightgbm.Dataset(frame, BAD), 15)


def ratio_booster():
    return trained(pd.DataFrame({"LTV": RATIO, "loan": X["loan"]}))


def scores_of(booster, frame):
    ratio = (frame["loan"] / frame["house value"]).replace(np.inf, np.nan)
    return booster.predict(np.column_stack((ratio, frame["loan"])), raw_score=True)
