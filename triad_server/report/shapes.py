"""Each term's shape, bin by bin: the model's own tables, or binned TreeSHAP values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS, RARE_LABEL, shown_levels
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats, Ints
from triad_server.model.encoding import level_text
from triad_server.model.grid import slots_of
from triad_server.model.terms import Axis, TermData

SHAP_ROWS = 4000
SHAP_BINS = 24
# The mean of fewer TreeSHAP values would come close to being one applicant's.
FEWEST_IN_BIN = FEWEST_LEVEL_ROWS
MOST_BINS = 256
MOST_LEVELS = 16
MOST_INTERACTIONS = 60
MOST_SLICES = 3
# A library can set blanks apart by a split at the largest float32. The bin past it is not drawn.
_FARTHEST_EDGE = 1e38

# Each feature's levels, with None for a level too rare to name.
ShownLevels = Mapping[str, Sequence[str | None]]


@dataclass(frozen=True, eq=False)
class Bins:
    """Each bin's contribution `f`, its variance `v`, and its rows `n`.

    `f` is NaN where too few rows fall in the bin to show it. `n` is NaN for a special value whose
    rows are counted in an ordinary bin.
    """

    f: Floats
    v: Floats
    n: Floats

    def __getitem__(self, slots: Ints | slice | Sequence[int]) -> "Bins":
        return Bins(self.f[slots], self.v[slots], self.n[slots])

    def joined(self, other: "Bins") -> "Bins":
        return Bins(*np.hstack([(self.f, self.v, self.n), (other.f, other.v, other.n)]))


@dataclass(frozen=True, eq=False)
class FeatureShape:
    """One feature's contribution across its values. `size` is its mean absolute value.

    `named` holds the bins that have `labels`: missing, levels and special values. `numeric` holds
    the other bins, which lie between `edges`. For a linear term, `ramps` has the contribution at
    the start of each of those bins, and at its end.
    """

    feature: str
    size: float
    tau2: float
    labels: list[str]
    named: Bins
    numeric: Bins
    edges: Floats
    remarks: list[str]
    ramps: Floats | None = None


@dataclass(frozen=True, eq=False)
class Surface:
    """An interaction, over two of its features.

    If it has more, this is one slice of it: `where` says which values the others have, and `share`
    is the part of the training rows that have them.
    """

    term: str
    size: float
    axes: tuple[Axis, ...]
    cells: Bins
    where: str
    share: float
    levels: ShownLevels = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Shapes:
    """Every shape that the page draws, the largest first. `shap_rows` is None in exact mode."""

    features: list[FeatureShape]
    surfaces: list[Surface]
    interactions_left_out: int = 0
    edge_in_upper_bin: bool = False
    shap_rows: int | None = None


def measure_shapes(model: PreparedModel, rows: Floats, weights: Floats | None = None) -> Shapes:
    used, levels = sorted(model.scorer.scored_features), shown_levels(model)
    if not isinstance(model.attribution, ExactAttribution):
        rows = rows[:SHAP_ROWS]
        weights = np.ones(len(rows)) if weights is None else weights[:SHAP_ROWS]
        f, v = model.attribution.contributions(rows)
        shapes = [
            _binned(model, levels, at, rows[:, at], f[:, at], v[:, at], weights) for at in used
        ]
        return Shapes(sorted(shapes, key=lambda shape: -shape.size), [], shap_rows=len(rows))
    terms = zip(model.attribution.terms, model.tau2.tolist(), strict=True)
    ranked = sorted(terms, key=lambda each: -_size(each[0]))
    shapes = [
        _tabled(model, levels, term, tau2)
        for term, tau2 in ranked
        if len(term.axes) == 1 and model.schema.positions[term.name] in used
    ]
    joint = [term for term, _ in ranked if len(term.axes) > 1]
    surfaces = [
        surface for term in joint[:MOST_INTERACTIONS] for surface in _surfaces(term, levels)
    ]
    upper = any(axis.edge_in_upper_bin for term, _ in ranked for axis in term.axes)
    return Shapes(shapes, surfaces, len(joint[MOST_INTERACTIONS:]), upper)


def slot_label(axis: Axis, slot: int, levels: ShownLevels) -> str:
    if slot in (0, axis.size - 1):
        return "(unseen)" if slot else "(missing)"
    if axis.feature.categorical:
        return RARE_LABEL if (level := levels[axis.feature.name][slot - 1]) is None else level
    low, high = np.concatenate(([-np.inf], axis.edges, [np.inf]))[slot - 1 : slot + 1]
    return f"from {low:,.6g} to {high:,.6g}".replace("inf", "∞")


def _size(term: TermData) -> float:
    return float(np.average(np.abs(term.f), weights=term.n))


def _specials(model: PreparedModel, name: str) -> dict[str, float]:
    """Map the label of each of a feature's special values to its encoding."""
    if (at := model.schema.positions[name]) in model.schema.expressions:
        return {}
    encoder = model.encoders[at]
    pairs = zip(
        model.catalog.specials_of(name), model.catalog.encoded_specials(encoder), strict=True
    )
    return {
        f"{level_text(s.value)} ({'missing' if s.missing else 'special'})": encoded
        for s, encoded in pairs
    }


def _tabled(model: PreparedModel, levels: ShownLevels, term: TermData, tau2: float) -> FeatureShape:
    """Read an exact model's shape from its term's table."""
    (axis,) = term.axes
    specials = _specials(model, term.name)
    values = np.array(list(specials.values()))
    slots = slots_of(axis.keys, values)
    bins = Bins(term.f, term.v, term.n)
    own = Bins(
        _contributions(term, slots, values), term.v[slots], np.where(term.n[slots] > 0, np.nan, 0)
    )
    shape = _shape(axis, levels, _size(term), tau2, bins, list(specials), own)
    return shape if term.slope is None or len(shape.edges) < len(axis.edges) else _line(shape, term)


def _contributions(term: TermData, slots: Ints, values: Floats) -> Floats:
    """Compute the contribution of each value, which lies in the slot at the same position."""
    if term.slope is None or term.pivot is None:
        return term.f[slots]
    f: Floats = term.f[slots] + term.slope[slots] * (values - term.pivot[slots])
    return f


def _line(shape: FeatureShape, term: TermData) -> FeatureShape:
    """Give a linear term's bins their slope. An outer bin has no end, so stops at its mean."""
    assert term.slope is not None and term.pivot is not None
    slots = np.arange(1, len(term.f) - 1)
    borders = np.concatenate(([term.pivot[1]], shape.edges, [term.pivot[-2]]))
    for outer, inner in (0, 1), (-1, -2):
        if not shape.numeric.n[outer]:  # An empty bin has no mean.
            borders[outer] = borders[inner]
    ramps = np.array(
        [_contributions(term, slots, borders[:-1]), _contributions(term, slots, borders[1:])]
    )
    slope = term.slope[term.slope != 0][0]
    remark = f"A line of slope {slope:.3g}, which looks bent because the bins differ in width."
    return replace(shape, ramps=ramps, remarks=[*shape.remarks, remark])


def _binned(
    model: PreparedModel,
    levels: ShownLevels,
    at: int,
    values: Floats,
    f: Floats,
    v: Floats,
    weights: Floats,
) -> FeatureShape:
    """Compute an approximate model's shape: the mean TreeSHAP value in each bin of the feature."""
    feature = model.schema.features[at]
    specials = _specials(model, feature.name)
    ordinary = values[np.isfinite(values) & ~np.isin(values, list(specials.values()))]
    axis = Axis(feature) if feature.categorical else Axis(feature, _round_edges(ordinary))
    slots = slots_of(axis.keys, values)
    for slot, value in enumerate(specials.values(), start=axis.size):
        slots[values == value] = slot
    size = axis.size + len(specials)
    n = np.bincount(slots, minlength=size).astype(np.float64)
    mass = np.where(n >= FEWEST_IN_BIN, np.bincount(slots, weights, size), np.nan)
    mean_f, mean_v = (np.bincount(slots, weights * each, size) / mass for each in (f, v))
    bins = Bins(mean_f, mean_v, n)
    # These bars count the file's rows, so a level must not be rare in the file either.
    in_file = zip(levels[feature.name], n[1:], strict=False)
    levels = {feature.name: [level if rows >= FEWEST_IN_BIN else None for level, rows in in_file]}
    mean_size, tau2 = float(np.average(np.abs(f), weights=weights)), float(model.tau2[at])
    ordinary_bins, special_bins = bins[: axis.size], bins[axis.size :]
    return _shape(axis, levels, mean_size, tau2, ordinary_bins, list(specials), special_bins)


def _round_edges(values: Floats) -> Floats:
    """Choose round edges near the quantiles, from which no applicant's amount can be worked out."""
    if len(values) < 2 * FEWEST_IN_BIN:
        return np.empty(0)
    # An edge halfway to a lone extreme value would give that value away.
    values = np.sort(values)
    values = values.clip(values[FEWEST_IN_BIN - 1], values[-FEWEST_IN_BIN])
    distinct = np.unique(values)
    if len(distinct) < 2:
        return np.empty(0)
    if len(distinct) <= SHAP_BINS:
        cuts = (distinct[1:] + distinct[:-1]) / 2
    else:
        cuts = np.quantile(values, np.arange(1, SHAP_BINS) / SHAP_BINS)
    step = float(np.ptp(cuts) or np.ptp(distinct)) / (2 * len(cuts))
    step = min(step, float(np.median(np.diff(np.unique([*cuts, distinct[0], distinct[-1]])))))
    edges, rows_below = [], 0
    for edge in np.unique(cuts.round(int(np.ceil(-np.log10(step / 2))))):
        below = int(values.searchsorted(edge, "right"))
        if min(below - rows_below, len(values) - below) >= FEWEST_IN_BIN:
            edges.append(edge)
            rows_below = below
    return np.array(edges)


def _shape(
    axis: Axis,
    levels: ShownLevels,
    size: float,
    tau2: float,
    bins: Bins,
    special_labels: list[str],
    specials: Bins,
) -> FeatureShape:
    start, stop = axis.edges.searchsorted([-_FARTHEST_EDGE, _FARTHEST_EDGE])
    numeric, edges, remarks = bins[1:-1][start : stop + 1], axis.edges[start:stop], []
    remarks += ["In days since 1970."] * axis.feature.is_date
    # A model that refuses blanks, or unseen levels, has no score to draw for them.
    slots = [0] * axis.feature.takes_missing
    if axis.feature.categorical:
        rows, names = bins.n[1:-1], levels[axis.feature.name]
        by_rows = np.argsort(-rows, kind="stable").tolist()
        commonest = [at + 1 for at in by_rows if names[at] is not None][:MOST_LEVELS]
        slots += sorted(commonest) + [axis.size - 1] * axis.feature.takes_unseen
        if len(rows) > len(commonest):
            remarks.append(f"The {len(commonest)} commonest of {len(rows):,} levels.")
        numeric = numeric[:0]
    elif len(numeric.n) > MOST_BINS:
        starts = np.arange(0, len(numeric.n), group := -(-len(numeric.n) // MOST_BINS))
        remarks.append(f"{len(numeric.n):,} bins, averaged {group} at a time.")
        numeric, edges = _merged(numeric, starts), edges[starts[1:] - 1]
    labels = [*special_labels, *(slot_label(axis, slot, levels) for slot in slots)]
    named = specials.joined(bins[slots])
    return FeatureShape(axis.feature.name, size, tau2, labels, named, numeric, edges, remarks)


def _merged(bins: Bins, starts: Ints) -> Bins:
    weights = bins.n + 1e-12 * bins.n.max(initial=1)  # A group of empty bins still has a mean.
    f, v, mass = (np.add.reduceat(each * weights, starts) for each in (bins.f, bins.v, 1))
    return Bins(f / mass, v / mass, np.add.reduceat(bins.n, starts))


def _surfaces(term: TermData, levels: ShownLevels) -> list[Surface]:
    """Slice a term along its two longest axes, at the most populous cells of any other axes."""
    order = np.argsort([-axis.size for axis in term.axes], kind="stable")
    axes = tuple(term.axes[at] for at in order)
    f, v, n = (tensor.transpose(order) for tensor in (term.f, term.v, term.n))
    mass = np.asarray(n.sum(axis=(0, 1)))
    surfaces = []
    for flat in np.argsort(-mass.ravel(), kind="stable")[: min(MOST_SLICES, (mass > 0).sum())]:
        slots = tuple(map(int, np.unravel_index(flat, mass.shape)))
        where = " and ".join(
            f"{axis.feature.name} is {slot_label(axis, slot, levels)}"
            for axis, slot in zip(axes[2:], slots, strict=True)
        )
        cells = Bins(*(each.reshape(*each.shape[:2], -1)[:, :, flat] for each in (f, v, n)))
        share = float(mass[slots] / mass.sum())
        surfaces.append(Surface(term.name, _size(term), axes[:2], cells, where, share, levels))
    return surfaces
