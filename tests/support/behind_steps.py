"""Small models behind a user's own function, and applicants to try on them."""

import lightgbm
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from tests.support.boosters import QUIET
from triad_server.build.fitted import tie_to_data
from triad_server.frameworks.pipelines import with_preparation
from triad_server.frameworks.registry import read_model


def applicants(n, seed, reach=1.0):
    random = np.random.default_rng(seed)
    loan = random.lognormal(9, 0.5 * reach, n).round().astype(int) + 1
    return pd.DataFrame(
        {
            "loan": loan,
            "pay": np.where(random.random(n) < 0.1, np.nan, random.lognormal(10, 0.5 * reach, n)),
            "age": random.uniform(40 - 20 * reach, 40 + 20 * reach, n).round(1),
            "job": random.choice(["clerk", "driver", "nurse"], n),
            "region": random.choice([3, 5, 8], n),
        }
    )


X, NEW = applicants(300, 0), applicants(300, 1, reach=1.9)
BAD = (np.random.default_rng(2).logistic(size=300) + X["loan"] / 4000 - X["age"] / 15 > 0) * 1
JOBS = {"clerk": 0.3, "driver": -0.6, "nurse": 0.1, "pilot": 2.0}


def logistic():
    return LogisticRegression(max_iter=8)


def trees():
    return lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=5, **QUIET)


def stumps():
    return trees().set_params(max_depth=1)


def tied(model, prepare=None, derive=None, frame=X):
    trained, _ = with_preparation(read_model(model), prepare, derive or {})
    return tie_to_data(trained, frame)


def behind(prepare, model=logistic, **options):
    fitted = model().fit(prepare(X.copy()), BAD)
    return fitted, tied(fitted, prepare, **options)


def own_scores(model, inputs):
    if isinstance(model, lightgbm.LGBMModel):
        return model.predict(inputs, raw_score=True)
    return model.decision_function(inputs)


def binned(frame):
    age = pd.cut(frame["age"], [0, 30.1, 45, 120], labels=["young", "middle", "old"])
    large = np.where(frame["loan"] >= 9000, 1, 0)
    made = pd.DataFrame({"age": age, "large": large, "job": frame["job"].map(JOBS).fillna(0)})
    return pd.get_dummies(made.assign(pay=frame["pay"].fillna(0).clip(9000, 40_000) / 1000))


BOTH = ["age", "pay"]
