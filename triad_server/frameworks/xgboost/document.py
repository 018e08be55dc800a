"""The content of an XGBoost model's JSON or UBJSON, read and checked."""

import json
import math
from dataclasses import dataclass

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
from triad_server.model.trees import Tree

_MOST_FEATURES = 100_000


@dataclass(frozen=True, eq=False)
class SavedBooster:
    """The checked content of a saved booster.

    `names` and `levels` are empty where the model saved none. `weights` has dart's weight for each
    tree, and is all ones for other boosters.
    """

    forest: Forest
    trees: list[Tree]
    weights: Floats
    trees_per_round: int
    objective: str
    objective_settings: dict[str, dict[str, str]]
    base_score: float
    base_was_estimated: bool
    # For each node of the first tree, the value that the node would have if it were a leaf.
    first_node_values: Floats
    names: list[str]
    is_categorical: list[bool]
    levels: list[SavedLevels]
    cats: Fields
    attributes: Fields
    # The wrapper's own parameters, which only XGBoost 1.x saved. None stands for a default.
    wrapper_parameters: Fields

    @property
    def rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    @property
    def best_rounds(self) -> int:
        """Count the rounds that the wrappers score with: those up to `best_iteration`."""
        return min(count(self.attributes, "best_iteration", str(self.rounds)) + 1, self.rounds)

    @property
    def objective_parameters(self) -> dict[str, str]:
        return {k: v for group in self.objective_settings.values() for k, v in group.items()}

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
            model["cats"] = {
                key: integers(self.cats, key).tolist() for key in ("feature_segments", "sorted_idx")
            } | {"enc": [levels.fields for levels in self.levels]}
        booster: Fields = {"name": "gbtree", "model": model}
        if (self.weights != 1).any():
            booster = {"name": "dart", "gbtree": booster, "weight_drop": self.weights.tolist()}
        learner = {
            "attributes": {},
            "feature_names": [],
            "feature_types": ["c" if is_one else "float" for is_one in self.is_categorical],
            "gradient_booster": booster,
            "learner_model_param": {
                "base_score": f"{self.base_score:.8E}",
                "num_class": "0",
                "num_feature": str(n_columns),
            },
            "objective": {"name": self.objective, **self.objective_settings},
        }
        return bytearray(json.dumps({"learner": learner, "version": version}).encode())


def read_document(content: bytes | str) -> SavedBooster:
    """Read and check a model, from UBJSON bytes or from JSON text."""
    if isinstance(content, str):
        require_small_json(content)
    try:
        parsed = json.loads(content) if isinstance(content, str) else parse_ubjson(content)
    except ModelError:
        raise
    except (ValueError, RecursionError):
        raise damaged("it is cut short, or is not valid JSON or UBJSON") from None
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
    require(all(isinstance(tree, dict) for tree in listed), "a tree is malformed")
    require(count(sizes, "num_trees") == len(listed), "a tree is absent")
    trees, weights = list(map(read_tree, listed)), _weights(booster, model, len(listed))
    attributes = field(learner, "attributes", dict, {})
    per_round = _trees_per_round(sizes, attributes)
    require(per_round > 0 and len(trees) % per_round == 0, "num_parallel_tree does not fit")

    objective, objective_settings = _objective(field(learner, "objective", dict))
    if objective == "binary:logitraw" and integers(parsed, "version").tolist() < [1, 3, 1]:
        raise ModelError(
            "it is a binary:logitraw model from before XGBoost 1.3.1, and later versions add "
            "another base score to it. Load and save it with the version that production uses; if "
            "that is an old one, change the file's objective to binary:logistic, which scores alike"
        )
    base_score = _base_score(settings)
    forest = weighted_forest(trees, weights, n_features, starting_score(objective, base_score))
    names, cats = texts(learner, "feature_names"), field(model, "cats", dict, {})
    require(len(set(names)) == len(names) in (0, n_features), "feature_names does not fit")
    levels = read_levels(cats, n_features)
    return SavedBooster(
        forest=forest,
        trees=trees,
        weights=weights,
        trees_per_round=per_round,
        objective=objective,
        objective_settings=objective_settings,
        base_score=base_score,
        base_was_estimated=settings.get("boost_from_average") == "1",
        first_node_values=reals(listed[0], "base_weights"),
        names=names,
        is_categorical=_categorical(texts(learner, "feature_types"), forest, levels),
        levels=levels,
        cats=cats,
        attributes=attributes,
        wrapper_parameters=_wrapper_parameters(attributes),
    )


def _wrapper_parameters(attributes: Fields) -> Fields:
    """Read the parameters that an XGBoost 1.x wrapper saved in the attribute `scikit_learn`."""
    text = field(attributes, "scikit_learn", str, "{}")
    require_small_json(text)
    try:
        saved = dict(json.loads(text))
        saved |= saved.pop("kwargs", None) or {}
    except (ValueError, TypeError, RecursionError):
        raise damaged("its scikit_learn attribute is malformed") from None
    # From version 2 the attribute only says whether the wrapper is a classifier.
    return saved if "n_estimators" in saved else {}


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
    if "num_parallel_tree" in sizes or not {"best_iteration", "best_ntree_limit"} <= set(
        attributes
    ):
        return count(sizes, "num_parallel_tree", "1")
    return count(attributes, "best_ntree_limit") // (count(attributes, "best_iteration") + 1)


def _weights(booster: Fields, model: Fields, n_trees: int) -> Floats:
    """Read dart's weight for each tree. Newer versions keep them inside an ordinary booster."""
    weights = reals(model if "weight_drop" in model else booster, "weight_drop")
    if not len(weights) and booster["name"] != "dart":
        return np.ones(n_trees)
    require(len(weights) == n_trees and np.isfinite(weights).all(), "weight_drop does not fit")
    return weights


def _objective(fields: Fields) -> tuple[str, dict[str, dict[str, str]]]:
    groups = {key: field(fields, key, dict) for key in fields if key.endswith("_param")}
    settings = {key: {k: field(group, k, str) for k in group} for key, group in groups.items()}
    return field(fields, "name", str), settings


def _base_score(settings: Fields) -> float:
    """Read `base_score`, which from version 3.1 is a list of one number, in a string."""
    number = parse_number(field(settings, "base_score", str).removeprefix("[").removesuffix("]"))
    base_score = float(reals({"": [math.nan if number is None else number]}, "")[0])
    require(math.isfinite(base_score), "base_score is not a number")
    return base_score


def _categorical(types: list[str], forest: Forest, levels: list[SavedLevels]) -> list[bool]:
    require(len(types) in (0, forest.n_columns), "feature_types does not fit")
    is_categorical = np.zeros(forest.n_columns, dtype=np.bool_)
    is_categorical[[at for at, kind in enumerate(types) if kind == "c"]] = True
    is_categorical[[at for at, saved in enumerate(levels) if saved]] = True
    is_categorical[forest.column[forest.is_categorical]] = True
    return list(map(bool, is_categorical))
