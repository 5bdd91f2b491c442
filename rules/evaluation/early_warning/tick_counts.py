"""Counts by series and tick, which is all that an online multiplier needs."""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import code_order, run_starts, run_sums


class TickCounts(NamedTuple):
    series: Ints
    tick: Floats
    n: Floats
    hits: Floats

    def where(self, chosen: Mask | Ints) -> "TickCounts":
        return TickCounts._make(column[chosen] for column in self)

    def summed(self) -> "TickCounts":
        """One row for each series and tick, sorted by both."""
        steps, series = self, self.series
        if (series[1:] < series[:-1]).any():
            steps = self.where(code_order(series))
        if ((steps.tick[1:] < steps.tick[:-1]) & (steps.series[1:] == steps.series[:-1])).any():
            steps = steps.where(np.lexsort((steps.tick, steps.series)))
        starts = run_starts(steps.series, steps.tick)
        if starts.all():
            return steps
        at = np.flatnonzero(starts)
        return TickCounts(
            steps.series[at], steps.tick[at], run_sums(steps.n, starts), run_sums(steps.hits, starts)
        )

    @staticmethod
    def due(parts: "list[TickCounts]", now: float) -> "TickCounts":
        """Merge parts that are already `summed`. Ticks later than `now` are counted at `now`."""
        if len(parts) == 1 and parts[0].tick.max() <= now:
            return parts[0]
        series, tick, n, hits = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        return TickCounts(series, np.minimum(tick, now), n, hits).summed()
