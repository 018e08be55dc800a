"""Each term's shape, bin by bin: the model's own tables, or binned TreeSHAP values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats, Ints
from triad_server.model.encoding import level_text
from triad_server.model.grid import slots_of
from triad_server.model.terms import Axis, TermData

SHAP_ROWS = 4000
SHAP_BINS = 24
# The mean of fewer TreeSHAP values would come close to being one applicant's.
FEWEST_IN_BIN = 5
MOST_BINS = 256
MOST_LEVELS = 16
MOST_INTERACTIONS = 60
MOST_SLICES = 3
# A library can set blanks apart by a split at the largest float32. The bin past it is not drawn.
_FARTHEST_EDGE = 1e38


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


@dataclass(frozen=True, eq=False)
class Shape:
    """One feature's contribution across its values. `size` is its mean absolute value.

    `named` holds the bins that have `labels`: missing, levels and special values. `run` holds the
    numeric bins, which lie between `edges`. For a line, `ramps` has the contribution at the start
    of each of those bins, and at its end.
    """

    feature: str
    size: float
    tau2: float
    labels: list[str]
    named: Bins
    run: Bins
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


@dataclass(frozen=True, eq=False)
class Shapes:
    """Largest first. `shap_rows` is None in exact mode."""

    features: list[Shape]
    surfaces: list[Surface]
    interactions_left_out: int = 0
    edge_in_upper_bin: bool = False
    shap_rows: int | None = None


def measure_shapes(model: PreparedModel, rows: Floats) -> Shapes:
    used = sorted(model.scorer.scored_features)
    if not isinstance(model.attribution, ExactAttribution):
        rows = rows[:SHAP_ROWS]
        f, v = model.attribution.contributions(rows)
        shapes = [_binned(model, at, rows[:, at], f[:, at], v[:, at]) for at in used]
        return Shapes(sorted(shapes, key=lambda shape: -shape.size), [], shap_rows=len(rows))
    terms = zip(model.attribution.terms, model.tau2.tolist(), strict=True)
    ranked = sorted(terms, key=lambda each: -_size(each[0]))
    shapes = [
        _tabled(model, term, tau2)
        for term, tau2 in ranked
        if len(term.axes) == 1 and model.schema.positions[term.name] in used
    ]
    joint = [term for term, _ in ranked if len(term.axes) > 1]
    surfaces = [surface for term in joint[:MOST_INTERACTIONS] for surface in _surfaces(term)]
    upper = any(axis.edge_in_upper_bin for term, _ in ranked for axis in term.axes)
    return Shapes(shapes, surfaces, len(joint[MOST_INTERACTIONS:]), upper)


def slot_label(axis: Axis, slot: int) -> str:
    if slot in (0, axis.size - 1):
        return "(unseen)" if slot else "(missing)"
    if axis.feature.categorical:
        return axis.feature.levels[slot - 1]
    low, high = np.concatenate(([-np.inf], axis.edges, [np.inf]))[slot - 1 : slot + 1]
    return f"from {low:,.6g} to {high:,.6g}".replace("inf", "∞")


def _size(term: TermData) -> float:
    return float(np.average(np.abs(term.f), weights=term.n))


def _specials(model: PreparedModel, name: str) -> dict[str, float]:
    """Each special value's label, and its encoding."""
    encoder = model.encoders[model.schema.positions[name]]
    return {
        f"{level_text(s.value)} ({'missing' if s.missing else 'special'})": encoder.encode(s.value)
        for s in model.catalog.specials_of(name)
    }


def _tabled(model: PreparedModel, term: TermData, tau2: float) -> Shape:
    """An exact model's shape, read from its term's table."""
    (axis,) = term.axes
    specials = _specials(model, term.name)
    values = np.array(list(specials.values()))
    slots = slots_of(axis.keys, values)
    bins = Bins(term.f, term.v, term.n)
    own = Bins(_at(term, slots, values), term.v[slots], np.where(term.n[slots] > 0, np.nan, 0))
    shape = _shape(axis, _size(term), tau2, bins, list(specials), own)
    return shape if term.slope is None or len(shape.edges) < len(axis.edges) else _line(shape, term)


def _at(term: TermData, slots: Ints, values: Floats) -> Floats:
    """The contribution of each value, in the slot at the same position."""
    if term.slope is None or term.pivot is None:
        return term.f[slots]
    f: Floats = term.f[slots] + term.slope[slots] * (values - term.pivot[slots])
    return f


def _line(shape: Shape, term: TermData) -> Shape:
    """The two outer bins have no end, and are drawn as far as their mean value."""
    assert term.slope is not None and term.pivot is not None
    slots = np.arange(1, len(term.f) - 1)
    borders = np.concatenate(([term.pivot[1]], shape.edges, [term.pivot[-2]]))
    for outer, inner in (0, 1), (-1, -2):
        if not shape.run.n[outer]:  # An empty bin has no mean.
            borders[outer] = borders[inner]
    ramps = np.array([_at(term, slots, borders[:-1]), _at(term, slots, borders[1:])])
    slope = term.slope[term.slope != 0][0]
    remark = f"A line of slope {slope:.3g}, which looks bent because the bins differ in width."
    return replace(shape, ramps=ramps, remarks=[*shape.remarks, remark])


def _binned(model: PreparedModel, at: int, values: Floats, f: Floats, v: Floats) -> Shape:
    """An approximate model's shape: the mean TreeSHAP value in each bin of the feature."""
    feature = model.schema.features[at]
    specials = _specials(model, feature.name)
    ordinary = values[np.isfinite(values) & ~np.isin(values, list(specials.values()))]
    axis = Axis(feature) if feature.categorical else Axis(feature, _round_edges(ordinary))
    slots = slots_of(axis.keys, values)
    for slot, value in enumerate(specials.values(), start=axis.size):
        slots[values == value] = slot
    size = axis.size + len(specials)
    n = np.bincount(slots, minlength=size).astype(np.float64)
    shown = np.where(n >= FEWEST_IN_BIN, n, np.nan)
    bins = Bins(np.bincount(slots, f, size) / shown, np.bincount(slots, v, size) / shown, n)
    mean_size, tau2 = float(np.abs(f).mean()), float(model.tau2[at])
    return _shape(axis, mean_size, tau2, bins[: axis.size], list(specials), bins[axis.size :])


def _round_edges(values: Floats) -> Floats:
    """Edges near the quantiles, rounded so that they are no applicant's own amounts."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        return np.empty(0)
    if len(distinct) <= SHAP_BINS:
        cuts = (distinct[1:] + distinct[:-1]) / 2
    else:
        cuts = np.quantile(values, np.arange(1, SHAP_BINS) / SHAP_BINS)
    step = float(np.ptp(cuts) or np.ptp(distinct)) / (2 * len(cuts))
    step = min(step, float(np.median(np.diff(np.unique([*cuts, distinct[0], distinct[-1]])))))
    edges: Floats = np.unique(cuts.round(int(np.ceil(-np.log10(step / 2)))))
    return np.extract(edges < distinct[-1], edges)


def _shape(
    axis: Axis, size: float, tau2: float, bins: Bins, special_labels: list[str], specials: Bins
) -> Shape:
    start, stop = axis.edges.searchsorted([-_FARTHEST_EDGE, _FARTHEST_EDGE])
    run, edges, remarks = bins[1:-1], axis.edges[start:stop], []
    if not axis.feature.categorical:
        run = run[start : stop + 1]
    # The model gives no score to a blank, or an unseen level, that it refuses.
    slots = [0] * axis.feature.takes_missing
    if axis.feature.categorical:
        commonest = np.argsort(-run.n, kind="stable")[:MOST_LEVELS]
        slots += (np.sort(commonest) + 1).tolist() + [axis.size - 1] * axis.feature.takes_unseen
        if len(run.n) > MOST_LEVELS:
            remarks.append(f"The {MOST_LEVELS} commonest of {len(run.n):,} levels.")
        run = run[:0]
    elif len(run.n) > MOST_BINS:
        starts = np.arange(0, len(run.n), group := -(-len(run.n) // MOST_BINS))
        remarks.append(f"{len(run.n):,} bins, averaged {group} at a time.")
        run, edges = _merged(run, starts), edges[starts[1:] - 1]
    labels = [*special_labels, *(slot_label(axis, slot) for slot in slots)]
    named = Bins(
        np.concatenate((specials.f, bins.f[slots])),
        np.concatenate((specials.v, bins.v[slots])),
        np.concatenate((specials.n, bins.n[slots])),
    )
    return Shape(axis.feature.name, size, tau2, labels, named, run, edges, remarks)


def _merged(bins: Bins, starts: Ints) -> Bins:
    weights = bins.n + 1e-12 * bins.n.max(initial=1)  # A group of empty bins still has a mean.
    f, v, mass = (np.add.reduceat(each * weights, starts) for each in (bins.f, bins.v, 1))
    return Bins(f / mass, v / mass, np.add.reduceat(bins.n, starts))


def _surfaces(term: TermData) -> list[Surface]:
    """The two finest axes are drawn, at the most populous cells of any others."""
    order = np.argsort([-axis.size for axis in term.axes], kind="stable")
    axes = tuple(term.axes[at] for at in order)
    f, v, n = (tensor.transpose(order) for tensor in (term.f, term.v, term.n))
    mass = np.asarray(n.sum(axis=(0, 1)))
    surfaces = []
    for flat in np.argsort(-mass.ravel(), kind="stable")[: min(MOST_SLICES, (mass > 0).sum())]:
        slots = tuple(map(int, np.unravel_index(flat, mass.shape)))
        where = " and ".join(
            f"{axis.feature.name} is {slot_label(axis, slot)}"
            for axis, slot in zip(axes[2:], slots, strict=True)
        )
        cells = Bins(*(each.reshape(*each.shape[:2], -1)[:, :, flat] for each in (f, v, n)))
        share = float(mass[slots] / mass.sum())
        surfaces.append(Surface(term.name, _size(term), axes[:2], cells, where, share))
    return surfaces
