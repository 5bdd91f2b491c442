"""Stores the settled cells of `TimeBuckets`, so that changing a few moves and saves only their own sums."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import distinct
from rules.state import Parts, Segments

_ACCUMULATOR, _BUCKET, _SUMS = range(3)  # the columns of the table; the sums fill all from `_SUMS` on
_FREE = -1  # the accumulator of a row that holds no cell


class CellStore:
    """A table of settled cells, with an index that is sorted by accumulator and then by bucket.

    The arrays `accumulator` and `bucket` are that index, and a cell's *position* is its place in them. Each
    cell's `width` sums lie in a row of the table, where they stay until the cell is removed.
    """

    def __init__(self, width: int) -> None:
        self.width = width
        self.accumulator, self.bucket, self._row = np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)
        # The stored column `line` holds the accumulator.
        self._dtype = np.dtype([("line", "f8"), ("bucket", "f8"), ("sums", "f8", (width,))])
        self._table, self._changed = np.empty((0, _SUMS + width)), np.empty(0, bool)
        self._free, self._rows_used = np.empty(0, np.int64), 0
        self._segments = Segments()

    def ranges(self, accumulators: Ints) -> tuple[Ints, Ints]:
        """For each accumulator, the position of its first cell, and the one after its last."""
        first = self.accumulator.searchsorted(accumulators)
        return first, self.accumulator.searchsorted(accumulators, "right")

    def positions(self, accumulators: Ints) -> Ints:
        """The positions of all cells of these accumulators, in order. An accumulator may be repeated."""
        first, end = self.ranges(distinct(accumulators.ravel()))
        counts = end - first
        # All the ranges from `first` to `end`, concatenated without a loop.
        positions: Ints = np.arange(counts.sum()) + np.repeat(end - np.cumsum(counts), counts)
        return positions

    def sums(self, positions: Ints, columns: slice) -> Floats:
        """Some columns of the sums of the cells at these positions, with the axes (cell, column)."""
        sums: Floats = self._table[:, _SUMS:][self._row[positions], columns]
        return sums

    def remove(self, positions: Ints) -> None:
        """Delete the cells at these positions, which must be distinct, and free their rows of the table."""
        if not len(positions):
            return
        rows, kept = self._row[positions], np.ones(len(self._row), bool)
        kept[positions] = False
        self._table[rows, _ACCUMULATOR], self._changed[rows] = _FREE, True
        self._free = np.append(self._free, rows)
        self.accumulator, self.bucket, self._row = self.accumulator[kept], self.bucket[kept], self._row[kept]

    def insert(self, accumulator: Ints, older: Ints, bucket: Floats, sums: Floats) -> None:
        """Add cells, which are sorted by accumulator and bucket.

        For each, `older` is how many cells of its accumulator already in the store have an older bucket.
        """
        rows = self._take_rows(len(bucket))
        self._table[rows, _ACCUMULATOR], self._table[rows, _BUCKET] = accumulator, bucket
        self._table[rows, _SUMS:], self._changed[rows] = sums, True
        # A new cell follows the stored cells of lower accumulators, its `older` ones, and earlier new cells.
        positions = self.accumulator.searchsorted(accumulator) + older + np.arange(len(rows))
        is_old = np.ones(len(self._row) + len(rows), bool)
        is_old[positions] = False

        def interleaved(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
            """One array with `new` at `positions`, and `old` everywhere else."""
            both = np.empty(len(is_old), old.dtype)
            both[is_old], both[positions] = old, new
            return both

        self.accumulator = interleaved(self.accumulator, accumulator)
        self.bucket = interleaved(self.bucket, bucket)
        self._row = interleaved(self._row, rows)

    def dump(self) -> Parts:
        """The parts that save the rows which have changed. A store that has become empty is deleted."""
        changed = np.flatnonzero(self._changed)
        self._changed[changed] = False
        if len(changed) and not len(self._row):
            self._free, self._rows_used = self._free[:0], 0
            return self._segments.clear()
        return self._segments.dump(changed, self._dtype.itemsize, self._saved_rows)

    def load(self, parts: dict[str, bytes]) -> None:
        """Restore the table that `dump` saved, and rebuild the sorted list of cells from it."""
        if not parts:
            return
        rows = self._segments.load(parts, self._dtype.names or ())
        self._table = rows.view(float).reshape(len(rows), _SUMS + self.width)
        accumulator, bucket = self._table[:, _ACCUMULATOR].astype(np.int64), self._table[:, _BUCKET]
        order = np.lexsort((bucket, accumulator))  # the free rows sort first
        self._free, self._row = np.split(order, [np.count_nonzero(accumulator == _FREE)])
        self.accumulator, self.bucket = accumulator[self._row], bucket[self._row]
        self._changed, self._rows_used = np.zeros(len(rows), bool), len(rows)

    def _saved_rows(self, numbers: Ints) -> NDArray[Any]:
        """A copy of these rows of the table in their stored form. The old sums of a free row are zeroed."""
        rows = self._table.take(numbers, axis=0)
        rows[rows[:, _ACCUMULATOR] == _FREE, _BUCKET:] = 0
        return rows.view(self._dtype)[:, 0]

    def _take_rows(self, count: int) -> Ints:
        """Allocate `count` rows of the table, and grow it by half if it is full.

        Free rows are reused first. Of those, the most recently freed are taken, since they must be saved
        anyway.
        """
        self._free, reused = np.split(self._free, [max(len(self._free) - count, 0)])
        fresh = np.arange(self._rows_used, self._rows_used + count - len(reused))
        self._rows_used += len(fresh)
        if self._rows_used > len(self._table):
            table = np.zeros((self._rows_used * 3 // 2, self._table.shape[1]))
            table[: len(self._table)] = self._table
            self._table, self._changed = table, np.pad(self._changed, (0, len(table) - len(self._changed)))
        return np.append(reused, fresh)
