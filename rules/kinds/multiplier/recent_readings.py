"""Each series' newest readings, for a kind that looks at their trend."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rules.core.frame import Floats, Ints, Mask
from rules.state import Parts


class RecentReadings:
    """`table[series]` holds a row for each reading, newest last, after rows of NaN if there are too few."""

    def __init__(self, length: int, width: int) -> None:
        self.table: Floats = np.empty((0, length, width))
        self._changed: set[int] = set()

    def reserve(self, series: Ints | int) -> None:
        missing = int(np.max(series, initial=-1)) + 1 - len(self.table)
        if missing > 0:
            self.table = np.concatenate([self.table, np.full((missing, *self.table.shape[1:]), np.nan)])

    def put(self, series: Ints, rows: Floats | float) -> None:
        self.reserve(series)
        self.table[series] = rows
        self._changed.update(series.tolist())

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
        length = self.table.shape[1]
        at = np.arange(len(starts)) + np.cumsum(starts) * length
        chain = np.empty((at[-1] + 1, self.table.shape[2]))
        chain[at] = rows
        chain[at[starts, None] - np.arange(length, 0, -1)] = self.table[series]
        return chain, at

    def keep(self, series: Ints, chain: Floats, ends: Ints) -> None:
        """Make the rows of a chain up to each of `ends` the history of its series."""
        self.put(series, windows(chain, self.table.shape[1], ends))

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        filled = {series: self.table[series][~np.isnan(self.table[series, :, 0])] for series in changed}
        return {str(series): rows.astype("<f8").tobytes() or None for series, rows in filled.items()}

    def load(self, parts: dict[str, bytes]) -> None:
        self.reserve(np.array(list(map(int, parts)), np.int64))
        for series, blob in parts.items():
            rows = np.frombuffer(blob, "<f8").reshape(-1, self.table.shape[2])
            self.table[int(series), -len(rows) :] = rows


def windows(table: Floats, length: int, ends: Ints) -> Floats:
    """The `length` rows up to each of these."""
    return np.moveaxis(sliding_window_view(table, length, axis=0)[ends - length + 1], -1, 1)
