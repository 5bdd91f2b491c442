"""Sums the *late* cells of a span: those that arrived after a cell with a newer bucket.

A span holds the cells that had arrived by its tick and are not older than its start. For late cells the order
of arrival is not the order of time, so one table of prefix sums is not enough.
"""

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_ends, run_starts
from rules.stats.spans.time_buckets import Cells, time_key


def arrival_key(group: Ints, ticks: Floats, all_ticks: Floats) -> Ints:
    """An integer key that sorts by `group`, such as an accumulator, and then by tick.

    Each tick is replaced by its rank among `all_ticks`, which are sorted and distinct.
    """
    return group * (len(all_ticks) + 1) + np.searchsorted(all_ticks, ticks, side="right")


def prefix_sums(sums: Floats) -> Floats:
    """Row i of the result is the sum of the first i rows of `sums`, which has the axes (row, column)."""
    totals = np.zeros((len(sums) + 1, sums.shape[1]), sums.dtype)
    np.cumsum(sums, axis=0, out=totals[1:])
    return totals


class LateCells:
    """An index of late cells, for summing those that lie in a span and had arrived by a tick.

    `arrivals` holds each cell's `arrival_key`, and the cells must be sorted by it. `all_ticks` holds the
    sorted, distinct ticks from which those keys were made.
    """

    def __init__(self, cells: Cells, arrivals: Ints, all_ticks: Floats) -> None:
        self._cells, self._arrivals, self._all_ticks = cells, arrivals, all_ticks
        keys = time_key(cells.accumulator, cells.bucket)
        by_time = np.argsort(keys, kind="stable")
        self._times = keys[by_time]
        self._totals_by_arrival = prefix_sums(cells.sums)
        self._totals_by_time = prefix_sums(cells.sums[by_time])
        # Entry i is the arrival key by which the i oldest cells had all arrived.
        self._complete = np.maximum.accumulate(np.append(-1, arrivals[by_time]))
        # The leaves of the segment tree are the distinct buckets. Its levels are built when first needed.
        self._leaves, self._leaf_of_cell = np.unique(keys, return_inverse=True)
        self._levels: dict[int, tuple[Ints, Floats, Ints]] = {}

    def sums(self, accumulators: Ints, ticks: Floats, start_keys: Ints, newest: Floats) -> Floats:
        """The sums of the late cells in spans, with the axes (look, span, column).

        `start_keys` holds the `time_key` of each start, by look and span. `newest` is each look's newest
        bucket of any cell, late or not.

        If every late cell before a span's start has arrived, the sum is all that has arrived minus all that
        is older. The remaining spans need the segment tree.
        """
        arrival = arrival_key(accumulators, ticks, self._all_ticks)[:, None]
        arrived = np.searchsorted(self._arrivals, arrival, side="right")
        older = np.searchsorted(self._times, start_keys)
        sums: Floats = self._totals_by_arrival[arrived] - self._totals_by_time.take(older, axis=0)
        look, span = np.nonzero(self._complete[older] > arrival)
        # Late cells that have arrived are older than their accumulator's newest bucket.
        end_keys = time_key(accumulators[look], np.maximum(newest[look], 0))
        sums[look, span] = self._range_sums(start_keys[look, span], end_keys, ticks[look])
        return sums

    def _range_sums(self, start_keys: Ints, end_keys: Ints, ticks: Floats) -> Floats:
        """For each range of `time_key`s, the sum of the cells in it that had arrived by its tick.

        This is a bottom-up query of a segment tree. The range of leaves is cut into aligned blocks of 1, 2,
        4, ... leaves, and each block has prefix sums over the ticks.
        """
        # At each level, a range still lacks the blocks from `low` up to, but not including, `high`.
        low, high = (np.searchsorted(self._leaves, keys) for keys in (start_keys, end_keys))
        sums = np.zeros((len(low), self._cells.sums.shape[1]), self._cells.sums.dtype)
        level, tick_rank = 0, np.searchsorted(self._all_ticks, ticks, side="right")
        while (unfinished := low < high).any():
            arrivals, totals, firsts = self._level(level)
            # An odd edge of the range cuts a block of the next level in half, so add that half now.
            for edge, inward in ((low, 1), (high, -1)):
                odd = np.flatnonzero(unfinished & (edge & 1 == 1))
                block = edge[odd] + min(inward, 0)  # the block at `low`, or the one just below `high`
                arrival = block * (len(self._all_ticks) + 1) + tick_rank[odd]  # as in `arrival_key`
                end = np.searchsorted(arrivals, arrival, side="right")
                arrived_in_block = totals.take(end, axis=0) - totals.take(firsts[block], axis=0)
                sums[odd] = sums.take(odd, axis=0) + arrived_in_block
                edge[odd] += inward
            low, high, level = low >> 1, high >> 1, level + 1
        return sums

    def _level(self, level: int) -> tuple[Ints, Floats, Ints]:
        """One level of the segment tree, whose blocks each cover 2^level leaves. It is built once.

        Returns the sorted `arrival_key`s of each block and tick, the prefix sums up to each key, and the
        index of each block's first key.
        """
        if level not in self._levels:
            block = self._leaf_of_cell >> level
            arrivals = arrival_key(block, self._cells.tick, self._all_ticks)
            order = np.argsort(arrivals)
            last = run_ends(run_starts(arrivals[order]))  # of the cells that share a key
            totals = prefix_sums(self._cells.sums[order])
            firsts = np.flatnonzero(run_starts(block[order][last]))
            self._levels[level] = arrivals[order][last], totals[np.append(True, last)], firsts
        return self._levels[level]
