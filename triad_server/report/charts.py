"""The geometry of the report's charts. The templates write the markup, and escape its text."""

import base64
import io
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib import colormaps
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

from triad_server.model.arrays import Floats
from triad_server.model.terms import Axis
from triad_server.report.shapes import FeatureShape, ShownLevels, Surface, slot_label

LEFT, RIGHT = 46.0, 432.0
TOP, BOTTOM = 8.0, 138.0
COUNTS_TOP, COUNTS_BOTTOM = 150.0, 184.0
MAP_SIDE = 180
_SLOT_WIDTH, _GAP = 26.0, 10.0
_TICK_SPACING, _MAP_TICK_SPACING = 42.0, 18.0
_LABEL_LENGTH = 14


@dataclass(frozen=True)
class Tick:
    at: float
    text: str

    @property
    def short(self) -> str:
        fits = len(self.text) <= _LABEL_LENGTH
        return self.text if fits else f"{self.text[: _LABEL_LENGTH - 1]}…"


@dataclass(frozen=True)
class ShapeChart:
    """A shape's chart. The strings are SVG path data; `empty` is over bins with no training row."""

    line: str
    empty: str
    band: str
    counts: str
    thin_counts: str
    most_rows: float
    zero: float
    scores: list[Tick]
    names: list[Tick]
    edges: list[Tick]
    divider: float | None


@dataclass(frozen=True)
class HeatMap:
    """A heat map. `image` and its colour `key` are PNG data URLs. The key is `low` to `high`."""

    title: str
    image: str
    key: str
    low: float
    high: float


@dataclass(frozen=True)
class SurfaceChart:
    maps: list[HeatMap]
    across: list[Tick]
    up: list[Tick]


def number(value: float, digits: int = 3) -> str:
    """Format a number to a few significant digits, and a large one in full, with no exponent."""
    if 10**digits <= abs(value) + 0.5 < 1e10:
        return f"{value:,.0f}".replace("-", "\N{MINUS SIGN}")
    text = f"{value + 0.0:,.{digits}g}".replace("inf", "∞")
    return text.replace("-", "\N{MINUS SIGN}", text.startswith("-"))


def shape_chart(shape: FeatureShape) -> ShapeChart:
    n_named, n_numeric = len(shape.labels), len(shape.numeric.n)
    room = (RIGHT - LEFT) / max(n_named, 1)
    width = min(_SLOT_WIDTH, room / 2) if n_numeric else room
    centres = LEFT + width * (np.arange(n_named) + 0.5)
    borders = np.linspace(LEFT + width * n_named + _GAP, RIGHT, n_numeric + 1)
    half = min(0.36 * width, 14)
    starts = np.concatenate((centres - half, borders[:-1]))
    ends = np.concatenate((centres + half, borders[1:]))
    bins = shape.named.joined(shape.numeric)
    f, v, n = bins.f, bins.v, bins.n

    drawn, empty = np.isfinite(f), n == 0
    reach = np.where(empty, 0, 2 * np.sqrt(v))
    heights = np.array([f, f])  # At the start of each bin, and at its end.
    if shape.ramps is not None:
        heights[:, n_named:] = shape.ramps
    low = (heights - reach)[:, drawn].min(initial=0)
    high = (heights + reach)[:, drawn].max(initial=0)
    margin = 0.05 * (high - low) or 1.0
    domain = low - margin, high + margin

    def y(values: Floats) -> Floats:
        return np.interp(values, domain, (BOTTOM, TOP))

    scores = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*domain))
    scores = scores[(scores >= domain[0]) & (scores <= domain[1])]
    most = float(np.nanmax(n))
    # A bin with any rows keeps a visible bar.
    tops = COUNTS_BOTTOM - np.maximum(n / (most or 1) * (COUNTS_BOTTOM - COUNTS_TOP), 1.5)
    inset = np.where(ends - starts > 5, 0.5, 0)
    floors = np.full(len(n), COUNTS_BOTTOM)
    bars = np.array([starts + inset, ends - inset, tops, tops, floors, floors])
    thin = (v > shape.tau2) | (shape.tau2 == 0) | ~drawn
    steps = np.array([starts, ends, *y(heights)])
    band = np.array([starts, ends, *y(heights + reach), *y(heights - reach)])
    edges = [Tick(at, _edge(edge)) for at, edge in zip(borders[1:-1], shape.edges, strict=True)]
    return ShapeChart(
        line=_steps(steps[:, drawn & ~empty]),
        empty=_steps(steps[:, drawn & empty]),
        band=_bands(band[:, drawn & ~empty]),
        counts=_bands(bars[:, (n > 0) & ~thin]),
        thin_counts=_bands(bars[:, (n > 0) & thin]),
        most_rows=most,
        zero=float(y(np.zeros(1))[0]),
        scores=[Tick(at, _brief(score)) for at, score in zip(y(scores), scores, strict=True)],
        names=[Tick(*each) for each in zip(centres, shape.labels, strict=True)],
        edges=_spaced(edges, _TICK_SPACING),
        divider=borders[0] - _GAP / 2 if n_numeric and n_named else None,
    )


def surface_chart(surface: Surface) -> SurfaceChart:
    (across, across_ticks), (up, up_ticks) = (_map_axis(a, surface.levels) for a in surface.axes)
    cells = surface.cells
    f, v, n = (each[np.ix_(across, up)].T[::-1] for each in (cells.f, cells.v, cells.n))
    deviation = np.where(n > 0, np.sqrt(v), np.nan)
    reach, widest, most = np.abs(f).max(), np.nanmax(deviation, initial=0), n.max()
    maps = [
        _heat_map("Contribution", f, "RdBu_r", -reach, reach),
        _heat_map("Standard deviation", deviation, "Oranges", 0, widest),
        _heat_map("Training rows", np.where(n > 0, n, np.nan), "Greens", 0, most, power=0.5),
    ]
    return SurfaceChart(maps, across_ticks, up_ticks)


def _map_axis(axis: Axis, levels: ShownLevels) -> tuple[list[int], list[Tick]]:
    """Find the slot under each pixel, and the ticks. The missing slot stays wide enough to see."""
    count = axis.size - 1 - (not axis.feature.categorical)
    first = round(max(MAP_SIDE / (count + 1), 14))
    borders = np.linspace(first, MAP_SIDE, count + 1)
    slots = borders.searchsorted(np.arange(MAP_SIDE) + 0.5).tolist()
    if axis.feature.categorical:
        spans = enumerate(pairwise(borders), start=1)
        ticks = [Tick(sum(span) / 2, slot_label(axis, slot, levels)) for slot, span in spans]
    else:
        ticks = [Tick(at, _edge(edge)) for at, edge in zip(borders[1:-1], axis.edges, strict=True)]
    return slots, _spaced([Tick(first / 2, slot_label(axis, 0, levels)), *ticks], _MAP_TICK_SPACING)


def _heat_map(
    title: str, values: Floats, colours: str, low: float, high: float, power: float = 1
) -> HeatMap:
    def png(shares: Floats) -> str:
        file = io.BytesIO()
        palette = colormaps[colours].with_extremes(bad="#c9ced6")
        imsave(file, palette(shares**power, bytes=True), format="png", metadata={"Software": None})  # type: ignore[dict-item]
        return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"

    shares = (values - low) / (high - low) if high > low else values + 0.5
    return HeatMap(title, png(shares), png(np.linspace(0, 1, 64)[None]), low, high)


def _spaced(ticks: list[Tick], spacing: float) -> list[Tick]:
    kept: list[Tick] = []
    for tick in ticks:
        if not kept or tick.at - kept[-1].at >= spacing:
            kept.append(tick)
    return kept


def _edge(value: float) -> str:
    # Trees that treat zero apart put thresholds just on each side of it, at plus and minus 1e-35.
    if abs(value) < 1e-30:
        return "<0" if value < 0 else "0"
    return _brief(value)


def _brief(value: float) -> str:
    for unit, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if max(unit, 1e4) <= abs(value) < 1000 * unit:
            return number(value / unit) + suffix
    return number(value, 3 if abs(value) < 100 else 4)


def _steps(steps: Floats) -> str:
    path, reached = [], None
    for start, end, first, last in steps.T.round(1).tolist():
        path.append(f"V{first:g}" if start == reached else f"M{start:g} {first:g}")
        path.append(_across(end, first, last))
        reached = end
    return "".join(path)


def _bands(bands: Floats) -> str:
    """Trace boxes whose top and bottom may slope, as SVG path data."""
    return "".join(
        f"M{left:g} {top:g}{_across(right, top, end_top)}"
        f"V{end_bottom:g}{_across(left, end_bottom, bottom)}z"
        for left, right, top, end_top, bottom, end_bottom in bands.T.round(1).tolist()
    )


def _across(x: float, from_y: float, to_y: float) -> str:
    return f"H{x:g}" if from_y == to_y else f"L{x:g} {to_y:g}"
