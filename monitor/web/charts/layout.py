"""Where each mark of a plot goes, in pixels. The template `chart.svg` draws the marks.

No charting library fits here. The content security policy forbids the inline styles and scripts that pygal
and matplotlib write, and the report runs no script at all. The light and dark themes need every colour to
come from the style sheet, which rules out a rendered image.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.presentation.phrases import show_bounds
from monitor.web.charts.axes import AxisScale, fitted, number_ticks, time_ticks
from monitor.web.charts.lines import segments, with_gaps
from monitor.web.charts.plots import Plot
from rules.core.frame import Floats, Ints
from rules.core.quantities import show_number, show_time
from rules.core.text import plain
from rules.model.verdicts import WORST_FIRST

_CHARACTER = 7  # the width of one, in pixels
_TOOLTIP_WIDTH = 18


class Label(NamedTuple):
    style: str
    x: float
    y: float
    text: str


class ChartLayout:
    def __init__(self, plot: Plot, width: int, height: int) -> None:
        self.plot, self.width, self.height = plot, width, height
        self._x_scale, self._y_scale = AxisScale(plot.since, plot.until), _value_scale(plot)
        self.x_ticks = (number_ticks if plot.stepped else time_ticks)(self._x_scale, min(10, width // 80))
        self.y_ticks = number_ticks(self._y_scale, height // 32, plot.percent)
        # A minimum width for the labels keeps the time axes of stacked charts aligned.
        self.left = _CHARACTER * max([5, *map(len, self.y_ticks.values())]) + 8
        self.right, self.top, self.bottom = width - 14, 24, height - 22

    def x(self, at: float) -> float:
        return round(self.left + (self.right - self.left) * self._x_scale.fraction(at), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * self._y_scale.fraction(value), 1)

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each line's style and points. The series' own line comes last, so that it is on top."""
        for line in reversed(self.plot.lines):
            visible = np.where(line.at >= self.plot.since, line.values, np.nan)
            for segment in segments(line.at, visible, break_at_gaps=not self.plot.stepped):
                indices = segment.repeat(2) if len(segment) == 1 else segment  # a lone point shows as a dot
                yield line.style, self._points(line.at, line.values, indices)

    def bands(self) -> Iterator[str]:
        """The outlines of the areas between the bounds. A missing bound reaches the edge of the chart."""
        if trace := self.plot.band:
            lower, upper = np.fmax(trace.figure("lower"), -np.inf), np.fmin(trace.figure("upper"), np.inf)
            for segment in segments(trace.at, with_gaps(trace)):
                along_the_top = self._points(trace.at, upper, segment)
                yield f"{along_the_top} {self._points(trace.at, lower, segment[::-1])}"

    def incidents(self) -> list[tuple[float, float]]:
        """The left and right edge of each incident, from left to right."""
        return sorted(
            (
                self.x(incident.opened_at or 0),
                self.x(math.inf if incident.closed_at is None else incident.closed_at),
            )
            for incident in self.plot.incidents
        )

    def proofs(self) -> Iterator[tuple[float, float, float, float]]:
        """For each proof's error bar: x, and the y of its lower bound, estimate and upper bound."""
        for incident in self.plot.incidents:
            opened, proof = incident.opened_at or 0, incident.proof
            if proof and opened >= self.plot.since:
                lower = self.bottom if proof.lower is None else self.y(proof.lower)
                upper = self.top if proof.upper is None else self.y(proof.upper)
                yield self.x(opened), lower, self.y(proof.estimate), upper

    def labels(self) -> Iterator[Label]:
        """The text inside the chart, moved left where it would run over the right edge."""
        for label in (*self._incident_labels(), *self._version_labels(), *self._limit_labels()):
            yield label._replace(x=min(label.x, self.right - _CHARACTER * len(label.text)))

    def tooltips(self) -> Iterator[tuple[float, float, str, str]]:
        """Columns that show their figures under the pointer: both edges, and two lines of text."""
        plot, line = self.plot, self.plot.lines[0]
        edges = np.linspace(plot.since, plot.until, (self.right - self.left) // _TOOLTIP_WIDTH + 1)
        last_points = np.searchsorted(line.at, edges[1:], "right") - 1
        for start, end, index in zip(edges[:-1], edges[1:], last_points, strict=True):
            if index < 0 or not np.isfinite(line.values[index]):
                continue
            when = f"Step {line.at[index]:,.0f}" if plot.stepped else show_time(line.at[index])
            figures = f"{line.label}: {show_number(line.values[index], plot.percent)}"
            if plot.band:
                point = plot.band.points[index]
                low, high = (point[name] if np.isfinite(point[name]) else None for name in ("lower", "upper"))
                bounds = show_bounds(low, high, plot.percent) or "no bounds"
                figures += f" ({bounds}), {WORST_FIRST[point['verdict']]}"
            yield self.x(start), self.x(end), when, figures

    def _points(self, at: Floats, values: Floats, indices: Ints) -> str:
        pairs = zip(at[indices].tolist(), values[indices].tolist(), strict=True)
        return " ".join(f"{self.x(time)},{self.y(value)}" for time, value in pairs)

    def _limit_labels(self) -> Iterator[Label]:
        """They go on the left, unless an incident's marks are there."""
        crowded = any(left < self.left + 16 * _CHARACTER for left, _ in self.incidents())
        for side, end in self.plot.limit.sides.items():
            text = f"at {'most' if side > 0 else 'least'} {show_number(end, self.plot.percent)}"
            y = self.y(end) + (-6 if side > 0 else 15)
            yield Label("limit-label", self.right if crowded else self.left + 4, y, text)

    def _incident_labels(self) -> Iterator[Label]:
        """They go at the top, unless a limit is there. One that would overlap the last is left out."""
        crowded = any(self.y(end) < self.top + 36 for end in self.plot.limit.sides.values())
        free_from = -math.inf
        for left, _ in self.incidents():
            if left > free_from:
                yield Label(
                    "incident-label", left + 9, self.bottom - 6 if crowded else self.top + 14, "violated"
                )
                free_from = left + 10 * _CHARACTER

    def _version_labels(self) -> Iterator[Label]:
        free_from = -math.inf
        for version, at in self.plot.versions.items():
            if self.x(at) > free_from:
                name = plain(version)[:24]
                yield Label("version-label", self.x(at) + 5, self.top - 7, name)
                free_from = self.x(at) + _CHARACTER * (len(name) + 1)


def _value_scale(plot: Plot) -> AxisScale:
    proofs = [incident.proof for incident in plot.incidents if incident.proof]
    required = [*(plot.limit.sides.values() or [0.0]), *(proof.estimate for proof in proofs)]
    for line in plot.lines:
        required += [np.nanmin(line.values, initial=np.inf), np.nanmax(line.values, initial=-np.inf)]
    bounds = [end for proof in proofs for end in (proof.lower, proof.upper)]
    if plot.band:
        for values in (plot.band.figure("lower"), plot.band.figure("upper")):
            if (finite := values[np.isfinite(values)]).size:
                bounds.append(np.median(finite))
    return fitted(required, bounds)
