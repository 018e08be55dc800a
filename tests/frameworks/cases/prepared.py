import lightgbm
import numpy as np
import pandas as pd
from feature_engine.encoding import MeanEncoder
from feature_engine.imputation import CategoricalImputer, MeanMedianImputer
from feature_engine.outliers import Winsorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.frameworks.cases import BAD, Case, X
from tests.support.boosters import QUIET

JOBS = pd.CategoricalDtype(X["job"].dropna().unique().tolist())


def notebook(frame):
    frame = frame.fillna({"income": 0, "debt ratio": 0.3, "late": 0, "noise": 0})
    job = frame["job"].astype(object).where(frame["job"].isin(JOBS.categories)).astype(JOBS)
    income = np.log1p(frame["income"].clip(lower=0))
    made = frame.assign(income=income, noise=frame["noise"].clip(-1, 1), job=job)
    return pd.get_dummies(made)


def prepared(model, raw_scores):
    model.fit(notebook(X), BAD)
    return Case(
        model,
        BAD,
        "approximate",
        lambda frame: raw_scores(model, notebook(frame)),
        probability=lambda frame: model.predict_proba(notebook(frame))[:, 1],
        tolerance=1e-10,
        fit_options={"prepare": notebook},
    )


def feature_engine():
    def inputs(frame):
        frame = frame.fillna({"debt ratio": 0.3, "late": 0, "noise": 0})
        return frame.assign(job=frame["job"].astype(object))

    imputers = MeanMedianImputer(variables=["income"]), CategoricalImputer(variables=["job"])
    steps = (
        *imputers,
        MeanEncoder(variables=["job"], unseen="encode"),
        Winsorizer(variables=["noise"], fold=1),
    )
    pipeline = make_pipeline(*steps, StandardScaler(), LogisticRegression()).fit(inputs(X), BAD)
    return Case(
        pipeline,
        BAD,
        "exact",
        pipeline.decision_function,
        probability=lambda frame: pipeline.predict_proba(frame)[:, 1],
        inputs=inputs,
    )


CASES = {
    "prepared logistic": lambda: prepared(
        LogisticRegression(), LogisticRegression.decision_function
    ),
    "prepared lightgbm": lambda: prepared(
        lightgbm.LGBMClassifier(n_estimators=8, **QUIET),
        lambda model, frame: model.predict(frame, raw_score=True),
    ),
    "pipeline feature-engine": feature_engine,
}
