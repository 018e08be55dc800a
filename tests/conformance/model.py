"""A LightGBM model small enough to score by hand. README.md has its table."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from triad_server import TriadExplainer
from triad_server.build.fitted import tie_to_data
from triad_server.frameworks.registry import read_model

LEVELS = ["café", "office"]
ROWS = pd.DataFrame(
    {
        "debt": [0, 0, 0.05, 0.1, 0.5, 1, np.nan, np.nan],
        "année": [0, 20_000_000] * 4,
        "職業": pd.Categorical(["café"] * 2 + ["office"] * 6, LEVELS),
    }
)
_HEADER = """tree
version=v4
num_class=1
num_tree_per_iteration=1
label_index=0
max_feature_idx=2
objective=binary sigmoid:1
feature_names=debt année 職業
feature_infos=[0:1] [0:20000000] -1:0:1
"""
# LightGBM's decision types.
_LEVEL_IN_SET, _NAN_GOES_RIGHT, _NAN_GOES_LEFT = 1, 8, 10
LEVERS = """
levers = { debt = { move = "down", or_supply = true }, "année" = "up", "職業" = "either" }
"""


def write_bundle(path, settings=LEVERS, cutoff=0.0, derives_debt=False):
    """`settings` are lines of TOML to put at the top of the catalog."""
    catalog = path.with_suffix(".toml")
    wording = Path(__file__).with_name("catalog.toml").read_text(encoding="utf-8")
    catalog.write_text(settings + wording, encoding="utf-8")
    texts = [path.with_name(f"booster-{number}.txt") for number in range(3)]
    for text, size in zip(texts, (0.5, 0.375, 0.625), strict=True):
        text.write_text(_booster(size), encoding="utf-8")
    model, X = texts[0], pd.concat([ROWS] * 20, ignore_index=True)  # Under 30 rows is thin.
    if derives_debt:
        income = 1 + X.index % 2
        X = X.assign(owed=X["debt"] * income, income=income).drop(columns="debt")
        model = tie_to_data(read_model(model), X, derive={"debt": "owed / income"})
    TriadExplainer(
        model,
        X,
        replicas=texts[1:],
        adverse="high",
        cutoff=cutoff,
        baseline="all",
        catalog=catalog,
    ).save(path)


def _booster(size_of_annee):
    trees = [
        # The intercept of -1 is in these leaves.
        _tree(0, [0.1, 1e300], _NAN_GOES_RIGHT, [-2.5, 0, 1], [4, 2, 2]),
        _tree(1, [2**24 + 0.5], _NAN_GOES_LEFT, [size_of_annee, -size_of_annee], [4, 4]),
        _tree(2, [0], _LEVEL_IN_SET, [-0.25, 0.75], [6, 2]),
    ]
    body = "".join(f"\nTree={number}\n{tree}\n" for number, tree in enumerate(trees))
    return f"{_HEADER}{body}\nend of trees\n\npandas_categorical:{json.dumps([LEVELS])}\n"


def _tree(feature, thresholds, decision, values, counts):
    """Each split has a leaf on its left and the next split on its right."""
    splits = range(len(thresholds))
    fields = {
        "num_leaves": [len(values)],
        "num_cat": [int(decision == _LEVEL_IN_SET)],
        "split_feature": [feature for _ in splits],
        "split_gain": [1 for _ in splits],
        "threshold": thresholds,
        "decision_type": [decision for _ in splits],
        "left_child": [~at for at in splits],
        "right_child": [*splits[1:], ~len(splits)],
        "leaf_value": values,
        "leaf_weight": counts,
        "leaf_count": counts,
        "internal_value": [0 for _ in splits],
        "internal_weight": [sum(counts[at:]) for at in splits],
        "internal_count": [sum(counts[at:]) for at in splits],
        "is_linear": [0],
        "shrinkage": [1],
    }
    if decision == _LEVEL_IN_SET:
        fields |= {"cat_boundaries": [0, 1], "cat_threshold": [1 << LEVELS.index("office")]}
    return "".join(f"{key}={' '.join(map(str, items))}\n" for key, items in fields.items())
