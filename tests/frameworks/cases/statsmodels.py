import numpy as np
import statsmodels.api as sm

from tests.frameworks.cases import BAD, Case, X
from tests.frameworks.cases.scikit_learn import complete


def logit():
    results = sm.Logit(BAD, sm.add_constant(complete(X))).fit(disp=0)

    @np.errstate(over="ignore")
    def predict(frame, which="mean"):
        return results.predict(sm.add_constant(frame, has_constant="add"), which=which).to_numpy()

    def contributions(frame):
        return (frame * results.params.drop("const")).to_numpy()

    return Case(
        results, BAD, "exact", lambda f: predict(f, "linear"), contributions, predict, complete
    )


CASES = {"statsmodels logit": logit}
