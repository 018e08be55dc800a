from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

from tests.frameworks.cases import BAD, Case, X
from tests.frameworks.cases.scikit_learn import probability_of


def trees(**options):
    return LGBMClassifier(n_estimators=15, num_leaves=5, n_jobs=1, verbose=-1, **options)


def behind_steps(last, for_numbers=None):
    numbers = make_pipeline(SimpleImputer(), for_numbers or StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["job"]
    return make_pipeline(make_column_transformer(one_hot, remainder=numbers), last)


def calibrated_folds():
    model = CalibratedClassifierCV(trees(), method="isotonic", cv=3).fit(X, BAD)
    return Case(model, BAD, "approximate", probability_of(model), None, probability_of(model))


def stack():
    bins = KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform")
    members = [("trees", trees()), ("line", behind_steps(LogisticRegression(), bins))]
    model = StackingClassifier(members, cv=2).fit(X, BAD)
    return Case(model, BAD, "approximate", model.decision_function, None, probability_of(model))


CASES = {"calibrated folds": calibrated_folds, "stack": stack}
