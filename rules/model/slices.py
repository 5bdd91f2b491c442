"""Gives each slice a series number and a share of the alpha, and records when it last had rows."""

import heapq
from functools import cache

import numpy as np

from rules.core.frame import Floats, Frame, Ints, Mask, combinations, with_columns
from rules.spec.expressions import Expression
from rules.spec.schema import Field
from rules.spec.spelling import MAX_VALUE, OVERFLOW, slice_value
from rules.state import Columns, Parts, Records, dump_all, load_all

MOST_OVERFLOWS = 100
"""Versions that have an overflow series of their own. The overflows of any more share one."""

_SPELLINGS = {"bool": {"1": "true", "0": "false", "nan": ""}, "number": {"nan": "", "-0": "0"}, "text": {}}


class Computed(Field):
    """An expression in `by`. It is used like a field, whose name is the expression's text."""

    expression: Expression
    version: str | None


def with_computed(frame: Frame, fields: dict[str, Field]) -> Frame:
    """The frame with a column for each of these fields that is computed."""
    missing = {
        name: field.expression.column(frame, field.version)
        for name, field in fields.items()
        if isinstance(field, Computed) and name not in frame.column_names
    }
    return with_columns(frame, missing) if missing else frame


def slice_rows(frame: Frame, fields: dict[str, Field], values: dict[str, str]) -> Mask:
    """The rows that have these values, which may be those of only some of the fields."""
    codes, keys = slice_keys(frame, {name: fields[name] for name in values})
    return np.array([key == tuple(values.values()) for key in keys], bool)[codes]


def slice_keys(frame: Frame, fields: dict[str, Field]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Like `combinations`, with values as users see them. An unknown one is empty. A key may repeat."""
    codes, keys = combinations(with_computed(frame, fields), tuple(fields))
    spellings = [_SPELLINGS[field.type] for field in fields.values()]
    return codes, [
        tuple(spelling.get(value, _cut(value)) for value, spelling in zip(key, spellings, strict=True))
        for key in keys
    ]


def _cut(value: str) -> str:
    return value if len(value) <= MAX_VALUE else slice_value(value, "version")


def slot_cost(series: Ints, most: int) -> Floats:
    """What each series' alpha is divided by. Slot i gets a share in proportion to 1/i.

    The slots past the first `most`, which overflow series need, split one such share: a half, a sixth, a
    twelfth, and so on. All shares together sum to 1.
    """
    extra = series - most + 1.0
    divisor = np.where((extra > 0) & (most > 0), (most + 1) * extra * (extra + 1), series + 1.0)
    return divisor * _harmonic(most + 1)


@cache
def _harmonic(count: int) -> float:
    return float(np.sum(1 / np.arange(1, count + 1)))


class Slices:
    """A slice takes the lowest free slot, whose number is its series. Earlier slots get more alpha.

    Slices past the first `most` are pooled in the overflow. If `versioned`, the first field is the version,
    and each version has an overflow series of its own.
    """

    def __init__(self, fields: dict[str, Field], most: int, timed: bool, versioned: bool = False) -> None:
        self._fields, self._most, self._timed = fields, most, timed
        self._by_version = versioned and len(fields) > 1
        self._keys = Records()
        self._series: dict[tuple[str, ...], int] = {}
        self._free: list[int] = []
        self.overflows: set[int] = set()
        """The series that pool slices."""
        # When a row last arrived, when a usable one did, and when a person last resolved its incident.
        self.times = Columns(seen=np.nan, heard=-np.inf, resolved=-np.inf)

    def assign(self, frame: Frame) -> Ints:
        codes, keys = slice_keys(frame, self._fields)
        series = np.array([self._series_of(key) for key in keys], np.int64)
        self.times.reserve(series)
        return series[codes]

    def cost(self, series: Ints) -> Floats:
        """What each series' alpha is divided by. Without times all slices are known, and share equally."""
        if not self._timed:
            return np.full(len(series), float(len(self._series)))
        return slot_cost(series, self._most if self._fields else 0)

    def values(self, series: int) -> dict[str, str]:
        return dict(zip(self._fields, self._keys[series], strict=True))

    def all(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.times["seen"]))

    def crowded(self, more: int = 0) -> bool:
        """Whether over half of the slots are taken, or would be with `more` slices."""
        return bool(self._fields) and 2 * (len(self._series) + more) > self._most

    def release(self, series: Ints) -> None:
        for one in series.tolist():
            del self._series[tuple(self._keys[one])]
            heapq.heappush(self._free, one)
        self._keys.remove(series.tolist())
        self.overflows.difference_update(series.tolist())
        self.times.clear(series)

    def dump(self) -> Parts:
        return dump_all(keys=self._keys, times=self.times)

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, keys=self._keys, times=self.times)
        self._series = {tuple(key): series for series, key in self._keys.items()}
        self.overflows = {series for key, series in self._series.items() if self._is_overflow(key)}
        self._free = [slot for slot in range(max(self._keys, default=0)) if slot not in self._keys]

    def _series_of(self, key: tuple[str, ...]) -> int:
        if key not in self._series and len(self._series) - len(self.overflows) >= self._most:
            key = self._overflow_of(key)
        if key not in self._series:
            self._series[key] = heapq.heappop(self._free) if self._free else len(self._series)
            self._keys[self._series[key]] = key
            if self._is_overflow(key):
                self.overflows.add(self._series[key])
        return self._series[key]

    def _is_overflow(self, key: tuple[str, ...]) -> bool:
        return set(key[self._by_version :]) == {OVERFLOW}

    def _overflow_of(self, key: tuple[str, ...]) -> tuple[str, ...]:
        own = (key[0], *(OVERFLOW,) * (len(key) - 1))
        if self._by_version and (own in self._series or len(self.overflows) < MOST_OVERFLOWS):
            return own
        return (OVERFLOW,) * len(key)
