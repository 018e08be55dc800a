"""The parameters with which a model's replicas are trained."""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost

from triad_server.errors import InputError, name_some
from triad_server.frameworks.refusals import cannot_refit
from triad_server.frameworks.training import Bagging
from triad_server.frameworks.xgboost.booster import XgboostModel, as_model_error, load_booster

# XGBoost takes either name, and its configuration lists both.
_MAIN_NAMES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "gamma": "min_split_loss",
}
# Parameters that replicas do not take, since they describe the original run (its machine, data and
# early stopping) and not the model. A user may well pass them, in a copy of get_params().
_NOT_FOR_REPLICAS = {
    "callbacks", "device", "early_stopping_rounds", "enable_categorical", "eval_metric",
    "feature_types", "gpu_id", "importance_type", "missing", "n_estimators", "n_jobs", "nthread",
    "num_boost_round", "predictor", "random_state", "seed", "use_label_encoder",
    "validate_parameters", "verbosity",
}  # fmt: skip
_DART_PARAMETERS = ("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop")


def replica_parameters(model: XgboostModel, bagging: Bagging) -> dict[str, Any]:
    """Gather the model's own training parameters, and apply the user's over them."""
    document, given = model.document, bagging.params
    if document.objective.startswith(("rank:", "survival:")):
        raise cannot_refit("this is a ranking or survival model")
    if _has_own_code(model.wrapper):
        raise cannot_refit("the model has a custom objective or a schedule of learning rates")
    missing = given.get("missing")
    if missing not in (None, model.missing) and str(missing) != "nan":
        raise InputError(
            "the parameters are for the replicas, and `missing` would change the model's own "
            "score. In Python, pass the wrapper, which knows it. Otherwise leave it out, read the "
            "data with --missing NUMBER, and have callers send null in its place"
        )
    if given.get("objective") not in (None, document.objective):
        raise InputError(f"replicas must keep the model's own objective, {document.objective}")
    parameters: dict[str, Any] = {
        "objective": document.objective,
        "num_parallel_tree": document.trees_per_round,
        **document.objective_parameters,
    }
    if not document.base_was_estimated:
        parameters["base_score"] = document.base_score
    if (document.weights != 1).any():
        parameters["booster"] = "dart"
    if _remembers_training(model):
        parameters |= _for_replicas(_tree_parameters(model.settings))
    elif document.wrapper_parameters:
        parameters |= _saved_by_wrapper(model)
    elif not given:
        raise cannot_refit(
            "this XGBoost model holds no training parameters, as saving a model drops them",
            'them, as a JSON file with --params or as params={"max_depth": 4, "eta": 0.1, ...}',
        )
    parameters |= _for_replicas(given)
    if isinstance(directions := parameters.get("monotone_constraints"), list):
        parameters["monotone_constraints"] = tuple(directions)
    return parameters | {"seed": bagging.seed, "nthread": 1}


def refuse_unknown(parameters: Mapping[str, Any], given: Mapping[str, Any], data: Any) -> None:
    """Refuse a misspelt parameter. XGBoost itself only warns, and trains without it."""
    with warnings.catch_warnings(record=True) as caught, as_model_error("take these parameters"):
        warnings.simplefilter("always")
        with xgboost.config_context(verbosity=1):
            xgboost.Booster({**parameters, "validate_parameters": True}, [data]).save_config()
    lists = (re.search(r"Parameters: \{(.*)\} are not used", str(w.message)) for w in caught)
    unused = {name for found in lists if found for name in re.findall('"(.*?)"', found[1])}
    if unknown := sorted(unused.intersection(given)):
        raise InputError(f"XGBoost has no use for the parameters {name_some(unknown)}")


def monotone_features(model: XgboostModel) -> list[bool]:
    """Say of each feature in turn whether it has a monotone constraint. The list may stop short."""
    document = model.document
    constraints = document.wrapper_parameters.get("monotone_constraints")
    if isinstance(constraints, dict):
        return [constraints.get(name) in (1, -1) for name in document.names]
    text = str(constraints or _tree_parameters(model.settings).get("monotone_constraints", ""))
    return [bool(direction.strip("0")) for direction in re.findall("[0-9]+", text)]


def _saved_by_wrapper(model: XgboostModel) -> dict[str, Any]:
    """Pick the training parameters from among all that an XGBoost 1.x wrapper saved of itself."""
    known = {*_tree_parameters(model.settings), *_DART_PARAMETERS}
    saved = {k: v for k, v in model.document.wrapper_parameters.items() if k in known}
    # Version 2 changed the default method from "exact" to "hist". A GPU's method is "hist" too.
    method = saved.get("tree_method") or "auto"
    saved["tree_method"] = "exact" if method == "auto" else str(method).removeprefix("gpu_")
    return _for_replicas(saved)


def _for_replicas(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        _MAIN_NAMES.get(name, name): value
        for name, value in parameters.items()
        if name not in _NOT_FOR_REPLICAS and value not in (None, "", "()")
    }


def _tree_parameters(settings: Mapping[str, Any]) -> dict[str, str]:
    booster = settings["gradient_booster"]
    trees = booster.get("gbtree", booster)
    method = "updater" if trees.get("specified_updater") else "tree_method"
    return {
        "booster": booster["name"],
        method: trees["gbtree_train_param"][method],
        **trees.get("tree_train_param", {}),
        **booster.get("dart_train_param", {}),
    }


def _remembers_training(model: XgboostModel) -> bool:
    """Say whether the booster still holds the parameters that it was trained with.

    A booster that was loaded from a file reports XGBoost's defaults, and so does one that was
    really trained with the defaults. Training leaves an evaluation metric in the configuration, but
    so does a call to `eval`. The trees must therefore look grown with the defaults as well.
    """
    if model.file is not None:
        return False
    settings = model.settings
    defaults = json.loads(load_booster(model.document).save_config())["learner"]
    own, loaded = (_tree_parameters(each) for each in (settings, defaults))
    if any(own[name] != loaded.get(name, own[name]) for name in own if name != "booster"):
        return True
    return bool(settings["metrics"]) and _grown_with_defaults(model)


def _grown_with_defaults(model: XgboostModel) -> bool:
    """Test whether the first tree fits the default depth (6), learning rate (0.3) and lambda (1).

    Those values give each leaf's gradient from its value and its cover. The gradients of two
    sibling leaves must then sum to the gradient of their parent.
    """
    document = model.document
    tree, as_leaf = document.trees[0], document.first_node_values
    if len(document.forest.levels) > 6:
        return False
    if document.objective in ("reg:absoluteerror", "reg:quantileerror"):
        return True  # These objectives set leaves from quantiles, so the test cannot be made.
    splits = np.flatnonzero(
        (tree.left > 0) & (tree.left[tree.left] < 0) & (tree.left[tree.right] < 0)
    )
    gradient = tree.value * (tree.cover + 1) * document.trees_per_round / 0.3
    left, right = gradient[tree.left[splits]], gradient[tree.right[splits]]
    error = np.abs(left + right - as_leaf[splits] * (tree.cover[splits] + 1))
    return bool((error <= 1e-3 * (np.abs(left) + np.abs(right))).all())


def _has_own_code(wrapper: Any) -> bool:
    callbacks = getattr(wrapper, "callbacks", None) or ()
    return callable(getattr(wrapper, "objective", None)) or any(
        isinstance(callback, xgboost.callback.LearningRateScheduler) for callback in callbacks
    )
