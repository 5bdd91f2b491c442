"""Where things go in the two small drawings, the bar of bounds and the sparkline, in percent."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from monitor.engine.history import Trace
from monitor.web.view_model import Figures, ViewModel
from rules.core.frame import Floats, Ints
from rules.core.quantities import show_duration
from rules.model.constraint import Constraint
from rules.model.verdicts import WORST_FIRST


class AxisScale(NamedTuple):
    low: float
    high: float

    def place(self, value: float) -> float:
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)


def fitted(core: Iterable[float | None], bounds: Iterable[float | None] = ()) -> AxisScale:
    """Room for all of `core`, and for bounds unless they are so wide that they would crush it."""
    shown, wished = _finite(core) or [0.0], _finite(bounds)
    low, high = min(shown), max(shown)
    room = max(high - low, abs(high) / 2, abs(low) / 2) or 1.0
    low, high = max(min([low, *wished]), low - 2 * room), min(max([high, *wished]), high + 2 * room)
    pad = (high - low if high - low > room * 1e-3 else room) * 0.12
    return AxisScale(max(low - pad, 0) if low >= 0 else low - pad, high + pad)


def scale_for(all: list[Figures]) -> AxisScale:
    """One scale for bars that are compared with each other."""
    core = [value for one in all for value in (one.estimate, *one.limit)]
    if any(one.limit.low is None for one in all):
        core.append(0)
    return fitted(core, (value for one in all for value in (one.lower, one.upper)))


def runs(at: Floats, drawn: Floats, broken: bool = True) -> Iterator[Ints]:
    """The stretches to draw as one line. It ends where nothing is known, and is `broken` by long gaps."""
    steps = np.diff(at)
    around = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1])) if len(steps) > 2 else steps
    known = np.isfinite(drawn)
    breaks = np.flatnonzero(broken & (steps > 8 * around) | (known[1:] != known[:-1])) + 1
    yield from (run for run in np.split(np.arange(len(at)), breaks) if len(run) and known[run[0]])


def seen(trace: Trace, name: str = "estimate") -> Floats:
    """A figure, unknown while there was no data: a flat line would look like health."""
    return np.where(trace.points["verdict"] == WORST_FIRST.index("no_data"), np.nan, trace.figure(name))


class Sparkline(NamedTuple):
    lines: list[str]
    limits: list[float]
    about: str


def sparkline(scene: ViewModel, rule: Constraint, slice: dict[str, str], since: float) -> Sparkline | None:
    if steps := scene.steps.get(rule.name):
        at, values, *_ = steps.of(slice)
    else:
        trace = scene.trace(rule, slice, since)
        at, values = trace.at, seen(trace)
    if (known := np.flatnonzero(np.isfinite(values))).size < 2:
        return None
    across, up = AxisScale(at[known[0]], at[-1]), fitted([*values, *rule.limit])
    lines = [
        " ".join(f"{across.place(at[i])},{100 - up.place(values[i]):.1f}" for i in run)
        for run in runs(at, values, broken=not steps)
    ]
    about = "The readings by step" if steps else f"The last {show_duration(across.high - across.low)}"
    return Sparkline(lines, [100 - up.place(end) for end in rule.limit.sides.values()], about)


def _finite(values: Iterable[float | None]) -> list[float]:
    array = np.array([*values], float)
    return [*array[np.isfinite(array)].tolist()]
