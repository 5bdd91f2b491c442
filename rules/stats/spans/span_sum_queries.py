"""Computes the sums over many spans at many ticks at once, and the CUSUM that bounds their e-values."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import reflected_sum, run_ends, run_starts, running_max
from rules.stats.numerics import logsumexp
from rules.stats.spans.late_arrival_sums import LateCells, arrival_key, prefix_sums
from rules.stats.spans.time_buckets import Cells, time_key
from rules.stats.sufficient_statistics import COUNTS

CellLogEValues: TypeAlias = Callable[[Ints, Floats], Floats]
"""Maps cells' accumulators and sums to their log e-values, with the axes (betting fraction, cell)."""

# For a CUSUM outside this range, averaging over fractions seldom changes whether a step is tested.
_WORTH_AVERAGING = (4, 25)


class SpanSums:
    """The settled (`kept`) and `new` cells together, as they stood at each tick that the new cells cover.

    Most cells arrive in order of time, so the sum over a span is the difference of two prefix sums. These are
    `cells`. The others, such as late labels, are `late`, and `LateCells` sums them.

    `kept_moments` is given only for a mixture over start times. It returns the `TimeBuckets.moments` of the
    kept cells.

    `new` must not be empty. The kept cells count as arriving at its first tick, so a query for an earlier
    tick finds nothing. Neither set of cells needs to be sorted.
    """

    def __init__(self, kept: Cells, new: Cells, kept_moments: Callable[[], Floats] | None = None) -> None:
        self.kept, self.new, self.kept_moments = kept, new, kept_moments
        self._ticks = np.unique(new.tick)
        cells = Cells.join([kept, new])
        # Sort by accumulator, tick and bucket. A cell is late if one with a newer bucket precedes it.
        arrival = arrival_key(cells.accumulator, np.maximum(cells.tick, self._ticks[0]), self._ticks)
        order = np.argsort(time_key(cells.accumulator, cells.bucket), kind="stable")
        order = order[np.argsort(arrival[order], kind="stable")]
        cells, arrival = cells.where(order), arrival[order]
        late = cells.bucket < running_max(cells.bucket, run_starts(cells.accumulator))
        self.cells = cells.where(~late) if late.any() else cells
        self.late = cells.where(late)
        self._arrivals, self._late_arrivals = arrival[~late], arrival[late]
        # `cells` is sorted both by arrival and by time, so either key can be searched.
        self._keys = time_key(self.cells.accumulator, self.cells.bucket)

    # The next four methods say where spans end. Here that is the newest event, and the subclasses in
    # `early_ending_span_sums` override them.

    @property
    def whole(self) -> "SpanSums":
        """The same cells, with spans that reach the newest event. This differs only for `PastSpanSums`."""
        return self

    def over(self, other: "SpanSums") -> "SpanSums":
        """The cells of `other`, with spans that end where this object's spans end."""
        return other

    def last_bucket(self, newest: Floats, ticks: Floats) -> Floats:
        """Where each look's spans end, for measuring their length. `newest` is its series' newest bucket."""
        return newest

    def until(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats | None:
        """The time before which each look's events lie, or None if its spans reach the newest event."""
        return None

    @cached_property
    def _totals(self) -> Floats:
        return prefix_sums(self.cells.sums)

    @cached_property
    def _late_index(self) -> LateCells:
        return LateCells(self.late, self._late_arrivals, self._ticks)

    @cached_property
    def counts(self) -> "SpanSums":
        """The same cells with only the first `COUNTS` columns, which are much cheaper to sum."""
        kept, new = (cells._replace(sums=cells.sums[:, :COUNTS]) for cells in (self.kept, self.new))
        return SpanSums(kept, new)

    def position(self, accumulators: Ints, ticks: Floats) -> Ints:
        """For each accumulator and tick, the index in `cells` just after its last cell known by that tick."""
        return np.searchsorted(self._arrivals, arrival_key(accumulators, ticks, self._ticks), side="right")

    def newest(self, accumulators: Ints, ticks: Floats) -> Floats:
        """Each accumulator's newest bucket as of its tick, or minus infinity if it had none."""
        last = self.position(accumulators, ticks) - 1
        is_own = (last >= 0) & (self.cells.accumulator[last] == accumulators)
        return np.where(is_own, self.cells.bucket[last], -np.inf)

    def sums(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """The sums over spans, with the axes (look, span, column).

        `accumulators` and `ticks` have one entry for each look, and `starts` has the axes (look, span). A
        span holds the cells from its start on that had arrived by the tick.
        """
        keys = time_key(accumulators[:, None], starts)
        end = self.position(accumulators, ticks)[:, None]
        first = np.minimum(np.searchsorted(self._keys, keys), end)
        sums: Floats = self._totals.take(end, axis=0) - self._totals.take(first, axis=0)
        if len(self._late_arrivals):
            has_late = np.flatnonzero(np.isin(accumulators, self.late.accumulator, kind="table"))
            if len(has_late):
                looks = accumulators[has_late], ticks[has_late]
                sums[has_late] += self._late_index.sums(*looks, keys[has_late], self.newest(*looks))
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
        log_e_values: CellLogEValues,
        slack: float = 0,
        log_weights: Floats | None = None,
    ) -> Floats:
        """For each of `cells`, the highest log e-value of any betting fraction over any span that ends there.

        This is the CUSUM statistic of Page (1954), "Continuous inspection schemes", Biometrika 41. Only cells
        of these `accumulators` count, from `since` on, which is indexed by accumulator. The others get 0.

        Spans that start among the settled cells get `slack` added, since merged buckets hide their best
        start. With `log_weights`, a high result is that of the weighted average over fractions, which is
        lower.
        """
        used = _selected(self.cells, accumulators, since)
        cusum = np.zeros(len(used))
        if used.any():
            cells = self.cells.where(used)
            by_fraction = _cusum_by_fraction(log_e_values(cells.accumulator, cells.sums), cells, slack)
            cusum[used] = _over_fractions(by_fraction, log_weights)
        return cusum

    def cusum_at(
        self,
        accumulators: Ints,
        ticks: Floats,
        since: Floats,
        log_e_values: CellLogEValues,
        slack: float = 0,
        log_weights: Floats | None = None,
    ) -> Floats:
        """For each accumulator and tick, an upper bound on the `cusum` of all cells, including late ones.

        It runs the CUSUM over all cells up to the newest bucket in order of time, as if none were late. Those
        that had not arrived by the tick can have lowered it by no more than their *losses*, the negative
        parts of their log e-values, so these are added back.

        Each accumulator must have at least one cell by its tick, or its result is that of another
        accumulator.
        """
        wanted = accumulators[run_starts(accumulators)]
        if not np.isin(wanted, self.late.accumulator).any():
            by_cell = self.cusum(wanted, since, log_e_values, slack, log_weights)
            return by_cell[self.position(accumulators, ticks) - 1]

        # The CUSUM in order of time.
        cells = Cells.join([self.cells, self.late])
        keys = np.append(self._keys, time_key(self.late.accumulator, self.late.bucket))
        used = np.flatnonzero(_selected(cells, wanted, since))
        if not len(used):
            return np.zeros(len(ticks))
        used = used[np.argsort(keys[used], kind="stable")]
        cells, arrivals = cells.where(used), np.append(self._arrivals, self._late_arrivals)[used]
        increments = log_e_values(cells.accumulator, cells.sums)
        losses, by_arrival = np.maximum(-increments, 0).T, np.argsort(arrivals, kind="stable")
        by_time = _cusum_by_fraction(increments, cells, slack)

        # For each tick, count the cells up to its newest bucket, and those of them that had arrived.
        newest = time_key(accumulators, np.nan_to_num(self.newest(accumulators, ticks), neginf=0))
        up_to_newest = np.searchsorted(keys[used], newest, side="right")
        arrived = np.searchsorted(
            arrivals[by_arrival], arrival_key(accumulators, ticks, self._ticks), "right"
        )
        losses_to_come = prefix_sums(losses)[up_to_newest] - prefix_sums(losses[by_arrival])[arrived]
        return _over_fractions(by_time[:, up_to_newest - 1] + losses_to_come.T, log_weights)


def _selected(cells: Cells, accumulators: Ints, since: Floats) -> Mask:
    """Which cells are of these accumulators, and not older than `since`, which is indexed by accumulator."""
    selected = np.isin(cells.accumulator, accumulators, kind="table")
    selected[selected] = cells.bucket[selected] >= since[cells.accumulator[selected]]
    return selected


def _cusum_by_fraction(increments: Floats, cells: Cells, slack: float) -> Floats:
    """Each accumulator's CUSUM after each of its cells, from their log e-values by fraction and cell.

    `slack` is first added, in place, to the increment of each accumulator's last settled cell.

    `cells` must be sorted by accumulator and then by time. The result has the axes of `increments`.
    """
    settled = np.flatnonzero(cells.tick == -np.inf)
    increments[:, settled[run_ends(run_starts(cells.accumulator[settled]))]] += slack
    return reflected_sum(increments, run_starts(cells.accumulator))


def _over_fractions(by_fraction: Floats, log_weights: Floats | None) -> Floats:
    """Reduce log e-values over the betting fractions, the first axis, to a bound on their weighted average.

    The maximum is a cheap bound. The average itself is computed only where it may change a decision.
    """
    highest: Floats = by_fraction.max(axis=0)
    if log_weights is not None:
        high = np.flatnonzero((highest > _WORTH_AVERAGING[0]) & (highest < _WORTH_AVERAGING[1]))
        highest[high] = logsumexp(by_fraction[:, high].T + log_weights)
    return highest
