from functools import partial

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from tests.frameworks.cases import BAD, Case, X


def numbers(frame):
    return frame.drop(columns="job")


def complete(frame):
    return numbers(frame).fillna(numbers(X).median())


def probability_of(model):
    return lambda frame: model.predict_proba(frame)[:, 1]


def histogram(mode="approximate", **options):
    model = HistGradientBoostingClassifier(max_iter=25, max_depth=3, **options).fit(X, BAD)
    return Case(model, BAD, mode, model.decision_function, probability=probability_of(model))


def forest():
    model = RandomForestClassifier(8, max_depth=4, random_state=0).fit(numbers(X), BAD)
    scores = probability_of(model)
    return Case(model, BAD, "approximate", scores, None, scores, numbers, adverse="low")


def calibrated_line():
    inner = LogisticRegression(solver="newton-cholesky")
    model = CalibratedClassifierCV(inner, method="isotonic", cv=2, ensemble=False)
    line = model.fit(complete(X), BAD).calibrated_classifiers_[0].estimator

    def contributions(frame):
        return np.asarray(frame * line.coef_)

    scores = line.decision_function
    return Case(model, BAD, "exact", scores, contributions, probability_of(model), complete)


CASES = {
    "histogram boosting": histogram,
    "additive histogram boosting": partial(histogram, "exact", interaction_cst="no_interactions"),
    "random forest": forest,
    "calibrated logistic regression": calibrated_line,
}
