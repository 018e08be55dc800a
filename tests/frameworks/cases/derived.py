"""Models with derived features, whose columns pandas computes for the library."""

import lightgbm
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from tests.frameworks.cases import BAD, Case, X

# `debt ratio` only feeds the first, while `income` and `late` are scored themselves too.
DERIVE = {"cover": "income / `debt ratio`", "late_self": "late * (job == 'self')"}


def with_derived(frame):
    is_self = frame["job"].eq("self").where(frame["job"].notna()).astype(float)
    cover = (frame["income"] / frame["debt ratio"]).replace(np.inf, np.nan)
    return frame.assign(cover=cover, late_self=frame["late"] * is_self)


def booster(mode, **parameters):
    def own(frame):
        return frame.drop(columns="debt ratio")

    settings = {"objective": "binary", "verbose": -1, "num_threads": 1} | parameters
    model = lightgbm.train(settings, lightgbm.Dataset(own(with_derived(X)), BAD), 25)
    return Case(
        model,
        BAD,
        mode,
        lambda frame: model.predict(own(frame), raw_score=True),
        lambda frame: np.insert(model.predict(own(frame), pred_contrib=True)[:, :-1], 1, 0, axis=1),
        lambda frame: model.predict(own(frame)),
        with_derived,
        fit_options={"derive": DERIVE},
    )


def logistic():
    def inputs(frame):
        filled = frame[["income", "late"]].fillna({"income": 20000, "late": 0})
        return filled.assign(strain=np.log1p(filled["late"]) / np.sqrt(filled["income"]))

    rows = inputs(X)
    model = LogisticRegression(solver="newton-cholesky").fit(rows, BAD)
    return Case(
        model,
        BAD,
        "exact",
        model.decision_function,
        lambda frame: frame.to_numpy() * model.coef_[0],
        lambda frame: expit(model.decision_function(frame)),
        inputs,
        fit_options={"derive": {"strain": "log1p(late) / sqrt(income)"}},
    )


CASES = {
    "derived, stumps": lambda: booster("exact", num_leaves=2),
    "derived, trees": lambda: booster("approximate", num_leaves=6),
    "derived, logistic": logistic,
}
