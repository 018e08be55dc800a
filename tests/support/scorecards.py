"""Tiny optbinning scorecards, and points tables written by hand."""

import numpy as np

PDO = {
    "scaling_method": "pdo_odds",
    "scaling_method_params": {"pdo": 20, "odds": 50, "scorecard_points": 600},
}
MIN_MAX = {"scaling_method": "min_max", "scaling_method_params": {"min": 300, "max": 850}}
EMPIRICAL = {"metric_missing": "empirical", "metric_special": "empirical"}

# For tests.support.portfolios.
TABLE = """\
feature,bin,points
base points,,500
income,< 15000,-12.5
income,"[15000, 30000)",10.1
income,>= 30000,25
income,Missing,-30
debt ratio,"(-inf, 0.3]",20.2
debt ratio,"(0.3, 0.7]",0
debt ratio,> 0.7,-18
debt ratio,Missing,-5
late,0,9
late,< 2,-20
late,2+,-45
late,Missing,-1
job,"office, sales",6
job,self,-28
job,Other,2
job,Missing,1
noise,< 0,1
noise,>= 0,0
noise,Missing,0
"""


def table_points(frame):
    """`TABLE` by hand, as row by feature."""
    income, debt, late, job, noise = (frame[name] for name in frame)
    by_feature = (
        ([income < 15000, income < 30000, income >= 30000], [-12.5, 10.1, 25], -30),
        ([debt <= 0.3, debt <= 0.7, debt > 0.7], [20.2, 0, -18], -5),
        ([late == 0, late < 2, late >= 2], [9, -20, -45], -1),
        ([job.isin(["office", "sales"]), job == "self", job.notna()], [6, -28, 2], 1),
        ([noise < 0], [1], 0),
    )
    return np.column_stack([np.select(*each) for each in by_feature])


def fit_card(X, y, estimator=None, binning=None, fit=None, **options):
    # optbinning takes seconds to import, which a run of other tests need not pay.
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    levels = [name for name in X if X[name].dtype == "category"]
    binning = {"categorical_variables": levels, "max_n_prebins": 4} | (binning or {})
    process = BinningProcess(list(X), **binning)
    return Scorecard(process, estimator or LogisticRegression(), **options).fit(X, y, **fit or {})
