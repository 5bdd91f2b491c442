"""A plot as SVG. pygal draws the axes and lines; colours come from the style sheet, as the policy demands."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np
from markupsafe import Markup

from monitor.presentation.phrases import show_bounds
from monitor.web.plots import Plot
from monitor.web.small_charts import AxisScale, fitted, runs, seen
from rules.core.quantities import DAY, HOUR, MINUTE, show_number, show_time
from rules.core.text import plain
from rules.model.verdicts import WORST_FIRST

_STEPS = [
    *(count * unit for unit in (1, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 4, 7, 14, 30, 61, 122, 365)),
]
_LETTER = 7  # the width of one, in pixels


def draw(plot: Plot, width: int, height: int) -> Markup:
    import pygal
    from pygal.style import Style

    up = _scale(plot)
    chart = pygal.XY(
        width=width,
        height=height,
        margin=4,
        margin_top=22,
        margin_right=10,
        range=up,
        xrange=(plot.since, plot.until),
        x_labels=(_step_labels if plot.stepped else _time_labels)(plot, min(10, width // 80)),
        y_labels=[
            {"value": value, "label": _label(value, plot.percent)}
            for value in _round_values(up, height // 32)
        ],
        style=Style(label_font_size=12, major_label_font_size=12),
        css=[],
        js=[],
        no_prefix=True,
        show_legend=False,
        show_dots=False,
        truncate_label=-1,
        disable_xml_declaration=True,
    )
    styles = []
    for line in reversed(plot.lines):
        for run in runs(line.at, np.where(line.at >= plot.since, line.values, np.nan), not plot.stepped):
            twice = run.repeat(2) if len(run) == 1 else run  # a lone point shows as a dot
            chart.add("", list(zip(line.at[twice].tolist(), line.values[twice].tolist(), strict=True)))
            styles.append(line.style)
    chart.add_xml_filter(lambda root: _Finish(chart, plot, up).of(root, styles))
    return Markup(chart.render())


def _scale(plot: Plot) -> AxisScale:
    proofs = [one.proof for one in plot.incidents if one.proof]
    core = [*(plot.limit.sides.values() or [0.0]), *(proof.estimate for proof in proofs)]
    for line in plot.lines:
        core += [np.nanmin(line.values, initial=np.inf), np.nanmax(line.values, initial=-np.inf)]
    bounds = [end for proof in proofs for end in (proof.lower, proof.upper)]
    for values in (plot.band.figure(name) for name in ("lower", "upper")) if plot.band else ():
        bounds += [np.median(known)] if len(known := values[np.isfinite(values)]) else []
    return fitted(core, bounds)


def _round_values(scale: AxisScale, most: int) -> list[float]:
    least = (scale.high - scale.low) / most
    step = next(
        s for factor in (1, 2, 5, 10) if (s := factor * 10.0 ** math.floor(math.log10(least))) >= least
    )
    return [index * step for index in range(math.ceil(scale.low / step), math.floor(scale.high / step) + 1)]


def _label(value: float, percent: bool) -> str:
    """One width keeps the time axes of stacked charts in line, and a long label would leave no room."""
    text = show_number(value, percent)
    return text.rjust(5) if len(text) <= 11 else f"{value:.3g}"


def _step_labels(plot: Plot, most: int) -> list[dict[str, Any]]:
    steps = _round_values(AxisScale(plot.since, plot.until), most) or [plot.since]
    return [{"value": step, "label": _label(step, False).strip()} for step in steps]


def _time_labels(plot: Plot, most: int) -> list[dict[str, Any]]:
    least = (plot.until - plot.since) / most
    step = next((step for step in _STEPS if step >= least), least)
    labels = []
    for index in range(math.ceil(plot.since / step), math.floor(plot.until / step) + 1):
        at = index * step
        form = "%b %Y" if step > 90 * DAY else "%d %b" if at % DAY == 0 else "%H:%M" + ":%S" * (step < MINUTE)
        labels.append({"value": at, "label": datetime.fromtimestamp(at, UTC).strftime(form)})
    return labels or [{"value": plot.since, "label": ""}]


class _Finish:
    """Takes out pygal's inline style and script, and adds what it has no chart for."""

    def __init__(self, chart: Any, plot: Plot, up: AxisScale) -> None:
        self._node, self._view, self._plot, self._up = chart.svg.node, chart.view, plot, up
        self._area = chart.nodes["plot"]
        self._left, self._right = self._x(plot.since), self._x(plot.until)
        self._top, self._bottom = self._y(up.high), self._y(up.low)

    def of(self, root: Any, styles: list[str]) -> Any:
        graph = root.find("g")
        root[:], graph[:] = [graph], [self._area]
        del root.attrib["id"]
        root.attrib.update({"role": "img", "aria-label": self._plot.title})
        for guide in self._area.iterfind("g/g"):
            guide[:] = [part for part in guide if part.tag != "title"]
        lines = [part for part in self._area if part.get("class").startswith("series")]
        self._area[:] = [part for part in self._area if part.get("class").startswith("axis")]
        self._incidents()
        self._band()
        self._versions()
        for line, style in zip(lines, styles, strict=True):
            line.set("class", f"drawn {style}")
            self._area.append(line)
        self._limits()
        self._proofs()
        self._readouts()
        return root

    def _x(self, at: float) -> float:
        return round(float(self._view.x(min(max(at, self._plot.since), self._plot.until))), 1)

    def _y(self, value: float) -> float:
        return round(float(self._view.y(min(max(value, self._up.low), self._up.high))), 1)

    def _path(self, style: str, steps: str) -> Any:
        return self._node(self._area, "path", class_=style, d=steps)

    def _text(self, style: str, x: float, y: float, text: str) -> None:
        x = min(x, self._right - _LETTER * len(text))
        self._node(self._area, "text", class_=style, x=x, y=y).text = text

    def _band(self) -> None:
        if not (band := self._plot.band):
            return
        lower, upper = np.fmax(band.figure("lower"), -np.inf), np.fmin(band.figure("upper"), np.inf)
        for run in runs(band.at, seen(band)):
            around = [(i, upper) for i in run] + [(i, lower) for i in run[::-1]]
            self._path(
                "band", "M" + " ".join(f"{self._x(band.at[i])},{self._y(end[i])}" for i, end in around)
            )

    def _limits(self) -> None:
        """Their words go to the left, unless an incident's marks are there."""
        taken = any(self._x(one.opened_at or 0) < self._left + 16 * _LETTER for one in self._plot.incidents)
        x = self._right if taken else self._left + 4
        for side, end in self._plot.limit.sides.items():
            self._path("limit", f"M{self._left},{self._y(end)}H{self._right}")
            words = f"at {'most' if side > 0 else 'least'} {show_number(end, self._plot.percent)}"
            self._text("limit-label", x, self._y(end) + (-6 if side > 0 else 15), words)

    def _incidents(self) -> None:
        taken = any(self._y(end) < self._top + 36 for end in self._plot.limit.sides.values())
        free, y = -math.inf, self._bottom - 6 if taken else self._top + 14
        for one in sorted(self._plot.incidents, key=lambda one: one.opened_at or 0):
            left, right = (
                self._x(one.opened_at or 0),
                self._x(math.inf if one.closed_at is None else one.closed_at),
            )
            self._path("incident", f"M{left},{self._top}H{right}V{self._bottom}H{left}")
            self._path("opened", f"M{left},{self._top}V{self._bottom}")
            if left > free:
                self._text("incident-label", left + 9, y, "violated")
                free = left + 10 * _LETTER

    def _proofs(self) -> None:
        for one in self._plot.incidents:
            if one.proof and (one.opened_at or 0) >= self._plot.since:
                x = self._x(one.opened_at or 0)
                low = self._bottom if one.proof.lower is None else self._y(one.proof.lower)
                high = self._top if one.proof.upper is None else self._y(one.proof.upper)
                self._path("proof", f"M{x - 5},{low}h10m-5,0V{high}m-5,0h10")
                self._node(self._area, "circle", class_="proof", cx=x, cy=self._y(one.proof.estimate), r=4)

    def _versions(self) -> None:
        free = -math.inf
        for version, at in self._plot.versions.items():
            self._path("version", f"M{self._x(at)},{self._top - 18}V{self._bottom}")
            if self._x(at) > free:
                self._text("version-label", self._x(at) + 5, self._top - 7, name := plain(version)[:24])
                free = self._x(at) + _LETTER * (len(name) + 1)

    def _readouts(self) -> None:
        """Columns that show their figures under the pointer."""
        plot, line = self._plot, self._plot.lines[0]
        edges = np.linspace(plot.since, plot.until, int(self._right // 18) + 1)
        for start, end, i in zip(
            edges, edges[1:], np.searchsorted(line.at, edges[1:], "right") - 1, strict=False
        ):
            if i < 0 or not np.isfinite(line.values[i]):
                continue
            when = f"Step {line.at[i]:,.0f}" if plot.stepped else show_time(line.at[i])
            words = f"{when}\n{plain(line.label)}: {show_number(line.values[i], plot.percent)}"
            if plot.band:
                point = plot.band.points[i]
                low, high = (point[name] if np.isfinite(point[name]) else None for name in ("lower", "upper"))
                bounds = show_bounds(low, high, plot.percent) or "no bounds"
                words += f" ({bounds}), {WORST_FIRST[point['verdict']]}"
            left, right = self._x(start), self._x(end)
            column = self._path("readout", f"M{left},{self._top}H{right}V{self._bottom}H{left}")
            self._node(column, "title").text = words
