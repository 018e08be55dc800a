from functools import partial

import lightgbm

from tests.frameworks.cases import BAD, COUNTS, Case, X
from tests.support.boosters import QUIET, train

BOOSTERS = {
    "binary": (BAD, {}),
    "sigmoid": (BAD, {"sigmoid": 0.4}),
    "cross entropy": (BAD, {"objective": "cross_entropy"}),
    "regression": (COUNTS * 1e3, {"objective": "regression"}),
    "reg_sqrt": (COUNTS, {"objective": "regression", "reg_sqrt": True}),
    "poisson": (COUNTS, {"objective": "poisson"}),
    "dart": (BAD, {"boosting": "dart", "drop_rate": 0.5}),
    "goss": (BAD, {"data_sample_strategy": "goss", "learning_rate": 0.3}),
    "random forest": (BAD, {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}),
    "zero as missing": (BAD, {"zero_as_missing": True}),
    "no missing": (BAD, {"use_missing": False}),
}


def case_of(model, y, mode, probability, **more):
    def contributions(frame):
        return model.predict(frame, pred_contrib=True)[:, :-1]

    return Case(
        model, y, mode, partial(model.predict, raw_score=True), contributions, probability, **more
    )


def booster(name, mode):
    y, parameters = BOOSTERS[name]
    model = train(X, y, additive=mode == "exact", **parameters)
    probability = model.predict if y is BAD else None
    return case_of(model, y, mode, probability, adverse="low" if name == "sigmoid" else "high")


def wrapper():
    model = lightgbm.LGBMClassifier(n_estimators=10, **QUIET).fit(X, BAD)
    return case_of(model, BAD, "approximate", lambda frame: model.predict_proba(frame)[:, 1])


CASES = {
    f"lightgbm {name} {mode}": partial(booster, name, mode)
    for name in BOOSTERS
    for mode in ("exact", "approximate")
} | {"lightgbm wrapper": wrapper}
