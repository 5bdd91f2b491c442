"""A test over all events that assumes only that units, such as users, are independent of each other.

Each unit is hashed to one of 128 clusters for good, so the state is bounded, and clusters are independent
however long a unit stays. With e as each cluster's excess over the limit, the statistic is the
self-normalised sum z = sum(e) / sqrt(sum(e^2)). Since z^2 is at most the number of clusters with an excess, a
few units alone can never pass the test.
"""

import math
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY, HOUR, Budget
from rules.sequential.units.hourly_cap import PointUnits
from rules.stats.paged_sparse_sums import KeyedSums
from rules.stats.spans.time_buckets import Cells, group
from rules.stats.sufficient_statistics import Points

CLUSTERS = 128
_BLOCK = 8 * HOUR  # the finest spacing of span starts; each further level doubles it
_KEEP = 4  # the live starts of each level
_YOUNGEST = 6 * HOUR  # a younger series is not tested


class ClusterMeans(NamedTuple):
    """Means by accumulator and span. The other two arrays add a last axis for the clusters."""

    mean: Floats
    residual: Floats
    """Each cluster's sum of deviations from the mean, over the total count. These add up to zero."""
    share: Floats
    """Each cluster's fraction of the events."""

    def at(self, chosen: Ints | int) -> "ClusterMeans":
        return ClusterMeans._make(column[chosen] for column in self)


def log_evidence(excess: Floats, residual: Floats, share: Floats) -> float:
    """The highest z^2 / 2 among the spans whose mean has a positive `excess` over the limit.

    Hoeffding's bound on the tail probability is exp(-z^2 / 2). `residual` and `share` are those of
    `ClusterMeans`.
    """
    sum_of_squares = ((residual + share * excess[..., None]) ** 2).sum(axis=-1)
    positive = excess > 0
    return float((excess[positive] ** 2 / np.maximum(2 * sum_of_squares[positive], 1e-300)).max(initial=0))


class Clusters:
    """Each cluster's count and sum, by accumulator and block of time. Older blocks merge."""

    def __init__(self, window: float, timed: bool) -> None:
        self._timed, self._longest = timed, max(window, 2 * DAY)
        levels = math.ceil(math.log2(self._longest / (_KEEP * _BLOCK))) + 1 if timed else 1
        self._spacings = _BLOCK * 2.0 ** np.arange(levels)
        self.sums = KeyedSums(2)
        self._new: list[Cells] = []
        self._pending = Cells(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty((0, 2)))

    def threshold(self, budget: Budget, sides: int) -> float:
        """The log evidence that one test needs. The budget is split over hourly looks, spans and sides."""
        tests = (budget.period / HOUR + 1) * (len(self._spacings) + 1) * _KEEP / 2 if self._timed else 1
        return math.log(tests * sides / budget.chance)

    def add(self, points: Points, owners: PointUnits, chosen: Mask) -> None:
        point, column = np.nonzero((owners.units != 0) & (chosen & ~np.isnan(points.x))[:, None])
        if len(point):
            cluster = (owners.units[point, column] % np.uint64(CLUSTERS)).astype(np.int64)
            accumulator, time, tick, n, x, _ = points.where(point)
            sums = np.column_stack([n, n * x])
            self._new.append(Cells(accumulator * CLUSTERS + cluster, time // _BLOCK * _BLOCK, tick, sums))

    def take_new(self, now: float) -> None:
        """Sum the added points by the hour in which they became known."""
        if self._new:
            key, block, tick, sums = Cells.join(self._new)
            hour = np.minimum(tick, now) // HOUR
            cell, row = group(key, block, hour)
            sums = np.column_stack([np.bincount(cell, column) for column in sums.T])
            self._new, self._pending = [], Cells(key[row], block[row], hour[row], sums)

    def starts(self, clock: float, first: float, cutoff: float, min_span: float) -> Floats:
        """The starts that may be tested: spans of a day or more, or the whole life of a younger series."""
        if not self._timed:
            return np.zeros(1)
        starts = self._live_starts(clock)
        length = clock - np.maximum(starts, first)
        usable = (starts >= cutoff) & (starts <= clock - DAY) & (length >= max(_YOUNGEST, min_span))
        return starts[usable & (length <= max(self._longest, min_span + _BLOCK))]

    def means(self, accumulators: Ints, tick: float, starts: Floats) -> ClusterMeans:
        """The means by accumulator and span, over the events that were known before the tick's hour.

        `starts` must be in ascending order. The result lists the spans in the reverse order, newest first.
        """
        sums = np.zeros((len(accumulators), len(starts) + 1, CLUSTERS, 2))
        for row in np.flatnonzero(accumulators >= 0).tolist():
            ends = (accumulators[row] + np.arange(2)) * CLUSTERS
            for block, page in self.sums.pages.items():
                rows = page.between(*ends)
                newest_span = np.searchsorted(starts, block, side="right")
                sums[row, newest_span, rows["key"] % CLUSTERS] += rows["sums"]
            new = self._pending.where(slice(*np.searchsorted(self._pending.accumulator, ends)))
            new = new.where(new.tick < tick // HOUR) if self._timed else new
            span = np.searchsorted(starts, new.bucket, side="right")
            np.add.at(sums[row], (span, new.accumulator % CLUSTERS), new.sums)
        n, total = np.moveaxis(np.cumsum(sums[:, :0:-1], axis=1), -1, 0)
        events = n.sum(axis=-1, keepdims=True)
        events = np.where(events > 1e-6, events, np.nan)
        mean = total.sum(axis=-1, keepdims=True) / events
        return ClusterMeans(mean[..., 0], (total - n * mean) / events, n / events)

    def settle(self, clock: float) -> None:
        """Keep the new sums, and merge each block into the newest live start at or before it."""
        key, block, _, sums = self._pending
        if not len(key):
            return
        self._pending = self._pending.where(slice(0))
        self.sums.add(block.astype(np.int64), key.astype(np.uint64), key // CLUSTERS, sums)
        starts = self._live_starts(clock) if self._timed else np.zeros(1)
        for page in sorted(self.sums.pages):
            if page < starts[0]:
                self.sums.discard(page)
            elif page < starts[-1] and page not in starts:
                self.sums.move(page, int(starts[starts < page][-1]))

    def _live_starts(self, clock: float) -> Floats:
        spacing = self._spacings[:, None]
        return np.unique((np.floor(clock / spacing) - np.arange(_KEEP)) * spacing)
