"""Which series each slice is, and when it was last heard from."""

import heapq
from functools import cache

import numpy as np

from rules.frame import Floats, Frame, Ints, combinations
from rules.saving import Columns, Parts, Records, dump_all, load_all
from rules.schema import Field
from rules.spelling import MAX_VALUE, OVERFLOW, slice_value

_SPELLINGS = {"bool": {"1": "true", "0": "false", "nan": ""}, "number": {"nan": "", "-0": "0"}, "text": {}}


def slice_keys(frame: Frame, fields: dict[str, Field]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Like `combinations`, with values as users see them. An unknown one is empty. A key may repeat."""
    codes, keys = combinations(frame, tuple(fields))
    spellings = [_SPELLINGS[field.type] for field in fields.values()]
    return codes, [
        tuple(spelling.get(value, _cut(value)) for value, spelling in zip(key, spellings, strict=True))
        for key in keys
    ]


def _cut(value: str) -> str:
    return value if len(value) <= MAX_VALUE else slice_value(value, "version")


def seat_cost(series: Ints, most: int) -> Floats:
    """Seat i gets a part of the budget in proportion to 1/i. With the overflow's, the parts sum to 1."""
    cost: Floats = (series + 1).astype(float) * _harmonic(most + 1)
    return cost


@cache
def _harmonic(count: int) -> float:
    return float(np.sum(1 / np.arange(1, count + 1)))


class Slices:
    """A slice takes the lowest free seat, whose number is its series. Early seats get more of the budget."""

    def __init__(self, fields: dict[str, Field], most: int, timed: bool) -> None:
        self._fields, self._most, self._timed = fields, most, timed
        self._keys = Records()
        self._series: dict[tuple[str, ...], int] = {}
        self._free: list[int] = []
        self._overflow = (OVERFLOW,) * len(fields)
        # When a row last arrived, when a usable one did, and when a person last resolved its incident.
        self.times = Columns(seen=np.nan, heard=-np.inf, resolved=-np.inf)

    def assign(self, frame: Frame) -> Ints:
        codes, keys = slice_keys(frame, self._fields)
        series = np.array([self._seat(key) for key in keys], np.int64)
        self.times.reserve(series)
        return series[codes]

    def cost(self, series: Ints) -> Floats:
        """What a series' share is divided by. A sample is judged once, so all of its slices are known."""
        if not self._timed:
            return np.full(len(series), float(len(self._series)))
        return seat_cost(series, self._most if self._fields else 0)

    def values(self, series: int) -> dict[str, str]:
        return dict(zip(self._fields, self._keys[series], strict=True))

    def all(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.times["seen"]))

    @property
    def overflow(self) -> int | None:
        return self._series.get(self._overflow) if self._fields else None

    def release(self, series: Ints) -> None:
        for one in series.tolist():
            del self._series[tuple(self._keys[one])]
            heapq.heappush(self._free, one)
        self._keys.remove(series.tolist())
        self.times.clear(series)

    def dump(self) -> Parts:
        return dump_all(keys=self._keys, times=self.times)

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, keys=self._keys, times=self.times)
        self._series = {tuple(key): series for series, key in self._keys.items()}
        self._free = [seat for seat in range(max(self._keys, default=0)) if seat not in self._keys]

    def _seat(self, key: tuple[str, ...]) -> int:
        if key not in self._series and len(self._series) - (self._overflow in self._series) >= self._most:
            key = self._overflow
        if key not in self._series:
            self._series[key] = heapq.heappop(self._free) if self._free else len(self._series)
            self._keys[self._series[key]] = key
        return self._series[key]
