"""Which of a target's two values is the bad one. A fit and a report read it by the same rules."""

from collections.abc import Callable, Sequence

import numpy as np

from triad_server.data.source import counted
from triad_server.errors import DataError, name_some
from triad_server.model.arrays import Ints
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import UNSEEN_LEVEL, Feature

# A column with more values than this may hold personal data, so messages do not list them.
_MOST_LABELS_SHOWN = 5
# Further values that fill no more than this share of the rows are typing errors, not classes.
_STRAY_SHARE = 0.02


def adverse_level(
    target: str,
    levels: Sequence[str],
    rows: Ints,
    adverse: str,
    where_first: Callable[[int], str],
    otherwise: str = "",
) -> int:
    """Find the position of the bad value among `levels`, which are in order of appearance.

    `rows` counts the rows of each level. `where_first` locates the first row of a level.
    `otherwise` is the advice for a target that has more than two values.
    """
    require_two_values(target, levels)
    folded = [level.casefold() for level in levels]
    by_size = np.argsort(-rows, kind="stable")
    if 0 < (strays := int(rows[by_size[2:]].sum())) <= _STRAY_SHARE * rows.sum():
        usual = " nor ".join(name_some([levels[at]]) for at in by_size[:2])
        raise DataError(
            f"the target '{target}' is neither {usual} "
            f"in {counted(strays, 'row')}, first at {where_first(int(by_size[2:].min()))}. "
            "Correct or remove those rows: TRIAD does not explain multiclass models"
        )
    shown = f" ({name_some(sorted(levels))})" if len(levels) <= _MOST_LABELS_SHOWN else ""
    if len(levels) > 2 or folded[0] == folded[1]:
        raise DataError(
            f"the target '{target}' has {len(levels)} values{shown}. A classifier needs two "
            f"different ones, as TRIAD does not explain multiclass models{otherwise}"
        )
    bad = FeatureEncoder(Feature.of_levels("--adverse", folded)).encode(adverse.strip().casefold())
    if bad == UNSEEN_LEVEL or np.isnan(bad):
        raise DataError(f"--adverse must be a value of the target '{target}'{shown}")
    return int(bad)


def require_two_values(target: str, levels: Sequence[str]) -> None:
    if len(levels) < 2:
        raise DataError(f"the target '{target}' needs at least two different values")
