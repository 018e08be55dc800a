"""Models for an explainer: a new one, or replicas for one that exists."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from numpy.typing import ArrayLike

from triad_server.api.arguments import checked
from triad_server.build.derived_columns import (
    DerivedColumns,
    require_each_used,
    with_derived_inputs,
)
from triad_server.build.fitted import FittedModel, tie_to_data, without_disproved_doubts
from triad_server.build.fitting import Design, fit_model, frame_to_fit, on_fields
from triad_server.build.own_types import require_reading_alike
from triad_server.build.replicas import with_replicas
from triad_server.build.targets import labels_for_fit
from triad_server.data.frames import Data, as_frame
from triad_server.frameworks.pipelines import with_preparation
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.training import Bagging
from triad_server.reasons.policy import Adverse


@checked
def fit_lgbm_gam(
    X: Data,
    y: ArrayLike,
    n_bags: int = Bagging.n_bags,
    seed: int = Bagging.seed,
    *,
    positive: object = None,
    adverse: Adverse = "high",
    categorical: Collection[str] = (),
    keep: Collection[str] = (),
    derive: Mapping[str, str] | None = None,
    drop: Collection[str] = (),
    sample_weight: ArrayLike | None = None,
    monotone: Mapping[str, int] | None = None,
    params: Mapping[str, Any] | None = None,
    n_rounds: int | None = None,
    progress: bool = True,
) -> FittedModel:
    """Fit an additive boosted model, and bootstrap replicas of it.

    As in `triad fit`, columns that could identify a person are left out: identifiers, phone
    numbers, postcodes, dates and free text. So are columns whose names state a prohibited basis,
    such as sex or race. A logged note names each. A level that under five rows have is not stored,
    and is scored as an unseen level.

    Parameters
    ----------
    X : DataFrame or 2-D array
        The training rows. Text and category columns are categorical, and None or NaN is missing.
    y : array-like
        0 and 1 give a classifier whose score rises with 1. Two other labels need `positive`. Other
        numbers give a regression.
    n_bags : int, default 8
        The number of replicas, whose disagreement gives each contribution's variance.
    seed : int, default 0
        The same data and seed give the same model.
    positive : optional
        The label that the score should rise with.
    adverse : {"high", "low"}, default "high"
        The bad end of the score. Where a feature is never missing in `X`, a blank is scored as the
        value nearest that end, so that leaving a field out never helps.
    categorical : list of str, optional
        Columns of numbers that stand for categories.
    keep : list of str, optional
        Columns to use although they would be left out.
    derive : dict, optional
        By name, the expression of a further feature, such as `{"LTV": "LOAN / VALUE"}`. Callers
        send the fields, and TRIAD computes it.
    drop : list of str, optional
        Columns not to score. Callers still send one that `derive` reads.
    sample_weight : array-like, optional
        A weight for each row.
    monotone : dict, optional
        By feature, 1 if the score may only rise with it, and -1 if it may only fall.
    params : dict, optional
        The booster's own parameters, which replace TRIAD's defaults.
    n_rounds : int, optional
        The number of trees. By default early stopping on a fifth of the rows chooses it, and the
        model is then fitted on them all.
    progress : bool, default True
        Show a progress bar in a terminal or a notebook.

    Returns
    -------
    FittedModel
        For `TriadExplainer`. It has `booster`, `replicas` and `holdout`.

    Examples
    --------
    >>> from triad_server import fit_lgbm_gam, make_missingness
    >>> X, y = make_missingness(2000)
    >>> fit_lgbm_gam(X, y, n_bags=4, monotone={"x1": 1}).holdout.metric
    'AUC'
    """
    frame = as_frame(X)
    derived = DerivedColumns.of(frame, derive or {}, categorical)
    features = frame_to_fit(frame, derived, drop, keep)
    design = Design("gam", adverse, categorical, keep, monotone or {}, n_rounds)
    design = design.for_columns(features, derived)
    bagging = Bagging(n_bags, seed, params or {}, progress)
    labels = labels_for_fit(y, len(frame), positive)
    original = X if features is frame else features
    fitted = fit_model(features, labels, sample_weight, design, bagging, original)
    return on_fields(fitted, derived, keep)


@checked
def fit_bagged(
    model: object,
    X: Data,
    y: ArrayLike,
    n_bags: int = Bagging.n_bags,
    seed: int = Bagging.seed,
    *,
    sample_weight: ArrayLike | None = None,
    prepare: Callable[[Any], Any] | None = None,
    derive: Mapping[str, str] | None = None,
    impute: Mapping[str, object] | None = None,
    keep: Collection[str] = (),
    params: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> FittedModel:
    """Refit a model that you have on bootstrap resamples of its training data.

    The model itself is left as it is. Its replicas take its parameters, its number of trees and
    the direction of its labels.

    Parameters
    ----------
    model : object or path
        A fitted model of a supported library, or a file that `triad pack` would take. Anything
        else is refused with a list of what is supported.
    X : DataFrame, 2-D array or sparse matrix
        The rows that it was trained on, as `model.predict` takes them. With `prepare` or
        `impute`, give them from before that.
    y : array-like
        The target that it was trained on.
    n_bags : int, default 8
        The number of replicas.
    seed : int, default 0
        For the resamples. It changes no score, and no reason's code or rank.
    sample_weight : array-like, optional
        The weights that it was trained with.
    prepare : function, optional
        What was done to the raw frame before the model saw it. TRIAD learns it by calling it, and
        proves the result against it. Callers then send the raw fields.
    derive : dict, optional
        By name, the expression that made one of the model's features, such as
        `{"LTV": "LOAN / VALUE"}`. Callers then send the fields. `X` need not have that column; if
        it does, or if `prepare` or a Pipeline's step makes it, the expression must reproduce it.
    impute : dict, optional
        By feature, the value that the model was given in place of a missing one. Callers then send
        null, the model sees that value, and the reason says that it is missing. None says that
        the blanks were not filled.
    keep : list of str, optional
        Features that look like identifiers and are none.
    params : dict, optional
        Training parameters for the replicas, where the model does not hold its own.
    progress : bool, default True
        Show a progress bar in a terminal or a notebook.

    Returns
    -------
    FittedModel
        For `TriadExplainer`. It has `booster` and `replicas`.

    Examples
    --------
    >>> from triad_server import fit_bagged, fit_lgbm_gam, make_missingness
    >>> X, y = make_missingness(2000)
    >>> model = fit_lgbm_gam(X.fillna(0.0), y, n_bags=2).booster
    >>> len(fit_bagged(model, X, y, n_bags=3, impute={"x0": 0.0}).replicas)
    3
    """
    bagging = Bagging(n_bags, seed, params or {}, progress)
    trained = read_model(model)
    frame = as_frame(X, None if prepare else trained.feature_names or None)
    if prepare:
        prepare, frame = with_derived_inputs(prepare, frame, derive or {})
    trained, outside_steps = with_preparation(trained, prepare, derive or {})
    fitted = tie_to_data(trained, frame, impute=impute, keep=keep, derive=outside_steps)
    require_each_used(fitted.source.model, derive or {})
    require_reading_alike(fitted, X, frame)
    fitted = with_replicas(fitted, frame, y, sample_weight, bagging)
    return without_disproved_doubts(fitted, frame, y, bagging)
