import lightgbm
import numpy as np
import xgboost
from optbinning import BinningProcess
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tests.frameworks.cases import BAD, Case, X
from tests.support.boosters import QUIET

NUMBERS = ["income", "debt ratio", "late", "noise"]


def imputed_and_one_hot(**options):
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore")
    return ColumnTransformer([("n", numbers, NUMBERS), ("c", levels, ["job"])], **options)


def by_field(values, steps):
    """Sum the columns of each field, which scikit-learn names after it."""
    names = steps.get_feature_names_out()
    return np.column_stack(
        [values[:, [field in name for name in names]].sum(axis=1) for field in X]
    )


def case_of(pipeline, mode, raw_scores, contributions=None, **more):
    def probability(frame):
        return pipeline.predict_proba(frame)[:, 1]

    return Case(pipeline, BAD, mode, raw_scores, contributions, probability, **more)


def boosted():
    model = lightgbm.LGBMClassifier(n_estimators=8, **QUIET)
    pipeline = make_pipeline(imputed_and_one_hot(), model).fit(X, BAD)
    return case_of(
        pipeline,
        "approximate",
        lambda frame: pipeline.predict(frame, raw_score=True),
        lambda frame: by_field(pipeline.predict(frame, pred_contrib=True)[:, :-1], pipeline[0]),
    )


def sparse_xgboost():
    model = xgboost.XGBClassifier(n_estimators=8, max_depth=3, n_jobs=1)
    pipeline = make_pipeline(imputed_and_one_hot(sparse_threshold=1), model).fit(X, BAD)

    def contributions(frame):
        matrix = xgboost.DMatrix(pipeline[0].transform(frame))
        values = model.get_booster().predict(matrix, pred_contribs=True)
        return by_field(values[:, :-1], pipeline[0])

    def raw_scores(frame):
        return pipeline.predict(frame, output_margin=True)

    return case_of(pipeline, "approximate", raw_scores, contributions, tolerance=1e-5)


def logistic(steps):
    pipeline = make_pipeline(steps, LogisticRegression()).fit(X, BAD)
    return case_of(pipeline, "exact", pipeline.decision_function)


CASES = {
    "pipeline lightgbm": boosted,
    "pipeline sparse xgboost": sparse_xgboost,
    "pipeline logistic": lambda: logistic(imputed_and_one_hot()),
    "pipeline weights of evidence": lambda: logistic(
        BinningProcess(list(X), max_n_prebins=6, categorical_variables=["job"])
    ),
}
