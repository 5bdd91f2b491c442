"""Which points of a series' history are joined into lines, and the sparkline that shows only those."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.engine.history import Trace
from monitor.web.charts.axes import AxisScale, fitted
from monitor.web.view_model import ViewModel
from rules.core.frame import Floats, Ints
from rules.core.quantities import show_duration
from rules.model.constraint import Constraint
from rules.model.verdicts import WORST_FIRST

_GAP_FACTOR = 8  # an interval this many times longer than its neighbours means that the daemon was down


def with_gaps(trace: Trace, name: str = "estimate") -> Floats:
    """One figure over time, NaN while there was no data: a flat line there would look healthy."""
    return np.where(trace.points["verdict"] == WORST_FIRST.index("no_data"), np.nan, trace.figure(name))


def segments(at: Floats, values: Floats, break_at_gaps: bool = True) -> Iterator[Ints]:
    """The indices of each unbroken line. A line ends at a NaN, and optionally at a long gap in time."""
    intervals = neighbours = np.diff(at)
    if len(intervals) > 2:
        neighbours = np.maximum(np.append(intervals[1:], 0), np.append(0, intervals[:-1]))
    known = np.isfinite(values)
    is_gap = break_at_gaps & (intervals > _GAP_FACTOR * neighbours)
    breaks = np.flatnonzero(is_gap | (known[1:] != known[:-1])) + 1
    yield from (part for part in np.split(np.arange(len(at)), breaks) if len(part) and known[part[0]])


class Sparkline(NamedTuple):
    """Coordinates are in percent of the drawing, from its top left."""

    lines: list[str]
    limits: list[float]
    about: str


def sparkline(view: ViewModel, rule: Constraint, slice: dict[str, str], since: float) -> Sparkline | None:
    if steps := view.steps.get(rule.name):
        at, values, *_ = steps.of(slice)
    else:
        trace = view.trace(rule, slice, since)
        at, values = trace.at, with_gaps(trace)
    if (known := np.flatnonzero(np.isfinite(values))).size < 2:
        return None
    x, y = AxisScale(at[known[0]], at[-1]), fitted([*values, *rule.limit])
    lines = [
        " ".join(f"{x.place(at[i])},{100 - y.place(values[i]):.1f}" for i in segment)
        for segment in segments(at, values, break_at_gaps=not steps)
    ]
    about = "The readings by step" if steps else f"The last {show_duration(x.high - x.low)}"
    return Sparkline(lines, [100 - y.place(end) for end in rule.limit.sides.values()], about)
