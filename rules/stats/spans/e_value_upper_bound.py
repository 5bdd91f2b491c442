"""An upper bound on the log e-value of every span, from only the count and the sum of each cell.

It costs far less than testing the spans, and in most ticks it shows that hardly any series can be proved.
"""

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_ends, run_starts
from rules.stats.numerics import bernoulli_divergence, strictly_inside
from rules.stats.spans.time_buckets import Cells
from rules.stats.sufficient_statistics import FRACTIONS, SUM, N

_ROUNDING = 1e-6


class Ceiling:
    """The bound for the `kept` and `new` cells of the accumulators 0 to `size` - 1.

    At any tick, a span holds a *suffix* of an accumulator's kept cells, from some cell up to the newest, and
    some of its new cells. A log e-value adds up over cells. So it is at most the highest for any suffix, plus
    that of every new cell for which it is positive. `binary` says that all values are 0 or 1.

    `kept` must be sorted by accumulator and then by bucket, as `TimeBuckets.kept` returns it.
    """

    def __init__(self, kept: Cells, new: Cells, size: int, binary: bool) -> None:
        self._size, self._binary, self._new = size, binary, new
        starts = run_starts(kept.accumulator)
        newest_cell = np.flatnonzero(run_ends(starts))[np.cumsum(starts) - 1]  # of each cell's accumulator

        def suffix_sums(column: Floats) -> Floats:
            """For each kept cell, the sum from it up to its accumulator's newest."""
            running = np.cumsum(column)
            sums: Floats = running[newest_cell] - running + column
            return sums

        self._accumulator = kept.accumulator
        self._suffix_n, self._suffix_sum = suffix_sums(kept.sums[:, N]), suffix_sums(kept.sums[:, SUM])
        self.totals: Floats = np.zeros((size, 2))
        """Each accumulator's count and sum over all of its cells."""
        whole = np.column_stack([self._suffix_n[starts], self._suffix_sum[starts]])
        self.totals[kept.accumulator[starts]] = whole
        self.totals += np.column_stack([np.bincount(new.accumulator, new.sums[:, c], size) for c in (N, SUM)])

    def against(self, side: int, null_mean: Floats) -> Floats:
        """For each accumulator, a bound on any span's log e-value against its entry in `null_mean`.

        It is the highest bound of any suffix, plus the bounds of the new cells.
        """
        ceiling, new = np.zeros(self._size), self._new
        suffixes = self._bounds(self._accumulator, self._suffix_n, self._suffix_sum, side, null_mean)
        np.maximum.at(ceiling, *suffixes)
        np.add.at(ceiling, *self._bounds(new.accumulator, new.sums[:, N], new.sums[:, SUM], side, null_mean))
        return ceiling

    def _bounds(
        self, accumulator: Ints, n: Floats, total: Floats, side: int, null_mean: Floats
    ) -> tuple[Ints, Floats]:
        """Upper bounds on the log e-values of sets of events, each given by its count and its sum.

        Returns the accumulator and the bound of each set whose mean lies beyond the null mean. The others
        have a log e-value of at most 0. A set in which corrections have left a sum outside [0, n] has no
        bound, and gets infinity.
        """
        null_mean = strictly_inside(null_mean)[accumulator]
        unbounded = (total < -_ROUNDING) | (total > n + _ROUNDING)
        chosen = np.flatnonzero(unbounded | ((side * (total - null_mean * n) > 0) & (n > 0)))
        n, null_mean = n[chosen], null_mean[chosen]
        mean = strictly_inside(total[chosen] / np.maximum(n, 1e-300))
        if self._binary:  # no betting fraction beats the maximised likelihood ratio
            per_event = bernoulli_divergence(mean, null_mean)
        else:  # by Jensen's inequality, the best case is that all values equal their mean, at the largest bet
            largest_bet = FRACTIONS[side][-1]
            per_event = np.log1p(largest_bet * mean) - np.log1p(largest_bet * null_mean)
        return accumulator[chosen], np.where(unbounded[chosen], np.inf, n * per_event)


def easiest_null_means(size: int, accumulators: Ints, null_means: Floats, side: int) -> Floats:
    """One null mean for each of the accumulators 0 to `size` - 1, from any number that are listed for it.

    An accumulator that several series share gets the null mean against which its e-value on this side is
    highest: the lowest for side +1. So one bound serves them all. An accumulator that is not listed gets the
    far end of the range, against which it has no evidence.
    """
    easiest = np.full(size, float(side > 0))
    (np.minimum if side > 0 else np.maximum).at(easiest, accumulators, null_means)
    return easiest
