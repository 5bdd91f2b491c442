"""The moments at which series are judged, of which one batch can cover many."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_first, run_starts, running_max
from rules.stats.span_sums import SpanSums

AT_ONCE = 2048  # looks, which bounds the memory of one weighing


class SeriesTicks(NamedTuple):
    """The ticks at which series have something new, by series and then tick."""

    series: Ints
    tick: Floats

    def where(self, chosen: Mask | Ints) -> "SeriesTicks":
        return SeriesTicks(self.series[chosen], self.tick[chosen])


class Looks(NamedTuple):
    """Steps with their spans. A span that may not be used has a share of minus infinity."""

    span_sums: SpanSums
    series: Ints
    tick: Floats
    starts: Floats
    log_share: Floats

    def where(self, chosen: Mask | Ints) -> "Looks":
        return Looks(
            self.span_sums,
            self.series[chosen],
            self.tick[chosen],
            self.starts[chosen],
            self.log_share[chosen],
        )


class Firsts:
    """The bucket of each series' first event, as it was known at each tick: a late label can move it back."""

    def __init__(self, before: Floats, steps: SeriesTicks, bucket: Floats) -> None:
        earlier = np.flatnonzero(bucket < before[steps.series])
        order = earlier[np.lexsort((steps.tick[earlier], steps.series[earlier]))]
        self._before, self._series = before, np.append(steps.series[order], -1)
        self._keys = steps.series[order] + 1j * steps.tick[order]  # complex numbers sort by both parts
        self._first = np.append(-running_max(-bucket[order], run_starts(steps.series[order])), np.inf)

    def at(self, series: Ints, tick: Floats) -> Floats:
        last = np.searchsorted(self._keys, series + 1j * tick, side="right") - 1
        return np.where(self._series[last] == series, self._first[last], self._before[series])


def first_hits(steps: SeriesTicks, test: Callable[[SeriesTicks], Mask]) -> SeriesTicks:
    """Each series' first step that passes. Blocks grow, so that little is weighed after a hit."""
    rank = np.arange(len(steps.series)) - run_first(run_starts(steps.series))
    waiting, hits, reach = np.arange(len(rank)), [np.empty(0, np.int64)], 16
    while len(waiting):
        block = waiting[rank[waiting] < reach]
        parts = np.array_split(block, len(block) // AT_ONCE + 1)
        passed = block[np.concatenate([test(steps.where(part)) for part in parts])]
        hits.append(passed[run_starts(steps.series[passed])])
        waiting = waiting[(rank[waiting] >= reach) & ~np.isin(steps.series[waiting], steps.series[passed])]
        reach *= 2
    return steps.where(np.concatenate(hits))
