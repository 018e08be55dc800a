"""Which column of a printed table holds the features, the bins or their bounds, and the points."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from triad_server.data.source import loose_name


def _spellings(*names: str) -> tuple[str, ...]:
    plurals = (re.sub("y$", "ie", name) + "s" for name in names)
    return tuple(each for pair in zip(names, plurals, strict=True) for each in pair)


# Of two headings for one column, the earlier counts. toad's are name, value and score.
_FEATURE = _spellings(
    "feature", "variable", "characteristic", "feature name", "variable name", "var name",
    "characteristic name", "var", "predictor", "field", "factor", "name",
)  # fmt: skip
_BIN = _spellings(
    "bin", "attribute", "bin label", "bin range", "bin name", "binning", "interval", "range",
    "band", "bucket", "category", "level", "group", "condition", "value",
)  # fmt: skip
_POINTS = (
    "points", "score", "scores", "point", "pts", "score points", "scorecard points", "final score",
    "score final", "scaled points", "partial score", "bin score", "bin points",
)  # fmt: skip
_LOWER, _UPPER = "lower|low|min|minimum|from|left|start", "upper|high|max|maximum|to|right|end"
_BOUND = r"(?:bin ?)?(?:{})(?: ?(?:bound|boundary|limit|edge|value|val|bin))?s?(?: (\S+))?"
_INCLUDES = {"inclusive": True, "incl": True, "included": True, "closed": True}
_INCLUDES |= {"exclusive": False, "excl": False, "excluded": False, "open": False}
# A bound's comparison, by whether its heading says that the bin includes the bound.
_ABOVE = {True: ">=", False: ">", None: "from"}
_BELOW = {True: "<=", False: "<", None: "up to"}

# The heading of a column that holds both, such as "Characteristic / Attribute".
_FEATURE_AND_BIN = re.compile(f"(?:{'|'.join(_FEATURE)}) (?:and |or )?(?:{'|'.join(_BIN)})")

USUAL_HEADINGS = (*_FEATURE, *_BIN, *_POINTS)


@dataclass(frozen=True)
class Bound:
    """A column of lower or upper bounds, and the comparison by which a bin's text would give it."""

    column: str
    comparison: str


@dataclass(frozen=True)
class Headings:
    """The table's own names for its columns. `bins` has every candidate, the likeliest first."""

    feature: str | None
    bins: list[str]
    lower: Bound | None
    upper: Bound | None
    points: str | None

    @classmethod
    def among(cls, columns: Sequence[str]) -> "Headings":
        keys = {_key(column): column for column in reversed(columns)}
        feature, bins, points = (
            [keys[name] for name in names if name in keys] for names in (_FEATURE, _BIN, _POINTS)
        )
        feature += [keys[key] for key in keys if _FEATURE_AND_BIN.fullmatch(key)]
        lower, upper = _bound(keys, _LOWER, _ABOVE), _bound(keys, _UPPER, _BELOW)
        return cls(next(iter(feature), None), bins, lower, upper, next(iter(points), None))

    @property
    def only_column(self) -> str | None:
        """Name the one column beside the points, which may have each feature above its bins."""
        columns = [each for each in (self.feature, *self.bins) if each]
        is_alone = self.points and len(columns) == 1 and not (self.lower or self.upper)
        return columns[0] if is_alone else None

    @property
    def lacking(self) -> list[str]:
        """Describe each column that a table of points needs, and that this one lacks."""
        bins = "the bins ('bin', or the bounds 'lower' and 'upper')"
        if self.lower or self.upper:
            bins = "the upper bounds ('upper')" if self.lower else "the lower bounds ('lower')"
        found = {
            "the features ('feature')": self.feature,
            bins: self.bins or (self.lower and self.upper),
            "the points ('points')": self.points,
        }
        return [column for column, present in found.items() if not present]


def _key(column: str) -> str:
    column = loose_name(column).replace("≥", ">=").replace("≤", "<=")
    return " ".join(re.findall(r"\w+|[<>]=?", column))


def _bound(keys: dict[str, str], words: str, comparisons: dict[bool | None, str]) -> Bound | None:
    """Find the one column of such bounds. Its heading may end in "inclusive" or ">=", say."""
    endings = {None: None} | _INCLUDES | {comparisons[True]: True, comparisons[False]: False}
    matches = (re.fullmatch(_BOUND.format(words), key) for key in keys)
    found = [match for match in matches if match and match[1] in endings]
    return Bound(keys[found[0][0]], comparisons[endings[found[0][1]]]) if len(found) == 1 else None
