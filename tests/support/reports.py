"""A model whose every score is known by hand, for reports on planted effects."""

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from triad_server import TriadExplainer, fit_bagged
from triad_server.report.applicants import ApplicantReader, ReportColumns
from triad_server.report.evidence import ReportEvidence
from triad_server.report.findings import findings_in


def applicants(n, seed=0):
    """Two features and the outcome, whose log-odds are `debt + accounts - 1`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n, 2)), columns=["debt", "accounts"])
    return frame.assign(bad=(random.random(n) < expit(frame.sum(axis=1) - 1)).astype(int))


def line_on(X, y, fit=None, **settings):
    """A logistic regression, and its explainer."""
    model = LogisticRegression(**fit or {}).fit(X, y)
    settings = {"adverse": "high", "cutoff": 0.0} | settings
    return model, TriadExplainer(fit_bagged(model, X, y, n_bags=3), X, **settings)


def measure(explainer, frame, sample=10_000, **columns):
    """The evidence, and the findings by id, without the cost of the page."""
    model = explainer._model
    evidence = ReportEvidence(
        model, ApplicantReader(model, frame, ReportColumns(**columns)), None, sample, 0
    )
    return evidence, {finding.id: finding for finding in findings_in(model, evidence)}
