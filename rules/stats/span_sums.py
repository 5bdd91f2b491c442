"""The sums over many spans at many ticks at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import reflected_sum, run_ends, run_starts, running_max
from rules.stats.alpha_allocation import Spans
from rules.stats.sufficient_statistics import COUNTS
from rules.stats.time_buckets import Cells, TimeBuckets, line_time


class SpanSums:
    """Settled and new cells together, as they stood at each tick that the new ones cover.

    Most cells come in the order of their time, and the sum over a span is then the difference of two
    running totals. The others, such as late labels, are summed apart.
    """

    def __init__(self, kept: Cells, new: Cells, time_buckets: TimeBuckets | None = None) -> None:
        self.kept, self.new, self.time_buckets = kept, new, time_buckets
        self._ticks = np.unique(new.tick)
        cells = Cells.join([kept, new])
        arrival = self._arrival(cells.line, np.maximum(cells.tick, self._ticks[0]))
        order = np.argsort(line_time(cells.line, cells.bucket), kind="stable")
        order = order[np.argsort(arrival[order], kind="stable")]
        cells, arrival = cells.where(order), arrival[order]
        late = cells.bucket < running_max(cells.bucket, run_starts(cells.line))
        self.cells = cells.where(~late) if late.any() else cells
        self.late = cells.where(late)
        self._arrivals = arrival[~late]
        self._keys = line_time(self.cells.line, self.cells.bucket)
        self._late_levels: dict[int, tuple[Ints, Floats]] = {}
        late_keys = line_time(self.late.line, self.late.bucket)
        self._late_keys, self._late_arrivals = np.unique(late_keys), arrival[late]
        by_time = np.argsort(late_keys, kind="stable")
        self._late_times = late_keys[by_time]
        # When all the late cells before each had arrived.
        self._late_complete = np.maximum.accumulate(np.append(-1, self._late_arrivals[by_time]))
        self._late_by_time = by_time

    @property
    def whole(self) -> "SpanSums":
        """The timeline whose spans reach the newest event."""
        return self

    def over(self, other: "SpanSums") -> "SpanSums":
        """The other timeline's cells, in spans that end where this one's do."""
        return other

    @cached_property
    def _totals(self) -> Floats:
        return _running(self.cells.sums)

    @cached_property
    def _late_totals(self) -> tuple[Floats, Floats]:
        """In the order of arrival, and in that of time."""
        return _running(self.late.sums), _running(self.late.sums[self._late_by_time])

    @cached_property
    def counts(self) -> "SpanSums":
        """The same with only a tally's first columns, which are far cheaper to sum."""
        kept, new = (cells._replace(sums=cells.sums[:, :COUNTS]) for cells in (self.kept, self.new))
        return SpanSums(kept, new)

    def position(self, lines: Ints, ticks: Floats) -> Ints:
        """How many of `cells` lie in earlier lines, or in this one and had arrived by the tick."""
        return np.searchsorted(self._arrivals, self._arrival(lines, ticks), side="right")

    def newest(self, lines: Ints, ticks: Floats) -> Floats:
        """Each line's newest bucket at a tick; minus infinity while it has none."""
        last = self.position(lines, ticks) - 1
        return np.where((last >= 0) & (self.cells.line[last] == lines), self.cells.bucket[last], -np.inf)

    def sums(self, lines: Ints, ticks: Floats, starts: Floats) -> Floats:
        """For each line and tick, the sums over the spans that begin at its row of `starts`."""
        keys = line_time(lines[:, None], starts)
        end = self.position(lines, ticks)[:, None]
        sums: Floats = self._totals[end] - self._totals[np.minimum(np.searchsorted(self._keys, keys), end)]
        if len(self._late_keys) and len(some := np.flatnonzero(np.isin(lines, self.late.line, kind="table"))):
            sums[some] += self._late_sums(lines[some], ticks[some], keys[some])
        return sums

    def richest(
        self, lines: Ints, since: Floats, gains: Callable[[Ints, Floats], Floats], slack: float = 0
    ) -> Floats:
        """For each of `cells` in these lines, the most that any bet has won since any start (a CUSUM).

        `since` is indexed by line. `gains` turns cells' lines and sums into winnings, by bet and cell. Starts
        among the settled cells are given `slack` more.
        """
        used = np.isin(self.cells.line, lines, kind="table")
        used[used] = self.cells.bucket[used] >= since[self.cells.line[used]]
        richest = np.zeros(len(used))
        if used.any():
            line, settled = self.cells.line[used], np.flatnonzero(self.cells.tick[used] == -np.inf)
            won = gains(line, self.cells.sums[used])
            won[:, settled[run_ends(run_starts(line[settled]))]] += slack
            richest[used] = reflected_sum(won, run_starts(line)).max(axis=0)
        return richest

    def _arrival(self, lines: Ints, ticks: Floats) -> Ints:
        return lines * (len(self._ticks) + 1) + np.searchsorted(self._ticks, ticks, side="right")

    def _late_sums(self, lines: Ints, ticks: Floats, keys: Ints) -> Floats:
        """Once all that is older than a span has arrived, its sum is again a difference of two totals."""
        arrival, older = self._arrival(lines, ticks)[:, None], np.searchsorted(self._late_times, keys)
        arrived, by_time = self._late_totals
        sums: Floats = arrived[np.searchsorted(self._late_arrivals, arrival, side="right")] - by_time[older]
        look, span = np.nonzero(self._late_complete[older] > arrival)
        sums[look, span] = self._late_blocks(lines[look], ticks[look], keys[look, span])
        return sums

    def _late_blocks(self, lines: Ints, tick: Floats, keys: Ints) -> Floats:
        """A span covers a range of the late buckets. That is cut into aligned blocks of 1, 2, 4, ... buckets,
        as in a segment tree, and each block has running totals over the ticks."""
        # A late cell that has arrived is older than its line's newest.
        newest = line_time(lines, np.maximum(self.newest(lines, tick), 0))
        low, high = (np.searchsorted(self._late_keys, ends) for ends in (keys, newest))
        sums = np.zeros((len(low), self.late.sums.shape[1]), self.late.sums.dtype)
        level = 0
        while (going := low < high).any():
            arrivals, totals = self._late_level(level)
            for edge, inward in ((low, 1), (high, -1)):
                odd = np.flatnonzero(going & (edge & 1 == 1))
                block = edge[odd] + min(inward, 0)
                first = np.searchsorted(arrivals, block * (len(self._ticks) + 1))
                last = np.searchsorted(arrivals, self._arrival(block, tick[odd]), side="right")
                sums[odd] += totals[last] - totals[first]
                edge[odd] += inward
            low, high, level = low >> 1, high >> 1, level + 1
        return sums

    def _late_level(self, level: int) -> tuple[Ints, Floats]:
        if level not in self._late_levels:
            block = np.searchsorted(self._late_keys, line_time(self.late.line, self.late.bucket)) >> level
            arrivals = self._arrival(block, self.late.tick)
            order = np.argsort(arrivals)
            last = run_ends(run_starts(arrivals[order]))
            totals = _running(self.late.sums[order])
            self._late_levels[level] = arrivals[order][last], totals[np.append(True, last)]
        return self._late_levels[level]


class PastSpanSums(SpanSums):
    """The same, with spans that end by their tick, for history that came after newer events.

    They leave out the merged bucket that holds the tick, since that may reach beyond it, and are not tapered.
    """

    def __init__(self, whole: SpanSums, spans: Spans) -> None:
        super().__init__(whole.kept, whole.new)
        self._whole, self._spans = whole, spans

    @property
    def whole(self) -> SpanSums:
        return self._whole

    @cached_property
    def counts(self) -> SpanSums:
        return PastSpanSums(self.whole.counts, self._spans)

    def sums(self, lines: Ints, ticks: Floats, starts: Floats) -> Floats:
        ends = self._spans.merged(ticks, np.maximum(self.newest(lines, ticks), ticks))[:, None]
        sums: Floats = self.whole.sums(lines, ticks, np.minimum(starts, ends))
        return sums - self.whole.sums(lines, ticks, ends)


def _running(sums: Floats) -> Floats:
    totals = np.zeros((len(sums) + 1, sums.shape[1]), sums.dtype)
    np.cumsum(sums, axis=0, out=totals[1:])
    return totals
