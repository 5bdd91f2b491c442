"""An index in memory from hashes to the positions of a log's newest rows."""

import numpy as np

from rules.core.frame import Ints
from rules.core.hashing import Keys
from rules.core.sorted_runs import group_order

GROWTH = 6
"""Each run is at least this many times as long as the next, so twenty million rows need only a few."""
MIN_RUN = 2048


class HashIndex:
    """Sorted runs, oldest first, that merge as in a log-structured merge tree. A hash may repeat."""

    def __init__(self) -> None:
        self._runs: list[tuple[Keys, Ints]] = []
        self._start = self._end = self._compacted_to = 0

    def add(self, keys: Keys, position: int) -> None:
        """Index hashes that lie at consecutive positions, starting at `position`."""
        order, _ = group_order(keys)
        keys, positions, self._end = keys[order], order + position, position + len(keys)
        while self._runs and len(self._runs[-1][0]) < max(GROWTH * len(keys), MIN_RUN):
            older, older_positions = self._runs.pop()
            new = np.searchsorted(older, keys, "right") + np.arange(len(keys))
            old = np.ones(len(older) + len(keys), bool)
            old[new] = False
            merged, merged_positions = np.empty(len(old), np.uint64), np.empty(len(old), np.int64)
            merged[new], merged[old] = keys, older
            merged_positions[new], merged_positions[old] = positions, older_positions
            keys, positions = merged, merged_positions
        self._runs.append((keys, positions))

    def forget(self, start: int) -> None:
        """Forget the positions before `start`. Their memory is freed once they are a fifth of all."""
        self._start = start
        if 4 * (start - self._compacted_to) > self._end - start:
            runs = ((keys, positions, positions >= start) for keys, positions in self._runs)
            self._runs = [(keys[kept], positions[kept]) for keys, positions, kept in runs if kept.any()]
            self._compacted_to = start

    def newest(self, keys: Keys) -> Ints:
        """The last position of each hash, or -1. It is fastest if the hashes are sorted."""
        found = np.full(len(keys), -1)
        for run, positions in self._runs:
            at = np.searchsorted(run, keys, "right") - 1
            hit = run[at] == keys
            found[hit] = positions[at[hit]]
        found[found < self._start] = -1
        return found

    def every(self, keys: Keys) -> Ints:
        """All positions of these distinct hashes."""
        found = [np.zeros(0, np.int64)]
        for run, positions in self._runs:
            ends = np.searchsorted(run, keys, "right")
            hit = run[ends - 1] == keys
            ends = ends[hit]
            counts = ends - np.searchsorted(run, keys[hit])
            found.append(positions[np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())])
        every = np.concatenate(found)
        return every[every >= self._start]
