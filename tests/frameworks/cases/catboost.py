from dataclasses import replace
from functools import partial

from tests.frameworks.cases import BAD, COUNTS, Case, X
from tests.support.catboosts import IMPUTE, filled, shap_values, train


def case(y=BAD, mode="approximate", **parameters):
    model = train(filled(X), y, **parameters)
    return Case(
        model,
        y,
        mode,
        raw_scores=lambda frame: model.predict(filled(frame), "RawFormulaVal"),
        contributions=lambda frame: shap_values(model, filled(frame)),
        probability=(lambda frame: model.predict_proba(filled(frame))[:, 1]) if y is BAD else None,
        fit_options={"impute": IMPUTE},
    )


def combinations():
    """CatBoost's own ShapValues leave out the numbers that `job` is combined with."""
    return replace(case(max_ctr_complexity=3, model_size_reg=0), contributions=None)


CASES = {
    "catboost": case,
    "catboost combinations": combinations,
    "catboost poisson stumps": partial(
        case, COUNTS, "exact", loss_function="Poisson", depth=1, iterations=40, one_hot_max_size=9
    ),
}
