"""One applicant's channels, from the intercept to the raw score: I solid, D hatched, M gray."""

import io
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE
from matplotlib.patches import Patch, Rectangle
from matplotlib.transforms import ScaledTranslation

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.errors import InputError
from triad_server.model.arrays import Floats
from triad_server.model.link import LinkKind

MAX_BARS = 300
# Okabe and Ito's vermilion and blue, which every common colour blindness tells apart.
_WORSE, _BETTER, _GRAY, _INK, _FAINT = "#D55E00", "#0072B2", "#999999", "#222222", "#666666"
_DPI = 120
_THICKNESS = 0.64
_NAME_CHARACTERS = 42
# In inches.
_ROW, _PLOT, _ABOVE, _BELOW, _GAP = 0.36, 5.6, 1.1, 0.9, 0.16
# DejaVu Sans comes with Matplotlib, and lacks Chinese, Japanese and Korean.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")
# Names are never TeX or mathtext, whatever they hold and whatever the user's own style says.
_STYLE: dict[Any, Any] = {
    "text.usetex": False,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "text.color": _INK,
    "hatch.linewidth": 1.1,
    "svg.fonttype": "none",
    "svg.hashsalt": "triad",
}

Number = Callable[[float, str], str]


@dataclass(frozen=True, eq=False)
class _Bar:
    name: str
    channels: Floats
    marks: str


class _Waterfall(Figure):
    def _repr_png_(self) -> bytes:
        """Jupyter shows a figure by itself only once pyplot has been used."""
        return picture(self, "png")


def draw_waterfall(
    model: PreparedModel,
    explained: Explained,
    row: int,
    max_features: int,
    source_row: int | None = None,
) -> Figure:
    """At most `max_features` bars. The title names `source_row`, if it differs from `row`."""
    if error := explained.failures().get(row):
        raise error
    bars = _bars(model, explained, row, max_features)
    score = float(explained.raw_scores[row])
    ends = np.cumsum([model.attribution.intercept, *(bar.channels.sum() for bar in bars)])
    number = _number_format(max(np.abs(bar.channels).max() for bar in bars))
    sign = model.policy.sign if model.policy else 1.0
    installed = fontManager.get_font_names()
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]
    with rc_context(_STYLE | {"font.family": fonts}):
        figure = _Waterfall(dpi=_DPI, facecolor="white")
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), facecolor="white")
        for y, bar in enumerate(bars, start=1):
            _draw_bar(axes, y, ends[y - 1], bar.channels, sign)
        _draw_frame(axes, model, ends, score, number)
        left = _draw_names(axes, bars)
        right = _draw_numbers(axes, bars, ends[0], score, number)
        width, plot_height = left + _PLOT + right, (len(bars) + 2) * _ROW
        height = _ABOVE + plot_height + _BELOW
        figure.set_size_inches(width, height)
        axes.set_position((left / width, _BELOW / height, _PLOT / width, plot_height / height))
        title = f"Row {row if source_row is None else source_row}: raw score {number(score, '')}"
        _draw_captions(figure, model, title, _facts(model, explained, row))
    return figure


def picture(figure: Figure, kind: str) -> bytes:
    """PNG, or SVG whose text stays text. The same figure gives the same bytes."""
    content = io.BytesIO()
    with rc_context(_STYLE):
        figure.savefig(content, format=kind, metadata={"Date": None, "Creator": None})
    return content.getvalue()


def _bars(model: PreparedModel, explained: Explained, row: int, most: int) -> list[_Bar]:
    names, states = model.schema.names, explained.parts.states
    if not 1 <= min(most, len(names)) <= MAX_BARS:
        raise InputError(f"a waterfall has from 1 to {MAX_BARS} bars, and {most} were asked for")
    channels = explained.parts.channels[:, row]
    flags = {"missing": states.missing[row], "oov": states.oov[row]}
    # Order by the channels' absolute sizes. By their net sum, a feature whose channels cancel would
    # be folded into the last bar.
    order = np.argsort(-np.abs(channels).sum(axis=0), kind="stable")
    shown, rest = np.split(order, [len(names) if len(names) <= most else most - 1])
    bars = [
        _Bar(_label(names[at]), channels[:, at], ", ".join(k for k in flags if flags[k][at]))
        for at in shown
    ]
    if len(rest):
        counts = {mark: flagged[rest].sum() for mark, flagged in flags.items()}
        marks = "\n".join(f"{count} {mark}" for mark, count in counts.items() if count)
        name = f"{len(rest)} {'other ' if bars else ''}features"
        bars.append(_Bar(name, channels[:, rest].sum(axis=1), marks))
    return bars


def _label(name: str) -> str:
    """A name in at most two lines. A longer one loses its middle, as names differ at their ends."""
    name = "".join(character if character.isprintable() else " " for character in name)
    lines = textwrap.wrap(name, _NAME_CHARACTERS)
    if len(lines) > 2:
        lines = [name[:_NAME_CHARACTERS], name[_NAME_CHARACTERS:]]
        if len(lines[1]) > _NAME_CHARACTERS:
            lines[1] = "…" + name[1 - _NAME_CHARACTERS :]
    return "\n".join(lines)


def _number_format(largest: float) -> Number:
    """The same decimals throughout, enough for three digits of the largest channel."""
    digits = math.floor(math.log10(largest or 1))
    form = f",.{max(0, 2 - digits)}f" if -4 <= digits < 9 else ".3g"

    def number(value: float, sign: str) -> str:
        text = format(value, sign + form)
        return text.replace("-", "\N{MINUS SIGN}") if text.strip("+-0.") else format(0, form)

    return number


def _look(channel: str, worse: bool) -> dict[str, Any]:
    colour = _WORSE if worse else _BETTER
    if channel == "D":
        return {"facecolor": "white", "edgecolor": colour, "hatch": "//////", "linewidth": 0.7}
    return {"facecolor": colour if channel == "I" else _GRAY, "linewidth": 0}


def _draw_bar(axes: Axes, y: int, start: float, channels: Floats, sign: float) -> None:
    """One feature's bar. Channels that oppose its net sum run back in a second lane, to be seen."""
    net = 1 if channels.sum() >= 0 else -1
    supported_first = np.array([0, 2, 1])
    lanes = [supported_first[way * channels[supported_first] > 0] for way in (net, -net)]
    lanes = [lane for lane in lanes if len(lane)]
    height, x = _THICKNESS / max(len(lanes), 1), start
    for place, lane in enumerate(lanes):
        top = y - _THICKNESS / 2 + place * height
        for at in lane:
            name, value = "IDM"[at], channels[at]
            look = _look(name, sign * value > 0)
            axes.add_patch(Rectangle((x, top), value, height, label=name, zorder=3, **look))
            x += value
    # An arrowhead shows the direction, which gray has no colour for and a short bar hides.
    if lanes:
        marker = CARETRIGHTBASE if channels[lanes[-1][0]] > 0 else CARETLEFTBASE
        middle = y + (_THICKNESS - height) / 2
        axes.plot(x, middle, marker=marker, markersize=4, color=_INK, markeredgewidth=0, zorder=5)


def _draw_frame(
    axes: Axes, model: PreparedModel, ends: Floats, score: float, number: Number
) -> None:
    last, policy = len(ends), model.policy
    steps, tall = np.arange(last), last > 25
    axes.vlines(ends, steps, steps + 1, color=_INK, linewidth=0.7, zorder=4)
    axes.plot([ends[0], score], [0, last], "o", color=_INK, markersize=6, zorder=5)
    for y in range(1, last, 2):
        axes.axhspan(y - 0.5, y + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    if policy and policy.cutoff is not None:
        axes.axvline(policy.cutoff, color=_INK, linestyle=(0, (4, 3)), linewidth=1, zorder=4)
        lift = 17 if tall else 4
        label = f"cutoff {number(policy.cutoff, '')}"
        axes.annotate(
            label, (policy.cutoff, -0.5), (0, lift), textcoords="offset points", ha="center"
        )
    link = model.link
    unit = {LinkKind.LOGIT: "log-odds", LinkKind.PROBABILITY: "probability"}.get(link.kind)
    label = "raw score"
    if unit and link.scale == 1:
        label += f" ({'uncalibrated ' * bool(link.calibration)}{unit})"
    if policy:
        low, high = ("better", "worse")[:: int(policy.sign)]
        label = f"← {low}          {label}          {high} →"
    axes.set_xlabel(label, color=_INK)
    axes.use_sticky_edges = False
    axes.margins(x=0.05)
    axes.set(ylim=(last + 0.5, -0.5), yticks=[], axisbelow=True)
    axes.locator_params(axis="x", nbins=7)
    axes.tick_params(colors=_FAINT, labeltop=tall, length=0)
    axes.grid(axis="x", color="#DDDDDD", linewidth=0.6)
    axes.spines[:].set_visible(False)


def _draw_column(
    axes: Axes, cells: dict[float, str], edge: int, offset: float, **look: Any
) -> float:
    """Right-aligned text by height, `offset` inches out from the plot's left (0) or right (1) edge.

    Returns the offset of whatever comes next.
    """
    figure, last = axes.figure, axes.get_ylim()[0] - 0.5
    texts = [
        axes.text(
            edge,
            y,
            cell,
            ha="right",
            va="center",
            linespacing=1.2,
            weight="normal" if 0 < y < last else "bold",
            **look,
        )
        for y, cell in cells.items()
        if cell
    ]
    if not texts:
        return offset
    width = max(text.get_window_extent().width for text in texts) / _DPI
    shift = ScaledTranslation(offset + width if edge else -offset, 0, figure.dpi_scale_trans)
    for text in texts:
        text.set_transform(axes.get_yaxis_transform() + shift)
    return offset + width + _GAP


def _draw_names(axes: Axes, bars: list[_Bar]) -> float:
    """Draw the features' names and marks left of the plot, and return their width in inches."""
    marks: dict[float, str] = {y: bar.marks for y, bar in enumerate(bars, start=1)}
    offset = _draw_column(axes, marks, 0, _GAP / 2, style="italic", color=_FAINT, size=8)
    names = ["intercept", *(bar.name for bar in bars), "raw score"]
    return _draw_column(axes, dict(enumerate(names)), 0, offset)


def _draw_numbers(
    axes: Axes, bars: list[_Bar], intercept: float, score: float, number: Number
) -> float:
    """A column for each channel, summed in the last line, and one for the totals."""
    channels = np.array([bar.channels for bar in bars]).T
    last, offset = len(bars) + 1, _GAP
    for name, values in zip((*"IDM", "total"), (*channels, channels.sum(axis=0)), strict=True):
        cells: dict[float, str] = {
            y: number(value, "+") for y, value in enumerate([*values, values.sum()], start=1)
        }
        if name == "total":
            cells |= {0: number(intercept, ""), last: number(score, "")}
        else:
            cells = {y: cell for y, cell in cells.items() if y == last or cell != number(0, "+")}
        colour = _INK if name == "total" else _FAINT
        offset = _draw_column(axes, {-0.85: name, **cells}, 1, offset, color=colour)
    return offset


def _facts(model: PreparedModel, explained: Explained, row: int) -> str:
    score, policy, facts = explained.raw_scores[[row]], model.policy, []
    if policy and policy.cutoff is not None:
        facts.append("declined" if policy.declined(score)[0] else "approved")
    forms = {"probability": "adverse probability {:.1%}", "points": "{:.0f} points"}
    facts += [forms[name].format(values[0]) for name, values in model.scales(score).items()]
    facts.append(f"knowledge ratio {explained.summary.knowledge_ratio[row]:.2f}")
    return "  ·  ".join([*facts, f"{model.attribution.mode} mode"])


def _draw_captions(figure: Figure, model: PreparedModel, title: str, facts: str) -> None:
    width, height = figure.get_size_inches()
    figure.text(_GAP / width, 1 - 0.32 / height, title, size=13, weight="bold")
    figure.text(_GAP / width, 1 - 0.56 / height, facts, color=_FAINT)
    ways = ("worse", "better") if model.policy else ("up", "down")
    keys = [
        Patch(label=f"{channel}: {meaning}, {way}", **_look(channel, way == ways[0]))
        for channel, meaning in (("I", "information"), ("D", "density"))
        for way in ways
    ]
    keys.append(Patch(label="M: missingness", **_look("M", False)))
    figure.legend(
        handles=keys,
        loc="lower center",
        ncols=5,
        frameon=False,
        columnspacing=1.2,
        handletextpad=0.5,
        fontsize=8.5,
    )
