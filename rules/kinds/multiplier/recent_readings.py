"""Keeps a fixed number of each series' newest readings, and saves them as a ring buffer."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rules.core.frame import Floats, Ints, Mask
from rules.state import Parts, Segments
from rules.state.incrementally_saved_tables import Table


class RecentReadings:
    """`table[series]` holds a row for each reading, newest last, after rows of NaN if there are too few.

    It is saved as a ring for each series, so that a new reading rewrites only the row that it replaces.
    A saved row has the reading's `values`, and its `count` among the series' readings, from 1.
    """

    def __init__(self, length: int, width: int) -> None:
        self.table: Floats = np.empty((0, length, width))
        self._length, self._dtype = length, np.dtype([("count", "i8"), ("values", "f8", (width,))])
        # For each series, the count of its newest row, and how many of its newest rows have yet to be saved.
        self._count, self._unsaved = np.empty(0, np.int64), np.empty(0, np.int64)
        self._segments = Segments()

    def reserve(self, series: Ints | int) -> None:
        missing = int(np.max(series, initial=-1)) + 1 - len(self.table)
        if missing > 0:
            self.table = np.concatenate([self.table, np.full((missing, *self.table.shape[1:]), np.nan)])
            self._count, self._unsaved = (np.pad(old, (0, missing)) for old in (self._count, self._unsaved))

    def put(self, series: Ints, rows: Floats | float) -> None:
        """Overwrite these series' rows. The new rows must not hold more readings than the old ones."""
        self.reserve(series)
        self.table[series], self._unsaved[series] = rows, self._count[series]

    def has(self, series: Ints) -> Mask:
        """Which of these series have a row."""
        known = series < len(self.table)
        known[known] = ~np.isnan(self.table[series[known], -1, 0])
        return known

    def rewind(self, series: Ints, column: int, first: Floats) -> None:
        """Drop each series' rows whose value in a rising column is `first` or more."""
        self.reserve(series)
        old = self.table[series]
        dropped = (old[:, :, column] >= first[:, None]).sum(axis=1)
        shifted = (np.arange(old.shape[1]) - dropped[:, None])[:, :, None]
        self.put(series, np.where(shifted < 0, np.nan, np.take_along_axis(old, shifted, axis=1)))

    def chain(self, series: Ints, starts: Mask, rows: Floats) -> tuple[Floats, Ints]:
        """One table of each series' history followed by its new rows, and where those lie in it.

        `starts` marks the first new row of each of `series`.
        """
        at = np.arange(len(starts)) + np.cumsum(starts) * self._length
        chain = np.empty((at[-1] + 1, self.table.shape[2]))
        chain[at] = rows
        chain[at[starts, None] - np.arange(self._length, 0, -1)] = self.table[series]
        return chain, at

    def keep(self, series: Ints, chain: Floats, ends: Ints) -> None:
        """Make the rows of a chain up to each of `ends` the history of its series."""
        added = np.diff(ends, prepend=-1) - self._length
        self.table[series] = windows(chain, self._length, ends)
        self._count[series] += added
        self._unsaved[series] += added

    def dump(self) -> Parts:
        unsaved, self._unsaved = np.minimum(self._unsaved, self._length), np.zeros_like(self._unsaved)
        series = np.arange(len(unsaved)).repeat(unsaved)
        age = np.cumsum(unsaved)[series] - 1 - np.arange(len(series))
        numbers = series * self._length + (self._count[series] - 1 - age) % self._length
        return self._segments.dump(numbers, self._dtype.itemsize, self._saved_rows)

    def load(self, parts: dict[str, bytes]) -> None:
        if not parts:
            return
        rows = self._segments.load(parts, self._dtype.names or ())
        numbers = np.flatnonzero(rows["count"])
        series, count = numbers // self._length, rows["count"][numbers]
        self.reserve(series)
        np.maximum.at(self._count, series, count)
        self.table[series, count - self._count[series] - 1] = rows["values"][numbers]

    def _saved_rows(self, numbers: Ints) -> Table:
        series, place = np.divmod(numbers, self._length)
        age, rows = (self._count[series] - 1 - place) % self._length, np.empty(len(numbers), self._dtype)
        rows["count"], rows["values"] = self._count[series] - age, self.table[series, -1 - age]
        return rows


def windows(table: Floats, length: int, ends: Ints) -> Floats:
    """The `length` rows up to each of these."""
    return np.moveaxis(sliding_window_view(table, length, axis=0)[ends - length + 1], -1, 1)
