"""Counts of rows over a sliding period, in buckets of arrival time."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from rules.core.frame import Floats, Ints
from rules.model.blind_spot_causes import RowCause
from rules.state import Parts, pack_json, unpack_json


@dataclass
class RowCounts:
    by_series: dict[RowCause, Floats] = field(default_factory=dict)
    """For each cause, an array that is indexed by series. Their lengths may differ."""
    shared: Counter[RowCause] = field(default_factory=Counter)
    """Rows that belong to no series."""
    delivered: Counter[str] = field(default_factory=Counter)
    """Rows that the source accepted, by feed."""
    rejected: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Rows that it rejected, by feed and version. The version is empty where it is not known."""
    rejected_slices: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """Those of the rejected events whose slice is known, by their version and their values of `by`."""

    def add(self, cause: RowCause, counts: Floats) -> None:
        old = self.by_series.get(cause, counts[:0])
        longer, shorter = (counts.copy(), old) if len(counts) > len(old) else (old, counts)
        longer[: len(shorter)] += shorter
        self.by_series[cause] = longer

    def add_rows(self, cause: RowCause, series: Ints, sign: Floats | None) -> None:
        weights = None if sign is None or (sign == 1).all() else sign  # without weights it is twice as fast
        counts = np.bincount(series + 1, weights).astype(float)
        self.shared[cause] += int(counts[0])
        self.add(cause, counts[1:])

    def merge(self, other: "RowCounts") -> None:
        for cause, counts in other.by_series.items():
            self.add(cause, counts)
        self.shared.update(other.shared)
        self.delivered.update(other.delivered)
        self.rejected.update(other.rejected)
        self.rejected_slices.update(other.rejected_slices)

    def of(self, cause: RowCause, size: int) -> Floats:
        """One count for each of `size` series, clipped at 0 since a correction may retract an expired row."""
        counts, known = np.zeros(size), self.by_series.get(cause, np.empty(0))[:size]
        counts[: len(known)] = np.maximum(known, 0)
        return counts


class ArrivalBuckets:
    """Row counts in time buckets. A bucket is kept while it overlaps the last `period` seconds."""

    def __init__(self, period: float, buckets: int) -> None:
        self.period, self.width = period, period / buckets
        self._buckets: dict[float, RowCounts] = {}  # by their start
        self._changed: set[float] = set()

    def start(self, time: float) -> float:
        return math.floor(time / self.width) * self.width

    def at(self, time: float) -> RowCounts:
        """The bucket of this time, for the caller to change."""
        self._changed.add(start := self.start(time))
        if start not in self._buckets:
            self._buckets[start] = RowCounts()
        return self._buckets[start]

    def expire(self, now: float) -> None:
        oldest = self.start(now - self.period)
        for start in [start for start in self._buckets if start < oldest]:
            del self._buckets[start]
            self._changed.add(start)

    def add(
        self, cause: RowCause, series: Ints, sign: Floats | None, time: Floats | float, now: float
    ) -> None:
        """Count rows at their times, which are in order. Series -1 is that of shared rows."""
        self.expire(now)
        if not isinstance(time, np.ndarray):
            self.at(time).add_rows(cause, series, sign)
            return
        first = int(np.searchsorted(time, self.start(now - self.period)))
        while first < len(time):
            last = max(first + 1, int(np.searchsorted(time, self.start(time[first]) + self.width)))
            self.at(time[first]).add_rows(
                cause, series[first:last], None if sign is None else sign[first:last]
            )
            first = last

    def total(self, now: float, newer_than: float = math.inf, older_than: float = 0.0) -> RowCounts:
        """Sum the buckets that overlap the range from `newer_than` to `older_than` seconds before `now`."""
        total, oldest = RowCounts(), self.start(now - min(newer_than, self.period))
        for start, bucket in self._buckets.items():
            if oldest <= start <= now - older_than:
                total.merge(bucket)
        return total

    def forget(self, series: Ints) -> None:
        for start, bucket in self._buckets.items():
            for counts in bucket.by_series.values():
                if counts[known := series[series < len(counts)]].any():
                    counts[known] = 0
                    self._changed.add(start)

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return {
            repr(start): _encoded(self._buckets[start]) if start in self._buckets else None
            for start in changed
        }

    def load(self, parts: dict[str, bytes]) -> None:
        self._buckets = {float(start): _decoded(blob) for start, blob in parts.items()}


def _encoded(bucket: RowCounts) -> bytes:
    return pack_json(
        by_series={str(cause): counts.astype(np.int64) for cause, counts in bucket.by_series.items()},
        shared={str(cause): count for cause, count in bucket.shared.items()},
        delivered=bucket.delivered,
        rejected=[[*key, count] for key, count in bucket.rejected.items()],
        rejected_slices=list(bucket.rejected_slices.items()),
    )


def _decoded(blob: bytes) -> RowCounts:
    record = unpack_json(blob, "by_series", "shared", "delivered", "rejected", "rejected_slices")
    return RowCounts(
        {RowCause.parse(cause): np.array(counts, float) for cause, counts in record["by_series"].items()},
        Counter({RowCause.parse(cause): count for cause, count in record["shared"].items()}),
        Counter(record["delivered"]),
        Counter({(feed, version): count for feed, version, count in record["rejected"]}),
        Counter({tuple(key): count for key, count in record["rejected_slices"]}),
    )
