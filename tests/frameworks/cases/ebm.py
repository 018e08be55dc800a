from functools import partial

import numpy as np
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

from tests.frameworks.cases import BAD, COUNTS, Case, X


def ebm(kind=ExplainableBoostingClassifier, y=BAD, adverse="high", **options):
    model = kind(outer_bags=3, max_rounds=60, max_bins=32, n_jobs=1, **options).fit(X, y)

    def raw_scores(frame):
        return model.eval_terms(frame).sum(axis=1) + model.intercept_

    def contributions(frame):
        shared = np.zeros(frame.shape)
        for members, scores in zip(model.term_features_, model.eval_terms(frame).T, strict=True):
            shared[:, list(members)] += scores[:, None] / len(members)
        return shared

    probability = (lambda frame: model.predict_proba(frame)[:, 1]) if y is BAD else None
    return Case(model, y, "exact", raw_scores, contributions, probability, adverse=adverse)


CASES = {
    "ebm": partial(ebm, interactions=0),
    "ebm with pairs": partial(ebm, interactions=3, adverse="low"),
    "ebm with a triple": partial(ebm, interactions=[(0, 2, 3)]),
    "ebm poisson": partial(ebm, ExplainableBoostingRegressor, COUNTS, objective="poisson_deviance"),
}
