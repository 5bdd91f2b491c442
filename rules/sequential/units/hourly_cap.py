"""Decides which of a unit's events count towards a proof, which is called *thinning*.

A unit is left out for the rest of its hour once it has added as much as one worst event. Whether an event
counts then depends only on earlier events, so the e-process over the events that remain is still valid.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from rules.core.frame import Floats, Ints, Mask, text
from rules.core.hashing import Keys, mixed
from rules.core.quantities import HOUR
from rules.core.sorted_runs import run_starts, running_sum
from rules.model.evidence import Rows
from rules.state import Composite
from rules.stats.paged_sparse_sums import Expiry, KeyedSums
from rules.stats.sufficient_statistics import FRACTIONS, Points

_LATENESS = 3 * HOUR  # how long an hour is remembered for events that come late
_STEPS = 2.0**16  # costs are rounded up to multiples of 1 / _STEPS, so their sums are exact in any order
# The stored status of an event that may be corrected. An event that counts has status 0, and needs no entry.
_LEFT_OUT, _TAKEN_BACK = 1, -1


class PointUnits(NamedTuple):
    """The unit or units that each point belongs to."""

    units: Keys
    """One row for each point, with the hash of its unit, or of both units of a pair; all 0 for none."""
    event: Keys
    """Distinguishes a unit's points. A correction has the key of the point that it corrects."""

    @staticmethod
    def of(rows: Rows, field: str) -> "PointUnits":
        codes, names = text(rows.frame, field)
        hashes = [xxh3_64_intdigest(name.encode()) if name else 0 for name in names]
        return PointUnits(np.array(hashes, np.uint64)[codes, None], rows.event_keys())

    @staticmethod
    def nobody(count: int) -> "PointUnits":
        return PointUnits(np.zeros((count, 1), np.uint64), np.zeros(count, np.uint64))


def influence(x: Floats, side: int, mean: float, binary: bool) -> Floats:
    """The most that each value adds to any log e-value against `mean`, as a share of the worst value's.

    The share is highest for the largest betting fraction, whose logarithm is the most concave.
    """
    if binary:
        return x if side > 0 else 1 - x
    fraction = FRACTIONS[side][-1]
    at_mean, worst = np.log1p(fraction * mean), np.log1p(fraction * (side > 0))
    share: Floats = np.maximum(np.log1p(fraction * x) - at_mean, 0) / max(worst - at_mean, 1e-12)
    return share


class Thinning(Composite):
    """How much each unit has added to one test in each hour. Units that added nothing are not stored.

    Each unit's hours begin at its own offset, so that units do not all start counting again at once.
    `correctable` is how many seconds an event may still be retracted for.
    """

    def __init__(self, correctable: float) -> None:
        self._correctable = correctable
        self._added, self._events = KeyedSums(1), KeyedSums(1)
        self._expiry = Expiry()

    def weights(self, points: Points, owners: PointUnits, cost: Floats) -> Floats:
        """The fraction of each point that counts. `cost` is the `influence` of one of the point's events.

        The fraction is 0 or 1, except for a row that stands for many events. Such a row is scaled down so
        that it adds no more than one event with the worst value would.
        """
        cost = np.nan_to_num(cost) * np.abs(points.n)
        named = owners.units != 0
        named[:, 1:] &= owners.units[:, 1:] != owners.units[:, :1]
        point, column = np.nonzero(named)
        weights: Floats = 1 / np.maximum(cost * named.any(axis=1), 1)
        unit = owners.units[point, column]
        accumulator = points.accumulator[point]
        sign = np.sign(points.n[point])
        hour = np.floor((points.time[point] + (unit >> np.uint64(32)) % np.uint64(HOUR)) / HOUR)
        key = unit ^ mixed(accumulator.astype(np.uint64))  # of this unit in this accumulator
        event = mixed(key) ^ owners.event[point]
        rounded_cost = np.ceil(np.minimum(cost[point], 1) * _STEPS) / _STEPS
        entries = _Entries(hour.astype(np.int64), key, event, accumulator, sign, rounded_cost)
        order = np.lexsort((entries.key, entries.hour))
        counts = self._count(_Entries._make(column[order] for column in entries))
        weights[point[order[~counts]]] = 0
        return weights

    def _count(self, entries: "_Entries") -> Mask:
        """Which entries count. They are sorted by hour, then unit, then the time they became known."""
        hour, key, event, accumulator, sign, cost = entries
        starts = run_starts(hour, key)
        added, status = self._added.get(hour, key)[:, 0], self._events.get(hour, event)[:, 0]
        counts: Mask = added + running_sum(cost, starts) - cost < 1
        status_change = np.where(counts, 0.0, _LEFT_OUT)
        if (corrected := (sign < 0) | (status != 0)).any():
            run = np.cumsum(starts)
            some = np.flatnonzero(np.isin(run, run[corrected]))
            columns = (column[some].tolist() for column in (starts, added, event, status, sign, cost))
            counts[some], status_change[some] = _with_corrections(zip(*columns, strict=True))
        adds = counts & (cost > 0)
        self._added.add(hour[adds], key[adds], accumulator[adds], (sign * cost)[adds, None])
        self._expiry.used.update(hour[adds].tolist())
        if self._correctable and (noted := status_change != 0).any():
            self._events.add(hour[noted], event[noted], accumulator[noted], status_change[noted, None])
            self._expiry.used.update(hour[noted].tolist())
        return counts

    def settle(self, now: float) -> None:
        """Discard the hours that have been idle for so long that no event or correction can still come."""
        for hour in self._expiry.due(now, _LATENESS + self._correctable):
            self._added.discard(hour)
            self._events.discard(hour)

    def drop(self, accumulators: Ints) -> None:
        self._added.drop(accumulators)
        self._events.drop(accumulators)

    def components(self) -> dict[str, object]:
        return {"added": self._added, "events": self._events, "expiry": self._expiry}


class _Entries(NamedTuple):
    """One for each point and each of its units."""

    hour: Ints
    key: Keys
    event: Keys
    accumulator: Ints
    sign: Floats
    cost: Floats


def _with_corrections(rows: Iterable[tuple[Any, ...]]) -> tuple[list[bool], list[float]]:
    """Whether each entry counts, and the change in its event's status, in hours that hold a correction.

    Retracting an event undoes what it added. Its new value is then treated as a new event, except that a
    harmless one still counts even if the unit is over its limit, because reviewers may correct the worst
    events first.
    """
    counts, status_change, total = [], [], 0.0
    known: dict[int, float] = {}
    for starts_hour, added_before, event, status, sign, cost in rows:
        if starts_hour:
            total, known = added_before, {}
        status = known.get(event, status)
        if sign < 0:
            counted = status != _LEFT_OUT
            known[event] = _TAKEN_BACK if counted else _LEFT_OUT
        else:
            counted = total < 1 or (status == _TAKEN_BACK and not cost)
            known[event] = 0 if counted else _LEFT_OUT
        total += counted * sign * cost
        counts.append(counted)
        status_change.append(known[event] - status)
    return counts, status_change
