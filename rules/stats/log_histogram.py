"""A histogram of each series' values in logarithmic bins under 1% wide, from which quantiles are reported.

Verdicts do not depend on it. They come from exact counts below, inside and above the limit, and the histogram
is rescaled to agree with those counts.

The bins are those of Masson, Rim and Lee (2019), "DDSketch: a fast and fully-mergeable quantile sketch with
relative-error guarantees", PVLDB 12(12).
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import Parts, pack, unpack
from rules.stats.alpha_allocation import Spans

BELOW, INSIDE, ABOVE = range(3)  # a value's *part*: where it lies relative to the limit
HUGE = 2.0**100  # a value of this size stands for infinity
_PER_OCTAVE = 72
_BIN_BITS = 15
_ZERO = 1 << 14  # added to a signed bin number, to make it positive in a key
_ONE = 100 * _PER_OCTAVE + 1  # the bin of the value 1


class BinSums(NamedTuple):
    """Occupied bins, with one entry for each key and time bucket."""

    key: Ints
    """The series, the part (2 bits) and the bin, packed so that keys sort by series and then by value."""
    bucket: Floats
    sums: Floats
    """The count and the sum of the values. For a histogram metric: the count and the sums of both edges."""

    def where(self, chosen: Mask | Ints) -> "BinSums":
        return BinSums._make(column[chosen] for column in self)

    @property
    def series(self) -> Ints:
        return self.key >> (_BIN_BITS + 2)

    @staticmethod
    def join(parts: "list[BinSums]") -> "BinSums":
        return BinSums._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


class QuantileBin(NamedTuple):
    """For each series, one bin's part, edges and mean value. Figures are NaN if there is no such bin."""

    part: Ints
    low: Floats
    value: Floats
    high: Floats


class SortedBins:
    """Some series' bins in order of value. `masses` holds the exact counts, with the axes (series, part)."""

    def __init__(self, series: Ints, masses: Floats, bins: BinSums) -> None:
        order = np.argsort(bins.key, kind="stable")
        starts = run_starts(bins.key[order])
        sums = run_sums(bins.sums[order], starts)
        occupied = sums[:, 0] > 1e-6
        self._keys, self._sums = bins.key[order][starts][occupied], sums[occupied]
        self._running = np.append(0, np.cumsum(self._sums[:, 0]))
        self._series, self._masses = series, masses

    @property
    def n(self) -> Floats:
        count: Floats = self._masses.sum(axis=1)
        return count

    def at(self, rank: Floats, after: bool = False) -> QuantileBin:
        """For each series, the first bin at which the cumulative count reaches `rank`, or with `after`
        exceeds it.
        """
        part_ends, row = np.cumsum(self._masses, axis=1), np.arange(len(rank))
        target = np.maximum(rank + (1e-6 if after else -1e-6), 1e-7)
        # Find the part by the exact counts, and then the bin at the same relative position within that part.
        part = np.minimum((part_ends < target[:, None]).sum(axis=1), ABOVE)
        position_in_part = 1 - (part_ends[row, part] - target) / np.maximum(self._masses[row, part], 1e-9)
        first, last = (
            np.searchsorted(self._keys, (self._series * 4 + p) << _BIN_BITS) for p in (part, part + 1)
        )
        wanted = self._running[first] + position_in_part * (self._running[last] - self._running[first])
        exists = (last > first) & (rank >= 0) & (target <= part_ends[:, -1])
        index = np.clip(np.searchsorted(self._running, wanted) - 1, first, last - 1)[exists]
        means = self._sums[index, 1:] / self._sums[index, :1]
        figures = np.full((3, len(rank)), np.nan)
        if means.shape[1] == 1:
            low, high = _edges((self._keys[index] & ((1 << _BIN_BITS) - 1)) - _ZERO)
            figures[:, exists] = low, np.clip(means[:, 0], low, high), high
        else:  # a histogram metric's value is its bucket's upper edge, unless that is infinite
            high, low = means.T
            figures[:, exists] = low, np.where(high < HUGE / 2, high, low), high
        return QuantileBin(part, *np.where(np.abs(figures) < HUGE / 2, figures, np.nan))


class LogHistogram:
    """Bins by time bucket, kept in a few runs of doubling size as in a log-structured merge tree.

    A tick therefore sorts and saves little more than its own values. Only a proof reads short spans, and it
    needs only the values beyond the limit. Values inside the limit are kept in the window's coarse buckets,
    unless an incident is open, because its end will shorten the window.
    """

    def __init__(self, spans: Spans, width: int) -> None:
        self._spans = spans
        self._empty = BinSums(np.empty(0, np.int64), np.empty(0), np.empty((0, width)))
        self._runs: list[BinSums] = []
        self._new: list[tuple[BinSums, Floats]] = []
        self._changed: set[int] = set()

    def add(self, series: Ints, time: Floats, tick: Floats, part: Ints, n: Floats, *values: Floats) -> None:
        """Add `n` observations for each row. `values` is one column, or the upper and lower edges of a
        metric's buckets.
        """
        values = tuple(np.clip(column, -HUGE, HUGE) for column in values)
        key = ((series * 4 + part) << _BIN_BITS) + bin_of(values[0]) + _ZERO
        sums = np.column_stack([n, *(n * column for column in values)])
        self._new.append((BinSums(key, self._spans.bucket(time), sums), tick))

    def distribution(self, series: Ints, since: Floats, until: Floats, masses: Floats) -> SortedBins:
        """The distribution of each series' values from the time `since` on that were known by the tick
        `until`.
        """
        first, last = np.full((2, series.max(initial=0) + 2), np.inf)
        first[series], last[series] = self._spans.bucket(since), until
        chosen = [self._empty]
        for bins, tick in (*((run, -np.inf) for run in self._runs), *self._new):
            row = np.minimum(bins.series, len(first) - 1)
            chosen.append(bins.where((bins.bucket >= first[row]) & (tick <= last[row])))
        return SortedBins(series, masses, BinSums.join(chosen))

    def pooled(self, series: Ints, since: Floats, before: Floats) -> SortedBins:
        """The distribution of each series' values in the buckets of a period, whatever their parts."""
        first, end = np.full((2, series.max(initial=0) + 2), np.inf)
        first[series], end[series] = self._spans.bucket(since), before
        chosen = [self._empty]
        for bins in (*self._runs, *(bins for bins, _ in self._new)):
            row = np.minimum(bins.series, len(first) - 1)
            chosen.append(bins.where((bins.bucket >= first[row]) & (bins.bucket < end[row])))
        bins, masses = BinSums.join(chosen), np.zeros((len(series), 3))
        masses[:, INSIDE] = np.bincount(bins.series, bins.sums[:, 0], len(first))[series].round(6)
        key = bins.key & ~(3 << _BIN_BITS) | INSIDE << _BIN_BITS
        return SortedBins(series, masses, bins._replace(key=key))

    @property
    def unsettled(self) -> bool:
        """Whether values were added since the last `settle`."""
        return bool(self._new)

    def settle(self, cutoff: Floats, incident_open: Mask) -> None:
        """Merge the new bins into the runs, dropping any before `cutoff`. Both arguments are indexed by
        series.
        """
        if not self._new:
            return
        merging, self._new = [bins for bins, _ in self._new], []
        while self._runs and len(self._runs[-1].key) <= 2 * sum(len(bins.key) for bins in merging) + 256:
            merging.append(self._runs.pop())
            self._changed.add(len(self._runs))
        self._changed.add(len(self._runs))
        self._runs.append(self._merged(BinSums.join(merging), cutoff, incident_open))

    def forget(self, series: Ints) -> None:
        """Drop all bins of these series."""
        for index, run in enumerate(self._runs):
            if (gone := np.isin(run.series, series)).any():
                self._runs[index] = run.where(~gone)
                self._changed.add(index)

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return {str(i): _packed(self._runs[i]) if i < len(self._runs) else None for i in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        self._runs = [_unpacked(parts[name]) for name in sorted(parts, key=int)]

    def _merged(self, bins: BinSums, cutoff: Floats, incident_open: Mask) -> BinSums:
        """Drop expired bins, move the others to coarser time buckets, and add up those that then coincide."""
        spans, series = self._spans, bins.series
        newest = np.full(len(cutoff), -(2.0**36))
        np.maximum.at(newest, series, bins.bucket)
        lowest = np.maximum(spans.bucket(cutoff), spans.furthest(newest))[series]
        coarse = (((bins.key >> _BIN_BITS) & 3) == INSIDE) & ~incident_open[series]
        bucket = spans.merged(bins.bucket, newest[series])
        bucket = np.where(coarse, spans.coarse(bucket), bucket)
        bins = bins._replace(bucket=np.maximum(bucket, lowest)).where(bins.bucket >= lowest)
        buckets = np.unique(bins.bucket)
        bin_and_bucket = bins.key * len(buckets) + np.searchsorted(buckets, bins.bucket)
        order = np.argsort(bin_and_bucket)
        starts = run_starts(bin_and_bucket[order])
        firsts = order[starts]
        return BinSums(bins.key[firsts], bins.bucket[firsts], run_sums(bins.sums[order], starts))


def bin_of(values: Floats) -> Ints:
    """The signed bin number of each value. It rises with the value, and is 0 for 0."""
    size = np.floor(np.log2(np.maximum(np.abs(values), 1 / HUGE)) * _PER_OCTAVE) + _ONE
    bins: Ints = (np.sign(values) * size).astype(np.int64)
    return bins


def _edges(bins: Ints) -> tuple[Floats, Floats]:
    """The lower and upper edge of each signed bin number."""
    near, far = (np.sign(bins) * 2.0 ** ((np.abs(bins) - _ONE + step) / _PER_OCTAVE) for step in (0, 1))
    return np.minimum(near, far), np.maximum(near, far)


def _packed(bins: BinSums) -> bytes:
    return pack(key=bins.key, bucket=bins.bucket, sums=bins.sums)


def _unpacked(blob: bytes) -> BinSums:
    arrays = unpack(blob, "key", "bucket", "sums")
    return BinSums(arrays["key"], arrays["bucket"], arrays["sums"])
