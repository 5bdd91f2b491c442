"""Queries for the sums over many spans at many ticks at once."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import reflected_sum, run_ends, run_starts, running_max
from rules.stats.alpha_allocation import Spans
from rules.stats.numerics import logsumexp
from rules.stats.sufficient_statistics import COUNTS
from rules.stats.time_buckets import Cells, Difference, TimeBuckets, time_key

# For a CUSUM outside this range, averaging over fractions seldom changes whether a step is tested.
_WORTH_AVERAGING = (4, 25)


class SpanSums:
    """The settled (`kept`) and `new` cells together, as they stood at each tick that the new cells cover.

    Most cells arrive in order of time, so the sum over a span is the difference of two prefix sums. These are
    `cells`. The others, such as late labels, are `late`, and are summed separately. `time_buckets` is needed
    only for a mixture over start times.
    """

    def __init__(self, kept: Cells, new: Cells, time_buckets: TimeBuckets | Difference | None = None) -> None:
        self.kept, self.new, self.time_buckets = kept, new, time_buckets
        self._ticks = np.unique(new.tick)
        cells = Cells.join([kept, new])
        # Sort by accumulator, tick and bucket. A cell is late if one with a newer bucket precedes it.
        arrival = self._arrival(cells.accumulator, np.maximum(cells.tick, self._ticks[0]))
        order = np.argsort(time_key(cells.accumulator, cells.bucket), kind="stable")
        order = order[np.argsort(arrival[order], kind="stable")]
        cells, arrival = cells.where(order), arrival[order]
        late = cells.bucket < running_max(cells.bucket, run_starts(cells.accumulator))
        self.cells = cells.where(~late) if late.any() else cells
        self.late = cells.where(late)
        # `cells` is sorted both by arrival and by time, so either key can be searched.
        self._arrivals = arrival[~late]
        self._keys = time_key(self.cells.accumulator, self.cells.bucket)

        # `late` is sorted only by arrival, so it needs a second order, by time.
        self._late_arrivals = arrival[late]
        late_keys = time_key(self.late.accumulator, self.late.bucket)
        self._late_by_time = np.argsort(late_keys, kind="stable")
        self._late_times = late_keys[self._late_by_time]
        # Entry i is the arrival key by which the i oldest late cells had all arrived.
        self._late_complete = np.maximum.accumulate(np.append(-1, self._late_arrivals[self._late_by_time]))
        # For the segment tree: the distinct late buckets, each late cell's number among them, and the levels.
        self._late_keys, self._late_buckets = np.unique(late_keys, return_inverse=True)
        self._late_levels: dict[int, tuple[Ints, Floats, Ints]] = {}

    @property
    def whole(self) -> "SpanSums":
        """The same cells, with spans that reach the newest event. This differs only for `PastSpanSums`."""
        return self

    def over(self, other: "SpanSums") -> "SpanSums":
        """The cells of `other`, with spans that end where this object's spans end.

        Here they end at the newest event, as those of `other` do. Subclasses that end them sooner override
        this.
        """
        return other

    def last_bucket(self, newest: Floats, ticks: Floats) -> Floats:
        """Where each look's spans end, for measuring their length."""
        return newest

    def until(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats | None:
        """The time before which each look's events lie, or None if its spans reach the newest event."""
        return None

    @cached_property
    def _totals(self) -> Floats:
        return _prefix_sums(self.cells.sums)

    @cached_property
    def _late_totals(self) -> tuple[Floats, Floats]:
        """The prefix sums of the late cells, in order of arrival and in order of time."""
        return _prefix_sums(self.late.sums), _prefix_sums(self.late.sums[self._late_by_time])

    @cached_property
    def counts(self) -> "SpanSums":
        """The same cells with only the first `COUNTS` columns, which are much cheaper to sum."""
        kept, new = (cells._replace(sums=cells.sums[:, :COUNTS]) for cells in (self.kept, self.new))
        return SpanSums(kept, new)

    def position(self, accumulators: Ints, ticks: Floats) -> Ints:
        """For each accumulator and tick, the index in `cells` just after the last that it had by then."""
        return np.searchsorted(self._arrivals, self._arrival(accumulators, ticks), side="right")

    def newest(self, accumulators: Ints, ticks: Floats) -> Floats:
        """Each accumulator's newest bucket as of its tick, or minus infinity if it had none."""
        last = self.position(accumulators, ticks) - 1
        return np.where(
            (last >= 0) & (self.cells.accumulator[last] == accumulators), self.cells.bucket[last], -np.inf
        )

    def sums(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """The sums over spans, with the axes (look, span, column).

        `accumulators` and `ticks` have one entry for each look, and `starts` has the axes (look, span). A
        span holds the cells from its start on that had arrived by the tick.
        """
        keys = time_key(accumulators[:, None], starts)
        end = self.position(accumulators, ticks)[:, None]
        first = np.minimum(np.searchsorted(self._keys, keys), end)
        sums: Floats = self._totals.take(end, axis=0) - self._totals.take(first, axis=0)
        if len(self._late_keys):
            has_late = np.flatnonzero(np.isin(accumulators, self.late.accumulator, kind="table"))
            if len(has_late):
                sums[has_late] += self._late_sums(accumulators[has_late], ticks[has_late], keys[has_late])
        return sums

    def sums_by_slot(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """As `sums`, with `accumulators` by look and slot, and the axes (look, span, slot, column)."""
        slots = accumulators.shape[1]
        sums = self.sums(accumulators.ravel(), ticks.repeat(slots), starts.repeat(slots, axis=0))
        return sums.reshape(*accumulators.shape, *sums.shape[1:]).swapaxes(1, 2)

    def cusum(
        self,
        accumulators: Ints,
        since: Floats,
        log_e_values: Callable[[Ints, Floats], Floats],
        slack: float = 0,
        log_weights: Floats | None = None,
    ) -> Floats:
        """For each of `cells`, the highest log e-value of any betting fraction over any span that ends there.

        This is the CUSUM statistic of Page (1954), "Continuous inspection schemes", Biometrika 41. Only cells
        of these `accumulators` count, from `since` on, which is indexed by accumulator. The others get 0.

        `log_e_values` maps cells' accumulators and sums to an array with the axes (fraction, cell). Spans
        that start among the settled cells get `slack` added, since merged buckets hide their best start.
        With `log_weights`, a high result is that of the weighted average over fractions, which is lower.
        """
        used = np.isin(self.cells.accumulator, accumulators, kind="table")
        used[used] = self.cells.bucket[used] >= since[self.cells.accumulator[used]]
        cusum = np.zeros(len(used))
        if used.any():
            cells = self.cells.where(used)
            increments = _with_slack(log_e_values(cells.accumulator, cells.sums), cells, slack)
            cusum[used] = _over_fractions(
                reflected_sum(increments, run_starts(cells.accumulator)), log_weights
            )
        return cusum

    def cusum_at(
        self,
        accumulators: Ints,
        ticks: Floats,
        since: Floats,
        log_e_values: Callable[[Ints, Floats], Floats],
        slack: float = 0,
        log_weights: Floats | None = None,
    ) -> Floats:
        """For each accumulator and tick, a bound on `cusum` that allows for late cells.

        It takes all cells up to the newest bucket in order of time, as if none were late. Those that had not
        arrived by the tick can have lowered that by no more than their losses, so these are added back.
        """
        wanted = accumulators[run_starts(accumulators)]
        if not np.isin(wanted, self.late.accumulator).any():
            by_cell = self.cusum(wanted, since, log_e_values, slack, log_weights)
            return by_cell[self.position(accumulators, ticks) - 1]
        cells, keys = (
            Cells.join([self.cells, self.late]),
            np.append(self._keys, self._late_keys[self._late_buckets]),
        )
        used = np.flatnonzero(np.isin(cells.accumulator, wanted, kind="table"))
        used = used[cells.bucket[used] >= since[cells.accumulator[used]]]
        if not len(used):
            return np.zeros(len(ticks))
        used = used[np.argsort(keys[used], kind="stable")]
        cells, arrivals = cells.where(used), np.append(self._arrivals, self._late_arrivals)[used]
        increments = log_e_values(cells.accumulator, cells.sums)
        losses, by_arrival = np.maximum(-increments, 0).T, np.argsort(arrivals, kind="stable")
        by_time = reflected_sum(_with_slack(increments, cells, slack), run_starts(cells.accumulator))
        newest = time_key(accumulators, np.nan_to_num(self.newest(accumulators, ticks), neginf=0))
        no_newer = np.searchsorted(keys[used], newest, side="right")
        arrived = np.searchsorted(arrivals[by_arrival], self._arrival(accumulators, ticks), side="right")
        outstanding = _prefix_sums(losses)[no_newer] - _prefix_sums(losses[by_arrival])[arrived]
        return _over_fractions(by_time[:, no_newer - 1] + outstanding.T, log_weights)

    def _arrival(self, accumulators: Ints, ticks: Floats) -> Ints:
        """An integer key that sorts by accumulator and then by tick."""
        return accumulators * (len(self._ticks) + 1) + np.searchsorted(self._ticks, ticks, side="right")

    def _late_sums(self, accumulators: Ints, ticks: Floats, keys: Ints) -> Floats:
        """The late cells' part of `sums`. `keys` holds the `time_key` of each start, by look and span.

        If every late cell before a span's start has arrived, the sum is all that has arrived minus all that
        is older. The remaining spans need `_late_blocks`.
        """
        arrival = self._arrival(accumulators, ticks)[:, None]
        cells_arrived = np.searchsorted(self._late_arrivals, arrival, side="right")
        cells_older = np.searchsorted(self._late_times, keys)
        by_arrival, by_time = self._late_totals
        sums: Floats = by_arrival[cells_arrived] - by_time.take(cells_older, axis=0)
        look, span = np.nonzero(self._late_complete[cells_older] > arrival)
        sums[look, span] = self._late_blocks(accumulators[look], ticks[look], keys[look, span])
        return sums

    def _late_blocks(self, accumulators: Ints, tick: Floats, keys: Ints) -> Floats:
        """The sum of late cells in each of a flat list of spans, by a segment tree over the late buckets.

        A span covers a range of those buckets. The range is cut into aligned blocks of 1, 2, 4, ... buckets,
        and each block has prefix sums over the ticks.
        """
        # Late cells that have arrived are older than its accumulator's newest bucket.
        newest = time_key(accumulators, np.maximum(self.newest(accumulators, tick), 0))
        low, high = (np.searchsorted(self._late_keys, ends) for ends in (keys, newest))
        sums = np.zeros((len(low), self.late.sums.shape[1]), self.late.sums.dtype)
        level, tick_rank = 0, np.searchsorted(self._ticks, tick, side="right")  # as in `_arrival`
        while (unfinished := low < high).any():
            arrivals, totals, firsts = self._late_level(level)
            # An odd edge of the range cuts a block of the next level in half, so add that half now.
            for edge, inward in ((low, 1), (high, -1)):
                odd = np.flatnonzero(unfinished & (edge & 1 == 1))
                block = edge[odd] + min(inward, 0)
                end = np.searchsorted(arrivals, block * (len(self._ticks) + 1) + tick_rank[odd], side="right")
                arrived_in_block = totals.take(end, axis=0) - totals.take(firsts[block], axis=0)
                sums[odd] = sums.take(odd, axis=0) + arrived_in_block
                edge[odd] += inward
            low, high, level = low >> 1, high >> 1, level + 1
        return sums

    def _late_level(self, level: int) -> tuple[Ints, Floats, Ints]:
        """One level of the segment tree, whose blocks each cover 2^level late buckets. It is built once.

        Returns the sorted `_arrival` keys of each block and tick, the prefix sums up to each key, and the
        index of each block's first key.
        """
        if level not in self._late_levels:
            block = self._late_buckets >> level
            arrivals = self._arrival(block, self.late.tick)
            order = np.argsort(arrivals)
            last = run_ends(run_starts(arrivals[order]))
            totals = _prefix_sums(self.late.sums[order])
            firsts = np.flatnonzero(run_starts(block[order][last]))
            self._late_levels[level] = arrivals[order][last], totals[np.append(True, last)], firsts
        return self._late_levels[level]


class PastSpanSums(SpanSums):
    """Spans that end at their tick and not at the newest event, for history that arrived after newer events.

    They leave out the merged bucket that holds the tick, since it may reach beyond it. They are not mixed
    over start times.
    """

    def __init__(self, whole: SpanSums, spans: Spans) -> None:
        super().__init__(whole.kept, whole.new)
        self._whole, self._spans = whole, spans

    @property
    def whole(self) -> SpanSums:
        return self._whole

    @cached_property
    def counts(self) -> SpanSums:
        return type(self)(self.whole.counts, self._spans)

    def _ends(self, accumulators: Ints, ticks: Floats) -> Floats:
        """The bucket before which each look's spans end."""
        return self._spans.merged(ticks, np.maximum(self.newest(accumulators, ticks), ticks))

    def until(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        return self._ends(accumulators, ticks)

    def sums(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """A span that ends early is the whole span, less the one that starts at that end."""
        ends = self._ends(accumulators, ticks)[:, None]
        sums: Floats = self.whole.sums(accumulators, ticks, np.minimum(starts, ends))
        return sums - self.whole.sums(accumulators, ticks, ends)


class BackfillSpanSums(PastSpanSums):
    """Past spans that include the bucket of their tick, so that the end of a backfill is tested too."""

    def __init__(self, whole: SpanSums, spans: Spans) -> None:
        super().__init__(whole, spans)
        self._others: dict[SpanSums, SpanSums] = {}

    def last_bucket(self, newest: Floats, ticks: Floats) -> Floats:
        return np.minimum(newest, ticks)

    def over(self, other: SpanSums) -> SpanSums:
        if other not in self._others:
            self._others[other] = BackfillSpanSums(other, self._spans)
        return self._others[other]

    def _ends(self, accumulators: Ints, ticks: Floats) -> Floats:
        return self._spans.bucket(ticks) + self._spans.finest

    def until(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """Settled events in the merged bucket of the tick may lie anywhere before the next start."""
        bucket = time_key(accumulators, super()._ends(accumulators, ticks))
        settled = np.isin(bucket, time_key(self.kept.accumulator, self.kept.bucket))
        next_start = np.where(starts > ticks[:, None], starts, starts[:, :1]).min(axis=1)
        return np.maximum(self._ends(accumulators, ticks), np.where(settled, next_start, -np.inf))


def _with_slack(increments: Floats, cells: Cells, slack: float) -> Floats:
    """Add `slack`, in place, to each accumulator's last settled cell."""
    settled = np.flatnonzero(cells.tick == -np.inf)
    increments[:, settled[run_ends(run_starts(cells.accumulator[settled]))]] += slack
    return increments


def _over_fractions(by_fraction: Floats, log_weights: Floats | None) -> Floats:
    """The highest along the first axis, or the weighted average where that may change a decision."""
    highest: Floats = by_fraction.max(axis=0)
    if log_weights is not None:
        high = np.flatnonzero((highest > _WORTH_AVERAGING[0]) & (highest < _WORTH_AVERAGING[1]))
        highest[high] = logsumexp(by_fraction[:, high].T + log_weights)
    return highest


def _prefix_sums(sums: Floats) -> Floats:
    """Row i of the result is the sum of the first i rows."""
    totals = np.zeros((len(sums) + 1, sums.shape[1]), sums.dtype)
    np.cumsum(sums, axis=0, out=totals[1:])
    return totals
