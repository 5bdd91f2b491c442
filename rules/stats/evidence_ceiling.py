"""An upper bound on the log e-value of every span, from only the count and the sum of each cell.

It costs far less than testing the spans, and in most ticks it shows that hardly any series can be proved.
"""

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_ends, run_starts
from rules.stats.sufficient_statistics import FRACTIONS, SUM, N
from rules.stats.time_buckets import Cells

_ROUNDING = 1e-6


class Ceiling:
    """For the `kept` and `new` cells of accumulators below `size`. `binary` is that of their statistics.

    At any tick, a span holds an accumulator's newest kept cells and some of its new ones. A log e-value adds
    up over cells, so it is at most the best for any run of newest kept cells, plus that for each new cell.
    """

    def __init__(self, kept: Cells, new: Cells, size: int, binary: bool) -> None:
        self._size, self._binary, self._new = size, binary, new
        starts = run_starts(kept.accumulator)
        last = np.flatnonzero(run_ends(starts))[np.cumsum(starts) - 1]

        def to_newest(column: Floats) -> Floats:
            running = np.cumsum(column)
            sums: Floats = running[last] - running + column
            return sums

        self._owner, self._n, self._sum = kept.accumulator, *(to_newest(kept.sums[:, c]) for c in (N, SUM))
        self.totals: Floats = np.zeros((size, 2))
        """Each accumulator's count and sum over all of its cells."""
        self.totals[self._owner[starts]] = np.column_stack([self._n[starts], self._sum[starts]])
        self.totals += np.column_stack([np.bincount(new.accumulator, new.sums[:, c], size) for c in (N, SUM)])

    def against(self, side: int, null_mean: Floats) -> Floats:
        """For each accumulator, the bound on this side of its entry in `null_mean`."""
        ceiling, new = np.zeros(self._size), self._new
        np.maximum.at(ceiling, *self._highest(self._owner, self._n, self._sum, side, null_mean))
        np.add.at(ceiling, *self._highest(new.accumulator, new.sums[:, N], new.sums[:, SUM], side, null_mean))
        return ceiling

    def _highest(
        self, accumulator: Ints, n: Floats, total: Floats, side: int, null_mean: Floats
    ) -> tuple[Ints, Floats]:
        """The accumulators of the sums whose log e-value may be above 0, and a bound on each."""
        null_mean = np.clip(null_mean, 1e-300, 1 - 1e-16)[accumulator]
        retracts = (total < -_ROUNDING) | (total > n + _ROUNDING)
        some = np.flatnonzero(retracts | ((side * (total - null_mean * n) > 0) & (n > 0)))
        n, null_mean = n[some], null_mean[some]
        mean = np.clip(total[some] / np.maximum(n, 1e-300), 1e-300, 1 - 1e-16)
        if self._binary:  # no betting fraction beats the maximised likelihood ratio
            each = mean * np.log(mean / null_mean) + (1 - mean) * np.log((1 - mean) / (1 - null_mean))
        else:  # by Jensen's inequality, the best case is that all values equal their mean
            each = np.log1p(FRACTIONS[side][-1] * mean) - np.log1p(FRACTIONS[side][-1] * null_mean)
        return accumulator[some], np.where(retracts[some], np.inf, n * each)
