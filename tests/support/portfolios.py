"""A seeded synthetic portfolio with every kind of column, and requests made from it."""

import numpy as np
import pandas as pd

from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest


def make_portfolio(n=1500, seed=0):
    """Missing income is adverse; `noise` does nothing; `late` and `debt ratio` interact."""
    random = np.random.default_rng(seed)
    income = random.lognormal(10, 0.5, n).round()
    debt, late = random.uniform(0, 1, n), random.poisson(0.25, n).astype(float)
    job = random.choice(["office", "sales", "self", "None"], n, p=[0.5, 0.3, 0.15, 0.05])
    no_income = random.random(n) < 0.2
    log_odds = -2.5 + 2 * debt + 0.9 * late * (0.5 + debt) + 1.2 * (job == "self")
    log_odds += np.where(no_income, 1.5, -np.log(income) + 10)
    X = pd.DataFrame(
        {
            "income": np.where(no_income, np.nan, income),
            "debt ratio": debt,
            "late": late,
            "job": pd.Categorical(np.where(random.random(n) < 0.05, None, job)),
            "noise": random.normal(size=n),
        }
    )
    return X, pd.Series((random.logistic(size=n) < log_odds).astype(int), name="bad")


def applicants_of(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def requests_of(frame, **fields):
    return [ExplainRequest(features=applicant, **fields) for applicant in applicants_of(frame)]


def columns_of(frame):
    return [
        Column(name=name, numbers=column.fillna(0).tolist(), missing=column.isna().tolist())
        if column.dtype.kind in "fi"
        else Column(name=name, texts=list(map(str, column)), missing=column.isna().tolist())
        for name, column in frame.items()
    ]


def rows_of_last_bands(scores, cutoff, band_rows, wanted):
    """The cutoff baseline's rows. A band takes `band_rows`, and any that tie with them."""
    bands = [[]]
    for score in np.unique(scores[scores <= cutoff]):
        bands[-1] += np.flatnonzero(scores == score).tolist()
        if len(bands[-1]) >= band_rows:
            bands.append([])
    rows = []
    for band in reversed(bands[:-1]):
        rows += band * (len(rows) < wanted)
    return rows
