"""Each kind of step, read into a model that scores as the real pipeline does."""

import catboost
import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from optbinning import BinningProcess
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union

from tests.support.boosters import QUIET
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged
from triad_server.build.fitted import tie_to_data
from triad_server.errors import ModelError
from triad_server.frameworks.registry import read_model

pytestmark = pytest.mark.filterwarnings("ignore")

X, BAD = make_portfolio(400)
X = X.assign(
    job=X["job"].astype(object),
    term=np.array([12, 36, 60])[np.arange(400) % 3],
    owner=X["noise"] > 0,
    grade=np.array([7, 8, 8, 9])[np.arange(400) % 4],
    empty=np.nan,
    coded=X["income"].fillna(-999),
    asked=X["job"].astype(object).fillna("?"),
)
X["nones"] = pd.Series([job if job == job else None for job in X["job"]], dtype=object)
FULL = ["debt ratio", "late", "noise"]
TREES = lightgbm.LGBMClassifier(n_estimators=6, min_child_samples=5, **QUIET)
XGBOOST = xgboost.XGBClassifier(n_estimators=6, max_depth=3, n_jobs=1)


def on(columns, *steps, **options):
    """The steps on some columns, beside one that gives the model something to learn from."""
    return ColumnTransformer(
        [("steps", make_pipeline(*steps), columns), ("rest", "passthrough", ["debt ratio"])],
        **options,
    )


def one_hot(**options):
    return pre.OneHotEncoder(**{"handle_unknown": "ignore"} | options)


def binning(names, **transform):
    return BinningProcess(
        names,
        max_n_prebins=5,
        categorical_variables=[name for name in names if name in ("job", "term")],
        special_codes=[-999],
        binning_transform_params=dict.fromkeys(names, transform),
    )


LINEAR_STEPS = {
    "mean": on(["income", "late"], SimpleImputer(add_indicator=True)),
    "constant": on(
        ["income"], SimpleImputer(strategy="constant", fill_value=-1), pre.RobustScaler()
    ),
    "all empty": on(["empty", "income"], SimpleImputer(), pre.MinMaxScaler(clip=True)),
    "marker": on(["coded"], SimpleImputer(missing_values=-999, add_indicator=True)),
    "marker after the levels": on(
        ["grade"], SimpleImputer(missing_values=9, strategy="most_frequent"), one_hot()
    ),
    "empty levels": on(["empty", "job"], pre.OneHotEncoder()),
    "text marker": on(
        ["asked"], SimpleImputer(missing_values="?", strategy="most_frequent"), one_hot()
    ),
    "None": on(["nones"], SimpleImputer(missing_values=None, strategy="constant"), one_hot()),
    "indicator": on(["income", "late", "job"], MissingIndicator()),
    "mixed fill": on(["job", "term"], SimpleImputer(strategy="most_frequent"), one_hot()),
    "one-hot": on(["job", "nones", "term", "owner"], pre.OneHotEncoder(drop="if_binary")),
    "infrequent": on(
        ["job", "late"],
        one_hot(handle_unknown="infrequent_if_exist", max_categories=3, drop="first"),
    ),
    "number and level": on(["late"], make_union(one_hot(), pre.StandardScaler())),
    "scaled levels": on(["late"], pre.StandardScaler(), one_hot()),
    "target": on(["job", "term"], pre.TargetEncoder(), pre.StandardScaler()),
    "bins": on(FULL, pre.KBinsDiscretizer(4), pre.MaxAbsScaler()),
    "float32 bins": on(["noise"], pre.KBinsDiscretizer(4, encode="ordinal", dtype=np.float32)),
    "scaled threshold": on(FULL, pre.StandardScaler(), pre.Binarizer(threshold=0.3)),
    "selectors": on(FULL, pre.FunctionTransformer(), VarianceThreshold(), SelectKBest(k=2)),
    "weights": on(FULL, "passthrough", transformer_weights={"steps": 0.3}),
    "woe bins": make_column_transformer(
        (
            binning(["coded", "job"], metric_special="empirical", metric_missing="empirical"),
            ["coded", "job"],
        )
    ),
    "labelled bins": on(["income", "term"], binning(["income", "term"], metric="bins"), one_hot()),
    "bins alone": BinningProcess(FULL, max_n_prebins=5, selection_criteria={"iv": {"min": 0.1}}),
    "in place": on(["income"], SimpleImputer(copy=False), pre.StandardScaler(copy=False)),
    "lumped": on(["job"], category_encoders.WOEEncoder(min_group_size=40)),
    "strict": on(["asked"], category_encoders.TargetEncoder(handle_unknown="error")),
    "array": on(["job"], SimpleImputer(strategy="constant"), category_encoders.BinaryEncoder()),
} | {
    name: on(["job", "late", "term"], getattr(category_encoders, name)(cols=["job", "term"]))
    for name in (
        "CatBoostEncoder",
        "CountEncoder",
        "OrdinalEncoder",
        "SumEncoder",
        "SummaryEncoder",
    )
}
ORDINAL = pre.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
PIPELINES = {
    name: make_pipeline(steps, LogisticRegression(max_iter=5))
    for name, steps in LINEAR_STEPS.items()
} | {
    "ordinal": make_pipeline(on(["job"], ORDINAL), TREES),
    "ordinal categories": make_pipeline(
        on(["job", "term"], ORDINAL),
        HistGradientBoostingClassifier(max_iter=4, categorical_features=[0, 1]),
    ),
    "scaled blanks": make_pipeline(on(["income", "empty"], pre.StandardScaler()), XGBOOST),
    "sparse zeros": make_pipeline(
        on(["job", "late"], make_column_transformer((one_hot(), ["job"]), remainder="passthrough")),
        pre.FunctionTransformer(),
        XGBOOST,
    ).set_params(columntransformer__sparse_threshold=1),
    "sparse scaling": make_pipeline(
        make_column_transformer((one_hot(), ["job"]), ("passthrough", FULL), sparse_threshold=1),
        pre.StandardScaler(with_mean=False),
        XGBOOST,
    ),
    "nested, with pandas output": make_pipeline(
        make_column_transformer(
            ("drop", slice("empty", "nones")),
            (pre.StandardScaler(), make_column_selector(dtype_include="int64")),
            (one_hot(sparse_output=False), [3]),
            (PCA(), []),
            remainder=FeatureUnion([("a", SimpleImputer()), ("b", "drop"), ("c", "passthrough")]),
        ),
        "passthrough",
        make_pipeline(pre.MinMaxScaler(), TREES),
    ).set_output(transform="pandas"),
}


def newcomers(fitted):
    """Applicants at and beside every edge, with each blank and new level that the model takes."""
    random, frame = np.random.default_rng(0), X.head(150).copy()
    for at, feature in enumerate(fitted.schema.features):
        name, known = feature.name, X[feature.name].dropna()
        if feature.categorical:
            new = {"O": ["pilot"], "b": []}.get(known.dtype.kind, [77])
            values = [*known.unique().tolist(), *new * feature.takes_unseen]
        else:
            edges = fitted.scorer.edges(at)
            values = [0.0, -1e6, 1e6, *edges, *np.nextafter(edges, np.inf), *known.head(9)]
        if feature.takes_missing and feature.missing_marker is None and name != "owner":
            values += [None if name == "nones" else np.nan] * (1 + len(values) // 9)
        drawn = [values[place] for place in random.integers(len(values), size=len(frame))]
        frame[name] = pd.Series(drawn, dtype=object if known.dtype.kind == "O" else None)
    return frame


def own_scores(pipeline, frame):
    model = pipeline
    while isinstance(model, Pipeline):
        model = model[-1]
    if isinstance(model, xgboost.XGBModel):
        return pipeline.predict(frame, output_margin=True)
    if isinstance(model, lightgbm.LGBMModel):
        return pipeline.predict(frame, raw_score=True)
    return pipeline.decision_function(frame)


@pytest.mark.parametrize("name", PIPELINES)
def test_scores_are_the_pipelines_own_at_every_edge(name):
    pipeline = clone(PIPELINES[name]).fit(X[FULL] if name == "bins alone" else X, BAD)
    fitted = tie_to_data(read_model(pipeline), X)
    frame = newcomers(fitted)
    np.testing.assert_allclose(
        fitted.raw_scores(frame),
        own_scores(pipeline, frame),
        rtol=1e-12,
        atol=1e-12 + fitted.scorer.rounding,
    )


def test_what_the_pipeline_fails_on_is_refused():
    steps = make_column_transformer(
        (pre.OneHotEncoder(), ["job", "term"]), (one_hot(), ["asked"]), ("passthrough", ["late"])
    )
    fitted = tie_to_data(read_model(make_pipeline(steps, LogisticRegression()).fit(X, BAD)), X)
    assert {f.name: (f.takes_missing, f.takes_unseen) for f in fitted.schema.features} == {
        "late": (False, True),
        "job": (True, False),
        "term": (False, False),
        "asked": (True, True),
    }


def test_a_level_that_the_given_rows_lack_keeps_its_score():
    pipeline = make_pipeline(on(["job"], one_hot()), LogisticRegression()).fit(X, BAD)
    fitted = tie_to_data(read_model(pipeline), X[X["job"] != "self"])
    assert fitted.raw_scores(X) == pytest.approx(pipeline.decision_function(X), abs=1e-12)


@pytest.mark.parametrize("columns", [["late"], ["late", "late"]])
def test_codes_that_the_model_takes_as_categories_lose_their_fractions(columns):
    steps = ColumnTransformer([(str(n), "passthrough", [name]) for n, name in enumerate(columns)])
    model = clone(TREES).set_params(min_data_per_group=5, cat_smooth=1)
    pipeline = Pipeline([("prepare", steps), ("model", model)])
    pipeline.fit(X, BAD, model__categorical_feature=[0])
    frame = X.head(8).assign(late=[-1, -0.5, 0.5, 1, 1.5, 2.5, 99, np.nan])
    expected = pipeline.predict(frame, raw_score=True)
    assert tie_to_data(read_model(pipeline), X).raw_scores(frame) == pytest.approx(expected)


def test_text_may_be_imputed_and_go_on_to_a_model_that_takes_it():
    model = catboost.CatBoostClassifier(
        4, depth=2, cat_features=[0], verbose=0, thread_count=1, allow_writing_files=False
    )
    pipeline = make_pipeline(on(["job"], SimpleImputer(strategy="constant")), model).fit(X, BAD)
    fitted = fit_bagged(pipeline, X, BAD, n_bags=2)
    frame = newcomers(fitted)
    scores = TriadExplainer(fitted, X).explain(frame).scores["raw_score"].to_numpy()
    assert scores == pytest.approx(pipeline.predict(frame, prediction_type="RawFormulaVal"))


def test_a_one_hot_group_grows_no_faster_than_its_levels():
    frame = X.assign(job=[f"trade {n % 40}" for n in range(len(X))])
    pipeline = make_pipeline(on(["job"], one_hot()), LogisticRegression()).fit(frame, BAD)
    columns = tie_to_data(read_model(pipeline), frame).scorer.columns
    assert max(len(column.keys) for column in columns) == 4


@pytest.mark.parametrize(
    "step",
    [
        PCA(),
        pre.PolynomialFeatures(),
        pre.Normalizer(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_mixes_fields_is_refused_by_name(step):
    steps = ColumnTransformer([("numbers", Pipeline([("odd", step)]), FULL)])
    pipeline = Pipeline([("prepare", steps), ("model", LogisticRegression())]).fit(X, BAD)
    message = rf"step 'prepare__numbers__odd' \({type(step).__name__}\): .* several fields"
    with pytest.raises(ModelError, match=message):
        fit_bagged(pipeline, X, BAD)


def test_a_number_that_is_also_a_strict_category_is_refused():
    steps = on(["late"], make_union(pre.OneHotEncoder(), pre.StandardScaler()))
    with pytest.raises(ModelError, match="'late', which it takes both as a number and as a cat"):
        TriadExplainer(make_pipeline(steps, LogisticRegression()).fit(X, BAD), X)
