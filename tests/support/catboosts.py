"""Small real CatBoost models."""

import catboost

IMPUTE = {"job": "Unknown"}
SMALL = {"iterations": 10, "depth": 4, "border_count": 16, "learning_rate": 0.2}
QUIET = {"logging_level": "Silent", "allow_writing_files": False, "thread_count": 1}


def filled(frame):
    return frame.assign(job=frame["job"].astype(object).fillna(IMPUTE["job"]))


def train(X, y, fit=None, **parameters):
    """Splits on `job` are favoured, so that even a few trees have many."""
    regresses = parameters.get("loss_function", "Logloss") not in ("Logloss", "MultiClass")
    kind = catboost.CatBoostRegressor if regresses else catboost.CatBoostClassifier
    on_job = {"cat_features": ["job"], "feature_weights": {3: 2}} if "job" in X else {}
    return kind(**SMALL | QUIET | on_job | parameters).fit(X, y, **fit or {})


def shap_values(model, frame):
    pool = catboost.Pool(frame, cat_features=model.get_cat_feature_indices())
    return model.get_feature_importance(pool, type="ShapValues", thread_count=1)[:, :-1]
