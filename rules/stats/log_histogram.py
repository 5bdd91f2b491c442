"""How each series' values are distributed, in bins under 1% wide, so that a quantile has figures.

Verdicts never rest on it: they come from exact counts at the limit, to which it is scaled.
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import Parts, pack, unpack
from rules.stats.alpha_allocation import Spans

BELOW, INSIDE, ABOVE = range(3)
HUGE = 2.0**100  # a value of this size stands for infinity
_PER_OCTAVE = 72
_BIN_BITS, _ZERO, _ONE = 15, 1 << 14, 100 * _PER_OCTAVE + 1


class Bins(NamedTuple):
    key: Ints
    """Series, part and bin in one number, which sorts by value within a series."""
    bucket: Floats
    sums: Floats
    """The count, then the sum of the values; or for a source's histogram the sums of both edges."""

    def where(self, chosen: Mask | Ints) -> "Bins":
        return Bins._make(column[chosen] for column in self)

    @property
    def series(self) -> Ints:
        return self.key >> _BIN_BITS + 2

    @staticmethod
    def join(parts: "list[Bins]") -> "Bins":
        return Bins._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


class Found(NamedTuple):
    """Bins that were looked up. Figures are NaN where there was none."""

    part: Ints
    low: Floats
    value: Floats
    high: Floats


class Distribution:
    """Some series' bins in order, with each part scaled to its `masses`, by series and part."""

    def __init__(self, series: Ints, masses: Floats, bins: Bins) -> None:
        order = np.argsort(bins.key, kind="stable")
        starts = run_starts(bins.key[order])
        sums = run_sums(bins.sums[order], starts)
        self._keys, self._sums = bins.key[order][starts][sums[:, 0] > 1e-6], sums[sums[:, 0] > 1e-6]
        self._running = np.append(0, np.cumsum(self._sums[:, 0]))
        self._series, self._masses = series, masses

    def at(self, rank: Floats, after: bool = False) -> Found:
        """The first bin by whose end `rank` values have come; with `after`, more than that."""
        ends, row = np.cumsum(self._masses, axis=1), np.arange(len(rank))
        nudged = np.maximum(rank + (1e-6 if after else -1e-6), 1e-7)
        part = np.minimum((ends < nudged[:, None]).sum(axis=1), ABOVE)
        share = 1 - (ends[row, part] - nudged) / np.maximum(self._masses[row, part], 1e-9)
        first, last = (
            np.searchsorted(self._keys, self._series * 4 + p << _BIN_BITS) for p in (part, part + 1)
        )
        wanted = self._running[first] + share * (self._running[last] - self._running[first])
        there = (last > first) & (rank >= 0) & (nudged <= ends[:, -1])
        index = np.clip(np.searchsorted(self._running, wanted) - 1, first, last - 1)[there]
        means = self._sums[index, 1:] / self._sums[index, :1]
        figures = np.full((3, len(rank)), np.nan)
        if means.shape[1] == 1:
            low, high = _edges((self._keys[index] & (1 << _BIN_BITS) - 1) - _ZERO)
            figures[:, there] = low, np.clip(means[:, 0], low, high), high
        else:
            figures[:, there] = means[:, 1], np.where(means[:, 0] < HUGE / 2, *means.T), means[:, 0]
        return Found(part, *np.where(np.abs(figures) < HUGE / 2, figures, np.nan))


class LogHistogram:
    """Bins by time, in a few runs of doubling size, so that a tick sorts and saves little more than its own.

    Only a proof looks at short spans, and only at values beyond the limit. The others are kept at the
    window's own coarse steps, unless an incident is open, whose end will cut the window short.
    """

    def __init__(self, spans: Spans, width: int) -> None:
        self._spans = spans
        self._none = Bins(np.empty(0, np.int64), np.empty(0), np.empty((0, width)))
        self._runs: list[Bins] = []
        self._new: list[tuple[Bins, Floats]] = []
        self._changed: set[int] = set()

    def add(self, series: Ints, time: Floats, tick: Floats, part: Ints, n: Floats, *values: Floats) -> None:
        """`values` is one column, or the upper and lower edges of buckets."""
        values = tuple(np.clip(column, -HUGE, HUGE) for column in values)
        key = (series * 4 + part << _BIN_BITS) + _bin(values[0]) + _ZERO
        sums = np.column_stack([n, *(n * column for column in values)])
        self._new.append((Bins(key, self._spans.bucket(time), sums), tick))

    def distribution(self, series: Ints, since: Floats, until: Floats, masses: Floats) -> Distribution:
        """Of each series' values from `since` on that were known by the tick `until`."""
        first, last = np.full((2, series.max(initial=0) + 2), np.inf)
        first[series], last[series] = self._spans.bucket(since), until
        chosen = [self._none]
        for bins, tick in (*((run, -np.inf) for run in self._runs), *self._new):
            row = np.minimum(bins.series, len(first) - 1)
            chosen.append(bins.where((bins.bucket >= first[row]) & (tick <= last[row])))
        return Distribution(series, masses, Bins.join(chosen))

    def settle(self, floor: Floats, open_: Mask) -> None:
        """Keep what is new. Both arguments are indexed by series."""
        if not self._new:
            return
        merging, self._new = [bins for bins, _ in self._new], []
        while self._runs and len(self._runs[-1].key) <= 2 * sum(len(bins.key) for bins in merging) + 256:
            merging.append(self._runs.pop())
            self._changed.add(len(self._runs))
        self._changed.add(len(self._runs))
        self._runs.append(self._merged(Bins.join(merging), floor, open_))

    def forget(self, series: Ints) -> None:
        for index, run in enumerate(self._runs):
            if (gone := np.isin(run.series, series)).any():
                self._runs[index] = run.where(~gone)
                self._changed.add(index)

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return {str(i): _packed(self._runs[i]) if i < len(self._runs) else None for i in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        self._runs = [_unpacked(parts[name]) for name in sorted(parts, key=int)]

    def _merged(self, bins: Bins, floor: Floats, open_: Mask) -> Bins:
        spans, series = self._spans, bins.series
        newest = np.full(len(floor), -(2.0**36))
        np.maximum.at(newest, series, bins.bucket)
        lowest = np.maximum(spans.bucket(floor), spans.furthest(newest))[series]
        coarse = (bins.key >> _BIN_BITS & 3 == INSIDE) & ~open_[series]
        bucket = spans.merged(bins.bucket, newest[series])
        bucket = np.where(coarse, spans.coarse(bucket), bucket)
        bins = bins._replace(bucket=np.maximum(bucket, lowest)).where(bins.bucket >= lowest)
        buckets = np.unique(bins.bucket)
        both = bins.key * len(buckets) + np.searchsorted(buckets, bins.bucket)
        order = np.argsort(both)
        starts = run_starts(both[order])
        firsts = order[starts]
        return Bins(bins.key[firsts], bins.bucket[firsts], run_sums(bins.sums[order], starts))


def _bin(values: Floats) -> Ints:
    size = np.floor(np.log2(np.maximum(np.abs(values), 1 / HUGE)) * _PER_OCTAVE) + _ONE
    bins: Ints = (np.sign(values) * size).astype(np.int64)
    return bins


def _edges(bins: Ints) -> tuple[Floats, Floats]:
    near, far = (np.sign(bins) * 2.0 ** ((np.abs(bins) - _ONE + step) / _PER_OCTAVE) for step in (0, 1))
    return np.minimum(near, far), np.maximum(near, far)


def _packed(bins: Bins) -> bytes:
    return pack(key=bins.key, bucket=bins.bucket, sums=bins.sums)


def _unpacked(blob: bytes) -> Bins:
    arrays = unpack(blob, "key", "bucket", "sums")
    return Bins(arrays["key"], arrays["bucket"], arrays["sums"])
