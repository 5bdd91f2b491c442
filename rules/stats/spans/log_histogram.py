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
from rules.stats.spans.alpha_allocation import Spans

BELOW, INSIDE, ABOVE = range(3)  # a value's *part*: where it lies relative to the limit
HUGE = 2.0**100  # a value of this size stands for infinity
_PER_OCTAVE = 72  # bins for each doubling of the value
_BIN_BITS = 15  # the low bits of a key, which hold the bin
_ZERO = 1 << 14  # added to a signed bin number, to make it positive in a key
_ONE = 100 * _PER_OCTAVE + 1  # the bin of the value 1, so that the smallest size, 1 / HUGE, has bin 1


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
        """Each entry's series, unpacked from its key."""
        return self.key >> (_BIN_BITS + 2)

    @property
    def part(self) -> Ints:
        """BELOW, INSIDE or ABOVE for each entry, unpacked from its key."""
        return (self.key >> _BIN_BITS) & 3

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
        """Add up each bin over its time buckets, and leave out those that corrections have emptied."""
        order = np.argsort(bins.key, kind="stable")
        starts = run_starts(bins.key[order])
        sums = run_sums(bins.sums[order], starts)
        occupied = sums[:, 0] > 1e-6
        self._keys, self._sums = bins.key[order][starts][occupied], sums[occupied]
        self._running = np.append(0, np.cumsum(self._sums[:, 0]))  # entry i counts the first i bins' values
        self._series, self._masses = series, masses

    @property
    def n(self) -> Floats:
        """Each series' exact number of values."""
        count: Floats = self._masses.sum(axis=1)
        return count

    def at(self, rank: Floats, after: bool = False) -> QuantileBin:
        """For each series, the bin of the value at `rank`, counted in events from the lowest value.

        That is the first bin whose cumulative count reaches `rank`, or with `after` exceeds it. The exact
        counts decide its part, and it is the bin at the same relative position among that part's bins.
        """
        nudge = 1e-6 if after else -1e-6  # so that rounding decides no tie
        target = np.maximum(rank + nudge, 1e-7)
        # By the exact counts: the part that holds the rank, and how far through it the rank is, from 0 to 1.
        part_ends, row = np.cumsum(self._masses, axis=1), np.arange(len(rank))
        part = np.minimum((part_ends < target[:, None]).sum(axis=1), ABOVE)
        position_in_part = 1 - (part_ends[row, part] - target) / np.maximum(self._masses[row, part], 1e-9)
        # By the histogram's own counts: the bin that lies as far through the bins of that part.
        first, end = (np.searchsorted(self._keys, _first_key(self._series, p)) for p in (part, part + 1))
        wanted = self._running[first] + position_in_part * (self._running[end] - self._running[first])
        exists = (end > first) & (rank >= 0) & (target <= part_ends[:, -1])
        index = np.clip(np.searchsorted(self._running, wanted) - 1, first, end - 1)[exists]
        figures = np.full((3, len(rank)), np.nan)
        figures[:, exists] = self._figures(index)
        return QuantileBin(part, *np.where(np.abs(figures) < HUGE / 2, figures, np.nan))

    def _figures(self, index: Ints) -> tuple[Floats, Floats, Floats]:
        """The lower edge, the mean value and the upper edge of these bins.

        A histogram metric, as from Prometheus, has buckets of its own, whose edges are reported instead.
        """
        means = self._sums[index, 1:] / self._sums[index, :1]
        if means.shape[1] == 1:  # plain values
            low, high = _edges((self._keys[index] & ((1 << _BIN_BITS) - 1)) - _ZERO)
            return low, np.clip(means[:, 0], low, high), high
        high, low = means.T  # a histogram metric's value is its bucket's upper edge, unless that is infinite
        return low, np.where(high < HUGE / 2, high, low), high


class LogHistogram:
    """Bins by time bucket, kept in a few runs of doubling size as in a log-structured merge tree.

    A tick therefore sorts and saves little more than its own values. Only a proof reads short spans, and it
    needs only the values beyond the limit. Values inside the limit are kept in the window's coarse buckets,
    unless an incident is open, because its end will shorten the window.
    """

    def __init__(self, spans: Spans, width: int) -> None:
        """`width` is the number of columns in `BinSums.sums`: 2, or 3 for a histogram metric."""
        self._spans = spans
        self._empty = BinSums(np.empty(0, np.int64), np.empty(0), np.empty((0, width)))
        self._runs: list[BinSums] = []
        self._new: list[tuple[BinSums, Floats]] = []
        self._changed: set[int] = set()

    def add(self, series: Ints, time: Floats, tick: Floats, part: Ints, n: Floats, *values: Floats) -> None:
        """Add `n` observations for each row, known from `tick` on. `part` is BELOW, INSIDE or ABOVE.

        `values` is one column, or for a histogram metric two: the upper and the lower edges of its buckets.
        """
        values = tuple(np.clip(column, -HUGE, HUGE) for column in values)
        key = _first_key(series, part) + bin_of(values[0]) + _ZERO
        sums = np.column_stack([n, *(n * column for column in values)])
        self._new.append((BinSums(key, self._spans.bucket(time), sums), tick))

    def distribution(self, series: Ints, since: Floats, until: Floats, masses: Floats) -> SortedBins:
        """Each series' values from the time `since` on that were known by the tick `until`.

        `masses` holds their exact counts, by series and part.

        `series` must have no repeats, and `since` and `until` have one entry for each.
        """
        return SortedBins(series, masses, self._select(series, since, np.inf, until))

    def pooled(self, series: Ints, since: Floats, before: Floats) -> SortedBins:
        """Each series' values from the time `since` to `before`, for a caller that has no exact counts.

        All are relabelled as INSIDE, and the histogram's own count stands in for the exact one.

        `series` must have no repeats, and `since` and `before` have one entry for each.
        """
        bins, masses = self._select(series, since, before, np.inf), np.zeros((len(series), 3))
        counts = np.bincount(bins.series, bins.sums[:, 0], series.max(initial=0) + 1)
        masses[:, INSIDE] = counts[series].round(6)
        all_inside = (bins.key & ~(3 << _BIN_BITS)) | (INSIDE << _BIN_BITS)  # replaces the part's two bits
        return SortedBins(series, masses, bins._replace(key=all_inside))

    def _select(self, series: Ints, since: Floats, before: Floats | float, until: Floats | float) -> BinSums:
        """The bins of these series from the time `since` to `before` that were known by the tick `until`."""
        # Look-up tables, indexed by series. A series that was not asked for begins at infinity, so none of
        # its bins is chosen. The extra last entry stands for every series above the highest one asked for.
        first, end, last_tick = np.full((3, series.max(initial=0) + 2), np.inf)
        first[series], end[series], last_tick[series] = self._spans.bucket(since), before, until
        chosen = [self._empty]
        settled = [(run, -np.inf) for run in self._runs]  # known at every tick
        for bins, tick in (*settled, *self._new):
            row = np.minimum(bins.series, len(first) - 1)
            in_period = (bins.bucket >= first[row]) & (bins.bucket < end[row])
            chosen.append(bins.where(in_period & (tick <= last_tick[row])))
        return BinSums.join(chosen)

    @property
    def unsettled(self) -> bool:
        """Whether values were added since the last `settle`."""
        return bool(self._new)

    def settle(self, cutoff: Floats, incident_open: Mask) -> None:
        """Merge the new bins into the runs, and drop any before `cutoff`. Both arguments are by series.

        The newest runs are merged in too, as long as each is at most about twice the size of what is merged
        so far.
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
        """One part for each run that has changed, named by its index; None for a run that was merged away."""
        changed, self._changed = self._changed, set()
        return dict.fromkeys(map(str, changed)) | {
            str(index): pack(key=run.key, bucket=run.bucket, sums=run.sums)
            for index, run in enumerate(self._runs)
            if index in changed
        }

    def load(self, parts: dict[str, bytes]) -> None:
        """Restore the runs that `dump` saved, in the order of their indexes."""
        saved = (unpack(parts[name], "key", "bucket", "sums") for name in sorted(parts, key=int))
        self._runs = [BinSums(run["key"], run["bucket"], run["sums"]) for run in saved]

    def _merged(self, bins: BinSums, cutoff: Floats, incident_open: Mask) -> BinSums:
        """Drop expired bins, move the others to coarser time buckets, and add up those that then coincide."""
        spans, series = self._spans, bins.series
        newest = np.full(len(cutoff), -(2.0**36))  # by series; finite, so that it can be rounded
        np.maximum.at(newest, series, bins.bucket)
        oldest_kept = np.maximum(spans.bucket(cutoff), spans.furthest(newest))[series]
        coarse = (bins.part == INSIDE) & ~incident_open[series]
        bucket = spans.merged(bins.bucket, newest[series])
        bucket = np.where(coarse, spans.coarse(bucket), bucket)
        bins = bins._replace(bucket=np.maximum(bucket, oldest_kept)).where(bins.bucket >= oldest_kept)
        # Sort by one integer that stands for the key and the bucket, and sum each run of equal ones.
        buckets = np.unique(bins.bucket)
        bin_and_bucket = bins.key * len(buckets) + np.searchsorted(buckets, bins.bucket)
        order = np.argsort(bin_and_bucket)
        starts = run_starts(bin_and_bucket[order])
        firsts = order[starts]
        return BinSums(bins.key[firsts], bins.bucket[firsts], run_sums(bins.sums[order], starts))


def bin_of(values: Floats) -> Ints:
    """The signed bin number of each value, which must be finite. It rises with the value, and is 0 for 0.

    The number's magnitude grows by `_PER_OCTAVE` whenever the value's magnitude doubles.
    """
    size = np.floor(np.log2(np.maximum(np.abs(values), 1 / HUGE)) * _PER_OCTAVE) + _ONE
    bins: Ints = (np.sign(values) * size).astype(np.int64)
    return bins


def _first_key(series: Ints, part: Ints) -> Ints:
    """The lowest key that a bin of this series and part can have."""
    key: Ints = (series * 4 + part) << _BIN_BITS
    return key


def _edges(bins: Ints) -> tuple[Floats, Floats]:
    """The lower and upper edge of each signed bin number, by inverting `bin_of`."""
    # The edges nearer to and further from 0. For negative values, the further one is the lower.
    near, far = (np.sign(bins) * 2.0 ** ((np.abs(bins) - _ONE + step) / _PER_OCTAVE) for step in (0, 1))
    return np.minimum(near, far), np.maximum(near, far)
