"""Edit a new model's text, so that a blank follows the same path as a chosen value.

Where training saw no blank, LightGBM scores a blank as 0, which is often the most favourable value.
The edit is in the trees themselves, so every scorer that loads the model gives the same score.
"""

import re
from collections.abc import Mapping

import numpy as np

from triad_server.frameworks.lightgbm.text import LightGbmText, fields_of
from triad_server.frameworks.lightgbm.trees import DEFAULT_LEFT, MISSING_NAN
from triad_server.model.arrays import starts_of
from triad_server.model.schema import Schema
from triad_server.model.trees import bitset_of


def routing_blanks_as(model: LightGbmText, schema: Schema, values: Mapping[int, float]) -> str:
    """Return the model's text with each feature's blanks routed as its entry in `values` is."""
    body, end, trailer = model.text.partition("\nend of trees\n")
    head, *trees = body.split("\nTree=")
    # The edit changes each tree's length in bytes, and LightGBM can do without this list of them.
    head = re.sub(r"^tree_sizes=.*\n", "", head, flags=re.MULTILINE)
    forest, edited = model.forest, [head]
    stand_ins = np.array([values.get(column, np.nan) for column in forest.column.tolist()])
    goes_left = forest.goes_left(np.arange(len(stand_ins)), stand_ins)
    firsts = starts_of(np.bincount(forest.split_tree, minlength=len(trees))).tolist()
    for tree, first, last in zip(trees, firsts, firsts[1:], strict=False):
        number, _, lines = tree.partition("\n")
        fields = {key: text.split(" ") for key, text in fields_of(lines).items()}
        sets = {}
        for at, split in enumerate(range(first, last)):
            chosen = forest.column[split] in values
            if forest.is_categorical[split]:
                codes = set(forest.codes_sent_left(split))
                if chosen and goes_left[split]:
                    # A blank category always goes right, so the two sides change places.
                    codes = set(range(len(schema.features[forest.column[split]].levels))) - codes
                    left, right = fields["left_child"], fields["right_child"]
                    left[at], right[at] = right[at], left[at]
                sets[int(fields["threshold"][at])] = bitset_of(codes)
            elif chosen and not forest.zero_is_missing[split]:
                fields["decision_type"][at] = str(
                    MISSING_NAN << 2 | DEFAULT_LEFT * goes_left[split]
                )
        if words := [sets[number] for number in sorted(sets)]:
            fields["cat_boundaries"] = list(map(str, starts_of(list(map(len, words)))))
            fields["cat_threshold"] = list(map(str, np.concatenate(words)))
        lines = "".join(f"{key}={' '.join(items)}\n" for key, items in fields.items())
        edited.append(f"{number}\n{lines}\n")
    return "\nTree=".join(edited) + end + trailer
