from functools import partial

import xgboost

from tests.frameworks.cases import BAD, COUNTS, Case, X

WRAPPERS = {
    "classifier": (xgboost.XGBClassifier, BAD, "approximate", {}),
    "stumps": (xgboost.XGBClassifier, BAD, "exact", {"max_depth": 1, "n_estimators": 20}),
    "dart": (xgboost.XGBClassifier, BAD, "approximate", {"booster": "dart", "rate_drop": 0.5}),
    "forest": (xgboost.XGBRFRegressor, COUNTS * 1e3, "approximate", {}),
}


def with_known_levels(frame):
    """XGBoost has no score for a level that it never saw."""
    levels = {name: X[name].cat.categories for name in X.select_dtypes("category")}
    return frame.assign(
        **{
            name: frame[name].astype("category").cat.set_categories(known)
            for name, known in levels.items()
        }
    )


def wrapper(name):
    kind, y, mode, parameters = WRAPPERS[name]
    defaults = {"n_estimators": 6, "max_depth": 3, "enable_categorical": True, "n_jobs": 1}
    model = kind(**defaults | parameters).fit(X, y)

    def contributions(frame):
        data = xgboost.DMatrix(frame, enable_categorical=True)
        return model.get_booster().predict(data, pred_contribs=True)[:, :-1].astype(float)

    return Case(
        model,
        y,
        mode,
        partial(model.predict, output_margin=True),
        contributions,
        (lambda frame: model.predict_proba(frame)[:, 1]) if y is BAD else None,
        with_known_levels,
        tolerance=2e-6 if y is BAD else 2e-3,
    )


CASES = {f"xgboost {name}": partial(wrapper, name) for name in WRAPPERS}
