"""Run under an old XGBoost, this saves tiny models here, and the raw scores that it gives them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

HERE = Path(__file__).parent
KINDS = {
    "1.0.2": {
        "missing.json": {"missing": 2.0, "base_score": 0.3},
        "logitraw.json": {"objective": "binary:logitraw"},
    },
    "1.3.3": {"pruned.json": {"gamma": 6, "max_depth": 3}},
    "1.7.6": {"categories.ubj": {"enable_categorical": True, "tree_method": "hist"}},
    "2.1.4": {"dart.json": {"booster": "dart", "rate_drop": 0.9}},
}


def portfolio():
    """Plain arithmetic, so that every version of NumPy gives the same rows."""
    at = np.arange(210)
    X = pd.DataFrame(
        {
            "debt": np.where(at % 7, at * 37 % 101 / 10, np.nan),
            "late": at % 3 * 1.0,
            "job": pd.Categorical(np.array(list("abcde"))[at % 5]),
        }
    )
    risk = X["debt"].fillna(8) + 2 * X["late"] + 5 * X["job"].isin(["b", "e"]) + at * 13 % 11 / 2
    return X, (risk > 12).astype(int)


if __name__ == "__main__":
    X, y = portfolio()
    for name, parameters in KINDS[xgboost.__version__].items():
        inputs = X if "enable_categorical" in parameters else X.drop(columns="job")
        model = xgboost.XGBClassifier(**{"n_estimators": 3, "max_depth": 2} | parameters)
        path = HERE / f"{xgboost.__version__}-{name}"
        model.fit(inputs, y).save_model(str(path))
        scores = model.predict(inputs.head(30), output_margin=True).tolist()
        path.with_suffix(".scores").write_text(json.dumps(scores) + "\n")
