"""The private parts of scikit-learn that TRIAD reads, where no public way serves.

If a release of scikit-learn lacks one of them, the model is refused with a message that says so.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import sklearn

from triad_server.errors import ModelError
from triad_server.model.trees import Tree


def histogram_trees(model: Any) -> tuple[list[Tree], float]:
    """Read the trees and the base score of a HistGradientBoosting model."""
    with _reading("the trees", model):
        trees = [_histogram_tree(predictor) for (predictor,) in model._predictors]
        return trees, float(model._baseline_prediction[0, 0])


def histogram_categories(model: Any) -> list[Any]:
    """Read the levels of each categorical feature of a HistGradientBoosting model."""
    with _reading("the category levels", model):
        return list(model._preprocessor.named_transformers_["encoder"].categories_)


@contextmanager
def _reading(what: str, model: Any) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ModelError(
            f"TRIAD cannot read {what} of this {type(model).__name__}, which scikit-learn "
            f"{sklearn.__version__} keeps in a private form that TRIAD does not know. Upgrade "
            "TRIAD, or train the model with an earlier scikit-learn"
        ) from None


def _histogram_tree(predictor: Any) -> Tree:
    nodes = predictor.nodes
    is_split = nodes["is_leaf"] == 0
    words = predictor.raw_left_cat_bitsets.astype("<u4")
    bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
    return Tree(
        left=np.where(is_split, nodes["left"].astype(np.intp), -1),
        right=nodes["right"],
        column=nodes["feature_idx"],
        threshold=nodes["num_threshold"],
        nan_left=nodes["missing_go_to_left"],
        value=nodes["value"],
        cover=nodes["count"],
        codes_sent_left={
            node: np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist()
            for node in np.flatnonzero(is_split & (nodes["is_categorical"] == 1)).tolist()
        },
    )
