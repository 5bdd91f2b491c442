"""Draws plots with pygal. The SVG has classes, and no style or script, so the pages' policy allows it."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pygal
from markupsafe import Markup
from pygal.style import Style

from monitor.web.charts.axes import AxisScale, fitted, time_ticks
from monitor.web.charts.line_data import MAX_INTERVALS, Line
from monitor.web.charts.plots import Plot, Span
from rules.core.frame import Floats, Ints
from rules.core.quantities import show_number
from rules.core.safe_text import plain

_LABEL = 7  # characters; labels of one width keep the time axes of stacked charts aligned
_STYLE = Style(label_font_size=12, value_font_size=5)
_FRAME = {"show_legend": False, "show_dots": False, "allow_interruptions": True, "truncate_label": -1}
_BARE = {"show_x_labels": False, "show_y_labels": False, "margin": 1}

Point = tuple[float, float] | None
"""None ends a line."""


class _Chart:
    """A pygal chart over a plot's time. Each series gets a class by which the style sheet colours it."""

    def __init__(self, plot: Plot, scale: AxisScale, **options: Any) -> None:
        self.plot, self.scale = plot, scale
        self._styles: list[str] = []
        ranges = {"xrange": (plot.since, plot.until), "range": tuple(scale)}
        self._chart = pygal.XY(
            title="", style=_STYLE, css=[], js=[], no_prefix=True, **_FRAME | ranges | options
        )
        self._chart.add_xml_filter(self._for_a_page)
        # The page's script measures this line, to tell the time under the pointer.
        self.add("extent", [(plot.since, scale.low), (plot.until, scale.low)])

    def add(self, style: str, points: Iterable[Point]) -> None:
        if inside := [point and self._clipped(*point) for point in points]:
            self._styles.append(style)
            self._chart.add("", inside)

    def shade(self, style: str, spans: list[Span]) -> None:
        low, high = self.scale
        self.add(style, (p for a, b in spans for p in ((a, low), (a, high), (b, high), (b, low), None)))

    def label(self, style: str, texts: dict[str, float]) -> None:
        """Put each text at the top, at its time."""
        if points := [{"value": self._clipped(at, math.inf), "label": text} for text, at in texts.items()]:
            self._styles.append(style)
            self._chart.add("", points, show_dots=True, dots_size=2, stroke=False)

    def svg(self) -> Markup:
        return Markup(self._chart.render(disable_xml_declaration=True))

    def _clipped(self, x: float, y: float) -> tuple[float, float]:
        return min(max(x, self.plot.since), self.plot.until), min(max(y, self.scale.low), self.scale.high)

    def _for_a_page(self, root: Any) -> Any:
        """Prepare the SVG for inlining: remove all but the drawn elements, and give each series its class.

        pygal has no option to leave out its style and script elements, or to give a series a class.
        """
        root.attrib = {"viewBox": root.get("viewBox"), "aria-hidden": "true", "preserveAspectRatio": "none"}
        for parent in [*root.iter()]:
            for child in [*parent]:
                classes = child.get("class", "").split()
                if child.tag not in ("g", "path", "text", "circle") or "tooltip-overlay" in classes:
                    parent.remove(child)
                elif "series" in classes:
                    child.set("class", f"drawn {self._styles[int(classes[1].removeprefix('serie-'))]}")
        return root


def figure_svg(plot: Plot, width: int, height: int) -> Markup:
    axes = _axes(plot, width, plot.percent) | {"show_x_labels": not plot.traffic, "print_labels": True}
    low, high = scale = value_scale(plot)
    chart = _Chart(plot, scale, width=width, height=height, min_scale=3, max_scale=height // 36, **axes)
    chart.shade("incident", plot.incidents)
    chart.shade("proof", plot.proofs)
    _add_lines(chart)
    chart.add("version", (point for at in plot.versions.values() for point in ((at, low), (at, high), None)))
    chart.label("version-label", _version_labels(plot, width))
    return chart.svg()


def traffic_svg(plot: Plot, width: int, height: int) -> Markup:
    assert plot.traffic
    top = float(f"{plot.traffic.values.max():.1g}") or 1
    scale = AxisScale(0, 1.1 * max(top, plot.traffic.values.max()))
    chart = _Chart(plot, scale, width=width, height=height, y_labels=[top], **_axes(plot, width, False))
    chart.add("traffic", _bars(plot.traffic))
    return chart.svg()


def sparkline_svg(plot: Plot) -> Markup:
    chart = _Chart(plot, value_scale(plot), width=130, height=36, **_BARE)
    _add_lines(chart)
    return chart.svg()


def value_scale(plot: Plot) -> AxisScale:
    """A scale that shows the lines and the limits, with room for typical bounds."""
    required = [end for edit in plot.limits for end in edit.limit.sides.values()] or [0.0]
    for line in plot.lines:
        required += [np.nanmin(line.values, initial=np.inf), np.nanmax(line.values, initial=-np.inf)]
    main = plot.lines[0]
    if not main.bounds or not main.known:
        return fitted(required)
    lower, upper = main.bounds
    usual = [np.median(known) for values in main.bounds if (known := values[np.isfinite(values)]).size]
    return fitted(required, [*usual, lower[np.nanargmin(main.values)], upper[np.nanargmax(main.values)]])


def _axes(plot: Plot, width: int, percent: bool) -> dict[str, Any]:
    def y_label(value: float) -> str:
        text = show_number(value, percent)
        return (text if len(text) <= 11 else f"{value:.3g}").rjust(_LABEL, "\N{FIGURE SPACE}")

    options = {"value_formatter": y_label, "margin": 2, "margin_right": 10, "spacing": 4, "margin_top": 6}
    if plot.stepped:
        return options | {"x_value_formatter": show_number, "margin_bottom": 8}
    ticks = time_ticks(AxisScale(plot.since, plot.until), min(10, width // 75)) or {plot.since: ""}
    labels = [{"value": at, "label": text} for at, text in ticks.items()]
    return options | {"x_labels": labels, "margin_bottom": 6}


def _add_lines(chart: _Chart) -> None:
    plot, main = chart.plot, chart.plot.lines[0]
    if main.bounds:
        chart.add("band", _band(main, *main.bounds, plot))
    for line in reversed(plot.lines):  # so that the main one is on top
        runs = (_along(line, line.values, run) for run in _runs(line, plot))
        chart.add(line.style, (point for run in runs for point in (*run, None)))
    for side in (1, -1):
        chart.add("limit", _limit(plot, side))


def _runs(line: Line, plot: Plot) -> Iterator[Ints]:
    """The indices of each unbroken part of a line. Samples are thinned to what the eye can tell apart."""
    for run in line.runs():
        if line.step or plot.stepped:
            yield run
        else:
            columns = (line.at[run] - plot.since) * MAX_INTERVALS // (plot.until - plot.since)
            yield np.union1d(run[:1], run[np.diff(columns, append=np.inf) > 0])


def _along(line: Line, values: Floats, run: Ints) -> list[tuple[float, float]]:
    """The points of one unbroken part of a line, with each interval as a horizontal segment.

    A lone sample gives the same point twice, which is drawn as a dot.
    """
    offsets = (0, line.step) if line.step or len(run) == 1 else (0,)
    points = zip(line.at[run].tolist(), values[run].tolist(), strict=True)
    return [(at + offset, value) for at, value in points for offset in offsets]


def _band(line: Line, lower: Floats, upper: Floats, plot: Plot) -> Iterator[Point]:
    """The outline of the confidence band. Where a bound is missing, the band extends to the chart's edge."""
    for run in _runs(line, plot):
        yield from _along(line, np.fmin(upper, np.inf), run)
        yield from reversed(_along(line, np.fmax(lower, -np.inf), run))
        yield None


def _bars(line: Line) -> Iterator[Point]:
    for run in line.runs():
        tops = _along(line, line.values, run)
        yield from ((tops[0][0], 0), *tops, (tops[-1][0], 0), None)


def _limit(plot: Plot, side: int) -> Iterator[Point]:
    edges = [-math.inf, *(edit.at for edit in plot.limits[1:]), math.inf]
    for edit, start, end in zip(plot.limits, edges, edges[1:], strict=False):
        if side in edit.limit.sides and start < plot.until and end > plot.since:
            yield from ((start, edit.limit.sides[side]), (end, edit.limit.sides[side]), None)


def _version_labels(plot: Plot, width: int) -> dict[str, float]:
    """The names of the versions, without those that would overlap the one before."""
    per_character, free_from, names = 8 * (plot.until - plot.since) / width, -math.inf, {}
    for version, at in plot.versions.items():
        if at > free_from:
            names[name := plain(version)[:24]] = at
            free_from = at + per_character * (len(name) + 1)
    return names
