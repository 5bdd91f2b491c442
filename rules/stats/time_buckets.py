"""Sums by accumulator and time bucket, from which the sum over any live span can be read.

Only buckets that hold something are kept. Old buckets merge as the starts between them expire, so an
accumulator's size grows with the logarithm of the window. That resembles the exponential histogram of Datar,
Gionis, Indyk and Motwani (2002), "Maintaining stream statistics over sliding windows", SIAM Journal on
Computing 31(6).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import PAGE, Parts, pack, unpack
from rules.stats.alpha_allocation import MAX_EXTENDED_EVENTS, Spans
from rules.stats.sufficient_statistics import Points, events


class Cells(NamedTuple):
    """Sums by accumulator, bucket and tick. Each array has one entry, or row, for each cell."""

    accumulator: Ints
    bucket: Floats
    tick: Floats
    """The first tick at which the cell is known. It is minus infinity for a settled cell."""
    sums: Floats

    def where(self, chosen: Mask | Ints | slice) -> "Cells":
        return Cells._make(column[chosen] for column in self)

    @staticmethod
    def join(parts: "list[Cells]") -> "Cells":
        return Cells._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


def time_key(accumulator: Ints, bucket: Floats) -> Ints:
    """An integer key that sorts by accumulator and then by time. No bucket is finer than 1/8 of a second."""
    key: Ints = (accumulator << 42) + (bucket * 8).astype(np.int64) + (1 << 40)
    return key


def group(accumulator: Ints, bucket: Floats, tick: Floats) -> tuple[Ints, Ints]:
    """Number the distinct combinations of accumulator, tick and bucket, in that sort order.

    Returns each row's cell number, and for each cell the index of one of its rows.
    """
    # Number the pairs of a tick and a bucket. Rows usually come in that order, and then need no sort.
    pair = np.cumsum(run_starts(tick, bucket)) - 1
    if (tick[1:] == tick[:-1])[bucket[1:] < bucket[:-1]].any():
        order = np.lexsort((bucket, tick))
        pair[order] = np.cumsum(run_starts(tick[order], bucket[order])) - 1
    pairs = int(pair.max()) + 1
    code = accumulator * pairs + pair
    codes = (int(accumulator.max()) + 1) * pairs
    if codes > 4 * len(code):  # too sparse for a lookup table
        _, sample, cell = np.unique(code, return_index=True, return_inverse=True)
        return cell, sample
    sample = np.full(codes, -1)
    sample[code] = np.arange(len(code))
    return (np.cumsum(sample >= 0) - 1)[code], sample[sample >= 0]


class TimeBuckets:
    """The stored cells of one test, each with `width` sums. New cells are judged first, and then *settled*.

    With `moments`, a merged bucket also keeps its sums weighted by the seconds since its start, for
    `start_time_mixture`. With a `leader`, each accumulator is kept as far back as the leader keeps it, and
    the leader must be settled first.
    """

    _kept: Cells

    def __init__(
        self, spans: Spans, width: int, moments: bool = False, leader: "TimeBuckets | None" = None
    ) -> None:
        self.spans, self.width, self._leader = spans, width, leader
        self._keep(np.empty(0, np.int64), np.empty(0), np.empty((0, width * (1 + moments))))
        self._new: list[Cells] = []
        self._changed: set[int] = set()

    def add(self, cells: Cells) -> None:
        self._new.append(cells)

    def enter(self, points: Points, sums: Callable[[Ints, int], Floats]) -> None:
        """Add points as new cells. `sums(cell, cells)` gets each point's cell number and the number of cells,
        and returns one row of sums for each cell.
        """
        if len(points.accumulator):
            bucket = self.spans.bucket(points.time)
            cell, row = group(points.accumulator, bucket, points.tick)
            self.add(Cells(points.accumulator[row], bucket[row], points.tick[row], sums(cell, len(row))))

    def take_new(self, now: float) -> Cells | None:
        """Remove and return the new cells, with ticks after `now` set to `now`. Pass them to `settle` once
        judged.
        """
        if not self._new:
            return None
        new, self._new = Cells.join(self._new), []
        return new._replace(tick=np.minimum(new.tick, now))

    def kept(self, accumulators: Ints) -> Cells:
        """The settled cells of these accumulators."""
        return self._columns(accumulators, slice(self.width))

    def moments(self, accumulators: Ints) -> Floats:
        """The time-weighted sums of the cells that `kept` returns."""
        return self._columns(accumulators, slice(self.width, None)).sums

    def less(self, other: "TimeBuckets", accumulators: Ints) -> "TimeBuckets":
        """These accumulators' settled cells minus those of `other`. The result supports only `kept` and
        `moments`.
        """
        touched_accumulator, theirs = (
            time_buckets._columns(accumulators, slice(None)) for time_buckets in (self, other)
        )
        difference = TimeBuckets(self.spans, self.width)
        difference._kept = Cells.join([touched_accumulator, theirs._replace(sums=-theirs.sums)])
        return difference

    def newest(self, accumulators: Ints) -> Floats:
        """Each accumulator's newest settled bucket, or minus infinity if it has none."""
        last = np.searchsorted(self._kept.accumulator, accumulators, side="right") - 1
        accumulator, bucket = np.append(self._kept.accumulator, -1), np.append(self._kept.bucket, -np.inf)
        return np.where(accumulator[last] == accumulators, bucket[last], -np.inf)

    def first(self, accumulators: Ints) -> Floats:
        """Each accumulator's oldest settled bucket, or infinity if it has none."""
        first = np.searchsorted(self._kept.accumulator, accumulators)
        accumulator, bucket = np.append(self._kept.accumulator, -1), np.append(self._kept.bucket, np.inf)
        return np.where(accumulator[first] == accumulators, bucket[first], np.inf)

    def too_full(self, accumulators: Ints) -> Floats:
        """For each accumulator, the newest bucket whose span holds more than `MAX_EXTENDED_EVENTS` events, or
        minus infinity if none does.
        """
        accumulator, bucket, _, sums = self._kept
        before = np.append(0, np.cumsum(events(sums)))
        first, end = (np.searchsorted(accumulator, accumulators, side) for side in ("left", "right"))
        # Corrections can make a count negative, so the running total may dip.
        cell = (
            np.minimum(np.searchsorted(np.maximum.accumulate(before), before[end] - MAX_EXTENDED_EVENTS), end)
            - 1
        )
        return np.where(cell >= first, np.append(bucket, -np.inf)[cell], -np.inf)

    def needed_from(self, accumulators: Ints) -> Floats:
        """The oldest bucket that each accumulator must keep.

        That covers its window, its extended spans, and the bucket that shows that a longer span would be too
        full.
        """
        newest = self.newest(accumulators)
        if not self.spans.extends:
            return self.spans.oldest(newest)
        return np.clip(self.too_full(accumulators), self.spans.furthest(newest), self.spans.oldest(newest))

    def totals(self, accumulators: Ints, since: Floats) -> Floats:
        """Each accumulator's settled sums from the bucket that holds its `since` on, of shape (accumulator,
        width).
        """
        keys = time_key(self._kept.accumulator, self._kept.bucket)
        first = np.searchsorted(keys, time_key(accumulators, self.spans.bucket(since)))
        last = np.searchsorted(self._kept.accumulator, accumulators, side="right")
        totals = np.zeros((len(accumulators), self.width))
        for offset in range(int((last - first).max(initial=0))):
            unfinished = np.flatnonzero(first + offset < last)
            totals[unfinished] += self._kept.sums[first[unfinished] + offset, : self.width]
        return totals

    def settle(self, new: Cells, cutoff: Callable[[Ints], Floats]) -> None:
        """Store the new cells. In their accumulators, merge old buckets and drop those that have expired.

        `cutoff` maps accumulators to the time before which their evidence is discarded.
        """
        moments = self._kept.sums.shape[1] - self.width  # the number of columns that hold moments
        padded = new._replace(sums=np.pad(new.sums, ((0, 0), (0, moments))))
        accumulator, bucket, _, sums = Cells.join([self._kept, padded])
        touched = np.flatnonzero(np.isin(accumulator, new.accumulator, kind="table"))
        owner, old_bucket = accumulator[touched], bucket[touched]
        newest = np.full(int(owner.max()) + 1, -np.inf)
        np.maximum.at(newest, owner, old_bucket)
        oldest_kept = np.maximum(self.spans.bucket(cutoff(owner)), self.spans.furthest(newest[owner]))
        bucket[touched] = merged = np.maximum(self.spans.merged(old_bucket, newest[owner]), oldest_kept)
        if moments:  # they are measured from the bucket's start, which has moved back
            shift = old_bucket - merged
            moved = touched[shift > 0]
            sums[moved, moments:] += shift[shift > 0, None] * sums[moved, :moments]
        live = np.delete(np.arange(len(accumulator)), touched[old_bucket < oldest_kept])
        self._keep_merged(accumulator, bucket, sums, live)
        if self.spans.extends:
            self._trim(np.flatnonzero(newest > -np.inf))
        self._mark_changed(new.accumulator)

    def _keep_merged(self, accumulator: Ints, bucket: Floats, sums: Floats, live: Ints) -> None:
        """Store the `live` rows in sorted order, adding up those with the same accumulator and bucket."""
        keys = time_key(accumulator, bucket)
        order = live[np.argsort(keys[live], kind="stable")]
        # Most buckets stay as they are, so only the rows that join another are summed.
        starts = run_starts(keys[order])
        first, into = order[starts], np.cumsum(starts)[~starts] - 1
        self._keep(accumulator[first], bucket[first], sums[first])
        self._kept.sums[into[run_starts(into)]] += run_sums(sums[order[~starts]], run_starts(into))

    def _trim(self, accumulators: Ints) -> None:
        """Drop the buckets that these sorted accumulators no longer need."""
        needed = np.full(max(accumulators[-1], self._kept.accumulator.max(initial=0)) + 1, -np.inf)
        needed[accumulators] = (self._leader or self).needed_from(accumulators)
        if (old := self._kept.bucket < needed[self._kept.accumulator]).any():
            self._kept = self._kept.where(~old)

    def drop(self, accumulators: Ints) -> None:
        """Drop all settled cells of these accumulators."""
        self._kept = self._kept.where(~np.isin(self._kept.accumulator, accumulators))
        self._mark_changed(accumulators)

    def dump(self) -> Parts:
        parts: Parts = {}
        for page in self._changed:
            cells = self._kept.where(
                slice(*np.searchsorted(self._kept.accumulator, [page * PAGE, (page + 1) * PAGE]))
            )
            parts[str(page)] = (
                pack(line=cells.accumulator, bucket=cells.bucket, sums=cells.sums)
                if len(cells.accumulator)
                else None
            )
        self._changed.clear()
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        names = ("line", "bucket", "sums")
        if pages := [unpack(parts[page], *names) for page in sorted(parts, key=int)]:
            self._keep(*(np.concatenate([page[name] for page in pages]) for name in names))

    def _columns(self, accumulators: Ints, columns: slice) -> Cells:
        """These accumulators' settled cells, with only some columns of their sums."""
        chosen = np.isin(self._kept.accumulator, accumulators, kind="table")
        cells = self._kept._replace(sums=self._kept.sums[:, columns])
        return cells if chosen.all() else cells.where(chosen)

    def _keep(self, accumulator: Ints, bucket: Floats, sums: Floats) -> None:
        self._kept = Cells(accumulator, bucket, np.full(len(accumulator), -np.inf), sums)

    def _mark_changed(self, accumulators: Ints) -> None:
        """Note the pages that hold these accumulators, for the next `dump`."""
        self._changed.update(np.flatnonzero(np.bincount(accumulators // PAGE)).tolist())
