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
from rules.core.sorted_runs import distinct, group_order, run_ends, run_starts, run_sums
from rules.state import Parts
from rules.stats.spans.alpha_allocation import MAX_EXTENDED_EVENTS, Spans
from rules.stats.spans.time_bucket_storage import CellStore
from rules.stats.sufficient_statistics import COUNTS, Points, events


class Cells(NamedTuple):
    """Sums by accumulator, bucket and tick. Each array has one entry, or row, for each cell."""

    accumulator: Ints
    bucket: Floats
    tick: Floats
    """The first tick at which the cell is known. It is minus infinity for a settled cell."""
    sums: Floats

    def negated(self) -> "Cells":
        """The cells that cancel these."""
        return self._replace(sums=-self.sums)

    def where(self, chosen: Mask | Ints | slice) -> "Cells":
        if isinstance(chosen, slice):
            return Cells._make(column[chosen] for column in self)
        # On a table, `take` is several times as fast as indexing.
        rows = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Cells._make(column.take(rows, axis=0) for column in self)

    @staticmethod
    def join(parts: "list[Cells]") -> "Cells":
        return Cells._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


def time_key(accumulator: Ints, bucket: Floats) -> Ints:
    """An integer key that sorts by accumulator and then by time.

    The low 42 bits hold the bucket in eighths of a second, offset so that it may be negative. An eighth is
    the spacing of starts in the shortest window, of one second. That leaves 21 bits for the accumulator.

    `bucket` must be finite. The two arguments broadcast against each other.
    """
    key: Ints = (accumulator << 42) + (bucket * 8).astype(np.int64) + (1 << 40)
    return key


def group(accumulator: Ints, bucket: Floats, tick: Floats) -> tuple[Ints, Ints]:
    """Number the distinct combinations of accumulator, tick and bucket, in that sort order.

    Returns each row's cell number, and for each cell the index of one of its rows.

    There must be at least one row, and no accumulator may be negative. The rows should be in order of tick.
    If they are not, the ticks may be numbered out of order, and one combination may get several numbers.
    """
    # Number the pairs of a tick and a bucket. Rows usually come in that order, and then need no sort.
    pair = np.cumsum(run_starts(tick, bucket)) - 1
    if (tick[1:] == tick[:-1])[bucket[1:] < bucket[:-1]].any():
        order = np.lexsort((bucket, tick))
        pair[order] = np.cumsum(run_starts(tick[order], bucket[order])) - 1
    pairs = int(pair.max()) + 1
    code = accumulator * pairs + pair  # one integer for each combination, in the order that is wanted
    possible_codes = (int(accumulator.max()) + 1) * pairs
    if possible_codes > 4 * len(code):  # too sparse for a lookup table
        (order, starts), cell = group_order(code), np.empty_like(code)
        cell[order] = np.cumsum(starts) - 1
        return cell, order[starts]
    # A combination's cell number is the count of smaller codes that occur.
    row_of_code = np.full(possible_codes, -1)
    row_of_code[code] = np.arange(len(code))
    occurs = row_of_code >= 0
    return (np.cumsum(occurs) - 1)[code], row_of_code[occurs]


class TimeBuckets:
    """The stored cells of one test, each with `width` sums. New cells are judged first, and then *settled*.

    With `moments`, a merged bucket also keeps its sums weighted by the seconds since its start, for
    `start_time_mixture`. With a `leader`, each accumulator is kept as far back as the leader keeps it, and
    the leader must be settled first.
    """

    def __init__(
        self, spans: Spans, width: int, moments: bool = False, leader: "TimeBuckets | None" = None
    ) -> None:
        self.spans, self.width, self._leader = spans, width, leader
        self._store = CellStore(width * (1 + moments))
        self._new: list[Cells] = []

    def add(self, cells: Cells) -> None:
        """Queue new cells for `take_new`."""
        self._new.append(cells)

    def enter(self, points: Points, sums: Callable[[Ints, int], Floats]) -> None:
        """Add points as new cells, one for each accumulator, bucket and tick.

        `sums(cell, cells)` gets each point's cell number and the number of cells, and returns a row of sums
        for each cell.
        """
        if len(points.accumulator):
            bucket = self.spans.bucket(points.time)
            cell, row = group(points.accumulator, bucket, points.tick)
            self.add(Cells(points.accumulator[row], bucket[row], points.tick[row], sums(cell, len(row))))

    def take_new(self, now: float) -> Cells | None:
        """Remove and return the new cells, with no tick after `now`. Pass them to `settle` once judged."""
        if not self._new:
            return None
        new, self._new = Cells.join(self._new), []
        return new._replace(tick=np.minimum(new.tick, now))

    def kept(self, accumulators: Ints, columns: int | None = None) -> Cells:
        """The settled cells of these accumulators, sorted by accumulator and then by bucket.

        If `columns` is given, only that many of the leading sums are returned.
        """
        return self._columns(accumulators, slice(columns or self.width))

    def moments(self, accumulators: Ints) -> Floats:
        """For the cells that `kept` returns, the sums weighted by the seconds since their bucket's start."""
        return self._columns(accumulators, slice(self.width, None)).sums

    def newest(self, accumulators: Ints) -> Floats:
        """Each accumulator's newest settled bucket, or minus infinity if it has none."""
        first, end = self._store.ranges(accumulators)
        return _taken(self._store.bucket, end - 1, first < end, -np.inf)

    def first(self, accumulators: Ints) -> Floats:
        """Each accumulator's oldest settled bucket, or infinity if it has none."""
        first, end = self._store.ranges(accumulators)
        return _taken(self._store.bucket, first, first < end, np.inf)

    def too_full(self, accumulators: Ints) -> Floats:
        """For each accumulator, the newest start of a span with more than `MAX_EXTENDED_EVENTS` events.

        It is minus infinity if there is no such span.
        """
        accumulator, bucket, _, sums = self.kept(accumulators, COUNTS)
        # Entry i counts the events in the first i cells, so a span's count is a difference of two entries.
        events_before = np.append(0, np.cumsum(events(sums)))
        first, end = (np.searchsorted(accumulator, accumulators, side) for side in ("left", "right"))
        # Corrections can make a count negative, so the running total may dip.
        rising = np.maximum.accumulate(events_before)
        oldest_that_fits = np.minimum(np.searchsorted(rising, events_before[end] - MAX_EXTENDED_EVENTS), end)
        # The span that starts one cell earlier is too full, if the accumulator has such a cell.
        return _taken(bucket, oldest_that_fits - 1, oldest_that_fits > first, -np.inf)

    def needed_from(self, accumulators: Ints) -> Floats:
        """The oldest bucket that each accumulator must keep.

        It keeps its window and its extended spans. It also keeps the bucket that takes a span over
        `MAX_EXTENDED_EVENTS`, since without that bucket a longer span would seem to be within the cap.
        """
        newest = self.newest(accumulators)
        if not self.spans.extends:
            return self.spans.oldest(newest)
        return np.clip(self.too_full(accumulators), self.spans.furthest(newest), self.spans.oldest(newest))

    def totals(self, accumulators: Ints, since: Floats) -> Floats:
        """Each accumulator's settled sums from the bucket of its `since` on, by accumulator and column."""
        store = self._store
        keys = time_key(store.accumulator, store.bucket)
        first = np.searchsorted(keys, time_key(accumulators, self.spans.bucket(since)))
        last = np.searchsorted(store.accumulator, accumulators, side="right")
        totals = np.zeros((len(accumulators), self.width))
        for offset in range(int((last - first).max(initial=0))):  # an accumulator has few buckets
            unfinished = np.flatnonzero(first + offset < last)
            totals[unfinished] += store.sums(first[unfinished] + offset, slice(self.width))
        return totals

    def totals_by_slot(self, accumulators: Ints, since: Floats) -> Floats:
        """As `totals`, but the result has the axes (series, slot, column).

        `accumulators` has the axes (series, slot) and must not be empty. `since` has one entry for each
        series.
        """
        totals = self.totals(accumulators.ravel(), since.repeat(accumulators.shape[1]))
        return totals.reshape(*accumulators.shape, -1)

    def settle(self, new: Cells, cutoff: Callable[[Ints], Floats]) -> None:
        """Store the new cells. In their accumulators, merge old buckets and drop those that have expired.

        `new` must not be empty. `cutoff` maps accumulators to the time before which their evidence is
        discarded.
        """
        store, touched = self._store, distinct(new.accumulator)
        stored = store.positions(touched)
        # One entry for each cell: the stored ones first, and then the new ones.
        accumulator = np.append(store.accumulator[stored], new.accumulator)
        old_bucket = np.append(store.bucket[stored], new.bucket)

        # Find the bucket that each cell now belongs in, and sort those that have not expired by it.
        newest = np.full(touched[-1] + 1, -np.inf)
        np.maximum.at(newest, accumulator, old_bucket)
        oldest = newest.copy()
        oldest[touched] = np.maximum(self.spans.bucket(cutoff(touched)), self.spans.furthest(newest[touched]))
        # Merging must not move a cell to before `oldest`, or the next call would drop it.
        bucket = np.maximum(self.spans.merged(old_bucket, newest[accumulator]), oldest[accumulator])
        unexpired, keys = np.flatnonzero(old_bucket >= oldest[accumulator]), time_key(accumulator, bucket)
        order = unexpired[np.argsort(keys[unexpired], kind="stable")]
        starts = run_starts(keys[order])

        # Most stored cells keep their bucket and have it to themselves. Their sums are not touched.
        stays = starts & run_ends(starts) & (order < len(stored)) & (bucket == old_bucket)[order]
        staying, moving, starts = order[stays], order[~stays], starts[~stays]

        # Of the other cells, those that share a bucket are added to the first of them.
        sums = self._moved_sums(stored, new, moving, (old_bucket - bucket)[moving])
        merged, into = sums.compress(starts, axis=0), np.cumsum(starts)[~starts] - 1
        merged[into[run_starts(into)]] += run_sums(sums.compress(~starts, axis=0), run_starts(into))

        # Replace them in the store. `older` counts the staying cells of the accumulator before each new one.
        store.remove(np.delete(stored, staying))
        added = moving[starts]
        first_staying = np.searchsorted(accumulator[staying], accumulator[added])
        older = np.searchsorted(keys[staying], keys[added]) - first_staying
        store.insert(accumulator[added], older, bucket[added], merged)
        if self.spans.extends:
            self._trim(touched)

    def _moved_sums(self, stored: Ints, new: Cells, chosen: Ints, shift: Floats) -> Floats:
        """The sums and moments of some cells, after each one's bucket has moved `shift` seconds back.

        `chosen` indexes the cells at the positions `stored`, followed by the `new` ones.
        """
        sums, is_new = np.zeros((len(chosen), self._store.width)), chosen >= len(stored)
        sums[~is_new] = self._store.sums(stored[chosen[~is_new]], slice(None))
        sums[is_new, : self.width] = new.sums.take(chosen[is_new] - len(stored), axis=0)
        if self._store.width > self.width:  # moments are measured from the bucket's start
            sums[:, self.width :] += shift[:, None] * sums[:, : self.width]
        return sums

    def _trim(self, accumulators: Ints) -> None:
        """Drop these sorted accumulators' buckets from before `needed_from`, which the leader decides."""
        store, leader = self._store, self._leader or self
        # Only an accumulator that reaches back beyond its window can have any.
        accumulators = accumulators[self.first(accumulators) < self.spans.oldest(leader.newest(accumulators))]
        if len(accumulators):
            stored, needed = store.positions(accumulators), leader.needed_from(accumulators)
            owner = np.searchsorted(accumulators, store.accumulator[stored])
            store.remove(stored[store.bucket[stored] < needed[owner]])

    def drop(self, accumulators: Ints) -> None:
        """Drop all settled cells of these accumulators."""
        self._store.remove(self._store.positions(accumulators))

    def dump(self) -> Parts:
        return self._store.dump()

    def load(self, parts: dict[str, bytes]) -> None:
        self._store.load(parts)

    def _columns(self, accumulators: Ints, columns: slice) -> Cells:
        """These accumulators' settled cells, with only some columns of their sums."""
        store = self._store
        chosen = store.positions(accumulators)
        ticks = np.full(len(chosen), -np.inf)
        return Cells(store.accumulator[chosen], store.bucket[chosen], ticks, store.sums(chosen, columns))


def _taken(values: Floats, index: Ints, exists: Mask, otherwise: float) -> Floats:
    """`values[index]` where `exists`, and `otherwise` elsewhere, where the index may be out of range."""
    found = np.full(np.shape(index), otherwise)
    found[exists] = values[index[exists]]
    return found
