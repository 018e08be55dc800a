"""Find a column whose blanks were filled in before a tree model was trained.

Most libraries do not record whether training saw a blank. Without one, each split sends blanks the
library's default way, and its record of the training rows on each side includes the filled ones.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.build.foreign_values import plain_columns, side_covers
from triad_server.frameworks.training import spread_sample
from triad_server.model.arrays import Floats, Ints
from triad_server.model.forest import Forest
from triad_server.model.link import LinkKind
from triad_server.model.scoring_model import ScoringModel

_SAMPLE_ROWS, _FIRST_TREES = 4000, 100
# By library, the default side is either the right one or the one with more rows. Bootstrap
# weights can reverse which side looks larger, unless the split is this uneven and its node large.
_CLEARLY_LARGER, _LARGE_NODE = 0.6, 0.05
# A fill must explain the recorded sides this many times better than the blanks' own routes do.
_TIMES_BETTER = 25
# The blanks' own routes must miss by this much: a squared error in the share, times the rows.
_LEAST_ERROR = 0.1
_FEWEST_THRESHOLDS = 4
_LEAST_NODE_ROWS = 100
# Trees that had learnt from blanks would not send them one way at this many different thresholds.
_TOO_MANY_THRESHOLDS = 50


def find_filled_feature(model: ScoringModel, rows: Floats, suspects: Sequence[int]) -> int | None:
    """Return the first of the suspect features that the trees show to have had no blanks."""
    if not isinstance(forest := model.predictor, Forest):
        found = (find_filled_feature(member, rows, suspects) for member in model.members)
        return next((at for at in found if at is not None), None)
    columns = model.reader.read(spread_sample(rows, _SAMPLE_ROWS))
    candidates = [
        (at, column)
        for at in suspects
        for column in plain_columns(model, at)
        if np.isnan(columns[:, column]).any() and _has_only_default_routes(forest, column)
    ]
    for at, column in candidates:
        always_right = not forest.nan_left[forest.column == column].any()
        if always_right and len(forest.edges(column)) >= _TOO_MANY_THRESHOLDS:
            return at
        if _a_fill_explains_the_covers(model, forest, columns, column):
            return at
    return None


def _has_only_default_routes(forest: Forest, column: int) -> bool:
    splits = np.flatnonzero(forest.column == column)
    if not len(splits) or (forest.is_categorical | forest.zero_is_missing)[splits].any():
        return False
    nan_left, (left, right) = forest.nan_left[splits], side_covers(forest, splits)
    taken, total = np.where(nan_left, left, right), left + right
    is_large = total >= _LARGE_NODE * forest.split_cover[forest.roots[forest.split_tree[splits]]]
    takes_the_larger = (taken >= (1 - _CLEARLY_LARGER) * total)[is_large].all()
    # Some libraries send every blank left whatever they were shown, so that pattern shows nothing.
    return bool(not nan_left.any() or (takes_the_larger and not nan_left.all()))


def _possible_weights(model: ScoringModel, forest: Forest, columns: Floats) -> list[Floats]:
    """List, as tree by row, what a cover may sum: a count, or the Hessian of the logistic loss."""
    leaves = forest.leaf_score[~_descend(forest, columns, stop_at=None)]
    weightings = [np.ones(leaves.shape)]
    if model.link.kind is LinkKind.LOGIT:
        scores_so_far = forest.base_score + np.cumsum(leaves, axis=0) - leaves
        weightings.append(0.25 * (1 - np.tanh(model.link.scale * scores_so_far / 2) ** 2))
    return weightings


def _a_fill_explains_the_covers(
    model: ScoringModel, forest: Forest, columns: Floats, column: int
) -> bool:
    """Compare the share that each split sent left in training with the data's, under each fill."""
    reached = _descend(forest, columns, stop_at=column)
    trees, row_numbers = np.nonzero(reached >= 0)
    splits, place, n_rows = np.unique(
        reached[trees, row_numbers], return_inverse=True, return_counts=True
    )
    kept = n_rows >= _LEAST_NODE_ROWS
    thresholds, covers = forest.last_left[splits[kept]], side_covers(forest, splits[kept])
    if len(fills := np.unique(thresholds)) < _FEWEST_THRESHOLDS or not covers.all():
        return False
    values, recorded = columns[row_numbers, column], covers[0] / covers.sum(axis=0)
    # Where the blanks go at each split: first by the split's own rule, then as each possible fill.
    fills = np.append(fills, np.inf)
    routes = np.vstack((forest.nan_left[splits[kept]], fills[:, None] <= thresholds))

    def errors_of_routes(scored_columns: Floats) -> Floats:
        errors = []
        for weighting in _possible_weights(model, forest, scored_columns):
            weights = weighting[trees, row_numbers]
            total, left, blank = (
                np.bincount(place, weights * chosen)[kept]
                for chosen in (True, values <= forest.last_left[splits][place], np.isnan(values))
            )
            shares = (left + routes * blank) / np.maximum(total, np.finfo(np.float64).tiny)
            errors.append((n_rows[kept] * (shares - recorded) ** 2).mean(axis=1))
        least: Floats = np.min(errors, axis=0)
        return least

    as_routed, *as_filled = errors_of_routes(columns)
    if as_routed <= _LEAST_ERROR:
        return False
    # A row's Hessian depends on its score, and so on the fill. The best fill is measured again,
    # with the weights that its own scores give.
    filled = columns.copy()
    filled[np.isnan(filled[:, column]), column] = fills[np.argmin(as_filled)]
    return bool(as_routed > _TIMES_BETTER * min(*as_filled, *errors_of_routes(filled)[1:]))


def _descend(forest: Forest, columns: Floats, stop_at: int | None) -> Ints:
    """Find, as tree by row, the leaf that a row reaches, or its first split on column `stop_at`."""
    nodes = np.repeat(forest.roots[:_FIRST_TREES, None], len(columns), axis=1)
    trees, rows = np.nonzero(nodes >= 0)
    while len(trees):
        splits = nodes[trees, rows]
        goes_on = splits >= 0
        goes_on[goes_on] = forest.column[splits[goes_on]] != stop_at
        trees, rows, splits = trees[goes_on], rows[goes_on], splits[goes_on]
        goes_left = forest.goes_left(splits, columns[rows, forest.column[splits]])
        nodes[trees, rows] = np.where(goes_left, forest.left[splits], forest.right[splits])
    return nodes
