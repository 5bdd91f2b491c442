"""Chooses the range of an axis, and the times that are labelled on it."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from monitor.presentation.phrases import show_moment
from monitor.web.view_model import Figures
from rules.core.quantities import DAY, HOUR, MINUTE

_PADDING = 0.12  # of the range, at each end
_TIME_INTERVALS = [
    *(count * unit for unit in (1, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 4, 7, 14, 30, 61, 122, 365)),
]


class AxisScale(NamedTuple):
    low: float
    high: float

    def place(self, value: float) -> float:
        """How far along the axis a value lies, in percent from 0 to 100."""
        fraction = (value - self.low) / (self.high - self.low or 1)
        return round(100 * min(max(fraction, 0), 1), 2)


def fitted(required: Iterable[float | None], bounds: Iterable[float | None] = ()) -> AxisScale:
    """A scale that shows every `required` value, and as much of the `bounds` as is reasonable.

    Very wide bounds are cut off, since they would squeeze the required values into a flat line.
    """
    values, wanted = _finite(required) or [0.0], _finite(bounds)
    low, high = min(values), max(values)
    size = max(high - low, abs(high) / 2, abs(low) / 2) or 1.0
    low = max(min([low, *wanted]), low - 2 * size)
    high = min(max([high, *wanted]), high + 2 * size)
    padding = (high - low if high - low > size * 1e-3 else size) * _PADDING
    return AxisScale(max(low - padding, 0) if low >= 0 else low - padding, high + padding)


def scale_for(bars: list[Figures]) -> AxisScale:
    """One scale for bars that are compared with each other."""
    required = [value for bar in bars for value in (bar.estimate, *bar.limit)]
    if any(bar.limit.low is None for bar in bars):
        required.append(0)
    return fitted(required, (value for bar in bars for value in (bar.lower, bar.upper)))


def time_ticks(scale: AxisScale, most: int) -> dict[float, str]:
    """Labels by time, at round times in UTC. pygal's own would lie at round numbers of seconds."""
    shortest = (scale.high - scale.low) / most
    interval = next((interval for interval in _TIME_INTERVALS if interval >= shortest), shortest)
    first, last = math.ceil(scale.low / interval), math.floor(scale.high / interval)
    times = (index * interval for index in range(first, last + 1))
    return {at: show_moment(at, _time_format(at, interval)) for at in times}


def _time_format(at: float, interval: float) -> str:
    if interval > 90 * DAY:
        return "%b %Y"
    if at % DAY == 0:
        return "%d %b"
    return "%H:%M:%S" if interval < MINUTE else "%H:%M"


def _finite(values: Iterable[float | None]) -> list[float]:
    return [float(value) for value in values if value is not None and math.isfinite(value)]
