"""A waterfall chart of one applicant's channels and reasons, from the intercept to the score."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.markers import CARETLEFTBASE, CARETRIGHTBASE
from matplotlib.patches import Patch, Rectangle
from matplotlib.transforms import ScaledTranslation

from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import Digests
from triad_server.errors import InputError
from triad_server.model.arrays import Floats
from triad_server.model.encoding import level_text
from triad_server.model.link import LinkKind
from triad_server.reasons.notice import Caution, Decision, Notice
from triad_server.reasons.rules import HELPS_ALONE, HELPS_WITH_OTHERS, Status, Subtype
from triad_server.report.drawing import (
    BETTER,
    CUTOFF_LINE,
    FAINT,
    GRAY,
    INK,
    NAME_CHARACTERS,
    VALUE_CHARACTERS,
    WORSE,
    shortened,
    wrapped,
)
from triad_server.report.lever_chart import LeverChart

MAX_BARS = 300
_CITED = "#A8261D"
_DPI = 120
# The height of the columns' headings, in rows. The intercept is row 0, and rows count downward.
_HEADING = -0.85
_THICKNESS = 0.64
# In inches: a row's height, the plot's width, the margins above and below it, and a gap.
_ROW, _PLOT, _ABOVE, _BELOW, _GAP = 0.36, 5.6, 1.1, 0.95, 0.16
# In inches: the height of a lever's chart, and its margins below, above and to the left.
_CURVE, _CURVE_BELOW, _CURVE_ABOVE, _CURVE_LEFT = 1.7, 0.5, 0.3, 0.8
# DejaVu Sans comes with Matplotlib, and lacks Chinese, Japanese and Korean.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")
# Users' text is never parsed as TeX or mathtext, even if their Matplotlib settings ask for that.
_STYLE: dict[Any, Any] = {
    "text.usetex": False,
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "text.color": INK,
    "hatch.linewidth": 1.1,
    "svg.fonttype": "none",
    "svg.hashsalt": "triad",
}

_GROUPS = {
    Subtype.POLICY: "policy rule",
    Subtype.NONE: "Group A",
    Subtype.MISSING: "Group B, missing",
    Subtype.DENSITY: "Group B, density",
}
_VERDICTS = {HELPS_ALONE: "; helps alone", HELPS_WITH_OTHERS: "; helps only with those above"}
_NOTICES = {
    Notice.READY: "notice ready",
    Notice.NOT_DUE: "no notice due",
    Notice.HOLD: "notice on hold",
}
_WITHOUT_REASONS = {
    Status.NO_MATERIAL_FACTOR: "None: nothing counts materially against this applicant.",
    Status.NEEDS_REVIEW: "None can be given: a person must review this case.",
}

Number = Callable[[float, str], str]


@dataclass(frozen=True, eq=False)
class Case:
    """One answered applicant, who is number `row` in the user's data.

    `values` has each field's value as it was given, or None.
    """

    decision: Decisions
    digests: Digests
    values: Sequence[str | None]
    row: int


@dataclass(frozen=True, eq=False)
class _Bar:
    name: str
    channels: Floats
    marks: str
    value: str = ""
    rank: int | None = None


class _Waterfall(Figure):
    def _repr_png_(self) -> bytes:
        """Draw the figure for Jupyter, which would otherwise show it only if pyplot was used."""
        return picture(self, "png")


def draw_waterfall(
    case: Case, max_features: int, max_reasons: int = 0, lever: str | None = None
) -> Figure:
    """Draw a waterfall of `max_features` bars, or more if each cited feature needs its own.

    With a `lever`, the score's curve over that field stands between the reasons and the digests.
    """
    chart = None if lever is None else LeverChart.of(case.decision, lever)
    model, policy = case.decision.model, case.decision.policy
    number = _number_format(np.abs(case.decision.parts.channels[:, 0]).max())
    case = replace(case, decision=replace(case.decision, max_reasons=max_reasons))
    ranks, letter = _letter(case, number)
    bars = _bars(case, ranks, max_features)
    score = float(case.decision.raw_scores[0])
    ends = np.cumsum([model.attribution.intercept, *(bar.channels.sum() for bar in bars)])
    origin = "\n".join(f"{name} {text}" for name, text in case.digests._asdict().items())
    installed = fontManager.get_font_names()
    fonts = ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed), "sans-serif"]
    with rc_context(_STYLE | {"font.family": fonts}):
        figure = _Waterfall(dpi=_DPI, facecolor="white")
        figure.set_label(origin)
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), facecolor="white")
        for y, bar in enumerate(bars, start=1):
            _draw_bar(axes, y, ends[y - 1], bar.channels, policy.sign if policy else 1.0)
        _draw_frame(axes, case, ends, score, number)
        left = _draw_names(axes, bars)
        right = _draw_numbers(axes, bars, ends[0], score, number)
        foot_width, foot, curve_bottom = _draw_foot(figure, letter, chart, origin)
        width, plot_height = max(left + _PLOT + right, foot_width), (len(bars) + 2) * _ROW
        below = foot + _BELOW
        height = _ABOVE + plot_height + below
        figure.set_size_inches(width, height)
        plot_width = width - left - right
        axes.set_position((left / width, below / height, plot_width / width, plot_height / height))
        if chart:
            across = _CURVE_LEFT / width, 1 - (_CURVE_LEFT + 2 * _GAP) / width
            box = across[0], curve_bottom / height, across[1], _CURVE / height
            chart.draw(figure.add_axes(box), case.values[model.schema.positions[chart.field]])
        _draw_captions(figure, case, f"Row {case.row}: raw score {number(score, '')}", foot)
    return figure


def picture(figure: Figure, kind: str) -> bytes:
    """Render a figure as PNG, or as SVG with real text. The same figure gives the same bytes."""
    content = io.BytesIO()
    metadata = {"Date": None, "Creator": None, "Description": figure.get_label()}
    with rc_context(_STYLE):
        figure.savefig(content, format=kind, metadata=metadata)
    return content.getvalue()


def _letter(case: Case, number: Number) -> tuple[dict[int, int], list[str]]:
    """Return the rank of each cited feature's reason, and the letter's lines, heading first."""
    if case.decision.policy is None:
        return {}, []
    reasons = case.decision.reasons
    codes, starts = list(case.decision.model.catalog.codes.items()), reasons.feature_starts
    peers = f"all {case.decision.model.population.name}"
    peers = "those just approved" if reasons.against_cutoff[0] else peers
    unfit = "; the wording is a placeholder" * case.decision.model.catalog.placeholder
    ranks: dict[int, int] = {}
    lines = []
    for at, rank in enumerate(range(1, len(reasons.code) + 1)):
        ranks |= dict.fromkeys(reasons.features[starts[at] : starts[at + 1]].tolist(), rank)
        code, text = codes[reasons.code[at]]
        facts = _GROUPS[Subtype(reasons.subtype[at])]
        facts += f"; gap {number(reasons.gap[at], '')}" if reasons.gap[at] else ""
        facts += _VERDICTS.get(reasons.verdict[at], "")
        lines += wrapped(f"{rank}. {text}  ({code}; {facts})", 8)
    heading = "Key factors" if case.decision.decision[0] == Decision.APPROVED else "Reasons"
    if ranks:
        heading += ", policy rules first, then" if Subtype.POLICY in reasons.subtype else ","
        heading += f" by their gap to {peers}{unfit}"
    if (unworded := reasons.unworded[0]) >= 0:
        name = shortened(case.decision.model.schema.names[unworded], NAME_CHARACTERS, 1)
        lines.append(f"The catalog has no wording that is true of this value of {name}.")
    elif not lines:
        lines.append(_WITHOUT_REASONS[Status(reasons.status[0])])
    if cautions := Caution(int(case.decision.cautions[0])):
        names = (str(caution.name).lower().replace("_", " ") for caution in cautions)
        lines.append(f"Cautions: {', '.join(names)}")
    return ranks, [heading, *lines]


def _bars(case: Case, ranks: dict[int, int], most: int) -> list[_Bar]:
    names, parts = case.decision.model.schema.names, case.decision.parts
    if not 1 <= min(most, len(names)) <= MAX_BARS:
        raise InputError(f"a waterfall has from 1 to {MAX_BARS} bars, and {most} were asked for")
    if len(ranks) >= MAX_BARS:
        raise InputError(
            f"a waterfall has at most {MAX_BARS} bars, and the reasons cite {len(ranks)} features"
        )
    channels = parts.channels[:, 0]
    flags = {
        "special": case.decision.model.states.special[parts.states.interval[0]],
        "missing": parts.states.missing[0],
        "oov": parts.states.oov[0],
    }
    derived = case.decision.rows[0, len(case.values) :].tolist()
    values = [*case.values, *(None if math.isnan(each) else f"{each:.6g}" for each in derived)]
    scorer, positions = case.decision.model.scorer, np.arange(len(names))
    flags["derived"] = positions >= len(case.values)
    # Such a field has no bar of its own, and yet it moves the score.
    moving = list(scorer.schema.with_inputs(scorer.scored_features))
    flags["in a derived feature"] = np.isin(positions, moving) & ~scorer.is_scored
    # Order by the channels' absolute sizes. By their net sum, a feature whose channels cancel would
    # be folded into the last bar.
    order = np.argsort(-np.abs(channels).sum(axis=0), kind="stable").tolist()
    rest = [at for at in order if at not in ranks][max(0, most - 1 - len(ranks)) :]
    folded = set(rest if len(rest) > 1 else ())
    bars = []
    for at in (at for at in order if at not in folded):
        marks = ", ".join(mark for mark, flagged in flags.items() if flagged[at])
        fill = case.decision.model.schema.features[at].fill
        if fill is not None and flags["missing"][at] and not flags["special"][at]:
            marks += f"\nimputed as {shortened(level_text(fill), VALUE_CHARACTERS, 1)}"
        name = shortened(names[at], NAME_CHARACTERS)
        value = shortened(values[at] or "", VALUE_CHARACTERS)
        bars.append(_Bar(name, channels[:, at], marks, value, ranks.get(at)))
    if folded:
        counts = {mark: flags[mark][rest].sum() for mark in ("missing", "oov")}
        marks = "\n".join(f"{count} {mark}" for mark, count in counts.items() if count)
        name = f"{len(rest)} {'other ' if bars else ''}features"
        bars.append(_Bar(name, channels[:, rest].sum(axis=1), marks))
    return bars


def _number_format(largest: float) -> Number:
    """Make a formatter with fixed decimals, enough for three digits of the largest channel."""
    digits = math.floor(math.log10(largest or 1))
    form = f",.{max(0, 2 - digits)}f" if -4 <= digits < 9 else ".3g"

    def number(value: float, sign: str) -> str:
        text = format(value, sign + form)
        return text.replace("-", "\N{MINUS SIGN}") if text.strip("+-0.") else format(0, form)

    return number


def _bar_style(channel: str, worse: bool) -> dict[str, Any]:
    colour = WORSE if worse else BETTER
    if channel == "D":
        return {"facecolor": "white", "edgecolor": colour, "hatch": "//////", "linewidth": 0.7}
    return {"facecolor": colour if channel == "I" else GRAY, "linewidth": 0}


def _draw_bar(axes: Axes, y: int, start: float, channels: Floats, sign: float) -> None:
    """Draw a feature's bar. Channels that oppose its sum go in a second strip, to stay visible."""
    net = 1 if channels.sum() >= 0 else -1
    supported_first = np.array([0, 2, 1])
    strips = [supported_first[way * channels[supported_first] > 0] for way in (net, -net)]
    strips = [strip for strip in strips if len(strip)]
    height, x = _THICKNESS / max(len(strips), 1), start
    for place, strip in enumerate(strips):
        top = y - _THICKNESS / 2 + place * height
        for at in strip:
            name, value = "IDM"[at], channels[at]
            style = _bar_style(name, sign * value > 0)
            axes.add_patch(Rectangle((x, top), value, height, label=name, zorder=3, **style))
            x += value
    # An arrowhead shows the direction, which a gray bar or a very short one does not show.
    if strips:
        marker = CARETRIGHTBASE if channels[strips[-1][0]] > 0 else CARETLEFTBASE
        middle = y + (_THICKNESS - height) / 2
        axes.plot(x, middle, marker=marker, markersize=4, color=INK, markeredgewidth=0, zorder=5)


def _draw_frame(axes: Axes, case: Case, ends: Floats, score: float, number: Number) -> None:
    last, policy = len(ends), case.decision.policy
    steps, tall = np.arange(last), last > 25
    axes.vlines(ends, steps, steps + 1, color=INK, linewidth=0.7, zorder=4)
    axes.plot([ends[0], score], [0, last], "o", color=INK, markersize=6, zorder=5)
    for y in range(1, last, 2):
        axes.axhspan(y - 0.5, y + 0.5, color="#F4F4F4", linewidth=0, zorder=0)
    if policy and policy.cutoff is not None:
        axes.axvline(policy.cutoff, **CUTOFF_LINE)
        lift = 17 if tall else 4
        label = f"cutoff {number(policy.cutoff, '')}"
        # The label runs toward the plot's middle, and so clears the columns' headings.
        side = "left" if policy.cutoff < axes.dataLim.intervalx.mean() else "right"
        axes.annotate(label, (policy.cutoff, -0.5), (0, lift), textcoords="offset points", ha=side)
    link = case.decision.model.link
    unit = {LinkKind.LOGIT: "log-odds", LinkKind.PROBABILITY: "probability"}.get(link.kind)
    label = "raw score"
    if unit and link.scale == 1:
        label += f" ({'uncalibrated ' * bool(link.calibration)}{unit})"
    if policy:
        low, high = ("better", "worse")[:: int(policy.sign)]
        label = f"← {low}          {label}          {high} →"
    axes.set_xlabel(label, color=INK)
    axes.use_sticky_edges = False
    axes.margins(x=0.05)
    axes.set(ylim=(last + 0.5, -0.5), yticks=[], axisbelow=True)
    axes.locator_params(axis="x", nbins=7)
    axes.tick_params(colors=FAINT, labeltop=tall, length=0)
    axes.grid(axis="x", color="#DDDDDD", linewidth=0.6)
    axes.spines[:].set_visible(False)


def _draw_column(
    axes: Axes, cells: list[str], edge: int, offset: float, bold: bool = False, **style: Any
) -> float:
    """Draw a right-aligned column of text beside the plot, and return the next column's offset.

    `cells` has the heading, the intercept's cell, each bar's, and the raw score's. `offset` is in
    inches from the plot's left (0) or right (1) `edge`.
    """
    figure, last = axes.figure, len(cells) - 2
    style |= {"ha": "right", "va": "center", "linespacing": 1.2}
    texts = [
        axes.text(edge, y, cell, weight="normal" if 0 < y < last and not bold else "bold", **style)
        for y, cell in zip((_HEADING, *range(last + 1)), cells, strict=True)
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
    """Draw ranks, names, values and marks left of the plot, and return their width in inches."""
    marks = ["", "", *(bar.marks for bar in bars), ""]
    offset = _draw_column(axes, marks, 0, _GAP / 2, style="italic", color=FAINT, size=8)
    offset = _draw_column(axes, ["value", "", *(bar.value for bar in bars), ""], 0, offset)
    offset = _draw_column(axes, ["", "intercept", *(b.name for b in bars), "raw score"], 0, offset)
    ranks = ["", "", *(f"reason {bar.rank}" if bar.rank else "" for bar in bars), ""]
    return _draw_column(axes, ranks, 0, offset, bold=True, color=_CITED)


def _draw_numbers(
    axes: Axes, bars: list[_Bar], intercept: float, score: float, number: Number
) -> float:
    """Draw a column of numbers for each channel and for the totals, and return their width."""
    channels, offset = np.array([bar.channels for bar in bars]).T, _GAP
    for name, values in zip("IDM", channels, strict=True):
        cells = [number(value, "+") for value in values]
        cells = ["" if cell == number(0, "+") else cell for cell in cells]
        column = [name, "", *cells, number(values.sum(), "+")]
        offset = _draw_column(axes, column, 1, offset, color=FAINT)
    totals = (number(total, "+") for total in channels.sum(axis=0))
    column = ["total", number(intercept, ""), *totals, number(score, "")]
    return _draw_column(axes, column, 1, offset, color=INK)


def _draw_foot(
    figure: Figure, letter: list[str], chart: LeverChart | None, origin: str
) -> tuple[float, float, float]:
    """Draw upward the digests, the words of a lever's chart, and the letter.

    Return in inches their width and height, and the height at which the chart is to start.
    """
    width, height = 0.0, _GAP

    def add(lines: list[str], **style: Any) -> None:
        nonlocal width, height
        inches = figure.dpi_scale_trans
        text = figure.text(_GAP, height, "\n".join(lines), va="bottom", transform=inches, **style)
        text.set_linespacing(1.5)
        box = text.get_window_extent()
        width, height = max(width, box.width / _DPI), height + box.height / _DPI + _GAP / 2

    add([origin], size=7, color=FAINT)
    curve_bottom = height + _CURVE_BELOW
    if chart:
        height = curve_bottom + _CURVE + _CURVE_ABOVE
        add(chart.verdict)
        add([chart.heading], weight="bold")
        height += _GAP
    if letter:
        add(letter[1:])
        add(letter[:1], weight="bold")
    return width + 2 * _GAP, height, curve_bottom


def _facts(case: Case) -> str:
    decision, policy, facts = case.decision, case.decision.policy, []
    if policy and decision.decision[0] != Decision.UNDECIDED:
        facts.append("declined" if decision.declined[0] else "approved")
    if policy:
        facts.append(_NOTICES[Notice(decision.notice[0])])
    forms = {"probability": "adverse probability {:.1%}", "points": "{:.0f} points"}
    facts += [forms[name].format(values[0]) for name, values in decision.scales.items()]
    facts.append(f"knowledge ratio {decision.summary.knowledge_ratio[0]:.2f}")
    return "  ·  ".join([*facts, f"{decision.model.attribution.mode} mode"])


def _draw_captions(figure: Figure, case: Case, title: str, foot: float) -> None:
    width, height = figure.get_size_inches()
    figure.text(_GAP / width, 1 - 0.32 / height, title, size=13, weight="bold")
    figure.text(_GAP / width, 1 - 0.56 / height, _facts(case), color=FAINT)
    ways = ("worse", "better") if case.decision.policy else ("up", "down")
    keys = [
        Patch(label=f"{channel}: {meaning}, {way}", **_bar_style(channel, way == ways[0]))
        for channel, meaning in (("I", "information"), ("D", "density"))
        for way in ways
    ]
    keys.append(Patch(label="M: missingness", **_bar_style("M", False)))
    figure.legend(
        handles=keys,
        loc="lower center",
        bbox_to_anchor=(0.5, foot / height),
        ncols=5,
        frameon=False,
        columnspacing=1.2,
        handletextpad=0.5,
        fontsize=8.5,
    )
