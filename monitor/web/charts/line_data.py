"""Builds the lines of a chart: a series' figure in each interval, or samples of its window."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from monitor.engine.history.chart_samples import Trace
from monitor.engine.history.interval_sums import Intervals
from monitor.web.time_range import ChartRange
from monitor.web.view_model import ViewModel
from rules.core.frame import Floats, Ints
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import WORST_FIRST

MAX_INTERVALS = 170
_FEW_INTERVALS = 40
_STEPS = [*(n * MINUTE for n in (1, 2, 5, 10, 30)), *(n * HOUR for n in (1, 2, 3, 6, 12)), DAY]
_GAP_FACTOR = 8  # a pause this many times longer than its neighbours means that the daemon was down


class Line(NamedTuple):
    label: str
    style: str
    at: Floats
    values: Floats
    step: float = 0.0
    """The length in seconds of each interval, whose start is in `at`. It is 0 for a line of samples."""
    bounds: tuple[Floats, Floats] | None = None
    n: Floats | None = None
    unbroken: bool = False
    """Whether samples are joined however far apart they lie."""

    @property
    def known(self) -> bool:
        return bool(np.isfinite(self.values).any())

    def runs(self) -> Iterator[Ints]:
        """The indices of each unbroken part. A part ends at a NaN, and at a gap in time."""
        pauses = neighbours = np.diff(self.at)
        if len(pauses) > 2:
            neighbours = np.maximum(np.append(pauses[1:], 0), np.append(0, pauses[:-1]))
        is_gap = (not self.unbroken) & (pauses > (1.5 * self.step or _GAP_FACTOR * neighbours))
        known = np.isfinite(self.values)
        breaks = np.flatnonzero(is_gap | (known[1:] != known[:-1])) + 1
        parts = np.split(np.arange(len(self.at)), breaks)
        yield from (part for part in parts if len(part) and known[part[0]])


def sampled(label: str, style: str, trace: Trace, figure: str = "estimate") -> Line:
    """A line of one figure of a series' window, from the samples in its history.

    The value is NaN wherever the verdict was `no_data`, since a flat line there would look healthy.
    """
    values = np.where(trace.points["verdict"] == WORST_FIRST.index("no_data"), np.nan, trace.figure(figure))
    bounds = _any_bounds(trace.figure("lower"), trace.figure("upper")) if figure == "estimate" else None
    return Line(label, style, trace.at, values, bounds=bounds)


def by_interval(label: str, style: str, found: Intervals, id: int, step: float) -> Line:
    at, n, estimate, lower, upper = (column[found.id == id] for column in found[1:])
    return Line(label, style, at, estimate, step, _any_bounds(lower, upper), n)


def fitting_intervals(
    view: ViewModel, rule: Constraint, ids: Sequence[int], stretch: ChartRange, most: int = MAX_INTERVALS
) -> tuple[Intervals, float]:
    """The figures of these series by interval, and the length of the intervals.

    The length is chosen to suit the traffic of the first series.
    """
    enough = view.interval_figure(rule).enough_events
    since, time_for_enough, step = stretch.since, 0.0, 0.0
    # Each query shows more exactly when the events begin, and so may allow shorter intervals in the next.
    for _ in range(3):
        length = stretch.until - since
        shortest = max(length / most, min(time_for_enough, length / _FEW_INTERVALS))
        better = _step(shortest, view.intervals.finest(rule.name, since))
        if better == step:
            break
        step = better
        found = view.by_interval(rule, ids, step, since, stretch.until)
        if not len(found.at):
            break
        own = found.n[found.id == ids[0]]
        if len(own) and not rule.sparse:
            time_for_enough = step * enough / own.mean()
        since = since if stretch.exact else max(since, found.at.min())
    return found, step


def _step(shortest: float, width: float) -> float:
    """A round length that is a multiple of `width`."""
    fitting = (step for step in _STEPS if step >= shortest and step % width == 0)
    unit = DAY if DAY % width == 0 else width
    return next(fitting, max(1, math.ceil(shortest / unit)) * unit)


def _any_bounds(lower: Floats, upper: Floats) -> tuple[Floats, Floats] | None:
    return (lower, upper) if np.isfinite(lower).any() or np.isfinite(upper).any() else None
