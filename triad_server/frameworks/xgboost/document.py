"""The content of an XGBoost model's JSON or UBJSON, read and checked."""

import json
import math
from typing import Any

import numpy as np

from triad_server.errors import ModelError
from triad_server.frameworks.json_limits import require_small_json
from triad_server.frameworks.xgboost.fields import (
    Fields,
    count,
    damaged,
    field,
    integers,
    reals,
    require,
    texts,
)
from triad_server.frameworks.xgboost.levels import SavedLevels, read_levels
from triad_server.frameworks.xgboost.objectives import starting_score
from triad_server.frameworks.xgboost.rounding import rounding_bound
from triad_server.frameworks.xgboost.trees import checked_fields, read_tree, weighted_forest
from triad_server.frameworks.xgboost.ubjson import parse_ubjson
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest
from triad_server.model.number_grammar import parse_number

_MOST_FEATURES = 100_000


class SavedBooster:
    """The checked content of a saved booster, from UBJSON bytes or from JSON text.

    `names` and `levels` are empty where the model saved none. `weights` has dart's weight for each
    tree, and is all ones for other boosters.
    """

    def __init__(self, content: bytes | str) -> None:
        parsed = _parse(content)
        learner = field(parsed, "learner", dict)
        if "learner_train_param" in learner:
            raise ModelError("it is XGBoost's save_config(), which has no trees; use save_model()")
        booster = field(learner, "gradient_booster", dict)
        settings = field(learner, "learner_model_param", dict)
        _refuse_other_kinds(booster, settings)
        n_features = count(settings, "num_feature")
        if not 0 < n_features <= _MOST_FEATURES:
            raise ModelError(f"the model must have from 1 to {_MOST_FEATURES:,} features")

        model = field(booster.get("gbtree", booster), "model", dict)
        sizes, listed = field(model, "gbtree_model_param", dict), field(model, "trees", list)
        require(count(sizes, "num_trees") == len(listed), "a tree is absent")
        self.trees = list(map(read_tree, listed))
        self.weights = _weights(booster, model, len(listed))
        attributes = field(learner, "attributes", dict, {})
        self.trees_per_round = per_round = _trees_per_round(sizes, attributes)
        require(per_round > 0 and len(listed) % per_round == 0, "num_parallel_tree does not fit")
        self.rounds = rounds = len(listed) // per_round
        # The wrappers score with the rounds up to `best_iteration`.
        self.best_rounds = min(count(attributes, "best_iteration", str(rounds)) + 1, rounds)
        self.wrapper_parameters, self.missing = _wrapper_parameters(attributes)

        self.objective, self._objective_settings = _objective(parsed)
        groups = self._objective_settings.values()
        self.objective_parameters = {k: v for group in groups for k, v in group.items()}
        self.base_score = _base_score(settings)
        self.base_was_estimated = settings.get("boost_from_average") == "1"
        start = starting_score(self.objective, self.base_score)
        self.forest = weighted_forest(self.trees, self.weights, n_features, start)
        # For each node of the first tree, the value that the node would have if it were a leaf.
        self.first_node_values = reals(listed[0], "base_weights")

        self.names = names = texts(learner, "feature_names")
        require(len(set(names)) == len(names) in (0, n_features), "feature_names does not fit")
        self._cats = field(model, "cats", dict, {})
        self.levels = read_levels(self._cats, n_features)
        self.feature_types = _types(texts(learner, "feature_types"), self.forest, self.levels)

    @lazy
    def rounding(self) -> float:
        return rounding_bound(self.forest, self.weights, self.forest.base_score != self.base_score)

    def checked_json(self, version: list[int]) -> bytearray:
        """Write the model as JSON for XGBoost to load, from checked values alone."""
        n_trees, n_columns = len(self.trees), self.forest.n_columns
        model: Fields = {
            "gbtree_model_param": {
                "num_trees": str(n_trees),
                "num_parallel_tree": str(self.trees_per_round),
            },
            "tree_info": [0] * n_trees,
            "trees": [checked_fields(tree, at, n_columns) for at, tree in enumerate(self.trees)],
        }
        if self.levels:
            model["cats"] = {"enc": [levels.fields for levels in self.levels]}
            for key in "feature_segments", "sorted_idx":
                model["cats"][key] = integers(self._cats, key).tolist()
        booster: Fields = {"name": "gbtree", "model": model}
        if (self.weights != 1).any():
            booster = {"name": "dart", "gbtree": booster, "weight_drop": self.weights.tolist()}
        learner = {
            "attributes": {},
            "feature_names": [],
            "feature_types": self.feature_types,
            "gradient_booster": booster,
            "learner_model_param": {
                "base_score": f"{self.base_score:.8E}",
                "num_class": "0",
                "num_feature": str(n_columns),
            },
            "objective": {"name": self.objective, **self._objective_settings},
        }
        return bytearray(json.dumps({"learner": learner, "version": version}).encode())


def _parse(content: bytes | str) -> Any:
    if isinstance(content, str):
        require_small_json(content)
    try:
        return json.loads(content) if isinstance(content, str) else parse_ubjson(content)
    except ModelError:
        raise
    except (ValueError, RecursionError):
        raise damaged("it is cut short, or is not valid JSON or UBJSON") from None


def _wrapper_parameters(attributes: Fields) -> tuple[Fields, float]:
    """Read the parameters that an XGBoost 1.x wrapper saved, and its number for a missing value.

    Among the parameters, None stands for a default.
    """
    text = field(attributes, "scikit_learn", str, "{}")
    require_small_json(text)
    try:
        saved = dict(json.loads(text))
        saved |= saved.pop("kwargs", None) or {}
        # From version 2 the attribute only says whether the wrapper is a classifier.
        saved = saved if "n_estimators" in saved else {}
        return saved, math.nan if saved.get("missing") is None else float(saved["missing"])
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise damaged("its scikit_learn attribute is malformed") from None


def _refuse_other_kinds(booster: Fields, settings: Fields) -> None:
    name = field(booster, "name", str)
    if name == "gblinear":
        raise ModelError(
            "the model is a gblinear booster, and TRIAD reads XGBoost's trees only. For a linear "
            "model, use scikit-learn's LogisticRegression or Ridge"
        )
    require(name in ("gbtree", "dart"), "its kind of booster is unknown")
    if count(settings, "num_class", "0") > 1 or count(settings, "num_target", "1") > 1:
        raise ModelError(
            "the model is multiclass or has several targets, and TRIAD explains one score. Train "
            "a binary:logistic or a regression model"
        )


def _trees_per_round(sizes: Fields, attributes: Fields) -> int:
    """Find how many trees each boosting round added, which is over 1 for a random forest.

    Before version 1.6 a file does not state that number. It is then the number of trees up to the
    best round, divided by the number of those rounds.
    """
    if "num_parallel_tree" in sizes or {"best_iteration", "best_ntree_limit"} - set(attributes):
        return count(sizes, "num_parallel_tree", "1")
    return count(attributes, "best_ntree_limit") // (count(attributes, "best_iteration") + 1)


def _weights(booster: Fields, model: Fields, n_trees: int) -> Floats:
    """Read dart's weight for each tree. Newer versions keep them inside an ordinary booster."""
    weights = reals(model if "weight_drop" in model else booster, "weight_drop")
    if not len(weights) and booster["name"] != "dart":
        return np.ones(n_trees)
    require(len(weights) == n_trees and np.isfinite(weights).all(), "weight_drop does not fit")
    return weights


def _objective(parsed: Fields) -> tuple[str, dict[str, dict[str, str]]]:
    fields = field(parsed["learner"], "objective", dict)
    name = field(fields, "name", str)
    if name == "binary:logitraw" and integers(parsed, "version").tolist() < [1, 3, 1]:
        raise ModelError(
            "it is a binary:logitraw model from before XGBoost 1.3.1, and later versions add "
            "another base score to it. Load and save it with the version that production uses; if "
            "that is an old one, change the file's objective to binary:logistic, which scores alike"
        )
    groups = {key: field(fields, key, dict) for key in fields if key.endswith("_param")}
    return name, {key: {k: field(group, k, str) for k in group} for key, group in groups.items()}


def _base_score(settings: Fields) -> float:
    """Read `base_score`, which from version 3.1 is a list of one number, in a string."""
    number = parse_number(field(settings, "base_score", str).removeprefix("[").removesuffix("]"))
    base_score = float(reals({"": [math.nan if number is None else number]}, "")[0])
    require(math.isfinite(base_score), "base_score is not a number")
    return base_score


def _types(types: list[str], forest: Forest, levels: list[SavedLevels]) -> list[str]:
    """Give each feature XGBoost's type: "c" if any part of the model takes it for categorical."""
    require(len(types) in (0, forest.n_columns), "feature_types does not fit")
    categorical = {at for at, kind in enumerate(types) if kind == "c"}
    categorical.update(at for at, saved in enumerate(levels) if saved)
    categorical.update(forest.column[forest.is_categorical].tolist())
    return ["c" if at in categorical else "float" for at in range(forest.n_columns)]
