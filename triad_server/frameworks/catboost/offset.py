"""Tests for a model trained from a `baseline` (an offset), which CatBoost does not save."""

import numpy as np

from triad_server.frameworks.catboost.export import CatBoostJson, Leaf, nodes_of

# Under these losses CatBoost starts from the labels' average, unless it is given a baseline or is
# told not to.
_START_FROM_AVERAGE = ("RMSE", "MAE", "Quantile", "MAPE")
_SLACK = 1.01


def shows_offset(export: CatBoostJson) -> bool:
    if export.loss in _START_FROM_AVERAGE:
        chosen = export.info("params", "flat_params", "boost_from_average")
        used = export.info("params", "boosting_options", "boost_from_average")
        return used is False and chosen is None
    return export.loss in ("Logloss", "CrossEntropy") and _first_loss_is_out_of_reach(export)


def _first_loss_is_out_of_reach(export: CatBoostJson) -> bool:
    """Say whether the log loss after the first tree is impossible without an offset.

    From a score of 0, one tree can move the log loss no further than its largest leaf allows.
    """
    try:
        history = export.info("training", "metrics", "learn_metrics_history")
        loss, n_grown = float(history[0][export.loss]), len(history)
        if export.info("output_options", "use_best_model"):
            n_grown = export.info("training", "metrics", "best_iteration") + 1
        shrinkage = float(export.info("params", "boosting_options", "model_shrink_rate"))
    except (LookupError, TypeError, ValueError, OverflowError):
        return False
    # After init_model, shrink() or shrinkage, the first tree may not be the one behind that loss.
    if n_grown != export.n_trees or shrinkage * export.n_trees > _SLACK - 1:
        return False
    if export.oblivious_trees:
        leaves = export.oblivious_trees[0].leaf_values
    else:
        leaves = [n.value for n in nodes_of((export.trees or [])[0]) if isinstance(n, Leaf)]
    step = _SLACK * max(map(abs, leaves)) + 1e-4
    return not np.logaddexp(0, -step) <= loss <= np.logaddexp(0, step)
