"""Gives each slice a series number and a share of the alpha, and records when it last had rows."""

import heapq
from functools import cache
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Frame, Ints, Mask, combinations, marked, with_columns
from rules.spec.canonical_values import MAX_VALUE, OVERFLOW, same_value, slice_value, without_hash
from rules.spec.expressions import Expression
from rules.spec.source_schema import Field
from rules.state import Columns, Composite, Records

MOST_OVERFLOWS = 100
"""The most versions that get their own overflow series. Any further versions share one."""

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
    return np.array([all(map(same_value, key, values.values())) for key in keys], bool)[codes]


def slice_keys(frame: Frame, fields: dict[str, Field]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Like `combinations`, with values as users see them. An unknown one is empty. A key may repeat."""
    codes, keys = combinations(with_computed(frame, fields), tuple(fields))
    spellings = [_SPELLINGS[field.type] for field in fields.values()]
    columns = [
        [spelling.get(value, _cut(value)) for value in values]
        for spelling, values in zip(spellings, zip(*keys, strict=True), strict=False)  # there may be no keys
    ]
    return codes, list(zip(*columns, strict=True)) if columns else keys


def distinct_slice_keys(frame: Frame, fields: dict[str, Field]) -> tuple[Ints, list[tuple[str, ...]]]:
    """As `slice_keys`, with each key listed once."""
    codes, keys = slice_keys(frame, fields)
    number_of = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    return np.array([number_of[key] for key in keys], np.int64)[codes], list(number_of)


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


class Facets(NamedTuple):
    """Describes a kind that measures several figures on every row, such as one for each field.

    Each figure (facet) is a separate series, whose slice has the extra entry `key` with one of `values`. A
    slot's series are numbered consecutively. Rows carry the number of the first, so they need not be copied
    for each facet.
    """

    key: str = ""
    values: tuple[str, ...] = ("",)

    @property
    def size(self) -> int:
        return len(self.values)

    def of_slots(self, slots: Ints) -> Ints:
        """All the series of these slots, by slot and facet."""
        series: Ints = slots[:, None] * self.size + np.arange(self.size)
        return series


class Slices(Composite):
    """A slice takes the lowest free slot, whose number is its series. Earlier slots get more alpha.

    Slices past the first `most` are pooled in the overflow. If `versioned`, the first field is the version,
    and each version has an overflow series of its own. With `facets`, a slot has a series for each.
    """

    def __init__(
        self,
        fields: dict[str, Field],
        most: int,
        timed: bool,
        versioned: bool = False,
        facets: Facets | None = None,
    ) -> None:
        self._fields, self._most, self._timed = fields, most, timed
        self.facets = facets or Facets()
        self._by_version = versioned and len(fields) > 1
        self._keys = Records()
        self._slots: dict[tuple[str, ...], int] = {}
        self._free: list[int] = []
        self.overflows: set[int] = set()
        """The series that pool slices."""
        # When a row last arrived, when a usable one did, and when a person last resolved its incident.
        self.times = Columns(seen=np.nan, heard=-np.inf, resolved=-np.inf)

    def assign(self, frame: Frame) -> Ints:
        """Each row's series, or with facets the first of them. A new slice is given a slot."""
        codes, keys = slice_keys(frame, self._fields)
        series = self.facets.of_slots(np.array([self._slot_of(key) for key in keys], np.int64))
        self.times.reserve(series)
        first: Ints = series[:, 0][codes]
        return first

    def note_arrivals(self, series: Ints, arrival: Floats, usable: Mask) -> None:
        """Update `seen` and `heard` for all series in the rows' slots. `arrival` must be sorted."""
        latest, some = np.full(len(self.times), np.nan), marked(usable)
        latest[series[some]] = arrival[some]  # where an index repeats, the last value stays
        np.fmax(self.times["heard"], latest, out=self.times["heard"])
        if not usable.all():
            latest[series] = arrival
        np.fmax(self.times["seen"], latest, out=self.times["seen"])
        if self.facets.size > 1:
            together = self.facets.of_slots(np.flatnonzero(np.bincount(series // self.facets.size)))
            for times in (self.times["seen"], self.times["heard"]):
                times[together] = np.fmax.reduce(times[together], axis=1, keepdims=True)

    def cost(self, series: Ints) -> Floats:
        """The divisor of each series' alpha. In untimed input all slices are known, so they share equally."""
        if not self._timed:
            return np.full(len(series), float(len(self._slots) * self.facets.size))
        return slot_cost(series // self.facets.size, self._most if self._fields else 0) * self.facets.size

    def values(self, series: int) -> dict[str, str]:
        key, values = self.facets
        return self.values_of_rows(series) | ({key: values[series % len(values)]} if key else {})

    def values_of_rows(self, series: int) -> dict[str, str]:
        """A series' slice without its facet."""
        return dict(zip(self._fields, self._keys[series // self.facets.size], strict=True))

    def all(self) -> Ints:
        return np.flatnonzero(~np.isnan(self.times["seen"]))

    def crowded(self, more: int = 0) -> bool:
        """Whether over half of the slots are taken, or would be with `more` slices."""
        return bool(self._fields) and 2 * (len(self._slots) + more) > self._most

    def release(self, series: Ints) -> None:
        """Forget these series, and free each slot that has no other."""
        self.times.clear(series)
        slots = np.unique(series // self.facets.size)
        empty = slots[np.isnan(self.times["seen"][self.facets.of_slots(slots)]).all(axis=1)]
        for slot in empty.tolist():
            del self._slots[tuple(self._keys[slot])]
            heapq.heappush(self._free, slot)
        self._keys.remove(empty.tolist())
        self.overflows.difference_update(self.facets.of_slots(empty).ravel().tolist())

    def components(self) -> dict[str, object]:
        return {"keys": self._keys, "times": self.times}

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        self._slots = {tuple(key): slot for slot, key in self._keys.items()}
        pooling = np.array([slot for key, slot in self._slots.items() if self._is_overflow(key)], np.int64)
        self.overflows = set(self.facets.of_slots(pooling).ravel().tolist())
        self._free = [slot for slot in range(max(self._keys, default=0)) if slot not in self._keys]

    def _slot_of(self, key: tuple[str, ...]) -> int:
        # Format 1 saved a long value truncated and without its hash. Such a saved slice receives every value
        # that starts with the same text.
        if key not in self._slots and (cut := tuple(map(without_hash, key))) in self._slots:
            key = cut
        if key not in self._slots and len(self._slots) - self._overflow_slots >= self._most:
            key = self._overflow_of(key)
        if key not in self._slots:
            self._slots[key] = heapq.heappop(self._free) if self._free else len(self._slots)
            self._keys[self._slots[key]] = key
            if self._is_overflow(key):
                self.overflows.update(self.facets.of_slots(np.array([self._slots[key]]))[0].tolist())
        return self._slots[key]

    @property
    def _overflow_slots(self) -> int:
        return len(self.overflows) // self.facets.size

    def _is_overflow(self, key: tuple[str, ...]) -> bool:
        return set(key[self._by_version :]) == {OVERFLOW}

    def _overflow_of(self, key: tuple[str, ...]) -> tuple[str, ...]:
        own = (key[0], *(OVERFLOW,) * (len(key) - 1))
        if self._by_version and (own in self._slots or self._overflow_slots < MOST_OVERFLOWS):
            return own
        return (OVERFLOW,) * len(key)
